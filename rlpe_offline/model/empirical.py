"""The counts as numpy arrays, before any policy or smoothing.

There are three levels, each sorted by the one above: states, their (state, action) pairs, and the pairs'
transitions, one for each logged outcome. Arrays over states have one entry more than the log has states.
That last entry is the *unknown state*, where a cut step goes if nothing in the log says more.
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
from rlpe_offline.counting.sample import EpisodeSample
from rlpe_offline.counting.waits import split_waits
from rlpe_offline.errors import DataError
from rlpe_offline.steps.codes import Runs

Floats: TypeAlias = NDArray[np.float64]
Codes: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = "csr_array[np.float64]"


def ratio(top: Floats | float, bottom: Floats) -> Floats:
    """top / bottom, and 0 where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.zeros(bottom.shape), where=bottom > 0)


def totals(codes: Codes, amounts: Floats | Flags, size: int) -> Floats:
    """Sum the amounts for each code below `size`."""
    runs = Runs(codes)
    return np.bincount(runs.codes, runs.sums(amounts), size).astype(float, copy=False)


def too_few(n: Floats, min_count: int) -> Flags:
    """Whether n is under `min_count`. An effective sample size of 30 may come out a hair under 30."""
    return np.less(n, min_count * (1 - 1e-9))


@dataclass(frozen=True, eq=False)
class Transitions:
    """The columns of `EmpiricalModel.steps`, as `Counts` describes them."""

    next_state: Codes  # the unknown state, if it was not logged
    ends: Flags
    weight_sum: Floats
    weight_sq_sum: Floats
    reward: Floats
    reward_m2: Floats

    @property
    def n(self) -> Floats:
        """Kish's effective sample size."""
        return self.weight_sum**2 / self.weight_sq_sum

    @property
    def reward_variance(self) -> Floats:
        return self.reward_m2 / self.weight_sum


