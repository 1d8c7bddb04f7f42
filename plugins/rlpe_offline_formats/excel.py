"""Excel and OpenDocument workbooks. The header is the row that names the most columns in use.

Options: sheet, and header=a,b,c for a sheet without one.
"""

import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.shared.cells import EXACT_IN_FLOAT, to_series, unique_names
from rlpe_offline_formats.shared.choice import HEADER_WITHIN_ROWS, Wanted, anything, choose_part, find_header
from rlpe_offline_formats.shared.files import read_head

name = "excel"
extensions = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
description = "A sheet of an Excel or OpenDocument workbook"

_OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_UNCALCULATED = "#UNCALCULATED"
_THOUSANDS = re.compile(r"-?\d{1,3}\.\d{3}")

Rows = list[list[Any]]
MAX_CELLS = 100_000_000
MAX_UNPACKED_BYTES = 4 << 30

_EXTENT = re.compile(rb'<dimension ref="(?:[A-Z]+\d+:)?([A-Z]+)(\d+)"')
_ADDRESS = re.compile(rb' r="([A-Z]+)(\d+)"')
_FILLED = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_FORMULA = rb"<f(?: [^>]*/>|(?: [^>]*)?>[^<]*</f>)(?:<v ?/>|<v>%s</v>)?</c>"


def recognises(source: str) -> bool:
    start = read_head(source, len(_OLE))
    if not start.startswith(b"PK"):
        return start == _OLE
    with zipfile.ZipFile(source) as archive:
        return not {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}.isdisjoint(archive.namelist())


def hints(source: str) -> dict[str, Any]:
    """A number that the spreadsheet kept as text may be written another way: 1.234 for over a thousand."""
    return {"foreign_numbers": True}


