"""Smoothing: the prior that each state shrinks to, and how strongly. See docs/method.md#smoothing.

The prior is one *hub*, which pools the steps of the whole log. What a composite state's parts say of it
goes into `Prior.shift`, so the smoothed model is always a sparse Markov chain with one shared row.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from rlpe_offline.model.empirical import EmpiricalModel, Floats, ratio, totals
from rlpe_offline.model.loops import Loops, pool_shares, smoothable
from rlpe_offline.model.parts import PartsPrior
from rlpe_offline.model.policy import Policy
from rlpe_offline.model.successors import Successors

_MOST_BETA = 1000.0


@dataclass(frozen=True, eq=False)
class Prior:
    """What stands in for a share of each pair's steps, and for all the steps of an unseen state:

    T(·|s,a) = (1 − weight) × logged shares + weight × next_states
    R(s,a)   = (1 − weight) × logged mean   + weight × (reward + shift(s)) + extra_reward(s)
    """

    successors: Successors
    discounted: Successors
    beta: float  # how many steps the prior is worth in each state
    weight: Floats  # for each pair
    pool: Floats  # each pair's share of the hub's steps
    discounted_next_states: Floats
    reward: float  # the mean of the hub's steps
    shift: Floats  # for each state, how far its prior value lies above the hub's
    extra_reward: Floats  # for each state, what `shrink_rewards` adds to every step
    parts: PartsPrior | None = field(default=None, kw_only=True)  # where `shift` comes from, unless it is 0

    fitted = True  # to the log. If not, all that it moves a value is in doubt
    weighs_by_pair = False  # rather than alike in all the pairs of a state

    @property
    def empirical(self) -> EmpiricalModel:
        return self.successors.empirical

    @cached_property
    def next_states(self) -> Floats:
        """The chance that the hub's step goes on to each state."""
        return self.successors.arrivals(self.pool)

    @property
    def rewards(self) -> Floats:
        """The reward of the prior's step, from each state."""
        return self.reward + self.shift

    def hub_value(self, next_values: Floats) -> float:
        """The mean of r + γV(s') over the hub's steps."""
        return float(self.reward + self.discounted_next_states @ next_values)

    def values(self, next_values: Floats) -> Floats:
        """The value that each state shrinks to."""
        return self.hub_value(next_values) + self.shift

    def predict(self, parts: pl.DataFrame, next_values: Floats) -> Floats:
        """The same for states with these parts, which the log need not have."""
        shifts = np.zeros(parts.height)
        if self.parts:
            shifts = self.parts.shifts(self.parts.regression.states.features.design(parts))
        return self.hub_value(next_values) + shifts

    def smooth(self, of_pairs: Floats, of_states: Floats) -> Floats:
        """Shrink each pair's own reward or value toward the prior's for its state."""
        state = self.empirical.pair_state
        return (1 - self.weight) * of_pairs + self.weight * of_states[state] + self.extra_reward[state]

    @property
    def transition_shares(self) -> Floats:
        """Each transition's share of the hub's steps."""
        return self.empirical.per_transition(self.pool) * self.empirical.probability

    @cached_property
    def outcomes(self) -> tuple[Floats, Floats]:
        """The hub's chance of each `EmpiricalModel.outcome`, and its mean reward for it."""
        empirical, shares = self.empirical, self.transition_shares
        chance = totals(empirical.outcome, shares, 2 * empirical.size)
        shares *= empirical.transitions.reward
        return chance, ratio(totals(empirical.outcome, shares, len(chance)), chance)

    def smoothed_transitions(self) -> tuple[Floats, Floats]:
        """Each transition's smoothed probability and smoothed reward."""
        empirical, (chances, rewards) = self.empirical, self.outcomes
        from_prior = empirical.per_transition(self.weight) * chances[empirical.outcome]
        probability = empirical.per_transition(1 - self.weight) * empirical.probability + from_prior
        prior_reward = rewards[empirical.outcome] + empirical.per_transition(self.shift[empirical.pair_state])
        own = empirical.transitions.reward
        extra = empirical.per_transition(self.extra_reward[empirical.pair_state])
        return probability, (prior_reward - own) * from_prior / probability + own + extra

    def unlogged_chance(self) -> Floats:
        """Each pair's smoothed chance of the outcomes that it has not shown."""
        shown = self.empirical.by_pair(self.outcomes[0][self.empirical.outcome])
        unlogged: Floats = self.weight * (1 - shown).clip(0)
        return unlogged


