"""The Markov chain that a policy makes of the model, solved."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from rlpe_offline.model.empirical import Floats, Matrix, Successors
from rlpe_offline.model.loops import Loops
from rlpe_offline.model.policy import Policy
from rlpe_offline.model.smoothing import Prior
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.solver import Solution, System
from rlpe_offline.solver.horizon import HorizonSystem


@dataclass(frozen=True, eq=False)
class SolvedChain:
    """V = reward + γ (P + outer(jump, hub.landing)) V. A state settled by `Loops` has an empty row here."""

    prior: Prior
    own_weight: Floats  # for each pair, the chance that its own logged steps decide what follows its state
    whole: Matrix
    kept: Floats  # the part of each row of `whole` that is not given up to the hub
    prior_weight: Floats
    reward: Floats
    system: System | HorizonSystem
    gamma: float
    values: Floats  # finite: the hub's for an unseen state, and 0 for an endless one
    next_values: Floats  # the values one step on, which differ only under a horizon
    error_bound: float

    @cached_property
    def matrix(self) -> Matrix:
        return scaled_rows(self.whole, self.gamma * self.kept)

    def step(self, values: Floats) -> Floats:
        return np.asarray(
            self.matrix @ values + self.prior_weight * (self.gamma * self.prior.next_states @ values)
        )

    def step_back(self, present: Floats) -> Floats:
        return np.asarray(
            self.matrix.T @ present
            + np.multiply.outer(self.gamma * self.prior.next_states, self.prior_weight @ present)
        )

    @cached_property
    def prior_values(self) -> float:
        return float(self.prior.reward + self.gamma * self.prior.next_states @ self.next_values)


def scaled_rows(P: Matrix, factors: Floats) -> Matrix:
    """With indices of its own: scipy sorts them in place, which would scramble a matrix that shared them."""
    data = np.repeat(factors, np.diff(P.indptr))
    data *= P.data
    return csr_array((data, P.indices.copy(), P.indptr.copy()), shape=P.shape)


def make_system(P: Matrix, jump: Floats, next_states: Floats, horizon: int | None) -> System | HorizonSystem:
    return discounted_system(P, jump, next_states, ModelOptions(horizon=horizon))


def discounted_system(
    P: Matrix,
    jump: Floats,
    next_states: Floats,
    options: ModelOptions,
    like: System | HorizonSystem | None = None,
    kept: Floats | float = 1.0,
) -> System | HorizonSystem:
    """`P` and `landing` are undiscounted, and `kept` scales the rows of `P`."""
    gamma = options.gamma
    discounted = scaled_rows(P, np.full(len(jump), gamma) * kept)
    if options.horizon is not None:
        return HorizonSystem(discounted, jump, gamma * next_states, options.horizon, gamma)
    return System(discounted, jump, gamma * next_states, like=like if isinstance(like, System) else None)


def solve_chain(
    successors: Successors,
    policy: Policy,
    raw: Matrix,
    loops: Loops,
    prior: Prior,
    options: ModelOptions,
    like: SolvedChain | None = None,
) -> SolvedChain:
    """`raw` is the policy's unsmoothed matrix, and `like` a chain that differs only in its hub."""
    empirical = prior.empirical
    mix = policy.mix * ~loops.settled[empirical.pair_state]
    taken = mix * (1 - prior.weight)
    jump = empirical.by_state(mix * prior.weight) + (empirical.unseen & ~loops.settled)
    if options.smoothing.startswith("laplace"):
        whole, kept = successors.between_states(taken), np.ones(empirical.size)
    else:  # the hub weighs the same in all of a state's pairs
        whole, kept = raw, (1 - jump).clip(0) * ~loops.settled
    reward = empirical.by_state(taken * empirical.pair_reward) + jump * prior.reward
    system = discounted_system(whole, jump, prior.next_states, options, like.system if like else None, kept)
    solution: Solution
    if isinstance(system, HorizonSystem):
        solution, ahead = system.solve_with_next(reward)
    else:
        solution = system.solve(reward, guess=like.values if like else None)
        ahead = solution.x
    return SolvedChain(
        prior,
        taken,
        whole,
        kept,
        jump,
        reward,
        system,
        options.gamma,
        solution.x,
        ahead,
        solution.error_bound,
    )
