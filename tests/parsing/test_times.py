from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

import rlpe_offline as rlpe
from known_answers import values_of

A_DAY_APART = {
    "ISO": ("2024-01-31T09:00:00", "2024-02-01T09:00:00"),
    "mixed fractions": ("2024-01-31 09:00:00", "2024-02-01 09:00:00.000"),
    "nanoseconds": ("2024-01-31 09:00:00.123456789", "2024-02-01 09:00:00.123456789"),
    "mixed offsets": ("2024-01-31T09:00:00Z", "2024-02-01 11:00:00+02:00"),
    "named zone": ("2024-01-31 09:00:00 UTC", "2024-02-01 09:00:00 UTC"),
    "midnight left out": ("2024-01-31", "2024-02-01 00:00"),
    "day first": ("31/01/2024 09:00", "1/2/2024 9:00"),
    "month first": ("1/31/2024 9:00:00 AM", "2/1/2024 9:00:00 AM"),
    "short years": ("31/01/24", "01/02/24"),
    "dots": ("01.02.2024", "02.02.2024"),
    "month names": ("31-Jan-2024", "1-Feb-2024"),
    "long month names": ("January 31, 2024", "February 1, 2024"),
    "zones' names": ("2024-10-26 10:00:00 CEST", "2024-10-27 09:00:00 CET"),
    "a name and an offset": ("2024-01-31 01:00 PST", "2024-02-01 09:00:00Z"),
    "mail": ("Wed, 31 Jan 2024 04:00:00 EST", "Thu, 01 Feb 2024 09:00:00 GMT"),
    "digits": ("20240131", "20240201"),
    "integers": (20231231, 20240101),
    "floats": (20231231.0, 20240101.0),
    "digits with a clock": (20240131090000, 20240201090000),
    "epoch seconds": ("1706691600", "1706778000"),
    "epoch milliseconds": ("1706691600000", "1706778000000"),
    "epoch nanoseconds": ("1706691600000000001", "1706778000000000001"),
    "datetimes": (datetime(2024, 1, 31, tzinfo=UTC), datetime(2024, 2, 1, tzinfo=UTC)),
    "dates": (date(2024, 1, 31), date(2024, 2, 1)),
    "durations": (timedelta(days=9), timedelta(days=10)),
}


def log(earlier, later):
    return pl.DataFrame({"episode": 1, "time": [later, earlier], "state": ["B", "A"]})


@pytest.mark.parametrize("style", A_DAY_APART)
def test_times_sort_and_subtract_as_times(style):
    assert values_of(log(*A_DAY_APART[style]), order="time", elapsed_reward="hours") == pytest.approx(
        {"A": 24, "B": 0}
    )


@pytest.mark.parametrize(
    ("earlier", "later", "days"),
    [
        (202312, 202403, 91),
        ("2023Q4", "2024Q2", 183),
        ("2023-Q4", "2024-Q1", 92),
        ("Q4 2023", "Q1 2024", 92),
        ("Dec-23", "Feb-24", 62),
        ("December 2023", "May 2024", 152),
        ("Dec 2023", "Feb 2024", 62),
        ("12/2023", "02/2024", 62),
    ],
)
def test_a_period_is_the_day_on_which_it_begins(earlier, later, days):
    assert values_of(log(earlier, later), elapsed_reward="days")["A"] == days


@pytest.mark.parametrize("times", [(202412, 202413), (10000101, 10000102), (20240131, 20240132)])
def test_numbers_that_are_not_all_dates_stay_numbers(times):
    assert values_of(log(*times), order="time", elapsed_reward="raw")["A"] == 1


def test_a_late_number_that_is_no_date_is_seen():
    weeks = pl.concat([log(202401, 202402).with_columns(episode=n) for n in range(600)])
    late = log(202413, 202414).with_columns(episode=600)
    assert values_of(pl.concat([weeks, late]), order="time", elapsed_reward="raw")["A"] == pytest.approx(1)


def test_an_ambiguous_zone_needs_its_offset():
    times = log("2024-03-31 00:30 GMT", "2024-03-31 02:30 BST")
    with pytest.raises(rlpe.DataError, match="BST does not name one time zone.*replace"):
        rlpe.evaluate(times, elapsed_reward="hours")
    assert values_of(times, elapsed_reward="hours", order="replace(time, 'BST', '+01:00')")["A"] == 1


def test_a_zones_name_counts_in_a_pattern_of_ones_own():
    times = log("Oct 25 02:50 CEST 2026", "Oct 25 02:10 CET 2026")
    assert values_of(times, elapsed_reward="minutes", time_format="%b %d %H:%M %Z %Y")["A"] == 20


