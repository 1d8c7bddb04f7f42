"""Intervals for the values, and for differences between two policies. See docs/method.md#intervals.

Each state's Bellman equation is off by an error ε, which `equation_errors` sizes. The values are then off by
(I − T)⁻¹ ε, and the start value by visits · ε, which `Uncertainty` works out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from rlpe_offline.model.borrowing import regression_errors
from rlpe_offline.model.bounds import Bounds, find_bounds
from rlpe_offline.model.empirical import EmpiricalModel, Flags, Floats, Transitions, ratio
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.loops import pool_shares
from rlpe_offline.model.support import Support

_PROBES = 16
_EXACT_UP_TO = 256  # states; beyond it the inverse is probed
_BATCH, _FEWEST_TOGETHER = 2**19, 4  # the numbers, and the probes, that are solved for at a time
_ROUGH = 1e-2  # the tolerance of solves that only set a width


def critical_value(confidence: float, freedom: float = math.inf) -> float:
    """How many standard errors a two-sided interval spans each way: Student's t, or else the normal z."""
    from scipy.special import stdtrit  # a run without intervals is spared the import

    return -float(stdtrit(freedom, (1 - confidence) / 2))


@dataclass(frozen=True, eq=False)
class ErrorTerms:
    """Independent errors, each given by its standard deviation and sign. Estimates of one log share them."""

    transitions: Floats  # from how often each outcome came up
    rewards: Floats  # from the variance of the rewards within each transition
    ratios: Floats | float  # two rows: the part of those two that steps share only if they are reweighted
    pairs: Floats  # from outcomes that each pair has not shown
    states: Floats  # the same, for each state

    def covariance(self, other: ErrorTerms, empirical: EmpiricalModel) -> Floats:
        """Sum the products of the two sets of terms, state by state."""
        products = self.transitions * other.transitions + self.rewards * other.rewards
        if np.ndim(self.ratios) and np.ndim(other.ratios):
            products += np.sum(self.ratios * other.ratios, axis=0)
        of_pairs = empirical.by_pair(products)
        return empirical.by_state(of_pairs + self.pairs * other.pairs) + self.states * other.states


@dataclass(frozen=True)
class Variety:
    """How differently a log's steps come out: the two squares of `_surprises`."""

    usual: float = 0.0
    jump: float = 0.0


@dataclass(frozen=True, eq=False)
class EquationErrors:
    """How far each state's Bellman equation may be off."""

    own: ErrorTerms  # of each state's equation
    prior: ErrorTerms  # of the hub's value; they all add up to one error
    fit: Floats  # the errors in what the prior was fitted with, as they show in the values: a column each
    missing: Floats  # not random: how far the actions that a state lacks may shift it
    unseen: Floats  # not random: how far an unseen state may lie from the prior
    widening: float  # Student's t / z, already applied: on a log of few steps even the variance is a guess
    variety: Variety  # what the imagined steps were sized by


@dataclass(frozen=True, eq=False)
class Surprises:
    """How far a step's return could lie from what is expected, had it come out differently."""

    variety: Variety
    prior: float  # the hub's imagined step
    usual: Floats  # for each state, √u_s
    states: Floats  # each state's imagined step, under the logged policy
    pairs: Floats  # each pair's imagined step, under another policy


