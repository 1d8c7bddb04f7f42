"""Divides a long text file into blocks of whole rows, which the survey has found."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from rlpe_offline_formats.csv.rows import Boundary


@dataclass(frozen=True)
class TextBlocks:
    """The hint `blocks`. `scan` is polars' own, with the file's settings."""

    scan: Callable[..., pl.LazyFrame]
    path: str
    skipped_lines: int
    boundaries: Sequence[Boundary]

    def __call__(self, rows: int) -> Iterator[tuple[int, Callable[[], pl.LazyFrame]]]:
        start = self.boundaries[0]
        for stop in self.boundaries[1:]:
            if stop.rows - start.rows >= rows or stop == self.boundaries[-1]:
                yield stop.rows - start.rows, partial(self._scan_between, start, stop)
                start = stop

    def _scan_between(self, start: Boundary, stop: Boundary) -> pl.LazyFrame:
        # With the line end before it, since polars takes a file's first bytes for a mark or for compression.
        before = min(start.byte, 1)
        with Path(self.path).open("rb") as file:
            file.seek(start.byte - before)
            text = file.read(stop.byte - start.byte + before)
        return self.scan(text, skip_lines=before, row_index_offset=self.skipped_lines + 1 + start.rows)
