from dataclasses import replace

import pandas as pd
import polars as pl
import pytest
from pytest import approx

from model.tiny_logs import END, by_state, counts_of
from rlpe_offline import DataError, UsageError
from rlpe_offline.model import coverage, fit

STEPS = [("A", "left", 0, "B")] * 30 + [("A", "right", 4, END)] * 90 + [("B", "left", 8, END)] * 40


def solve(policy, steps=STEPS, **options):
    return fit(counts_of(steps, {steps[0][0]: 120})).solve(policy=policy, smoothing="none", **options)


@pytest.mark.parametrize(
    ("policy", "value"),
    [
        (None, 5),
        ("uniform", 6),
        ({"A": "left"}, 8),
        ({"A": {"left": 0.75, "right": 0.25}}, 7),
        ({"B": "left"}, 5),
        (pl.DataFrame({"State": [" A"], "ACTION": ["right "]}), 4),
        (
            pd.DataFrame({"state": ["A", "A"], "action": ["left", "right"], "probability": [0.4995, 0.4995]}),
            6,
        ),
    ],
)
def test_a_policy_is_a_word_a_mapping_or_a_frame(policy, value):
    assert solve(policy).start_value == approx(value)


def test_a_policy_file_may_have_decimal_commas(tmp_path):
    (tmp_path / "policy.csv").write_text("State;Action;Probability\nA;left;0,75\nA;right;0,25\n")
    result = solve(tmp_path / "policy.csv")
    assert result.start_value == approx(7)
    assert result.summary["model_options"]["policy"] == str(tmp_path / "policy.csv")


def test_numbers_match_however_they_are_typed():
    steps = [(7, 0, 1, END), (7, 1, 3, END)]
    assert solve(pl.DataFrame({"state": ["7.0"], "action": [1.0]}), steps).start_value == 3
    assert solve({7: 2}, steps).coverage.filter(status="unseen")["action"].to_list() == [2]


def test_a_composite_state_is_given_by_its_parts_or_as_a_tuple():
    counts = counts_of([("x|1", "go", 1, END), ("x|1", "stay", 3, END)])
    model = fit(replace(counts, states=counts.states.with_columns(zone=pl.lit("x"), shift=1)))
    for policy in (pl.DataFrame({"Shift": [1], "zone": ["x"], "action": ["stay"]}), {("x", 1): "stay"}):
        assert by_state(model.solve(policy=policy), "value_raw") == {"x|1": 3}


def test_an_action_that_the_log_lacks_shows_everywhere():
    known, lacking = solve({"A": "left"}), solve({"A": "left", "B": {"left": 0.5, "jump": 0.5}}, gamma=1)
    assert lacking.start_value == approx(known.start_value)
    assert by_state(lacking, "exposure") == approx({"A": 0.5, "B": 0.5})
    assert lacking.start_high - lacking.start_low > 5 * (known.start_high - known.start_low)
    first = lacking.coverage.select("state", "action", "n", "status", "q", "p_other", "needed").row(0)
    assert first == ("B", "jump", 0, "unseen", None, 1, 30)
    assert (lacking.summary["unseen_pairs"], lacking.summary["unseen_pair_traffic"]) == (1, approx(0.25))
    assert "'jump'" in lacking.summary["notes"][0]


def test_uniform_leaves_out_the_empty_action_and_the_terminals():
    steps = [("A", "x", 2, "goal"), ("A", "y", 4, "goal"), ("A", None, 100, END), ("goal", None, 1, END)]
    result = fit(counts_of(steps, terminals=["goal"])).solve(policy="uniform", smoothing="none")
    assert by_state(result) == {"A": 4, "goal": 1}
    assert result.summary["unseen_pairs"] == 0


def test_uniform_lists_a_limited_number_of_unseen_pairs(monkeypatch):
    monkeypatch.setattr(coverage, "MOST_UNSEEN_PAIRS", 25)
    result = fit(counts_of([(state, state, 1, END) for state in range(10)], {4: 1, 6: 1})).solve(
        policy="uniform"
    )
    assert result.coverage.filter(status="unseen")["state"].sort().to_list() == [4] * 9 + [6] * 9
    assert result.summary["unseen_pairs"] == 90


def test_states_that_are_omitted_or_unknown_are_noted():
    notes = solve({"A": "left", "Z": "left"}).summary["notes"]
    assert ["'Z'" in notes[0], "'B'" in notes[1]] == [True, True]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"A": {"left": 0.5, "right": 0.4}}, "state 'A' sum to 0.9"),
        ({"A": "left", "Z": {"left": 0.5}}, "state 'Z' sum to 0.5"),
        (pl.DataFrame({"state": ["A", "A"], "action": ["left", "right"]}), "state 'A' sum to 2"),
        ({"A": {"left": 1.5, "right": -0.5}}, "state 'A' the probability '1.5'"),
        ({"A": {"left": "often"}}, "state 'A' the probability 'often'"),
        ({"A": {"left": float("nan")}}, "state 'A' the probability"),
        ({"A": {"left": None}}, "state 'A' an empty probability"),
        ({"a": "left"}, "None of the policy's states is in the log: it has 'a'.*Did you mean 'A'"),
        (
            pl.DataFrame({"state": ["A", None], "action": ["left", "left"]}),
            "Row 2 of the policy has no state",
        ),
        (pl.DataFrame({"state": ["A"], "move": ["left"]}), "needs the columns `state` and `action`"),
        ({}, "policy is empty"),
    ],
)
def test_a_faulty_policy_is_refused(policy, message):
    with pytest.raises(DataError, match=message):
        solve(policy)


def test_a_list_is_no_policy():
    with pytest.raises(UsageError, match="not a list"):
        solve(["left", "left"])


def test_a_log_without_actions_has_no_other_policy():
    with pytest.raises(DataError, match="--action"):
        solve("uniform", [("A", None, 1, END)])
