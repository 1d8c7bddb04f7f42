"""Makes columns from cells of any type, as in JSON, spreadsheets and databases. No value is altered.

Cells that no one type holds become text, which the core parses like a CSV file's.
"""

import datetime as dt
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import reduce
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import polars as pl

from rlpe_offline import DataError

MAX_DEPTH = 32
MAX_COLUMNS = 2_000
EXACT_IN_FLOAT = 2**53

# The kind of an Int64 column with values that a float would round. No data is stored as this type.
_LONG = pl.Int128()
_WIDENINGS = ((pl.Int64(), _LONG), (pl.Int64(), pl.Float64()), (pl.Date(), pl.Datetime("us")))
_PLAIN: dict[type, Any] = {
    str: pl.String,
    int: pl.Int64,
    float: pl.Float64,
    bool: pl.Boolean,
    dt.date: pl.Date,
    dt.timedelta: pl.Duration("us"),
}


def to_frame(records: Sequence[dict[str, Any]], depth: int = 0) -> pl.DataFrame:
    """One column for each key that any record has."""
    keys = dict.fromkeys(chain.from_iterable(records))
    if len(keys) > MAX_COLUMNS:
        raise too_many_columns_error()
    columns = {key: to_series([record.get(key) for record in records], depth) for key in keys}
    return pl.DataFrame(columns, height=len(records))


def to_series(cells: Sequence[Any], depth: int = 0) -> pl.Series:
    if depth > MAX_DEPTH:
        raise DataError(f"Values are nested more than {MAX_DEPTH} deep. Export flatter records.")
    types = set(map(type, cells)) - {NoneType}
    if len(types) <= 1:
        return (
            _series_of_one_type(cells, types.pop(), depth)
            if types
            else pl.repeat(None, len(cells), eager=True)
        )
    if types == {int, float} and all(abs(cell) < EXACT_IN_FLOAT for cell in cells if type(cell) is int):
        return pl.Series([cell if cell is None else float(cell) for cell in cells], dtype=pl.Float64)
    return _merge_series(
        [_series_of_one_type([c if type(c) is t else None for c in cells], t, depth) for t in types]
    )


def unique_names(names: Iterable[str], wanted: Callable[[Sequence[str]], int] | None = None) -> list[str]:
    """Header cells as column names: blank ones are named, and repeated ones numbered unless in use."""
    filled = [name or f"column_{position}" for position, name in enumerate(names, start=1)]
    for name, count in Counter(filled).items():
        if count > 1 and wanted and wanted([name]):
            raise DataError(f"There are {count} columns called {name!r}. Rename all but one.")
    result: dict[str, None] = {}
    for name in filled:
        while name in result:
            name += "_"
        result[name] = None
    return list(result)


def too_many_columns_error() -> DataError:
    return DataError(f"The records have more than {MAX_COLUMNS:,} different keys. Make each step a record.")


def kind_of(series: pl.Series) -> pl.DataType:
    """The type of a column, as `common_kind` takes it."""
    if isinstance(series.dtype, pl.Struct):
        return pl.Struct({field.name: kind_of(field) for field in series.struct.unnest()})
    if isinstance(series.dtype, pl.List):
        return pl.List(kind_of(series.explode()))
    if series.dtype == pl.Int64 and not series.is_between(-EXACT_IN_FLOAT, EXACT_IN_FLOAT).all():
        return _LONG
    return series.dtype


def common_kind(a: pl.DataType, b: pl.DataType) -> pl.DataType:
    """The kind that holds the values of both unaltered."""
    if isinstance(a, pl.Struct) and isinstance(b, pl.Struct):
        fields = common_fields(dict(a.to_schema()), dict(b.to_schema()))  # type: ignore[arg-type]
        return pl.Struct(fields) if len(fields) <= MAX_COLUMNS else pl.String()
    if isinstance(a, pl.List) and isinstance(b, pl.List):
        return pl.List(common_kind(a.inner, b.inner))  # type: ignore[arg-type]
    if a == b or pl.Null in (a, b):
        return b if a == pl.Null else a
    for narrow, wide in _WIDENINGS:
        if (a, b) in ((narrow, wide), (wide, narrow)):
            return wide
    return pl.String()


def common_fields(a: dict[str, pl.DataType], b: dict[str, pl.DataType]) -> dict[str, pl.DataType]:
    return {name: common_kind(a.get(name, pl.Null()), b.get(name, pl.Null())) for name in a | b}


def storage_type(kind: Any) -> pl.DataType:
    """The type in which a column of this kind is kept."""
    if isinstance(kind, pl.Struct):
        return pl.Struct({field.name: storage_type(field.dtype) for field in kind.fields})
    if isinstance(kind, pl.List):
        return pl.List(storage_type(kind.inner))
    return pl.Int64() if kind == _LONG else kind


