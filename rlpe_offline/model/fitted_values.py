"""Values of single observations, where the states stand for ranges of numbers. See docs/continuous.md."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from rlpe_offline.counting.fitted_evaluation import Choices, ValueFit, Walks, fit_values
from rlpe_offline.counting.regression import Scale
from rlpe_offline.model.correction import Correction
from rlpe_offline.model.empirical import Codes, Floats, ratio, totals
from rlpe_offline.model.episodes import StepArrays
from rlpe_offline.model.estimate import Estimate


@dataclass(frozen=True, eq=False)
class FittedValues:
    """The fitted values of the sampled observations, under the policy and the discount of an estimate."""

    estimate: Estimate

    def predict(self, observations: pl.DataFrame) -> Floats:
        return self._fit.regression.predict(self._scale.points(observations)).clip(*self._fit.bounds)

    def correction(self) -> Correction:
        """Move each state's and each pair's value to the mean of its own steps' values."""
        estimate, sample, fit = self.estimate, self._sample, self._fit
        empirical, weight = estimate.empirical, sample.weight_sum

        def means(group: Codes, amounts: Floats, size: int) -> Floats:
            return ratio(totals(group, weight * amounts, size), totals(group, weight, size))

        gaps = fit.of_steps - estimate.chain.values[sample.state]
        shift = means(sample.state, gaps, empirical.size) * ~(empirical.terminal | estimate.loops.settled)
        model_q = np.nan_to_num(estimate.q, posinf=0, neginf=0)
        pair_shift = means(sample.pair, fit.of_actions - model_q[sample.pair], len(model_q))
        first, start_shift = sample.column("first"), 0.0
        if estimate.start is not None and estimate.start_value is not None and estimate.has_start:
            start_shift = float(estimate.start @ shift)
            if estimate.options.start is None and first.any():
                start_shift = float(
                    np.clip(np.average(fit.returns[first], weights=weight[first]), *fit.bounds)
                )
                start_shift -= estimate.start_value
        return Correction("fitted", shift=shift, pair_shift=pair_shift, start_shift=start_shift)

    @cached_property
    def _sample(self) -> StepArrays:
        empirical = self.estimate.empirical
        assert empirical.counts.sample
        return StepArrays(empirical.counts.sample, empirical)

    @cached_property
    def _scale(self) -> Scale:
        observations = self._sample.logged.steps["observation"].struct.unnest()
        return Scale.fit(observations, self.estimate.empirical.counts.encoder.numeric)

    @cached_property
    def _fit(self) -> ValueFit:
        sample, estimate = self._sample, self.estimate
        steps = sample.logged.steps.with_columns(
            ends=sample.ends | estimate.empirical.terminal[sample.next_state]
        )
        return fit_values(Walks.of(steps, self._scale, estimate.options.gamma), self._choices())

    def _choices(self) -> Choices | None:
        sample, chances = self._sample, self.estimate.policy.fitted_rows
        propensity = sample.column("propensity") if "propensity" in sample.logged.steps else None
        return None if chances is None else Choices(sample.column("action"), chances, propensity)
