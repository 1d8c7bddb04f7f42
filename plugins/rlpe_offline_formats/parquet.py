"""Parquet files. Only the columns in use are read."""

from pathlib import Path

import polars as pl

name = "parquet"
extensions = (".parquet", ".pq", ".parq")
description = "Parquet tables"


def recognises(source: str) -> bool:
    if Path(source).is_dir():
        return False
    with Path(source).open("rb") as file:
        return file.read(4) == b"PAR1"


def scan(source: str) -> pl.LazyFrame:
    return pl.scan_parquet(source, glob=False, hive_partitioning=False)
