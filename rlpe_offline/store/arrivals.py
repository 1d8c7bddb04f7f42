"""A file, query or frame on its way into a store: what it is known by, and its copy as parts."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline.counting.batches import progress
from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import LogOptions
from rlpe_offline.sources.discover import Source
from rlpe_offline.sources.secrets import scheme_of
from rlpe_offline.sources.tables import (
    POLARS_FAILURES,
    RESERVED,
    Scratch,
    Table,
    open_source,
    unreadable,
)
from rlpe_offline.store.changing import Change, unwritable
from rlpe_offline.store.manifest import Entry, Original, digest
from rlpe_offline.store.remembering import plain_hints

HEAD_ROWS = 32
_PIPES = ("standard input", "/dev/stdin", "/dev/fd/", "/proc/self/fd/")
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Arrival:
    name: str
    table: Callable[[], Table] = field(repr=False)
    known_as: tuple[str, ...] = ()
    file: Path | None = None
    read_as: str = ""

    @cached_property
    def original(self) -> Original | None:
        if self.file is None:
            return None
        size = self.file.stat().st_size
        return Original(size, _sha256(self.file, size), self.read_as)

    def extends(self, earlier: Original | None) -> bool:
        """Whether the file begins with every byte of an earlier one."""
        own = self.original
        if not (self.file and own and earlier and own.read_as == earlier.read_as):
            return False
        return own.bytes > earlier.bytes and _sha256(self.file, earlier.bytes) == earlier.sha256

    def copied(self, change: Change) -> Entry:
        progress.info("Copying %s", self.name)
        original, table = self.original, self.table()
        if objects := [name for name, dtype in table.schema.items() if dtype == pl.Object]:
            raise DataError(
                f"{self.name}: Parquet cannot hold the Python objects in {objects[0]!r}. Drop it."
            )
        try:
            parts = change.stage(table.frame)
        except POLARS_FAILURES as error:
            raise _blame(table, change, error) from error
        head = first_rows(change.scan(parts)) if parts else pl.DataFrame()
        heads = head_digest(head[:1]), head_digest(head)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        hints = plain_hints(table.hints)
        return Entry(self.name, self.known_as, now, tuple(table.columns), heads, original, hints, parts)


def arrival_of(source: Source, options: LogOptions, scratch: Scratch) -> Arrival:
    format_options = dict(options.reading.format_options)
    is_file = not scheme_of(source.location) and Path(source.location).is_file()
    return Arrival(
        source.name,
        lambda: open_source(source, options, scratch),
        _known_as(source, format_options),
        # A database may hold rows in a journal beside its file.
        Path(source.location) if is_file and source.format.name != "sqlite" else None,
        digest(source.format.name, format_options, source.keys, options.endings.step_limit),
    )


def _known_as(source: Source, format_options: Mapping[str, Any]) -> tuple[str, ...]:
    """Its name as typed, and where that leads. Two queries of one database are two sources."""
    if source.name.startswith(_PIPES):
        return ()
    asked = [" ".join(str(format_options.get(key, "")).split()) for key in ("table", "query")]
    place = source.name if scheme_of(source.name) else str(Path(source.name).expanduser().resolve())
    return tuple(dict.fromkeys(digest(name, asked) for name in (source.name, place)))


def first_rows(frame: pl.LazyFrame) -> pl.DataFrame:
    return frame.head(HEAD_ROWS).drop(RESERVED, strict=False).collect()


def head_digest(rows: pl.DataFrame) -> str:
    """Of Python's values, since the hashes of polars change between its versions."""
    cells = {cells.name: cells.to_physical() if cells.dtype.is_temporal() else cells for cells in rows}
    return digest({name: column.to_list() for name, column in cells.items()})


def _sha256(path: Path, size: int) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, _CHUNK):
            hashed.update(file.read(min(_CHUNK, size - start)))
    return hashed.hexdigest()


def _blame(table: Table, change: Change, error: BaseException) -> DataError:
    """A copy fails at one of its two ends."""
    try:
        table.frame.select(pl.all().null_count()).collect()
    except POLARS_FAILURES as own_error:
        return unreadable(table.name, own_error)
    return unwritable(change.folder, error)
