"""The counts as numpy arrays, before any policy or smoothing.

There are three levels, each sorted by the one above: states, their (state, action) pairs, and the
pairs' rows, one for each logged outcome. Arrays over states have one entry more than the log has
states. That last entry is *somewhere*: the unseen place where a cut step goes if nothing says more.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from rlpe_offline.counting.counts import Counts
from rlpe_offline.errors import DataError

Floats: TypeAlias = NDArray[np.float64]
Codes: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = "csr_array[np.float64]"


def ratio(top: Floats | float, bottom: Floats) -> Floats:
    """top / bottom, and 0 where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.zeros(bottom.shape), where=bottom > 0)


def totals(codes: Codes, amounts: Floats | Flags, size: int) -> Floats:
    return np.bincount(codes, amounts, size).astype(float, copy=False)


@dataclass(frozen=True, eq=False)
class Transitions:
    """One entry for each row of `Counts.steps`."""

    next_state: Codes  # somewhere, if it was not logged
    ends: Flags
    weight_sum: Floats
    weight_sq_sum: Floats
    reward: Floats
    reward_m2: Floats


class EmpiricalModel:
    """What the log shows, and the sums over it that every later step needs."""

    def __init__(self, counts: Counts) -> None:
        self.counts = counts
        self.steps = steps = _with_mass(counts.steps)
        self.size = counts.states.height + 1
        self.unknown_state = self.size - 1
        self.transitions = Transitions(
            steps["next_state"].fill_null(self.unknown_state).to_numpy().astype(np.intp),
            *(
                steps[name].to_numpy()
                for name in ("ends", "weight_sum", "weight_sq_sum", "reward", "reward_m2")
            ),
        )
        state, action = steps["state"].to_numpy(), steps["action"].to_numpy()
        changes = (state[1:] != state[:-1]) | (action[1:] != action[:-1])
        self.offsets: Codes = np.flatnonzero(np.concatenate([[True], changes, [True]]))
        self.pair: Codes = np.concatenate([[0], np.cumsum(changes)])  # of each row
        self.pair_state: Codes = state[self.offsets[:-1]].astype(np.intp)
        self.pair_action: Codes = action[self.offsets[:-1]].astype(np.intp)

        self.pair_weight = self.by_pair(self.transitions.weight_sum)
        self.weight_sum = self.by_state(self.pair_weight)
        pair_mass2 = self.by_pair(self.transitions.weight_sq_sum)
        # Kish's effective sample size, which without survey weights is the number of steps.
        self.pair_n = self.pair_weight * (self.pair_weight / pair_mass2)
        self.n = self.weight_sum * ratio(self.weight_sum, self.by_state(pair_mass2))
        self.frequency = self.pair_weight / self.weight_sum[self.pair_state]  # the logged policy
        self.probability = self.transitions.weight_sum / self.per_transition(
            self.pair_weight
        )  # of each row in its pair
        self.pair_reward = self.by_pair(self.probability * self.transitions.reward)

    def by_pair(self, of_rows: Floats) -> Floats:
        return totals(self.pair, of_rows, len(self.pair_state))

    def by_state(self, of_pairs: Floats | Flags) -> Floats:
        return totals(self.pair_state, of_pairs, self.size)

    def per_transition(self, of_pairs: Floats) -> Floats:
        return of_pairs.take(self.pair)

    @cached_property
    def weighted(self) -> bool:
        """Whether the log has survey weights."""
        return not (
            (self.steps["weight_sum"] == self.steps["n"]).all()
            and (self.steps["weight_sq_sum"] == self.steps["n"]).all()
        )

    @cached_property
    def starts(self) -> Floats:
        return np.append(self.counts.states["starts"].to_numpy(), 0.0)

    @cached_property
    def outcome(self) -> Codes:
        """Each row's next state, plus `size` if the step ends."""
        return self.transitions.next_state + self.size * self.transitions.ends

    @cached_property
    def pair_ends(self) -> Flags:
        """Whether the pair ever ended an episode."""
        return np.bincount(self.pair[self.transitions.ends], minlength=len(self.pair_state)) > 0

    @cached_property
    def only_an_ending(self) -> Flags:
        """States that were never left, and that the log names only as where a step ended."""
        candidates: Flags = (self.n == 0) & (self.starts == 0)
        candidates[self.unknown_state] = False
        if not candidates.any():
            return candidates
        entered, ended = np.bincount(self.outcome, minlength=2 * self.size).reshape(2, -1)
        only: Flags = candidates & (ended > 0) & (entered == 0)
        return only

    @cached_property
    def terminal(self) -> Flags:
        named: Flags = np.append(self.counts.states["terminal"].to_numpy(), False)
        return named | self.only_an_ending

    @cached_property
    def unseen(self) -> Flags:
        unseen: Flags = (self.n == 0) & ~self.terminal
        return unseen

    def starved(self, min_count: int) -> Flags:
        starved: Flags = (self.n > 0) & too_few(self.n, min_count) & ~self.terminal
        return starved

    def shown(self, n: Floats) -> pl.Series:
        """Sample sizes as a column: whole numbers, unless they are effective ones."""
        return pl.Series("n", n if self.weighted else np.rint(n).astype(np.int64))


def too_few(n: Floats, min_count: int) -> Flags:
    """An effective sample size is a quotient, so 30 may come out a hair under 30."""
    return np.less(n, min_count * (1 - 1e-9))


