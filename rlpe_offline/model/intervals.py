"""How far each state's Bellman equation may be off, by the delta method plus one imagined observation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from rlpe_offline.model.empirical import EmpiricalModel, Floats, Transitions, ratio
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.loops import pooled


def critical_value(confidence: float, freedom: float = math.inf) -> float:
    """Student's, by its series in 1/freedom: importing scipy.special takes longer than most runs."""
    z = -NormalDist().inv_cdf((1 - confidence) / 2)
    series = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / freedom**power for power, term in enumerate(series, 1))


@dataclass(frozen=True, eq=False)
class ErrorTerms:
    """Independent errors, each given by its standard deviation and sign. Estimates of one log share them."""

    rows: Floats  # from how often each outcome came up
    rewards: Floats  # from the spread of the rewards within each row
    pairs: Floats  # from outcomes that each pair has not shown
    states: Floats  # the same, for each state

    def covariance(self, other: ErrorTerms, empirical: EmpiricalModel) -> Floats:
        """State by state."""
        of_pairs = empirical.by_pair(self.rows * other.rows + self.rewards * other.rewards)
        return empirical.by_state(of_pairs + self.pairs * other.pairs) + self.states * other.states


@dataclass(frozen=True, eq=False)
class EquationErrors:
    own: ErrorTerms  # of each state's equation
    prior: ErrorTerms  # of the hub's value; they all add up to one error
    strength: Floats  # one error, of how hard to smooth, as it shows in the values
    missing: Floats  # not random: how far the actions that a state lacks may shift it
    unseen: Floats  # not random: how far an unseen state may lie from the hub
    widening: float  # already applied: on a log of few steps even the variance is a guess


def noise_of(estimate: Estimate) -> EquationErrors:
    empirical, chain, policy, options = estimate.empirical, estimate.chain, estimate.policy, estimate.options
    rows, given = empirical.transitions, policy.given[empirical.pair_state]
    y = estimate.y + estimate.successors.leverage(estimate.following)
    # Under the logged policy the choice of action is part of the noise.
    state_mean = empirical.by_state(empirical.frequency * estimate.raw_q)[empirical.pair_state]
    gap = y - empirical.per_transition(np.where(given, estimate.raw_q, state_mean))
    spread = np.sqrt(rows.reward_m2 / rows.weight_sum)

    widening = critical_value(options.confidence, max(1, empirical.n.sum() - 1)) / critical_value(
        options.confidence
    )
    usual, of_states, of_pairs, of_hub = (
        widening * np.sqrt(square) for square in _imagined(estimate, gap, spread)
    )
    live, kept = ~estimate.loops.endless & ~empirical.unseen, 1 - chain.prior_weight
    imagined = kept * np.where(policy.given, policy.missing * usual, ratio(of_states, empirical.n))
    borrowed = np.sqrt(ratio(chain.prior_weight * kept.clip(0), empirical.n)) * usual  # √β / (n + β)
    size = np.sqrt(rows.weight_sq_sum)
    own_size = empirical.per_transition(widening * chain.own_weight / empirical.pair_weight) * size
    hub_size = np.multiply(
        empirical.per_transition(widening * chain.prior.pool / empirical.pair_weight), size, out=size
    )
    y -= chain.prior.pool @ estimate.raw_q
    # The rows' arrays are the largest, so each is reused.
    own = ErrorTerms(
        rows=np.multiply(own_size, gap, out=gap),
        rewards=np.multiply(own_size, spread, out=own_size),
        pairs=given * chain.own_weight / empirical.pair_n * of_pairs,
        states=live * np.hypot(imagined, borrowed) + empirical.unseen * usual / math.sqrt(1 + estimate.beta),
    )
    prior = ErrorTerms(
        rows=np.multiply(hub_size, y, out=y),
        rewards=np.multiply(hub_size, spread, out=spread),
        pairs=np.zeros(len(given)),
        states=np.zeros(empirical.size),
    )
    prior.states[empirical.unknown_state] = of_hub * (chain.prior.pool**2 / empirical.pair_n).sum()
    return EquationErrors(
        own, prior, _of_strength(estimate), live * policy.missing * usual, empirical.unseen * usual, widening
    )


def _of_strength(estimate: Estimate) -> Floats:
    """Where few states set β, it is a guess, and so is what smoothing moves (Morris's correction)."""
    chain = estimate.chain
    states = int(np.count_nonzero(chain.prior_weight * estimate.empirical.n))
    doubted = math.sqrt(2 / max(states - 1, 2)) if estimate.beta else 0.0
    return doubted * (chain.values - estimate.plain.x)