def scan(
    source: str,
    *,
    wanted: Wanted = anything,
    hints: dict[str, Any] | None = None,
    sheet: str | None = None,
    header: str | Sequence[str] | None = None,
) -> pl.LazyFrame:
    from python_calamine import CalamineWorkbook, PasswordError, SheetTypeEnum

    zipped = zipfile.is_zipfile(source)
    if zipped:
        _check_size(source)
    with Path(source).open("rb") as file:  # by content, since the extension may be untrue
        try:
            book = CalamineWorkbook.from_filelike(file)
        except PasswordError:
            raise DataError("The workbook is protected by a password. Save a copy without one.") from None

    @cache
    def rows_of(title: str) -> Rows:
        formulas = _find_uncalculated(source, title) if zipped else []
        tells_merges = not (zipped and _is_ods(source))
        cells = book.get_sheet_by_name(title, load_merged_cells=tells_merges)
        merges = cells.merged_cell_ranges if tells_merges else None
        return _cells_as_shown(
            cells.to_python(skip_empty_area=False, preserve_errors=True), formulas, merges or []
        )

    def merit(title: str) -> int:
        return max((wanted(_header_names(row)) for row in rows_of(title)[:HEADER_WITHIN_ROWS]), default=-1)

    titles = [about.name for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
    title = choose_part(titles, sheet, "sheet", merit, hints)
    if not rows_of(title):
        raise DataError(f"Sheet {title!r} is empty.")
    given = header.split(",") if isinstance(header, str) else header
    return _make_table(rows_of(title), wanted, given).lazy()


def _is_ods(source: str) -> bool:
    with zipfile.ZipFile(source) as archive:
        return "content.xml" in archive.namelist()


def _cells_as_shown(rows: Rows, formulas: list[tuple[int, int]], merges: list[Any]) -> Rows:
    """The cells from A1 on. One merged down over several rows, such as an id, counts in each."""
    for row, column in formulas:
        rows.extend([] for _ in range(row + 1 - len(rows)))
        rows[row].extend([""] * (column + 1 - len(rows[row])))
        rows[row][column] = _UNCALCULATED
    width = max(map(len, rows), default=0)
    for cells in rows if formulas else ():
        cells.extend([""] * (width - len(cells)))
    for (top, left), (bottom, _) in merges:
        for cells in rows[top + 1 : bottom + 1] if left < width else ():
            cells[left] = rows[top][left]
    return rows


def _header_names(row: Sequence[Any]) -> list[str]:
    return [str(cell).removesuffix(".0") if type(cell) is float else str(cell).strip() for cell in row]


def _make_table(rows: Rows, wanted: Wanted, given: Sequence[str] | None) -> pl.DataFrame:
    if given:
        blank = next(i for i in range(len(rows[0])) if any(row[i] != "" for row in rows))
        start, written = 0, [*[""] * blank, *_header_names(given), *[""] * len(rows[0])][: len(rows[0])]
    else:
        candidates = [_header_names(row) for row in rows[:HEADER_WITHIN_ROWS]]
        _, index = find_header(candidates, wanted)
        written, start = candidates[index], index + 1
        while rows[start : start + 1] == [rows[start - 1]]:  # a header merged over two rows
            start += 1
    names = unique_names(written, wanted)
    body = {number: row for number, row in enumerate(rows[start:], start + 1) if row.count("") < len(row)}
    columns = {}
    for position, name in enumerate(names):
        cells = [None if (cell := row[position]) == "" else cell for row in body.values()]
        if _UNCALCULATED in cells and wanted([name]):
            raise DataError(
                f"Row {list(body)[cells.index(_UNCALCULATED)]}, column {name!r}: the formula has never "
                "been calculated. Open the workbook in a spreadsheet program, recalculate and save it."
            )
        series = _cast_whole_numbers(to_series(_mark_true_decimals(cells)))
        if written[position] or series.null_count() < len(series):
            columns[name] = series
    return pl.DataFrame({**columns, "__line__": pl.Series(list(body), dtype=pl.Int64)}).cast(
        {pl.Null: pl.String}
    )


def _mark_true_decimals(cells: list[Any]) -> list[Any]:
    """In a column with text, the true number 1.234 becomes 1.2340, which no one reads as a thousand."""
    if set(map(type, cells)) <= {float, int, type(None)}:
        return cells
    return [f"{cell}0" if type(cell) is float and _THOUSANDS.fullmatch(str(cell)) else cell for cell in cells]


def _cast_whole_numbers(series: pl.Series) -> pl.Series:
    """A spreadsheet has only floats, and shows 4.0 as 4."""
    if series.dtype.is_float() and ((series == series.floor()) & (series.abs() <= EXACT_IN_FLOAT)).all():
        return series.cast(pl.Int64)
    return series


def _check_size(source: str) -> None:
    with zipfile.ZipFile(source) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise DataError(f"It unpacks to more than {MAX_UNPACKED_BYTES >> 30} GB. Save the log as CSV.")


def _find_uncalculated(source: str, sheet: str) -> list[tuple[int, int]]:
    """The row and column, from 0, of each formula that would be read as a blank or a false 0."""
    with zipfile.ZipFile(source) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return []
        workbook = archive.read("xl/workbook.xml")
        xml = archive.read(_sheet_path(sheet, workbook, archive.read("xl/_rels/workbook.xml.rels")))
    _check_extent(xml, sheet)
    # XlsxWriter stores 0 for each formula, and asks Excel to work them out on opening.
    placeholder = b"0?" if b'fullCalcOnLoad="1"' in workbook else b""
    return list(_cells_at(re.compile(_FORMULA % placeholder), xml))


def _sheet_path(sheet: str, workbook: bytes, relations: bytes) -> str:
    entry = next(
        e for e in ElementTree.fromstring(workbook).iterfind(".//{*}sheet") if e.get("name") == sheet
    )
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    target = next(e.attrib["Target"] for e in ElementTree.fromstring(relations) if e.get("Id") == link)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _check_extent(xml: bytes, sheet: str) -> None:
    """calamine reserves the whole rectangle, and a failure to do so ends the process."""
    declared = _EXTENT.search(xml, 0, 4096)
    if declared and int(declared[2]) * _column_number(declared[1]) <= MAX_CELLS:
        return
    filled = _FILLED.findall(xml)  # formatting alone stretches the declared extent
    rows = max((int(row) for _, row in filled), default=0)
    columns = max(map(_column_number, {letters for letters, _ in filled}), default=0)
    if rows * columns > MAX_CELLS:
        raise DataError(
            f"Sheet {sheet!r} spans {rows:,} rows and {columns:,} columns, over {MAX_CELLS:,} cells. "
            "Delete stray cells far from the table, or save it as CSV."
        )


def _cells_at(pattern: re.Pattern[bytes], xml: bytes) -> Iterator[tuple[int, int]]:
    for match in pattern.finditer(xml):
        start = xml.rfind(b"<c", 0, match.start())
        tag = xml[start : xml.find(b">", start)]
        calculated_blank = b't="str"' in tag and not match[0].endswith(b"</f></c>")
        if (address := _ADDRESS.search(tag)) and not calculated_blank:
            yield int(address[2]) - 1, _column_number(address[1]) - 1


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: number * 26 + letter - ord("@"), letters, 0)
