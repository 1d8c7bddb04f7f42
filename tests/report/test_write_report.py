import html
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe
from rlpe_offline import DataError, UsageError
from rlpe_offline.cli.app import run

LOG = "episode,state,action,reward\n1,a,x,1\n1,b,y,2\n2,a,y,5\n"


def text_of(path):
    page = re.sub(r"<(script|style).*?</\1>", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())


def main_doubt(path):
    return text_of(path).partition("The main reason for doubt ")[2]


def test_its_own_files_are_replaced_until_someone_edits_them(tmp_path, write):
    log, out, dot = write(LOG), tmp_path / "new" / "page.html", tmp_path / "graph.dot"
    assert rlpe.write_report(log, out, dot=dot) == out
    rlpe.write_report(log, out, dot=dot, start="b", smoothing="none", intervals=False)
    assert "From “b”, an episode is worth 2 on average" in text_of(out)
    assert dot.read_text(encoding="utf-8").startswith("digraph")
    for path in (dot, out):
        path.write_bytes(edited := path.read_bytes().replace(b"Start", b"Begin"))
        with pytest.raises(DataError, match=f"{path.name} exists, and is not as rlpe wrote it"):
            rlpe.write_report(log, out, dot=dot)
        assert path.read_bytes() == edited
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["graph.dot", "log.csv", "new", "page.html"]


@pytest.mark.parametrize(
    ("places", "error", "message"),
    [
        ({"out": "log.csv"}, DataError, "a file that this run uses"),
        ({"out": "page.html", "dot": "policy.csv"}, DataError, "a file that this run uses"),
        ({"out": "page.html", "dot": "page.html"}, DataError, "a file that this run uses"),
        ({"out": "theirs.html"}, DataError, "not as rlpe wrote it"),
        ({"out": "."}, DataError, "not as rlpe wrote it"),
        ({"out": "log.csv/page.html"}, DataError, "there is a file at"),
        ({"out": "page.pdf"}, UsageError, "name it like report.html"),
    ],
)
def test_a_bad_destination_is_refused_before_the_log_is_read(tmp_path, write, places, error, message):
    files = [
        write(b"\x00 no log"),
        write("<p>Mine</p>", "theirs.html"),
        write("state,action\n", "policy.csv"),
    ]
    before = {path: path.read_bytes() for path in files}
    with pytest.raises(error, match=message):
        rlpe.write_report(files[0], policy=files[2], **{key: tmp_path / name for key, name in places.items()})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_run_leaves_the_earlier_page(report, write):
    before = (path := report(write(LOG))).read_bytes()
    with pytest.raises(DataError):
        report(write(LOG + "3,a,x,lots\n"))
    assert path.read_bytes() == before


