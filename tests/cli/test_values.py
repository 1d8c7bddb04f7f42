import json
import shlex

import polars as pl
import pytest
from rich.cells import cell_len

import rlpe_offline as rlpe
from rlpe_offline.model.intervals import Uncertainty
from rlpe_offline.report.words import command_for

# a pays 1 and leads to b, which pays 2 or 4 and ends.
TWO_STATES = "episode,state,reward\n1,a,1\n1,b,2\n2,a,1\n2,b,4\n"


def test_the_start_value_is_also_given_in_the_readers_units(cli):
    ran = cli("evaluate", "sample:shop")
    assert "0.140)\n12.3% of sessions reach purchase.\n" in ran.out  # 185 of 1,500
    assert "terminal: worth 0, since what reaching it pays counts in the states before it." in ran.prose


def test_the_lecture_is_told_in_plain_words(cli):
    ran = cli("evaluate", "sample:lecture")
    assert (ran.code, ran.err) == (0, "")
    assert "sample:lecture: 16 steps in 2 episodes, 12 states" in ran.out
    assert "Start value -7 (95% interval" in ran.out
    assert "Reaching A4 or C4 ends an episode" in ran.out
    assert "3 states with no step, so no value (0% of traffic): B4, C1 and C2" in ran.prose
    assert ran.row("A4")[:4] == ["A4", "100", "1", "terminal"]