def equation_errors(estimate: Estimate, least: Variety) -> EquationErrors:
    """Size the errors by the delta method, plus one imagined step. Under the logged policy that makes

        var ε_s = (Σ e² + max((1 + β) u_s, J)) / (n_s + β)²

    where e = y − ȳ_s for each step's y = r + γV(s'), and u_s and J are those of `_surprises`.
    The steps are taken to vary at least as much as `least` says.
    """
    empirical, chain, policy = estimate.empirical, estimate.chain, estimate.policy
    transitions, prior, confidence = empirical.transitions, chain.prior, estimate.options.confidence
    widening = critical_value(confidence, max(1, empirical.n.sum() - 1)) / critical_value(confidence)
    given, variance = policy.given[empirical.pair_state], transitions.reward_variance
    returns = estimate.following + transitions.reward
    y = returns + estimate.discounted.leverage(chain.next_values)
    # Under the logged policy the choice of action is part of the noise.
    state_mean = empirical.by_state(empirical.frequency * estimate.raw_q)[empirical.pair_state]
    residual = y - empirical.per_transition(np.where(given, estimate.raw_q, state_mean))
    surprises = _surprises(estimate, returns, residual**2 + variance, widening, least)
    del returns
    y -= prior.pool @ estimate.raw_q
    deviation = np.sqrt(variance, out=variance)

    def sampled(weight: Floats, residual: Floats, pairs: Floats, states: Floats) -> ErrorTerms:
        """The errors of a mean that gives each pair this weight. `residual` is used up, to save memory."""
        scale = empirical.per_transition(widening * weight / empirical.pair_weight)
        scale *= np.sqrt(transitions.weight_sq_sum)
        residual *= scale
        scale *= deviation
        if not empirical.reweighted_from:
            return ErrorTerms(residual, scale, 0.0, pairs, states)
        # A weighted mean and the plain one are correlated by the root of their effective sizes' ratio.
        shared = (transitions.n / empirical.plain.transitions.n).clip(max=1)
        ratios = np.stack([residual, scale]) * np.sqrt(1 - shared)
        return ErrorTerms(residual * np.sqrt(shared), scale * np.sqrt(shared), ratios, pairs, states)

    live, kept, usual = ~estimate.loops.endless & ~empirical.unseen, 1 - chain.prior_weight, surprises.usual
    imagined = kept * np.where(policy.given, policy.missing * usual, ratio(surprises.states, empirical.n))
    borrowed = np.sqrt(ratio(chain.prior_weight * kept.clip(0), empirical.n)) * usual  # √(β u) / (n + β)
    if prior.parts:
        borrowed = np.hypot(borrowed, chain.prior_weight * math.sqrt(prior.parts.regression.hidden_residual))
    of_states = live * np.hypot(imagined, borrowed) + empirical.unseen * usual / math.sqrt(1 + prior.beta)
    of_prior = np.zeros(empirical.size)
    of_prior[empirical.unknown_state] = surprises.prior * (prior.pool**2 / empirical.pair_n).sum()
    of_pairs = given * chain.own_weight / empirical.pair_n * surprises.pairs
    return EquationErrors(
        own=sampled(chain.own_weight, residual, of_pairs, of_states),
        prior=sampled(prior.pool, y, np.zeros(len(given)), of_prior),
        fit=np.column_stack([_error_from_beta(estimate), *_errors_from_parts(estimate)]),
        # A logger withholds an action for a reason, so such cases may lie twice as far off.
        missing=live * (policy.missing + 2 * policy.withheld) * usual,
        unseen=empirical.unseen * usual,
        widening=widening,
        variety=surprises.variety,
    )


def _error_from_beta(estimate: Estimate) -> Floats:
    """Morris's correction for a β that K states set: √(2 / max(K − 1, 2)) × (V − V_unsmoothed)."""
    chain = estimate.chain
    states = int(np.count_nonzero(chain.prior_weight * estimate.empirical.n))
    doubt = math.sqrt(2 / max(states - 1, 2)) if chain.prior.beta else 0.0
    return doubt * (chain.values - estimate.unsmoothed.x)


def _errors_from_parts(estimate: Estimate) -> list[Floats]:
    """The errors of a prior from the states' parts, with Student's widening for the number of probes."""
    chain, confidence = estimate.chain, estimate.options.confidence
    if chain.prior.parts is None:
        return []
    probes, target = regression_errors(chain, estimate.policy, estimate.matrix), chain.prior.parts.target
    probes *= critical_value(confidence, probes.shape[1]) / critical_value(confidence)
    return [probes] if target is None else [probes, chain.values - target]


