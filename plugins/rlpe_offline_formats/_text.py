"""Text files as polars needs them: UTF-8, with a line feed at the end of each line."""

import codecs
import shutil
from pathlib import Path
from tempfile import mkdtemp

from rlpe_offline import DataError, UsageError

SAMPLED_BYTES = 16 * 2**20
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def as_utf8(source: str, encoding: str | None, scratch: Path) -> str:
    """The file itself if it is fit to scan, else a converted copy in `scratch`."""
    with Path(source).open("rb") as file:
        head = file.read(SAMPLED_BYTES)
    codec = _codec(encoding or _detected(head))
    if codec in ("ascii", "utf-8", "utf-8-sig") and (b"\n" in head[:-1] or b"\r" not in head[:-2]):
        return source
    copy = Path(mkdtemp(dir=scratch), Path(source).name)
    try:
        with Path(source).open(encoding=codec) as text, copy.open("w", encoding="utf-8", newline="") as out:
            shutil.copyfileobj(text, out)
    except UnicodeError:
        raise DataError(f"This is not all {codec} text. Name its encoding with -O encoding=NAME.") from None
    return str(copy)


def _detected(head: bytes) -> str:
    if head.isascii() and b"\0" not in head:  # spares the usual file the detector's import
        return "ascii"
    import chardet

    encoding = chardet.detect(head, max_bytes=SAMPLED_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise DataError("This is not a text file. Name its format with --format, or -O encoding=NAME.")
    return encoding


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name
    except LookupError:
        raise UsageError(f"There is no encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from None
