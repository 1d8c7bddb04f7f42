"""Corrects the model's values by what the sampled episodes really earned. See docs/method.md#the-correction.

A log that is not Markov biases the model, and so does smoothing. The mean of the logged returns has neither
bias, but more noise. So the gaps between the two are measured, tested, and then shrunk by their noise.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from rlpe_offline.model.empirical import EmpiricalModel, Flags, Floats, ratio, totals
from rlpe_offline.model.episodes import Returns, StepArrays, linear_recurrence
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.intervals import Uncertainty, critical_value
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.steps.codes import Codes, changes, stable_order

Numbers: TypeAlias = Floats | float
Status = Literal["applied", "not needed", "not possible", "off"]

_FEWEST_EPISODES = 5  # for a state's own gap to be evidence
_ROUNDING = 1e-7  # of the largest return


@dataclass(frozen=True, eq=False)
class Correction:
    """How far to move the model's values, and the variance that this adds to their errors."""

    status: Status
    obstacle: str | None = None  # why it is not possible
    shift: Numbers = 0.0  # for each state
    variance: Numbers = 0.0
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
    assert empirical.counts.sample
    evidence = Evidence(Returns(StepArrays(empirical.counts.sample, empirical), estimate))
    return evidence.correction() if evidence.shows_bias() else Correction("not needed")


@dataclass(frozen=True, eq=False)
class Gaps:
    """How far the logged returns lie from the model, in each of some groups of steps, such as the states."""

    n: Floats  # steps; this and `episodes` are effective numbers under survey weights
    episodes: Floats  # m
    gap: Floats  # D = the mean of G − V
    return_variance: Floats  # σ, of one return if the log is Markov
    overlap: Floats  # c / n²: the variance of the mean return, for each unit of σ
    clustered: Floats  # ss / n²: that variance as the episodes show it
    shared: Floats  # the part of it that the model's own error surely has too

    def noise(self, scale: float = 1.0) -> Floats:
        """The variance of each gap, with σ taken `scale` times. Few episodes lean on the Markov figure M₀:

        M = max(M₀, (m ss/n² + 5 M₀) / (m + 4))        noise = M − min(shared, M / 2)
        """
        markov, m = scale * self.return_variance * self.overlap, self.episodes
        of_mean = np.maximum(markov, (m * self.clustered + 5 * markov) / (m + 4))
        noise: Floats = of_mean - np.minimum(self.shared, of_mean / 2)
        return noise

    @property
    def firm(self) -> Flags:
        return self.episodes >= _FEWEST_EPISODES * (1 - 1e-9)

    def shrink(self, expected: Numbers, doubt: Floats, scale: float) -> tuple[Floats, Floats]:
        """Estimate the true gaps, and their variances. Before the log they were `expected` ± √doubt:

        R = D − expected        τ² = max(doubt, R² − noise)        k = τ² / (τ² + noise)
        """
        rest, noise = self.gap - expected, self.noise(scale)
        doubt = np.maximum(doubt, self.firm * (rest**2 - noise))
        trust = (self.n > 0) * ratio(doubt, doubt + noise)
        return expected + trust * rest, (1 - trust) * doubt