def _less(mine: Floats, theirs: Floats) -> Floats:
    """Subtract the columns of two `EquationErrors.fit`. Only one of the priors may go by parts."""
    difference = np.zeros(max(mine.shape, theirs.shape))
    difference[..., : mine.shape[-1]] += mine
    difference[..., : theirs.shape[-1]] -= theirs
    return difference


def _surprises(
    estimate: Estimate, returns: Floats, squares: Floats, widening: float, least: Variety
) -> Surprises:
    """Size the imagined steps. `returns` and `squares` are each transition's mean of y and of e².

        u_s = the log's mean of (y − V_hub)² + (V_hub − V(s))²       a usual surprise, squared
        J   = E[e⁴] / E[e²]                                          a rare jump, squared

    An imagined step is a usual one, and more if J exceeds it and the β usual ones that smoothing brings.
    """
    empirical, chain, mix = estimate.empirical, estimate.chain, estimate.policy.mix
    beta, hub_value = chain.prior.beta, chain.prior.hub_value(chain.next_values)
    # Whatever the policy, every logged action tells of what can happen.
    pool = pool_shares(empirical, empirical.frequency, estimate.loops, ratio(1.0, empirical.n + beta))
    shares = empirical.per_transition(pool) * empirical.probability
    variance = float(shares @ ((returns - hub_value) ** 2 + empirical.transitions.reward_variance))
    jump = max(_rare_jump(empirical.transitions, shares, squares), least.jump)
    variety = Variety(max(variance, least.usual), jump)
    usual = variety.usual + (hub_value - chain.values) ** 2
    possible = np.zeros(empirical.size)
    if estimate.options.value_range:
        low, high = estimate.options.value_range
        possible = np.maximum(high - chain.values, chain.values - low) ** 2 / 2
    of_states = usual + possible + (jump - (1 + beta) * usual).clip(0)
    of_states[empirical.terminal] = _terminal_variance(empirical, squares)
    # Under another policy each pair imagines a usual step. The state's one jump is split among its pairs in
    # proportion to π² / n, which is their share of its variance.
    state, share = empirical.pair_state, mix**2 / empirical.pair_n
    beyond = (jump - (1 + beta * ratio(empirical.frequency, mix) ** 2) * usual[state]).clip(0)
    of_pairs = (usual + possible)[state] + beyond * ratio(share, empirical.by_state(share)[state])
    of_prior = max(usual[-1], jump) + possible[-1]
    sizes = (widening * np.sqrt(square) for square in (usual + possible, of_states, of_pairs))
    return Surprises(variety, widening * math.sqrt(of_prior), *sizes)


def _rare_jump(transitions: Transitions, shares: Floats, squares: Floats) -> float:
    """J = E[e⁴] / E[e²]. Where rare jumps make most of the variance, this is their square, however rare."""
    weights = shares / (shares @ squares or 1.0)
    jump = weights * squares @ squares
    # A transition keeps only the mean and variance of its rewards, which hides a rare click among zeros. If
    # each transition could be such, with rewards of one sign, its jump is its variance over its mean.
    variance, mean2 = transitions.reward_variance, transitions.reward**2
    means = transitions.reward[variance > 0]
    one_sign = len(means) and means.min() * means.max() > 0
    if (
        one_sign
        and (
            mean2 * transitions.weight_sum**2 >= 0.999 * (variance + mean2) * transitions.weight_sq_sum
        ).all()
    ):
        jump += weights * variance @ (variance * (ratio(variance, mean2) - 1).clip(0))
    return float(jump)


def _terminal_variance(empirical: EmpiricalModel, squares: Floats) -> float:
    """The variance of rewards within terminals, which is all that a terminal's imagined step allows for."""
    weight = empirical.terminal[empirical.pair_state] * empirical.pair_weight
    if not weight.any():
        return 0.0
    return float(weight @ empirical.by_pair(empirical.probability * squares) / weight.sum())


