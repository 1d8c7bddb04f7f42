"""Times from text: finding the patterns that a column is written in, then parsing by them."""

from collections.abc import Sequence
from itertools import product

import polars as pl

from rlpe_offline.errors import DataError

EPOCH_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCH_SECONDS = (3e8, 5e9)  # 1979 to 2128: a number in this range, in any unit, is no step count
_NUMERIC_DATE = r"^\s*(\d{1,2})[/-](\d{1,2})[/-]\d{2}"
_DATES = {
    None: ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%B %d, %Y", "%B %d %Y", "%d-%b-%y", "%d-%b-%Y"],
    "dotted": ["%d.%m.%y", "%d.%m.%Y"],
    "day-first": ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y"],
    "month-first": ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y", "%m.%d.%y", "%m.%d.%Y"],
}
_CLOCKS = ["%H:%M:%S", "%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
_ZONES = ["", "%#z", " %#z", " UTC", " GMT"]
_YEAR_FIRST = r"^\d{4}\D"


def date_order(text: pl.LazyFrame) -> str | None:
    """Whether the dates in this one column put the day or the month first; an error if they could be either."""
    field = pl.first().str.extract_groups(_NUMERIC_DATE)
    first, second = (field.struct[index].cast(pl.Int32) for index in (0, 1))
    found = text.select(
        day=(first > 12).any(), month=(second > 12).any(), example=pl.first().filter(first != second).first()
    )
    day, month, example = found.collect().row(0)
    if day != month:
        return "day-first" if day else "month-first"
    if example is None:
        return "day-first"
    problem = "some dates have the day first and some the month" if day else f"{example!r} could be either"
    raise DataError(f"Day or month first? Here {problem}. Pass --time-format day-first or month-first.")


def needs_date_order(text: pl.Series) -> bool:
    return bool(text.str.contains(_NUMERIC_DATE).any())


def _parsed(text: pl.Series, pattern: str, unit: str) -> pl.Series:
    if not any(part in pattern for part in ("%Y", "%y", "%F", "%D", "%s", "%+", "%c")):
        text, pattern = "1970-01-01 " + text, "%Y-%m-%d " + pattern
    times = text.str.to_datetime(pattern, time_unit="ns" if unit == "ns" else "us", strict=False, cache=False)
    return times.dt.replace_time_zone(None)


def pattern_for(cell: str, order: str | None) -> str | None:
    """The first pattern that reads this cell."""
    text = pl.Series([cell.strip()])
    year_first = text.str.contains(_YEAR_FIRST).item()
    dates = [*_DATES[order], *_DATES["dotted"], *_DATES[None]]
    dates = [date for date in dates if date.startswith("%Y") == year_first]
    clocks = [joint + clock + zone for zone, clock, joint in product(_ZONES, _CLOCKS, ["T", " ", ", "])]
    for date in dates:
        if text.str.to_date(date, strict=False, exact=False).null_count() == 0:
            for clock in ["", *clocks]:
                if _parsed(text, date + clock, "us").null_count() == 0:
                    return date + clock
    others = [*_CLOCKS, "%Y-%m", "%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M:%S GMT"]
    return next((other for other in others if _parsed(text, other, "us").null_count() == 0), None)


def is_zoned(pattern: str) -> bool:
    return pattern.endswith(("z", "UTC", "GMT"))


def times(text: pl.Series, patterns: Sequence[str], order: str | None, unit: str, *, fixed: bool) -> pl.Series:
    """UTC times. Cells that fit none of `patterns` may bring their own, unless those are `fixed`."""
    result = _parsed(text, patterns[0], unit)
    if result.null_count() == text.null_count():
        return result
    text = text.str.strip_chars()
    for pattern in patterns:
        result = result.fill_null(_parsed(text, pattern, unit))
    tried = set(patterns)
    while not fixed:
        left = text.filter(result.is_null() & text.str.contains(r"\d"))
        shapes = left.filter(left.str.replace_all(r"\d+", "0").is_first_distinct()).head(20)
        # A time with an offset and one without cannot be put in order, so the odd one stays unread.
        fitting = {pattern_for(cell, order) for cell in shapes} - tried
        new = sorted(found for found in fitting if found and is_zoned(found) == is_zoned(patterns[0]))
        if not new:
            break
        for pattern in new:
            result = result.fill_null(_parsed(text, pattern, unit))
        tried.update(new)
    return result


def epoch_unit(values: pl.Series) -> str | None:
    """The unit in which all these numbers are dates of our era."""
    low, high = _EPOCH_SECONDS
    fits = (unit for unit, ticks in EPOCH_UNITS.items() if values.is_between(low * ticks, high * ticks).all())
    return next(fits, None)
