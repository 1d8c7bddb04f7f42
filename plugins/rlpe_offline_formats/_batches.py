"""Joins batches whose columns and types may differ into one frame, holding one batch in memory."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import polars as pl

from rlpe_offline_formats import _cells

BATCH_ROWS = 50_000
_IN_MEMORY_BYTES = 16 << 20


def gathered(batches: Iterable[pl.DataFrame], scratch: Path) -> pl.LazyFrame:
    """The batches end to end, each column in the type that keeps all its values."""
    kinds: dict[str, pl.DataType] = {}
    kept: list[pl.DataFrame] = []
    files: dict[Path, pl.Schema] = {}
    size, folder = 0.0, None
    for batch in batches:
        kinds = _cells.common_fields(kinds, {series.name: _cells.kind_of(series) for series in batch})
        if len(kinds) > _cells.MAX_COLUMNS:
            raise _cells.too_many_columns()
        size += batch.estimated_size()
        if size <= _IN_MEMORY_BYTES:
            kept.append(batch)
            continue
        folder = folder or Path(mkdtemp(dir=scratch))
        path = folder / f"{len(files)}.arrow"
        batch.write_ipc(path, compression="lz4")
        files[path] = batch.schema
    schema = pl.Schema({name: _cells.stored(kind) for name, kind in kinds.items()})
    for path in (path for path, written in files.items() if written != schema):
        _cells.conformed(pl.read_ipc(path.read_bytes()), schema).write_ipc(path, compression="lz4")
    head = pl.concat([pl.DataFrame(schema=schema), *(_cells.conformed(batch, schema) for batch in kept)])
    frame = pl.concat([head.lazy(), pl.scan_ipc(list(files), glob=False)]) if files else head.lazy()
    return frame.cast({pl.Null: pl.String})


def fetched(cursor: Any, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """The rows of a database cursor."""
    yield pl.DataFrame(schema=dict.fromkeys(names, pl.Null))
    while rows := cursor.fetchmany(BATCH_ROWS):
        yield pl.DataFrame({name: _cells.column([row[i] for row in rows]) for i, name in enumerate(names)})
