import math

import numpy as np
import polars as pl
import pytest
from pytest import approx

import rlpe_offline as rlpe
from model.tiny_logs import END, by_state, counts_of, counts_of_episodes


def expert(episodes=200):
    """Five steps to a prize. The expert always goes ahead, and one other action is logged at the goal."""
    path = [(state, "ahead", -1) for state in "ABCDE"]
    return counts_of_episodes([[*path, ("goal", "ab"[number % 2], 20)] for number in range(episodes)])


def visits(rng, episodes=300):
    """A page, and then a sale or not. The banner is always 'a' on the page."""
    ends = rng.choice(["sale", "left"], episodes, p=[0.01, 0.99]).tolist()
    rows = [
        (n, state, action) for n, end in enumerate(ends) for state, action in (("page", "a"), (end, None))
    ]
    return pl.DataFrame(rows, ["episode", "state", "action"], orient="row").with_columns(t=pl.row_index())


SALES = {"terminal": ["sale", "left"], "reward_for": {"sale": 1}}


def test_a_policy_that_leaves_the_log_has_no_bounds_unless_they_are_given():
    result = rlpe.evaluate(expert(), policy="uniform", gamma=0.99)
    assert (result.start_low, result.start_high) == (-math.inf, math.inf)
    assert result.summary["start_supported"] is False
    assert "cannot tell" in result.notes[0]
    assert math.isfinite(by_state(result, "low")["goal"])
    bounded = rlpe.evaluate(result, value_range="-500:20")
    assert (bounded.start_low, bounded.start_high) == (-500, 20)
    assert rlpe.evaluate(result, intervals=False).summary["start_supported"] is False


@pytest.mark.parametrize(("chance", "supported"), [(0.1, True), (0.15, False)])
def test_the_chance_of_leaving_the_log_adds_up_along_the_path(chance, supported):
    policy = {state: {"ahead": 1 - chance, "a": chance} for state in "ABCDE"}  # 0.9⁵ > 1/2 > 0.85⁵
    result = rlpe.evaluate(expert(), policy=policy)
    assert result.summary["start_supported"] == math.isfinite(result.start_low) == supported


def test_infinite_ends_are_saved_and_shown(tmp_path):
    result = rlpe.evaluate(expert(), policy="uniform")
    assert rlpe.read_result(result.save(tmp_path / "out")).start_high == math.inf
    chart = result.plot.values().to_json()
    assert "Infinity" not in chart
    assert '"value": "width"' in chart


def test_a_policy_that_the_log_cannot_tell_is_never_called_better():
    steps = [("A", "usual", 0, END), ("A", "good", 1, END)] * 200
    compared = rlpe.compare(counts_of(steps, {"A": 400}), policy=[{"A": "usual"}, {"A": "new"}])
    assert compared.differences.row(0)[3:] == (-math.inf, math.inf, False)
    assert not compared.state_differences["clear"].any()
    assert compared.best == "policy 1"
    assert compared.findings[0] == "The log cannot tell 'policy 1' from 'policy 2'."


def test_a_chance_lies_from_0_to_1_whatever_the_policy_does():
    log = visits(np.random.default_rng(1))
    assert rlpe.evaluate(log, **SALES).start_low == 0
    result = rlpe.evaluate(log, policy={"page": "b"}, **SALES)
    assert (result.start_low, result.start_high) == (0, 1)


def test_a_prize_that_can_be_won_again_is_no_chance():
    options = SALES | {"reward_for": {"page": 1}, "step_reward": -0.5, "policy": {"page": "b"}}
    result = rlpe.evaluate(visits(np.random.default_rng(1)), gamma=0.9, **options)
    assert (result.start_low, result.start_high) == approx((-5, 5))


def test_a_time_is_not_negative():
    log = visits(np.random.default_rng(1), 2).with_columns(t=pl.Series([0, 1, 0, 100]))
    result = rlpe.evaluate(log, order="t", terminal=["sale", "left"], elapsed_reward="raw")
    assert result.start_low == 0
    assert result.start_high > 100


def test_no_interval_reaches_past_what_the_logged_rewards_can_add_up_to():
    steps = [("A", 0, -1, "A"), ("A", 0, -10, "B"), ("B", 0, 20, END)] * 100 + [("C", 0, -1, "A")]
    result = rlpe.evaluate(counts_of(steps, {"A": 100}), gamma=0.5)
    assert (by_state(result, "low")["C"], by_state(result, "high")["C"]) == (-20, 20)


def test_a_few_rewards_bound_nothing():
    log = pl.DataFrame({"state": "A", "reward": [1.0, 2.0, 3.0]})
    result = rlpe.evaluate(log, one_step=True)
    assert result.start_low < 0 < 4 < result.start_high


def test_rewards_are_bounded_by_their_extremes_and_not_by_their_means():
    log = pl.DataFrame({"state": ["A"] * 200 + ["B"], "reward": [0.0, 0.0, 0.0, 1.0] * 50 + [0.0]})
    result = rlpe.evaluate(log, one_step=True, smoothing="none")
    assert (by_state(result, "low")["B"], by_state(result, "high")["B"]) == (0, 1)


def test_a_seldom_logged_action_starves_the_state_for_a_policy_that_takes_it():
    steps = [("A", "on", 0, "B")] * 100 + [("B", "usual", 0, END)] * 98 + [("B", "rare", 1, END)] * 2
    model = rlpe.fit(counts_of(steps, {"A": 100}))
    assert by_state(model.solve(), "status") == {"A": "ok", "B": "ok"}
    assert by_state(model.solve(), "exposure") == {"A": 0, "B": 0}
    for chance, status in ((0.1, "ok"), (0.5, "starved")):
        result = model.solve(policy={"B": {"rare": chance, "usual": 1 - chance}}, gamma=0.9)
        assert by_state(result, "status") == {"A": "ok", "B": status}
        assert by_state(result, "exposure") == approx({"A": 0.9 * chance, "B": chance})


def test_a_small_segment_without_a_sale_may_have_the_usual_rate():
    ends = ["sale"] * 60 + ["left"] * 1980
    rows = [(n, state, n >= 2000) for n, end in enumerate(ends) for state in ("page", end)]
    log = pl.DataFrame(rows, ["episode", "state", "small"], orient="row")
    compared = rlpe.compare(log, by="small", **SALES)
    assert compared.sides.row(1)[1:3] == (0, 0)
    assert 0.03 < compared.sides["high"][1] < 0.1
    assert not compared.differences["clear"].any()
    assert not compared.state_differences["clear"].any()
