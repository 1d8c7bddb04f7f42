"""Delimited text. Every cell is read as text, so that `007` and `7` stay apart.

The header is the line that names the most columns in use, and its separator is the file's.
Options: separator, encoding, comment (a line prefix), quote, and header=a,b,c for a file without one.
"""

import csv
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline import DataError, UsageError
from rlpe_offline_formats._text import as_utf8

name = "csv"
extensions = (".csv", ".tsv", ".tab", ".psv", ".txt")
description = "Text parted by commas, semicolons, tabs or bars"

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 100
LONGEST_LINE = 16 * 2**20
_SPARE_CELLS = 2  # read past the header's end, because polars lets a long row pass silently
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    lines: int  # before the first row


def recognises(source: str) -> bool:
    if Path(source).is_dir():
        return False
    with Path(source).open("rb") as file:
        head = file.read(4096).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")
    parted = any(separator.encode() in head for separator in SEPARATORS)
    return parted and not head.startswith((b"{", b"[", b"<")) and not re.search(rb"[\x01-\x08]", head)


def scan(
    source: str,
    *,
    scratch: Path,
    wanted: Callable[[Sequence[str]], int] = len,
    separator: str | None = None,
    encoding: str | None = None,
    comment: str | None = None,
    quote: str = '"',
    header: str | Sequence[str] | None = None,
) -> pl.LazyFrame:
    path = as_utf8(source, encoding, scratch)
    separator = _NAMED_SEPARATORS.get(separator or "", separator)
    if (separator is not None and len(separator.encode()) != 1) or len(quote.encode()) > 1:
        raise UsageError("-O separator and -O quote take one character, such as separator=';'.")
    given = header.split(",") if isinstance(header, str) else header
    found = _find_header(_first_lines(path, comment), separator or SEPARATORS, quote, wanted, given)
    spare = [f"__spare_{index}__" for index in range(_SPARE_CELLS)]
    rows = pl.scan_csv(
        path,
        has_header=False,
        schema=dict.fromkeys([*found.names, *spare], pl.String),
        separator=found.separator,
        skip_lines=found.lines,
        comment_prefix=comment,
        quote_char=quote or None,
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        glob=False,
        row_index_name="__line__",
        row_index_offset=found.lines + 1,
    )
    fault = pl.when(pl.any_horizontal(pl.col(spare).str.len_bytes() > 0)).then(pl.lit("too many cells"))
    if _is_cut(path, found, quote, comment):
        last_line = rows.select(pl.col("__line__").max()).collect().item()
        fault = fault.when(pl.col("__line__") == last_line).then(pl.lit("the file is cut short"))  # type: ignore[assignment]
    return rows.select(*map(_exactly, found.names), "__line__", fault.alias("__fault__")).filter(
        pl.any_horizontal(_exactly(name).str.len_bytes() > 0 for name in found.names)
    )


def hints(source: str, **options: Any) -> dict[str, Any]:
    """Semicolons are the mark of a place where 1.234 may be over a thousand."""
    with Path(source).open("rb") as file:
        head = file.read(4096)
    return {"foreign_numbers": True} if head.count(b";") > head.count(b",") else {}


def _exactly(name: str) -> pl.Expr:
    return pl.selectors.by_name(name).as_expr() if name == "*" or name.startswith("^") else pl.col(name)


def _first_lines(path: str, comment: str | None) -> list[str]:
    with Path(path).open(encoding="utf-8-sig", errors="replace", newline="\n") as text:
        lines = []
        for line in islice(iter(lambda: text.readline(LONGEST_LINE), ""), HEADER_WITHIN_LINES):
            if len(line) == LONGEST_LINE:
                raise DataError(f"A line is longer than {LONGEST_LINE >> 20} MB. Is this delimited text?")
            lines.append("" if comment and line.startswith(comment) else line)
    if not any(line.strip() for line in lines):
        raise DataError("The file is empty.")
    return lines


def _cells(line: str, separator: str, quote: str) -> list[str]:
    line = line[: csv.field_size_limit()].strip("\r\n").replace("\r", " ")
    style: Any = {"quotechar": quote, "skipinitialspace": True} if quote else {"quoting": csv.QUOTE_NONE}
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, **style), [])]


def _find_header(
    lines: list[str],
    separators: str,
    quote: str,
    wanted: Callable[[Sequence[str]], int],
    given: Sequence[str] | None,
) -> Header:
    if given:
        first = next(line for line in lines if line.strip())
        separator = max(separators, key=lambda mark: len(_cells(first, mark, quote)) == len(given))
        return Header(_distinct([name.strip() for name in given]), separator, 0)

    def candidates() -> Iterator[Header]:
        for number, line in enumerate(lines, start=1):
            for separator in [mark for mark in separators if mark in line] or separators[0]:
                yield Header(_cells(line, separator, quote), separator, number)

    def merit(header: Header) -> tuple[int, bool, int]:
        filled = sum(map(bool, header.names))
        return wanted(header.names), filled > 1, filled if header.lines == 1 else 0

    best = max((header for header in candidates() if any(header.names)), key=merit, default=None)
    if best is None:
        raise DataError("The file has no header. Name its columns with -O header=a,b,c.")
    return Header(_distinct(best.names), best.separator, best.lines)


def _distinct(names: list[str]) -> list[str]:
    """Blank names are filled in. A repeated one gets a space more, and so stays a rival of the first."""
    while not names[-1] and any(names):
        names = names[:-1]
    seen: Counter[str] = Counter()
    result = []
    for position, written in enumerate(names, start=1):
        result.append(written + " " * seen[written] if written else f"column_{position}")
        seen[written] += 1
    return result


def _is_cut(path: str, header: Header, quote: str, comment: str | None) -> bool:
    """Whether the file stops within a row: with no line end, and with fewer cells than the row before."""
    with Path(path).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 2**16))
        *earlier, last = file.read().decode(errors="replace").split("\n")
    if not earlier or not last.strip() or (comment and last.startswith(comment)):
        return False
    before, after = (len(_cells(line, header.separator, quote)) for line in (earlier[-1], last))
    return after < len(header.names) <= before
