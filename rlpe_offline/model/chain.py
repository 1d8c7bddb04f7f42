"""The Markov chain that a policy makes of the model, solved."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from rlpe_offline.model.empirical import Floats, Matrix
from rlpe_offline.model.horizon import HorizonSystem
from rlpe_offline.model.hub import Hub
from rlpe_offline.model.loops import Loops
from rlpe_offline.model.moves import Moves
from rlpe_offline.model.policy import Policy
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.solver import Solution, System


@dataclass(frozen=True, eq=False)
class Chain:
    """V = reward + γ (P + outer(jump, hub.landing)) V. A state settled by `Loops` has an empty row here."""

    hub: Hub
    taken: Floats  # for each pair, the chance that its own logged steps decide what follows its state
    whole: Matrix
    kept: Floats  # the part of each row of `whole` that is not given up to the hub
    jump: Floats
    reward: Floats
    system: System | HorizonSystem
    gamma: float
    values: Floats  # finite: the hub's for an unseen state, and 0 for an endless one
    ahead: Floats  # the values one step on, which differ only under a horizon
    error_bound: float

    @cached_property
    def P(self) -> Matrix:
        """Undiscounted."""
        return scaled_rows(self.whole, self.kept)

    @cached_property
    def hub_value(self) -> float:
        return float(self.hub.reward + self.gamma * self.hub.landing @ self.ahead)


def scaled_rows(P: Matrix, factors: Floats) -> Matrix:
    """With indices of its own: scipy sorts them in place, which would scramble a matrix that shared them."""
    data = np.repeat(factors, np.diff(P.indptr))
    data *= P.data
    return csr_array((data, P.indices.copy(), P.indptr.copy()), shape=P.shape)


def system_for(
    P: Matrix,
    jump: Floats,
    landing: Floats,
    options: ModelOptions,
    like: System | HorizonSystem | None = None,
    kept: Floats | float = 1.0,
) -> System | HorizonSystem:
    """`P` and `landing` are undiscounted, and `kept` scales the rows of `P`."""
    gamma = options.gamma
    discounted = scaled_rows(P, np.full(len(jump), gamma) * kept)
    if options.horizon is not None:
        return HorizonSystem(discounted, jump, gamma * landing, options.horizon, gamma)
    return System(discounted, jump, gamma * landing, like=like if isinstance(like, System) else None)


def solve_chain(
    moves: Moves,
    policy: Policy,
    raw: Matrix,
    loops: Loops,
    hub: Hub,
    options: ModelOptions,
    like: Chain | None = None,
) -> Chain:
    """`raw` is the policy's unsmoothed matrix, and `like` a chain that differs only in its hub."""
    logged = hub.logged
    mix = policy.mix * ~loops.settled[logged.pair_state]
    taken = mix * (1 - hub.weight)
    jump = logged.by_state(mix * hub.weight) + (logged.unseen & ~loops.settled)
    if options.smoothing.startswith("laplace"):
        whole, kept = moves.between_states(taken), np.ones(logged.size)
    else:  # the hub weighs the same in all of a state's pairs
        whole, kept = raw, (1 - jump).clip(0) * ~loops.settled
    reward = logged.by_state(taken * logged.pair_reward) + jump * hub.reward
    system = system_for(whole, jump, hub.landing, options, like.system if like else None, kept)
    solution: Solution
    if isinstance(system, HorizonSystem):
        solution, ahead = system.solve_with_next(reward)
    else:
        solution = system.solve(reward, guess=like.values if like else None)
        ahead = solution.x
    return Chain(
        hub, taken, whole, kept, jump, reward, system, options.gamma, solution.x, ahead, solution.error_bound
    )
