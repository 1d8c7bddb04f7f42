"""Where each pair's steps lead, once the cut steps are shared among the successors that were logged."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csc_array, csr_array

from rlpe_offline.model.empirical import Codes, EmpiricalModel, Floats, Matrix, ratio


def _times(matrix: Matrix | csc_array[np.float64], vector: Floats) -> Floats:
    return np.asarray(matrix @ vector)


class Moves:
    """The unsmoothed chance of going on from each pair to each state. What a row lacks of 1 is the end.

    A cut step follows its pair's other open steps, else its state's, else it goes somewhere. The second
    case stays factored, as `_borrowing` times `_lent`: spelt out it could fill actions × states.
    """

    def __init__(self, logged: EmpiricalModel) -> None:
        self._logged = logged
        rows = logged.rows
        cut = ~rows.ends & (rows.next_state == logged.somewhere)
        self._cut_rows = np.flatnonzero(cut)
        self._lent: Matrix | None = None
        chance = np.where(rows.ends, 0.0, logged.share)
        if len(self._cut_rows):
            self._share_cuts(chance, np.where(cut | logged.terminal[rows.next_state], 0.0, chance))
        self._own: Matrix = self._matrix(chance, logged.offsets)

    def _share_cuts(self, chance: Floats, open_share: Floats) -> None:
        logged, cut_rows = self._logged, self._cut_rows
        self._open_share = open_share
        self._cut_pairs = cut_pairs = logged.pair[cut_rows]
        self._pair_open = pair_open = logged.by_pair(open_share)
        state_open = logged.by_state(pair_open * logged.pair_mass)[logged.pair_state]
        pair_cut = np.zeros(len(pair_open))
        pair_cut[cut_pairs] = chance[cut_rows]
        self._boost = ratio(pair_cut, pair_open)
        chance += open_share * logged.to_rows(self._boost)
        chance[cut_rows[state_open[cut_pairs] > 0]] = 0
        self._borrowing = np.where((pair_open == 0) & (state_open > 0), pair_cut, 0.0)
        if self._borrowing.any():
            lent = open_share * logged.to_rows(ratio(logged.pair_mass, state_open))
            self._lent = self._matrix(lent, logged.offsets[self._first_pairs()])

    def _first_pairs(self) -> Codes:
        pairs_in_state = np.bincount(self._logged.pair_state, minlength=self._logged.size)
        return np.concatenate([[0], np.cumsum(pairs_in_state)])

    def _matrix(self, chance: Floats, offsets: Codes) -> Matrix:
        targets = self._logged.rows.next_state.astype(np.int32)
        return csr_array(
            (chance, targets, offsets.astype(np.int32)), shape=(len(offsets) - 1, self._logged.size)
        )

    def expected(self, of_states: Floats) -> Floats:
        """For each pair, the mean of a quantity over its next states, counting 0 at the end."""
        own = _times(self._own, of_states)
        if self._lent is None:
            return own
        return own + self._borrowing * _times(self._lent, of_states)[self._logged.pair_state]

    def arrivals(self, of_pairs: Floats) -> Floats:
        """How much arrives in each state, if this much leaves through each pair."""
        own = _times(self._own.T, of_pairs)
        if self._lent is None:
            return own
        return own + _times(self._lent.T, self._logged.by_state(of_pairs * self._borrowing))

    def between_states(self, of_pairs: Floats) -> Matrix:
        """The matrix from state to state, with this weight on each pair."""
        return self.mixed(of_pairs, self._first_pairs())

    def mixed(self, of_pairs: Floats, offsets: Codes) -> Matrix:
        """Row i is the weighted sum of the pairs from offsets[i] to offsets[i + 1]."""
        logged, index = self._logged, np.int32
        bounds, height, pairs = offsets.astype(index), len(offsets) - 1, len(of_pairs)
        mix = csr_array((of_pairs, np.arange(pairs, dtype=index), bounds), shape=(height, pairs))
        own: Matrix = mix @ self._own
        if self._lent is None:
            return own
        lenders = (of_pairs * self._borrowing, logged.pair_state.astype(index), bounds)
        borrow = csr_array(lenders, shape=(height, logged.size), copy=True)
        borrow.sum_duplicates()
        return csr_array(own + borrow @ self._lent)

    def following(self, values: Floats) -> Floats:
        """For each row, the value of what follows its step."""
        logged = self._logged
        following = np.concatenate([values, np.zeros(logged.size)])[logged.outcome]
        if len(self._cut_rows):
            pairs, states = self._cut_pairs, logged.pair_state[self._cut_pairs]
            pair_sum = logged.by_pair(self._open_share * following)
            state_sum = logged.by_state(pair_sum * logged.pair_mass)[states]
            state_open = logged.by_state(self._pair_open * logged.pair_mass)[states]
            pair_open = self._pair_open[pairs]
            following[self._cut_rows] = np.select(
                [pair_open > 0, state_open > 0],
                [ratio(pair_sum[pairs], pair_open), ratio(state_sum, state_open)],
                values[logged.somewhere],
            )
        return following

    def leverage(self, following: Floats) -> Floats | float:
        """How much further each row moves its pair's mean because it also stands in for cut steps."""
        if not len(self._cut_rows):
            return 0.0
        logged = self._logged
        mean = ratio(logged.by_pair(self._open_share * following), self._pair_open)
        return (self._open_share > 0) * logged.to_rows(self._boost) * (following - logged.to_rows(mean))
