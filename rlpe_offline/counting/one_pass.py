"""Counts a log in one pass, on the bet that each episode's rows lie close together. The bet is checked."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.counting.batches import join_batches, map_in_threads, read_batches, rebatch, report_progress
from rlpe_offline.counting.counter import StepCounter
from rlpe_offline.counting.partial import PartialCounts
from rlpe_offline.counting.sample import rank_episodes
from rlpe_offline.errors import DataError
from rlpe_offline.parsing.layouts import FIRST
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.parsing.rows import Batch
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.codes import differs
from rlpe_offline.steps.episodes import code_states, split_episodes
from rlpe_offline.steps.order import hash_ids, sort_into_episodes
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.transitions import Steps, make_steps

T = TypeVar("T")

_TAIL_ROWS = 4096
_LOOK_AHEAD = 4  # an episode may pause for this part of a batch
_BYTES_A_HASH = 24  # with the room to sort it
_RANGES = np.arange(1, 16, dtype=np.uint64) << 60  # hashes are compared range by range, to need little room


class Interleaved(Exception):
    """An episode may have rows in two batches."""


def count_in_one_pass(plan: ReadPlan, rules: Rules, *, overlapping: bool) -> PartialCounts:
    """Count the log as it lies. Raises `Interleaved` if an episode comes back.

    `overlapping` says that several episodes are under way at once, as sessions are in a log sorted by time.
    """
    counts = _count(batches_of_episodes(plan, rules, overlapping=overlapping), plan, rules, overlapping)
    if counts.account.tally["out_of_order"]:
        return _count([sorted_by_time(plan, rules)], plan, rules, overlapping=False)
    return counts


def _count(batches: Iterable[Batch], plan: ReadPlan, rules: Rules, overlapping: bool) -> PartialCounts:
    counter = StepCounter(rules)
    return counter.add_up(map_steps(counter.prepare, batches, plan, rules, overlapping=overlapping))


def map_steps(
    use: Callable[[Steps, pl.Series], T],
    batches: Iterable[Batch],
    plan: ReadPlan,
    rules: Rules,
    *,
    overlapping: bool,
) -> Iterator[T]:
    """Pass each batch's steps, and its episodes' ranks, to `use`. Raises `Interleaved` if one comes back."""
    seen = _SeenIds(most=plan.options.resources.memory // _BYTES_A_HASH)

    def work(batch: Batch) -> tuple[T, pl.DataFrame, pl.Series]:
        steps = make_steps(batch, rules, interleaved=overlapping)
        ranks = rank_episodes(steps.episodes, rules)
        return use(steps, ranks), steps.episodes.select(rules.ids), ranks

    for done, ids, ranks in map_in_threads(work, report_progress(batches, "Counting")):
        if rules.ids and ids.height:
            seen.add(ids, ranks)
        yield done
    seen.check()


def batches_of_episodes(plan: ReadPlan, rules: Rules, *, overlapping: bool) -> Iterator[Batch]:
    """Read the log in batches that hold whole episodes, if each episode's rows lie close together."""
    divide = _hold_back_those_under_way if overlapping else _hold_back_last
    return divide(read_batches(plan), rules, plan.batch_rows)


def _hold_back_last(chunks: Iterable[Batch], rules: Rules, size: int) -> Iterator[Batch]:
    """Make batches of about `size` rows. The last episode of each is held back for the next."""
    if rules.row_is_episode:
        yield from rebatch(chunks, size)
        return
    held: list[Batch] = []
    for chunk in chunks:
        if sum(batch.rows.height for batch in held) >= size and (cut := _last_beginning(held, rules)):
            rows = held[-1].rows
            yield _in_one_piece([*held[:-1], replace(held[-1], rows=rows[:cut])])
            held = [Batch(rows[cut:])]
        held.append(chunk)
    yield _in_one_piece(held)


