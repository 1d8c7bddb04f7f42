"""Delimited text. Every cell is read as text, so that `007` and `7` stay apart.

The header is the line that names the most columns in use, and its separator is the file's.
Options: separator, encoding, comment (a line prefix), quote, and header=a,b,c for a file without one.
"""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from rlpe_offline import UsageError
from rlpe_offline_formats.csv.header import Header, dialect, find_header
from rlpe_offline_formats.csv.rows import LooseQuotes, Survey, open_quote, survey
from rlpe_offline_formats.shared.files import ensure_utf8

name = "csv"
extensions = (".csv", ".tsv", ".tab", ".psv")
description = "Text parted by commas, semicolons, tabs or bars"

SEPARATORS = ",;\t|"
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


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
    hints: dict[str, Any] | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    comment: str | None = None,
    quote: str = '"',
    header: str | Sequence[str] | None = None,
) -> pl.LazyFrame:
    separator = _NAMED_SEPARATORS.get(separator or "", separator)
    if (separator is not None and len(separator.encode()) != 1) or len(quote.encode()) > 1:
        raise UsageError("-O separator and -O quote take one character, such as separator=';'.")
    path = ensure_utf8(source, encoding, scratch)
    given = header.split(",") if isinstance(header, str) else header
    found = find_header(path, separator or SEPARATORS, quote, comment, wanted, given)
    path, surveyed = _surveyed(path, found, quote, comment, scratch)
    if hints is not None:
        hints |= _about_numbers(found, surveyed)
    spare = [f"__spare_{index}__" for index in range(len(found.names), found.width)]
    rows = pl.scan_csv(
        path,
        has_header=False,
        schema=dict.fromkeys([*found.names, *spare], pl.String),
        separator=found.separator,
        skip_lines=found.lines,
        quote_char=quote if surveyed.quoted else None,
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        glob=False,
        row_index_name="__line__",
        row_index_offset=found.lines + 1,
    )
    if surveyed.too_long or surveyed.cut or spare:
        rows = rows.with_columns(__fault__=_fault(surveyed, pl.col("__line__") - found.lines, spare)).drop(
            spare
        )
    tests = _no_data(found, surveyed.first_bytes)
    return rows.filter(~pl.any_horizontal(tests)) if tests else rows


def _about_numbers(header: Header, surveyed: Survey) -> dict[str, Any]:
    """Where semicolons are used, 1.234 may be over a thousand. A comma in a cell leaves it open."""
    if header.separator == ";":
        return {"foreign_numbers": True}
    return {"commas_in_cells": True} if surveyed.commas else {}


def _surveyed(
    path: str, header: Header, quote: str, comment: str | None, scratch: Path
) -> tuple[str, Survey]:
    """A file with comments, or with quotation marks as people type them, is first written out plainly."""
    layout = (header.lines, header.separator, quote, header.width)
    if not comment:
        try:
            return path, survey(path, *layout)
        except LooseQuotes:
            pass
    copy = scratch / "plain.csv"
    with (
        Path(path).open(encoding="utf-8-sig", errors="surrogateescape", newline="\n") as text,
        copy.open("w", encoding="utf-8", errors="surrogateescape", newline="") as out,
    ):
        out.writelines(islice(text, header.lines))
        lines = ("\n" if comment and line.startswith(comment) else line for line in text)
        if quote:
            _requote(lines, out, dialect(header.separator, quote))
        else:
            out.writelines(lines)
    return str(copy), survey(str(copy), *layout)


def _requote(lines: Iterable[str], out: TextIO, style: dict[str, Any]) -> None:
    try:
        csv.writer(out, **style, lineterminator="\n").writerows(csv.reader(lines, **style, strict=True))
    except csv.Error as error:
        raise open_quote() from error


def _fault(surveyed: Survey, row: pl.Expr, spare: list[str]) -> pl.Expr:
    filled = (pl.col(name).str.strip_chars() != "" for name in spare)
    return (
        pl.when(pl.any_horizontal(row.is_in(surveyed.too_long), *filled))
        .then(pl.lit("too many cells"))
        .when((row == surveyed.rows) & surveyed.cut)
        .then(pl.lit("the file is cut short"))
    )


def _no_data(header: Header, first_bytes: set[int]) -> list[pl.Expr]:
    """True on a blank row, and on the header's return in files that were joined end to end.

    Each test makes polars build more columns, so it is left out if no row begins as it would need to.
    """
    cells, tests = [pl.selectors.by_name(name).as_expr() for name in header.names], []
    if first_bytes & set(b" \t\r\n\"'" + header.separator.encode()):
        empty = (cell.fill_null("") == "" for cell in (cells[0].str.strip_chars(), *cells[1:]))
        tests.append(pl.all_horizontal(empty))
    if len(cells) > 1 and first_bytes & set(b'"\xef' + (header.separator + header.names[0][0]).encode()):
        last = zip(cells[-2:], header.names[-2:], strict=True)
        tests.append(pl.all_horizontal(cell.eq_missing(name) for cell, name in last))
    return tests
