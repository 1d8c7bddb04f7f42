"""How far each state's Bellman equation may be off, by the delta method plus one imagined observation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from rlpe_offline.model.empirical import EmpiricalModel, Floats, Transitions, ratio
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.loops import pooled


def quantile(confidence: float, freedom: float = math.inf) -> float:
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
class Terms:
    """Independent errors, each given by its standard deviation and sign. Estimates of one log share them."""

    rows: Floats  # from how often each outcome came up
    rewards: Floats  # from the spread of the rewards within each row
    pairs: Floats  # from outcomes that each pair has not shown
    states: Floats  # the same, for each state

    def covariance(self, other: Terms, logged: EmpiricalModel) -> Floats:
        """State by state."""
        of_pairs = logged.by_pair(self.rows * other.rows + self.rewards * other.rewards)
        return logged.by_state(of_pairs + self.pairs * other.pairs) + self.states * other.states


@dataclass(frozen=True, eq=False)
class Noise:
    own: Terms  # of each state's equation
    hub: Terms  # of the hub's value; they all add up to one error
    strength: Floats  # one error, of how hard to smooth, as it shows in the values
    missing: Floats  # not random: how far the actions that a state lacks may shift it
    unseen: Floats  # not random: how far an unseen state may lie from the hub
    widening: float  # already applied: on a log of few steps even the variance is a guess


def noise_of(estimate: Estimate) -> Noise:
    logged, chain, policy, options = estimate.logged, estimate.chain, estimate.policy, estimate.options
    rows, given = logged.rows, policy.given[logged.pair_state]
    y = estimate.y + estimate.moves.leverage(estimate.following)
    # Under the logged policy the choice of action is part of the noise.
    state_mean = logged.by_state(logged.frequency * estimate.logged_q)[logged.pair_state]
    gap = y - logged.to_rows(np.where(given, estimate.logged_q, state_mean))
    spread = np.sqrt(rows.reward_m2 / rows.weight_sum)

    widening = quantile(options.confidence, max(1, logged.n.sum() - 1)) / quantile(options.confidence)
    usual, of_states, of_pairs, of_hub = (
        widening * np.sqrt(square) for square in _imagined(estimate, gap, spread)
    )
    live, kept = ~estimate.loops.endless & ~logged.unseen, 1 - chain.jump
    imagined = kept * np.where(policy.given, policy.missing * usual, ratio(of_states, logged.n))
    borrowed = np.sqrt(ratio(chain.jump * kept.clip(0), logged.n)) * usual  # √β / (n + β)
    size = np.sqrt(rows.weight_sq_sum)
    own_size = logged.to_rows(widening * chain.taken / logged.pair_mass) * size
    hub_size = np.multiply(logged.to_rows(widening * chain.hub.pool / logged.pair_mass), size, out=size)
    y -= chain.hub.pool @ estimate.logged_q
    # The rows' arrays are the largest, so each is reused.
    own = Terms(
        rows=np.multiply(own_size, gap, out=gap),
        rewards=np.multiply(own_size, spread, out=own_size),
        pairs=given * chain.taken / logged.pair_n * of_pairs,
        states=live * np.hypot(imagined, borrowed) + logged.unseen * usual / math.sqrt(1 + estimate.beta),
    )
    hub = Terms(
        rows=np.multiply(hub_size, y, out=y),
        rewards=np.multiply(hub_size, spread, out=spread),
        pairs=np.zeros(len(given)),
        states=np.zeros(logged.size),
    )
    hub.states[logged.somewhere] = of_hub * (chain.hub.pool**2 / logged.pair_n).sum()
    return Noise(
        own, hub, _of_strength(estimate), live * policy.missing * usual, logged.unseen * usual, widening
    )


def _of_strength(estimate: Estimate) -> Floats:
    """Where few states set β, it is a guess, and so is what smoothing moves (Morris's correction)."""
    chain = estimate.chain
    states = int(np.count_nonzero(chain.jump * estimate.logged.n))
    doubted = math.sqrt(2 / max(states - 1, 2)) if estimate.beta else 0.0
    return doubted * (chain.values - estimate.plain.x)


def _imagined(estimate: Estimate, gap: Floats, spread: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Squared distances: from each state to a usual outcome; from each state, pair and hub to a new one."""
    logged, chain, mix = estimate.logged, estimate.chain, estimate.policy.mix
    # Whatever the policy, every logged action tells of what can happen.
    pool = pooled(logged, logged.frequency, estimate.loops, ratio(1.0, logged.n + estimate.beta))
    shares, squares = logged.to_rows(pool) * logged.share, gap**2 + spread**2
    usual = shares @ ((estimate.y - chain.hub_value) ** 2 + spread**2) + (chain.hub_value - chain.values) ** 2
    jump = _jump(logged.rows, shares, squares)
    possible = np.zeros(logged.size)
    if estimate.options.value_range:
        low, high = estimate.options.value_range
        possible = np.maximum(high - chain.values, chain.values - low) ** 2 / 2
    # A new outcome is a usual one, or a jump if that is more than what smoothing brings: β usual ones.
    of_states = usual + possible + (jump - (1 + estimate.beta) * usual).clip(0)
    of_states[logged.terminal] = _terminal_variance(logged, squares)
    # Under another policy each pair imagines a usual outcome, and the thinnest share the state's one jump.
    state, thinness = logged.pair_state, mix**2 / logged.pair_n
    beyond = (jump - (1 + estimate.beta * ratio(logged.frequency, mix) ** 2) * usual[state]).clip(0)
    of_pairs = (usual + possible)[state] + beyond * ratio(thinness, logged.by_state(thinness)[state])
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


def _terminal_variance(logged: EmpiricalModel, squares: Floats) -> float:
    """A terminal's reward is known as well as the terminals' rewards repeat."""
    mass = logged.terminal[logged.pair_state] * logged.pair_mass
    return float(mass @ logged.by_pair(logged.share * squares) / mass.sum()) if mass.any() else 0.0
