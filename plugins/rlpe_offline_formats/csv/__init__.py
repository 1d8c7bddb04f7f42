"""Delimited text. Cells are read as text, so that `007` and `7` stay apart.

The header is the line that names the most columns in use, and its separator is the file's.
Options: separator, encoding, comment (a line prefix), quote, and header=a,b,c for a file without one.
"""

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline import UsageError
from rlpe_offline_formats.csv.header import ALIGNED, SEPARATORS, Layout, dialect, find_layout
from rlpe_offline_formats.csv.rows import LooseQuotes, RowShape, Survey, open_quote_error, survey_rows
from rlpe_offline_formats.shared.choice import Wanted, add_note, anything
from rlpe_offline_formats.shared.files import ensure_utf8, file_contains, read_head

name = "csv"
extensions = (".csv", ".tsv", ".tab", ".psv")
description = "Text parted by commas, semicolons, tabs, bars or spaces"

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_MOST_NAMES_SOUGHT = 30
_FEWEST_BLOCKS = 8  # a shorter file is as quick to scan whole
_BOM = "\ufeff"


def recognises(source: str) -> bool:
    head = read_head(source, 4096).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")
    parted = any(separator.encode() in head for separator in SEPARATORS)
    return parted and not head.startswith((b"{", b"[", b"<")) and not re.search(rb"[\x01-\x08]", head)


def scan(
    source: str,
    *,
    scratch: Path,
    wanted: Wanted = anything,
    hints: dict[str, Any] | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    comment: str | None = None,
    quote: str = '"',
    header: str | Sequence[str] | None = None,
) -> pl.LazyFrame:
    separator = _NAMED_SEPARATORS.get(separator or "", separator)
    if (separator not in (None, ALIGNED) and len(str(separator).encode()) != 1) or len(quote.encode()) > 1:
        raise UsageError("-O separator and -O quote take one character, such as separator=';'.")
    original = ensure_utf8(source, encoding, scratch)
    given = header.split(",") if isinstance(header, str) else header
    layout = find_layout(original, separator, quote, comment, wanted, given)
    shape = _row_shape(layout, quote)
    path, survey = _prepare(original, layout, shape, comment, scratch)
    hints = {} if hints is None else hints
    _add_hints(hints, original, layout, survey)
    spare = [f"__spare_{index}__" for index in range(len(layout.names), layout.width)]
    texts = dict.fromkeys([*layout.names, *spare], pl.String())
    scan_text = partial(
        pl.scan_csv,
        has_header=False,
        separator=shape.separator,
        quote_char=quote if survey.quoted else None,
        null_values="NA" if layout.quotes_labels and path == original else None,
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        glob=False,
        row_index_name="__line__",
    )
    rows = as_written = scan_text(
        path, schema=texts, skip_lines=layout.skipped_lines, row_index_offset=layout.skipped_lines + 1
    )
    if survey.too_long or survey.too_short or survey.cut or spare:
        row = pl.col("__line__") - layout.skipped_lines
        rows = rows.with_columns(__fault__=_fault(survey, row, spare)).drop(spare)
    # Each test makes polars build every column, so it is left out unless some row begins as it needs to.
    if survey.odd_starts & _blank_starts(shape.separator, quote):
        rows = _drop_blank_rows(rows, layout)
    if survey.odd_starts & _header_starts(layout, shape.separator, quote):
        rows = _drop_later_headers(rows, layout)
    if rows is as_written and len(survey.boundaries) > _FEWEST_BLOCKS:
        offsets = {boundary.rows: boundary.byte for boundary in survey.boundaries}
        scan_block = partial(_scan_block, scan_text, path, texts, layout.skipped_lines, offsets)
        hints["blocks"] = list(offsets), scan_block
    return rows


def _scan_block(
    scan: Callable[..., pl.LazyFrame],
    path: str,
    texts: dict[str, pl.String],
    skipped: int,
    offsets: dict[int, int],
    start: int,
    stop: int,
    types: Mapping[str, pl.DataType],
) -> pl.LazyFrame:
    """Scan the rows from `start` up to `stop`. `offsets` has the byte at which each of them begins."""
    # With the line end before it, since polars takes a file's first bytes for a mark or for compression.
    before = min(offsets[start], 1)
    with Path(path).open("rb") as file:
        file.seek(offsets[start] - before)
        text = file.read(offsets[stop] - offsets[start] + before)
    numbers = {name: dtype for name, dtype in types.items() if dtype.is_numeric()}  # labels gain nothing
    return scan(text, schema=texts | numbers, skip_lines=before, row_index_offset=skipped + 1 + start)


def _row_shape(layout: Layout, quote: str) -> RowShape:
    """What rows should look like to polars, which reads aligned text from a copy with tabs."""
    separator = "\t" if layout.separator == ALIGNED else layout.separator
    odd_starts = _blank_starts(separator, quote) | _header_starts(layout, separator, quote)
    return RowShape(separator, quote, layout.width, layout.separator == ALIGNED, odd_starts)


def _blank_starts(separator: str, quote: str) -> frozenset[bytes]:
    return frozenset(start.encode() for start in (*" \t\r\n", separator, quote + " ", quote * 2) if start)