def test_a_large_log_with_long_labels_fits_one_screen(cli):
    state = pl.format("https://example.org/" + "界" * 40 + "/{}", pl.int_range(30_000) * 7 % 9_001)
    pl.select(episode=pl.int_range(30_000) // 6, state=state, reward=1234.5).write_parquet("log.parquet")
    lines = cli("evaluate", "log.parquet", "--finished", "true").out.splitlines()
    assert 15 < len(lines) <= 32
    assert max(map(cell_len, lines)) <= 80


def test_every_row_is_accounted_for(cli, write):
    log = write("episode,state,reward,keep\n1,a,1,1\n1,end,0,1\n1,a,1,1\n2,a,1,0\n3,a,,1\n3,b,1,1\n")
    ran = cli("evaluate", log, "--terminal", "end", "--finished", "false", "--where", "keep = 1")
    assert "6 read: 3 used, 1 left out by --where, 1 after an ending, 1 last row" in ran.prose
    assert "1 with no reward (taken as 0)" in ran.prose


def test_bin_edges_are_shown(cli, write):
    log = write("episode,state,reward\n1,0.1,1\n1,0.7,2\n1,2.5,2\n")
    assert "state: 3 bins, cut at 0.5, 2" in cli("evaluate", log, "--edges", "state=0.5,2").out


def test_a_well_logged_state_that_leans_on_starved_ones_is_marked(cli, write):
    rows = [f"{n},hub,0\n{n},rare{n},1\n{n + 100},safe,1\n" for n in range(40)]
    ran = cli("evaluate", write("episode,state,reward\n" + "".join(rows)))
    assert ran.row("hub")[-1] == "!"
    assert ran.row("safe")[-1] != "!"
    assert "1 well-logged state with 25% exposure or more: hub" in ran.prose


def test_loose_steps_say_how_to_get_a_start_value(cli, write):
    log = write("state,next_state,reward\na,b,1\na,b,1\nb,c,2\nb,c,2\n")
    assert "No start value: name a start with --start" in cli("evaluate", log).out
    ran = cli("evaluate", log, "--start", "a", "--smoothing", "none", "--no-intervals")
    assert "Start value 3\nThe total reward to expect from a." in ran.out


def test_rounding_error_is_not_shown_as_a_value(cli, write):
    log = write("episode,state,reward\n1,a,0.3\n1,b,-0.1\n1,c,-0.2\n")
    ran = cli("evaluate", log, "--no-intervals", "--smoothing", "none")
    assert (ran.row("Start"), ran.row("a")[1]) == (["Start", "value", "0"], "0")


def test_csv_holds_every_state_and_the_assumptions_go_to_stderr(cli, write):
    ran = cli("evaluate", write(TWO_STATES), "--csv", "--smoothing", "none", "--gamma", "0.5")
    assert ran.table.select("state", "value").rows() == [("a", pytest.approx(2.5)), ("b", pytest.approx(3))]
    assert "the log is taken as complete" in ran.err


@pytest.mark.parametrize("command", [["evaluate"], ["coverage"], ["explain"], ["compare", "--by", "shop"]])
def test_csv_comes_with_the_row_account(cli, write, command):
    log = write("episode,state,reward,shop\n1,a,1,x\n1,b,2,x\n2,a,3,y\n2,b,4,y\n3,a,5,y\n")
    ran = cli(*command, log, "--where", "episode < 3", "--csv")
    assert "Rows: 5 read: 4 used, 1 left out by --where\n" in ran.err


def test_solve_can_go_back_to_the_logged_policy(cli):
    cli("evaluate", "sample:lecture", "--policy", "uniform", "--out", "saved")
    assert cli("solve", "saved", "--policy", "logged", "--json").json["start_value"] == pytest.approx(-7)


@pytest.mark.parametrize(("sort", "expected"), [("value", ["A4", "A3"]), ("lowest", ["C3", "C4"])])
def test_top_and_sort_choose_the_rows_in_every_form(cli, sort, expected):
    args = ("evaluate", "sample:lecture", "--smoothing", "none", "--top", 2, "--sort", sort)
    assert cli(*args, "--csv").table["state"].to_list() == expected
    assert [row["state"] for row in cli(*args, "--json").json["values"]] == expected
    assert [line[:2] for line in cli(*args).out.splitlines() if line[1:2].isdigit()] == expected


def test_json_is_strict_for_values_without_end(cli, write):
    log = write("episode,state,reward\n" + "1,a,1\n" * 200)
    ran = cli("evaluate", log, "--finished", "false", "--smoothing", "none", "--json")
    assert ran.json["start_value"] == "inf"
    assert "Note: The return has no finite total" in ran.err
    assert "Start value inf" in cli("evaluate", log, "--finished", "false", "--smoothing", "none").out


def test_solve_works_from_what_out_saved(cli, write, tmp_path):
    log = write(TWO_STATES)
    assert cli("evaluate", log, "--out", "result", "--smoothing", "none").code == 0
    log.unlink()
    assert json.loads((tmp_path / "result" / "summary.json").read_text())["start_value"] == pytest.approx(4)
    assert cli("solve", "result", "--gamma", "0.5", "--json").json["start_value"] == pytest.approx(2.5)
    assert "discounted by 0.5 a step" in cli("solve", "result", "--gamma", "0.5").prose


def test_a_tilde_that_the_shell_left_means_home(cli, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    cli("evaluate", "sample:lecture", "--out=~/result")
    assert (tmp_path / "home" / "result" / "summary.json").exists()


def test_a_bad_destination_is_refused_before_the_log_is_opened(cli, write):
    mine = write("mine", "result/values.parquet")
    ran = cli("evaluate", "absent.csv", "--out", "result")
    assert ran.code == 1
    assert "values.parquet" in ran.err
    assert mine.read_text() == "mine"


def test_the_command_line_wins_over_config_and_leaves_the_rest(cli, write):
    write(TWO_STATES)
    write('log = "log.csv"\ngamma = 0.5\nsmoothing = "none"\nintervals = false\n', "run.toml")
    assert cli("evaluate", "--config", "run.toml", "--json").json["start_value"] == pytest.approx(2.5)
    summary = cli("evaluate", "--config", "run.toml", "--gamma", "1", "--json").json
    assert (summary["start_value"], summary["start_low"]) == (pytest.approx(4), None)
    assert cli("evaluate", "--config", "run.toml", "--intervals", "--json").json["start_low"] < 2.5


def test_the_printed_command_repeats_the_run(cli, write):
    log = write("id;it's;x;r\n1;a=b;0.2;1\n1;-z;0.9;2\n2;a=b;0.2;1\n2;c d;0.7;5\n", "my log.csv")
    summary = rlpe.evaluate(
        str(log),
        episode="id",
        state=["it's", "x"],
        edges={"x": [-1, 0.5]},
        terminal=[("-z", 2)],
        reward_for={("a=b", 1): -0.5},
        finished=False,
        as_of="last-row",
        format_options={"separator": ";"},
        where="r <> 7",
        gamma=0.9,
        value_range=(-10, 10),
        intervals=False,
    ).summary
    again = cli(*shlex.split(command_for(summary))[1:], "--json").json
    assert again["start_value"] == summary["start_value"]
    assert again["model_options"] == summary["model_options"]
    assert again["assumptions"] == summary["assumptions"]


def test_coverage_says_what_to_log_next(cli, write):
    log = write("state,action,reward\n" + "a,x,1\na,x,0\n" * 20 + "a,y,1\na,y,0\n")
    ran = cli("coverage", log, "--one-step")
    assert (ran.code, ran.row("a")[:4], ran.row("a")[-1]) == (0, ["a", "y", "2", "starved"], "+28")
    assert cli("coverage", log, "--one-step", "--csv", "--sort", "traffic").table["n"].to_list() == [40, 2]
    assert len(cli("coverage", log, "--one-step", "--json").json["coverage"]) == 2


def test_coverage_says_how_much_more_a_narrower_interval_takes(cli):
    ran = cli("coverage", "sample:shop", "--target-width", "0.01")
    more = rlpe.evaluate("sample:shop", target_width=0.01).summary["more_episodes"]
    assert f"About {more:,} more episodes" in ran.prose


@pytest.mark.parametrize(
    ("args", "code", "lacking"),
    [
        (["--min-count", "2"], 0, ""),
        (["--min-count", "3"], 3, "2 starved states"),
        (["--min-count", "2", "--states", "states.txt"], 3, "1 unseen state"),
    ],
)
def test_the_gate_fails_for_anything_starved_or_unseen(cli, write, args, code, lacking):
    write("a\nb\nc\n", "states.txt")
    ran = cli("coverage", write(TWO_STATES), "--fail-on-starved", *args)
    assert ran.code == code
    assert ran.err == (lacking and f"Failed --fail-on-starved: {lacking}.\n")


def test_csv_of_plain_values_builds_no_other_table(cli, monkeypatch):
    for name in ("coverage", "transitions", "rewards"):
        monkeypatch.setattr(rlpe.Result, name, property(lambda _, name=name: pytest.fail(f"built {name}")))
    monkeypatch.setattr(Uncertainty, "errors", property(lambda _: pytest.fail("built the intervals")))
    ran = cli("evaluate", "sample:lecture", "--smoothing", "none", "--no-intervals", "--csv")
    assert ran.table.filter(state="A1")["value"].item() == pytest.approx(-7)
