"""Cheap looks at a file, for `recognises` and `hints`. Imports nothing heavy."""

import mmap
from pathlib import Path

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def head(source: str, size: int = 1 << 16) -> bytes:
    """The first bytes of a file, and none of a folder."""
    if not Path(source).is_file():
        return b""
    with Path(source).open("rb") as file:
        return file.read(size)


def is_hdf5(source: str) -> bool:
    return head(source, len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE


def mentions(source: str, text: bytes) -> bool:
    """Whether these bytes occur anywhere in the file."""
    window = 1 << 24  # mapped a piece at a time, so that memory stays flat
    with Path(source).open("rb") as file:
        size = file.seek(0, 2)
        for start in range(0, size, window):
            length = min(window + len(text), size - start)
            with mmap.mmap(file.fileno(), length, offset=start, access=mmap.ACCESS_READ) as piece:
                if piece.find(text) >= 0:
                    return True
    return False
