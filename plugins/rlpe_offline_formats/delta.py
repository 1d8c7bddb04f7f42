"""Delta Lake tables at their current version, through the deltalake package."""

from pathlib import Path

import polars as pl

name = "delta"
extensions = ()
description = "Delta Lake tables"
extra = "delta"
requires = ("deltalake",)


def recognises(source: str) -> bool:
    return Path(source, "_delta_log").is_dir()


def scan(source: str) -> pl.LazyFrame:
    from deltalake import DeltaTable

    # The frame runs more than once, and must not see a commit that comes in between.
    version = DeltaTable(source).version()
    # Updates and compaction move rows, so their order means nothing.
    return pl.scan_delta(source, version=version).with_columns(__unordered__=pl.lit(True))
