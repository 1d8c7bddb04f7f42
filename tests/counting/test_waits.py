"""Waits and open episodes in the counts: the same on every route, in bounded room, or else refused."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rlpe_offline as rlpe
from rlpe_offline.counting import partial
from rlpe_offline.parsing import plan
from rlpe_offline.store import incremental
from timed_logs import LOANS, loans

DAY = 86400


def assert_same_waits(found, expected):
    assert_frame_equal(found.waits, expected.waits, rel_tol=1e-9)
    assert_frame_equal(found.open_episodes, expected.open_episodes, rel_tol=1e-6)


@pytest.mark.parametrize("order", ["by case", "by time", "shuffled"])
def test_batches_and_row_order_change_no_wait_and_no_age(order, monkeypatch, tmp_path):
    log = loans(1500)
    expected = rlpe.load(log, **LOANS).counts
    monkeypatch.setattr(plan, "SAMPLE_ROWS", 5)
    monkeypatch.setattr(plan, "BATCH_CELLS", 2400)
    monkeypatch.setattr(partial, "PENDING_BYTES", 700)
    log = {"by case": log, "by time": log.sort("time"), "shuffled": log.sample(fraction=1, shuffle=True)}[
        order
    ]
    assert_same_waits(rlpe.load(log, **LOANS).counts, expected)
    if order == "shuffled":
        with ThreadPoolExecutor(2) as executor:
            assert_same_waits(rlpe.load(log, **LOANS, executor=executor, scratch=tmp_path).counts, expected)


def test_a_store_ages_its_open_episodes_as_rows_arrive(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(incremental, "WORTH_KEEPING", 0)
    log = loans(1500).sort("time")
    for start, stop in ((0, 2200), (2200, 2300), (2300, log.height)):
        log[start:stop].write_parquet(part := tmp_path / f"{start}.parquet")
        rlpe.ingest(part, tmp_path / "store", **LOANS)
        caplog.clear()
        with caplog.at_level("DEBUG", incremental.__name__):
            assert_same_waits(rlpe.load(tmp_path / "store").counts, rlpe.load(log[:stop], **LOANS).counts)
        assert bool(caplog.records) == (start == 0)  # only the first time is everything counted


def test_open_episodes_take_bounded_room_and_keep_their_mean_age():
    log = loans(40_000)
    still_open = rlpe.load(log, **LOANS).counts.open_episodes
    ages = log["time"].max() - log.filter(pl.len().over("episode") == 1)["time"]
    assert still_open["n"].sum() == len(ages) > 8 * still_open.height
    assert np.average(still_open["age"], weights=still_open["n"]) == pytest.approx(
        ages.mean().total_seconds()
    )


def test_the_counts_of_two_logs_add_up():
    log, options = loans(400), LOANS | {"as_of": "2026-03-02"}
    halves = (rlpe.load(log.filter(pl.col("episode") % 2 == half), **options).counts for half in (0, 1))
    both, whole = next(halves) + next(halves), rlpe.load(log, **options).counts
    assert_frame_equal(both.waits, whole.waits)
    assert rlpe.evaluate(both).start_value == pytest.approx(rlpe.evaluate(whole).start_value, abs=2e-3)


def test_each_segment_has_its_own_open_episodes():
    log = loans(400).with_columns(odd=pl.col("episode") % 2)
    options = LOANS | {"as_of": "2026-03-02"}
    segment = rlpe.load(log, **options).count("odd").segments["1"]
    alone = rlpe.load(log.filter(odd=1), **options).counts
    assert segment.open_episodes["n"].sum() == alone.open_episodes["n"].sum()
    assert rlpe.evaluate(segment).estimate.start_value == pytest.approx(
        rlpe.evaluate(alone).estimate.start_value, abs=2e-3
    )


def test_a_log_without_open_episodes_keeps_no_waits_until_an_option_needs_them():
    options = LOANS | {"finished": True}
    model = rlpe.fit(loans(50), **options)
    assert model.counts.waits is None
    assert model.counts.open_episodes.is_empty()
    with pytest.raises(rlpe.DataError, match="was not kept"):
        model.solve(discount="3%/year")
    assert rlpe.fit(loans(50), **options, time_unit="days").solve(discount="3%/year").start_value > 0


def test_cut_episodes_are_kept_where_they_were_last_seen():
    log = pl.DataFrame(
        {"episode": [1, 1, 2, 3], "state": list("abab"), "next_state": list("bcbc"), "reward": 1.0}
    ).with_columns(terminated=pl.col("episode") == 3)
    counts = rlpe.load(log).counts
    found = counts.open_episodes.select(
        counts.states["state"].gather(counts.open_episodes["state"]), "n", "age"
    )
    assert found.rows() == [("b", 1, None), ("c", 1, None)]


WAITING = pl.DataFrame(
    {"episode": [1, 1, 2], "state": ["a", "T", "a"], "time": [date(2026, 1, day) for day in (1, 5, 2)]}
)
OPEN = {"terminal": "T", "finished": False, "elapsed_reward": "days"}


@pytest.mark.parametrize(
    ("as_of", "days"),
    [
        (None, 3),
        ("2026-01-12", 10),
        (date(2026, 1, 12), 10),
        (datetime(2026, 1, 12, 12), 10.5),
        ("last-row", None),
    ],
)
@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ns"), pl.String])
def test_open_episodes_are_watched_until_the_latest_time_or_as_of(as_of, days, dtype):
    result = rlpe.evaluate(WAITING.cast({"time": dtype}), **OPEN, as_of=as_of)
    assert result.model.counts.open_episodes["age"].to_list() == [days and pytest.approx(days * DAY)]
    assert result.start_value == pytest.approx(4 + (days or 0))


def test_as_of_must_not_lie_before_the_last_row():
    with pytest.raises(rlpe.DataError, match="goes on until 2026-01-05"):
        rlpe.evaluate(WAITING, **OPEN, as_of="2026-01-03")
    with pytest.raises(rlpe.UsageError, match="such as 2026"):
        rlpe.evaluate(WAITING, **OPEN, as_of="soon")


def test_a_numeric_order_needs_as_of_only_if_starts_are_staggered_and_it_matters():
    log = loans(600).with_columns((pl.col("time") - pl.col("time").min()) / timedelta(days=1))
    with pytest.raises(rlpe.DataError, match="last-row"):
        rlpe.evaluate(log, **LOANS)
    assert rlpe.evaluate(log, **LOANS, as_of=60).start_value == pytest.approx(0.5, abs=0.05)
    own_clocks = log.with_columns(pl.col("time") - pl.col("time").min().over("episode"))
    assert not rlpe.load(own_clocks, **LOANS).counts.has_ages
    one_open = log.filter((pl.len().over("episode") == 2) | (pl.col("time") == pl.col("time").max()))
    assert not rlpe.load(one_open, **LOANS).counts.has_ages


SPELLS = pl.DataFrame(
    {"episode": [1, 2, 3], "state": "alive", "next_state": ["dead", None, None], "years": [2, 10, 10]}
)


def test_open_rows_that_hold_most_of_the_reward_need_a_duration():
    options = {"terminal": "dead", "finished": False}
    with pytest.raises(rlpe.DataError, match="duration"):
        rlpe.evaluate(SPELLS, **options, reward="years")
    for paid in ({"reward": "years"}, {"elapsed_reward": "raw"}, {"reward_rate": {"alive": 1}}):
        result = rlpe.evaluate(SPELLS, **options, **paid, duration="years")
        assert result.start_value == pytest.approx(22)
        assert result.values["value_raw"][0] == pytest.approx(2)
    assert rlpe.evaluate(SPELLS, **options, reward="years", as_of="last-row").start_value == pytest.approx(2)


def test_a_duration_may_be_typed_and_must_be_a_length_of_time():
    options = {"terminal": "dead", "finished": False, "duration": "years", "elapsed_reward": "days"}
    typed = SPELLS.with_columns(years=pl.duration(days="years"))
    assert rlpe.evaluate(typed, **options).start_value == pytest.approx(22)
    assert rlpe.evaluate(SPELLS, **options, time_unit="weeks").start_value == pytest.approx(154)
    for years, cause in (([-1, 10, 10], "no length of time"), ([None, 10, 10], "is empty")):
        with pytest.raises(rlpe.DataError, match=cause):
            rlpe.evaluate(SPELLS.with_columns(years=pl.Series(years)), **options, time_unit="weeks")