@dataclass(frozen=True, eq=False)
class Influence:
    """A start value's error, term by term as in `EquationErrors`. For two policies, take `a - b`."""

    transitions: Floats
    rewards: Floats
    ratios: Floats | float
    pairs: Floats
    states: Floats
    starts: Floats  # from where the episodes happened to start
    fit: Floats
    unseen: Floats
    missing: Floats
    lacking: Floats  # `Policy.lacking`

    def __sub__(self, other: Influence) -> Influence:
        terms = {name: mine - vars(other)[name] for name, mine in vars(self).items() if name != "fit"}
        # Different missing actions may err in opposite directions.
        missing = np.where(self.lacking == other.lacking, terms["missing"], self.missing + other.missing)
        return Influence(**terms | {"missing": missing, "fit": _less(self.fit, other.fit)})

    @property
    def variance(self) -> float:
        random = (
            self.transitions,
            self.rewards,
            self.ratios,
            self.pairs,
            self.states,
            self.starts,
            self.fit,
        )
        return float(sum(np.vdot(terms, terms) for terms in random))

    def half_width(self, confidence: float) -> float:
        """z √variance, plus the errors that need not average out."""
        slack = np.abs(self.missing).sum() + np.abs(self.unseen).sum()
        return critical_value(confidence) * math.sqrt(self.variance) + float(slack)


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The intervals of an estimate. A segment's take from the `whole` log what can happen."""

    estimate: Estimate
    whole: Uncertainty | None = None

    @cached_property
    def errors(self) -> EquationErrors:
        return equation_errors(self.estimate, self.whole.errors.variety if self.whole else Variety())

    @cached_property
    def bounds(self) -> Bounds:
        return self.whole.bounds if self.whole else find_bounds(self.estimate)

    @cached_property
    def support(self) -> Support:
        return Support(self.estimate)

    @cached_property
    def influence(self) -> Influence:
        """The start value's error, visits · ε. Without a start, the states count as they were logged."""
        estimate, errors = self.estimate, self.errors
        empirical, chain, visits = estimate.empirical, estimate.chain, estimate.visits
        of_pairs, of_prior = visits[empirical.pair_state], visits @ chain.prior_weight
        of_transitions, starts = empirical.per_transition(of_pairs), np.zeros(empirical.size)
        if estimate.has_start and estimate.start is not None and estimate.options.start is None:
            deviation = errors.widening * (chain.values - estimate.start @ chain.values)
            starts = deviation * np.sqrt(estimate.start / (empirical.counts.effective_episodes or 1))
        return Influence(
            transitions=of_transitions * errors.own.transitions + of_prior * errors.prior.transitions,
            rewards=of_transitions * errors.own.rewards + of_prior * errors.prior.rewards,
            ratios=of_transitions * errors.own.ratios + of_prior * errors.prior.ratios
            if empirical.reweighted_from
            else 0.0,
            pairs=of_pairs * errors.own.pairs,
            states=visits * errors.own.states + of_prior * errors.prior.states,
            starts=starts,
            fit=(visits if estimate.start is None else estimate.start) @ errors.fit,
            unseen=visits * errors.unseen,
            missing=visits * errors.missing,
            lacking=estimate.policy.lacking,
        )

    @cached_property
    def start_interval(self) -> tuple[float, float] | None:
        estimate = self.estimate
        if estimate.start is None or not estimate.has_start:
            return None
        half = self.influence.half_width(estimate.options.confidence) + abs(estimate.start @ self.bias)
        low, high = self.around(
            np.array([estimate.start_value]), np.array([half]), self.support.start_unsupported
        )
        return float(low[0]), float(high[0])

    @cached_property
    def intervals(self) -> tuple[Floats, Floats]:
        """The low and high ends for each state."""
        slack = self.propagate(self.errors.missing + self.errors.unseen) + np.abs(self.bias)
        return self.around(
            self.estimate.chain.values, _random_half_widths([self]) + slack, self.support.unsupported
        )

    def difference_half_widths(self, other: Uncertainty) -> Floats:
        """Half-widths for each state's value under this policy less that under another, on one log."""
        alike = self.estimate.policy.lacking == other.estimate.policy.lacking
        mine, theirs = (
            side.propagate(
                np.column_stack(
                    [side.errors.unseen + side.errors.missing * alike, side.errors.missing * ~alike]
                )
            )
            for side in (self, other)
        )
        slack = np.abs(mine - theirs)[:, 0] + (mine + theirs)[:, 1] + np.abs(self.bias - other.bias)
        return _random_half_widths([self, other]) + slack

    @cached_property
    def bias(self) -> Floats:
        """All that a prior moves the values, if it is not fitted to the log, as Laplace's is not."""
        chain = self.estimate.chain
        return (chain.values - self.estimate.unsmoothed.x) * (not chain.prior.fitted)

    def propagate(self, errors: Floats) -> Floats:
        """(I − T)⁻¹ errors: what these errors in the equations do to the values."""
        return self.estimate.chain.system.solve(errors, tolerance=_ROUGH).x

    def around(self, values: Floats, half: Floats, unsupported: Flags | bool) -> tuple[Floats, Floats]:
        """Make intervals within the bounds. Where the log cannot tell a value, it may be anything in them."""
        (least, most), (low, high) = self.bounds.proven, self.bounds.logged
        lows = np.where(unsupported, least, np.maximum(values - np.abs(half), low))
        highs = np.where(unsupported, most, np.minimum(values + np.abs(half), high))
        return np.minimum(lows, values), np.maximum(highs, values)


