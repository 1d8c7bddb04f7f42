"""The running histograms of the waits hold what one plain group-by of all the steps gives."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rlpe_offline as rlpe
from drifting_log import ROWS, drifting_log
from rlpe_offline.counting import histograms

SIDES = ("state", "next_state")


@pytest.fixture(params=[10**6, 700], ids=["all steps", "until they are full"])
def taken(request, monkeypatch):
    """For each batch that was offered to the histograms, whether they took it."""
    answers, take = [], histograms.WaitHistograms.take

    def noting(*arguments):
        answers.append(take(*arguments))
        return answers[-1]

    monkeypatch.setattr(histograms, "FEWEST_STEPS", 1)
    monkeypatch.setattr(histograms, "MOST_PAGES", request.param)
    monkeypatch.setattr(histograms.WaitHistograms, "take", noting)
    yield
    assert sum(answers) > 1
    assert all(answers) == (request.param > ROWS)


def timed_log():
    """With waits of 0, and from microseconds to centuries."""
    random = np.random.default_rng(1)
    seconds = np.exp(random.normal(5, 5, ROWS)) * (random.random(ROWS) > 0.05)
    return drifting_log(first_reach=2).with_columns(seconds=seconds)


def in_batches(log, **options):
    return rlpe.load(log, memory="4MB", finished=True, time_unit="seconds", **options)


@pytest.mark.usefixtures("taken")
@pytest.mark.parametrize("labels", [pl.Int64, pl.String])
@pytest.mark.parametrize("shuffled", [False, True])
def test_each_bin_has_the_count_and_the_moments_of_its_steps(labels, shuffled):
    log = timed_log().cast({"state": labels}).with_row_index("step")
    counts = in_batches(log.sample(fraction=1, shuffle=shuffled, seed=0), duration="seconds").counts
    names, seconds = counts.states["state"].cast(pl.Int64), pl.col("seconds")
    found = counts.waits.with_columns(names.gather(counts.waits[side]).alias(side) for side in SIDES)
    expected = (
        log.cast({"state": pl.Int64})
        .with_columns(next_state=pl.col("state").shift(-1).over("episode"))
        .group_by("state", "action", "next_state", bin=(16 * seconds.clip(2.0**-100).log(2)).floor())
        .agg(
            n=pl.len(),
            reward=pl.col("reward").mean(),
            reward_m2=pl.col("reward").var(ddof=0) * pl.len(),
            wait=seconds.mean(),
            wait_sq=(seconds**2).mean(),
        )
        .sort("state", "action", "next_state", "bin")
    )
    assert_frame_equal(found.select(expected.columns), expected, check_dtypes=False, rel_tol=1e-9)


@pytest.mark.usefixtures("taken")
@pytest.mark.parametrize(
    "options",
    [
        {"survey_weight": "share", "weight": "times", "duration": "seconds"},
        {"state": ["state", "times"], "action": "", "duration": "seconds", "reward_rate": {"times=1": 2}},
        {"history": 2, "action": "", "order": "clock", "step_reward": 1, "step_limit": 10},
    ],
    ids=["weights", "parts and rates", "waits that were not logged"],
)
def test_options_and_segments_count_as_they_do_without_histograms(options, monkeypatch):
    log = timed_log().with_columns(clock=(pl.col("seconds") + 1).cum_sum().over("episode"))
    found = in_batches(log, **options).count("times")
    monkeypatch.setattr(histograms.WaitHistograms, "take", lambda *_: False)
    plain = in_batches(log, **options).count("times")
    assert list(found.segments) == ["1", "2", "3"]
    for own, expected in [(found, plain), *((found.segments[n], plain.segments[n]) for n in found.segments)]:
        assert_frame_equal(own.waits, expected.waits, rel_tol=1e-9)
        assert_frame_equal(own.steps, expected.steps, rel_tol=1e-9)
