"""An order column as numbers that sort as it should, and how many of them make a second."""

from dataclasses import dataclass

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.reading import times
from rlpe_offline.reading.cells import NumberStyle, missing, numbers
from rlpe_offline.reading.labels import trimmed


@dataclass(frozen=True)
class OrderStyle:
    ticks: float | None  # per second; None for plain numbers
    time: times.TimeStyle | None = None  # for times written as text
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
        return OrderStyle(times.EPOCH_UNITS[dtype.time_unit])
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
        unit = time_format if time_format in times.EPOCH_UNITS else times.epoch_unit(values)
        return OrderStyle(times.EPOCH_UNITS[unit] if unit else None)
    time = times.time_style(filled, text, time_format)
    if not time.patterns:
        raise DataError(
            f"{text[0]!r} is neither a number nor a time. Give its pattern with --time-format, "
            "name another column with --order, or keep the rows' own order with --order ''."
        )
    return OrderStyle(times.EPOCH_UNITS[time.unit], time, not times.has_date(time.patterns[0]))
