"""Corrects the model's values by what the sampled episodes really earned. See docs/method.md#the-correction.

A log that is not Markov biases the model, and so does smoothing. The mean of the logged returns has neither
bias, but more noise. So the gaps between the two are measured, tested, and then shrunk by their noise.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from rlpe_offline.model.empirical import EmpiricalModel, Floats, ratio
from rlpe_offline.model.episodes import FEW_EPISODES, Returns, StepArrays
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.gaps import Evidence, Gaps
from rlpe_offline.model.intervals import Uncertainty, critical_value
from rlpe_offline.options.groups import ModelOptions

Numbers: TypeAlias = Floats | float
Status = Literal["applied", "fitted", "not needed", "not possible", "off"]


@dataclass(frozen=True, eq=False)
class Correction:
    """How far to move the model's values, and the variance that this adds to their errors."""

    status: Status
    obstacle: str | None = None  # why it is not possible
    shift: Numbers = 0.0  # for each state
    variance: Numbers = 0.0
    trust: Numbers = 0.0  # k: how far each state's value is its own mean return
    pair_shift: Numbers = 0.0
    start_shift: float = 0.0
    start_variance: float = 0.0

    def for_another_policy(self) -> Correction:
        """The logged policy's correction, which can only say how far another policy's model may be off."""
        if self.status not in ("applied", "not needed"):
            return self
        return replace(self, status="not possible", obstacle="the episodes followed another policy")


def find_obstacle(empirical: EmpiricalModel, options: ModelOptions) -> Correction | None:
    """Give the correction that does nothing, if it is off or the log cannot show one."""
    logged = empirical.counts.sample
    if options.smoothing != "auto":
        return Correction("off")
    if logged is None or logged.steps.is_empty():
        return Correction("not possible", "no episodes were kept with these counts. Evaluate the log again")
    sample = StepArrays(logged, empirical)
    if sample.no_episodes:
        return Correction("not possible", sample.no_episodes)
    if sample.varies_within_episodes(sample.weight_sum):
        return Correction("not possible", "the survey weight changes within an episode")
    return None


def find_correction(estimate: Estimate) -> Correction:
    """Find the correction of the logged policy's values."""
    empirical = estimate.empirical
    if nothing := find_obstacle(empirical, estimate.options):
        return nothing
    assert empirical.sample
    evidence = Evidence(Returns(StepArrays(empirical.sample, empirical), estimate))
    return correct(evidence) if shows_bias(evidence) else Correction("not needed")


def shows_bias(evidence: Evidence) -> bool:
    """Whether the mean gap lies 3 standard errors from 0, or the gaps by state or by part are too large."""
    if evidence.estimate.raw and evidence.sample.logged.episodes["n"].sum() < FEW_EPISODES:
        return False  # the waits that were drawn for the open episodes could show a gap by themselves
    scattered = evidence.states.scatter > 1 or (evidence.by_part and evidence.by_part[1].scatter > 1)
    return bool(scattered or evidence.mean(evidence.misses) ** 2 > 9 * evidence.mean_gap_noise)


@dataclass(frozen=True, eq=False)
class _Shrinkage:
    """What the states' gaps say together: how to weigh any group's own gap against its noise."""

    scale: float  # φ: how much more the returns vary than a Markov log's would
    common: float  # μ: the gap that all states share
    scatter: float  # ρ: the variance of the true gaps around μ, for each unit of σ
    chance: float  # a: how much of one group's squared gap is put down to chance, in variances

    @classmethod
    def fit(cls, evidence: Evidence) -> _Shrinkage:
        """μ = D̄ max(0, 1 − its noise / D̄²), and ρ for the states' gaps around it."""
        states, mean = evidence.states, evidence.mean(evidence.misses)
        usual = evidence.mean(states.return_variance[evidence.sample.state])
        scale = max(1.0, evidence.mean(evidence.misses**2) / usual)
        common = mean * max(0.0, 1 - scale * evidence.mean_gap_noise / (mean**2 or 1))
        return cls(scale, common, *_fit_scatter(states, common, scale))

    def refit(self, gaps: Gaps, expected: Numbers) -> _Shrinkage:
        """The same for other groups' gaps, or around other expectations."""
        return _Shrinkage(self.scale, self.common, *_fit_scatter(gaps, expected, self.scale))

    def apply(self, gaps: Gaps, expected: Numbers) -> tuple[Floats, Floats, Floats]:
        """Shrink each gap toward what is expected of it. Gives the new gaps, their variances, and k:

        R = D − expected        τ² = max(ρ σ, μ², R² − a noise)        k = τ² / (τ² + noise)
        """
        rest, noise = gaps.gap - expected, gaps.noise(self.scale)
        doubt = np.maximum(self.scatter * gaps.return_variance, self.common**2)
        doubt = np.maximum(doubt, gaps.firm * (rest**2 - self.chance * noise))
        trust = (gaps.n > 0) * ratio(doubt, doubt + noise)
        return expected + trust * rest, (1 - trust) * doubt, trust


