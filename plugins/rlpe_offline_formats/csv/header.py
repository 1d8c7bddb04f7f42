"""Works out from its first lines how delimited text is laid out: the separator, the header, R's habits."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from rlpe_offline import DataError
from rlpe_offline_formats.csv.rows import LONGEST_ROW, long_row_error
from rlpe_offline_formats.shared.choice import HEADER_WITHIN_ROWS, Wanted, find_header

SEPARATORS = ",;\t|"
ALIGNED = "spaces"  # the separator of text whose cells are parted by any number of spaces
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
_RULE = re.compile(r"[-=]{2}[-=+| ]+")
_SAMPLED_ROWS = 10

Rows = list[list[str]]


@dataclass(frozen=True)
class Layout:
    """How to read one file."""

    names: list[str]
    header: list[str]  # the names as the file or the user wrote them; empty if neither did
    separator: str
    skipped_lines: int  # before the first row
    width: int  # the cells that a row may have: more than `names` if rows end with a separator
    quotes_labels: bool  # as R does, so that NA without quotation marks is no label


def dialect(separator: str, quote: str) -> dict[str, Any]:
    """The settings of Python's `csv` module for this separator."""
    quoting = {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}
    return {
        "delimiter": " " if separator == ALIGNED else separator,
        "skipinitialspace": separator != " ",
        **quoting,
    }


def find_layout(
    path: str,
    separator: str | None,
    quote: str,
    comment: str | None,
    wanted: Wanted,
    given: Sequence[str] | None,
) -> Layout:
    """Find the layout, as far as the user has not given the separator and the names."""
    lines = _first_lines(path, comment)
    separator = separator or _guess_separator(lines, quote, wanted, given)
    rows = _split(lines, separator, quote)
    if given:
        header, skipped = [name.strip() for name in given], 0
    else:
        _, number = find_header(rows, wanted)
        header, skipped = ([], 0) if _lacks_header(rows, rows[number], wanted) else (rows[number], number + 1)
    if skipped and len(header) > 1 and _RULE.fullmatch("".join(lines[skipped : skipped + 1]).strip()):
        skipped += 1  # a rule under the header
    body = [row for row in rows[skipped:] if any(row)][:_SAMPLED_ROWS]
    if not (any(header) or (body and not header)):
        raise DataError("The file has no header. Name its columns with -O header=a,b,c.")
    names = header or [""] * len(body[0])
    quoted = quote == '"' and _quotes_labels(lines[max(skipped - 1, 0) :])
    if quoted and skipped and _has_row_names(lines[skipped:], body, len(names)):
        names = ["", *names]
    trailing = bool(body) and all(len(row) > len(names) and not any(row[len(names) :]) for row in body)
    return Layout(
        _column_names(names), header, separator, skipped, len(body[0] if trailing else names), quoted
    )


def _first_lines(path: str, comment: str | None) -> list[str]:
    with Path(path).open(encoding="utf-8-sig", errors="replace", newline="\n") as text:
        lines = []
        for line in islice(iter(lambda: text.readline(LONGEST_ROW), ""), HEADER_WITHIN_ROWS):
            if len(line) == LONGEST_ROW:
                raise long_row_error()
            lines.append("" if comment and line.startswith(comment) else line[: csv.field_size_limit()])
    if not any(line.strip() for line in lines):
        raise DataError("The file is empty.")
    return lines


def _split(lines: list[str], separator: str, quote: str) -> Rows:
    """Each line's cells. Lines are split one by one, since a title may leave a quotation mark open."""
    style = dialect(separator, quote)
    texts = (line.strip(None if separator == ALIGNED else "\r\n").replace("\r", " ") for line in lines)
    return [[cell.strip() for cell in next(csv.reader([text], **style), [])] for text in texts]


def _guess_separator(lines: list[str], quote: str, wanted: Wanted, given: Sequence[str] | None) -> str:
    """The separator that gives the best header. Titles and labels hold spaces too, so those come last."""
    if given:
        filled = [line for line in lines if line.strip()]
        widths = {mark: list(map(len, _split(filled, mark, quote))) for mark in (*SEPARATORS, ALIGNED)}
        return max(widths, key=lambda mark: widths[mark].count(len(given)))
    text = "".join(lines)
    splits = {mark: _split(lines, mark, quote) for mark in SEPARATORS if mark in text or mark == ","}
    headers = {mark: find_header(rows, wanted) for mark, rows in splits.items()}
    best = max(headers, key=lambda mark: (headers[mark][0], -headers[mark][1]))
    names = splits[best][headers[best][1]]
    if wanted(names):
        return best
    rows = _split(lines, ALIGNED, quote)
    words = rows[find_header(rows, wanted)[1]]
    usual_width = Counter(len(row) for row in rows[1:] or rows if row).most_common(1)
    is_table = len(words) > 1 and any(width - len(words) in (0, 1) for width, _ in usual_width)
    return (
        ALIGNED if is_table and (len(names) == 1 or (wanted(words) and best not in "".join(words))) else best
    )


def _lacks_header(rows: Rows, best: list[str], wanted: Wanted) -> bool:
    """Whether the first row is data: it has numbers where the next rows do, and no row names the columns."""
    first, *others = [row for row in rows if any(row)][:_SAMPLED_ROWS] or [[]]
    patterns = {tuple(bool(_NUMBER.fullmatch(cell)) for cell in row) for row in (first, *others)}
    if not others or len(patterns) > 1 or not any(patterns.pop()):
        return False
    if wanted(_column_names([""] * len(first))) > wanted(_column_names(best)):
        return True
    counts = [int(cell) if cell.isdecimal() and len(cell) < 9 else None for cell in first]
    gaps = {b - a for a, b in pairwise(counts) if a is not None and b is not None}
    counts_up = len(gaps) == 1 and gaps.pop() > 0  # as the years or weeks of a wide table do
    return not (counts_up or wanted([name for name in best if len(name) > 1 or name.isdecimal()]))


def _quotes_labels(lines: list[str]) -> bool:
    """Whether the first line and some cell below it are quoted, and no word is bare but R's own."""
    bare = re.sub(r'"[^"]*("|$)', " ", "".join(lines))
    words = set(re.findall(r"\b[^\W\d]\w*", bare)) - {"NA", "NaN", "Inf", "TRUE", "FALSE"}
    return not words and '"' in lines[0] and any('"' in line for line in lines[1:])


def _has_row_names(lines: list[str], rows: Rows, named: int) -> bool:
    """R's `write.table` starts each row with a quoted name of its own, which has no cell in the header."""
    is_wider = all(len(row) == named + 1 for row in rows) and any(row[-1] for row in rows)
    is_quoted = all(line.startswith('"') for line in lines[: len(rows)] if line.strip())
    return is_wider and is_quoted and len({row[0] for row in rows}) == len(rows)


def _column_names(header: list[str]) -> list[str]:
    """Blank names are filled in. A repeated one gets a space more, and so stays a rival of the first."""
    seen: Counter[str] = Counter()
    names = []
    for position, written in enumerate(header, start=1):
        name = written or f"column_{position}"
        names.append(name + " " * seen[name])
        seen[name] += 1
    return names