class Evidence:
    """What the sampled returns say about the model. Arrays are over steps unless they say otherwise."""

    def __init__(self, returns: Returns) -> None:
        self._returns, self._sample, self._estimate = returns, returns.sample, returns.estimate
        sample, empirical = self._sample, self._estimate.empirical
        self._state, self._size = sample.state.astype(np.intp), empirical.size
        self._movable = ~(empirical.terminal | empirical.unseen | self._estimate.loops.settled)
        self._weight = sample.weight_sum * self._movable[self._state]
        self._weight_sq = sample.weight_sq_sum * self._movable[self._state]
        self._earned = returns.following(np.arange(sample.size))
        self._miss = self._earned - self._estimate.chain.values[self._state]
        # For the noise alone, a horizon counts as a discount of the same reach.
        self._fading = math.exp(-1 / returns.horizon)

    def shows_bias(self) -> bool:
        """Whether the mean gap lies 3 standard errors from 0, or the states' gaps are too large together:

        Σ u D² / noise > 1.5 + 2.5 √(2 Σ u²)
        """
        if not self._weight.any():
            return False
        states, say = self._states, self._say
        scattered = say @ ratio(states.gap**2, states.noise()) > 1.5 + 2.5 * math.sqrt(2 * say @ say)
        return bool(scattered or self._mean_gap**2 > 9 * self._mean_gap_noise)

    def correction(self) -> Correction:
        """Shrink each state's gap toward the mean gap μ, by how much the gaps differ beyond their noise."""
        states, say, values = self._states, self._say, self._estimate.chain.values
        variance = states.return_variance
        scale = max(1.0, self._weight @ self._miss**2 / (self._weight @ variance[self._state]))  # φ
        noise, mean_noise = states.noise(scale), scale * self._mean_gap_noise
        common = self._mean_gap * max(0.0, 1 - mean_noise / (self._mean_gap**2 or 1))  # μ
        excess = max(0.0, say @ ratio((states.gap - common) ** 2, noise) - 1)
        scatter = excess / (say @ ratio(variance, noise) or 1)  # ρ
        shift, added = states.shrink(common, np.maximum(scatter * variance, common**2), scale)
        added += mean_noise * (1 - ratio(added, noise)) ** 2  # added = k × noise
        lowest, highest = np.minimum(values, self._earned.min()), np.maximum(values, self._earned.max())
        shift = self._movable * ((values + shift).clip(lowest, highest) - values)
        added *= self._movable
        start = self._at_start(shift, added, scatter, common, scale)
        return Correction("applied", None, shift, added, shift[self._estimate.empirical.pair_state], *start)

    def _at_start(
        self, shift: Floats, added: Floats, scatter: float, common: float, scale: float
    ) -> tuple[float, float]:
        """The start value's shift and added variance. The episodes' first steps are one more group."""
        estimate, sample = self._estimate, self._sample
        if estimate.start is None or not estimate.has_start:
            return 0.0, 0.0
        if estimate.options.start is not None:
            return float(estimate.start @ shift), float(estimate.start @ added)
        first = self._gaps(np.where(sample.column("first"), 0, 1), 2)
        doubt = np.maximum(scatter * first.return_variance, common**2)
        gap, variance = first.shrink(0.0, doubt, scale)
        if self._returns.undiscounted and estimate.options.horizon is None:
            gap[:] = 0  # the model's start value is the mean return of the whole log already
        return float(gap[0]), float(variance[0])

    @cached_property
    def _states(self) -> Gaps:
        return self._gaps(self._state, self._size)

    @cached_property
    def _say(self) -> Floats:
        """u: each state's share in judging the gaps, which grows with how precisely its gap is known."""
        states = self._states
        say = states.firm * np.sqrt(ratio(states.return_variance, states.noise()))
        return say / float(say.sum() or 1)

    @cached_property
    def _mean_gap(self) -> float:
        return float(self._weight @ self._miss / self._weight.sum())

    @cached_property
    def _mean_gap_noise(self) -> float:
        """The variance of the mean gap. Each step's surprise counts once for each return that it is in:

        Σ v (a² − f (2 a ā − ā²)) / N²        with a = 1 + γ × the previous step's a

        Fitting the model takes ā, about the state's mean of a, back out. f is the sampled share of the log.
        """
        estimate, sample, state = self._estimate, self._sample, self._state
        age = linear_recurrence(self._movable[state] * 1.0, self._fading * self._returns.carried)
        weight = totals(state, sample.weight_sum, self._size)
        own = ratio(totals(state, sample.weight_sum * age, self._size), weight)
        lent = estimate.chain.prior_weight * weight
        fitted = (own + estimate.chain.prior_weight * (lent @ own / (lent.sum() or 1) - own))[state]
        squares = age**2 - estimate.empirical.counts.sampled_share * fitted * (2 * age - fitted)
        variance = sample.weight_sq_sum * self._step_variance[state] @ squares
        return float(variance / self._weight.sum() ** 2 + self._rounding)

    @cached_property
    def _rounding(self) -> float:
        return float(_ROUNDING * np.abs(self._earned).max() + self._estimate.chain.error_bound) ** 2

    @cached_property
    def _step_variance(self) -> Floats:
        """For each state, v = (Σ e² + (1 + β) s²) / (n + β), where s² pools the variance within states."""
        sample, state, size, beta = self._sample, self._state, self._size, self._estimate.chain.prior.beta
        surprises, weight = self._returns.surprises(), totals(state, sample.weight_sum, size)
        n = weight * ratio(weight, totals(state, sample.weight_sq_sum, size))
        mean = ratio(totals(state, sample.weight_sum * surprises, size), weight)
        squares = n * ratio(totals(state, sample.weight_sum * (surprises - mean[state]) ** 2, size), weight)
        freedom = self._movable @ (n - 1).clip(0)
        pooled = self._movable @ squares / freedom if freedom >= 1 else float(self._earned.var())
        return ratio(squares + self._movable * (1 + beta) * pooled, n + beta)

    @cached_property
    def _return_variance(self) -> Floats:
        """σ = v + γ² × the next step's σ, along each stretch."""
        factors = self._fading * self._returns.carried**2
        return linear_recurrence(self._step_variance[self._state], factors, backwards=True)

    def _gaps(self, group: Codes, size: int) -> Gaps:
        """Measure the gap of each group of steps, and its noise."""
        at, group = stable_order(group, size)
        weight, weight_sq, miss = self._weight[at], self._weight_sq[at], self._miss[at]
        total = totals(group, weight, size)
        n = total * ratio(total, totals(group, weight_sq, size))
        gap = ratio(totals(group, weight * miss, size), total)
        # One path is a poor guide to a state's σ, so the log's mean counts as one more.
        usual = self._weight @ self._return_variance / self._weight.sum() + self._rounding
        variance = ratio(totals(group, weight * self._return_variance[at], size), total)
        variance = (n * variance + usual) / (n + 1) + n * self._rounding

        # Two returns of one stretch share what follows the later one: c = Σ γ^|t − t'| over such pairs.
        enters = changes(group)
        again = np.flatnonzero(~(enters | changes(self._sample.stretch[at])))
        before, factors = at[again - 1], np.zeros(len(at))
        factors[again] = self._returns.discount(before, at[again])
        if self._fading < 1:
            factors[again] *= self._fading ** (at[again] - before)
        overlap = totals(group, weight_sq * (2 * linear_recurrence(np.ones(len(at)), factors) - 1), size)

        heads = np.flatnonzero(enters | changes(self._returns.pieces()[0][at]))
        sums = np.add.reduceat(miss - gap[group], heads)
        of_heads, head_sq = group[heads], weight_sq[heads]
        episodes = ratio(totals(of_heads, weight[heads], size) ** 2, totals(of_heads, head_sq, size))
        clustered = totals(of_heads, head_sq * sums**2, size)

        own_step = ratio(totals(group, weight * self._step_variance[self._state[at]], size), total * n)
        whole_log = self._step_variance @ self._estimate.empirical.n
        shared = np.maximum(
            own_step * self._estimate.empirical.counts.sampled_share, variance**2 / (whole_log or math.inf)
        )
        return Gaps(n, episodes, gap, variance, ratio(overlap, total**2), ratio(clustered, total**2), shared)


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
        return self.correction.status == "applied"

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
