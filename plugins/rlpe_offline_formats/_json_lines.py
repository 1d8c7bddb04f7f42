"""A text file's lines, each bounded in length, and JSON decoding that passes over unwanted fields."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from rlpe_offline import DataError


class BadLine(Exception):
    """One line is at fault, and `--on-error skip` may go on past it."""


def numbered_lines(path: str, limit: int) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank."""
    with Path(path).open("rb", buffering=1 << 20) as file:
        file.seek(3 if file.read(3) == codecs.BOM_UTF8 else 0)
        for number, line in enumerate(iter(lambda: file.readline(limit + 1), b""), 1):
            if len(line) > limit:
                raise DataError(f"Line {number:,} is over {limit >> 20} MiB. Save one JSON object a line.")
            if number == 1 and line.lstrip().startswith(b"["):
                raise DataError("It is one JSON array. Save one object a line, as jq -c '.[]' does.")
            if not line.isspace():
                yield number, line


def decoded(line: bytes, decoder: msgspec.json.Decoder[Any] | None) -> Any:
    """Without a decoder, or where it fails, Python's own, which takes the NaN and Infinity that it writes."""
    try:
        try:
            return decoder.decode(line) if decoder else json.loads(line)
        except msgspec.DecodeError:
            return json.loads(line)
    except ValueError:
        raise BadLine("not one whole JSON object") from None
    except RecursionError:
        raise BadLine("JSON nested too deeply") from None
