"""Counts the cells of each row of delimited text. polars passes over extra ones without a word."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline import DataError

LONGEST_ROW = 16 * 2**20
_BLOCK = 2**21
_SMALLEST_SHARE = 2**25
_NEWLINE = ord("\n")


class LooseQuotes(Exception):
    """A quotation mark opens within a cell, which polars does not read as people mean it."""


@dataclass(frozen=True)
class RowShape:
    """What to hold each row against."""

    separator: str
    quote: str
    width: int
    is_exact: bool  # a row with fewer cells is at fault too
    odd_starts: frozenset[bytes]  # how a row begins if it may be blank, or the header again


class Boundary(NamedTuple):
    """A place between two rows."""

    byte: int
    rows: int  # before it


@dataclass
class Survey:
    """What one pass over the bytes has found. Rows are numbered from 1."""

    boundaries: list[Boundary]  # of the blocks that were read, from before the first row to after the last
    rows: int = 0
    too_long: list[int] = field(default_factory=list)
    too_short: list[int] = field(default_factory=list)
    cut: bool = False  # the last row has no line end, and fewer cells than the row before
    odd_starts: set[bytes] = field(default_factory=set)  # those that some row has
    commas: bool = False  # some cell holds a comma
    quoted: bool = False  # some cell is quoted

    def join(self, later: "Survey") -> "Survey":
        """The survey of these rows and those that follow them."""
        return Survey(
            boundaries=self.boundaries
            + [Boundary(at, self.rows + rows) for at, rows in later.boundaries[1:]],
            rows=self.rows + later.rows,
            too_long=self.too_long + [self.rows + row for row in later.too_long],
            too_short=self.too_short + [self.rows + row for row in later.too_short],
            cut=later.cut,
            odd_starts=self.odd_starts | later.odd_starts,
            commas=self.commas or later.commas,
            quoted=self.quoted or later.quoted,
        )


def survey_rows(path: str, skip_lines: int, shape: RowShape) -> Survey:
    """Survey a file, in threads if it is large and no thread would begin within quotation marks."""
    look = partial(_survey_share, path, shape)
    bounds = _share_bounds(path, skip_lines)
    if len(bounds) > 2:
        with ThreadPoolExecutor() as pool, suppress(DataError, LooseQuotes):
            return reduce(Survey.join, pool.map(look, pairwise(bounds)))
    return look((bounds[0], bounds[-1]))


def _share_bounds(path: str, skip_lines: int) -> list[int]:
    size = Path(path).stat().st_size
    shares = min(pl.thread_pool_size(), size // _SMALLEST_SHARE)
    with Path(path).open("rb") as file:
        bounds = [sum(len(file.readline()) for _ in range(skip_lines))]
        for share in range(1, shares):
            bounds.append(file.seek(size * share // shares) + len(file.readline(LONGEST_ROW)))
    return [*bounds, size]


def _survey_share(path: str, shape: RowShape, span: tuple[int, int]) -> Survey:
    width = shape.width
    found, rest, last_cells = Survey([Boundary(span[0], 0)]), b"", width
    with Path(path).open("rb") as file:
        file.seek(span[0])
        while block := _read_lines(file, max(_BLOCK, len(rest)), span[1]):
            block = rest + block
            ended = block.endswith(b"\n")
            cells = _cells_in_rows(block if ended else block + b"\n", shape, found)
            rest = block if cells is None else b""
            if len(block) >= LONGEST_ROW and (cells is None or not ended):
                raise long_row_error()
            if cells is not None:
                if shape.is_exact:
                    found.too_short += (np.flatnonzero(cells < width) + found.rows + 1).tolist()
                found.too_long += (np.flatnonzero(cells > width) + found.rows + 1).tolist()
                found.rows += len(cells)
                found.boundaries.append(Boundary(file.tell(), found.rows))
                found.cut = not ended and cells[-1] < width <= (cells[-2] if len(cells) > 1 else last_cells)
                last_cells = cells[-1]
    if rest:
        raise open_quote_error()
    return found


def _read_lines(file: BinaryIO, size: int, stop: int) -> bytes:
    """Read about `size` bytes, up to the end of a line. Finding that first spares a copy of them."""
    start = file.tell()
    end = min(stop, file.seek(start + size) + len(file.readline(LONGEST_ROW)))
    file.seek(start)
    return file.read(max(0, end - start))


def _cells_in_rows(block: bytes, shape: RowShape, found: Survey) -> NDArray[np.int64] | None:
    """Count each row's cells; None if the block ends within quotation marks. Notes the rest in `found`."""
    separator, quote = shape.separator, shape.quote
    text = np.frombuffer(block, np.uint8)
    is_end, is_separator = text == _NEWLINE, text == ord(separator)
    if quote and quote.encode() in block:
        is_quote, found.quoted = text == ord(quote), True
        inside = np.bitwise_xor.accumulate(is_quote.view(np.uint8)).view(bool)
        if ((is_quote & inside)[1:] & ~(is_separator | is_end | is_quote)[:-1]).any():
            raise LooseQuotes
        if inside[-1]:
            return None
        found.commas = found.commas or (separator == "," and bool((is_separator & inside).any()))
        is_end, is_separator = is_end & ~inside, is_separator & ~inside
    found.commas = found.commas or (separator != "," and b"," in block)
    ends = _find_marks(is_end)
    found.odd_starts |= _starts_in(block, ends, shape.odd_starts - found.odd_starts)
    separators = _count_before(is_separator, ends)
    cells = separators + 1
    cells[1:] -= separators[:-1]
    return cells


def _starts_in(block: bytes, ends: NDArray[np.intp], starts: frozenset[bytes]) -> set[bytes]:
    """Those of `starts` with which some row begins. Mostly the rows' first bytes rule them all out."""
    text = np.frombuffer(block, np.uint8)
    first_bytes = text[1:].take(ends[:-1]).tobytes()

    def begins_later_row(start: bytes) -> bool:
        rows = ends[: np.searchsorted(ends, len(text) - len(start))]
        for offset in range(len(start), 0, -1):
            rows = rows[text[offset:].take(rows) == start[offset - 1]]
        return bool(len(rows))

    return {s for s in starts if block.startswith(s) or (s[:1] in first_bytes and begins_later_row(s))}


def _find_marks(marks: NDArray[np.bool_]) -> NDArray[np.intp]:
    """`flatnonzero`, eight marks at a time where no two are that close."""
    bits = np.packbits(marks, bitorder="little")
    places = np.flatnonzero(bits != 0)
    marked = bits.take(places)
    below = marked - 1
    if (marked & below).any():
        return np.flatnonzero(marks)
    places <<= 3
    places += np.bitwise_count(below)
    return places


def _count_before(marks: NDArray[np.bool_], places: NDArray[np.intp]) -> NDArray[np.int64]:
    """`cumsum(marks)` just before each place, 64 marks at a time."""
    bits = np.packbits(marks, bitorder="little")
    words = np.append(bits, np.zeros(-len(bits) % 8, np.uint8)).view("<u8")
    through = np.cumsum(np.bitwise_count(words), dtype=np.int64)
    word = places >> 6
    later = np.bitwise_count(words.take(word) >> (places & 63).view(np.uint64))
    before: NDArray[np.int64] = through.take(word) - later
    return before


def long_row_error() -> DataError:
    return DataError(f"A row is longer than {LONGEST_ROW >> 20} MB. Is a quotation mark left open?")


def open_quote_error() -> DataError:
    return DataError(
        "A quotation mark is left open. If the file is cut, get a fresh copy; "
        "if its quotation marks are plain text, pass -O quote=."
    )
