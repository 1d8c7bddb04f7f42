"""The logged episodes as the checks use them: their steps, their returns, and units to divide them into."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.analysis.check.outcome import CannotCheck
from rlpe_offline.analysis.subsets import headline, scale_rows, try_solve
from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.sample import EpisodeSample
from rlpe_offline.model.empirical import EmpiricalModel, Flags, Floats
from rlpe_offline.model.intervals import critical_value
from rlpe_offline.model.result import Evaluation
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.solver.horizon import HorizonSystem
from rlpe_offline.steps.codes import Codes, changes, densify, pack, stable_order

_MOST_VALUES = 50_000_000  # states × horizon
FEW_EPISODES = 30
_BLOCKS = 1000


class StepArrays:
    """A log's single steps as arrays, cut into stretches in which each step leads to the next.

    Arrays are over steps unless they say otherwise. Codes, rows and pairs are those of `logged`.
    """

    def __init__(self, logged: EpisodeSample, empirical: EmpiricalModel) -> None:
        self.logged, self.empirical = logged, empirical
        self.size = logged.steps.height
        self.episode: Codes = self.column("episode")
        self.state: Codes = self.column("state").view(np.int32)
        self.reward: Floats = self.column("reward")
        self.n, self.weight_sum, self.weight_sq_sum = map(self.column, ("n", "weight_sum", "weight_sq_sum"))

    def column(self, name: str) -> NDArray[Any]:
        return self.logged.steps[name].to_numpy()

    @cached_property
    def row(self) -> Codes:
        steps, states = self.logged.steps, self.empirical.size
        key = [
            (self.state, states),
            (self.column("action"), len(self.empirical.counts.actions)),
            ((steps["next_state"] + 1).fill_null(0).to_numpy(), states),
            (self.column("ends"), 2),
        ]
        return densify(*pack(key))[0]

    @cached_property
    def row_stops(self) -> Flags:
        """For each row, whether its step ends the episode or enters a terminal."""
        rows = self.empirical.transitions
        stops: Flags = rows.ends | self.empirical.terminal[rows.next_state]
        return stops

    @cached_property
    def row_hidden(self) -> Flags:
        """For each row, whether its step was cut before its next state was logged."""
        hidden: Flags = ~self.empirical.transitions.ends & (
            self.empirical.transitions.next_state == self.empirical.unknown_state
        )
        return hidden

    @cached_property
    def linked(self) -> Flags:
        """The step above led here. Where rows are missing, it names another next state."""
        rows = self.empirical.transitions
        linked = self.column("linked").copy()
        linked[1:] &= (
            np.where(rows.ends, -1, rows.next_state).astype(np.int32)[self.row[:-1]] == self.state[1:]
        )
        return linked

    @cached_property
    def stretch(self) -> Codes:
        return np.cumsum(~self.linked, dtype=np.int32) - 1

    @cached_property
    def stops(self) -> Codes:
        """For each stretch, the position just after its last step."""
        return np.append(np.flatnonzero(~self.linked)[1:], self.size)

    @cached_property
    def no_episodes(self) -> str | None:
        """Why the steps cannot be followed through episodes, if they cannot."""
        if self.empirical.counts.episodes is None:
            return "the rows are loose steps, not episodes. If a column names the episodes, pass --episode"
        if self.repeats and (changes(self.n) & ~changes(self.episode)).any():
            return "--weight changes within an episode, so its rows are not one episode's steps"
        return None

    @cached_property
    def repeats(self) -> bool:
        """Whether some rows stand for several."""
        return bool(self.n.max() > 1)

    def need_episodes(self) -> None:
        if self.no_episodes:
            raise CannotCheck(self.no_episodes)

    def first_visits(self, piece: Codes) -> Codes:
        """The position at which each state first occurs in each piece of the log."""
        key = [(piece, int(piece.max()) + 1), (self.state, self.empirical.size)]
        order, ordered = stable_order(*pack(key))
        return order[changes(ordered)]


def linear_recurrence(amounts: Floats, factors: Floats, *, backwards: bool = False) -> Floats:
    """x[i] = amounts[i] + factors[i] × x[i − 1]; or backwards, x[i] = amounts[i] + factors[i + 1] × x[i + 1].

    It is a triangular system with one band, which BLAS solves in a single pass.
    """
    from scipy.linalg.blas import dtbsv

    bands = np.empty((2, len(amounts)), order="F")
    np.negative(factors, out=bands[0])
    return np.asarray(dtbsv(1, bands, amounts, trans=int(not backwards), diag=1))


class Returns:
    """The returns that the log shows. Where a stretch is cut, the model's value there stands for the rest.

    A *place* is where a stretch leaves off: a state, a row that hides its next state, or the end.
    """

    def __init__(self, sample: StepArrays, result: Evaluation) -> None:
        self._walks, self._result, self._estimate = sample, result, result.estimate
        estimate = result.estimate
        empirical, system = estimate.empirical, estimate.chain.system
        self.gamma = estimate.options.gamma
        self.horizon = system.steps if isinstance(system, HorizonSystem) else 2**62
        self._hidden = np.flatnonzero(sample.row_hidden)
        place = np.where(empirical.transitions.ends, -1, empirical.transitions.next_state)
        place[self._hidden] = empirical.size + np.arange(len(self._hidden))
        last_rows = sample.row[sample.stops - 1]
        self.place: Codes = place[last_rows]  # of each stretch
        self.was_cut: Flags = ~sample.row_stops[last_rows]

    @property
    def reach(self) -> float:
        """About how many steps matter to a return."""
        return min(
            self._estimate.options.horizon or math.inf, 1 / (1 - self.gamma) if self.gamma < 1 else math.inf
        )

    def lengths(self, at: Codes) -> Codes:
        """How many steps the log shows from each of these positions on."""
        return self._walks.stops[self._walks.stretch[at]] - at

    def discount(self, lags: Any) -> Any:
        return 1.0 if self.gamma == 1 else np.exp(lags * math.log(self.gamma)) if self.gamma else lags == 0

    def following(self, at: Codes) -> Floats:
        """The return from each position."""
        left, lengths = self.horizon, self.lengths(at)
        rest = self.worth(self.place[self._walks.stretch[at]], left - lengths)
        returns: Floats = self._sums[at] + self.discount(lengths) * rest
        beyond = np.flatnonzero(lengths > left)
        returns[beyond] -= self.discount(left) * self._sums[at[beyond] + left]
        return returns

    def up_to(self, at: Codes, lag: int) -> Floats:
        """The same, had the log been cut `lag` steps on. It must show more than that."""
        later = at + lag
        rest = self.worth(self._walks.state[later], self.horizon - lag) - self._sums[later]
        returns: Floats = self._sums[at] + self.discount(lag) * rest
        return returns

    def unshown(self, at: Codes) -> Floats:
        """The discount at which the model takes over each return; 0 if it never does."""
        lengths = self.lengths(at)
        cut = self.was_cut[self._walks.stretch[at]] & (lengths < self.horizon)
        return np.where(cut, self.discount(lengths), 0.0)

    def doubt(self, at: Codes) -> Floats:
        """The standard error of the model's value where each return is cut."""
        if not self.was_cut.any():
            return np.zeros(len(at))
        hiding = self._walks.empirical.steps["state"].to_numpy()[self._hidden]
        of_places = np.concatenate([self.deviation, self.deviation[hiding], [0.0]])
        return of_places[self.place[self._walks.stretch[at]]]

    @cached_property
    def deviation(self) -> Floats:
        """The standard error of the model's value of each state."""
        (low, high), values = self._result.uncertainty.intervals, self._estimate.chain.values
        return np.maximum(high - values, values - low) / critical_value(self._result.options.confidence)

    def worth(self, places: Codes, left: Any) -> Floats:
        """The model's value of each place with this many steps to go."""
        return np.asarray(self._worths[np.clip(left, 0, len(self._worths) - 1), places])

    @cached_property
    def _sums(self) -> Floats:
        return linear_recurrence(
            self._walks.reward, np.where(self._walks.linked, self.gamma, 0.0), backwards=True
        )

    @cached_property
    def _worths(self) -> Floats:
        """A row for each number of steps to go. Without a horizon or cuts, any number from 1 is alike."""
        chain = self._estimate.chain
        places = self._at_places(chain.values)
        if self._estimate.options.horizon is None or not self.was_cut.any():
            return np.stack([np.zeros(len(places)), places])
        if self.horizon * len(places) > _MOST_VALUES:
            raise CannotCheck("completing the cut episodes takes too much memory under so long a --horizon")
        worths, values = np.zeros((self.horizon + 1, len(places))), np.zeros(len(chain.values))
        for worth in worths[1:]:
            values = chain.reward + chain.step(values)
            worth[:] = self._at_places(values)
        return worths

    def _at_places(self, values: Floats) -> Floats:
        hidden = (
            self._estimate.successors.values_after(values)[self._hidden] if len(self._hidden) else np.zeros(0)
        )
        return np.concatenate([values, hidden, [0.0]])