@dataclass(frozen=True, eq=False)
class LaplacePrior(Prior):
    """A hub that gives every possible outcome the same chance."""

    outcome_chances: Floats
    outcome_rewards: Floats

    fitted = False
    weighs_by_pair = True

    @cached_property
    def next_states(self) -> Floats:
        return self.outcome_chances[: self.empirical.size]

    @cached_property
    def outcomes(self) -> tuple[Floats, Floats]:
        return self.outcome_chances, self.outcome_rewards


def choose_prior(
    smoothing: str, plain: Prior, policy: Policy, loops: Loops, values: Callable[[], Floats]
) -> Prior:
    """Make the prior that --smoothing names. `plain` is the prior of β = 0, and `values` solves for it."""
    method, _, alpha = smoothing.partition(":")
    if method == "laplace":
        return _laplace_prior(plain, loops, float(alpha or 1))
    beta = _choose_beta(plain, smoothable(plain.empirical, loops) * policy.mix, values)
    return pooled_prior(plain.successors, plain.discounted, policy, loops, beta)


def pooled_prior(
    successors: Successors,
    discounted: Successors,
    policy: Policy,
    loops: Loops,
    beta: float,
    trust: Floats | float = 1.0,
) -> Prior:
    """Make the hub of weight β / (n + β). It pools the steps it replaces, so visits stay as logged.

    `trust` scales β for each state.
    """
    empirical = successors.empirical
    of_states = np.maximum(ratio(trust * beta, empirical.n + trust * beta), loops.leak)
    weight = np.where(smoothable(empirical, loops), of_states[empirical.pair_state], 0.0)
    pool = pool_shares(empirical, policy.mix, loops, of_states if beta else ratio(1.0, empirical.n))
    reward = float(pool @ empirical.pair_reward)
    return Prior(
        successors,
        discounted,
        beta,
        weight,
        pool,
        discounted.arrivals(pool),
        reward,
        shift=np.zeros(empirical.size),
        extra_reward=np.zeros(empirical.size),
    )


def _laplace_prior(plain: Prior, loops: Loops, alpha: float) -> Prior:
    """Add α to each pair's count of each of K outcomes: weight = αK / (n + αK).

    The outcomes are every state as a successor, and every ending that was logged.
    """
    empirical = plain.empirical
    if not plain.pool.any():
        return plain
    seen, rewards = plain.outcomes
    possible = np.concatenate([~(loops.endless | empirical.only_an_ending), seen[empirical.size :] > 0])
    possible[empirical.unknown_state] = False
    weight = np.where(smoothable(empirical, loops), alpha / (empirical.pair_n / possible.sum() + alpha), 0.0)
    chances, rewards = possible / possible.sum(), np.where(seen > 0, rewards, plain.reward)
    return LaplacePrior(
        plain.successors,
        plain.discounted,
        beta=0.0,
        weight=weight,
        pool=plain.pool,
        discounted_next_states=plain.discounted.mean_discount(plain.pool) * chances[: empirical.size],
        reward=float(chances @ rewards),
        shift=plain.shift,
        extra_reward=plain.extra_reward,
        outcome_chances=chances,
        outcome_rewards=rewards,
    )


def _choose_beta(plain: Prior, chance: Floats, values: Callable[[], Floats]) -> float:
    """Take the smaller of the βs that the values and the transitions ask for, but never quite 0.

    `chance` is the policy's, for each pair that takes part in smoothing.
    """
    empirical = plain.empirical
    least = 0.01 * _episodes(empirical) / empirical.n.sum()
    # From weights to the steps that the policy would have taken; 1 for the logged policy without weights.
    scale = chance * empirical.n[empirical.pair_state] / empirical.pair_weight
    with ThreadPoolExecutor(1) as beside:
        rising = beside.submit(_likelihood_rises, plain.successors, scale)
        most = min(_beta_by_variance(plain.discounted, scale, values()), _MOST_BETA)
    return float(least if most <= least else _peak(rising.result(), least, most))


