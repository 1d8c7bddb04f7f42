from dataclasses import replace

import pandas as pd
import polars as pl
import pytest
from pytest import approx

from model.tiny_logs import END, by_state, counts_of
from rlpe_offline import DataError, UsageError, evaluate, fit
from rlpe_offline.model import coverage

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


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"A": "Left", "B": "left"}, "action 'Left', where the log has 'left'"),
        ({"A": "Right", "B": "left"}, "action 'Right', where the log has 'right'"),
        ({"a": "left", "B": "left"}, "state 'a', where the log has 'A'"),
        ({"A": 0, "B": 1}, "None of the policy's actions"),
        ({"A": [0.5, 0.5], "B": [0.5, 0.5]}, "None of the policy's actions"),
        (pl.DataFrame({"state": ["A"], "action": ["left"], "Action": ["right"]}), "both the columns"),
        (pl.DataFrame({"state": ["A"], "action": ["left"], "action_prob": [0.6]}), "sum to 0.6"),
    ],
)
def test_a_slip_in_a_policy_never_gives_the_logged_value(policy, message):
    with pytest.raises(DataError, match=message):
        solve(policy)


def test_a_number_spelt_another_way_is_not_taken_for_a_new_action():
    steps = [("A", 1.5, 1, END), ("A", 2.25, 3, END)]
    assert solve({"A": "1.5"}, steps).start_value == 1
    with pytest.raises(DataError, match=r"'1\.50', where the log has '1\.5'"):
        solve({"A": "1.50"}, steps)


@pytest.mark.parametrize("part", ["state", "terminal", "p"])
def test_a_policy_may_name_the_parts_of_a_state_as_the_log_does(part):
    log = pl.DataFrame({"zone": "z", part: [0, 0, 2, 2], "action": list("xyxy"), "reward": [1, 3, 5, 9]})
    policy = pl.DataFrame({"zone": "z", part: [0, 2], "action": ["x", "y"]})
    result = evaluate(log, state=["zone", part], one_step=True, policy=policy, smoothing="none")
    assert result.values["value"].to_list() == [1, 9]


def test_long_ids_that_round_alike_are_different_states():
    steps = [(2**60, "x", 1, END), (2**60, "y", 3, END), (2**60 + 1, "x", 0, END)]
    assert solve({2**60: "y", 2**60 + 2: "y"}, steps).start_value == 3


def test_parts_named_like_a_policys_own_columns_do_not_confuse_a_mapping():
    log = pl.DataFrame({"state": "z", "action": "old", "move": ["x", "y"], "reward": [1, 3]})
    options = {"state": ["state", "action"], "action": "move", "one_step": True}
    assert evaluate(log, policy={("z", "old"): "y"}, **options).start_value == approx(3)
