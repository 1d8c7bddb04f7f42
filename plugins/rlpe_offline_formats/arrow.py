"""Arrow IPC, as a file (Feather) or as a stream."""

from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline_formats.parquet import polars_can_scan

name = "arrow"
extensions = (".arrow", ".arrows", ".feather", ".ipc")
description = "Arrow IPC files and streams, Feather"

_FILE, _STREAM = b"ARROW1", b"\xff\xff\xff\xff"


def _opening(source: str) -> bytes:
    with Path(source).open("rb") as file:
        return file.read(len(_FILE))


def recognises(source: str) -> bool:
    return not Path(source).is_dir() and _opening(source).startswith((_FILE, _STREAM))


def scan(source: str) -> Any:
    from pyarrow import RecordBatchReader, ipc

    if _opening(source).startswith(_STREAM):  # it has no index, so it cannot be scanned in place
        return ipc.open_stream(source)
    file = ipc.open_file(source)
    if polars_can_scan(file.schema):
        return pl.scan_ipc(source, glob=False, hive_partitioning=False)
    return RecordBatchReader.from_batches(file.schema, map(file.get_batch, range(file.num_record_batches)))