def _with_mass(steps: pl.DataFrame) -> pl.DataFrame:
    """Steps of weight 0 say nothing."""
    if not (steps["weight_sum"] > 0).all():
        steps = steps.filter(pl.col("weight_sum") > 0)
    if steps.is_empty():
        raise DataError("The log has no steps to learn from. Run `rlpe inspect` to see how it is read.")
    return steps


def _times(matrix: Matrix | csc_array[np.float64], vector: Floats) -> Floats:
    return np.asarray(matrix @ vector)


class Successors:
    """The unsmoothed chance of going on from each pair to each state. What a row lacks of 1 is the end.

    A cut step follows its pair's other open steps, else its state's, else it goes somewhere. The second
    case stays factored, as `_borrowing` times `_lent`: spelt out it could fill actions × states.
    """

    def __init__(self, empirical: EmpiricalModel) -> None:
        self._empirical = empirical
        rows = empirical.transitions
        cut = ~rows.ends & (rows.next_state == empirical.unknown_state)
        self._cut_rows = np.flatnonzero(cut)
        self._lent: Matrix | None = None
        chance = np.where(rows.ends, 0.0, empirical.probability)
        if len(self._cut_rows):
            self._share_cuts(chance, np.where(cut | empirical.terminal[rows.next_state], 0.0, chance))
        self._own: Matrix = self._matrix(chance, empirical.offsets)

    def _share_cuts(self, chance: Floats, open_share: Floats) -> None:
        empirical, cut_rows = self._empirical, self._cut_rows
        self._open_share = open_share
        self._cut_pairs = cut_pairs = empirical.pair[cut_rows]
        self._pair_open = pair_open = empirical.by_pair(open_share)
        state_open = empirical.by_state(pair_open * empirical.pair_weight)[empirical.pair_state]
        pair_cut = np.zeros(len(pair_open))
        pair_cut[cut_pairs] = chance[cut_rows]
        self._boost = ratio(pair_cut, pair_open)
        chance += open_share * empirical.per_transition(self._boost)
        chance[cut_rows[state_open[cut_pairs] > 0]] = 0
        self._borrowing = np.where((pair_open == 0) & (state_open > 0), pair_cut, 0.0)
        if self._borrowing.any():
            lent = open_share * empirical.per_transition(ratio(empirical.pair_weight, state_open))
            self._lent = self._matrix(lent, empirical.offsets[self._first_pairs()])

    def _first_pairs(self) -> Codes:
        pairs_in_state = np.bincount(self._empirical.pair_state, minlength=self._empirical.size)
        return np.concatenate([[0], np.cumsum(pairs_in_state)])

    def _matrix(self, chance: Floats, offsets: Codes) -> Matrix:
        targets = self._empirical.transitions.next_state.astype(np.int32)
        return csr_array(
            (chance, targets, offsets.astype(np.int32)), shape=(len(offsets) - 1, self._empirical.size)
        )

    def expected(self, of_states: Floats) -> Floats:
        """For each pair, the mean of a quantity over its next states, counting 0 at the end."""
        own = _times(self._own, of_states)
        if self._lent is None:
            return own
        return own + self._borrowing * _times(self._lent, of_states)[self._empirical.pair_state]

    def arrivals(self, of_pairs: Floats) -> Floats:
        """How much arrives in each state, if this much leaves through each pair."""
        own = _times(self._own.T, of_pairs)
        if self._lent is None:
            return own
        return own + _times(self._lent.T, self._empirical.by_state(of_pairs * self._borrowing))

    def between_states(self, of_pairs: Floats) -> Matrix:
        """The matrix from state to state, with this weight on each pair."""
        return self.mixed(of_pairs, self._first_pairs())

    def mixed(self, of_pairs: Floats, offsets: Codes) -> Matrix:
        """Row i is the weighted sum of the pairs from offsets[i] to offsets[i + 1]."""
        empirical, index = self._empirical, np.int32
        bounds, height, pairs = offsets.astype(index), len(offsets) - 1, len(of_pairs)
        mix = csr_array((of_pairs, np.arange(pairs, dtype=index), bounds), shape=(height, pairs))
        own: Matrix = mix @ self._own
        if self._lent is None:
            return own
        lenders = (of_pairs * self._borrowing, empirical.pair_state.astype(index), bounds)
        borrow = csr_array(lenders, shape=(height, empirical.size), copy=True)
        borrow.sum_duplicates()
        return csr_array(own + borrow @ self._lent)

    def values_after(self, values: Floats) -> Floats:
        """For each row, the value of what follows its step."""
        empirical = self._empirical
        following = np.concatenate([values, np.zeros(empirical.size)])[empirical.outcome]
        if len(self._cut_rows):
            pairs, states = self._cut_pairs, empirical.pair_state[self._cut_pairs]
            pair_sum = empirical.by_pair(self._open_share * following)
            state_sum = empirical.by_state(pair_sum * empirical.pair_weight)[states]
            state_open = empirical.by_state(self._pair_open * empirical.pair_weight)[states]
            pair_open = self._pair_open[pairs]
            following[self._cut_rows] = np.select(
                [pair_open > 0, state_open > 0],
                [ratio(pair_sum[pairs], pair_open), ratio(state_sum, state_open)],
                values[empirical.unknown_state],
            )
        return following

    def leverage(self, following: Floats) -> Floats | float:
        """How much further each row moves its pair's mean because it also stands in for cut steps."""
        if not len(self._cut_rows):
            return 0.0
        empirical = self._empirical
        mean = ratio(empirical.by_pair(self._open_share * following), self._pair_open)
        return (
            (self._open_share > 0)
            * empirical.per_transition(self._boost)
            * (following - empirical.per_transition(mean))
        )
