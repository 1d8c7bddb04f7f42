"""The Parquet files that hold a store's rows."""

import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl

PART_ROWS = 10_000_000  # an episode that goes on is looked up, and checked, a part at a time
PART_BYTES = 2**30  # before compression
_CHUNK = 1 << 20


def write_parts(frame: pl.LazyFrame, folder: Path) -> list[Path]:
    """Write the rows to a new folder, and list the files in order.

    None is named *.parquet, so that no glob meets one early.
    """
    target = pl.PartitionBy(
        folder,
        file_path_provider=lambda file: f"{file.index_in_partition:09}.tmp",
        max_rows_per_file=PART_ROWS,
        approximate_bytes_per_file=PART_BYTES,
    )
    folder.mkdir()
    frame.sink_parquet(target, compression="snappy")
    return sorted(folder.iterdir())


def scan(files: Sequence[Any]) -> pl.LazyFrame:
    """Scan paths or open files of one schema as one frame."""
    if len({isinstance(file, Path) for file in files}) > 1:  # one scan takes only one kind
        half = len(files) // 2
        return pl.concat([scan(files[:half]), scan(files[half:])])
    return pl.scan_parquet(list(files), glob=False, hive_partitioning=False)


def height(frame: pl.LazyFrame) -> int:
    return int(frame.select(pl.len()).collect().item())


def crc32(file: IO[bytes]) -> int:
    file.seek(0)
    checksum = 0
    for chunk in iter(partial(file.read, _CHUNK), b""):
        checksum = zlib.crc32(chunk, checksum)
    file.seek(0)
    return checksum
