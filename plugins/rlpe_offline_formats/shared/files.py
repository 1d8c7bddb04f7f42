"""Cheap looks at a file's bytes, and its text as UTF-8. Imports nothing heavy."""

import codecs
import mmap
import shutil
from pathlib import Path
from tempfile import mkdtemp

from rlpe_offline import DataError, UsageError

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
SAMPLED_BYTES = 16 * 2**20
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def read_head(source: str, size: int = 1 << 16) -> bytes:
    """The first bytes of a file, and none of a folder."""
    if not Path(source).is_file():
        return b""
    with Path(source).open("rb") as file:
        return file.read(size)


def read_opening(source: str, size: int) -> bytes:
    """A file's first bytes without a BOM or leading space; of UTF-16, those that show its structure."""
    return read_head(source, size).lstrip(codecs.BOM_UTF8 + b"\xff\xfe\0 \t\r\n").replace(b"\0", b"")


def is_hdf5(source: str) -> bool:
    return read_head(source, len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE


def file_contains(source: str, text: bytes) -> bool:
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


def ensure_utf8(source: str, encoding: str | None, scratch: Path) -> str:
    """The file itself if it is fit to scan, else a converted copy in `scratch`."""
    with Path(source).open("rb") as file:
        head = file.read(SAMPLED_BYTES)
    codec = _codec_name(encoding or _detect_encoding(head))
    if codec in ("ascii", "utf-8", "utf-8-sig") and (b"\n" in head[:-1] or b"\r" not in head[:-2]):
        return source
    copy = Path(mkdtemp(dir=scratch), Path(source).name)
    try:
        with Path(source).open(encoding=codec) as text, copy.open("w", encoding="utf-8", newline="") as out:
            shutil.copyfileobj(text, out)
    except UnicodeError:
        raise DataError(f"This is not all {codec} text. Name its encoding with -O encoding=NAME.") from None
    return str(copy)


def _detect_encoding(head: bytes) -> str:
    if head.isascii() and b"\0" not in head:  # spares the usual file the detector's import
        return "ascii"
    import chardet

    encoding = chardet.detect(head, max_bytes=SAMPLED_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise DataError("This is not a text file. Name its format with --format, or -O encoding=NAME.")
    return encoding


def _codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name
    except LookupError:
        raise UsageError(f"There is no encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from None
