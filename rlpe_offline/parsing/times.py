"""Times from text: finding the patterns that a column is written in, then parsing by them."""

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
_LIKE_A_TIME = r"^(\d+[-/.]\d+[-/.]\d+($|[T ,])|\d\d?:\d\d|\d\d?[ /-]\pL{3,9}[ /-]\d|\pL{3,9} \d\d?,? \d)"
_YEAR_FIRST = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"]
_YEAR_LAST = {
    "day-first": ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y"],
    "month-first": ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y", "%m.%d.%y", "%m.%d.%Y"],
}
_NEVER_IN_DOUBT = ["%d.%m.%y", "%d.%m.%Y", "%d %B %Y", "%B %d, %Y", "%B %d %Y", "%d-%b-%y", "%d-%b-%Y"]
_CLOCKS = ["%H:%M:%S", "%H:%M:%S%.f", "%H:%M:%S,%3f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
_ZONES = ["", "%#z", " %#z", " UTC", " GMT"]
_WHOLE_PATTERNS = [*_CLOCKS, "%Y-%m", "%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M:%S GMT"]


@dataclass(frozen=True)
class TimeStyle:
    patterns: tuple[str, ...]
    date_order: str | None = None
    unit: Literal["us", "ns"] = "us"
    fixed: bool = False  # the user gave the pattern

    def expression(self, text: pl.Expr) -> pl.Expr:
        """UTC times, null where no pattern fits."""
        return pl.coalesce(_parsed(text, pattern, self.unit) for pattern in self.patterns)

    def read(self, text: pl.Series) -> pl.Series:
        """Cells that fit no pattern may bring their own, as when files of two programs are mixed."""
        result = pl.select(_parsed(pl.lit(text), self.patterns[0], self.unit)).to_series()
        if result.null_count() == text.null_count():
            return result
        text = text.str.strip_chars()
        return pl.select(self.widened(text.filter(result.is_null())).expression(pl.lit(text))).to_series()

    def widened(self, text: pl.Series) -> "TimeStyle":
        if self.fixed:
            return self
        shapes = text.drop_nulls().str.replace_all(r"\d+", "0").str.replace_all(r"\pL+", "a")
        examples = text.drop_nulls().filter(shapes.is_first_distinct()).head(20)
        found = [pattern for cell in examples if (pattern := _pattern_for(cell, self.date_order))]
        patterns = list(dict.fromkeys([*self.patterns, *found]))
        # A time with an offset cannot be put in order with one without, nor a clock with a date.
        return replace(self, patterns=tuple(p for p in patterns if _kind(p) == _kind(patterns[0])))


def time_style(column: pl.LazyFrame, sample: pl.Series, time_format: str | None) -> TimeStyle:
    """How this one column of text is written, by its trimmed `sample`. No pattern if it holds no times."""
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
    return 2 * sample.str.contains(_LIKE_A_TIME).sum() > len(sample)


def _date_order(column: pl.LazyFrame) -> str:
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
    """In 24-01-30 either end may be the year. It is taken to be last, unless the last end varies more."""
    ends = dates.str.extract_groups(r"^\s*(\d\d)\D\d\d?\D(\d\d)$").struct.unnest()
    first, last = (end.cast(pl.Int32) for end in ends)
    if first.count() == len(dates) and (last <= 31).all() and last.n_unique() > first.n_unique():
        raise DataError(
            f"Is the year first in {dates.min()!r}? Give the pattern, as in --time-format %y-%m-%d."
        )


def _kind(pattern: str) -> tuple[bool, bool]:
    return has_date(pattern), pattern.endswith(("z", "UTC", "GMT"))


def has_date(pattern: str) -> bool:
    return any(part in pattern for part in ("%Y", "%y", "%F", "%D", "%s", "%+", "%c"))


def _parsed(text: pl.Expr, pattern: str, unit: Literal["us", "ns"] = "us") -> pl.Expr:
    if not has_date(pattern):
        text, pattern = "1970-01-01 " + text, "%Y-%m-%d " + pattern
    times = text.str.to_datetime(pattern, time_unit=unit, strict=False, cache=False)
    return times.dt.replace_time_zone(None)


def _pattern_for(cell: str, order: str | None) -> str | None:
    def first_fit(patterns: list[str]) -> str | None:
        times = pl.select(_parsed(pl.lit(cell), pattern).alias(pattern) for pattern in patterns)
        return next((pattern for pattern in patterns if times[pattern].item() is not None), None)

    dates = _YEAR_FIRST if cell[:4].isdigit() else [*_YEAR_LAST.get(order or "", []), *_NEVER_IN_DOUBT]
    for zone, date in product(_ZONES, dates):
        clocks = [joint + clock + zone for clock, joint in product(_CLOCKS, ["T", " ", ", "])]
        if found := first_fit([date + clock for clock in ["", *clocks]]):
            return found
    return first_fit(_WHOLE_PATTERNS)


def epoch_unit(values: pl.Series) -> str | None:
    """The unit in which all these numbers are dates of our era."""
    low, high = _EPOCH_SECONDS
    if (values.is_between(1.9e9, 2.1e9) & (values // 10**4 % 100 <= 12) & (values % 100 < 24)).all():
        return None  # 2024013123 is rather a date and an hour
    fits = (unit for unit, ticks in EPOCH_UNITS.items() if values.is_between(low * ticks, high * ticks).all())
    return next(fits, None)


@dataclass(frozen=True)
class OrderStyle:
    ticks: float | None  # per second; None for plain numbers
    time: TimeStyle | None = None  # for times written as text
    time_of_day: bool = False

    def read(self, cells: pl.Series, style: NumberStyle) -> pl.Series:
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
    """A pattern applies to numbers, such as 20240131, only in an order column that stands `alone`."""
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
        unit = time_format if time_format in EPOCH_UNITS else epoch_unit(values)
        return OrderStyle(EPOCH_UNITS[unit] if unit else None)
    time = time_style(filled, text, time_format)
    if not time.patterns:
        raise DataError(
            f"{text[0]!r} is neither a number nor a time. Give its pattern with --time-format, "
            "name another column with --order, or keep the rows' own order with --order ''."
        )
    return OrderStyle(EPOCH_UNITS[time.unit], time, not has_date(time.patterns[0]))