def test_ambiguous_dates_name_the_option():
    ambiguous = log("03/04/2024", "04/04/2024")
    with pytest.raises(rlpe.DataError, match="'03/04/2024' could be either.*--time-format"):
        rlpe.evaluate(ambiguous, elapsed_reward="days")
    assert values_of(ambiguous, elapsed_reward="days", time_format="day-first")["A"] == 1
    assert values_of(ambiguous, elapsed_reward="days", time_format="month-first")["A"] == 31


def test_a_pattern_of_ones_own():
    assert values_of(log(20240131, 20240201), elapsed_reward="days", time_format="%Y%m%d")["A"] == 1


@pytest.mark.parametrize(
    ("times", "unit", "message"),
    [
        (("2024-01-31 09:00:00", "2024-02-01 09:00:00+02:00"), "days", "not a time written like the others"),
        (("2024-01-31", None), "days", "row 1.*is empty"),
        (("Jan 24", "Feb 24"), "days", "neither a number nor a time"),
        (("visit one", "visit two"), "days", "neither a number nor a time"),
        ((1, 2), "days", "plain numbers.*raw"),
        (("2024-01-31", "2024-02-01"), "raw", "holds times"),
    ],
)
def test_refusals(times, unit, message):
    with pytest.raises(rlpe.DataError, match=message):
        rlpe.evaluate(log(*times), elapsed_reward=unit)


def test_a_pause_starts_a_session():
    times = [datetime(2024, 1, 1, 9) + timedelta(minutes=minutes) for minutes in (0, 29, 59, 60)]
    frame = pl.DataFrame({"user": "u", "time": times, "state": list("ABAB"), "reward": [1, 2, 3, 4]})
    result = rlpe.evaluate(frame, episode="user", session_gap="30m")
    assert (result.summary["episodes"], result.start_value) == (2, pytest.approx(5))


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (("24-01-30", "24-02-01"), {}, "year first"),
        ((2024010123, 2024010201), {}, "plain numbers"),
        (("01.02.2024", "02.01.2024"), {"time_format": "monthfirst"}, "--time-format takes"),
        (("2024-01-01 10", "2024-01-01 11"), {"time_format": "%Y-%m-%d %H"}, "cannot be used"),
    ],
)
def test_times_in_doubt_are_refused(times, options, message):
    with pytest.raises(rlpe.RlpeError, match=message):
        rlpe.evaluate(log(*times), elapsed_reward="days", **options)


@pytest.mark.parametrize(("mark", "pattern"), [(".", "%Y-%m-%d %H:%M:%S.%f"), (",", None)])
def test_fractions_of_a_second(mark, pattern):
    times = log(f"2024-01-01 10:00:00{mark}500", f"2024-01-01 10:00:01{mark}000")
    assert values_of(times, elapsed_reward="seconds", time_format=pattern)["A"] == 0.5


def test_a_time_of_day_beside_a_date_asks_for_both(write):
    night = write("episode,date,time,state,reward\n1,2024-01-02,00:10,b,2\n1,2024-01-01,23:50,a,1\n")
    with pytest.raises(rlpe.DataError, match="--order 'date' --order 'time'"):
        rlpe.evaluate(night)
    assert values_of(night, order=["date", "time"]) == {"a": 3, "b": 2}


@pytest.mark.parametrize("dtype", [pl.UInt32, pl.Int128, pl.Decimal(38, 0), pl.Float32])
def test_any_kind_of_number_is_an_order(dtype):
    assert values_of(log(3, 10).cast({"time": dtype}), order="time", elapsed_reward="raw") == {"A": 7, "B": 0}


def test_an_enum_has_its_own_order():
    visits = log("week 2", "week 10").cast({"time": pl.Enum(["week 2", "week 10"])})
    assert values_of(visits, step_reward=1) == {"A": 1, "B": 0}


@pytest.mark.parametrize(
    "times",
    [
        ("2024-01-31 09:00:00.25", "2024-01-31T09:00:01.75"),
        ("2024-01-31T09:00:00.25Z", "2024-01-31T11:00:01.75+02:00"),
        ("2024-01-31T09:00:00.25Z", " 2024-01-31 10:00:01.75 CET"),
    ],
)
def test_iso_times_in_a_long_log(times):
    frame = log(*times).drop("episode").join(pl.DataFrame({"episode": range(30_000)}), how="cross")
    assert values_of(frame.reverse(), elapsed_reward="seconds")["A"] == pytest.approx(1.5)
