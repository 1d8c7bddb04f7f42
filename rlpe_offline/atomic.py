"""Writes that happen whole or not at all, and that survive a crash once they have returned."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from rlpe_offline.errors import DataError

_COMMITTED = ".rlpe-committed"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path. The file written there becomes `path` if the block succeeds."""
    temporary = path.parent / _temporary_name()
    try:
        with _explained("write", path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            sync(temporary)
            temporary.replace(path)
            sync(path.parent)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_file(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


@contextmanager
def writing_files(folder: Path) -> Iterator[Callable[[str, bytes], None]]:
    """Yield a function that writes a file. If the block succeeds, they all join the folder as one change.

    Threads may share the function, and it does not wait for the disk. The folder's other files stay.
    One rename commits the new ones. In a folder that was already there, they then move to their places one
    by one; should that be interrupted, `current` finds them, and the next write finishes the move.
    """
    with _explained("write", folder):
        folder = folder.resolve()
        committed = folder / _COMMITTED if folder.is_dir() else folder
        staging = committed.parent / _temporary_name()
        try:
            staging.mkdir(parents=True)
            writes: list[Future[None]] = []
            with ThreadPoolExecutor(2) as disk:
                yield lambda name, content: writes.append(
                    disk.submit(_write_through, staging / name, content)
                )
            for write in writes:
                write.result()
            sync(staging)
            _move_into_place(folder)
            staging.rename(committed)
            sync(committed.parent)
            _move_into_place(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def current(folder: Path, name: str) -> Path:
    """Return the path of the latest version of a file that `writing_files` wrote."""
    waiting = folder / _COMMITTED / name
    return waiting if os.path.lexists(waiting) else folder / name


def read(path: Path) -> bytes:
    with _explained("read", path):
        return path.read_bytes()


def check_folder(folder: Path) -> None:
    """Refuse, before any long work, a folder that could not be made or written in."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not os.access(existing, os.W_OK | os.X_OK) or not existing.is_dir():
        cause = "permission is denied in" if existing.is_dir() else "there is a file at"
        raise DataError(f"Cannot write in the folder {folder}: {cause} {existing}. Choose another place.")


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    if path.is_dir() and os.name == "nt":  # Windows cannot open a folder, and journals its names anyway
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write_through(path: Path, content: bytes) -> None:
    path.write_bytes(content)
    sync(path)


def _move_into_place(folder: Path) -> None:
    committed = folder / _COMMITTED
    if committed.is_dir():
        for path in sorted(committed.iterdir()):
            path.replace(folder / path.name)
        sync(folder)
        committed.rmdir()


def _temporary_name() -> str:
    return f".rlpe-{uuid.uuid4().hex}.tmp"


@contextmanager
def _explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot {verb} {path}: {error.strerror or error}. "
            "Check the path, its permissions and the free space."
        ) from error
