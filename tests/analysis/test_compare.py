import math
from datetime import date

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe
from analysis.episodes import EVEN, MOSTLY_X, by_state, frame, path, said, sample, true_values

NEARLY_X = {state: {"x": 0.72, "y": 0.28} for state in EVEN}


def test_one_policy_is_compared_with_the_logged_one():
    log = frame(sample(200))
    compared = rlpe.compare(log, policy=MOSTLY_X, gamma=0.9)
    logged, other = (rlpe.evaluate(log, policy=policy, gamma=0.9) for policy in (None, MOSTLY_X))
    assert compared.sides.select("name", "start_value", "low").rows() == [
        ("logged", logged.start_value, logged.start_low),
        ("policy 1", other.start_value, other.start_low),
    ]
    assert compared.differences["difference"].item() == pytest.approx(other.start_value - logged.start_value)
    expected = dict(zip("abc", other.values["value"] - logged.values["value"], strict=True))
    assert by_state(compared.state_differences, "difference") == pytest.approx(expected)


def test_the_interval_is_as_wide_as_the_difference_really_varies():
    rows = pl.concat(
        rlpe.compare(frame(sample(150, seed)), policy=[MOSTLY_X, NEARLY_X]).differences for seed in range(30)
    )
    truth = true_values(NEARLY_X)["a"] - true_values(MOSTLY_X)["a"]
    assert ((rows["low"] < truth) & (truth < rows["high"])).mean() > 0.85
    assert (rows["high"] - rows["low"]).mean() == pytest.approx(2 * 1.96 * rows["difference"].std(), rel=0.3)


def test_errors_that_two_policies_share_cancel():
    compared = rlpe.compare(
        frame(sample(200)), policy=[MOSTLY_X, MOSTLY_X, NEARLY_X], names=["a", "same", "near"]
    )
    widths = compared.state_differences.group_by("name").agg((pl.col("high") - pl.col("low")).max())
    alone = compared.sides["high"][0] - compared.sides["low"][0]
    assert dict(widths.rows())["same"] < 1e-6
    assert 1e-3 < dict(widths.rows())["near"] < alone / 5
    assert not compared.differences["clear"][0]


def test_files_go_by_their_names(write):
    files = [write(f"state,action\na,{action}\nb,x\nc,x\n", f"{action}.csv") for action in "xy"]
    compared = rlpe.compare(frame(sample(100)), policy=[*files, "Logged", "uniform"])
    assert list(compared.results) == ["x.csv", "y.csv", "logged", "uniform"]
    assert compared.differences.height == 6


def test_segments_are_evaluated_apart_and_their_errors_add():
    usual, other = sample(200), sample(100, 1, MOSTLY_X)
    compared = rlpe.compare(frame(other + usual, arm=[" new"] * 100 + ["old"] * 200), by="arm")
    old, new = (rlpe.evaluate(frame(part)) for part in (usual, other))
    half = math.hypot(old.start_high - old.start_value, new.start_high - new.start_value)
    gap = new.start_value - old.start_value
    assert compared.sides.select("name", "episodes").rows() == [("old", 200), ("new", 100)]
    assert compared.differences.row(0)[2:5] == pytest.approx((gap, gap - half, gap + half), rel=0.01)
    expected = dict(zip("abc", new.values["value"] - old.values["value"], strict=True))
    assert by_state(compared.state_differences, "difference") == pytest.approx(expected)


def test_the_better_segment_is_named():
    episodes = [path("a", number % 2 or number % 10 == 0) for number in range(200)]
    compared = rlpe.compare(frame(episodes).with_columns(pl.col("reward").cast(int)), by="episode % 2 = 1")
    assert compared.figures["best"] == "true"
    assert compared.findings[0].startswith("'true' has a higher start value than 'false', by 0.80")


def test_an_episode_goes_by_its_first_row_and_an_empty_cell_is_a_segment():
    log = frame([path("ab", 1), path("ab", 3)]).with_columns(arm=pl.Series(["x", "y", None, None]))
    compared = rlpe.compare(log, by="arm", smoothing="none")
    assert dict(compared.sides.select("name", "start_value").rows()) == {"x": 1, "(empty)": 3}
    assert said(compared, "changes within 1 episode.")


