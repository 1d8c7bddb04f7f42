"""Smoothing: each pair gives up a little of its mass to one hub, which pools the whole log."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlpe_offline.model.empirical import EmpiricalModel, Floats, Successors, ratio, totals
from rlpe_offline.model.loops import Loops, pooled, smoothable
from rlpe_offline.model.policy import Policy


@dataclass(frozen=True, eq=False)
class Prior:
    """T(·|s,a) = (1 − weight) × logged + weight × hub. The hub also stands in for unseen states."""

    empirical: EmpiricalModel
    weight: Floats  # of the hub, for each pair
    pool: Floats  # each pair's share in the hub
    next_states: Floats  # the chance that the hub's step goes on to each state
    reward: float  # of the hub's step

    @property
    def transition_shares(self) -> Floats:
        return self.empirical.per_transition(self.pool) * self.empirical.probability

    @cached_property
    def outcomes(self) -> tuple[Floats, Floats]:
        """The hub's chance of each of `Logged.outcome`, and its reward for it."""
        empirical, shares = self.empirical, self.transition_shares
        chance = totals(empirical.outcome, shares, 2 * empirical.size)
        shares *= empirical.transitions.reward
        return chance, ratio(totals(empirical.outcome, shares, len(chance)), chance)


@dataclass(frozen=True, eq=False)
class _EvenHub(Prior):
    chance: Floats
    rewards: Floats

    @cached_property
    def outcomes(self) -> tuple[Floats, Floats]:
        return self.chance, self.rewards


def pooled_hub(
    empirical: EmpiricalModel, successors: Successors, policy: Policy, loops: Loops, beta: float
) -> Prior:
    """The hub is made of exactly the mass that it takes, so expected visits stay as logged."""
    of_states = np.maximum(ratio(beta, empirical.n + beta), loops.leak)
    weight = np.where(smoothable(empirical, loops), of_states[empirical.pair_state], 0.0)
    pool = pooled(empirical, policy.mix, loops, of_states if beta else ratio(1.0, empirical.n))
    return Prior(empirical, weight, pool, successors.arrivals(pool), float(pool @ empirical.pair_reward))


def laplace_hub(plain: Prior, loops: Loops, alpha: float) -> Prior:
    """Add `alpha` to the count of every state as a successor, and of every ending that was logged."""
    empirical = plain.empirical
    if not plain.pool.any():
        return plain
    seen, rewards = plain.outcomes
    possible = np.concatenate([~(loops.endless | empirical.only_an_ending), seen[empirical.size :] > 0])
    possible[empirical.unknown_state] = False
    weight = np.where(smoothable(empirical, loops), alpha / (empirical.pair_n / possible.sum() + alpha), 0.0)
    chance, rewards = possible / possible.sum(), np.where(seen > 0, rewards, plain.reward)
    return _EvenHub(
        empirical, weight, plain.pool, chance[: empirical.size], float(chance @ rewards), chance, rewards
    )


_MOST = 1000.0


def choose_beta(empirical: EmpiricalModel, successors: Successors, chance: Floats, y: Floats) -> float:
    """The weaker of what the transitions and the values ask for, and never quite 0.

    `chance` is the policy's for each pair that takes part, and `y` each row's unsmoothed return.
    """
    least = 0.01 * _episodes(empirical) / empirical.n.sum()
    # From mass to the steps that the policy would have taken; 1 for the logged policy without weights.
    scale = chance * empirical.n[empirical.pair_state] / empirical.pair_weight
    most = min(_by_variance(empirical, scale, y), _MOST)
    return float(least if most <= least else _by_likelihood(empirical, successors, scale, least, most))


def _episodes(empirical: EmpiricalModel) -> float:
    if empirical.counts.effective_episodes:
        return empirical.counts.effective_episodes
    n = empirical.by_pair(empirical.probability * empirical.transitions.ends) @ empirical.pair_n
    return max(float(n), 1.0)


def _by_variance(empirical: EmpiricalModel, scale: Floats, y: Floats) -> float:
    """The variance of y within states over that between them, as in a one-way analysis of variance."""
    n = empirical.by_state(scale * empirical.pair_weight)
    total, states = n.sum(), np.count_nonzero(n)
    if states < 2 or total - states < 1e-6:
        return math.inf
    mean = ratio(empirical.by_state(scale * empirical.by_pair(empirical.transitions.weight_sum * y)), n)
    gap = y - empirical.per_transition(mean[empirical.pair_state])
    gap *= gap
    gap *= empirical.transitions.weight_sum
    gap += empirical.transitions.reward_m2
    within = scale @ empirical.by_pair(gap) / (total - states)
    between = (n @ (mean - n @ mean / total) ** 2 - (states - 1) * within) / (total - n @ n / total)
    return float(within / between) if between > 0 else math.inf


def _by_likelihood(
    empirical: EmpiricalModel, successors: Successors, scale: Floats, low: float, high: float
) -> float:
    """The β from `low` to `high` that best predicts each step's successor from all the other steps."""
    rows, total = empirical.transitions, scale @ empirical.pair_weight
    arrivals = successors.arrivals(scale * empirical.pair_weight)
    alike = np.append(arrivals, np.full(empirical.size, total - arrivals.sum()))  # steps, for each outcome
    count = empirical.per_transition(scale * (empirical.pair_n > 1.5))
    count *= rows.weight_sum
    count *= (alike > 1.5)[empirical.outcome]
    if not count.any():
        return high
    others, others_count = _binned(empirical.n - 1, empirical.by_state(empirical.by_pair(count)))
    # Most rows of a sparse log hold a single step, which its pair's other steps do not foresee.
    repeated = (empirical.steps["n"] > 1).to_numpy()
    at = np.flatnonzero(repeated)
    pair = empirical.pair[at]
    mass = rows.weight_sum[at]
    one = rows.weight_sq_sum[at] / mass
    own = (empirical.n[empirical.pair_state[pair]] - 1) * ratio(
        (mass - one).clip(0), empirical.pair_weight[pair] - one
    )
    own *= ratio(total - 1, alike[empirical.outcome[at]] - 1)
    own, own_count = _binned(np.append(own, 0.0), np.append(count[at], count.sum(where=~repeated)))

    def rising(beta: float) -> bool:
        # The slope of Σ count × log((own + β) / (others + β)).
        return bool(own_count @ (1 / (own + beta)) >= others_count @ (1 / (others + beta)) * (1 - 1e-12))

    if rising(high):
        return high
    while high > 1.01 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if rising(middle) else (low, middle)
    return low


def _binned(numbers: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Numbers within 1% of each other become their mean, so that a long log is as quick to search."""
    leading_bits = (np.abs(numbers, dtype=np.float32).view(np.uint32) >> 16).astype(np.intp)
    sums, sizes = np.bincount(leading_bits, counts * numbers), totals(leading_bits, counts, 0)
    return sums[sizes > 0] / sizes[sizes > 0], sizes[sizes > 0]