def convert_series(series: pl.Series, dtype: Any) -> pl.Series:
    """`series` as `dtype`, which is stored for a kind that it has in common with others."""
    if series.dtype == dtype or series.dtype == pl.Null:
        return series.cast(dtype)
    if isinstance(dtype, pl.Struct):
        fields = conform_frame(series.struct.unnest(), dtype.to_schema())
        return _null_unless(series.is_not_null(), fields.to_struct()).alias(series.name)
    if isinstance(dtype, pl.List):
        items = convert_series(series.filter(series.list.len() > 0).explode(), dtype.inner)
        return _to_lists(items, series.list.len().to_list()).alias(series.name)
    return _series_to_text(series) if dtype == pl.String else series.cast(dtype)


def conform_frame(frame: pl.DataFrame, schema: Any) -> pl.DataFrame:
    columns, blank = frame.to_dict(), pl.repeat(None, frame.height, eager=True)
    return pl.DataFrame(
        {name: convert_series(columns.get(name, blank), dtype) for name, dtype in schema.items()}
    )


def _series_of_one_type(cells: Sequence[Any], kind: type, depth: int) -> pl.Series:
    if kind is dict:
        return _to_structs(cells, depth + 1)
    if kind in (list, tuple):
        items = to_series(list(chain.from_iterable(filter(None, cells))), depth + 1)
        return _to_lists(items, [None if cell is None else len(cell) for cell in cells])
    if kind is dt.datetime:
        return _to_datetimes(cells)
    if kind is Decimal:
        return to_series([cell if cell is None else _to_number(cell) for cell in cells])
    if kind in _PLAIN:
        try:
            return pl.Series(cells, dtype=_PLAIN[kind])
        except (OverflowError, TypeError, UnicodeError):
            pass  # an integer past 64 bits, or half of an emoji
    return pl.Series([cell if cell is None else _to_text(cell) for cell in cells], dtype=pl.String)


def _to_structs(cells: Sequence[dict[str, Any] | None], depth: int) -> pl.Series:
    keys = set(chain.from_iterable(filter(None, cells)))
    if not keys:
        return to_series([None] * len(cells))
    if len(keys) > MAX_COLUMNS:  # these keys are data, such as product ids
        return to_series(list(map(_to_json, cells)))
    fields = to_frame([cell or {} for cell in cells], depth).to_struct()
    return _null_unless(pl.Series(list(map(bool, cells))), fields)


def _to_lists(items: pl.Series, lengths: list[int | None]) -> pl.Series:
    import pyarrow as pa

    offsets = pl.Series(list(accumulate((length or 0 for length in lengths), initial=0)), dtype=pl.Int64)
    absent = pl.Series(lengths, dtype=pl.Int64).is_null()
    return pl.Series(
        pa.LargeListArray.from_arrays(offsets.to_arrow(), items.to_arrow(), mask=absent.to_arrow())
    )


def _to_datetimes(cells: Sequence[dt.datetime | None]) -> pl.Series:
    naive = {cell.tzinfo is None for cell in cells if cell}
    if len(naive) > 1:
        return to_series([cell and cell.isoformat() for cell in cells])
    # Arithmetic, since polars converts aware times one by one through Python's time zones.
    zone = None if True in naive else dt.UTC
    epoch, tick = dt.datetime(1970, 1, 1, tzinfo=zone), dt.timedelta(microseconds=1)
    ticks = pl.Series([cell and (cell - epoch) // tick for cell in cells], dtype=pl.Int64)
    return ticks.cast(pl.Datetime("us", zone))


def _to_number(cell: Decimal) -> int | float | str:
    if cell.is_finite() and cell == cell.to_integral_value():
        return int(cell)
    return (
        float(cell) if cell.is_nan() or Decimal(repr(float(cell))) == cell else format(cell.normalize(), "f")
    )


def _to_text(cell: Any) -> str:
    if isinstance(cell, bytes | bytearray | memoryview):
        return f"0x{cell.hex()}"
    return str(cell).encode(errors="backslashreplace").decode()


def _merge_series(parts: list[pl.Series]) -> pl.Series:
    dtype = storage_type(reduce(common_kind, map(kind_of, parts)))
    return pl.select(pl.coalesce(pl.lit(convert_series(part, dtype)) for part in parts)).to_series()


def _null_unless(present: pl.Series, series: pl.Series) -> pl.Series:
    return series if present.all() else pl.select(pl.when(present).then(series)).to_series()


def _series_to_text(series: pl.Series) -> pl.Series:
    if series.dtype.is_nested():
        return pl.Series(series.name, list(map(_to_json, series.to_list())), dtype=pl.String)
    if series.dtype.is_float():  # 1.0 and 1 are one number, whichever batch they came in
        return (series.fill_nan(None).cast(pl.String)).str.strip_suffix(".0")
    return series.dt.to_string() if series.dtype == pl.Duration else series.cast(pl.String)


def _to_json(value: Any) -> str | None:
    """One text for one value, whatever the order of its keys and the types of its neighbours."""

    def plain(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: plain(member) for key, member in part.items() if member is not None}
        if isinstance(part, list):
            return list(map(plain, part))
        return int(part) if isinstance(part, float) and part.is_integer() else part

    return (
        None
        if value is None
        else json.dumps(plain(value), sort_keys=True, separators=(",", ":"), default=str)
    )