def test_loose_steps_go_by_their_own_row():
    steps = {"state": list("aabab"), "next_state": ["b", "b", "end", "b", "end"], "reward": [1, 1, 10, 2, 20]}
    compared = rlpe.compare(pl.DataFrame(steps | {"arm": list("xxyyx")}), by="arm", smoothing="none")
    assert by_state(compared.state_differences, "difference") == pytest.approx({"a": 12 - 21, "b": 10 - 20})
    assert said(compared, "--start")


def test_a_state_that_one_segment_lacks_has_no_difference():
    compared = rlpe.compare(frame([path("ab", 1), path("ac", 1)], arm=["x", "y"]), by="arm")
    assert compared.state_differences["state"].to_list() == ["a"]


@pytest.mark.filterwarnings("error")
def test_endless_values_get_no_interval():
    log = frame([[("a", "x", 1)] * 40 + [("a", "y", 0)]] * 40)
    compared = rlpe.compare(log.with_columns(terminated=pl.col("action") == "y"), policy={"a": "x"})
    assert compared.differences.row(0)[2:] == (np.inf, None, None, None)
    assert compared.state_differences["low"].to_list() == [None]


def test_without_intervals_no_difference_is_called_clear():
    compared = rlpe.compare(frame(sample(50)), policy="uniform", intervals=False)
    assert compared.differences["clear"].to_list() == [None]
    assert compared.state_differences["low"].is_null().all()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({}, rlpe.UsageError, "Say what to compare"),
        ({"policy": "logged"}, rlpe.UsageError, "with itself"),
        ({"policy": ["uniform", "uniform"]}, rlpe.UsageError, "with itself"),
        ({"policy": ["uniform", "logged"], "by": "state"}, rlpe.UsageError, "not both"),
        ({"policy": ["uniform"], "names": ["a", "b"]}, rlpe.UsageError, "name for each"),
        ({"by": "episode"}, rlpe.DataError, "over 30 segments"),
        ({"by": "state"}, rlpe.DataError, "1 segment,"),
        ({"by": "epsiode"}, rlpe.RlpeError, "episode"),
    ],
)
def test_what_cannot_be_compared_is_refused(options, error, words):
    with pytest.raises(error, match=words):
        rlpe.compare(frame(sample(50)), **options)


@pytest.mark.parametrize(
    ("names", "listed"),
    [
        ([date(2026, 3, 1), date(2025, 12, 1), date(2026, 1, 1)], [1, 2, 0]),
        (["Mar 2026", "Dec 2025", "Jan 2026"], [1, 2, 0]),
        (["13/01/2026", None, "02/02/2025"], [2, 0, 1]),
        ([10, 9, 100], [1, 0, 2]),
        (["north", "2", "1"], [2, 1, 0]),
        (["north", "east", "west"], [2, 1, 0]),
    ],
)
def test_dates_and_numbers_are_listed_in_their_own_order_and_the_rest_by_size(names, listed):
    log = pl.DataFrame({"state": "a", "reward": 1.0, "cohort": pl.Series(names).gather([0, 1, 1, 2, 2, 2])})
    compared = rlpe.compare(log, by="cohort", one_step=True)
    assert compared.sides["name"].to_list() == [str(names[at] or "(empty)") for at in listed]
    assert compared.baseline == str(names[2])


@pytest.mark.parametrize(("later", "changes"), [(None, False), (" ", False), ("y", True)])
def test_a_segment_that_is_blank_after_the_first_row_does_not_change(later, changes):
    log = pl.DataFrame({"episode": [1, 1, 2, 2], "state": ["a", "b"] * 2, "arm": ["x", later, "y", later]})
    compared = rlpe.compare(log, by="arm", step_reward=1)
    assert compared.sides["name"].to_list() == ["x", "y"]
    assert any("changes within" in finding for finding in compared.findings) == changes
