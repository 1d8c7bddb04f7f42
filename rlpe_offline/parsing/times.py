"""Reads times: finds the patterns that a column is written in, and then parses by them."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import polars as pl

from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.parsing.labels import trimmed
from rlpe_offline.parsing.numbers import NumberStyle, missing, numbers

EPOCH_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
DATE_ORDERS = ("day-first", "month-first")
_EPOCH_SECONDS = (3e8, 5e9)  # 1979 to 2128: a number in this range, in any unit, is no step count
_NUMERIC_DATE = r"^\s*(\d{1,2})[/-](\d{1,2})[/-]\d{2}"
_LIKE_A_TIME = (
    r"^(\d+[-/.]\d+[-/.]\d+($|[T ,])|\d\d?:\d\d|\d\d?[ /-]\pL{3,9}[ /-]\d|\pL{3,9} \d\d?,? \d"
    r"|\pL{3}-\d\d$|\pL{3,9}[ -]\d{4}$|Q\d[ /-]?\d{4}$)"
)
_YEAR_FIRST = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"]
_YEAR_LAST = {
    "day-first": ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y"],
    "month-first": ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y", "%m.%d.%y", "%m.%d.%Y"],
}
_NEVER_IN_DOUBT = ["%d.%m.%y", "%d.%m.%Y", "%d %B %Y", "%B %d, %Y", "%B %d %Y", "%d-%b-%y", "%d-%b-%Y"]
_CLOCKS = ["%H:%M:%S", "%H:%M:%S%.f", "%H:%M:%S,%3f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
_ZONES = ["", "%#z", " %#z", " %Z"]
_WHOLE_PATTERNS = [*_CLOCKS, "%Y-%m", "%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M:%S %Z", "%b-%y"]
_ISO = r"%Y-%m-%d[T ]%H:%M:%S(%\.f|%#z)*"  # polars takes two to ten times as long for these as Arrow does
_MANY_CELLS = 50_000  # fewer do not repay importing Arrow
_QUARTER = "%Y-Q%q"  # stands for 2024Q1, 2024-Q1, Q1 2024 and the like
_PERIODS = [_QUARTER, "%b-%Y", "%B-%Y", "%b %Y", "%B %Y", "%m/%Y", "%Y/%m", "%YM%m"]
_DIGITS_ONLY = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by their number
# Abbreviations that stand for one offset. BST, CST, IST and AST each stand for several.
_ZONES_BY_OFFSET = {
    "-10:00": "HST",
    "-09:00": "AKST",
    "-08:00": "AKDT PST",
    "-07:00": "PDT MST",
    "-06:00": "MDT",
    "-05:00": "CDT EST",
    "-04:00": "EDT",
    "+00:00": "UTC GMT WET",
    "+01:00": "CET WEST WAT",
    "+02:00": "CEST EET SAST CAT",
    "+03:00": "EEST MSK EAT",
    "+05:00": "PKT",
    "+08:00": "HKT SGT AWST",
    "+09:00": "JST KST",
    "+09:30": "ACST",
    "+10:00": "AEST",
    "+10:30": "ACDT",
    "+11:00": "AEDT",
    "+12:00": "NZST",
    "+13:00": "NZDT",
}
_OFFSETS = {f" {zone}": f" {offset}" for offset, zones in _ZONES_BY_OFFSET.items() for zone in zones.split()}


@dataclass(frozen=True)
class TimeStyle:
    """The patterns in which a column of text writes its times."""

    patterns: tuple[str, ...]
    date_order: str | None = None
    unit: Literal["us", "ns"] = "us"
    fixed: bool = False  # the user gave the pattern

    def expression(self, text: pl.Expr) -> pl.Expr:
        """Parses to times in UTC, which are null where no pattern fits."""
        return pl.coalesce(_parsed(text, pattern, self.unit) for pattern in self.patterns)

    def read(self, text: pl.Series) -> pl.Series:
        """Parses a column. Cells that fit no pattern may bring their own, as in files of two programs."""
        if len(text) >= _MANY_CELLS and not self.fixed and re.fullmatch(_ISO, self.patterns[0]):
            with suppress(ValueError):  # not all cells are ISO 8601
                return _parse_iso(text, self.unit, has_zone=self.patterns[0].endswith("z"))
        result = pl.select(_parsed(pl.lit(text), self.patterns[0], self.unit)).to_series()
        if result.null_count() == text.null_count():
            return result
        text = text.str.strip_chars()
        return pl.select(self.widened(text.filter(result.is_null())).expression(pl.lit(text))).to_series()

    def widened(self, text: pl.Series) -> "TimeStyle":
        """Adds the patterns of these cells."""
        if self.fixed:
            return self
        shapes = text.drop_nulls().str.replace_all(r"\d+", "0").str.replace_all(r"\pL+", "a")
        examples = text.drop_nulls().filter(shapes.is_first_distinct()).head(20)
        found = [pattern for cell in examples if (pattern := _pattern_for(cell, self.date_order))]
        patterns = list(dict.fromkeys([*self.patterns, *found]))
        # A time with an offset cannot be put in order with one without, nor a clock with a date.
        return replace(self, patterns=tuple(p for p in patterns if _kind(p) == _kind(patterns[0])))


def time_style(column: pl.LazyFrame, sample: pl.Series, time_format: str | None) -> TimeStyle:
    """Finds how a column of text is written, by its trimmed `sample`. No pattern if it holds no times."""
    unit: Literal["us", "ns"] = "ns" if sample.str.contains(r":\d\d\.\d{7}").any() else "us"
    if time_format and "%" in time_format:
        style = TimeStyle((time_format.replace(".%f", "%.f"),), unit=unit, fixed=True)  # as Python means it
        try:
            style.read(sample.head(1))
        except pl.exceptions.PolarsError as error:
            raise UsageError(f"--time-format {time_format!r} cannot be used: {error}") from None
        return style
    order = time_format if time_format in DATE_ORDERS else None
    if order is None and sample.str.contains(_NUMERIC_DATE).any():
        order = _date_order(column)
    return TimeStyle((), order, unit).widened(sample.head(200))


def may_be_times(sample: pl.Series) -> bool:
    """Tells cheaply whether most of these cells look like times."""
    return 2 * sample.str.contains(_LIKE_A_TIME).sum() > len(sample)


def _date_order(column: pl.LazyFrame) -> str:
    """Finds from all of a column's dates whether the day or the month is first."""
    date = pl.first().str.extract(_NUMERIC_DATE + r"\d*", 0)
    fields = pl.first().str.extract_groups(_NUMERIC_DATE)
    first, second = (fields.struct[index].cast(pl.Int32) for index in (0, 1))
    dates = column.select(date.unique().drop_nulls()).collect()
    _refuse_year_first(dates.to_series())
    found = dates.select(
        day=(first > 12).any(), month=(second > 12).any(), example=pl.first().filter(first != second).min()
    )
    day, month, example = found.row(0)
    if day != month or example is None:
        return "month-first" if month else "day-first"
    problem = "Some dates have the day first and some the month" if day else f"{example!r} could be either"
    raise DataError(f"Is the day or the month first? {problem}. Pass --time-format day-first or month-first.")


