"""Interleaved logs: scatter rows into buckets by episode, so that each bucket can be counted alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.counting.batches import gathered, id_hashes, joined, paired, progress, reported
from rlpe_offline.counting.totalling import total
from rlpe_offline.counting.workers import mapped
from rlpe_offline.errors import DataError
from rlpe_offline.parsing.rows import Batch
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.pairing import Steps
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.vocabulary import Vocabularies, as_text, coded, vocabularies_for

BUCKETS = 256
_HELD_SHARE = 4  # of the memory allowed, rows may take one part in this many before they are written out


@dataclass(frozen=True)
class Piece:
    """Some rows of every bucket: in memory sorted by bucket, or in a folder with a file for each."""

    rows: pl.DataFrame | Path
    sizes: NDArray[np.int64]

    def only(self, buckets: range) -> list[pl.DataFrame | Path]:
        if isinstance(self.rows, Path):
            return [self.rows / f"{bucket}.parquet" for bucket in buckets if self.sizes[bucket]]
        return [self.rows.slice(int(self.sizes[: buckets.start].sum()), int(self.sizes[buckets].sum()))]


@dataclass
class Scattered:
    empty: pl.DataFrame  # the columns, without a row
    pieces: list[Piece] = field(default_factory=list)  # in file order
    account: Account = field(default_factory=Account)


def by_bucket(batch: Batch, rules: Rules, vocabularies: Vocabularies) -> tuple[Batch, NDArray[np.int64]]:
    bucket = (id_hashes(batch, rules).to_numpy() >> 56).astype(np.uint8)
    rows = coded(batch.rows, vocabularies).rechunk()[np.argsort(bucket, kind="stable")]
    return replace(batch, rows=rows), np.bincount(bucket, minlength=BUCKETS)


def scatter(
    batches: Iterable[Batch], rules: Rules, memory: int, scratch: Callable[[], Path], *, on_disk: bool = False
) -> Scattered:
    result, size = Scattered(pl.DataFrame()), 0
    held: list[Piece] = []
    vocabularies = vocabularies_for([] if on_disk else rules.ids)
    sort = partial(by_bucket, rules=rules, vocabularies=vocabularies)
    for batch, sizes in mapped(sort, reported(batches, "Sorting by episode")):
        result.empty = as_text(batch.rows.clear())
        result.account.add(Account(batch.tally, rejects=batch.rejects))
        held.append(Piece(batch.rows, sizes))
        size += _bytes_held(batch.rows)
        if size > memory // _HELD_SHARE:
            vocabularies.clear()  # they would grow with the log
            result.pieces.append(_written(held, scratch()))
            held, size = [], 0
    result.pieces += [_written(held, scratch())] if held and (on_disk or result.pieces) else held
    return result


def _bytes_held(rows: pl.DataFrame) -> int:
    """polars' estimate leaves out the 16 bytes that each text cell takes."""
    return int(rows.estimated_size()) + 16 * rows.height * rows.dtypes.count(pl.String())


def _written(pieces: list[Piece], folder: Path) -> Piece:
    written = Piece(folder, np.sum([piece.sizes for piece in pieces], axis=0))

    def write(bucket: int) -> None:
        parts = [part for piece in pieces for part in piece.only(range(bucket, bucket + 1))]
        rows = _read([as_text(part) for part in parts if isinstance(part, pl.DataFrame)])
        rows.rechunk().write_parquet(folder / f"{bucket}.parquet", compression="lz4", statistics=False)

    try:
        list(mapped(write, np.flatnonzero(written.sizes).tolist()))
    except (OSError, pl.exceptions.PolarsError) as error:
        raise DataError(
            f"Could not write scratch files: {error}. Name a roomier folder with --scratch."
        ) from error
    return written


def _read(parts: Sequence[pl.DataFrame | Path]) -> pl.DataFrame:
    frames = (pl.read_parquet(part, glob=False) if isinstance(part, Path) else part for part in parts)
    return joined([Batch(frame) for frame in frames]).rows


def bucket_loads(scattered: Scattered, batch_rows: int) -> Iterator[list[pl.DataFrame | Path]]:
    """The rows of neighbouring buckets, about a batch at a time."""
    rows = sum(int(piece.sizes.sum()) for piece in scattered.pieces)
    step = max(1, min(BUCKETS, BUCKETS * batch_rows // max(rows, 1)))
    for start in range(0, BUCKETS, step):
        progress.info("Counting: %d%%", 100 * start // BUCKETS)
        buckets = range(start, min(start + step, BUCKETS))
        yield [part for piece in scattered.pieces for part in piece.only(buckets)] or [scattered.empty]


def pair_load(parts: list[pl.DataFrame | Path], rules: Rules) -> Steps:
    return paired(Batch(_read(parts)), rules, mixed=True)[0]


def with_account(loads: Iterable[Steps], scattered: Scattered) -> Steps:
    steps = total(loads)
    steps.account.add(scattered.account)
    return steps


def count_by_buckets(
    batches: Iterable[Batch], rules: Rules, batch_rows: int, memory: int, scratch: Callable[[], Path]
) -> Steps:
    scattered = scatter(gathered(batches, batch_rows // 2), rules, memory, scratch)
    return with_account(
        mapped(partial(pair_load, rules=rules), bucket_loads(scattered, batch_rows)), scattered
    )
