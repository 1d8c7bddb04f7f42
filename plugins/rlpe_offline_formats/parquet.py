"""Parquet files. Only the columns in use are read."""

from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline_formats.shared.arrow_schema import may_have_odd_offset, polars_can_scan

name = "parquet"
extensions = (".parquet", ".pq", ".parq")
description = "Parquet tables"

_BATCH_ROWS = 1 << 18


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
