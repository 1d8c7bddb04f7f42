"""Steps that go straight into the sums of known groups give what grouping them all at once gives."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rlpe_offline as rlpe
from rlpe_offline.counting import totalling
from rlpe_offline.counting.lookup import Lookup

ROWS = 60_000


@pytest.fixture
def absorbed(monkeypatch):
    """The number of steps that each batch lost to known groups."""
    taken, absorb = [], totalling._Known.absorb

    def watched(known, part):
        left = absorb(known, part)
        taken.append(part.table.height - left.table.height)
        return left

    monkeypatch.setattr(totalling, "_FIRST_ROWS", 1000)
    monkeypatch.setattr(totalling, "_PENDING_ROWS", 5000)
    monkeypatch.setattr(totalling._Known, "absorb", watched)
    return taken


def drifting_log():
    """Later rows bring states and actions that the first rows lack, on both sides of theirs."""
    random, row = np.random.default_rng(0), np.arange(ROWS)
    reach = 3 + row // 15_000
    return pl.DataFrame(
        {
            "episode": row // 10,
            "state": random.integers(-reach, reach),
            "action": random.integers(reach - 1),
            "reward": random.normal(size=ROWS),
            "times": random.integers(1, 4, ROWS // 10).repeat(10),
            "share": random.random(ROWS // 10).repeat(10),
        }
    )


def in_batches(log, **options):
    return rlpe.load(log, memory="4MB", **options).counts


@pytest.mark.parametrize("labels", [pl.Int64, pl.String, pl.Float64])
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
def test_batches_give_the_counts_of_the_whole(absorbed, labels, options):
    log = drifting_log().cast({"state": labels, "action": labels})
    found, whole = in_batches(log, **options), rlpe.load(log, **options).counts
    assert 0 < sum(absorbed) < ROWS
    assert_frame_equal(found.steps, whole.steps, rel_tol=1e-9, abs_tol=1e-12)
    assert_frame_equal(found.states, whole.states)
    assert found.actions.equals(whole.actions)


def test_huge_rewards_keep_their_spread_and_equal_ones_have_none(absorbed):
    reward = pl.when(pl.col("state") == 0).then(0.1).otherwise(pl.col("reward") + 1e9 * pl.col("state"))
    log = drifting_log().with_columns(reward=reward)
    found, plain = in_batches(log), in_batches(drifting_log())
    assert sum(absorbed) > ROWS
    steady = found.states["state"].gather(found.steps["state"]) == 0
    assert found.steps.filter(steady).select("reward", "reward_m2").unique().rows() == [(0.1, 0.0)]
    np.testing.assert_allclose(
        found.steps["reward_m2"].filter(~steady),
        plain.steps["reward_m2"].filter(~steady),
        rtol=1e-4,
        atol=1e-5,
    )


def test_counts_beyond_the_reach_of_floats_stay_exact(absorbed):
    log = pl.DataFrame({"episode": range(ROWS), "state": "A", "reward": 1, "times": 10**12 - 1})
    assert in_batches(log, weight="times").steps["n"].to_list() == [ROWS * (10**12 - 1)]
    assert any(absorbed)


def test_the_same_rows_give_the_same_bits(absorbed):
    log = drifting_log().cast({"state": pl.String, "episode": pl.String})
    runs = [in_batches(log).steps for _ in range(4)]
    assert any(absorbed)
    assert all(run.equals(runs[0]) for run in runs)


@pytest.mark.parametrize("size", [0, 1, 3, 5000])
@pytest.mark.parametrize(("dtype", "step"), [(np.int32, 1), (np.int32, 2**16), (np.int64, 2**48)])
def test_a_lookup_finds_each_known_key_and_no_other(size, dtype, step):
    keys = (np.random.default_rng(0).permutation(20_000) * step).astype(dtype)
    found = Lookup(keys[:size]).find(keys)
    np.testing.assert_array_equal(found, np.arange(len(keys)).clip(max=size))
