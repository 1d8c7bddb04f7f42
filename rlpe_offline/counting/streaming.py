"""Counts a log in one pass, on the bet that each episode's rows lie together. The bet is checked."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.counting.batches import gathered, joined, paired, reported
from rlpe_offline.counting.totalling import total
from rlpe_offline.counting.workers import mapped
from rlpe_offline.parsing.rows import Batch
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.arranging import arranged, begins
from rlpe_offline.steps.delimiting import delimited
from rlpe_offline.steps.pairing import Steps
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.walk import walk_of

_TAIL_ROWS = 4096
_RANGES = np.arange(1, 16, dtype=np.uint64) << 60  # hashes are compared range by range, to need little room


class Interleaved(Exception):
    """An episode may have rows in two batches."""


def count_in_one_pass(chunks: Iterable[Batch], rules: Rules, batch_rows: int, memory: int) -> Steps:
    return count_batches(_whole_episodes(chunks, rules, batch_rows), rules, memory)


def count_batches(batches: Iterable[Batch], rules: Rules, memory: int, *, mixed: bool = False) -> Steps:
    """Each batch is taken to hold whole episodes."""
    seen = _SeenIds(most=memory // 24)

    def parts() -> Iterator[Steps]:
        for steps, ids in mapped(partial(paired, rules=rules, mixed=mixed), reported(batches, "Counting")):
            if ids is not None and ids.height:
                seen.add(ids)
            yield steps
        seen.check()

    return total(parts())


def _whole_episodes(chunks: Iterable[Batch], rules: Rules, size: int) -> Iterator[Batch]:
    """Batches of about `size` rows. The last episode of each is held back for the next."""
    if rules.row_is_episode:
        yield from gathered(chunks, size)
        return
    held: list[Batch] = []
    for chunk in chunks:
        if sum(batch.rows.height for batch in held) >= size and (cut := _last_beginning(held, rules)):
            rows = held[-1].rows
            yield joined([*held[:-1], replace(held[-1], rows=rows[:cut])])
            held = [Batch(rows[cut:])]
        held.append(chunk)
    yield joined(held)


def _last_beginning(held: list[Batch], rules: Rules) -> int:
    """Where the last episode begins within the last of these batches, or 0."""
    rows = held[-1].rows
    if rules.ids:
        views = [(rows.tail(_TAIL_ROWS), rules), (rows, rules)]
    else:  # a step limit counts from an episode's beginning, which only the whole of `held` is known to be
        unlimited = replace(rules, endings=replace(rules.endings, step_limit=None))
        views = [(rows.tail(_TAIL_ROWS), unlimited), (rows, unlimited)]
        views += [(joined(held).rows, rules)] if rules.endings.step_limit else []
    for view, applied in views:
        starts = np.flatnonzero(_beginnings(view, applied))
        if len(starts) > 1:
            return max(0, rows.height - view.height + int(starts[-1]))
    return 0


def _beginnings(rows: pl.DataFrame, rules: Rules) -> NDArray[np.bool_]:
    if rules.ids:
        return begins(rows, rules.ids)
    episodes = arranged(rows, rules, Account())
    return delimited(walk_of(rows, episodes.first, rules), rules, Account())[0].first


@dataclass
class _SeenIds:
    """Notices an id that comes back. Equal hashes only send the log the slower, exact way."""

    most: int
    hashes: list[NDArray[np.uint64]] = field(default_factory=list)
    highest: Any = None
    ascending: bool = True  # while ids only rise, none can come back
    forgotten: bool = False

    def add(self, ids: pl.DataFrame) -> None:
        column = ids.to_series()
        self.ascending = (
            self.ascending and ids.width == 1 and (self.highest is None or column.min() > self.highest)
        )
        self.highest = column.max()
        self.hashes.append(np.sort(ids.hash_rows().to_numpy()))
        if sum(map(len, self.hashes)) > self.most:
            self.hashes, self.forgotten = [], True
        if self.forgotten or len(self.hashes).bit_count() == 1:
            self.check()

    def check(self) -> None:
        if self.ascending or (len(self.hashes) == 1 and not self.forgotten):
            return
        if self.forgotten:
            raise Interleaved
        for pieces in zip(*(np.split(own, own.searchsorted(_RANGES)) for own in self.hashes), strict=True):
            hashes = np.concatenate(pieces)
            hashes.sort()
            if (hashes[1:] == hashes[:-1]).any():
                raise Interleaved
