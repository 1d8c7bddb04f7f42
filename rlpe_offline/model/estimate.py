"""From counts and options to values: the record that every table, interval and analysis reads.

The steps, each explained in docs/method.md: discount the successors, lay the policy over them, set endless
loops aside, solve without smoothing, choose a prior from those values, and solve again with it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from rlpe_offline.errors import DataError, did_you_mean
from rlpe_offline.model.empirical import EmpiricalModel, Floats, Matrix
from rlpe_offline.model.loops import Loops, find_loops, without_bound
from rlpe_offline.model.policy import Policy, resolve_policy
from rlpe_offline.model.reweighting import reweigh
from rlpe_offline.model.smoothing import Prior, choose_prior, pooled_prior
from rlpe_offline.model.successors import Successors, find_successors
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.parsing.labels import as_typed, find_labels
from rlpe_offline.solver import Solution, System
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
        """For each state, the expected discounted value one step on."""
        through_prior = self.prior_weight * (self.prior.discounted_next_states @ values)
        return np.asarray(self.matrix @ values + through_prior)

    def step_back(self, present: Floats) -> Floats:
        """The discounted chance of each state one step after `present`, which may have several columns."""
        through_prior = np.multiply.outer(self.prior.discounted_next_states, self.prior_weight @ present)
        return np.asarray(self.matrix.T @ present + through_prior)


@dataclass(frozen=True, eq=False)
class Estimate:
    """The values of one policy, and what they were worked out from.

    Arrays are over the states, pairs or transitions of `empirical`.
    """

    successors: Successors  # undiscounted
    discounted: Successors
    options: ModelOptions
    policy: Policy
    start: Floats | None  # where episodes start, as chances; None for loose steps
    matrix: Matrix  # the policy's chances from state to state, discounted and unsmoothed
    loops: Loops
    unsmoothed: Solution  # the values without smoothing, but with the leaks of `loops`
    chain: SolvedChain

    @property
    def empirical(self) -> EmpiricalModel:
        return self.successors.empirical

    @cached_property
    def raw_matrix(self) -> Matrix:
        """`matrix` without the discount."""
        return (
            self.matrix
            if self.discounted is self.successors
            else self.successors.between_states(self.policy.mix)
        )

    @cached_property
    def values(self) -> Floats:
        """Each state's value: ±inf or NaN if it is endless, and the prior's if it is unseen."""
        return np.where(self.loops.settled, self.loops.value, self.chain.values)

    @cached_property
    def raw_values(self) -> Floats:
        """The values of the plain count model."""
        if self.loops.leak.any() or self.empirical.reweighted_from:
            options, plain = self.options.updated(smoothing="none"), find_successors(self.empirical.plain)
            discounted = plain.discounted_by(self.discounted.discount)
            return _solve(plain, discounted, options, self.policy, self.start).values
        return np.where(self.loops.settled, self.loops.value, self.unsmoothed.x)

    @cached_property
    def start_value(self) -> float | None:
        if self.start is None:
            return None
        used = self.start > 0
        with np.errstate(invalid="ignore"):  # inf − inf is NaN, as it should be
            return float(self.start[used] @ self.values[used])

    @property
    def has_start(self) -> bool:
        """Whether there is a start with a finite value to trace back."""
        return self.start_value is not None and bool(np.isfinite(self.start_value))

    @cached_property
    def visits(self) -> Floats:
        """Expected discounted visits, (I − Tᵀ)⁻¹ start. Without a start, each state's share of the log."""
        if self.start is None or not self.has_start:
            return self.empirical.weight_sum / float(self.empirical.weight_sum.sum())
        return self.chain.system.solve_transposed(self.start).x.clip(0)

    @property
    def following(self) -> Floats:
        """γV(s') for each transition. It is as long as the counts, so it is not kept."""
        return self.discounted.values_after(self.chain.next_values)

    @cached_property
    def raw_q(self) -> Floats:
        """The mean of r + γV(s') over each pair's own steps."""
        return self.empirical.pair_reward + self.discounted.expected(self.chain.next_values)

    @cached_property
    def q(self) -> Floats:
        """Each pair's value, smoothed as the states' values are."""
        prior = self.chain.prior
        q = prior.smooth(self.raw_q, prior.values(self.chain.next_values))
        if self.loops.endless.any():
            unbounded = (~(sign * self.loops.value <= 0) for sign in (1, -1))
            q += without_bound(*(self.discounted.expected(states.astype(float)) > 0 for states in unbounded))
        return q


def estimate(successors: Successors, options: ModelOptions, discount: Floats | float) -> Estimate:
    """Solve for the values. `discount` is one factor, or one for each transition."""
    empirical = successors.empirical
    policy, start = resolve_policy(empirical, options.policy), _start(empirical, options.start)
    weighted, policy = reweigh(empirical, policy, options.smoothing)
    successors = successors if weighted is empirical else find_successors(weighted)
    return _solve(successors, successors.discounted_by(discount), options, policy, start)


def _solve(
    successors: Successors,
    discounted: Successors,
    options: ModelOptions,
    policy: Policy,
    start: Floats | None,
) -> Estimate:
    matrix = discounted.between_states(policy.mix)
    loops = find_loops(discounted, policy, matrix, options)
    prior = pooled_prior(successors, discounted, policy, loops, beta=0.0)
    chain = plain = solve_chain(prior, policy, matrix, loops, options.horizon)
    if options.smoothing != "none":
        prior = choose_prior(options.smoothing, prior, policy, loops, plain.next_values)
        chain = solve_chain(prior, policy, matrix, loops, options.horizon, like=plain)
    unsmoothed = Solution(plain.values, plain.error_bound)
    return Estimate(successors, discounted, options, policy, start, matrix, loops, unsmoothed, chain)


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


def find_state(empirical: EmpiricalModel, label: Any, option: str) -> int:
    """Find the code of a state that the user named with `option`."""
    labels = empirical.counts.states["state"]
    code = find_labels(labels, [label])[0]
    if code is None:
        text = as_typed([label])[0]
        hint = did_you_mean(text, labels.head(10_000)) or f" It has labels such as {labels[0]!r}."
        raise DataError(f"{option} names {text!r}, which is no state of the log.{hint}")
    return int(code)


def _start(empirical: EmpiricalModel, label: Any) -> Floats | None:
    if label is None:
        return empirical.starts / empirical.starts.sum() if empirical.starts.any() else None
    code = find_state(empirical, label, "--start")
    if empirical.unseen[code]:
        raise DataError(f"The log has no step from {label!r}, so it has no value. Name another --start.")
    start = np.zeros(empirical.size)
    start[code] = 1
    return start