@dataclass(frozen=True, eq=False)
class EmpiricalModel:
    """What the log shows, and the sums over it. Each is worked out when it is first needed."""

    counts: Counts
    reweighted_from: EmpiricalModel | None = None  # with the same rows, if propensities weight these steps

    @property
    def logged(self) -> EmpiricalModel:
        """The plain counts, which this is unless waits have moved its weights or its rewards."""
        return self

    @cached_property
    def sample(self) -> EpisodeSample | None:
        """The sampled episodes, with steps and rewards as this model counts them."""
        return self.counts.sample

    @cached_property
    def sampled_share(self) -> float:
        """The share of the model's steps that are in the sample."""
        return self.counts.sampled_share

    def __post_init__(self) -> None:
        if self.steps.is_empty():
            raise DataError("The log has no steps to learn from. Run `rlpe inspect` to see how it is read.")

    @property
    def plain(self) -> EmpiricalModel:
        """The model of the steps as they were logged."""
        return self.reweighted_from or self

    def by_pair(self, of_transitions: Floats) -> Floats:
        """Sum over each pair's transitions."""
        return totals(self.pair, of_transitions, len(self.pair_state))

    def by_state(self, of_pairs: Floats | Flags) -> Floats:
        """Sum over each state's pairs."""
        return totals(self.pair_state, of_pairs, self.size)

    def per_transition(self, of_pairs: Floats) -> Floats:
        """Repeat each pair's number for each of its transitions."""
        return of_pairs.take(self.pair)

    def n_column(self, n: Floats) -> pl.Series:
        """Make a column of sample sizes: whole numbers, unless they are effective ones."""
        return pl.Series("n", n if self.weighted else np.rint(n).astype(np.int64))

    # Transitions

    @cached_property
    def steps(self) -> pl.DataFrame:
        """A row for each transition: `Counts.steps`, less the rows of weight 0, which say nothing."""
        steps = self.counts.steps
        return steps if (steps["weight_sum"] > 0).all() else steps.filter(pl.col("weight_sum") > 0)

    @cached_property
    def wait_ranges(self) -> list[pl.DataFrame]:
        """The finished waits, as `split_waits` gives them. The counts must have kept them."""
        assert self.counts.waits is not None
        return split_waits(self.counts.waits)

    @cached_property
    def weighted(self) -> bool:
        """Whether the log has survey weights."""
        return not all(
            (self.steps[name] == self.steps["n"]).all() for name in ("weight_sum", "weight_sq_sum")
        )

    @cached_property
    def transitions(self) -> Transitions:
        next_state = self.steps["next_state"].fill_null(self.unknown_state).to_numpy().astype(np.intp)
        columns = self.steps.select("ends", "weight_sum", "weight_sq_sum", "reward", "reward_m2")
        return Transitions(next_state, *(column.to_numpy() for column in columns))

    @cached_property
    def pair(self) -> Codes:
        """The pair of each transition."""
        pair = np.zeros(self.steps.height, np.intp)
        pair[self.offsets[1:-1]] = 1
        return np.cumsum(pair, out=pair)

    @cached_property
    def probability(self) -> Floats:
        """Each transition's share of its pair's steps."""
        pair_weight = self.per_transition(self.pair_weight)
        return np.divide(self.transitions.weight_sum, pair_weight, out=pair_weight)

    @cached_property
    def outcome(self) -> Codes:
        """Each transition's next state, plus `size` if the step ends."""
        return self.transitions.next_state + self.size * self.transitions.ends

    # Pairs

    @cached_property
    def offsets(self) -> Codes:
        """Pair i has the transitions from offsets[i] up to offsets[i + 1]."""
        state, action = self.steps["state"].to_numpy(), self.steps["action"].to_numpy()
        changes = (state[1:] != state[:-1]) | (action[1:] != action[:-1])
        return np.flatnonzero(np.concatenate([[True], changes, [True]]))

    @cached_property
    def pair_state(self) -> Codes:
        return self.steps["state"].to_numpy()[self.offsets[:-1]].astype(np.intp)

    @cached_property
    def pair_action(self) -> Codes:
        return self.steps["action"].to_numpy()[self.offsets[:-1]].astype(np.intp)

    @cached_property
    def pair_weight(self) -> Floats:
        return self.by_pair(self.transitions.weight_sum)

    @cached_property
    def pair_n(self) -> Floats:
        """Kish's effective sample size, (Σw)² / Σw². Without survey weights it is the number of steps."""
        weight = self.logged.pair_weight
        return weight * (weight / self.logged._pair_weight_sq)

    @cached_property
    def frequency(self) -> Floats:
        """Each pair's share of its state's steps, which is the logged policy."""
        return self.pair_weight / self.weight_sum[self.pair_state]

    @cached_property
    def pair_reward(self) -> Floats:
        return self.by_pair(self.probability * self.transitions.reward)

    @cached_property
    def pair_ends(self) -> Flags:
        """Whether the pair ever ended an episode."""
        return np.bincount(self.pair[self.transitions.ends], minlength=len(self.pair_state)) > 0

    @cached_property
    def _pair_weight_sq(self) -> Floats:
        return self.by_pair(self.transitions.weight_sq_sum) if self.weighted else self.pair_weight

    # States

    @property
    def size(self) -> int:
        """The number of states, with the unknown one."""
        return self.counts.states.height + 1

    @property
    def unknown_state(self) -> int:
        return self.size - 1

    @cached_property
    def pair_offsets(self) -> Codes:
        """State i has the pairs from pair_offsets[i] up to pair_offsets[i + 1]."""
        return np.concatenate([[0], np.cumsum(np.bincount(self.pair_state, minlength=self.size))])

    @cached_property
    def weight_sum(self) -> Floats:
        return self.by_state(self.pair_weight)

    @cached_property
    def n(self) -> Floats:
        """Each state's sample size, as in `pair_n`."""
        weight = self.logged.weight_sum
        return weight * ratio(weight, self.by_state(self.logged._pair_weight_sq))

    @cached_property
    def starts(self) -> Floats:
        return np.append(self.counts.states["starts"].to_numpy(), 0.0)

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
        """States that the log never leaves, other than terminals."""
        unseen: Flags = (self.n == 0) & ~self.terminal
        return unseen

    def starved(self, min_count: int) -> Flags:
        """States with some steps, but fewer than `min_count`."""
        starved: Flags = (self.n > 0) & too_few(self.n, min_count) & ~self.terminal
        return starved
