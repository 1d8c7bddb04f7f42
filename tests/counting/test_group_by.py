"""Batches add up to what grouping all steps at once gives, and no digits are lost on the way."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rlpe_offline as rlpe
from drifting_log import ROWS, drifting_log
from rlpe_offline.counting import counter, group_by, partial


@pytest.fixture(autouse=True, params=[0, 1], ids=["left single", "grouped"])
def often_pooled(request, monkeypatch):
    monkeypatch.setattr(group_by, "SELDOM_REPEATED", request.param)
    monkeypatch.setattr(group_by, "LONG_TABLE", 20_000)
    monkeypatch.setattr(counter, "BLOCK_STEPS", 10_000)
    monkeypatch.setattr(partial, "PENDING_BYTES", 30_000)


def in_batches(log, **options):
    return rlpe.load(log, memory="4MB", finished=True, **options).counts


@pytest.mark.parametrize("labels", [pl.Int64, pl.String])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight": "times"},
        {"survey_weight": "share", "weight": "times"},
        {"reward_on": "enter", "step_reward": 1, "step_limit": 9},
        {"state": ["state", "times"]},
        {"history": 2},
    ],
    ids=str,
)
def test_batches_give_the_counts_of_the_whole(labels, options):
    log = drifting_log().cast({"state": labels, "action": labels})
    found, whole = in_batches(log, **options), rlpe.load(log, finished=True, **options).counts
    assert_frame_equal(found.steps, whole.steps, rel_tol=1e-9, abs_tol=1e-12)
    assert_frame_equal(found.states, whole.states)
    assert found.actions.equals(whole.actions)


def test_huge_rewards_keep_their_spread_and_equal_ones_have_none():
    reward = pl.when(pl.col("state") == 0).then(0.1).otherwise(pl.col("reward") + 1e9 * pl.col("state"))
    log = drifting_log().with_columns(reward=reward)
    found, plain = in_batches(log), in_batches(drifting_log())
    steady = found.states["state"].gather(found.steps["state"]) == 0
    assert found.steps.filter(steady).select("reward", "reward_m2").unique().rows() == [(0.1, 0.0)]
    np.testing.assert_allclose(
        found.steps["reward_m2"].filter(~steady),
        plain.steps["reward_m2"].filter(~steady),
        rtol=1e-4,
        atol=1e-5,
    )


def test_counts_beyond_the_reach_of_floats_stay_exact():
    log = pl.DataFrame({"episode": range(ROWS), "state": "A", "reward": 1, "times": 10**12 - 1})
    assert in_batches(log, weight="times").steps["n"].to_list() == [ROWS * (10**12 - 1)]


@pytest.mark.parametrize("reward", [pl.col("reward") + 3, pl.col("action") % 2 * 0.1 + 0.1])
def test_runs_repeat_to_twelve_digits_with_rows_in_the_same_order(reward):
    log = drifting_log().with_columns(reward=reward).cast({"state": pl.String, "episode": pl.String})
    first, *others = (in_batches(log, action="").steps for _ in range(3))
    for other in others:
        assert_frame_equal(other, first, rel_tol=1e-12, abs_tol=0)


def test_a_key_too_wide_for_64_bits_is_grouped_all_the_same(monkeypatch):
    monkeypatch.setattr(group_by, "SELDOM_REPEATED", 1)
    most = 2**30
    steps = pl.DataFrame(
        {"state": [most, 0, most], "action": [most, 0, most], "next_state": [most, None, most]},
        dict.fromkeys(("state", "action", "next_state"), pl.UInt32),
    ).with_columns(ends=False, reward=pl.Series([1.0, 5.0, 3.0]))
    expected = [(0, 0, None, False, 1, 5.0, 0.0), (most, most, most, False, 2, 2.0, 2.0)]
    assert group_by.merge_groups(steps).rows() == expected
    assert group_by.count_transitions(steps, states=2).sort("state").rows() == expected


def test_a_sorted_table_is_pooled_where_only_some_of_its_keys_repeat(monkeypatch):
    monkeypatch.setattr(group_by, "LONG_TABLE", 10)
    state = pl.Series(np.append(np.arange(400), 399), dtype=pl.UInt32)
    table = pl.DataFrame({"reward": np.arange(401.0), "reward_m2": 0.0, "n": np.full(401, 0.5)})
    table = table.with_columns(state=state, action=state * 0, next_state=state, ends=False)
    pooled = group_by.merge_groups(table)
    assert pooled.select("n", "reward", "reward_m2").rows()[-2:] == [(0.5, 398, 0), (1, 399.5, 0.25)]
    assert_frame_equal(group_by.merge_groups(pooled), pooled)
