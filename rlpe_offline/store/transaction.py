"""Changes a store under its lock, whole or not at all.

New parts are written in a work folder, synced, and moved in. Then the manifest is replaced, which is the
commit. Whatever the manifest does not list is left over, from this writer or a killed one, and goes.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout
from msgspec.structs import replace

from rlpe_offline import atomic
from rlpe_offline.counting.batches import progress
from rlpe_offline.errors import DataError
from rlpe_offline.store import parts
from rlpe_offline.store.manifest import (
    CACHE,
    LOCK,
    MANIFEST,
    PART_NAME,
    WORK,
    Manifest,
    Part,
    is_store,
    part_name,
    read_manifest,
    write_manifest,
)

_UNFINISHED_MANIFEST = re.compile(r"\.rlpe-[0-9a-f]{32}\.tmp")
_LEFT_BY_SYSTEMS = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}


@dataclass
class Transaction:
    """Collects new parts, and commits them with a new manifest."""

    folder: Path
    manifest: Manifest  # as it was before
    staged: dict[Part, Path] = field(default_factory=dict)

    def stage(self, frame: pl.LazyFrame) -> tuple[Part, ...]:
        """Write rows as parts that a commit may then list."""
        (self.folder / WORK).mkdir(exist_ok=True)
        written: dict[Part, Path] = {}
        for path in parts.write_parts(frame, self.folder.absolute() / WORK / uuid.uuid4().hex):
            number = self.manifest.next_part + len(self.staged) + len(written)
            with path.open("rb", buffering=0) as file:
                name = part_name(number, self.manifest.id)
                part = Part(name, parts.height(parts.scan([path])), path.stat().st_size, parts.crc32(file))
            written[part] = path
        self.staged |= written
        return tuple(part for part in written if part.rows)

    def scan(self, chosen: Sequence[Part]) -> pl.LazyFrame:
        return parts.scan([self.staged.get(part, self.folder / part.file) for part in chosen])

    def commit(self, manifest: Manifest) -> None:
        """Move the staged parts in and replace the manifest. All is on the disk when this returns."""
        new = [part for part in manifest.parts if part in self.staged]
        for part in new:
            atomic.sync(self.staged[part])
        if set(self.manifest.parts) - set(manifest.parts):  # what is removed must not live on in the cache
            shutil.rmtree(self.folder / CACHE, ignore_errors=True)
        for part in new:
            self.staged[part].replace(self.folder / part.file)
        atomic.sync(self.folder)
        write_manifest(self.folder, replace(manifest, next_part=manifest.next_part + len(self.staged)))


@contextmanager
def open_transaction(folder: Path) -> Iterator[Transaction]:
    """Lock the store for one change. A new store is taken away again if nothing is committed."""
    check_store_folder(folder)
    try:
        made = [path for path in (folder.absolute(), *folder.absolute().parents) if not path.exists()]
        with _hold_lock(folder):
            try:
                yield Transaction(folder, _begin(folder, made))
            finally:
                with suppress(OSError, DataError):  # the next writer tries again
                    _finish(folder, made)
    except OSError as error:
        raise write_error(folder, error) from error


def check_store_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written, or that holds files and is no store."""
    atomic.check_folder(folder)
    try:
        names = {path.name for path in folder.iterdir()} - _LEFT_BY_SYSTEMS
    except FileNotFoundError:
        return
    except OSError as error:
        raise write_error(folder, error) from error
    if names and not (names & {MANIFEST, LOCK} or is_store(folder)):
        raise DataError(
            f"{folder} is no store, and holds other files such as {min(names)}. "
            "Name a new or empty folder with --to."
        )


def write_error(folder: Path, error: BaseException) -> DataError:
    cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:300]
    return DataError(
        f"Cannot write to the store {folder}: {cause.rstrip('.')}. It is as it was before. "
        "Check its permissions and the free space."
    )


@contextmanager
def _hold_lock(folder: Path) -> Iterator[None]:
    """Wait for the store's lock and hold it. The system releases the lock of a process that dies."""
    lock = FileLock(folder / LOCK)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=1, poll_interval=0.02)
        except Timeout:
            progress.info("Waiting for another writer of %s", folder)
        except FileNotFoundError:  # a first ingest that failed has just taken the folder away
            folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        lock.release()


def _begin(folder: Path, made: list[Path]) -> Manifest:
    """Clear up after a killed writer, and give a new store its id."""
    manifest = read_manifest(folder)
    _delete_leftovers(folder, manifest)
    if not manifest.id:
        manifest = Manifest(id=uuid.uuid4().hex[:8])
        write_manifest(folder, manifest)
        for path in made:
            atomic.sync(path.parent)
    return manifest


def _finish(folder: Path, made: list[Path]) -> None:
    """Clear up, and remove a store that never got a part, with the folders that were made for it."""
    manifest = read_manifest(folder)
    _delete_leftovers(folder, manifest)
    if manifest.next_part == 1:
        (folder / MANIFEST).unlink(missing_ok=True)
        (folder / LOCK).unlink()
        for path in made:
            path.rmdir()


def _delete_leftovers(folder: Path, manifest: Manifest) -> None:
    """Delete the files that this store wrote and its manifest does not list."""
    listed = {part.file for part in manifest.parts}

    def is_left_over(name: str) -> bool:
        if match := PART_NAME.match(name):
            return match["store"] == manifest.id and name not in listed
        return bool(_UNFINISHED_MANIFEST.fullmatch(name))

    shutil.rmtree(folder / WORK, ignore_errors=True)
    if left_over := list(filter(is_left_over, os.listdir(folder))):  # noqa: PTH208 - names are wanted
        atomic.sync(folder)  # the manifest that dropped a part must be on the disk before the part goes
    for name in left_over:
        with suppress(OSError):  # Windows keeps a file that a reader has open
            (folder / name).unlink()