def _hold_back_those_under_way(chunks: Iterable[Batch], rules: Rules, size: int) -> Iterator[Batch]:
    """Make batches of about `size` rows. An episode with a row in the chunk that follows is held back."""
    held: list[Batch] = []
    for chunk in chunks:
        if sum(batch.rows.height for batch in held) >= size:
            over, going_on = _part_from_those_under_way(held, chunk.rows.head(size // _LOOK_AHEAD), rules)
            held = [going_on]
            yield over
        held.append(chunk)
    yield _in_one_piece(held)


def _part_from_those_under_way(held: list[Batch], coming: pl.DataFrame, rules: Rules) -> tuple[Batch, Batch]:
    """The rows of the episodes that have no row among the coming ones, and the rest."""
    batch = join_batches(held)
    ids = batch.rows[rules.ids]
    goes_on = hash_ids(ids).is_in(hash_ids(coming[rules.ids].cast(ids.schema, strict=False)).implode())
    if 2 * goes_on.sum() > len(goes_on):
        raise Interleaved
    first = goes_on.arg_max() or 0  # as a rule near the end, so that few rows are filtered
    late, goes_on = batch.rows[first:].rechunk(), goes_on[first:]
    over = _in_one_piece([replace(batch, rows=batch.rows[:first]), Batch(late.filter(~goes_on))])
    return over, Batch(late.filter(goes_on))


def _in_one_piece(batches: list[Batch]) -> Batch:
    """Join batches by a copy. The rules would make one anyway, but could not then let the pieces go."""
    batch = join_batches(batches)
    return replace(batch, rows=batch.rows.rechunk())


def _last_beginning(held: list[Batch], rules: Rules) -> int:
    """Where the last episode begins within the last of these batches, or 0."""
    rows = held[-1].rows
    if rules.ids:
        views = [(rows.tail(_TAIL_ROWS), rules), (rows, rules)]
    else:  # a step limit counts from an episode's beginning, which only the whole of `held` is known to be
        unlimited = replace(rules, endings=replace(rules.endings, step_limit=None))
        views = [(rows.tail(_TAIL_ROWS), unlimited), (rows, unlimited)]
        views += [(join_batches(held).rows, rules)] if rules.endings.step_limit else []
    for view, applied in views:
        starts = _beginnings(view, applied).arg_true()
        if len(starts) > 1:
            return max(0, rows.height - view.height + int(starts[-1]))
    return 0


def _beginnings(rows: pl.DataFrame, rules: Rules) -> pl.Series:
    if rules.ids:
        return rows.select(differs(rules.ids)).to_series()
    rows, _ = code_states(sort_into_episodes(rows, rules, Account()), rules)
    return split_episodes(rows, rules, Account())[FIRST]


def sorted_by_time(plan: ReadPlan, rules: Rules) -> Batch:
    """Sort a log without episode ids, which is possible only if all its rows share one clock."""
    batch = join_batches(list(read_batches(plan)))
    if batch.rows.select(rules.orders).is_duplicated().any():
        raise DataError(
            f"{rules.sources[0]}: The rows are not in order, and without episode ids their order values are "
            "ambiguous. Name the episode with --episode, or keep the rows' own order with --order ''. If "
            "exports overlap, pass --duplicates drop."
        )
    return replace(batch, rows=batch.rows.sort(rules.orders))


@dataclass
class _SeenIds:
    """Notices an id that comes back. Equal hashes only send the log the slower, exact way."""

    most: int
    hashes: list[NDArray[np.uint64]] = field(default_factory=list)  # of each batch
    highest: Any = None
    ascending: bool = True  # while ids only rise, none can come back
    forgotten: bool = False

    def add(self, ids: pl.DataFrame, hashes: pl.Series) -> None:
        if self.ascending:
            column = ids.to_series()
            lowest: Any = column.min()
            rises = self.highest is None or (type(lowest) is type(self.highest) and lowest > self.highest)
            self.ascending, self.highest = ids.width == 1 and rises, column.max()
        self.hashes.append(hashes.to_numpy(writable=True))
        if sum(map(len, self.hashes)) > self.most:
            self.hashes, self.forgotten = [], True
        if self.forgotten or len(self.hashes).bit_count() == 1:
            self.check()

    def check(self) -> None:
        if self.ascending or (len(self.hashes) == 1 and not self.forgotten):
            return
        if self.forgotten:
            raise Interleaved
        for own in self.hashes:
            if (own[1:] < own[:-1]).any():
                own.sort()
        for pieces in zip(*(np.split(own, own.searchsorted(_RANGES)) for own in self.hashes), strict=True):
            hashes = np.concatenate(pieces)
            hashes.sort()
            if (hashes[1:] == hashes[:-1]).any():
                raise Interleaved
