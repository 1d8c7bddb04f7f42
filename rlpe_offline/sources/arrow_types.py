"""Turns the Arrow types that polars cannot read, or cannot compare, into text, times and enums."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

if TYPE_CHECKING:
    import pyarrow as pa

_PIECE_BYTES = 32 << 20
# polars takes an offset only in whole hours. These zones keep the other offsets all year.
_ZONE_OF_OFFSET = {
    "-09:30": "Pacific/Marquesas",
    "+04:30": "Asia/Kabul",
    "+05:30": "Asia/Kolkata",
    "+05:45": "Asia/Kathmandu",
    "+06:30": "Asia/Yangon",
    "+08:45": "Australia/Eucla",
    "+09:30": "Australia/Darwin",
}
_ODD_OFFSET = re.compile(r"[+-]\d\d:?(?!00)\d\d")
# UTF-8 (RFC 3629) without the control bytes below a tab. polars can only fail on other bytes, not test them.
_UTF8_IN_HEX = (
    "^(0[9a-f]|[1-7]."
    "|(c[2-9a-f]|d.)[89ab]."
    "|(e0[ab]|ed[89]|e[1-9abcef][89ab]).[89ab]."
    "|(f0[9ab]|f[1-3][89ab]|f48).[89ab].[89ab].)*$"
)
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS_IN_PERIOD = {"Y": 12, "A": 12, "Q": 3, "M": 1}
_SECONDS_IN_PERIOD = {"D": 86_400, "h": 3600, "H": 3600, "min": 60, "T": 60, "s": 1, "S": 1}
_UNIT_OF_PERIOD = {"ms": "ms", "L": "ms", "us": "us", "U": "us", "ns": "ns", "N": "ns"}

Categories = dict[str, set[tuple[str, ...]]]  # for each ordered column, the orders that its chunks give


def convert_extensions(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Read UUIDs and intervals as text, and periods as the times at which they start."""
    return _map_columns(frame, pl.BaseExtension, _from_extension)