def _refuse_year_first(dates: pl.Series) -> None:
    """Refuses dates such as 24-01-30 whose last end varies more than the first, as a year would not."""
    ends = dates.str.extract_groups(r"^\s*(\d\d)\D\d\d?\D(\d\d)$").struct.unnest()
    first, last = (end.cast(pl.Int32) for end in ends)
    if first.count() == len(dates) and (last <= 31).all() and last.n_unique() > first.n_unique():
        raise DataError(
            f"Is the year first in {dates.min()!r}? Give the pattern, as in --time-format %y-%m-%d."
        )


def _kind(pattern: str) -> tuple[bool, bool]:
    """Tells whether a pattern has a date, and whether it has a zone."""
    return _has_date(pattern), pattern.endswith(("z", "Z"))


def _has_date(pattern: str) -> bool:
    return any(part in pattern for part in ("%Y", "%y", "%F", "%D", "%s", "%+", "%c"))


def _parsed(text: pl.Expr, pattern: str, unit: Literal["us", "ns"] = "us") -> pl.Expr:
    """Parses by one pattern. Quarters and zones' names, which polars cannot read, are first rewritten."""
    if pattern == _QUARTER:
        text = text.str.replace(r"^[Qq]([1-4])[ /-]?(\d{4})$", "${2}Q${1}")
        parts = text.str.extract_groups(r"^(\d{4})[ /-]?[Qq]([1-4])$")
        year, quarter = (parts.struct[index].cast(pl.Int32) for index in (0, 1))
        return pl.datetime(year, 3 * quarter - 2, 1, time_unit=unit)
    if " %Z" in pattern:
        text, pattern = text.str.replace_many(_OFFSETS), pattern.replace("%Z", "%#z")
    if pattern in _DIGITS_ONLY.values():
        text = text.str.strip_suffix(".0")
    if not _has_date(pattern):
        text, pattern = "1970-01-01 " + text, "%Y-%m-%d " + pattern
    times = text.str.to_datetime(pattern, time_unit=unit, strict=False, cache="%M" not in pattern)
    return times.dt.replace_time_zone(None)


def _parse_iso(text: pl.Series, unit: Literal["us", "ns"], *, has_zone: bool) -> pl.Series:
    import pyarrow as pa

    times = pl.Series(text.to_arrow().cast(pa.timestamp(unit, "UTC" if has_zone else None)))
    return times.dt.replace_time_zone(None)


