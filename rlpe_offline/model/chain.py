"""The Markov chain that a policy and a prior make of the model, and its solve."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from rlpe_offline.model.empirical import Floats, Matrix
from rlpe_offline.model.loops import Loops
from rlpe_offline.model.policy import Policy
from rlpe_offline.model.smoothing import Prior
from rlpe_offline.solver import System
from rlpe_offline.solver.horizon import HorizonSystem


@dataclass(frozen=True, eq=False)
class SolvedChain:
    """The Markov chain that a policy and a prior make of the model, with its values:

        V = reward + (matrix + outer(prior_weight, prior.discounted_next_states)) V

    A state that `Loops` has settled has an empty row, and the value 0 here.
    """

    prior: Prior
    own_weight: Floats  # for each pair, the chance that its own logged steps decide what follows its state
    prior_weight: Floats  # for each state, the chance that the prior decides
    matrix: Matrix  # discounted
    reward: Floats
    system: System | HorizonSystem
    values: Floats  # finite: the prior's for an unseen state, and 0 for an endless one
    next_values: Floats  # the values one step on, which differ only under a horizon
    error_bound: float

    def step(self, values: Floats) -> Floats:
        """For each state, the expected discounted value one step on. `values` may have several columns."""
        through_prior = np.multiply.outer(self.prior_weight, self.prior.discounted_next_states @ values)
        return np.asarray(self.matrix @ values + through_prior)

    def step_back(self, present: Floats) -> Floats:
        """The discounted chance of each state one step after `present`, which may have several columns."""
        through_prior = np.multiply.outer(self.prior.discounted_next_states, self.prior_weight @ present)
        return np.asarray(self.matrix.T @ present + through_prior)


def solve_chain(
    prior: Prior,
    policy: Policy,
    matrix: Matrix,
    loops: Loops,
    horizon: int | None,
    like: SolvedChain | None = None,
) -> SolvedChain:
    """Solve the policy's chain under this prior.

    `matrix` is `Estimate.matrix`. `like` is a chain that differs only in its prior, to start from.
    """
    empirical = prior.empirical
    mix = policy.mix * ~loops.settled[empirical.pair_state]
    own_weight = mix * (1 - prior.weight)
    prior_weight = empirical.by_state(mix * prior.weight) + (empirical.unseen & ~loops.settled)
    if prior.weighs_by_pair:
        matrix = prior.discounted.between_states(own_weight)
    else:
        matrix = scale_rows(matrix, (1 - prior_weight).clip(0) * ~loops.settled)
    reward = empirical.by_state(own_weight * empirical.pair_reward) + prior_weight * prior.rewards
    reward += prior.extra_reward
    gamma, known = prior.discounted.largest_discount, like.system if like else None
    system = make_system(matrix, prior_weight, prior.discounted_next_states, horizon, gamma, known)
    if isinstance(system, HorizonSystem):
        solution, next_values = system.solve_with_next(reward)
    else:
        solution = system.solve(reward, guess=like.values if like else None)
        next_values = solution.x
    return SolvedChain(
        prior, own_weight, prior_weight, matrix, reward, system, solution.x, next_values, solution.error_bound
    )


def make_system(
    P: Matrix,
    jump: Floats,
    landing: Floats,
    horizon: int | None,
    gamma: float = 1.0,
    like: System | HorizonSystem | None = None,
) -> System | HorizonSystem:
    """Set up x = b + (P + outer(jump, landing)) x, summed over all steps or up to the horizon.

    P and `landing` are discounted already, and `gamma` is the largest of their factors.
    """
    if horizon is not None:
        return HorizonSystem(P, jump, landing, horizon, gamma)
    return System(P, jump, landing, like=like if isinstance(like, System) else None)


def scale_rows(P: Matrix, factors: Floats) -> Matrix:
    """Multiply each row by its factor. Rows of factor 0 are left out, and P itself serves if none changes."""
    lengths = np.diff(P.indptr)
    if (factors[lengths > 0] == 1).all():
        return P
    kept = P[np.flatnonzero(factors)]  # a copy, since scipy may sort a matrix's indices in place
    lengths[factors == 0] = 0
    kept.data *= np.repeat(factors, lengths)
    offsets = np.concatenate([[0], np.cumsum(lengths)], dtype=P.indptr.dtype)
    return csr_array((kept.data, kept.indices, offsets), shape=P.shape)
