"""A prior for composite states, from the states that share their parts.

Each state's mean of y = r + γV(s') is regressed on its features, and the state shrinks to the fitted value.
See docs/method.md#borrowing-between-states.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from rlpe_offline.model.empirical import Codes, EmpiricalModel, Flags, Floats, Matrix, ratio
from rlpe_offline.model.features import Design, Features
from rlpe_offline.model.policy import Policy
from rlpe_offline.model.regression import Variances, fit_variances, precision
from rlpe_offline.model.successors import Successors

LEAST_RESIDUAL = 1e-3  # τ² / s², so β is at most 1,000
_FEWEST_STATES = 8
_MOST_STATES = 50_000  # that the coefficients are fitted to
_MOST_FOR_VARIANCES = 3_000
_CLEAR_EVIDENCE = 5.0  # the log of the Bayes factor over the hub
_ODD = 12  # a squared gap, in variances
ROUNDING = 1e-18  # a variance this much smaller than a square is no more than rounding
_POOLED_STEPS = 3  # how much the log's variance counts in a state's own, in steps


@dataclass(frozen=True, eq=False)
class DescribedStates:
    """The features of a log's states, and a sample of the states to fit them to."""

    features: Features
    parts: pl.DataFrame  # of every state but the unknown one
    sample: Codes  # in random order

    @cached_property
    def design(self) -> Design:
        return self.features.design(self.parts)

    @cached_property
    def rows(self) -> Matrix:
        """The sample's features."""
        return self.features.design(self.parts[self.sample]).matrix()

    @cached_property
    def first_rows(self) -> Floats:
        """The features of enough states to fit the variances to. Most logs that keep the hub need no more."""
        return self.features.design(self.parts[self.sample[:_MOST_FOR_VARIANCES]]).matrix().toarray()


def describe_states(empirical: EmpiricalModel, smoothed: Flags) -> DescribedStates | None:
    """Find the features of composite states. `smoothed` are the states that take part in smoothing."""
    counts, codes = empirical.counts, np.flatnonzero(smoothed)
    if not counts.parts or len(codes) < _FEWEST_STATES:
        return None
    sample = np.random.default_rng(0).choice(codes, min(len(codes), _MOST_STATES), replace=False)
    parts = counts.states.select(pl.col(name) for name in counts.parts)
    return DescribedStates(Features.of(parts[sample]), parts, sample)


@dataclass(frozen=True, eq=False)
class StepRewards:
    """The mean and the variance of each transition's rewards."""

    mean: Floats
    variance: Floats


@dataclass(frozen=True, eq=False)
class StateMeans:
    """Each state's mean of y = r + γV(s') under the policy, and the variance of that mean."""

    mean: Floats
    noise: Floats  # if y varied alike in every state
    own_noise: Floats  # by the state's own steps, as far as it has enough
    onward: float  # c: the discounted share of the steps whose y holds an estimated value


def state_means(
    discounted: Successors, policy: Policy, smoothed: Flags, next_values: Floats, rewards: StepRewards
) -> StateMeans:
    """Measure ȳ and its noise."""
    empirical = discounted.empirical
    y = discounted.values_after(next_values) + rewards.mean
    onward = empirical.by_state(policy.mix * discounted.expected(1.0 * (next_values != 0)))
    return StateMeans(
        *measure_means(empirical, policy, smoothed, y, rewards.variance),
        float(np.average(onward, weights=smoothed * empirical.n)),
    )


def measure_means(
    empirical: EmpiricalModel, policy: Policy, smoothed: Flags, y: Floats, reward_variance: Floats
) -> tuple[Floats, Floats, Floats]:
    """The first three of `StateMeans`, for any y. Noise is s² / n, or s² Σ π² / n_sa under a given policy."""
    q = empirical.by_pair(empirical.probability * y)
    mean, given = empirical.by_state(policy.mix * q), policy.given[empirical.pair_state]
    # Under the logged policy the choice of action is part of the noise.
    e = y - empirical.per_transition(np.where(given, q, mean[empirical.pair_state]))
    variance = empirical.by_pair(empirical.probability * (e**2 + reward_variance))
    squares = smoothed * empirical.n * empirical.by_state(empirical.frequency * variance)
    means = np.where(policy.given, np.diff(empirical.pair_offsets), 1)
    freedom = smoothed * (empirical.n - means).clip(0)
    pooled = squares.sum() / freedom.sum() if freedom.sum() >= _POOLED_STEPS else 0.0
    share = np.where(
        policy.given, empirical.by_state(policy.mix**2 / empirical.pair_n), ratio(1.0, empirical.n)
    )
    own = (squares + _POOLED_STEPS * pooled) / (freedom + _POOLED_STEPS)
    return mean, pooled * share, own * share