def _pattern_for(cell: str, order: str | None) -> str | None:
    """Finds the first pattern that a cell fits."""

    def first_fit(patterns: list[str]) -> str | None:
        times = pl.select(_parsed(pl.lit(cell), pattern).alias(pattern) for pattern in patterns)
        return next((pattern for pattern in patterns if times[pattern].item() is not None), None)

    dates = _YEAR_FIRST if cell[:4].isdigit() else [*_YEAR_LAST.get(order or "", []), *_NEVER_IN_DOUBT]
    for zone, date in product(_ZONES if ":" in cell else [""], dates):
        clocks = [joint + clock + zone for clock, joint in product(_CLOCKS, ["T", " ", ", "])]
        if found := first_fit([date + clock for clock in ["", *clocks]]):
            return found
    return first_fit(_WHOLE_PATTERNS + (_PERIODS if re.search(r"\d{4}", cell) else []))


def _digits_only_style(column: pl.LazyFrame, sample: pl.Series) -> TimeStyle | None:
    """Finds the style of numbers such as 20240131 or 202401, if all in the column are dates of our era."""
    width = len(sample[0].removesuffix(".0")) if len(sample) else 0
    if width not in _DIGITS_ONLY:
        return None
    style, text = TimeStyle((_DIGITS_ONLY[width],), fixed=True), pl.first()
    is_date = text.str.contains(rf"^(19|20)\d{{{width - 2}}}(\.0)?$") & style.expression(text).is_not_null()
    columns = sample.to_frame().lazy(), column
    return style if all(cells.select(is_date.all()).collect().item() for cells in columns) else None


def _epoch_unit(values: pl.Series) -> str | None:
    """Finds the unit in which all these numbers are dates of our era."""
    low, high = _EPOCH_SECONDS
    if (values.is_between(1.9e9, 2.1e9) & (values // 10**4 % 100 <= 12) & (values % 100 < 24)).all():
        return None  # 2024013123 is rather a date and an hour
    fits = (unit for unit, ticks in EPOCH_UNITS.items() if values.is_between(low * ticks, high * ticks).all())
    return next(fits, None)


@dataclass(frozen=True)
class OrderStyle:
    """How the cells of an order column become numbers that sort, and what those count."""

    ticks: float | None  # per second; None for plain numbers
    time: TimeStyle | None = None  # for times written as text
    time_of_day: bool = False

    def read(self, cells: pl.Series, style: NumberStyle) -> pl.Series:
        """Reads a column as numbers, which are null where a cell has no place in the order."""
        if self.time:
            return self.time.read(cells.cast(pl.String)).to_physical()
        if cells.dtype == pl.Int64:
            return cells
        if cells.dtype == pl.String:  # whole numbers stay whole: a float cannot hold epoch nanoseconds
            whole = cells.cast(pl.Int64, strict=False)
            if whole.null_count() == cells.null_count():
                return whole
            whole = cells.str.strip_chars().cast(pl.Int64, strict=False)
            cells = whole if whole.null_count() == cells.null_count() else numbers(cells, style)
        if cells.dtype.is_float():
            return cells.cast(pl.Float64).set(~cells.is_finite(), None)
        return cells.to_physical().cast(pl.Int64, strict=False)  # signed, so that differences do not wrap


def order_style(
    column: pl.LazyFrame, sample: pl.Series, style: NumberStyle, time_format: str | None, alone: bool
) -> OrderStyle:
    """Finds how an order column is written. Numbers such as 20240131 are dates only if it stands `alone`."""
    dtype = sample.dtype
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return OrderStyle(EPOCH_UNITS[dtype.time_unit])
    if dtype in (pl.Date, pl.Time):
        return OrderStyle(1 / 86400) if dtype == pl.Date else OrderStyle(10**9, time_of_day=True)
    if isinstance(dtype, pl.Enum):
        return OrderStyle(None)
    cell = pl.first().cast(pl.String)
    filled = column.select(trimmed(cell)).filter(~missing(cell))
    text = sample.head(1000).to_frame().select(trimmed(cell)).filter(~missing(cell)).to_series()
    text = text if len(text) else filled.head(1000).collect().to_series()
    values = numbers(text, NumberStyle(style.decimal, frozenset(".")))
    if 2 * values.null_count() <= len(values) and not (alone and "%" in (time_format or "")):
        if alone and time_format not in EPOCH_UNITS and (dates := _digits_only_style(filled, text)):
            return OrderStyle(EPOCH_UNITS[dates.unit], dates)
        unit = time_format if time_format in EPOCH_UNITS else _epoch_unit(values)
        return OrderStyle(EPOCH_UNITS[unit] if unit else None)
    time = time_style(filled, text, time_format)
    zones = text.filter(time.read(text).is_null()) if time.patterns else text
    if len(zones := zones.str.extract(r":\d\d(?:[.,]\d+| [AP]M)? ([A-Z]{3,4})$").drop_nulls()):
        _refuse_unknown_zone(zones[0])
    if not time.patterns:
        raise DataError(f"{text[0]!r} is neither a number nor a time. Give its pattern with --time-format.")
    return OrderStyle(EPOCH_UNITS[time.unit], time, not _has_date(time.patterns[0]))


def _refuse_unknown_zone(zone: str) -> None:
    if f" {zone}" not in _OFFSETS:
        raise DataError(
            f"{zone} does not name one time zone. Give its offset, as in "
            f"--order \"replace(COLUMN, '{zone}', '+01:00')\"."
        )
