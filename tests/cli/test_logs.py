import shlex

import polars as pl
import pytest

import rlpe_offline as rlpe
from rlpe_offline.analysis import inspect

VISITS = "Case_ID,t,Activity,r,done\nx,2,b,2,yes\nx,1,a,1,no\ny,1,a,3,no\ny,2,c,4,no\n"


def test_columns_roles_and_steps_are_shown_as_they_will_be_understood(write):
    seen = rlpe.inspect(write(VISITS), reward="r")
    assert seen.columns.select("column", "type", "role", "chosen_by", "distinct").rows() == [
        ("Case_ID", "text", "episode", "name", 2),
        ("t", "whole", "order", "name", 2),
        ("Activity", "text", "state", "name", 3),
        ("r", "whole", "reward", "option", 4),
        ("done", "text", "terminated", "name", 2),
    ]
    assert seen.steps.drop("action").rows() == [
        ("x", 1, "a", 1, "b", "goes on"),
        ("x", 2, "b", 2, None, "ends"),
        ("y", 1, "a", 3, "c", "goes on"),
        ("y", 2, "c", 4, None, "cut"),
    ]
    assert (seen.summary["whole"], seen.summary["problems"]) == (True, [])


def test_the_command_and_the_config_go_on_to_the_same_result(cli, write):
    args = (write(VISITS, "my visits.csv"), "--gamma", "0.5", "--reward-for", "b=10", "--no-intervals")
    seen, expected = cli("inspect", *args, "--json").json, cli("evaluate", *args, "--csv").out
    assert "--state Activity" in seen["command"]
    assert seen["command"] in cli("inspect", *args).out
    assert cli(*shlex.split(seen["command"])[1:], "--csv").out == expected
    assert cli("evaluate", "--config", write(seen["config"], "run.toml"), "--csv").out == expected


@pytest.mark.parametrize(
    ("log", "args", "problems", "has_steps"),
    [
        ("episode,page,reward\n1,a,1\n", [], ["Name it with --state"], False),
        ("episode,obs,event,reward\n1,a,b,1\n", [], ["'obs' and 'event' could each be the state"], False),
        ("state,reward\na,1\n", [], ["--episode"], False),
        ("episode,state,reward\n1,a,oops\n", [], ["'oops'"], False),
        ("episode,state\n1,a\n1,b\n", [], ["has no reward"], True),
        ("episode,state\n1,a\n1,b\n2,a\n", ["--terminal", "b"], ["has no reward", "--finished true"], True),
        ("episode,state,reward\n" + "".join(f"1,{n / 7},1\n" for n in range(40)), [], ["--bins"], True),
    ],
    ids=["no state", "two states", "no episodes", "bad cell", "no reward", "unsettled", "continuous"],
)
def test_it_shows_what_is_known_where_evaluate_would_refuse(cli, write, log, args, problems, has_steps):
    path = write(log)
    seen, page = cli("inspect", path, *args, "--json").json, cli("inspect", path, *args)
    assert len(seen["problems"]) == len(problems)
    assert all(words in page.prose for words in problems)
    assert f"Error: {seen['problems'][0]}\n" == cli("evaluate", path, *args).err
    assert [column["column"] for column in seen["columns"]] == log.partition("\n")[0].split(",")
    assert (page.code, bool(seen["steps"])) == (0, has_steps)


def test_an_unsettled_ending_is_not_passed_off_as_one(write):
    seen = rlpe.inspect(write("episode,state,reward\n1,a,0\n1,b,1\n2,a,0\n"), terminal="b")
    assert seen.steps["then"].to_list() == ["terminal", "ends", "unsettled"]
    assert seen.summary["endings"] is None


@pytest.mark.parametrize("layout", ["contiguous", "interleaved", "without ids"])
def test_episodes_that_go_on_beyond_the_first_rows_raise_no_false_alarm(cli, monkeypatch, layout):
    monkeypatch.setattr(inspect, "FIRST_ROWS", 101)
    row = pl.int_range(900)
    log = pl.select(episode=row // 3, step=row % 3, state=row % 3, reward=1)
    log = log.sort(pl.col("episode") + 4 * pl.col("step")) if layout == "interleaved" else log
    (log.drop("episode", "step") if layout == "without ids" else log).write_parquet("log.parquet")
    seen = rlpe.inspect("log.parquet", terminal=2, after_terminal="restart")
    assert (seen.summary["problems"], seen.summary["rows_seen"]) == ([], 101)
    assert seen.steps["state"][:6].to_list() == [0, 1, 2, 0, 1, 2]
    assert seen.summary["endings"]["at_terminal"] >= 5
    assert seen.steps.filter(then="ends")["state"].unique().to_list() == [2]
    assert "only the first 101 rows" in cli("inspect", "log.parquet").prose


def test_later_rows_are_not_read(write, monkeypatch):
    monkeypatch.setattr(inspect, "FIRST_ROWS", 100)
    rows = "".join(f"{n // 2},{n / 7},1\n" for n in range(500))
    seen = rlpe.inspect(write(f"episode,state,reward\n{rows}999,1,oops\n"), bins=2)
    assert seen.summary["problems"] == []
    assert seen.summary["edges"] == {"state": [pytest.approx(7, abs=0.2)]}


def test_a_frame_has_a_config_but_no_command():
    seen = rlpe.inspect(pl.DataFrame({"ep": [1], "state": [[1, 2]], "reward": [1.0]}))
    assert (seen.summary["command"], seen.summary["config"]) == (None, 'episode = "ep"\n')
    assert seen.steps["state"].to_list() == ["1|2"]


def test_formats_are_listed_with_their_options(cli):
    formats = {row["name"]: row for row in cli("formats", "--json").json["formats"]}
    assert ".tsv" in formats["csv"]["extensions"]
    assert "sheet" in formats["excel"]["options"]
    assert cli("formats", "--csv").table["name"].to_list() == list(formats)
    assert "-O sheet" in cli("formats").prose


def test_every_listed_sample_can_be_evaluated(cli):
    names = cli("samples", "--csv").table["name"].to_list()
    assert "sample:lecture" in names
    assert all(name in cli("samples").out and cli("evaluate", name).code == 0 for name in names)
