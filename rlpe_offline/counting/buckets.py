"""Counts an interleaved log: rows are scattered into buckets by episode, and each bucket is counted alone."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.counting.batches import map_in_threads, progress, read_batches, report_progress
from rlpe_offline.counting.counter import StepCounter
from rlpe_offline.counting.partial import PartialCounts
from rlpe_offline.counting.sample import rank_ids
from rlpe_offline.errors import DataError
from rlpe_offline.parsing.columns import ROW
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.parsing.rows import Batch
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.transitions import Steps, make_steps

BUCKETS = 256
HELD_SHARE = 4  # of the memory allowed, rows may take one part in this many before they are written out
_WRITES_A_SHARE = 2


@dataclass(frozen=True)
class Piece:
    """Some rows of every bucket: in memory, sorted by bucket; or in a folder with a file for each."""

    rows: pl.DataFrame | Path
    sizes: NDArray[np.int64]  # of each bucket

    def only(self, buckets: range) -> list[pl.DataFrame | Path]:
        """The rows of these buckets, or the files that hold them."""
        if isinstance(self.rows, Path):
            return [self.rows / f"{bucket}.arrow" for bucket in buckets if self.sizes[bucket]]
        return [self.rows.slice(int(self.sizes[: buckets.start].sum()), int(self.sizes[buckets].sum()))]


@dataclass
class Buckets:
    """A log's rows by bucket. They are held in their narrowest types, and `empty` has the real ones."""

    empty: pl.DataFrame = field(default_factory=pl.DataFrame)
    pieces: list[Piece] = field(default_factory=list)  # in the order of the files
    account: Account = field(default_factory=Account)

    def add(self, other: "Buckets") -> None:
        if self.empty.schema != other.empty.schema:
            self.empty = pl.concat([self.empty, other.empty], how="diagonal_relaxed")
        self.pieces += other.pieces
        self.account.add(other.account)

    def loads(self, batch_rows: int) -> Iterator[list[pl.DataFrame | Path]]:
        """The rows of neighbouring buckets, about a batch at a time."""
        rows = sum(int(piece.sizes.sum()) for piece in self.pieces)
        step = max(1, min(BUCKETS, BUCKETS * batch_rows // max(rows, 1)))
        for start in range(0, BUCKETS, step):
            progress.info("Counting: %d%%", 100 * start // BUCKETS)
            buckets = range(start, min(start + step, BUCKETS))
            yield [part for piece in self.pieces for part in piece.only(buckets)]

    def with_account(self, counts: PartialCounts) -> PartialCounts:
        """The counts of all the loads, with the account of reading them."""
        counts.account.add(self.account)
        return counts


def count_by_buckets(plan: ReadPlan, rules: Rules, scratch: Callable[[], Path]) -> PartialCounts:
    """Count a log whose rows may be in any order."""
    buckets = scatter(read_batches(plan), rules, plan.options.resources.memory, scratch)
    counter = StepCounter(rules)

    def prepare(parts: list[pl.DataFrame | Path]) -> PartialCounts:
        return counter.prepare(load_steps(parts, buckets.empty, rules))

    return buckets.with_account(counter.add_up(map_in_threads(prepare, buckets.loads(plan.batch_rows))))


def scatter(
    batches: Iterable[Batch], rules: Rules, memory: int, scratch: Callable[[], Path], *, on_disk: bool = False
) -> Buckets:
    """Sort each batch by bucket. The first stay in their share of the memory, and the rest go to files."""
    buckets, size, room = Buckets(), 0, 0 if on_disk else memory // HELD_SHARE
    held: list[Piece] = []
    sort = partial(_sort_by_bucket, rules=rules)
    for sorted_batch in map_in_threads(sort, report_progress(batches, "Sorting by episode")):
        buckets.add(replace(sorted_batch, pieces=[]))
        held += sorted_batch.pieces
        size += _bytes_held(held[-1].rows)
        if size <= room:
            buckets.pieces.append(held.pop())
            room, size = room - size, 0
        elif size > memory // HELD_SHARE // _WRITES_A_SHARE:
            buckets.pieces.append(_write(held, scratch()))
            held, size, room = [], 0, 0
    buckets.pieces += [_write(held, scratch())] if held and on_disk else held
    return buckets


def load_steps(parts: list[pl.DataFrame | Path], empty: pl.DataFrame, rules: Rules) -> Steps:
    """Make the steps of some whole buckets."""
    rows = _stack(parts).select(_widen(column) for column in empty) if parts else empty
    return make_steps(Batch(rows), rules, interleaved=True)


def _sort_by_bucket(batch: Batch, rules: Rules) -> Buckets:
    # By the highest bits, so that the first buckets fill the sample and the others need offer it nothing.
    bucket = (rank_ids(batch.rows[rules.ids or [ROW]]).to_numpy() >> 56).astype(np.uint8)
    rows = pl.DataFrame([_narrow(column) for column in batch.rows]).rechunk()
    rows = pl.DataFrame([_compact(column) for column in rows[np.argsort(bucket, kind="stable")]])
    piece = Piece(rows, np.bincount(bucket, minlength=BUCKETS))
    return Buckets(batch.rows.clear(), [piece], Account(batch.tally, rejects=batch.rejects))


def _narrow(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Categorical):
        column = column.to_physical()
    elif not column.dtype.is_signed_integer():
        return column
    extremes = pl.Series([column.min(), column.max()], dtype=column.dtype)
    return column.cast(extremes.shrink_dtype().dtype, wrap_numerical=True)  # all fit, so no check is needed


def _compact(column: pl.Series) -> pl.Series:
    """Copy the letters that text cells point to into the cells' own order, in which they are read sooner."""
    if column.dtype != pl.String:
        return column
    return pl.Series(column.name, column.to_arrow(compat_level=pl.CompatLevel.oldest()))


def _widen(like: pl.Series) -> pl.Expr:
    if isinstance(like.dtype, pl.Categorical):
        return pl.col(like.name).cast(pl.UInt32).cat.to(like.dtype)
    return pl.col(like.name).cast(like.dtype)


def _bytes_held(rows: pl.DataFrame | Path) -> int:
    """polars' estimate leaves out the 16 bytes that each text cell takes."""
    assert isinstance(rows, pl.DataFrame)
    return int(rows.estimated_size()) + 16 * rows.height * rows.dtypes.count(pl.String())


def _write(pieces: list[Piece], folder: Path) -> Piece:
    written = Piece(folder, np.sum([piece.sizes for piece in pieces], axis=0))

    def write(bucket: int) -> None:
        rows = _stack([part for piece in pieces for part in piece.only(range(bucket, bucket + 1))])
        rows.write_ipc(folder / f"{bucket}.arrow", compression="uncompressed")

    try:
        list(map_in_threads(write, np.flatnonzero(written.sizes).tolist()))
    except (OSError, pl.exceptions.PolarsError) as error:
        raise DataError(
            f"Could not write scratch files: {error}. Name a roomier folder with --scratch."
        ) from error
    return written


def _stack(parts: list[pl.DataFrame | Path]) -> pl.DataFrame:
    frames = (pl.read_ipc(part.read_bytes()) if isinstance(part, Path) else part for part in parts)
    return pl.concat(frames, how="vertical_relaxed", rechunk=True)