def _random_half_widths(sides: Sequence[Uncertainty]) -> Floats:
    """Half-widths from the random errors, for the first side's values less those of the second, if any."""
    size, confidence = sides[0].estimate.empirical.size, sides[0].estimate.options.confidence
    weights = [side.estimate.chain.prior_weight for side in sides]
    factors, prior_factors = _factors(sides)

    def squares(errors: Iterator[Floats]) -> Floats:
        first, *second = (side.propagate(error) for side, error in zip(sides, errors, strict=True))
        return np.square(first - sum(second)).sum(axis=1)  # type: ignore[no-any-return]

    of_states = np.zeros(size)
    for factor in factors:
        own, prior = np.split(factor, 2)
        for probes in _probes(size):
            of_states += squares(
                probes * own[at, :, None] + np.outer(weight, prior[at] @ probes)
                for at, weight in enumerate(weights)
            )
    shared = squares(np.outer(weight, prior) for weight, prior in zip(weights, prior_factors, strict=True))
    shared += np.square(reduce(_less, [side.errors.fit for side in sides])).sum(axis=1)
    probed = critical_value(confidence, math.inf if size <= _EXACT_UP_TO else _PROBES)
    return np.sqrt(probed**2 * of_states + critical_value(confidence) ** 2 * shared)


def _factors(sides: Sequence[Uncertainty]) -> tuple[list[Floats], Floats]:
    """Write the errors as independent draws: one in each state for each side, and the rest for the hubs.

    A state's errors under two policies, and its part in their hubs' errors, all come from the same steps.
    This is Cholesky's factoring of their covariance. A factor's rows are the sides, then their hubs.
    """
    empirical, count = sides[0].estimate.empirical, len(sides)
    terms = [side.errors.own for side in sides] + [side.errors.prior for side in sides]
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
    rng, width = np.random.default_rng(0), max(_FEWEST_TOGETHER, _BATCH // size)
    for done in range(0, _PROBES, width):
        yield (rng.integers(0, 2, (size, min(width, _PROBES - done)), dtype=np.int8) * 2 - 1) / math.sqrt(
            _PROBES
        )
