"""The model as lists of moves between places, as it was logged or as another log might have shown it.

The places are the model's states, then one for the episodes that ended in no terminal, then one for those
that have come to rest in each terminal. An episode stays for ever in a place that has no moves.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.analysis.forecast.lots import Lots
from rlpe_offline.counting.group_by import merge_groups
from rlpe_offline.counting.waits import with_rows
from rlpe_offline.model.empirical import Codes, EmpiricalModel, Flags, Floats, ratio, totals
from rlpe_offline.model.policy import Policy
from rlpe_offline.model.successors import Successors
from rlpe_offline.model.waiting import Waits, find_waits, index_waits
from rlpe_offline.parsing.plan import runs_of
from rlpe_offline.steps.waits import BINS_A_DOUBLING

_MANY_WAITS = 250_000
_DRAWN_AT_ONCE = 100_000


@dataclass(frozen=True, eq=False)
class Moves:
    """All the moves from a range of places. The arrays are over the moves."""

    places: slice
    source: Codes  # counted from the first of `places`
    target: Codes
    chance: Floats  # given the source
    reward: Floats
    wait: Floats  # this and `rate` are empty for a model without waits
    rate: Floats  # how much of the reward is earned in each unit of the wait

    @property
    def sources(self) -> int:
        return int(self.places.stop - self.places.start)

    def leaving(self, sources: Flags) -> Moves:
        """The moves that leave these sources, or all if leaving out the others would not repay the copy."""
        if 2 * np.count_nonzero(kept := sources[self.source]) > len(kept):
            return self
        at = np.flatnonzero(kept)
        figures = (own[at] if len(own) else own for own in (self.chance, self.reward, self.wait, self.rate))
        return Moves(self.places, self.source[at], self.target[at], *figures)

    def by_source(self, of_moves: Floats) -> Floats:
        return totals(self.source, of_moves, self.sources)


@dataclass(frozen=True, eq=False)
class Copies:
    """Copies of the model side by side, each with `places` of its own."""

    count: int
    places: int
    ranges: Iterator[Moves]  # each is made when its turn comes, so that all need not be held at once
    waits: list[Floats]  # of each range

    @property
    def size(self) -> int:
        return self.count * self.places

    def by_copy(self, of_places: Floats) -> Floats:
        sums: Floats = of_places.reshape(self.count, -1).sum(axis=1)
        return sums


@dataclass(frozen=True, eq=False)
class MoveModel:
    """Makes the moves of a policy on the unsmoothed model: one for each transition, or each of its waits."""

    successors: Successors
    policy: Policy
    waiting: pl.DataFrame | None  # the open episodes that the waits allow for. None leaves the waits out

    @property
    def empirical(self) -> EmpiricalModel:
        return self.successors.empirical

    @cached_property
    def terminals(self) -> Codes:
        return np.flatnonzero(self.empirical.terminal)

    @property
    def places(self) -> int:
        return self.empirical.size + 1 + len(self.terminals)

    @cached_property
    def n(self) -> Floats:
        """For each state, how many of the policy's own steps would tell as much as the log does."""
        return ratio(1.0, self.empirical.by_state(self.policy.mix**2 / self.empirical.pair_n))

    def by_state(self, of_places: Floats) -> Floats:
        """Count those at rest with their terminal, along the last axis. Other endings come last."""
        states, at_rest = np.split(of_places, [self.empirical.size + 1], axis=-1)
        states[..., self.terminals] += at_rest
        return states

    @property
    def move_count(self) -> int:
        if self.waiting is None:
            return self.empirical.steps.height
        return sum(own.table.height for own in self._waits)

    @cached_property
    def _waits(self) -> list[Waits]:
        return find_waits(self.empirical.plain)

    def logged(self) -> Copies:
        """The moves as the log shows them."""
        return self._copies(1, None)

    def drawn(self, count: int, lots: Lots) -> Copies:
        """Copies whose steps were weighted by lot, as in the Bayesian bootstrap."""
        return self._copies(count, lots)

    def payments(self) -> Iterator[Floats]:
        """The rewards of the logged moves and their rates, some at a time."""
        if self.waiting is None:
            yield self._reward(self._source, self.empirical.transitions.reward)
            return
        for waits in self._waits:
            yield self._reward(self._source[waits.rows].take(waits.row), waits.column("reward"))
            yield waits.column("rate")

    def _copies(self, count: int, lots: Lots | None) -> Copies:
        if self.waiting is None:
            own = self.empirical.transitions
            weight, reward = np.tile(own.weight_sum, count), np.tile(own.reward, count)
            if lots:
                weight, reward = lots.groups(weight, reward, *np.tile(self._evidence, count))
            moves = self._moves(np.arange(len(weight)), weight, reward, *np.zeros((2, 0)))
            return Copies(count, self.places, iter([moves]), [])
        ranges = self._drawn_waits(self.waiting, count, lots) if lots else self._waits
        columns = ("row", "weight_sum", "reward", "wait", "rate")
        all_moves = (self._moves(*map(waits.column, columns)) for waits in ranges)
        return Copies(count, self.places, all_moves, [waits.column("wait") for waits in ranges])

    def _moves(self, row: NDArray[Any], weight: Floats, reward: Floats, wait: Floats, rate: Floats) -> Moves:
        """All the moves from some states. `row` is each one's transition, counted on from copy to copy."""
        row = row.astype(np.intp, copy=False)
        copy = row // len(self._source)
        row = row - copy * len(self._source)
        source, target = self._source.take(row), self._target.take(row)
        reward = self._reward(source, reward)
        # A given policy fixes each pair's share. Under the logged one, that is part of the lot.
        groups, shares = self._groups
        chance, group = weight * self._chance_a_weight.take(row), groups.take(row)
        own_group = group + copy * len(shares)
        own_group -= own_group.min()
        chance *= ratio(shares.take(group), totals(own_group, chance, 0).take(own_group))
        source += copy * self.places
        places = slice(int(source.min()), int(source.max()) + 1)
        return Moves(places, source - places.start, target + copy * self.places, chance, reward, wait, rate)

    def _reward(self, source: Codes, paid: Floats) -> Floats:
        return paid + self._owed.take(source) if self.successors.cuts else paid

    def _drawn_waits(self, waiting: pl.DataFrame, count: int, lots: Lots) -> list[Waits]:
        """The waits of all copies, as if each had states and transitions of its own."""

        def in_copies(tables: list[pl.DataFrame], **sizes: int) -> Iterator[pl.DataFrame]:
            for copy in range(count):
                moved = [pl.col(name) + copy * size for name, size in sizes.items()]
                yield from (table.with_columns(moved) if copy else table for table in tables)

        def draw(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
            return lots.table(pl.concat(tables, rechunk=True))

        states = self.empirical.size
        ranges = in_copies(self._finished, state=states, row=len(self._source))
        waiting = draw(in_copies([waiting], state=states))
        return index_waits(map(draw, runs_of(ranges, len, _DRAWN_AT_ONCE)), waiting)

    @cached_property
    def _finished(self) -> list[pl.DataFrame]:
        """The waits to draw from, range by range. A long table gets wide bins."""
        ranges = self.empirical.plain.wait_ranges
        is_long = sum(map(len, ranges)) > max(_MANY_WAITS, 2 * self.empirical.steps.height)
        return list(map(_in_wide_bins, ranges)) if is_long else ranges

    @cached_property
    def _source(self) -> Codes:
        return self.empirical.pair_state[self.empirical.pair]

    @cached_property
    def _target(self) -> Codes:
        empirical, after = self.empirical, self.empirical.transitions.next_state
        rest = np.full(empirical.size, empirical.size)
        rest[self.terminals] += 1 + np.arange(len(self.terminals))
        last = np.where(empirical.terminal[self._source], self._source, after)
        return np.where(empirical.transitions.ends, rest[last], after)

    @cached_property
    def _chance(self) -> Floats:
        """Each transition's chance given its state. A cut step's goes to the steps that stand in for it."""
        empirical, cuts = self.empirical, self.successors.cuts
        chance = empirical.per_transition(self.policy.mix) * empirical.probability
        if cuts:
            at = cuts.transitions
            cut = totals(empirical.pair[at], chance[at], len(cuts.pair_open))
            lent = ratio(empirical.by_state(cut * (cuts.pair_open == 0)), cuts.state_open)
            gained = ratio(cut, cuts.pair_open) + lent[empirical.pair_state] * empirical.pair_weight
            chance += cuts.open_probability * empirical.per_transition(gained)
            chance[at[cuts.state_open[self._source[at]] > 0]] = 0
        return chance

    @cached_property
    def _chance_a_weight(self) -> Floats:
        return self._chance / self.empirical.transitions.weight_sum

    @cached_property
    def _owed(self) -> Floats:
        """For each state, what its cut steps paid beyond those that stand in for them."""
        empirical = self.empirical
        paid = totals(self._source, self._chance * empirical.transitions.reward, empirical.size)
        return empirical.by_state(self.policy.mix * empirical.pair_reward) - paid

    @cached_property
    def _groups(self) -> tuple[Codes, Floats]:
        """Each transition's group, which is its pair or its state, and each group's chance."""
        empirical, state = self.empirical, self._source
        group = np.where(self.policy.given[state], empirical.pair, empirical.pair_offsets[state])
        return group, totals(group, self._chance, len(empirical.pair_state))

    @cached_property
    def _evidence(self) -> Floats:
        """Two rows: each transition's n, and the standard error of its reward.

        A state's n is taken 2 lower, which gives the shares the unbiased variance p (1 − p) / (n − 1).
        """
        own, kept = self.empirical.transitions, 1 - ratio(2.0, self.n)
        n = own.n * kept.clip(0.25)[self._source]
        return np.stack([n, np.sqrt(own.reward_variance / n)])


def _in_wide_bins(waits: pl.DataFrame) -> pl.DataFrame:
    """One bin between any wait and its double, each with the `wait_error` of its mean."""
    variance = (pl.col("wait_sq") - pl.col("wait") ** 2).clip(0)
    own_m2 = pl.col("reward_m2") - pl.col("weight_sum") * variance * pl.col("rate") ** 2
    wide = merge_groups(waits.with_columns(pl.col("bin") // BINS_A_DOUBLING))
    return with_rows(wide, first=waits["row"][0]).with_columns(
        reward_m2=own_m2.clip(0),
        wait_error=(variance * pl.col("weight_sq_sum")).sqrt() / pl.col("weight_sum"),
    )
