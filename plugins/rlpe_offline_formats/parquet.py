"""Parquet files. Only the columns in use are read."""

import re
from base64 import b64decode
from pathlib import Path
from typing import Any

import polars as pl

name = "parquet"
extensions = (".parquet", ".pq", ".parq")
description = "Parquet tables"

_BATCH_ROWS = 1 << 18
_ODD_OFFSET = r"[+-]\d\d:?(?!00)\d\d"  # a time zone such as +05:30


def recognises(source: str) -> bool:
    if Path(source).is_dir():
        return False
    with Path(source).open("rb") as file:
        return file.read(4) == b"PAR1"


def scan(source: str) -> Any:
    frame = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    # Most files are settled here, which spares them the time to import pyarrow.
    if not may_have_odd_offset(source) and pl.Categorical not in frame.collect_schema().dtypes():
        return frame
    import pyarrow as pa
    from pyarrow import parquet

    table = parquet.ParquetFile(source)
    if polars_can_scan(table.schema_arrow):
        return frame
    return pa.RecordBatchReader.from_batches(table.schema_arrow, table.iter_batches(_BATCH_ROWS))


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
