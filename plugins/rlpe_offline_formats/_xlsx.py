"""What calamine does not tell about an .xlsx sheet: its size, and which formulas have no result."""

import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from xml.etree import ElementTree

from rlpe_offline import DataError

MAX_CELLS = 100_000_000
MAX_UNPACKED_BYTES = 4 << 30

_EXTENT = re.compile(rb'<dimension ref="(?:[A-Z]+\d+:)?([A-Z]+)(\d+)"')
_ADDRESS = re.compile(rb' r="([A-Z]+)(\d+)"')
_FILLED = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_FORMULA = rb"<f(?: [^>]*/>|(?: [^>]*)?>[^<]*</f>)(?:<v ?/>|<v>%s</v>)?</c>"


def check_size(source: str) -> None:
    with zipfile.ZipFile(source) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise DataError(f"It unpacks to more than {MAX_UNPACKED_BYTES >> 30} GB. Save the log as CSV.")


def uncalculated(source: str, sheet: str) -> list[tuple[int, int]]:
    """The row and column, from 0, of each formula that would be read as a blank or a false 0."""
    with zipfile.ZipFile(source) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return []
        workbook = archive.read("xl/workbook.xml")
        xml = archive.read(_part_of(sheet, workbook, archive.read("xl/_rels/workbook.xml.rels")))
    _check_extent(xml, sheet)
    # XlsxWriter stores 0 for each formula, and asks Excel to work them out on opening.
    placeholder = b"0?" if b'fullCalcOnLoad="1"' in workbook else b""
    return list(_cells_at(re.compile(_FORMULA % placeholder), xml))


def _part_of(sheet: str, workbook: bytes, relations: bytes) -> str:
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
