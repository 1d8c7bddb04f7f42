"""From counts and options to values: the record that every table, interval and analysis reads.

The steps, each explained in docs/method.md: discount the successors, lay the policy over them, set endless
loops aside, solve without smoothing, choose a prior from those values, and solve again with it.
Composite states may then get a prior from their parts.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from rlpe_offline.errors import DataError, did_you_mean
from rlpe_offline.model.borrowing import borrow_from_parts
from rlpe_offline.model.chain import SolvedChain, solve_chain
from rlpe_offline.model.empirical import EmpiricalModel, Floats, Matrix
from rlpe_offline.model.loops import Loops, find_loops, without_bound
from rlpe_offline.model.policy import Policy
from rlpe_offline.model.reweighting import reweigh
from rlpe_offline.model.row_policy import apply_policy
from rlpe_offline.model.smoothing import Prior, choose_prior, pooled_prior
from rlpe_offline.model.successors import Successors, find_successors
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.parsing.labels import as_typed, find_labels
from rlpe_offline.solver import Solution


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
    hub: Prior  # the chain's prior before it borrows from parts, which tell values but not where steps lead
    raw: Estimate | None = None  # of the plain counts, where open episodes have moved these

    @property
    def empirical(self) -> EmpiricalModel:
        return self.successors.empirical

    @property
    def has_intervals(self) -> bool:
        """Whether intervals were asked for, and can be made to hold."""
        return self.options.intervals and self.policy.has_intervals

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
        if self.raw:
            return self.raw.values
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


@dataclass(frozen=True, eq=False)
class RewardProcess:
    """The model under one policy, before any discount or smoothing."""

    successors: Successors
    policy: Policy
    start: Floats | None


def follow_policy(successors: Successors, options: ModelOptions) -> RewardProcess:
    """Lay the options' policy over a model, whose steps its propensities may weight anew."""
    empirical = successors.empirical
    policy, start = apply_policy(empirical, options), _start(empirical, options.start)
    weighted, policy = reweigh(empirical, policy, options.smoothing)
    return RewardProcess(successors if weighted is empirical else find_successors(weighted), policy, start)


def estimate(process: RewardProcess, options: ModelOptions, discount: Floats | float) -> Estimate:
    """Solve for the values. `discount` is one factor, or one for each transition."""
    successors = process.successors
    return _solve(successors, successors.discounted_by(discount), options, process.policy, process.start)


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
    solve = partial(solve_chain, policy=policy, matrix=matrix, loops=loops, horizon=options.step_horizon)
    solve_plain = cache(partial(solve, prior))
    if options.smoothing != "none":
        prior = choose_prior(options.smoothing, prior, policy, loops, lambda: solve_plain().next_values)
    plain = solve_plain()
    chain = plain if options.smoothing == "none" else solve(prior, like=plain)
    if options.smoothing == "auto":
        chain = borrow_from_parts(chain, policy, matrix, loops, plain.values, partial(solve, like=chain))
    unsmoothed = Solution(plain.values, plain.error_bound)
    return Estimate(successors, discounted, options, policy, start, matrix, loops, unsmoothed, chain, prior)


def find_state(empirical: EmpiricalModel, label: Any, option: str) -> int:
    """Find the code of a state that the user named with `option`."""
    labels = empirical.counts.states["state"]
    code = find_labels(labels, [label])[0]
    if code is None and empirical.counts.encoder.edges:  # a bin, as the screen shows it
        code = find_labels(empirical.counts.readable(labels), [label])[0]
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