def test_the_command_on_the_page_repeats_the_run(tmp_path, write, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(LOG, "my logs/one.csv"), write("state,action\na,y\n", "it's.csv")
    out = rlpe.write_report(
        "my logs", "a page.html", policy=["it's.csv", "logged"], gamma=0.5, terminal="b", finished=True
    )
    before = text_of(out)
    command = html.unescape(re.search('id="command">(.*)</pre>', out.read_text(encoding="utf-8"))[1])
    out.unlink()
    assert run(shlex.split(command)[1:]) == 0
    assert text_of(out) == before


def test_a_frame_gets_no_command(report, write):
    text = text_of(report(pl.read_csv(write(LOG))))
    assert "no command line can hold" in text
    assert "rlpe report" not in text


@pytest.mark.parametrize(
    ("policy", "worth", "compared"),
    [(None, 4, False), ("logged", 4, False), ({"a": "y"}, 5, True), ([{"a": "x"}, {"a": "y"}], 3, True)],
)
def test_the_page_is_about_the_first_policy(report, write, policy, worth, compared):
    text = text_of(report(write(LOG), policy=policy, smoothing="none", intervals=False))
    assert f"n episode is worth {worth} on average" in text
    assert ("Under the given policy" in text) == compared
    assert ("The policies compared" in text) == compared


def test_policies_and_segments_are_not_compared_at_once(report):
    with pytest.raises(UsageError, match="not both"):
        report("missing.csv", policy=["logged", "uniform"], by="channel")


def test_a_result_without_episodes_still_gets_its_page(report):
    text = text_of(report(rlpe.read_result(Path(__file__).parents[1] / "fixtures" / "result-v1")))
    assert "What each state is worth" in text
    assert "The checks could not be made" in text


def test_the_main_doubt_is_the_weightiest(report):
    assert main_doubt(report("sample:lecture")).startswith("The log holds only 2 episodes")
    # The entrance decides the reward, but both entrances lead through one hall.
    entrance = np.random.default_rng(0).integers(2, size=400)
    log = pl.DataFrame(
        {
            "episode": np.repeat(np.arange(400), 2),
            "state": [state for door in entrance for state in (f"door {door}", "hall")],
            "reward": [reward for door in entrance for reward in (0, door)],
        }
    )
    assert "not what episodes earned in 2 states" in main_doubt(report(log, smoothing="none"))[:100]


def test_states_are_ranked_only_if_the_log_tells_them_apart(report):
    log = pl.DataFrame({"state": [*"ab"] * 100, "reward": [0, 0, 9, 10] * 50})
    assert "the highest value" not in text_of(report(log, one_step=True))
    apart = log.with_columns(pl.col("reward") + 100 * (pl.col("state") == "b"))
    assert "“b” has the highest value" in text_of(report(apart, one_step=True))


def test_the_page_names_files_and_not_their_folders(tmp_path, write):
    log, states = write(LOG, "secret/logs/one.csv"), write("a\nb\nc\n", "secret/states.txt")
    policies = [write(f"state,action\na,{action}\n", f"secret/{action}/policy.csv") for action in "xy"]
    out = rlpe.write_report(log, tmp_path / "secret" / "page.html", policy=policies, states=states)
    assert "rlpe report one.csv --states states.txt --policy x/policy.csv" in text_of(out)
    assert "secret" not in out.read_text(encoding="utf-8")
    assert tmp_path.name not in out.read_text(encoding="utf-8")


def test_a_log_of_channels_leads_with_their_credit(report, write):
    # Without a, all 30 conversions are lost. Without b, 20 are.
    text = text_of(
        report(write("path,total_conversions,total_null\na > b,20,20\na,10,50\n"), smoothing="none")
    )
    assert "30.0% of journeys convert" in text
    assert "Of the 30 conversions, “a” gets the most credit: 60%." in text
    assert text.index("Where the credit goes") < text.index("What each state is worth")


def test_a_clear_improvement_leads_the_page(report):
    log = pl.DataFrame({"state": "s", "action": [*"xy"] * 200, "reward": [0, 4, 2, 6] * 100})
    text = text_of(report(log, one_step=True))
    assert re.search(r"Changing the action in 1 state would raise the start value by (2\.0|1\.9)", text)
    assert "the middle 90% come to between 0 and 6" in text
    assert text.index("What to do differently") < text.index("What each state is worth")


def test_open_episodes_get_a_forecast(report):
    paths = [["new", "won"]] * 30 + [["new", "lost"]] * 10 + [["new"]] * 8
    log = pl.DataFrame(
        [(case, state) for case, path in enumerate(paths) for state in path],
        ["case_id", "state"],
        orient="row",
    )
    options = {"terminal": ["won", "lost"], "reward_for": {"won": 1}, "finished": False, "intervals": False}
    assert "Of the 8 open cases, 6 are expected to reach won" in text_of(report(log, **options))


def test_a_share_of_the_policys_steps_is_told_from_that_of_the_log(report):
    paths = [[("a", "x"), ("b", "x")]] * 245 + [[("a", "y"), ("rare", "x")]] * 5
    rows = [(episode, *step, episode % 3) for episode, path in enumerate(paths) for step in path]
    log = pl.DataFrame(rows, ["episode", "state", "action", "reward"], orient="row")
    text = text_of(report(log, policy={"a": {"x": 0.8, "y": 0.2}}, smoothing="none", min_count=6))
    assert re.search(r"\d+% of the judged policy's steps are taken in states with under 6 steps", text)
    assert "10% of the judged policy's steps" in text
    assert "The log has 1.0% of its steps there." in text


def test_only_the_charts_import_altair(tmp_path):
    script = """import sys, rlpe_offline as r
r.evaluate('sample:grid')._repr_html_()
print(*sys.modules)
r.write_report('sample:lecture', 'page.html', dot='graph.dot')
print(*sys.modules)"""
    ran = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, cwd=tmp_path
    )
    evaluated, reported = ({*line.split()} for line in ran.stdout.splitlines())
    assert "jinja2" in reported - evaluated
    assert not {"altair", "vl_convert"} & reported
