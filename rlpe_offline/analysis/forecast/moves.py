"""The model as one list of moves between places, as it was logged or as another log might have shown it.

The places are the model's states, then one for the episodes that ended in no terminal, then one for those
that have come to rest in each terminal. An episode stays for ever in a place that has no moves.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.counting.group_by import merge_groups
from rlpe_offline.model.empirical import Codes, EmpiricalModel, Flags, Floats, ratio, totals
from rlpe_offline.model.policy import Policy
from rlpe_offline.model.successors import Successors
from rlpe_offline.model.waiting import Waits, find_waits, index_waits
from rlpe_offline.steps.waits import BINS_A_DOUBLING

_MANY_WAITS = 250_000


@dataclass(frozen=True, eq=False)
class Moves:
    """Copies of the model side by side, each with `places` of its own. The arrays are over their moves."""

    copies: int
    places: int
    source: Codes
    target: Codes
    chance: Floats  # given the source
    reward: Floats
    wait: Floats  # this and `rate` are empty for a model without waits
    rate: Floats  # how much of the reward is earned in each unit of the wait

    @property
    def size(self) -> int:
        return self.copies * self.places

    def leaving(self, places: Flags) -> Moves:
        """The moves that leave these places, or all if leaving out the others would not repay the copy."""
        return self if (kept := places[self.source]).mean() > 0.5 else self._only(kept)

    def in_parts(self, size: int) -> Iterator[Moves]:
        """The moves, so many at a time."""
        for start in range(0, len(self.source), size):
            yield self._only(slice(start, start + size))

    def _only(self, at: slice | Flags) -> Moves:
        figures = (own[at] if len(own) else own for own in (self.chance, self.reward, self.wait, self.rate))
        return Moves(self.copies, self.places, self.source[at], self.target[at], *figures)

    def by_source(self, of_moves: Floats) -> Floats:
        return totals(self.source, of_moves, self.size)

    def by_target(self, of_moves: Floats) -> Floats:
        return totals(self.target, of_moves, self.size)

    def by_copy(self, of_places: Floats) -> Floats:
        sums: Floats = of_places.reshape(self.copies, -1).sum(axis=1)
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

    @cached_property
    def logged(self) -> Moves:
        """The moves as the log shows them."""
        return self._moves(1, None)

    def drawn(self, copies: int, random: np.random.Generator) -> Moves:
        """Copies whose steps were weighted by lot, as in the Bayesian bootstrap."""
        return self._moves(copies, random)

    def _moves(self, copies: int, random: np.random.Generator | None) -> Moves:
        if self.waiting is None:
            own, untimed = self.empirical.transitions, np.zeros(0)
            weight, reward = np.tile(own.weight_sum, copies), np.tile(own.reward, copies)
            if random:
                weight, reward = _draw(random, weight, reward, *np.tile(self._evidence, copies))
            placed = self._place(np.arange(len(weight)), weight, reward)
            return Moves(copies, self.places, *placed, untimed, untimed)

        def of_range(waits: Waits) -> tuple[NDArray[Any], ...]:
            weight, reward, wait, rate = map(waits.column, ("weight_sum", "reward", "wait", "rate"))
            return *self._place(waits.column("row").astype(np.intp), weight, reward), wait, rate

        ranges = map(of_range, self._drawn_waits(self.waiting, copies, random) if random else self._waits)
        return Moves(copies, self.places, *map(np.concatenate, zip(*ranges, strict=True)))

    def _place(self, row: Codes, weight: Floats, reward: Floats) -> tuple[Codes, Codes, Floats, Floats]:
        """The source, target, chance and reward of all the moves from some states.

        `row` is each move's transition, counted on from one copy to the next.
        """
        copy = row // len(self._source)
        row = row - copy * len(self._source)
        source, target = self._source.take(row), self._target.take(row)
        if self.successors.cuts:
            reward = reward + self._owed.take(source)
        # A given policy fixes each pair's share. Under the logged one, that is part of the lot.
        groups, shares = self._groups
        chance, group = weight * self._chance_a_weight.take(row), groups.take(row)
        own_group = group + copy * len(shares)
        own_group -= own_group.min()
        chance *= ratio(shares.take(group), totals(own_group, chance, 0).take(own_group))
        return source + copy * self.places, target + copy * self.places, chance, reward

    def _drawn_waits(self, waiting: pl.DataFrame, copies: int, random: np.random.Generator) -> list[Waits]:
        """The waits of all copies at once, as if each had states of its own."""

        def draw(table: pl.DataFrame) -> pl.DataFrame:
            own = (table.with_columns(pl.col("state") + copy * self.empirical.size) for copy in range(copies))
            return _draw_table(random, pl.concat(own, rechunk=True))

        return index_waits(draw(self._finished), draw(waiting))

    @cached_property
    def _finished(self) -> pl.DataFrame:
        """The waits to draw from. A long table gets wide bins, each with the `wait_error` of its mean."""
        assert self.empirical.counts.waits is not None
        waits = self.empirical.counts.waits.filter(pl.col("weight_sum") > 0)
        if waits.height <= max(_MANY_WAITS, 2 * self.empirical.steps.height):
            return waits
        variance = (pl.col("wait_sq") - pl.col("wait") ** 2).clip(0)
        own_m2 = pl.col("reward_m2") - pl.col("weight_sum") * variance * pl.col("rate") ** 2
        return merge_groups(waits.with_columns(pl.col("bin") // BINS_A_DOUBLING)).with_columns(
            reward_m2=own_m2.clip(0),
            wait_error=(variance * pl.col("weight_sq_sum")).sqrt() / pl.col("weight_sum"),
        )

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


def _draw(
    random: np.random.Generator, weight: Floats, reward: Floats, n: Floats, error: Floats
) -> tuple[Floats, Floats]:
    """Draw the weights and the mean rewards of groups of n steps."""
    return weight * random.standard_gamma(n) / n, reward + error * random.standard_normal(len(n))


def _draw_table(random: np.random.Generator, groups: pl.DataFrame) -> pl.DataFrame:
    """The same for a table of waits or of open episodes."""
    weight, reward = groups["weight_sum"].to_numpy(), groups["reward"].to_numpy()
    n = weight**2 / groups["weight_sq_sum"].to_numpy()
    m2 = groups["reward_m2"].to_numpy() if "reward_m2" in groups.columns else np.zeros(len(n))
    weight, reward = _draw(random, weight, reward, n, np.sqrt(m2 / weight / n))
    groups = groups.with_columns(weight_sum=pl.Series(weight), reward=pl.Series(reward))
    if "wait_error" not in groups.columns:
        return groups
    longer = (pl.col("wait_error") * random.standard_normal(len(n))).clip(-pl.col("wait"))
    wait = pl.col("wait") + longer
    return groups.with_columns(
        wait, pl.col("reward") + longer * pl.col("rate"), pl.col("wait_sq") + wait**2 - pl.col("wait") ** 2
    )
