"""The returns that the log shows. Where a stretch is cut, the model's value there stands for the rest."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from rlpe_offline.analysis.outcome import CannotCheck
from rlpe_offline.analysis.walks import Walks, carried
from rlpe_offline.model import Result
from rlpe_offline.model.empirical import Flags, Floats
from rlpe_offline.model.horizon import HorizonSystem
from rlpe_offline.model.noise import quantile
from rlpe_offline.steps.codes import Codes

_MOST_VALUES = 50_000_000  # states × horizon


class Returns:
    """A *place* is where a stretch leaves off: a state, a row that hides its next state, or the end."""

    def __init__(self, walks: Walks, result: Result) -> None:
        self._walks, self._result, self._estimate = walks, result, result.estimate
        estimate = result.estimate
        logged, system = estimate.logged, estimate.chain.system
        self.gamma = estimate.options.gamma
        self.horizon = system.steps if isinstance(system, HorizonSystem) else 2**62
        self._hidden = np.flatnonzero(walks.row_hidden)
        place = np.where(logged.rows.ends, -1, logged.rows.next_state)
        place[self._hidden] = logged.size + np.arange(len(self._hidden))
        last_rows = walks.row[walks.stops - 1]
        self.place: Codes = place[last_rows]  # of each stretch
        self.was_cut: Flags = ~walks.row_stops[last_rows]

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
        hiding = self._walks.logged.steps["state"].to_numpy()[self._hidden]
        of_places = np.concatenate([self.deviation, self.deviation[hiding], [0.0]])
        return of_places[self.place[self._walks.stretch[at]]]

    @cached_property
    def deviation(self) -> Floats:
        """The standard error of the model's value of each state."""
        (low, high), values = self._result.uncertainty.intervals, self._estimate.chain.values
        return np.maximum(high - values, values - low) / quantile(self._result.options.confidence)

    def worth(self, places: Codes, left: Any) -> Floats:
        """The model's value of each place with this many steps to go."""
        return np.asarray(self._worths[np.clip(left, 0, len(self._worths) - 1), places])

    @cached_property
    def _sums(self) -> Floats:
        return carried(self._walks.reward, np.where(self._walks.linked, self.gamma, 0.0), backwards=True)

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
            values = chain.reward + self.gamma * (
                chain.P @ values + chain.jump * (chain.hub.landing @ values)
            )
            worth[:] = self._at_places(values)
        return worths

    def _at_places(self, values: Floats) -> Floats:
        hidden = self._estimate.moves.following(values)[self._hidden] if len(self._hidden) else np.zeros(0)
        return np.concatenate([values, hidden, [0.0]])
