"""A fitted model, and its evaluation under one set of options. Each table is built when first asked for.

Analyses and reports work on these two records. `api.results` adds saving, charts and `annotate` for users.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.model import tables
from rlpe_offline.model.coverage import coverage_table
from rlpe_offline.model.empirical import EmpiricalModel, Floats, Successors
from rlpe_offline.model.estimate import Estimate, estimate
from rlpe_offline.model.intervals import Uncertainty
from rlpe_offline.model.summary import summarise
from rlpe_offline.options.groups import ModelOptions


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """A log's counts, with what every solve of them shares."""

    counts: Counts
    options: ModelOptions = field(default_factory=ModelOptions)

    def solve(self, **options: Any) -> Evaluation:
        """Solve for the values. The keywords override the model's own options."""
        evaluation = Evaluation(self, self.options.updated(**options))
        _ = evaluation.estimate  # so that a fault shows here, not at the first table
        return evaluation

    @cached_property
    def empirical(self) -> EmpiricalModel:
        return EmpiricalModel(self.counts)

    @cached_property
    def successors(self) -> Successors:
        return Successors(self.empirical)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What each state is worth under one policy, and how far to trust it."""

    model: FittedModel
    options: ModelOptions

    @cached_property
    def values(self) -> pl.DataFrame:
        """One row per state: value, value_raw, low, high, n, status, exposure and visits."""
        return tables.values_table(
            self.estimate, self.uncertainty.intervals if self.options.intervals else None
        )

    @cached_property
    def transitions(self) -> pl.DataFrame:
        """One row per logged (state, action, next_state, ends): n, p_raw and p."""
        return tables.transitions_table(self.model.empirical, self._row_labels, self._smoothed_rows[0])

    @cached_property
    def rewards(self) -> pl.DataFrame:
        """The rows of `transitions`, with reward_raw, reward and reward_sd."""
        return tables.rewards_table(self.estimate, self._row_labels, *self._smoothed_rows)

    @cached_property
    def coverage(self) -> pl.DataFrame:
        """One row per (state, action) that was logged or that the policy needs, the weightiest first."""
        influence = self.uncertainty.influence if self.options.intervals else None
        return coverage_table(self.estimate, influence)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarise(self.estimate, self.uncertainty if self.options.intervals else None)

    @cached_property
    def start_value(self) -> float | None:
        """The value where episodes start, or at `start`. None for loose steps."""
        return self.estimate.start_value

    @property
    def start_low(self) -> float | None:
        low: float | None = self.summary["start_low"]
        return low

    @property
    def start_high(self) -> float | None:
        high: float | None = self.summary["start_high"]
        return high

    @cached_property
    def estimate(self) -> Estimate:
        """The arrays behind the tables, for analyses to build on."""
        return estimate(self.model.empirical, self.model.successors, self.options)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """The errors behind the intervals, for analyses to build on."""
        return Uncertainty(self.estimate)

    @cached_property
    def _row_labels(self) -> pl.DataFrame:
        return tables.row_labels(self.model.empirical)

    @cached_property
    def _smoothed_rows(self) -> tuple[Floats, Floats]:
        return tables.smoothed_rows(self.estimate)
