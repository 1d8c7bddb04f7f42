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
from scipy.sparse import csr_array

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
        self.somewhere = self.size - 1
        self.rows = Transitions(
            steps["next_state"].fill_null(self.somewhere).to_numpy().astype(np.intp),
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

        self.pair_mass = self.by_pair(self.rows.weight_sum)
        self.weight_sum = self.by_state(self.pair_mass)
        pair_mass2 = self.by_pair(self.rows.weight_sq_sum)
        # Kish's effective sample size, which without survey weights is the number of steps.
        self.pair_n = self.pair_mass * (self.pair_mass / pair_mass2)
        self.n = self.weight_sum * ratio(self.weight_sum, self.by_state(pair_mass2))
        self.frequency = self.pair_mass / self.weight_sum[self.pair_state]  # the logged policy
        self.share = self.rows.weight_sum / self.to_rows(self.pair_mass)  # of each row in its pair
        self.pair_reward = self.by_pair(self.share * self.rows.reward)

    def by_pair(self, of_rows: Floats) -> Floats:
        return totals(self.pair, of_rows, len(self.pair_state))

    def by_state(self, of_pairs: Floats | Flags) -> Floats:
        return totals(self.pair_state, of_pairs, self.size)

    def to_rows(self, of_pairs: Floats) -> Floats:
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
        return self.rows.next_state + self.size * self.rows.ends

    @cached_property
    def pair_ends(self) -> Flags:
        """Whether the pair ever ended an episode."""
        return np.bincount(self.pair[self.rows.ends], minlength=len(self.pair_state)) > 0

    @cached_property
    def only_an_ending(self) -> Flags:
        """States that were never left, and that the log names only as where a step ended."""
        candidates: Flags = (self.n == 0) & (self.starts == 0)
        candidates[self.somewhere] = False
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
