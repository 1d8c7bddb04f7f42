"""A store as it was at one moment, and the checks that its parts are what was written."""

import json
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

import polars as pl

from rlpe_offline.counting.batches import progress
from rlpe_offline.errors import DataError
from rlpe_offline.sources.tables import POLARS_FAILURES, Table, make_table
from rlpe_offline.store import parts
from rlpe_offline.store.cache import Cache
from rlpe_offline.store.manifest import Manifest, Part, read_manifest

T = TypeVar("T")

HELD_PARTS = 48  # each takes two of the few hundred files that a process may have open
ALWAYS_CHECKED = 64 * 2**20  # a store of up to this many bytes is checksummed whenever it is opened


class Snapshot:
    """Reads the parts of one manifest, with no lock and no right to write.

    The parts that it holds open outlive their removal.
    """

    def __init__(self, folder: Path, manifest: Manifest, held_parts: int = 0) -> None:
        self.name, self.folder, self.manifest = str(folder), folder.absolute(), manifest
        self.cache = Cache(self.folder)
        self._checked: set[Part] = set()
        self._held: dict[Part, IO[bytes]] = {}
        files = ExitStack()
        weakref.finalize(self, files.close)
        for part in sorted(manifest.parts, key=lambda part: part.file, reverse=True)[:held_parts]:
            with suppress(OSError):  # `problem` says why
                self._held[part] = files.enter_context((folder / part.file).open("rb", buffering=0))

    def scan(self, chosen: Iterable[Part], *, portable: bool = False) -> pl.LazyFrame:
        """Scan these parts. A portable frame goes by paths, since workers cannot be sent open files."""
        held = {} if portable else self._held
        return parts.scan([held.get(part) or self.folder / part.file for part in chosen])

    def tables(self, *, portable: bool = False) -> list[Table]:
        return [
            make_table(entry.name, self.scan(entry.parts, portable=portable), entry.hints)
            for entry in self.manifest.sources
        ]

    def check(self, chosen: Iterable[Part]) -> None:
        """Compare every byte of these parts with their checksums."""
        for part in chosen:
            if problem := self.problem(part):
                raise self._damage_error(part, problem)

    def check_changed_parts(self) -> None:
        """Check the parts that the file system says were touched since their last check."""
        listed = self.manifest.parts
        if sum(part.bytes for part in listed) <= ALWAYS_CHECKED:
            return self.check(listed)
        known = set(json.loads(bytes(self.cache.get("stamps", ()) or b"[]")))
        stamps = {part: self._stamp(part) for part in listed}
        if touched := [part for part, stamp in stamps.items() if stamp not in known]:
            self.check(touched)
            self.cache.put("stamps", (), json.dumps(list(stamps.values())).encode())
        return None

    def problem(self, part: Part) -> str | None:
        """Say what is wrong with the part, if anything."""
        if part in self._checked:
            return None
        progress.info("Checking %s", part.file)
        try:
            with self._open(part) as file:
                size = os.fstat(file.fileno()).st_size
                if size != part.bytes:
                    how = "cut short" if size < part.bytes else "altered"
                    return f"was {how}: it has {size:,} bytes, not {part.bytes:,}"
                if parts.crc32(file) != part.crc32:
                    return "was altered: its checksum is wrong"
        except FileNotFoundError:
            return "is missing"
        except OSError as error:
            return f"cannot be read: {error.strerror}"
        self._checked.add(part)
        return None

    def problems(self) -> list[str | None]:
        """List the first problem of each source."""
        found = [
            next((f"{part.file} {problem}" for part in entry.parts if (problem := self.problem(part))), None)
            for entry in self.manifest.sources
        ]
        if any(found) and self.is_outdated():
            raise DataError(f"{self.name} changed while it was being read.")
        return found

    def is_outdated(self) -> bool:
        """Whether a writer has since taken away a part that is needed and not held."""
        return bool(set(self.manifest.parts) - set(self._held) - set(read_manifest(self.folder).parts))

    def _stamp(self, part: Part) -> str:
        try:
            with self._open(part) as file:
                status = os.fstat(file.fileno())
        except OSError:
            return ""  # which is never known, since such a part fails its check
        return f"{part} {status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"

    @contextmanager
    def _open(self, part: Part) -> Iterator[IO[bytes]]:
        if part in self._held:
            yield self._held[part]
            return
        with (self.folder / part.file).open("rb", buffering=0) as file:
            yield file

    def _damage_error(self, part: Part, problem: str) -> DataError:
        entry = next(entry for entry in self.manifest.sources if part in entry.parts)
        return DataError(
            f"{Path(self.name, part.file)}, which holds rows of {entry.name}, {problem}. Restore it from a "
            "backup, or take that source out with `rlpe remove` and ingest it again."
        )


def open_snapshot(folder: Path) -> Snapshot:
    return Snapshot(folder, read_manifest(folder), HELD_PARTS)


def read_consistently(snapshot: Snapshot, read: Callable[[Snapshot], T]) -> T:
    """Call `read`, and again on a new snapshot if a writer took away a part meanwhile."""
    while True:
        try:
            return read(snapshot)
        except (DataError, *POLARS_FAILURES):
            if not snapshot.is_outdated():
                raise
        snapshot = open_snapshot(snapshot.folder)
