"""Pages and graphs end in a checksum, so that a later run replaces only a file that is as rlpe left it."""

import os
import zlib
from collections.abc import Iterable
from pathlib import Path

from rlpe_offline import atomic
from rlpe_offline.errors import DataError

PAGE_SEAL = "<!-- Written by rlpe {:08x} -->\n"
DOT_SEAL = "// Written by rlpe {:08x}\n"
_LARGEST = 50 * 10**6  # far more than rlpe writes, so a larger file need not be read


def check_replaceable(path: Path, seal: str, inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
    atomic.check_folder(path.parent)
    if os.path.realpath(path) in {os.path.realpath(name) for name in inputs}:
        raise DataError(f"{path} is a file that this run uses. Write the report under another name.")
    if os.path.lexists(path) and not _is_sealed(path, seal):
        raise DataError(
            f"{path} exists, and is not as rlpe wrote it. Move it away, or write under another name."
        )


def write_sealed(path: Path, text: str, seal: str) -> None:
    check_replaceable(path, seal)  # again, since reading the log may have taken hours
    content = text.encode(errors="replace")
    atomic.write_file(path.resolve(), content + _seal_for(content, seal))


def _is_sealed(path: Path, seal: str) -> bool:
    if not path.is_file() or path.stat().st_size > _LARGEST:
        return False
    content, length = atomic.read(path), len(seal.format(0))
    return content[-length:] == _seal_for(content[:-length], seal)


def _seal_for(content: bytes, seal: str) -> bytes:
    return seal.format(zlib.crc32(content)).encode()
