import html
import os
import re
import shlex
import subprocess
import sys

import altair as alt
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
    assert "Starting from “b” is worth 2 on average" in text_of(out)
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
    assert f"An episode is worth {worth} on average" in text
    assert ("The policies compared" in text) == compared


def test_policies_and_segments_are_not_compared_at_once(report):
    with pytest.raises(UsageError, match="not both"):
        report("missing.csv", policy=["logged", "uniform"], by="channel")


def test_a_log_too_large_to_check_still_gets_its_page(report):
    log = pl.select(episode=pl.int_range(400_000) // 2, state=pl.int_range(400_000) % 2, reward=1)
    text = text_of(report(log, memory="64MB", intervals=False))
    assert "An episode is worth 2 on average" in text
    assert "The checks could not be made" in text
    assert "could not be checked" in text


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


def test_altair_is_neither_changed_nor_heeded(report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    registries = alt.data_transformers, alt.renderers, alt.theme
    with alt.data_transformers.enable("json"):  # which would write each chart's data to a file
        before = [(registry.active, dict(registry.options)) for registry in registries]
        report("sample:lecture")
        assert [(registry.active, dict(registry.options)) for registry in registries] == before
    assert os.listdir(tmp_path) == ["report.html"]  # noqa: PTH208


def test_the_main_job_imports_none_of_this():
    script = "import sys, rlpe_offline as r; r.evaluate('sample:grid')._repr_html_(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "rlpe_offline.model.result" in loaded.split()
    assert not {"altair", "jinja2", "vl_convert", "rlpe_offline.report.plots"} & {*loaded.split()}
