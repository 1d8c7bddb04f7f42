"""Intervals by the delta method, with one imagined observation in each state for what the log missed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.logged import Floats, ratio

_PROBES = 16
_EXACT_UP_TO = 256  # states; beyond it the inverse is probed
_ROUGH = 1e-6  # the tolerance of solves that only set a width


def normal_quantile(confidence: float) -> float:
    return NormalDist().inv_cdf(0.5 + confidence / 2)


@dataclass(frozen=True, eq=False)
class Influence:
    """A start value's error as a sum of independent terms, each given by its standard deviation and sign.

    Two policies on one log share their terms, so `a - b` is the error of their difference.
    """

    rows: Floats  # from how often each outcome came up
    rewards: Floats  # from the rewards' spread within each row
    pairs: Floats  # from outcomes that each pair has not shown
    states: Floats  # the same, for each state
    starts: Floats  # from where the episodes happened to start
    missing: Floats  # not random: how far each state's missing actions may shift the value
    unseen: Floats  # not random: the same for each unseen state

    def __sub__(self, other: Influence) -> Influence:
        return Influence(**{name: terms - vars(other)[name] for name, terms in vars(self).items()})

    @property
    def variance(self) -> float:
        return float(
            sum(terms @ terms for terms in (self.rows, self.rewards, self.pairs, self.states, self.starts))
        )

    def half_width(self, confidence: float) -> float:
        slack = np.abs(self.missing).sum() + np.abs(self.unseen).sum()
        return normal_quantile(confidence) * math.sqrt(self.variance) + float(slack)


class Uncertainty:
    """The errors of an estimate's Bellman equations, and what they do to its values."""

    def __init__(self, estimate: Estimate) -> None:
        self._estimate = estimate
        logged, chain, policy = estimate.logged, estimate.chain, estimate.policy
        rows, given = logged.rows, policy.given[logged.pair_state]
        y = estimate.y + estimate.moves.leverage(estimate.following)
        mean = logged.by_state(logged.frequency * estimate.logged_q)
        # Under the logged policy the choice of action is part of the noise.
        self._gap = y - logged.to_rows(np.where(given, estimate.logged_q, mean[logged.pair_state]))
        self._hub_gap = y - chain.hub.pool @ estimate.logged_q
        self._noise = np.sqrt(rows.spread / rows.mass)
        self._size = np.sqrt(rows.mass2) / rows.mass  # of a row's error, per unit of its share

        usual, rare = self._surprises()
        live, kept = ~estimate.loops.endless & ~logged.unseen, 1 - chain.jump
        self._pair_doubt = given * chain.taken / logged.pair_n * np.sqrt(rare)[logged.pair_state]
        own = np.where(policy.given, policy.missing**2 * usual, ratio(rare, logged.n**2))
        borrowed = ratio(chain.jump * kept, logged.n) * usual  # β / (n + β)²
        self._unseen = logged.unseen * np.sqrt(usual)
        self._missing = live * policy.missing * np.sqrt(usual)
        self._state_doubt = live * np.sqrt(kept**2 * own + borrowed) + self._unseen

    def _surprises(self) -> tuple[Floats, Floats]:
        """For each state, the squared distance from its value to a usual outcome and to a new one."""
        estimate = self._estimate
        logged, chain = estimate.logged, estimate.chain
        shares, squares = chain.hub.row_shares, self._gap**2
        usual = shares @ (self._hub_gap**2 + self._noise**2) + (chain.hub_value - chain.values) ** 2
        # Where rare jumps make most of the variance, this is their square, however rare they are.
        jump = shares * squares @ squares / (shares @ squares or 1.0)
        rare = np.maximum(usual, jump - estimate.beta * usual)  # smoothing already brings β usual ones
        if estimate.options.value_range:
            low, high = estimate.options.value_range
            possible = np.maximum(high - chain.values, chain.values - low) ** 2 / 2
            usual, rare = usual + possible, rare + possible
        # A terminal's reward is known as well as the terminals' rewards repeat.
        mass = logged.terminal[logged.pair_state] * logged.pair_mass
        spread = mass @ logged.by_pair(logged.share * (squares + self._noise**2)) if mass.any() else 0.0
        rare[logged.terminal] = spread / (mass.sum() or 1.0)
        return usual, rare

    @cached_property
    def influence(self) -> Influence:
        """On the start value, or without one on the mean value of the logged states."""
        estimate = self._estimate
        logged, chain, visits = estimate.logged, estimate.chain, estimate.visits
        direct = logged.to_rows(visits[logged.pair_state] * chain.taken) * logged.share * self._size
        through_hub = (visits @ chain.jump) * chain.hub.row_shares * self._size
        starts = np.zeros(logged.size)
        if estimate.has_start and estimate.start is not None and estimate.options.start is None:
            spread = chain.values - estimate.start @ chain.values
            starts = spread * np.sqrt(estimate.start / (logged.counts.effective_episodes or 1))
        return Influence(
            rows=direct * self._gap + through_hub * self._hub_gap,
            rewards=(direct + through_hub) * self._noise,
            pairs=visits[logged.pair_state] * self._pair_doubt,
            states=visits * self._state_doubt,
            starts=starts,
            missing=visits * self._missing,
            unseen=visits * self._unseen,
        )

    @cached_property
    def start_interval(self) -> tuple[float, float] | None:
        estimate = self._estimate
        if estimate.start is None or not estimate.has_start:
            return None
        half = self.influence.half_width(estimate.options.confidence) + abs(
            estimate.start @ self._laplace_bias()
        )
        low, high = self._around(np.array([estimate.start_value]), np.array([half]))
        return float(low[0]), float(high[0])

    @cached_property
    def intervals(self) -> tuple[Floats, Floats]:
        estimate = self._estimate
        logged, chain = estimate.logged, estimate.chain
        weight, noise = (logged.share * self._size) ** 2, self._noise**2

        def covariance(first: Floats, second: Floats) -> Floats:
            return logged.by_pair(weight * (first * second + noise))

        pair_variance = chain.taken**2 * covariance(self._gap, self._gap) + self._pair_doubt**2
        deviation = np.sqrt(logged.by_state(pair_variance) + self._state_doubt**2)
        # The hub is made of the same steps, so its error is partly the states' own.
        pool = chain.hub.pool
        along = ratio(logged.by_state(chain.taken * pool * covariance(self._gap, self._hub_gap)), deviation)
        apart = np.sqrt((pool**2 @ covariance(self._hub_gap, self._hub_gap) - along @ along).clip(0))
        probes, quantile = _probes(logged.size, estimate.options.confidence)
        drawn = probes * deviation[:, None] + np.outer(chain.jump, along @ probes)
        sources = np.column_stack([drawn, chain.jump * apart, self._missing + self._unseen])
        errors = chain.system.solve(sources, tolerance=_ROUGH).x
        own = np.einsum("ij,ij->i", errors[:, :-2], errors[:, :-2])
        shared = normal_quantile(estimate.options.confidence) * errors[:, -2]
        half = np.sqrt(quantile**2 * own + shared**2) + np.abs(errors[:, -1]) + np.abs(self._laplace_bias())
        return self._around(chain.values, half)

    def _laplace_bias(self) -> Floats:
        """Laplace's rule is not fitted to the log, so all that it moves a value is in doubt."""
        estimate = self._estimate
        return (estimate.chain.values - estimate.plain.values) * estimate.options.smoothing.startswith(
            "laplace"
        )

    def _around(self, values: Floats, half: Floats) -> tuple[Floats, Floats]:
        low, high = self._estimate.options.value_range or (-math.inf, math.inf)
        return np.maximum(values - half, np.minimum(low, values)), np.minimum(
            values + half, np.maximum(high, values)
        )


def _probes(size: int, confidence: float) -> tuple[Floats, float]:
    """Columns whose outer products sum to the identity, exactly or on average, and the quantile to use."""
    if size <= _EXACT_UP_TO:
        return np.eye(size), normal_quantile(confidence)
    from scipy.special import stdtrit

    signs = np.random.default_rng(0).integers(0, 2, (size, _PROBES), dtype=np.int8) * 2 - 1
    return signs / math.sqrt(_PROBES), float(stdtrit(_PROBES, 0.5 + confidence / 2))
