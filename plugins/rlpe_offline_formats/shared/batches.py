"""Joins the batches that a parser yields into one lazy frame, spilling them to disk once they are many."""

from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from uuid import uuid4

import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.shared import cells
from rlpe_offline_formats.shared.arrays import shape_error

IN_MEMORY_BYTES = 64 << 20
"""For all the logs that are open at one time, so that many files cost no more than one."""
_bytes_held: dict[Path, float] = {}  # by scratch folder


def concat_cells(batches: Iterable[pl.DataFrame], scratch: Path) -> pl.LazyFrame:
    """Join batches of loosely typed cells, each column in the type that keeps all its values."""
    kinds: dict[str, pl.DataType] = {}
    parts = []
    for batch in batches:
        kinds = cells.common_fields(kinds, {series.name: cells.kind_of(series) for series in batch})
        if len(kinds) > cells.MAX_COLUMNS:
            raise cells.too_many_columns_error()
        parts.append(_keep(batch, scratch))
    schema = pl.Schema({name: cells.storage_type(kind) for name, kind in kinds.items()})
    for number, part in enumerate(parts):
        if part.collect_schema() != schema:
            parts[number] = _keep(cells.conform_frame(part.collect(), schema), scratch)
    return pl.concat(parts or [pl.LazyFrame()]).cast({pl.Null: pl.String})


def concat_arrays(batches: Iterable[pl.DataFrame], scratch: Path) -> pl.LazyFrame:
    """Join batches of steps. A column that some lack is null there, and whole numbers may become floats."""
    shapes: dict[str, object] = {}
    parts = []
    for batch in batches:
        for name, shape in zip(batch.columns, map(_shape, batch.dtypes), strict=True):
            if shapes.setdefault(name, shape) != shape:
                raise shape_error(name)
        parts.append(_keep(batch, scratch))
    if not parts:
        raise DataError("It holds no steps. Check what wrote it.")
    return pl.concat(parts, how="diagonal_relaxed")


def _keep(batch: pl.DataFrame, scratch: Path) -> pl.LazyFrame:
    """Hold a batch in memory while there is room, else in a scratch file."""
    # A frame lives as long as its scratch folder, so those that are gone have given their memory back.
    for folder in takewhile(lambda folder: not folder.exists(), list(_bytes_held)):
        _bytes_held.pop(folder, None)
    size = batch.estimated_size()
    if sum(list(_bytes_held.values())) + size <= IN_MEMORY_BYTES:
        _bytes_held[scratch] = _bytes_held.get(scratch, 0) + size
        return batch.lazy()
    path = scratch / f"{uuid4().hex}.arrow"
    batch.write_ipc(path, compression="lz4")
    return pl.scan_ipc(path, glob=False)


def _shape(dtype: pl.DataType) -> object:
    if isinstance(dtype, pl.Struct):
        return [field.name for field in dtype.fields]
    return dtype.shape if isinstance(dtype, pl.Array) else ()
