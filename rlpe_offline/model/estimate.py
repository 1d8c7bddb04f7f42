"""From counts and options to values: the record that every table, interval and analysis reads."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlpe_offline.errors import DataError, did_you_mean
from rlpe_offline.model.chain import SolvedChain, solve_chain
from rlpe_offline.model.empirical import EmpiricalModel, Floats, Matrix, Successors
from rlpe_offline.model.loops import Loops, find_loops, smoothable, without_bound
from rlpe_offline.model.policy import Policy, resolve_policy
from rlpe_offline.model.smoothing import choose_beta, laplace_hub, pooled_hub
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.parsing.labels import as_typed, find_labels
from rlpe_offline.solver import Solution


@dataclass(frozen=True, eq=False)
class Estimate:
    """Arrays are over the states, pairs or rows of `logged`."""

    empirical: EmpiricalModel
    successors: Successors
    options: ModelOptions
    policy: Policy
    start: Floats | None  # where episodes start, as chances; None for loose steps
    raw_matrix: Matrix  # the policy's unsmoothed, undiscounted matrix
    loops: Loops
    plain: Solution  # the values unsmoothed, but for the leaks of `loops`
    chain: SolvedChain
    beta: float

    @cached_property
    def values(self) -> Floats:
        """±inf or NaN for an endless state, and the hub's value for an unseen one."""
        return np.where(self.loops.settled, self.loops.value, self.chain.values)

    @cached_property
    def raw_values(self) -> Floats:
        if self.loops.leak.any():
            unsmoothed = self.options.updated(smoothing="none")
            return _solved(self.empirical, self.successors, unsmoothed, self.policy, self.start).values
        return np.where(self.loops.settled, self.loops.value, self.plain.x)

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
        """Expected discounted visits from the start; without one, each state's share of the log."""
        if self.start is None or not self.has_start:
            return self.empirical.weight_sum / float(self.empirical.weight_sum.sum())
        return self.chain.system.solve_transposed(self.start).x.clip(0)

    @cached_property
    def following(self) -> Floats:
        """For each row, the discounted value of what follows its step."""
        return self.successors.values_after(self.options.gamma * self.chain.next_values)

    @property
    def y(self) -> Floats:
        """For each row, its mean reward plus the discounted value of what follows."""
        return self.empirical.transitions.reward + self.following

    @cached_property
    def raw_q(self) -> Floats:
        """The mean of `y` in each pair."""
        return self.empirical.pair_reward + self.options.gamma * self.successors.expected(
            self.chain.next_values
        )

    @cached_property
    def q(self) -> Floats:
        weight = self.chain.prior.weight
        q = (1 - weight) * self.raw_q + weight * self.chain.prior_values
        if self.loops.endless.any():
            unbounded = (~(sign * self.loops.value <= 0) for sign in (1, -1))
            q += without_bound(*(self.successors.expected(states.astype(float)) > 0 for states in unbounded))
        return q


def estimate(empirical: EmpiricalModel, successors: Successors, options: ModelOptions) -> Estimate:
    return _solved(
        empirical,
        successors,
        options,
        resolve_policy(empirical, options.policy),
        _start(empirical, options.start),
    )


def _solved(
    empirical: EmpiricalModel,
    successors: Successors,
    options: ModelOptions,
    policy: Policy,
    start: Floats | None,
) -> Estimate:
    raw = successors.between_states(policy.mix)
    loops = find_loops(empirical, successors, policy, raw, options)
    chain = plain = solve_chain(
        successors, policy, raw, loops, pooled_hub(empirical, successors, policy, loops, 0.0), options
    )
    method, _, alpha = options.smoothing.partition(":")
    beta = 0.0
    if method == "auto":
        y = successors.values_after(options.gamma * plain.next_values)
        y += empirical.transitions.reward
        beta = choose_beta(empirical, successors, smoothable(empirical, loops) * policy.mix, y)
        del y
        chain = solve_chain(
            successors,
            policy,
            raw,
            loops,
            pooled_hub(empirical, successors, policy, loops, beta),
            options,
            plain,
        )
    elif method == "laplace":
        prior = laplace_hub(plain.prior, loops, float(alpha or 1))
        chain = solve_chain(successors, policy, raw, loops, prior, options, plain)
    unsmoothed = Solution(plain.values, plain.error_bound)
    return Estimate(empirical, successors, options, policy, start, raw, loops, unsmoothed, chain, beta)


def find_state(empirical: EmpiricalModel, label: Any, option: str) -> int:
    """The code of a state that the user named with `option`."""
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