def _fit_scatter(gaps: Gaps, expected: Numbers, scale: float) -> tuple[float, float]:
    """ρ = max(0, Σ u (D − expected)² / noise − 1) / Σ u σ / noise, and a."""
    precision = ratio(gaps.say, gaps.noise(scale))
    excess = max(0.0, float(precision @ (gaps.gap - expected) ** 2) - 1)
    # Where the gaps are mostly noise, some are large by chance, so one must pass 3 standard errors.
    return excess / float(precision @ gaps.return_variance or 1), 9 if excess < 1 else 1


def _expected_gaps(evidence: Evidence, shrinkage: _Shrinkage) -> tuple[Numbers, Numbers]:
    """What each state's gap is shrunk toward, and its variance: μ, or the gap of its level of a part."""
    of_mean = shrinkage.scale * evidence.mean_gap_noise
    if evidence.by_part is None:
        return shrinkage.common, of_mean
    level, gaps = evidence.by_part
    shift, variance, trust = shrinkage.refit(gaps, shrinkage.common).apply(gaps, shrinkage.common)
    return shift[level], (variance + (1 - trust) ** 2 * of_mean)[level]


def correct(evidence: Evidence) -> Correction:
    """Make the correction that the gaps call for, whether or not they are beyond chance."""
    shrinkage, values, earned = _Shrinkage.fit(evidence), evidence.estimate.chain.values, evidence.earned
    expected, doubt = _expected_gaps(evidence, shrinkage)
    shift, variance, trust = shrinkage.refit(evidence.states, expected).apply(evidence.states, expected)
    variance += (1 - trust) ** 2 * doubt
    within = (values + shift).clip(np.minimum(values, earned.min()), np.maximum(values, earned.max()))
    shift = evidence.movable * (within - values)
    # Where no episode shows what follows a cut, the model stands in, and it is known to be off there.
    unshown = evidence.returns.left_to_model(np.abs(shift))
    variance = evidence.movable * (variance + evidence.state_means(unshown) ** 2)
    start = _at_start(evidence, shrinkage, shift, variance, unshown)
    return Correction("applied", None, shift, variance, trust, _of_pairs(evidence, shrinkage, shift), *start)


def _of_pairs(evidence: Evidence, shrinkage: _Shrinkage, shift: Floats) -> Floats:
    """Shrink each pair's gap toward its state's shift. Under the logged policy they average to that."""
    estimate, sample = evidence.estimate, evidence.sample
    empirical, expected = estimate.empirical, shift[estimate.empirical.pair_state]
    if (empirical.frequency == 1).all():
        return expected
    advantage = np.nan_to_num(estimate.q, posinf=0, neginf=0) - estimate.chain.values[empirical.pair_state]
    gaps = evidence.gaps(sample.pair, len(expected), evidence.misses - advantage[sample.pair])
    own = shrinkage.apply(gaps, expected)[0]
    return own + expected - empirical.by_state(empirical.frequency * own)[empirical.pair_state]