def decode_bytes(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Read bytes as text. A UUID in Parquet comes as bytes."""
    return _map_columns(frame, pl.Binary, lambda cells, _: _bytes_as_text(cells))


def _map_columns(frame: pl.LazyFrame, kind: type, convert: Callable[[pl.Expr, Any], pl.Expr]) -> pl.LazyFrame:
    columns = [
        convert(pl.nth(index), dtype).alias(name)
        for index, (name, dtype) in enumerate(frame.collect_schema().items())
        if isinstance(dtype, kind)
    ]
    return frame.with_columns(columns) if columns else frame


def from_arrow(table: pa.Table) -> pl.DataFrame:
    """Convert a table that is in memory."""
    categories: Categories = defaultdict(set)
    return _convert(table, categories).cast(_enums(categories))


def scan_stream(stream: Any, folder: Path) -> pl.LazyFrame:
    """Copy an Arrow stream to files in `folder`, a piece at a time, and scan those."""
    import pyarrow as pa

    # Passing through C would strip the plugin's own errors of their kind.
    reader = stream if isinstance(stream, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(stream)
    categories: Categories = defaultdict(set)
    files: list[Path] = []
    for table in _gather_batches(reader):
        files.append(folder / f"{len(files)}.arrow")
        _convert(table, categories).write_ipc(files[-1], compression="lz4")
    if not files:
        return from_arrow(reader.schema.empty_table()).lazy()
    return pl.scan_ipc(files, glob=False, hive_partitioning=False).cast(_enums(categories))


def _gather_batches(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    """Join batches into tables of a useful size. Some writers make one of every few rows."""
    import pyarrow as pa

    batches, size = [], 0
    for batch in reader:
        batches.append(batch)
        size += batch.get_total_buffer_size()  # before pyarrow 24, `nbytes` fails on text that polars wrote
        if size >= _PIECE_BYTES:
            yield pa.Table.from_batches(batches)
            batches, size = [], 0
    if batches:
        yield pa.Table.from_batches(batches)


def _convert(table: pa.Table, categories: Categories) -> pl.DataFrame:
    """Convert each column. Ordered categories become text, and their order is noted in `categories`."""
    import pyarrow as pa

    columns = []
    for field, cells in zip(table.schema, table.columns, strict=True):
        if not (pa.types.is_dictionary(field.type) and cells.num_chunks):
            columns.append(_series(field, cells))
            continue
        pieces = []
        for chunk in cells.chunks:
            labels = _series(field.with_type(field.type.value_type), chunk.dictionary)
            if field.type.ordered and (labels.dtype == pl.String or not labels.is_sorted()):
                labels = labels.cast(pl.String)
                categories[field.name].add(tuple(labels.drop_nulls().unique(maintain_order=True)))
            pieces.append(labels.gather(pl.Series(chunk.indices)).to_frame())
        columns.append(pl.concat(pieces, how="vertical_relaxed").to_series())
    return pl.DataFrame(columns)


def _series(field: pa.Field, cells: pa.Array | pa.ChunkedArray) -> pl.Series:
    import pyarrow as pa

    # The field goes along, as its metadata may name an extension type.
    table = pa.table([cells], pa.schema([field])).cast(pa.schema([_with_named_zones(field)]))
    return convert_extensions(pl.DataFrame(table).lazy()).collect().to_series().alias(field.name)


def _with_named_zones(field: pa.Field) -> pa.Field:
    """Replace an offset such as +05:30 by a zone that has it, or else by UTC. The instants stay."""
    import pyarrow as pa

    kind = field.type
    if pa.types.is_timestamp(kind) and _ODD_OFFSET.fullmatch(kind.tz or ""):
        return field.with_type(pa.timestamp(kind.unit, _ZONE_OF_OFFSET.get(kind.tz, "UTC")))
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_with_named_zones, kind)))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return field.with_type(pa.large_list(_with_named_zones(kind.value_field)))
    return field


def _enums(categories: Categories) -> dict[Any, pl.Enum]:
    """Make an enum of each column that has one order which agrees with all the others."""

    def follows(part: Sequence[str], whole: Sequence[str]) -> bool:
        remaining = iter(whole)
        return all(label in remaining for label in part)

    longest = {name: max(orders, key=len) for name, orders in categories.items()}
    return {
        name: pl.Enum(order)
        for name, order in longest.items()
        if all(follows(other, order) for other in categories[name])
    }


def _from_extension(column: pl.Expr, dtype: Any) -> pl.Expr:
    cells, name = column.ext.storage(), dtype.ext_name()
    if name == "arrow.uuid":
        return _uuid_as_text(cells)
    if name == "pandas.interval":
        return _interval_as_text(cells, json.loads(dtype.ext_metadata())["closed"], dtype.ext_storage())
    if name == "pandas.period":
        return _period_start(cells, json.loads(dtype.ext_metadata())["freq"])
    return cells


def _bytes_as_text(cells: pl.Expr) -> pl.Expr:
    """Decode the cells that are text. Others are written in hexadecimal, as a UUID if they have 16 bytes."""
    digits = cells.bin.encode("hex")
    text = pl.when(digits.str.contains(_UTF8_IN_HEX)).then(cells).cast(pl.String)
    return pl.coalesce(text, pl.when(cells.bin.size() == 16).then(_uuid_as_text(cells)), digits)


def _uuid_as_text(cells: pl.Expr) -> pl.Expr:
    digits = cells.bin.encode("hex")
    groups = (digits.str.slice(*span) for span in ((0, 8), (8, 4), (12, 4), (16, 4), (20, 12)))
    return pl.concat_str(groups, separator="-")


def _interval_as_text(cells: pl.Expr, closed: str, storage: pl.Struct) -> pl.Expr:
    """Write intervals as pandas does: `(0, 5]`."""

    def end(name: str) -> pl.Expr:
        bound, dtype = cells.struct.field(name), storage.fields[0].dtype
        if dtype.is_numeric():
            return bound.cast(pl.String)
        return bound.dt.to_string("polars" if dtype == pl.Duration else "%F %T%.f")

    opening = pl.lit("[" if closed in ("left", "both") else "(")
    closing = pl.lit("]" if closed in ("right", "both") else ")")
    return pl.format("{}{}, {}{}", opening, end("left"), end("right"), closing)


def _period_start(number: pl.Expr, frequency: str) -> pl.Expr:
    """Find when periods start. pandas numbers them from 1970, and `Q-MAR` says where a year or week ends."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    if unit in _UNIT_OF_PERIOD:
        return number.cast(pl.Datetime(_UNIT_OF_PERIOD[unit]))  # type: ignore[arg-type]
    if unit in _MONTHS_IN_PERIOD:
        months = number * _MONTHS_IN_PERIOD[unit] + _MONTHS.index(end or "DEC") - 11
        return pl.datetime(1970 + months // 12, months % 12 + 1, 1)
    if unit == "W":
        number, unit = 7 * number - 10 + _WEEKDAYS.index(end or "SUN"), "D"
    elif unit == "B":  # business days; 1970 began on a Thursday
        number, unit = number + 2 * ((number + 3) // 5), "D"
    return (number * _SECONDS_IN_PERIOD[unit] * 10**6).cast(pl.Datetime("us"))
