"""What the noise in the Bellman equations does to the values, and to differences between two policies."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlpe_offline.model.empirical import Floats, ratio
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.noise import noise_of, quantile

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
        return quantile(confidence) * math.sqrt(self.variance) + float(slack)


class Uncertainty:
    def __init__(self, estimate: Estimate) -> None:
        self.estimate = estimate
        self.noise = noise_of(estimate)

    @cached_property
    def influence(self) -> Influence:
        """On the start value, or without one on the equations of the states as often as they were logged."""
        estimate, own, hub = self.estimate, self.noise.own, self.noise.hub
        logged, chain, visits = estimate.logged, estimate.chain, estimate.visits
        of_pairs, of_hub = visits[logged.pair_state], visits @ chain.jump
        of_rows, starts = logged.to_rows(of_pairs), np.zeros(logged.size)
        if estimate.has_start and estimate.start is not None and estimate.options.start is None:
            spread = self.noise.widening * (chain.values - estimate.start @ chain.values)
            starts = spread * np.sqrt(estimate.start / (logged.counts.effective_episodes or 1))
        return Influence(
            rows=of_rows * own.rows + of_hub * hub.rows,
            rewards=of_rows * own.rewards + of_hub * hub.rewards,
            pairs=of_pairs * own.pairs,
            states=visits * own.states + of_hub * hub.states,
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
        slack = self.spread_by(self.noise.missing + self.noise.unseen) + np.abs(self.bias)
        return self._around(self.estimate.chain.values, _random_half_widths([self]) + slack)

    def difference_half_widths(self, other: Uncertainty) -> Floats:
        """For each state's value under this policy less its value under another, from the same log."""
        alike = self.estimate.policy.lacking == other.estimate.policy.lacking
        mine, theirs = (
            side.spread_by(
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

    def spread_by(self, errors: Floats) -> Floats:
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
    size, confidence = sides[0].estimate.logged.size, sides[0].estimate.options.confidence
    jumps = [side.estimate.chain.jump for side in sides]
    factors, hub_factors = _factors(sides)

    def squares(errors: Iterator[Floats]) -> Floats:
        first, *second = (side.spread_by(error) for side, error in zip(sides, errors, strict=True))
        return np.square(first - sum(second)).sum(axis=1)  # type: ignore[no-any-return]

    of_states = np.zeros(size)
    for factor in factors:
        own, hub = np.split(factor, 2)
        for probes in _probes(size):
            of_states += squares(
                probes * own[at, :, None] + np.outer(jump, hub[at] @ probes) for at, jump in enumerate(jumps)
            )
    shared = squares(np.outer(jump, hub) for jump, hub in zip(jumps, hub_factors, strict=True))
    shared += np.subtract.reduce([side.noise.strength for side in sides]) ** 2
    probed = quantile(confidence, math.inf if size <= _EXACT_UP_TO else _PROBES)
    return np.sqrt(probed**2 * of_states + quantile(confidence) ** 2 * shared)


def _factors(sides: Sequence[Uncertainty]) -> tuple[list[Floats], Floats]:
    """The errors in terms of independent draws: one in each state for each side, and the rest for the hubs.

    A state's errors under two policies, and its part in their hubs' errors, all come from the same steps.
    This is Cholesky's factoring of their covariance. A factor's rows are the sides, then their hubs.
    """
    logged, count = sides[0].estimate.logged, len(sides)
    terms = [side.noise.own for side in sides] + [side.noise.hub for side in sides]
    factors: list[Floats] = []
    for at in range(count):
        whole = np.array([term.covariance(terms[at], logged) for term in terms])
        left = whole - sum(factor * factor[at] for factor in factors)
        deviation = np.sqrt(np.where(left[at] > 1e-12 * whole[at], left[at], 0))
        factors.append(left * ratio(1.0, deviation))
    hubs = np.array([[a.covariance(b, logged).sum() for b in terms[count:]] for a in terms[count:]])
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
