"""Keeps parsed batches of steps: in memory while they are few, then in scratch files."""

from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from tempfile import mkdtemp

import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats._arrays import changes_shape

_IN_MEMORY_BYTES = 256 << 20
"""For all the logs that are open at one time, so that many files cost no more than one."""
_held: dict[Path, float] = {}


def spooled(tables: Iterable[pl.DataFrame], scratch: Path) -> pl.LazyFrame:
    """The tables end to end. A column that some lack is null there, and whole numbers may become floats."""
    frames: list[pl.LazyFrame] = []
    shapes: dict[str, object] = {}
    room, folder = _room(), None
    for table in tables:
        for name, shape in zip(table.columns, map(_shape, table.dtypes), strict=True):
            if shapes.setdefault(name, shape) != shape:
                raise changes_shape(name)
        room -= (size := table.estimated_size())
        if room >= 0:
            _held[scratch] = _held.get(scratch, 0) + size
            frames.append(table.lazy())
            continue
        folder = folder or Path(mkdtemp(dir=scratch))
        path = folder / f"{len(frames)}.arrow"
        table.write_ipc(path, compression="uncompressed")
        frames.append(pl.scan_ipc(path, glob=False))
    if not frames:
        raise DataError("It holds no steps. Check what wrote it.")
    return pl.concat(frames, how="diagonal_relaxed") if len(frames) > 1 else frames[0]


def _room() -> float:
    """A frame lives as long as its scratch folder, so those that are gone have given their memory back."""
    for folder in takewhile(lambda folder: not folder.exists(), list(_held)):
        _held.pop(folder, None)
    return _IN_MEMORY_BYTES - sum(list(_held.values()))


def _shape(dtype: pl.DataType) -> object:
    if isinstance(dtype, pl.Struct):
        return [field.name for field in dtype.fields]
    return dtype.shape if isinstance(dtype, pl.Array) else ()
