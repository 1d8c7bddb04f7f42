"""Counts the cells of each row of delimited text. polars passes over extra ones without a word."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path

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


@dataclass
class Survey:
    """Rows are numbered from 1."""

    rows: int = 0
    too_long: list[int] = field(default_factory=list)
    cut: bool = False  # the last row has no line end, and fewer cells than the row before
    first_bytes: set[int] = field(default_factory=set)  # with which rows begin
    commas: bool = False  # some cell holds one
    quoted: bool = False  # some cell is

    def then(self, later: "Survey") -> "Survey":
        too_long = self.too_long + [self.rows + row for row in later.too_long]
        first_bytes, commas = self.first_bytes | later.first_bytes, self.commas or later.commas
        return Survey(
            self.rows + later.rows, too_long, later.cut, first_bytes, commas, self.quoted or later.quoted
        )


def survey(path: str, skip_lines: int, separator: str, quote: str, width: int) -> Survey:
    """A large file is shared among threads, unless a share would begin within quotation marks."""
    look = partial(_survey_share, path, separator=separator, quote=quote, width=width)
    bounds = _share_bounds(path, skip_lines)
    if len(bounds) > 2:
        with ThreadPoolExecutor() as pool, suppress(DataError, LooseQuotes):
            return reduce(Survey.then, pool.map(look, pairwise(bounds)))
    return look((bounds[0], bounds[-1]))


def _share_bounds(path: str, skip_lines: int) -> list[int]:
    size = Path(path).stat().st_size
    shares = min(pl.thread_pool_size(), size // _SMALLEST_SHARE)
    with Path(path).open("rb") as file:
        bounds = [sum(len(file.readline()) for _ in range(skip_lines))]
        for share in range(1, shares):
            bounds.append(file.seek(size * share // shares) + len(file.readline(LONGEST_ROW)))
    return [*bounds, size]


def _survey_share(path: str, span: tuple[int, int], separator: str, quote: str, width: int) -> Survey:
    found, rest, last_cells = Survey(), b"", width
    with Path(path).open("rb") as file:
        file.seek(span[0])
        while block := file.read(min(max(_BLOCK, len(rest)), max(0, span[1] - file.tell()))):
            block = rest + block + (b"" if block.endswith(b"\n") else file.readline(LONGEST_ROW))
            ended = block.endswith(b"\n")
            cells = _cells_in_rows(block if ended else block + b"\n", separator, quote, found)
            rest = block if cells is None else b""
            if len(block) >= LONGEST_ROW and (cells is None or not ended):
                raise too_long()
            if cells is not None:
                found.too_long += (np.flatnonzero(cells > width) + found.rows + 1).tolist()
                found.rows += len(cells)
                found.cut = not ended and cells[-1] < width <= (cells[-2] if len(cells) > 1 else last_cells)
                last_cells = cells[-1]
    if rest:
        raise open_quote()
    return found


def _cells_in_rows(block: bytes, separator: str, quote: str, found: Survey) -> NDArray[np.int64] | None:
    """None if the block ends within quotation marks. Notes in `found` what else it sees."""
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
    ends = _places(is_end)
    found.first_bytes.update([block[0]], np.flatnonzero(np.bincount(text[1:].take(ends[:-1]))).tolist())
    return np.diff(_count_before(is_separator, ends), prepend=0) + 1


def _places(marks: NDArray[np.bool_]) -> NDArray[np.intp]:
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


def too_long() -> DataError:
    return DataError(f"A row is longer than {LONGEST_ROW >> 20} MB. Is a quotation mark left open?")


def open_quote() -> DataError:
    return DataError(
        "A quotation mark is left open. If the file is cut, get a fresh copy; "
        "if its quotation marks are plain text, pass -O quote=."
    )