def _at_start(
    evidence: Evidence, shrinkage: _Shrinkage, shift: Floats, variance: Floats, unshown: Floats
) -> tuple[float, float]:
    """The start value's shift and added variance. The episodes' first steps are one more group."""
    estimate, first = evidence.estimate, evidence.sample.column("first")
    if estimate.start is None or not estimate.has_start:
        return 0.0, 0.0
    if estimate.options.start is not None:
        return float(estimate.start @ shift), float(estimate.start @ variance)
    group = first.astype(np.intp)
    if evidence.returns.undiscounted and estimate.options.horizon is None and not estimate.raw:
        # The model's start value is then the whole log's mean return, and only the cuts can bias it.
        plain = evidence.gaps(group, 2, evidence.plain_misses)
        of_cuts = evidence.gaps(group, 2, evidence.misses - evidence.plain_misses)
        wider = estimate.empirical.counts.sampled_share * (plain.clustered - plain.markov).clip(0)
        gap, added = of_cuts.gap, of_cuts.clustered + wider
    else:
        gap, added, _ = shrinkage.apply(evidence.gaps(group, 2, evidence.misses), 0.0)
    # An episode that starts in a terminal, or has no step, has no gap.
    share = evidence.weight @ first / evidence.sample.logged.episodes["weight_sum"].to_numpy().sum()
    left = evidence.mean(first * unshown) / (evidence.mean(first * 1.0) or 1)
    return float(share * gap[1]), float(share**2 * (added[1] + left**2))


@dataclass(frozen=True, eq=False)
class Corrected:
    """The values and intervals that users see: the model's, moved and widened by a correction.

    A correction that is not applied moves nothing, and widens the intervals by its whole shift instead.
    """

    uncertainty: Uncertainty
    correction: Correction

    @property
    def estimate(self) -> Estimate:
        return self.uncertainty.estimate

    @property
    def applied(self) -> bool:
        return self.correction.status in ("applied", "fitted")

    @cached_property
    def values(self) -> Floats:
        return self.estimate.values + self.applied * self.correction.shift

    @property
    def finite_values(self) -> Floats:
        """`values`, with 0 for an endless state."""
        return self.estimate.chain.values + self.applied * self.correction.shift

    @property
    def q(self) -> Floats:
        return self.estimate.q + self.applied * self.correction.pair_shift

    @property
    def start_value(self) -> float | None:
        value = self.estimate.start_value
        return None if value is None else value + self.applied * self.correction.start_shift

    @cached_property
    def intervals(self) -> tuple[Floats, Floats]:
        """The low and high ends for each state."""
        model, correction = self.uncertainty, self.correction
        if not np.any(correction.variance):
            return model.intervals
        moved = self._moved(
            self.estimate.chain.values, model.intervals, correction.shift, correction.variance
        )
        return model.around(*moved, model.support.unsupported)

    @cached_property
    def start_interval(self) -> tuple[float, float] | None:
        model, correction, value = self.uncertainty, self.correction, self.estimate.start_value
        if value is None or model.start_interval is None or not correction.start_variance:
            return model.start_interval
        moved = self._moved(value, model.start_interval, correction.start_shift, correction.start_variance)
        low, high = model.around(*moved, model.support.start_unsupported)
        return float(low), float(high)

    def margins(self, base: Corrected, half: Floats) -> tuple[Floats, Floats]:
        """How far below and above its estimate each state's difference from another policy may lie.

        `half` is the half-width for the two models. Their difference stays the centre, since only one side
        can be corrected, and the logged policy's gap widens it.
        """
        return self._margins(base, half, self.correction.shift, self.correction.variance)

    def start_margins(self, base: Corrected, half: float) -> tuple[float, float]:
        """The same for the start value."""
        below, above = self._margins(base, half, self.correction.start_shift, self.correction.start_variance)
        return float(below), float(above)

    def _margins(
        self, base: Corrected, half: Numbers, shift: Numbers, variance: Numbers
    ) -> tuple[Floats, Floats]:
        wide = self._with_variance(half, variance) + np.abs(shift)
        off_centre = (self.applied - base.applied) * shift
        return wide + off_centre, wide - off_centre

    def _with_variance(self, half: Numbers, variance: Numbers) -> Floats:
        """√(half² + z² variance)."""
        z = critical_value(self.estimate.options.confidence)
        return np.asarray(np.hypot(half, z * np.sqrt(variance)))

    def _moved(
        self, values: Numbers, interval: tuple[Numbers, Numbers], shift: Numbers, variance: Numbers
    ) -> tuple[Floats, Floats]:
        """The centre and the half-width that the correction makes of the model's interval."""
        half = self._with_variance(np.maximum(values - interval[0], interval[1] - values), variance)
        return np.asarray(values + self.applied * shift), half + (not self.applied) * np.abs(shift)
