from math import inf, isfinite, nan

import numpy as np
import pytest
from pytest import approx

from model.tiny_logs import CUT, END, by_state, counts_of, random_steps
from rlpe_offline import fit, read_result

ENDING = [("C", "go", 5, END)]


def loop(there, back, times=30):
    return [("A", "go", there, "B"), ("B", "go", back, "A")] * times


@pytest.mark.parametrize("smoothing", ["auto", "none", "laplace"])
@pytest.mark.parametrize(
    ("there", "back", "total"), [(-1, -1, -inf), (0, 2, inf), (3, -1, inf), (1, -3, -inf), (1, -1, nan)]
)
def test_a_paying_loop_and_what_reaches_it_are_endless(there, back, total, smoothing):
    steps = [*loop(there, back), ("D", "go", 0, "A"), ("D", "stop", 1, END), *ENDING]
    result = fit(counts_of(steps, {"D": 1})).solve(smoothing=smoothing)
    assert by_state(result) == approx({"A": total, "B": total, "C": 5, "D": total}, nan_ok=True, rel=0.5)
    assert by_state(result, "value_raw")["C"] == approx(5)
    assert by_state(result, "status") == {"A": "endless", "B": "endless", "C": "starved", "D": "endless"}
    assert dict(result.coverage.filter(state="D").select("action", "q").rows()) == approx(
        {"go": total, "stop": 1}, nan_ok=True
    )
    assert (result.start_value, result.start_low) == (approx(total, nan_ok=True), None)
    assert "--gamma" in result.summary["notes"][0]
    assert "--horizon" in result.summary["notes"][0]


def test_the_sign_goes_by_where_the_loop_spends_its_time():
    steps = [("A", None, -1, "A")] * 9 + [("A", None, -1, "B"), ("B", None, 5, "A")]
    assert by_state(fit(counts_of(steps)).solve()) == {"A": -inf, "B": -inf}


def test_rewards_that_cancel_but_for_rounding_are_undefined():
    steps = [("A", action, reward, "A") for action, reward in zip("xyz", (0.1, 0.2, -0.3), strict=True)]
    assert by_state(fit(counts_of(steps)).solve()) == approx({"A": nan}, nan_ok=True)


def test_reaching_loops_of_both_signs_is_undefined():
    steps = [("up", None, 1, "up"), ("down", None, -1, "down"), ("S", None, 0, "up"), ("S", None, 0, "down")]
    assert by_state(fit(counts_of(steps)).solve()) == approx({"S": nan, "down": -inf, "up": inf}, nan_ok=True)


def test_a_loop_that_pays_nothing_is_worth_nothing():
    result = fit(counts_of([("S", "go", -2, "A"), *loop(0, 0), *ENDING])).solve()
    assert by_state(result, "value_raw") == approx({"A": 0, "B": 0, "C": 5, "S": -2})
    assert (by_state(result)["A"], by_state(result, "status")["A"]) == (0, "ok")


def test_a_briefly_logged_loop_is_taken_to_end_if_episodes_do():
    result = fit(counts_of([*loop(-1, -1, times=2), *ENDING])).solve()
    assert isfinite(by_state(result)["A"])
    assert by_state(result, "value_raw")["A"] == -inf
    assert "never leaves a loop through 2 states" in result.summary["notes"][0]
    assert by_state(fit(counts_of(loop(-1, -1, times=2))).solve())["A"] == -inf


@pytest.mark.parametrize(("reward", "total"), [(2, inf), (-2, -inf), (0, 0)])
@pytest.mark.parametrize("last", ["beyond", CUT])
def test_a_log_without_endings_does_not_end_through_the_hub(reward, total, last):
    result = fit(counts_of([("A", None, 0, "B"), ("B", None, reward, last)], {"A": 1})).solve()
    assert (result.start_value, by_state(result)["B"]) == (total, total)


def test_another_policy_can_close_a_loop_or_avoid_one():
    steps = [("A", "wait", -1, "A"), ("A", "leave", 3, END)] * 40
    model = fit(counts_of(steps, {"A": 40}))
    assert model.solve(policy={"A": "wait"}).start_value == -inf
    trap = fit(counts_of([("S", "in", 0, "A"), ("S", "out", 7, END), *loop(1, 1)], {"S": 1}))
    assert (trap.solve().start_value, trap.solve(policy={"S": "out"}).start_value) == (inf, approx(7))


@pytest.mark.parametrize("seed", range(60))
def test_any_log_solves_at_gamma_one_as_the_limit_of_discounting(seed):
    rng = np.random.default_rng(seed)
    steps = [step for step in random_steps(rng) if rng.random() < 0.3] or [("s0", "a", 1.0, CUT)]
    model = fit(counts_of(steps, {steps[0][0]: 1}, terminals=["goal"]))
    for smoothing in ("auto", "laplace"):
        result = model.solve(smoothing=smoothing)
        assert not result.values.filter(status="starved")["low"].is_nan().any()
        assert result.coverage["variance_share"].is_between(0, 1 + 1e-9).all()
    limit = by_state(model.solve(smoothing="none", gamma=1 - 1e-7))
    values = by_state(model.solve(smoothing="none"))
    if all(value is None or isfinite(value) for value in values.values()):
        assert values == approx(limit, abs=1e-2)
    elif None not in values.values() and CUT not in [step[3] for step in steps]:  # no hub, which loops leave
        assert all(limit[state] * value > 0 for state, value in values.items() if value in (inf, -inf))


def test_a_note_is_a_sentence_and_a_finding_of_its_kind(tmp_path):
    result = fit(counts_of([("A", 0, 1, "A")], {"A": 1})).solve(policy={"A": 0, "Z": 0}, intervals=False)
    assert [finding["kind"] for finding in result.summary["findings"]] == ["policy", "loops"]
    assert [finding["text"] for finding in result.summary["findings"]] == result.summary["notes"]
    assert [finding.kind for finding in read_result(result.save(tmp_path)).findings] == ["policy", "loops"]
