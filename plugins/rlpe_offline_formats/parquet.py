"""Parquet files. Only the columns in use are read."""

import re
from base64 import b64decode
from collections.abc import Mapping
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import polars as pl

name = "parquet"
extensions = (".parquet", ".pq", ".parq")
description = "Parquet tables"

_BATCH_ROWS = 1 << 18
_LONG_BYTES, _BLOCK_ROWS = 1 << 24, 1 << 17
_MOST_SLICED = 1 << 21  # rows in a row group, since each slice of it passes over those before
_ODD_OFFSET = r"[+-]\d\d:?(?!00)\d\d"  # a time zone such as +05:30


def recognises(source: str) -> bool:
    if Path(source).is_dir():
        return False
    with Path(source).open("rb") as file:
        return file.read(4) == b"PAR1"


def scan(source: str, *, hints: dict[str, Any] | None = None) -> Any:
    frame = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    is_long = Path(source).stat().st_size > _LONG_BYTES
    is_doubtful = may_have_odd_offset(source) or pl.Categorical in frame.collect_schema().dtypes()
    # Most files are settled here, which spares them the time to import pyarrow.
    if not (is_long or is_doubtful):
        return frame
    import pyarrow as pa
    from pyarrow import parquet

    table = parquet.ParquetFile(source)
    if is_doubtful and not polars_can_scan(table.schema_arrow):
        return pa.RecordBatchReader.from_batches(table.schema_arrow, table.iter_batches(_BATCH_ROWS))
    heights = [table.metadata.row_group(index).num_rows for index in range(table.num_row_groups)]
    if hints is not None and is_long and 0 < max(heights, default=0) <= _MOST_SLICED:
        groups = pairwise([0, *accumulate(heights)])
        starts = [row for first, stop in groups for row in range(first, stop, _BLOCK_ROWS)]
        hints["blocks"] = [*starts, sum(heights)], partial(_rows_between, frame)
    return frame


def _rows_between(
    frame: pl.LazyFrame, start: int, stop: int, types: Mapping[str, pl.DataType]
) -> pl.LazyFrame:
    casts = [pl.selectors.by_name(name).cast(dtype) for name, dtype in types.items()]
    return frame.slice(start, stop - start).with_columns(casts)


def polars_can_scan(schema: Any) -> bool:
    """Whether polars reads these Arrow types well.

    It fails on an offset that is no whole hour and on categories of intervals, and it forgets the order of
    categories. Files with these are handed over as an Arrow stream.
    """
    awkward = re.compile(rf"tz={_ODD_OFFSET}|ordered=1|dictionary<values=(struct|extension)")
    return not any(awkward.search(str(kind)) for kind in schema.types)


def may_have_odd_offset(parquet_file: str) -> bool:
    """Look for such an offset in the stored Arrow schema. Asking polars for the types would print a panic."""
    with Path(parquet_file).open("rb") as file:
        stored = b64decode(pl.read_parquet_metadata(file).get("ARROW:schema", ""))
    return re.search(_ODD_OFFSET.encode(), stored) is not None