def _header_starts(layout: Layout, separator: str, quote: str) -> frozenset[bytes]:
    names = layout.header if _is_unmistakable(layout.header) else layout.header[:1]
    starts = (
        start for name in names for start in (name + separator, f"{name} ", f" {name}", quote + name + quote)
    )
    return frozenset(start.encode() for start in (_BOM, "  ", *starts) if start)


def _is_unmistakable(header: list[str]) -> bool:
    """Whether no row of data could hold these names in another order, as it could 1, 2, 3 or a, b, c."""
    return len(header) <= _MOST_NAMES_SOUGHT and all(name[1:] and name[0].isalpha() for name in header)


def _prepare(
    path: str, layout: Layout, shape: RowShape, comment: str | None, scratch: Path
) -> tuple[str, Survey]:
    """Survey the file, or a plain copy if polars would not read the file as it is meant."""
    has_label_na = layout.quotes_labels and file_contains(path, b'"NA"')  # to polars the same as a bare NA
    if not (comment or layout.separator == ALIGNED or has_label_na):
        with suppress(LooseQuotes):
            return path, survey_rows(path, layout.skipped_lines, shape)
    copy = scratch / "plain.csv"
    _write_plain_copy(Path(path), copy, layout, shape, comment)
    return str(copy), survey_rows(str(copy), layout.skipped_lines, shape)


def _write_plain_copy(path: Path, copy: Path, layout: Layout, shape: RowShape, comment: str | None) -> None:
    """Write the same lines without comments, padding or R's NA, and with quotation marks by the book."""
    style = dialect(layout.separator, shape.quote)
    with (
        path.open(encoding="utf-8-sig", errors="surrogateescape", newline="\n") as text,
        copy.open("w", encoding="utf-8", errors="surrogateescape", newline="") as out,
    ):
        out.writelines(islice(text, layout.skipped_lines))
        lines = ("\n" if comment and line.startswith(comment) else line.removeprefix(_BOM) for line in text)
        if layout.separator == ALIGNED:
            lines = (line.strip().expandtabs() + "\n" for line in lines)
        if layout.quotes_labels:
            mark = re.escape(style["delimiter"])
            quoted_or_na = re.compile(rf'("[^"]*")|(?<![^{mark}])NA(?![^{mark}\r\n])')
            lines = (quoted_or_na.sub(lambda match: match[1] or '""', line) for line in lines)
        if not shape.quote and layout.separator != ALIGNED:
            out.writelines(lines)
            return
        writer = csv.writer(out, **dialect(shape.separator, shape.quote), lineterminator="\n")
        try:
            writer.writerows(csv.reader(lines, **style, strict=True))
        except csv.Error as error:
            raise open_quote_error() from error


def _add_hints(hints: dict[str, Any], path: str, layout: Layout, survey: Survey) -> None:
    if layout.separator == ";":  # where semicolons are used, 1.234 may be over a thousand
        hints["foreign_numbers"] = True
    elif survey.commas:
        hints["commas_in_cells"] = True
    if not layout.header:
        add_note(hints, "The first line is data, not a header. Name the columns with -O header=a,b,c.")
    delimiter = dialect(layout.separator, "")["delimiter"]
    if layout.quotes_labels and any(file_contains(path, f"{mark}NA".encode()) for mark in (delimiter, "\n")):
        add_note(hints, "Labels are quoted, so NA without quotation marks is an empty cell, as in R.")


def _fault(survey: Survey, row: pl.Expr, spare: list[str]) -> pl.Expr:
    filled = (pl.col(name).str.strip_chars() != "" for name in spare)
    return (
        pl.when(pl.any_horizontal(row.is_in(survey.too_long), *filled))
        .then(pl.lit("too many cells"))
        .when((row == survey.rows) & survey.cut)
        .then(pl.lit("the file is cut short"))
        .when(row.is_in(survey.too_short))
        .then(pl.lit('too few cells, and spaces do not show which is empty (write it as "")'))
    )


def _drop_blank_rows(rows: pl.LazyFrame, layout: Layout) -> pl.LazyFrame:
    first, *others = (pl.selectors.by_name(name).as_expr() for name in layout.names)
    return rows.filter(
        ~pl.all_horizontal(cell.fill_null("") == "" for cell in (first.str.strip_chars(), *others))
    )


def _drop_later_headers(rows: pl.LazyFrame, layout: Layout) -> pl.LazyFrame:
    """Files that were joined end to end each bring their header, and perhaps a byte-order mark."""
    header, columns = layout.header, [pl.selectors.by_name(name).as_expr() for name in layout.names]
    cells = [column.str.strip_chars(f" \t{_BOM}").fill_null("") for column in columns[: len(header)]]
    if len(header) == 1:  # a lone name may be a label too
        rows = rows.filter(columns[0].ne_missing(_BOM + header[0]))
    elif header:
        rows = rows.filter(pl.any_horizontal(cell != name for cell, name in zip(cells, header, strict=True)))
    if len(header) > 1 and _is_unmistakable(header):
        is_header = pl.all_horizontal(cell.is_in(header) for cell in cells) & (cells[0] != cells[1])
        cause = pl.lit("a second header, with the columns in another order (keep such files apart)")
        earlier = pl.col("__fault__") if "__fault__" in rows.collect_schema() else None
        rows = rows.with_columns(__fault__=pl.when(is_header).then(cause).otherwise(earlier))
    return rows.with_columns(columns[0].str.strip_prefix(_BOM))