def _imagined(estimate: Estimate, gap: Floats, spread: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Squared distances: from each state to a usual outcome; from each state, pair and hub to a new one."""
    empirical, chain, mix = estimate.empirical, estimate.chain, estimate.policy.mix
    # Whatever the policy, every logged action tells of what can happen.
    pool = pooled(empirical, empirical.frequency, estimate.loops, ratio(1.0, empirical.n + estimate.beta))
    shares, squares = empirical.per_transition(pool) * empirical.probability, gap**2 + spread**2
    usual = (
        shares @ ((estimate.y - chain.prior_values) ** 2 + spread**2)
        + (chain.prior_values - chain.values) ** 2
    )
    jump = _jump(empirical.transitions, shares, squares)
    possible = np.zeros(empirical.size)
    if estimate.options.value_range:
        low, high = estimate.options.value_range
        possible = np.maximum(high - chain.values, chain.values - low) ** 2 / 2
    # A new outcome is a usual one, or a jump if that is more than what smoothing brings: β usual ones.
    of_states = usual + possible + (jump - (1 + estimate.beta) * usual).clip(0)
    of_states[empirical.terminal] = _terminal_variance(empirical, squares)
    # Under another policy each pair imagines a usual outcome, and the thinnest share the state's one jump.
    state, thinness = empirical.pair_state, mix**2 / empirical.pair_n
    beyond = (jump - (1 + estimate.beta * ratio(empirical.frequency, mix) ** 2) * usual[state]).clip(0)
    of_pairs = (usual + possible)[state] + beyond * ratio(thinness, empirical.by_state(thinness)[state])
    return usual + possible, of_states, of_pairs, max(usual[-1], jump) + possible[-1]


def _jump(rows: Transitions, shares: Floats, squares: Floats) -> float:
    """E[e⁴] / E[e²]. Where rare jumps make most of the variance, this is their square, however rare."""
    weights = shares / (shares @ squares or 1.0)
    jump = weights * squares @ squares
    # A row hides the clicks among its rewards of 0. If every row could be of that kind, with rewards of
    # one sign, then a row's jump is its variance over its mean.
    variance, mean2 = rows.reward_m2 / rows.weight_sum, rows.reward**2
    means = rows.reward[variance > 0]
    one_sign = len(means) and means.min() * means.max() > 0
    if one_sign and (mean2 * rows.weight_sum**2 >= 0.999 * (variance + mean2) * rows.weight_sq_sum).all():
        jump += weights * variance @ (variance * (ratio(variance, mean2) - 1).clip(0))
    return float(jump)


def _terminal_variance(empirical: EmpiricalModel, squares: Floats) -> float:
    """A terminal's reward is known as well as the terminals' rewards repeat."""
    mass = empirical.terminal[empirical.pair_state] * empirical.pair_weight
    return (
        float(mass @ empirical.by_pair(empirical.probability * squares) / mass.sum()) if mass.any() else 0.0
    )


_PROBES = 16
_EXACT_UP_TO = 256  # states; beyond it the inverse is probed
_BATCH = 2**21  # numbers solved for at a time
_ROUGH = 1e-4  # the tolerance of solves that only set a width


@dataclass(frozen=True, eq=False)
class Influence:
    """A start value's error, term by term as in `Noise`. For two policies on one log, take `a - b`."""

    rows: Floats
    rewards: Floats
    pairs: Floats
    states: Floats
    starts: Floats  # from where the episodes happened to start
    strength: Floats  # a single term
    unseen: Floats
    missing: Floats
    lacking: Floats  # `Policy.lacking`

    def __sub__(self, other: Influence) -> Influence:
        terms = {name: mine - vars(other)[name] for name, mine in vars(self).items()}
        # Different missing actions may err in opposite directions.
        missing = np.where(self.lacking == other.lacking, terms["missing"], self.missing + other.missing)
        return Influence(**terms | {"missing": missing})

    @property
    def variance(self) -> float:
        random = (self.rows, self.rewards, self.pairs, self.states, self.starts, self.strength)
        return float(sum(terms @ terms for terms in random))

    def half_width(self, confidence: float) -> float:
        slack = np.abs(self.missing).sum() + np.abs(self.unseen).sum()
        return critical_value(confidence) * math.sqrt(self.variance) + float(slack)


class Uncertainty:
    def __init__(self, estimate: Estimate) -> None:
        self.estimate = estimate
        self.noise = noise_of(estimate)

    @cached_property
    def influence(self) -> Influence:
        """On the start value, or without one on the equations of the states as often as they were logged."""
        estimate, own, prior = self.estimate, self.noise.own, self.noise.prior
        empirical, chain, visits = estimate.empirical, estimate.chain, estimate.visits
        of_pairs, of_hub = visits[empirical.pair_state], visits @ chain.prior_weight
        of_rows, starts = empirical.per_transition(of_pairs), np.zeros(empirical.size)
        if estimate.has_start and estimate.start is not None and estimate.options.start is None:
            spread = self.noise.widening * (chain.values - estimate.start @ chain.values)
            starts = spread * np.sqrt(estimate.start / (empirical.counts.effective_episodes or 1))
        return Influence(
            rows=of_rows * own.rows + of_hub * prior.rows,
            rewards=of_rows * own.rewards + of_hub * prior.rewards,
            pairs=of_pairs * own.pairs,
            states=visits * own.states + of_hub * prior.states,
            starts=starts,
            strength=np.array([(visits if estimate.start is None else estimate.start) @ self.noise.strength]),
            unseen=visits * self.noise.unseen,
            missing=visits * self.noise.missing,
            lacking=estimate.policy.lacking,
        )

    @cached_property
    def start_interval(self) -> tuple[float, float] | None:
        estimate = self.estimate
        if estimate.start is None or not estimate.has_start:
            return None
        half = self.influence.half_width(estimate.options.confidence) + abs(estimate.start @ self.bias)
        low, high = self._around(np.array([estimate.start_value]), np.array([half]))
        return float(low[0]), float(high[0])

    @cached_property
    def intervals(self) -> tuple[Floats, Floats]:
        slack = self.propagate(self.noise.missing + self.noise.unseen) + np.abs(self.bias)
        return self._around(self.estimate.chain.values, _random_half_widths([self]) + slack)

    def difference_half_widths(self, other: Uncertainty) -> Floats:
        """For each state's value under this policy less its value under another, from the same log."""
        alike = self.estimate.policy.lacking == other.estimate.policy.lacking
        mine, theirs = (
            side.propagate(
                np.column_stack([side.noise.unseen + side.noise.missing * alike, side.noise.missing * ~alike])
            )
            for side in (self, other)
        )
        slack = np.abs(mine - theirs)[:, 0] + (mine + theirs)[:, 1] + np.abs(self.bias - other.bias)
        return _random_half_widths([self, other]) + slack

    @cached_property
    def bias(self) -> Floats:
        """Laplace's rule is not fitted to the log, so all that it moves a value is in doubt."""
        moved = self.estimate.chain.values - self.estimate.plain.x
        return moved * self.estimate.options.smoothing.startswith("laplace")

    def propagate(self, errors: Floats) -> Floats:
        """What these errors in the equations do to the values."""
        return self.estimate.chain.system.solve(errors, tolerance=_ROUGH).x

    def _around(self, values: Floats, half: Floats) -> tuple[Floats, Floats]:
        low, high = self.estimate.options.value_range or (-math.inf, math.inf)
        half = np.abs(half)
        return (values - half).clip(np.minimum(low, values)), (values + half).clip(
            max=np.maximum(high, values)
        )


def _random_half_widths(sides: Sequence[Uncertainty]) -> Floats:
    """For the first side's values, less those of the second if there is one."""
    size, confidence = sides[0].estimate.empirical.size, sides[0].estimate.options.confidence
    jumps = [side.estimate.chain.prior_weight for side in sides]
    factors, hub_factors = _factors(sides)

    def squares(errors: Iterator[Floats]) -> Floats:
        first, *second = (side.propagate(error) for side, error in zip(sides, errors, strict=True))
        return np.square(first - sum(second)).sum(axis=1)  # type: ignore[no-any-return]

    of_states = np.zeros(size)
    for factor in factors:
        own, prior = np.split(factor, 2)
        for probes in _probes(size):
            of_states += squares(
                probes * own[at, :, None] + np.outer(jump, prior[at] @ probes)
                for at, jump in enumerate(jumps)
            )
    shared = squares(np.outer(jump, prior) for jump, prior in zip(jumps, hub_factors, strict=True))
    shared += np.subtract.reduce([side.noise.strength for side in sides]) ** 2
    probed = critical_value(confidence, math.inf if size <= _EXACT_UP_TO else _PROBES)
    return np.sqrt(probed**2 * of_states + critical_value(confidence) ** 2 * shared)


def _factors(sides: Sequence[Uncertainty]) -> tuple[list[Floats], Floats]:
    """The errors in terms of independent draws: one in each state for each side, and the rest for the hubs.

    A state's errors under two policies, and its part in their hubs' errors, all come from the same steps.
    This is Cholesky's factoring of their covariance. A factor's rows are the sides, then their hubs.
    """
    empirical, count = sides[0].estimate.empirical, len(sides)
    terms = [side.noise.own for side in sides] + [side.noise.prior for side in sides]
    factors: list[Floats] = []
    for at in range(count):
        whole = np.array([term.covariance(terms[at], empirical) for term in terms])
        left = whole - sum(factor * factor[at] for factor in factors)
        deviation = np.sqrt(np.where(left[at] > 1e-12 * whole[at], left[at], 0))
        factors.append(left * ratio(1.0, deviation))
    hubs = np.array([[a.covariance(b, empirical).sum() for b in terms[count:]] for a in terms[count:]])
    sizes, directions = np.linalg.eigh(hubs - sum(factor[count:] @ factor[count:].T for factor in factors))
    return factors, directions * np.sqrt(sizes.clip(0))


def _probes(size: int) -> Iterator[Floats]:
    """Batches of columns whose outer products sum to the identity, exactly or on average."""
    if size <= _EXACT_UP_TO:
        yield np.eye(size)
        return
    rng, width = np.random.default_rng(0), max(1, _BATCH // size)
    for done in range(0, _PROBES, width):
        yield (rng.integers(0, 2, (size, min(width, _PROBES - done)), dtype=np.int8) * 2 - 1) / math.sqrt(
            _PROBES
        )
