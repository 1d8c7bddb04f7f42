"""Tells by its content whether a source is new to a store, held already, or a later version of one."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl
from msgspec.structs import replace

from rlpe_offline.counting.batches import progress
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.options.groups import LogOptions
from rlpe_offline.sources.discover import Source
from rlpe_offline.sources.secrets import scheme_of
from rlpe_offline.sources.tables import (
    LINE,
    POLARS_FAILURES,
    RESERVED,
    UNORDERED,
    Scratch,
    Table,
    open_source,
    unreadable,
)
from rlpe_offline.store.manifest import OriginalFile, StoredSource, digest
from rlpe_offline.store.remembered_options import plain_hints
from rlpe_offline.store.transaction import Transaction, write_error

HEAD_ROWS = 32
BEYOND_CHANCE = 20  # two logs of different names do not begin with this many equal rows by accident
_PIPES = ("standard input", "/dev/stdin", "/dev/fd/", "/proc/self/fd/")
_CHUNK = 1 << 20


@dataclass(frozen=True)
class IncomingSource:
    """A file, query or frame on its way into a store."""

    name: str
    table: Callable[[], Table] = field(repr=False)
    known_as: tuple[str, ...] = ()
    file: Path | None = None
    read_as: str = ""
    is_text: bool = False  # a row on each line, so a copy may end within one

    @cached_property
    def original(self) -> OriginalFile | None:
        if self.file is None:
            return None
        size = self.file.stat().st_size
        return OriginalFile(size, _sha256(self.file, size), self.read_as)

    def extends(self, earlier: OriginalFile | None) -> bool:
        """Whether the file begins with every byte of an earlier one."""
        own = self.original
        if not (self.file and own and earlier and own.read_as == earlier.read_as):
            return False
        return own.bytes > earlier.bytes and _sha256(self.file, earlier.bytes) == earlier.sha256

    def stage(self, transaction: Transaction) -> StoredSource:
        """Copy the rows into staged parts, and describe them for the manifest."""
        progress.info("Copying %s", self.name)
        original, table = self.original, self.table()
        if objects := [name for name, dtype in table.schema.items() if dtype == pl.Object]:
            raise DataError(
                f"{self.name}: Parquet cannot hold the Python objects in {objects[0]!r}. Drop it."
            )
        try:
            parts = transaction.stage(table.undecoded)
        except POLARS_FAILURES as error:
            raise _copy_error(table, transaction, error) from error
        head = _first_rows(transaction.scan(parts)) if parts else pl.DataFrame()
        heads = _head_digest(head[:1]), _head_digest(head)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        hints = plain_hints(table.hints)
        return StoredSource(
            self.name, self.known_as, now, tuple(table.columns), heads, original, hints, parts
        )


def make_incoming(source: Source, options: LogOptions, scratch: Scratch) -> IncomingSource:
    """Describe a source without opening it, since the store may hold its bytes already."""
    format_options = dict(options.reading.format_options)
    is_file = not scheme_of(source.location) and Path(source.location).is_file()
    return IncomingSource(
        source.name,
        lambda: open_source(source, options, scratch),
        _name_digests(source, format_options),
        # A database may hold rows in a journal beside its file.
        Path(source.location) if is_file and source.format.name != "sqlite" else None,
        digest(source.format.name, format_options, source.keys, options.endings.step_limit),
        source.format.name in ("csv", "jsonl", "dsjson"),
    )


def _name_digests(source: Source, format_options: Mapping[str, Any]) -> tuple[str, ...]:
    """Hash the name as typed, and the place it leads to. Two queries of one database are two sources."""
    if source.name.startswith(_PIPES):
        return ()
    asked = [" ".join(str(format_options.get(key, "")).split()) for key in ("table", "query")]
    place = source.name if scheme_of(source.name) else str(Path(source.name).expanduser().resolve())
    return tuple(dict.fromkeys(digest(name, asked) for name in (source.name, place)))


def _first_rows(frame: pl.LazyFrame) -> pl.DataFrame:
    return frame.head(HEAD_ROWS).drop(RESERVED, strict=False).collect()


def _head_digest(rows: pl.DataFrame) -> str:
    """Hash rows by their Python values, since the hashes of polars change between its versions."""
    cells = {cells.name: cells.to_physical() if cells.dtype.is_temporal() else cells for cells in rows}
    return digest({name: column.to_list() for name, column in cells.items()})


def _sha256(path: Path, size: int) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, _CHUNK):
            hashed.update(file.read(min(_CHUNK, size - start)))
    return hashed.hexdigest()


def _copy_error(table: Table, transaction: Transaction, error: BaseException) -> DataError:
    """Explain a failed copy: either the table cannot be read, or the store cannot be written."""
    try:
        table.frame.select(pl.all().null_count()).collect()
    except POLARS_FAILURES as own_error:
        return unreadable(table.name, own_error)
    return write_error(transaction.folder, error)


@dataclass(frozen=True)
class IngestOutcome:
    """What an ingest did with one source."""

    source: str
    outcome: str  # added, grown, replaced, unchanged or empty
    stored_as: str | None
    rows: int
    new_rows: int


@dataclass
class SourceList:
    """A store's sources, as an ingest adds to them."""

    transaction: Transaction
    sources: list[StoredSource]  # as they will be after the commit
    add: bool
    replace: bool

    def take_in(self, incoming: IncomingSource) -> IngestOutcome:
        """Add the source, or update the earlier version of it."""
        for held in self.sources:
            if incoming.original and incoming.original == held.original:
                return self._keep(incoming, held, held.rows)
        new = incoming.stage(self.transaction)
        if not new.rows:
            return IngestOutcome(new.name, "empty", None, 0, 0)
        namesakes = self._find_namesakes(incoming)
        version = self._find_version(new, namesakes)
        if version and version.rows == new.rows:
            return self._keep(incoming, version, new.rows)
        if version and (version in namesakes or self._is_no_accident(new, version, namesakes)):
            if version.rows < new.rows:
                return self._grow(version, new)
            if self.add or version not in namesakes:  # an earlier version, all of whose rows are here
                return self._keep(incoming, version, new.rows)
        # A file may be copied while its last row is half written, and be whole under this name or another.
        alike = [held for held in self.sources if held not in namesakes and held.heads[0] == new.heads[0]]
        for held in namesakes + alike:
            if incoming.extends(held.original) and (
                held in namesakes or self._is_no_accident(new, held, namesakes)
            ):
                return self._replace(held, new, "grown", new.rows - held.rows)
        for held in alike:
            if self._is_torn_copy(incoming, new, held) and self._is_no_accident(new, held, namesakes):
                return self._keep(incoming, held, new.rows)
        return self._add_or_replace(new, namesakes)

    def _find_namesakes(self, incoming: IncomingSource) -> list[StoredSource]:
        return [held for held in self.sources if set(held.known_as) & set(incoming.known_as)]

    def _find_version(self, new: StoredSource, namesakes: list[StoredSource]) -> StoredSource | None:
        """Find the source that shares most rows with the new one, where one begins with the other."""
        head = _first_rows(self.transaction.scan(new.parts))
        lengths = {min(held.rows, HEAD_ROWS) for held in self.sources}
        heads = {_head_digest(head[:length]) for length in lengths}

        def is_likely(held: StoredSource) -> bool:
            if new.rows < HEAD_ROWS:
                return held.heads[0] == new.heads[0]
            return held.heads[1] in heads

        likely = [held for held in self.sources if is_likely(held) or held in namesakes[-1:]]
        likely.sort(key=lambda held: (min(held.rows, new.rows), -held.rows, held in namesakes), reverse=True)
        for held in likely:
            short, long = sorted((held, new), key=lambda entry: entry.rows)
            if _is_prefix(self.transaction.scan(short.parts), self.transaction.scan(long.parts), short.rows):
                return held
        return None

    def _is_torn_copy(self, incoming: IncomingSource, new: StoredSource, held: StoredSource) -> bool:
        """Whether the new file is an earlier copy of a source, cut in the middle of a row."""
        if not (incoming.is_text and 1 < new.rows <= held.rows):
            return False
        if not (incoming.file and new.original and held.original):
            return False
        with incoming.file.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            is_cut = file.read() not in b"\r\n" and new.original.bytes < held.original.bytes
        whole_rows = self.transaction.scan(new.parts).head(new.rows - 1)
        return is_cut and _is_prefix(whole_rows, self.transaction.scan(held.parts), new.rows - 1)

    def _is_no_accident(
        self, new: StoredSource, version: StoredSource, namesakes: list[StoredSource]
    ) -> bool:
        """Whether equal first rows under another name mean the same log. Too few to tell is an error."""
        if min(new.rows, version.rows) >= BEYOND_CHANCE or (self.replace and not namesakes):
            return True
        if self.add or self.replace:
            return False
        raise DataError(
            f"{new.name} begins with the same {min(new.rows, version.rows)} rows as {version.name}, "
            "which the store holds. Pass --replace if they are versions of one log, or --add if the "
            "likeness is chance."
        )

    def _add_or_replace(self, new: StoredSource, namesakes: list[StoredSource]) -> IngestOutcome:
        """Store a source that is no version of another. A name that the store knows needs a flag."""
        if namesakes and self.replace:
            return self._replace(namesakes[-1], new, "replaced", new.rows)
        if namesakes and not self.add:
            raise DataError(
                f"{new.name} was ingested before, and has changed other than by gaining rows. Pass --add if "
                f"these are new rows, or --replace if they take the place of {namesakes[-1].name!r} "
                f"({namesakes[-1].rows:,} rows, ingested {namesakes[-1].ingested})."
            )
        if self.replace and not new.known_as and self.transaction.manifest.sources:
            raise UsageError(
                f"Nothing says which source {new.name} should replace. Remove that source from the store, "
                "and ingest without --replace."
            )
        taken = {held.name for held in self.sources}
        names = (new.name if number == 1 else f"{new.name} ({number})" for number in count(1))
        self.sources.append(replace(new, name=next(name for name in names if name not in taken)))
        return IngestOutcome(new.name, "added", self.sources[-1].name, new.rows, new.rows)

    def _grow(self, held: StoredSource, new: StoredSource) -> IngestOutcome:
        """Append the new rows. The old parts stay, and with them whatever was counted of them."""
        old, whole = self.transaction.scan(held.parts), self.transaction.scan(new.parts)
        if (schema := old.collect_schema()) == whole.collect_schema() and UNORDERED not in schema:
            new = replace(new, parts=held.parts + self.transaction.stage(whole.slice(held.rows)))
        return self._replace(held, new, "grown", new.rows - held.rows)

    def _replace(self, held: StoredSource, new: StoredSource, outcome: str, new_rows: int) -> IngestOutcome:
        known_as = tuple(dict.fromkeys(held.known_as + new.known_as))
        self.sources[self.sources.index(held)] = replace(new, name=held.name, known_as=known_as)
        return IngestOutcome(new.name, outcome, held.name, new.rows, new_rows)

    def _keep(self, incoming: IncomingSource, held: StoredSource, rows: int) -> IngestOutcome:
        """Keep a source as it is, under the new name too, so that a later change there is noticed."""
        known_as = tuple(dict.fromkeys(held.known_as + incoming.known_as))
        self.sources[self.sources.index(held)] = replace(held, known_as=known_as)
        return IngestOutcome(incoming.name, "unchanged", held.name, rows, 0)


def _is_prefix(short: pl.LazyFrame, long: pl.LazyFrame, rows: int) -> bool:
    """Whether `long` begins with the rows of `short`, or has them anywhere if they have no order."""
    try:
        # A format that infers types may widen them, or find new keys, as a file grows.
        types = pl.concat([short.clear(), long.clear()], how="diagonal_relaxed")
        short, long = (
            pl.concat([types, frame], how="diagonal_relaxed").select(row=pl.struct(pl.exclude(LINE)))
            for frame in (short, long)
        )
        if UNORDERED in types.collect_schema():
            signed = pl.concat([short.with_columns(lack=1), long.with_columns(lack=-1)])
            odd = signed.group_by("row").sum().filter(pl.col("lack") > 0)
        else:
            pairs = pl.concat([short, long.head(rows).select(other="row")], how="horizontal")
            odd = pairs.filter(pl.col("row").ne_missing(pl.col("other")))
        return odd.head(1).collect().is_empty()
    except pl.exceptions.PolarsError:  # no type holds the cells of both
        return False
