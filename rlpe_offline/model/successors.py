"""Where each pair's steps lead, and how much what follows them is discounted.

This is the one place that applies a discount. The rest of the model asks the discounted `Successors`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from rlpe_offline.model.empirical import Codes, EmpiricalModel, Flags, Floats, Matrix, ratio


@dataclass(frozen=True, eq=False)
class CutSteps:
    """The transitions whose next state was not logged, and the steps that stand in for them.

    A step is *open* if it goes on to a known state that is not a terminal. A cut step follows its pair's open
    steps, else its state's, else it goes to the unknown state. See docs/method.md#holes.
    """

    transitions: Codes
    open_probability: Floats  # `EmpiricalModel.probability`, and 0 for a transition that is not open
    pair_open: Floats  # its sum in each pair
    state_open: Floats  # the weight of each state's open steps


@dataclass(frozen=True, eq=False)
class Successors:
    """The unsmoothed chance of going on from each pair to each state, times that transition's discount:

        T(s'|s,a) = Σ over the pair's transitions to s' of probability × discount

    `discount` is one factor for all, or one for each row of `EmpiricalModel.steps`. A cut step keeps its own
    factor wherever it is taken to lead. Undiscounted, what a row of T lacks of 1 is the chance of an ending.
    """

    empirical: EmpiricalModel
    cuts: CutSteps | None
    discount: Floats | float = 1.0

    def discounted_by(self, discount: Floats | float) -> Successors:
        """The same successors under another discount."""
        return self if np.all(discount == self.discount) else replace(self, discount=discount)

    @cached_property
    def pair_stops(self) -> Flags:
        """Whether the pair loses some of the future, to an ending or to a discount."""
        if np.all(self.discount == 1):
            return self.empirical.pair_ends
        lost = self.empirical.by_pair(self.empirical.probability * (1 - self.discount))
        return self.empirical.pair_ends | (lost > 0)

    @property
    def largest_discount(self) -> float:
        """The factor of the transition that is discounted least."""
        return float(np.max(self.discount))

    def mean_discount(self, of_pairs: Floats) -> float:
        """The mean factor of the steps of these pairs, whose shares sum to 1."""
        return float(of_pairs @ self.empirical.by_pair(self.empirical.probability * self.discount))

    def expected(self, of_states: Floats) -> Floats:
        """T x: for each pair, the mean of a quantity over its next states, counting 0 after an ending."""
        expected = np.asarray(self._own @ of_states)
        if self._lent is not None:
            expected += self._borrowed * np.asarray(self._lent @ of_states)[self.empirical.pair_state]
        return expected

    def arrivals(self, of_pairs: Floats) -> Floats:
        """Tᵀ x: how much arrives in each state, if this much leaves through each pair."""
        arrivals = np.asarray(self._own.T @ of_pairs)
        if self._lent is not None:
            arrivals += self._lent.T @ self.empirical.by_state(of_pairs * self._borrowed)
        return arrivals

    def between_states(self, of_pairs: Floats) -> Matrix:
        """Make the matrix from state to state, with this weight on each pair."""
        return self.mixed(of_pairs, self.empirical.pair_offsets)

    def mixed(self, of_pairs: Floats, offsets: Codes) -> Matrix:
        """Make the matrix whose row i is the weighted sum of the pairs from offsets[i] to offsets[i + 1]."""
        empirical, index = self.empirical, np.int32
        bounds, height, pairs = offsets.astype(index), len(offsets) - 1, len(of_pairs)
        mix = csr_array((of_pairs, np.arange(pairs, dtype=index), bounds), shape=(height, pairs))
        own: Matrix = mix @ self._own
        if self._lent is None:
            return own
        lenders = (of_pairs * self._borrowed, empirical.pair_state.astype(index), bounds)
        borrow = csr_array(lenders, shape=(height, empirical.size), copy=True)
        borrow.sum_duplicates()
        return csr_array(own + borrow @ self._lent)

    def values_after(self, values: Floats) -> Floats:
        """For each transition, the discounted value of what follows its step."""
        empirical, cuts = self.empirical, self.cuts
        after = np.concatenate([values, np.zeros(empirical.size)])[empirical.outcome]
        if cuts:
            pairs = empirical.pair[cuts.transitions]
            states = empirical.pair_state[pairs]
            pair_sum = empirical.by_pair(cuts.open_probability * after)
            state_sum = empirical.by_state(pair_sum * empirical.pair_weight)[states]
            pair_open, state_open = cuts.pair_open[pairs], cuts.state_open[states]
            after[cuts.transitions] = np.select(
                [pair_open > 0, state_open > 0],
                [ratio(pair_sum[pairs], pair_open), ratio(state_sum, state_open)],
                values[empirical.unknown_state],
            )
        after *= self.discount
        return after

    def leverage(self, values: Floats) -> Floats | float:
        """How much further each transition moves its pair's mean because it also stands in for cut steps."""
        empirical, cuts = self.empirical, self.cuts
        if not cuts:
            return 0.0
        after = values[empirical.transitions.next_state]
        after -= empirical.per_transition(
            ratio(empirical.by_pair(cuts.open_probability * after), cuts.pair_open)
        )
        return (
            (cuts.open_probability > 0)
            * empirical.per_transition(ratio(self._pair_cut, cuts.pair_open))
            * after
        )

    @cached_property
    def _own(self) -> Matrix:
        """T, less the cut steps that follow other pairs."""
        empirical, cuts = self.empirical, self.cuts
        chance = np.where(empirical.transitions.ends, 0.0, empirical.probability)
        chance *= self.discount
        if cuts:
            chance += cuts.open_probability * empirical.per_transition(ratio(self._pair_cut, cuts.pair_open))
            states = empirical.pair_state[empirical.pair[cuts.transitions]]
            chance[cuts.transitions[cuts.state_open[states] > 0]] = 0
        return self._matrix(chance, empirical.offsets, slice(None))

    @cached_property
    def _pair_cut(self) -> Floats:
        """Each pair's discounted chance of a cut step."""
        assert self.cuts
        empirical, at = self.empirical, self.cuts.transitions
        chance = np.zeros(len(empirical.pair_state))
        chance[empirical.pair[at]] = (empirical.probability * self.discount)[at]
        return chance

    @cached_property
    def _borrowed(self) -> Floats:
        """`_pair_cut`, for the pairs that have no open steps and follow those of their state."""
        assert self.cuts
        borrows = (self.cuts.pair_open == 0) & (self.cuts.state_open[self.empirical.pair_state] > 0)
        return np.where(borrows, self._pair_cut, 0.0)

    @cached_property
    def _lent(self) -> Matrix | None:
        """Where the open steps of the states that lend lead. By pair, it could fill pairs × states."""
        empirical, cuts = self.empirical, self.cuts
        if not cuts or not self._borrowed.any():
            return None
        lends = empirical.by_state(self._borrowed) > 0
        sizes = np.diff(empirical.offsets[empirical.pair_offsets])
        at = np.flatnonzero(np.repeat(lends, sizes))
        pair = empirical.pair[at]
        share = ratio(empirical.pair_weight[pair], cuts.state_open[empirical.pair_state[pair]])
        return self._matrix(cuts.open_probability[at] * share, np.append(0, np.cumsum(lends * sizes)), at)

    def _matrix(self, chance: Floats, offsets: Codes, at: Codes | slice) -> Matrix:
        targets = self.empirical.transitions.next_state[at].astype(np.int32)
        shape = (len(offsets) - 1, self.empirical.size)
        return csr_array((chance, targets, offsets.astype(np.int32)), shape=shape)


def find_successors(empirical: EmpiricalModel) -> Successors:
    """Find the undiscounted successors, with what stands in for each cut step."""
    transitions = empirical.transitions
    cut = ~transitions.ends & (transitions.next_state == empirical.unknown_state)
    if not cut.any():
        return Successors(empirical, None)
    closed = cut | transitions.ends | empirical.terminal[transitions.next_state]
    open_probability = np.where(closed, 0.0, empirical.probability)
    pair_open = empirical.by_pair(open_probability)
    state_open = empirical.by_state(pair_open * empirical.pair_weight)
    return Successors(empirical, CutSteps(np.flatnonzero(cut), open_probability, pair_open, state_open))
