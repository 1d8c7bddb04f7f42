"""A fitted model, and its evaluation under one set of options. Each table is built when first asked for.

Analyses and reports work on these two records. `api.results` adds saving, charts and `annotate` for users.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Unpack

import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.errors import UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.model import tables
from rlpe_offline.model.correction import Corrected, find_correction, find_obstacle
from rlpe_offline.model.coverage import coverage_table
from rlpe_offline.model.empirical import EmpiricalModel, Floats
from rlpe_offline.model.estimate import Estimate, RewardProcess, estimate, follow_policy
from rlpe_offline.model.fitted_values import FittedValues
from rlpe_offline.model.intervals import Uncertainty
from rlpe_offline.model.pricing import estimate_in_time, without_timing
from rlpe_offline.model.successors import Successors, find_successors
from rlpe_offline.model.summary import summarise
from rlpe_offline.model.support import exposure
from rlpe_offline.model.waiting import WaitingModel
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.options.keywords import ModelKeywords


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """A log's counts, with what every solve of them shares."""

    counts: Counts
    options: ModelOptions = field(default_factory=ModelOptions)

    def solve(self, **options: Unpack[ModelKeywords]) -> Evaluation:
        """Solve for the values. The keywords override the model's own options."""
        evaluation = Evaluation(self, self.options.updated(**options))
        _ = evaluation.estimate  # so that a fault shows here, not at the first table
        return evaluation

    @cached_property
    def empirical(self) -> EmpiricalModel:
        return EmpiricalModel(self.counts)

    @cached_property
    def successors(self) -> Successors:
        return find_successors(self.empirical)

    @cached_property
    def waiting_successors(self) -> Successors:
        """The successors, allowing for the episodes that are still waiting."""
        if not self.counts.has_ages:
            return self.successors
        return find_successors(WaitingModel(self.counts, finished=self.empirical))


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What each state is worth under one policy, and how far to trust it."""

    model: FittedModel
    options: ModelOptions
    whole: Evaluation | None = None  # of the whole log, if this is of a segment

    def __post_init__(self) -> None:
        if self.model.counts.provenance.is_model:  # known chances have no error, however few their rows
            if self.options.smoothing.startswith("laplace"):
                raise UsageError("--probability gives known chances, which take no --smoothing.")
            object.__setattr__(
                self, "options", self.options.updated(smoothing="none", intervals=False, min_count=0)
            )

    @cached_property
    def values(self) -> pl.DataFrame:
        """One row per state: value, value_model, value_raw, low, high, n, status, exposure and visits."""
        self.prepare()
        return tables.values_table(self.corrected, self._exposure)

    def prepare(self, job: Callable[[], object] = lambda: None) -> None:
        """Work out what the tables rest on, in two threads. `job` runs beside the states' intervals.

        Only this thread solves the estimate's own system, so the job may use anything but those intervals.
        """
        estimate, uncertainty = self.estimate, self.uncertainty
        if estimate.policy.fitted_rows is not None:
            _ = self.corrected  # a long fit with threads of its own, which Ctrl-C must be able to stop
        with ThreadPoolExecutor(1) as beside:
            first = beside.submit(lambda: (self.corrected, self._exposure))
            _ = uncertainty.influence if estimate.has_intervals else estimate.visits
            second = beside.submit(job)
            _ = estimate.has_intervals and uncertainty.intervals
        first.result()
        second.result()

    @cached_property
    def _exposure(self) -> Floats:
        return exposure(self.estimate)

    @cached_property
    def transitions(self) -> pl.DataFrame:
        """One row per logged (state, action, next_state, ends): n, p_raw and p."""
        return self._transition_tables[0]

    @cached_property
    def rewards(self) -> pl.DataFrame:
        """The rows of `transitions`, with reward_raw, reward and reward_sd."""
        return self._transition_tables[1]

    @cached_property
    def coverage(self) -> pl.DataFrame:
        """One row per (state, action) that was logged or that the policy needs, the weightiest first."""
        influence = self.uncertainty.influence if self.estimate.has_intervals else None
        return coverage_table(self.estimate, self.corrected.q, influence)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The headline numbers, the notes and the options, as plain JSON."""
        return summarise(self.corrected)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The summary's assumptions and notes, each with its kind."""
        return tuple(Finding(**finding) for finding in self.summary["findings"])

    @cached_property
    def notes(self) -> tuple[Finding, ...]:
        """The summary's notes, each with its kind."""
        after_assumptions = self.summary["findings"][len(self.summary.get("assumptions", ())) :]
        return tuple(Finding(**note) for note in after_assumptions)

    @cached_property
    def start_value(self) -> float | None:
        """The value where episodes start, or at `start`. None for loose steps."""
        return self.corrected.start_value

    @property
    def start_low(self) -> float | None:
        low: float | None = self.summary["start_low"]
        return low

    @property
    def start_high(self) -> float | None:
        high: float | None = self.summary["start_high"]
        return high

    @cached_property
    def process(self) -> RewardProcess:
        """The model under the policy, with rewards as they are paid. It takes no solve."""
        return follow_policy(self._successors, self.options)

    @cached_property
    def estimate(self) -> Estimate:
        """The model's arrays, before the correction, for analyses to build on."""
        options = self.options
        if options.goes_by_time:
            solved = estimate_in_time(self._successors, options)
        else:
            solved = estimate(self.process, options, options.gamma)
        if not self.weighs_waits:
            return solved
        return replace(solved, raw=Evaluation(self.model, options.updated(smoothing="none")).estimate)

    @property
    def weighs_waits(self) -> bool:
        """Whether the waits that have not ended move the model away from the plain counts."""
        return self.options.smoothing != "none" and self.model.counts.has_ages

    @property
    def _successors(self) -> Successors:
        return self.model.waiting_successors if self.weighs_waits else self.model.successors

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """The errors behind the intervals, for analyses to build on."""
        return Uncertainty(self.estimate, self.whole.uncertainty if self.whole else None)

    @cached_property
    def corrected(self) -> Corrected:
        """The values and intervals of the tables as arrays, after the correction."""
        if self.options.policy is None:
            return Corrected(self.uncertainty, find_correction(self.estimate))
        if self.estimate.policy.fitted_rows is not None:
            return Corrected(self.uncertainty, self.fitted_values.correction())
        correction = find_obstacle(self.model.empirical, self.options) or self.as_logged.corrected.correction
        return Corrected(self.uncertainty, correction.for_another_policy())

    @cached_property
    def fitted_values(self) -> FittedValues:
        """The values of single observations, where `can_fit_values` allows."""
        return FittedValues(self.estimate)

    @property
    def as_logged(self) -> Evaluation:
        """The same model and options under the logged policy."""
        return self if self.options.policy is None else self._without_policy

    @cached_property
    def _without_policy(self) -> Evaluation:
        return replace(self, options=self.options.updated(policy=None))

    @cached_property
    def _transition_tables(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        return tables.transition_tables(without_timing(self.estimate))
