"""Finds the header of delimited text: the line that names the most columns in use."""

import csv
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rlpe_offline import DataError
from rlpe_offline_formats.csv.rows import LONGEST_ROW, too_long

HEADER_WITHIN_LINES = 100
_BEYOND_DOUBT = 7  # the merit of a full first line that names two columns in use


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    lines: int  # before the first row
    width: int  # the cells that a row may have: more than `names` if rows end with a separator


def dialect(separator: str, quote: str) -> dict[str, Any]:
    quoting = {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}
    return {"delimiter": separator, "skipinitialspace": separator != " ", **quoting}


def find_header(
    path: str,
    separators: str,
    quote: str,
    comment: str | None,
    wanted: Callable[[Sequence[str]], int],
    given: Sequence[str] | None,
) -> Header:
    lines = _first_lines(path, comment)

    def cells(line: str, separator: str) -> list[str]:
        line = line[: csv.field_size_limit()].strip("\r\n").replace("\r", " ")
        return [cell.strip() for cell in next(csv.reader([line], **dialect(separator, quote)), [])]

    def candidates() -> Iterator[tuple[list[str], str, int]]:
        for number, line in enumerate(lines, start=1):
            for separator in [mark for mark in separators if mark in line] or separators[0]:
                yield cells(line, separator), separator, number

    def merit(candidate: tuple[list[str], str, int]) -> tuple[int, bool, int]:
        names, separator, number = candidate
        filled = sum(map(bool, names))
        # A first line that is as full as the rows below it is no title.
        below = [len(cells(line, separator)) for line in lines[1:4] if line.strip()] if number == 1 else []
        leads = 3 * (filled > 1 and set(below) == {filled})
        letters = wanted([name for name in names if len(name) == 1])  # which cells hold too, so count half
        return 2 * wanted(names) - letters + leads, filled > 1, filled if number == 1 else min(filled, 1)

    if given:
        first = next(line for line in lines if line.strip())
        separator = max(separators, key=lambda mark: len(cells(first, mark)) == len(given))
        names, number = [name.strip() for name in given], 0
    else:
        found = candidates()
        first_line = next(found)
        beyond_doubt = merit(first_line)[0] >= _BEYOND_DOUBT
        names, separator, number = first_line if beyond_doubt else max(chain([first_line], found), key=merit)
    if not any(names):
        raise DataError("The file has no header. Name its columns with -O header=a,b,c.")
    rows = [row for line in lines[number : number + 10] if any(row := cells(line, separator))]
    numbered = (
        line.startswith(f'"{row}"{separator}') for row, line in enumerate(lines[number : number + 3], 1)
    )
    if rows and len(rows[0]) == len(names) + 1 and all(numbered):  # R writes row names, and no name for them
        names = ["", *names]
    trailing = bool(rows) and all(len(row) > len(names) and not any(row[len(names) :]) for row in rows)
    return Header(_distinct(names), separator, number, len(rows[0]) if trailing else len(names))


def _first_lines(path: str, comment: str | None) -> list[str]:
    with Path(path).open(encoding="utf-8-sig", errors="replace", newline="\n") as text:
        lines = []
        for line in islice(iter(lambda: text.readline(LONGEST_ROW), ""), HEADER_WITHIN_LINES):
            if len(line) == LONGEST_ROW:
                raise too_long()
            lines.append("" if comment and line.startswith(comment) else line)
    if not any(line.strip() for line in lines):
        raise DataError("The file is empty.")
    return lines


def _distinct(names: list[str]) -> list[str]:
    """Blank names are filled in. A repeated one gets a space more, and so stays a rival of the first."""
    seen: Counter[str] = Counter()
    result = []
    for position, written in enumerate(names, start=1):
        name = written or f"column_{position}"
        result.append(name + " " * seen[name])
        seen[name] += 1
    return result