@dataclass(frozen=True, eq=False)
class Units:
    """What a log can be divided into, numbered in time order: its episodes, or else blocks of steps."""

    are_episodes: bool
    of_steps: Codes
    of_episodes: Codes  # empty for blocks, which all share the starts of the whole log
    copies: Codes  # how many times each unit happened

    def __len__(self) -> int:
        return len(self.copies)

    def count(self, counts: Counts, kept: Any) -> Counts:
        """Count `kept` copies of each unit of the sample of `counts`."""
        assert counts.sample
        share = kept / self.copies
        episodes = counts.sample.episodes
        starts = scale_rows(episodes, share[self.of_episodes]) if self.are_episodes else episodes
        return counts.recount(scale_rows(counts.sample.steps, share[self.of_steps]), starts)

    def headline(self, counts: Counts, options: ModelOptions) -> dict[str, Any]:
        row = headline(counts, try_solve(counts, options))
        return row if self.are_episodes else row | {"episodes": None}


def divide_log(sample: StepArrays) -> Units:
    """Divides the log into its episodes or, if it has too few, into blocks of steps."""
    episodes = sample.logged.episodes
    if not sample.no_episodes and episodes["n"].sum() >= FEW_EPISODES:
        rank = _ranks(episodes["time"])
        copies = np.empty(len(rank), np.int64)
        copies[rank] = episodes["n"].to_numpy()
        return Units(True, rank[sample.episode], rank, copies)
    blocks = min(_BLOCKS, sample.size)
    of_steps = _ranks(sample.logged.steps["time"]) * np.int64(blocks) // sample.size
    return Units(False, of_steps, np.zeros(0, np.int64), np.ones(blocks, np.int64))


def _ranks(times: pl.Series) -> Codes:
    rank = np.empty(len(times), np.int32)
    rank[np.argsort(times.to_physical().to_numpy(), kind="stable")] = np.arange(len(times))
    return rank
