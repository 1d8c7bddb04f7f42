"""Arrow IPC, as a file (Feather) or as a stream."""

from pathlib import Path

import polars as pl

name = "arrow"
extensions = (".arrow", ".arrows", ".feather", ".ipc")
description = "Arrow IPC files and streams, Feather"

_FILE, _STREAM = b"ARROW1", b"\xff\xff\xff\xff"


def _opening(source: str) -> bytes:
    with Path(source).open("rb") as file:
        return file.read(len(_FILE))


def recognises(source: str) -> bool:
    return not Path(source).is_dir() and _opening(source).startswith((_FILE, _STREAM))


def scan(source: str, *, scratch: Path) -> pl.LazyFrame:
    if _opening(source).startswith(_STREAM):
        source = _as_file(source, scratch)
    return pl.scan_ipc(source, glob=False, hive_partitioning=False)


def _as_file(source: str, scratch: Path) -> str:
    """A stream has no index, so it cannot be scanned as it is."""
    from pyarrow import ipc

    copy = str(scratch / "stream.arrow")
    with ipc.open_stream(source) as batches, ipc.new_file(copy, batches.schema) as out:
        for batch in batches:
            out.write_batch(batch)
    return copy
