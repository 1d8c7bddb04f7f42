"""Smoothing: each pair gives up a little of its mass to one hub, which pools the whole log."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlpe_offline.model.empirical import EmpiricalModel, Floats, ratio, totals
from rlpe_offline.model.loops import Loops, pooled, smoothable
from rlpe_offline.model.moves import Moves
from rlpe_offline.model.policy import Policy


@dataclass(frozen=True, eq=False)
class Hub:
    """T(·|s,a) = (1 − weight) × logged + weight × hub. The hub also stands in for unseen states."""

    logged: EmpiricalModel
    weight: Floats  # of the hub, for each pair
    pool: Floats  # each pair's share in the hub
    landing: Floats  # the chance that the hub's step goes on to each state
    reward: float  # of the hub's step

    @property
    def row_shares(self) -> Floats:
        return self.logged.to_rows(self.pool) * self.logged.share

    @cached_property
    def outcomes(self) -> tuple[Floats, Floats]:
        """The hub's chance of each of `Logged.outcome`, and its reward for it."""
        logged, shares = self.logged, self.row_shares
        chance = totals(logged.outcome, shares, 2 * logged.size)
        shares *= logged.rows.reward
        return chance, ratio(totals(logged.outcome, shares, len(chance)), chance)


@dataclass(frozen=True, eq=False)
class _EvenHub(Hub):
    chance: Floats
    rewards: Floats

    @cached_property
    def outcomes(self) -> tuple[Floats, Floats]:
        return self.chance, self.rewards


def pooled_hub(logged: EmpiricalModel, moves: Moves, policy: Policy, loops: Loops, beta: float) -> Hub:
    """The hub is made of exactly the mass that it takes, so expected visits stay as logged."""
    of_states = np.maximum(ratio(beta, logged.n + beta), loops.leak)
    weight = np.where(smoothable(logged, loops), of_states[logged.pair_state], 0.0)
    pool = pooled(logged, policy.mix, loops, of_states if beta else ratio(1.0, logged.n))
    return Hub(logged, weight, pool, moves.arrivals(pool), float(pool @ logged.pair_reward))


def laplace_hub(plain: Hub, loops: Loops, alpha: float) -> Hub:
    """Add `alpha` to the count of every state as a successor, and of every ending that was logged."""
    logged = plain.logged
    if not plain.pool.any():
        return plain
    seen, rewards = plain.outcomes
    possible = np.concatenate([~(loops.endless | logged.only_an_ending), seen[logged.size :] > 0])
    possible[logged.somewhere] = False
    weight = np.where(smoothable(logged, loops), alpha / (logged.pair_n / possible.sum() + alpha), 0.0)
    chance, rewards = possible / possible.sum(), np.where(seen > 0, rewards, plain.reward)
    return _EvenHub(
        logged, weight, plain.pool, chance[: logged.size], float(chance @ rewards), chance, rewards
    )