def _episodes(empirical: EmpiricalModel) -> float:
    """The number of episodes or, for loose steps, of endings."""
    if empirical.counts.effective_episodes:
        return empirical.counts.effective_episodes
    endings = empirical.by_pair(empirical.probability * empirical.transitions.ends) @ empirical.pair_n
    return max(float(endings), 1.0)


def _beta_by_variance(discounted: Successors, scale: Floats, values: Floats) -> float:
    """Divide the variance of y = r + γV(s') within states by that between them, as in a one-way ANOVA:

    within  = Σ (y − ȳ_s)² / (N − K)                                   for N steps and K states
    between = (Σ n_s (ȳ_s − ȳ)² − (K − 1) within) / (N − Σ n_s² / N)
    """
    empirical, transitions = discounted.empirical, discounted.empirical.transitions
    n = empirical.by_state(scale * empirical.pair_weight)
    total, states = n.sum(), np.count_nonzero(n)
    if states < 2 or total - states < 1e-6:
        return math.inf
    y = discounted.values_after(values) + transitions.reward
    mean = ratio(empirical.by_state(scale * empirical.by_pair(transitions.weight_sum * y)), n)
    y -= empirical.per_transition(mean[empirical.pair_state])
    within = (
        scale @ empirical.by_pair(y**2 * transitions.weight_sum + transitions.reward_m2) / (total - states)
    )
    between = (n @ (mean - n @ mean / total) ** 2 - (states - 1) * within) / (total - n @ n / total)
    return float(within / between) if between > 0 else math.inf


def _likelihood_rises(successors: Successors, scale: Floats) -> Callable[[float], bool]:
    """Make the test of whether a larger β would better predict each step's outcome from all the other steps.

    That goes by the leave-one-out likelihood, Σ over steps of log((own + β) / (others + β)), where

        others = n_s − 1
        own    = others × the outcome's share of the pair's other steps / its share of the log's other steps
    """
    empirical = successors.empirical
    transitions, total = empirical.transitions, scale @ empirical.pair_weight
    arrivals = successors.arrivals(scale * empirical.pair_weight)
    outcome_steps = np.append(arrivals, np.full(empirical.size, total - arrivals.sum()))
    count = empirical.per_transition(scale * (empirical.pair_n > 1.5))
    count *= transitions.weight_sum
    count *= (outcome_steps > 1.5)[empirical.outcome]
    if not count.any():
        return lambda _: True
    others, others_count = _binned(empirical.n - 1, empirical.by_state(empirical.by_pair(count)))
    # Most transitions of a sparse log hold a single step, for which `own` is 0.
    repeated = (empirical.steps["n"] > 1).to_numpy()
    at = np.flatnonzero(repeated)
    pair, weight = empirical.pair[at], transitions.weight_sum[at]
    one_step = transitions.weight_sq_sum[at] / weight
    own = ratio((weight - one_step).clip(0), empirical.pair_weight[pair] - one_step)
    own *= empirical.n[empirical.pair_state[pair]] - 1
    own *= ratio(total - 1, outcome_steps[empirical.outcome[at]] - 1)
    own, own_count = _binned(np.append(own, 0.0), np.append(count[at], count.sum(where=~repeated)))

    def rising(beta: float) -> bool:
        return bool(own_count @ (1 / (own + beta)) >= others_count @ (1 / (others + beta)) * (1 - 1e-12))

    return rising


def _peak(rising: Callable[[float], bool], low: float, high: float) -> float:
    """Find where from `low` to `high` a function stops rising, to within 1%."""
    if rising(high):
        return high
    while high > 1.01 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if rising(middle) else (low, middle)
    return low


def _binned(numbers: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Replace numbers within 1% of each other by their mean, so that a long log is quick to search."""
    leading_bits = (np.abs(numbers, dtype=np.float32).view(np.uint32) >> 16).astype(np.intp)
    sums, sizes = np.bincount(leading_bits, counts * numbers), totals(leading_bits, counts, 0)
    return sums[sizes > 0] / sizes[sizes > 0], sizes[sizes > 0]