def find_oddity(residuals: Floats, variance: Floats, n: Floats) -> Floats:
    """The further variance that lets a state which is plainly unlike its peers keep its own mean:

        max(0, R² − 12 (variance + R² / n))        for its residual R

    R² / n is the noise that so large a gap would bring, so a few lucky steps are never enough.
    """
    squares = (n > 0) * residuals**2
    oddity: Floats = (squares - _ODD * (variance + ratio(squares, n))).clip(0)
    return oddity


@dataclass(frozen=True, eq=False)
class PartsRegression:
    """The regression of the states' means on their features, θ = C⁻¹FᵀWȳ.

    It works in *scores* φ = Lᵀθ, where C = LLᵀ, whose errors are independent and of size 1. The intercept's
    score is left out, since the hub sets the level.
    """

    states: DescribedStates
    means: StateMeans
    beta: float  # s² / τ²
    variances: Variances
    weights: Floats  # W, for the sample
    whitening: Floats  # L⁻¹, less its first row

    @property
    def work(self) -> int:
        """The multiplications that it takes to fit one column and predict from it."""
        design = self.states.design
        return int(self.states.rows.nnz + 2 * self.whitening.size + design.columns.nnz + design.cells.nnz)

    @property
    def hidden_residual(self) -> float:
        """How much higher τ² may be, had the noise counted only once: c Σ W² noise / Σ W²."""
        noise = self.means.noise[self.states.sample]
        return self.means.onward * float(np.average(noise, weights=(self.weights / self.weights.max()) ** 2))

    def scores(self, of_states: Floats) -> Floats:
        """L⁻¹FᵀW x, for each column of x."""
        weighted = self.weights[:, None] * of_states[self.states.sample]
        return np.asarray(self.whitening @ (self.states.rows.T @ weighted))

    def coefficients(self, scores: Floats) -> Floats:
        return self.whitening.T @ scores

    def shifts(self, scores: Floats, pool: Floats) -> Floats:
        """Fθ less its mean over the hub's steps, of which `pool` is each state's share."""
        fitted = self.states.design.times(self.coefficients(scores))
        return np.pad(fitted - pool[:-1] @ fitted, [(0, 1), (0, 0)])

    def oddity(self, means: StateMeans, n: Floats, pool: Floats) -> Floats:
        """What to add to τ² in each state, by its residual ȳ − Fθ."""
        fitted = pool @ means.mean + self.shifts(self.scores(means.mean[:, None]), pool)[:, 0]
        usual = self.variances.residual + np.maximum(means.noise, means.own_noise)
        return find_oddity(means.mean - fitted, usual, n)


def regress_on_parts(
    states: DescribedStates, means: StateMeans, n: Floats, oddity: Floats, start: Variances | None
) -> PartsRegression | None:
    """Fit the regression, unless the parts explain too little. `oddity` adds to each state's τ².

    A step that goes on also brings the error of V(s'), which is about as large as the state's own. States
    with like parts share it, so it would pass for their effect. Hence the noise counts 1 + c times.
    """
    few, noise = states.sample[:_MOST_FOR_VARIANCES], (1 + means.onward) * means.noise + oddity
    y, step_variance = means.mean[few], float((means.noise * n)[few].mean())
    if not min(step_variance, y.var()) > ROUNDING * (y**2).max():
        return None
    rows, block, least = states.first_rows, states.features.block, step_variance * LEAST_RESIDUAL
    fit = fit_variances(rows, block, y, noise[few], least, start)
    hub = fit_variances(rows[:, :1], block[:1], y, noise[few], least)
    if not fit.log_evidence > hub.log_evidence + _CLEAR_EVIDENCE:
        return None
    weights = 1 / (fit.residual + noise[states.sample])
    whitening = np.linalg.inv(np.linalg.cholesky(precision(states.rows, weights, fit.penalty)))
    beta = step_variance / fit.residual
    return PartsRegression(states, means, beta, fit, weights, whitening[1:])


@dataclass(frozen=True, eq=False)
class PartsPrior:
    """How far above the hub's value the prior puts any state: Fθ − centre, kept within limits."""

    regression: PartsRegression
    coefficients: Floats
    centre: float
    limits: tuple[float, float]
    target: Floats | None  # under a horizon, the values by a prior that follows the steps to go

    def shifts(self, design: Design) -> Floats:
        return (design.times(self.coefficients) - self.centre).clip(*self.limits)
