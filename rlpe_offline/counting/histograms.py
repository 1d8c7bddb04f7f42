"""A running histogram of each transition's waits, for the logs in which transitions repeat.

A transition whose waits vary fills about a hundred bins, so grouping one block of steps hardly shrinks it.
Here each step goes straight into the sums of its bin. A transition's bins come in pages, which are opened
as steps need them. A batch is sorted by page, and its pages are then found among those that are known.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice, pairwise
from threading import Lock

import numpy as np
import polars as pl

from rlpe_offline.counting.batches import map_in_threads, stack
from rlpe_offline.counting.group_by import KEY, keys_of, pack_keys, seldom_repeat
from rlpe_offline.counting.recoding import Recoding, recoder, unite_labels
from rlpe_offline.counting.sums import GroupSums, extend, measures_of
from rlpe_offline.steps.codes import Codes, changes, densify, stable_order

FEWEST_STEPS = 20_000  # in the first batch
MOST_PAGES = 300_000  # each batch is matched against them all
_PAGE = 128  # bins
_STRIPES, _STRIPES_A_BATCH = 64, 8
_PAGES_AT_ONCE = 2000
_UNUSED = -1

bin_ = pl.col("bin")


class WaitHistograms:
    """The steps that it has taken, by transition and wait bin. Threads may share it."""

    def __init__(self) -> None:
        self.states = self.actions = pl.DataFrame()  # the label of each code
        self._pages = pl.DataFrame()  # their keys, in the order they came. `bin` is the first bin's // _PAGE
        self._groups = np.zeros((0, _PAGE), np.int32)  # for each page and bin, its group in `_sums`
        self._sums = GroupSums()
        self._stripes: list[list[pl.DataFrame]] = [[] for _ in range(_STRIPES)]
        self._turns = cycle(self._stripes)
        self._lock = Lock()

    @property
    def is_empty(self) -> bool:
        return self._pages.is_empty()

    def take(self, steps: pl.DataFrame, states: pl.DataFrame, actions: pl.DataFrame) -> bool:
        """Add single steps that are coded by these labels, unless they repeat too seldom. Says if it did."""
        fewest = FEWEST_STEPS if self.is_empty else 1
        if steps.height < fewest or self._pages.height > MOST_PAGES or seldom_repeat(steps, *KEY):
            return False
        keys = keys_of(steps).with_columns(bin_ // _PAGE)
        order, key = stable_order(*pack_keys(keys))
        firsts = np.flatnonzero(changes(key))
        if len(firsts) > MOST_PAGES:
            return False
        pages, sizes = keys[order.take(firsts).astype(np.uint32)], np.diff(firsts, append=steps.height)
        rows = {name: column.take(order) for name, column in measures_of(steps).items()}
        within = (steps["bin"].fill_null(0).to_numpy().astype(np.uint8) & (_PAGE - 1)).take(order)
        with self._lock:
            page = self._number_pages(pages, states, actions).astype(np.int32)
            self._queue(pl.DataFrame(rows | {"place": np.repeat(_PAGE * page, sizes) + within}))
        return True

    def _number_pages(self, pages: pl.DataFrame, states: pl.DataFrame, actions: pl.DataFrame) -> Codes:
        """Find each page among those that are known, or else open it."""
        if self.is_empty:
            self.states, self.actions, self._pages = states, actions, pages.clear()
        known_states, own_states = unite_labels([self.states, states])
        known_actions, own_actions = unite_labels([self.actions, actions])
        self.states, self.actions = known_states[1], known_actions[1]
        known = recoder(known_states, known_actions)(self._pages)
        pages = recoder(own_states, own_actions)(pages)

        rank, examples = densify(*pack_keys(stack([known, pages])))
        numbers = np.full(len(examples), _UNUSED)
        numbers[rank[: known.height]] = np.arange(known.height)
        number = numbers.take(rank[known.height :])
        is_new = number == _UNUSED
        self._pages = stack([known, pages.filter(is_new)]).rechunk()
        self._groups = extend(self._groups, known.height, self._pages.height, _UNUSED)
        number[is_new] = np.arange(known.height, self._pages.height)
        return number

    def _queue(self, steps: pl.DataFrame) -> None:
        """Cut sorted steps into stripes, and add those whose turn it is.

        The same stripe of several batches has about the same transitions, so their sums are fetched once.
        """
        bounds = np.linspace(0, steps.height, _STRIPES + 1).astype(int)
        for stripe, (start, stop) in zip(self._stripes, pairwise(bounds), strict=True):
            stripe.append(steps[start:stop])
        for stripe in islice(self._turns, _STRIPES_A_BATCH):
            self._add(stripe)

    def _add(self, stripe: list[pl.DataFrame]) -> None:
        """Move steps to the bins at their `place` in `_groups`. An empty bin gets a group first."""
        steps = pl.concat(stripe, rechunk=True)
        stripe.clear()
        rows, place = measures_of(steps), steps["place"].to_numpy().astype(np.intp)
        groups = self._groups.ravel()
        group = groups.take(place)
        if len(new := np.flatnonzero(group == _UNUSED)):
            # Of the steps that share an empty bin, the one whose mark stays opens it.
            empty = place.take(new)
            groups[empty] = new
            opening = new[groups.take(empty) == new]
            groups[place.take(opening)] = self._sums.count + np.arange(len(opening))
            self._sums.open(rows["reward"].take(opening))
            group[new] = groups.take(empty)
        self._sums.add(group, rows)

    def finish(self, states: Recoding, actions: Recoding) -> pl.DataFrame:
        """The table of groups under other codes, sorted by its key. This uses the histograms up."""
        for stripe in filter(None, self._stripes):
            self._add(stripe)
        pages = recoder(states, actions)(self._pages)
        order = stable_order(*pack_keys(pages))[0]
        some_pages = np.array_split(order, 1 + len(order) // _PAGES_AT_ONCE)
        page, within, group = map(np.concatenate, zip(*map_in_threads(self._used, some_pages), strict=True))
        del self._groups
        with ThreadPoolExecutor(1) as beside:
            measures = beside.submit(self._sums.finish, group)
            keys = pages.with_columns(bin_ * _PAGE)[page].with_columns(bin_ + within)
        return keys.hstack(measures.result())

    def _used(self, pages: Codes) -> tuple[Codes, Codes, Codes]:
        """The page, the place within it and the group of each bin of these pages that has steps."""
        groups = self._groups.take(pages, axis=0).ravel()
        used = np.flatnonzero(groups != _UNUSED)
        return (
            pages.astype(np.int32).take(used // _PAGE),
            used.astype(np.uint8) & (_PAGE - 1),
            groups.take(used),
        )
