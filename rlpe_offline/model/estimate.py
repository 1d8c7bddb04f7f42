"""From counts and options to values: the record that every table, interval and analysis reads."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlpe_offline.errors import DataError, did_you_mean
from rlpe_offline.model.chain import Chain, solve_chain
from rlpe_offline.model.empirical import EmpiricalModel, Floats, Matrix
from rlpe_offline.model.hub import laplace_hub, pooled_hub
from rlpe_offline.model.loops import Loops, find_loops, smoothable, without_bound
from rlpe_offline.model.moves import Moves
from rlpe_offline.model.policy import Policy, resolve_policy
from rlpe_offline.model.strength import choose_beta
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.parsing.labels import as_typed, find_labels
from rlpe_offline.solver import Solution


@dataclass(frozen=True, eq=False)
class Estimate:
    """Arrays are over the states, pairs or rows of `logged`."""

    logged: EmpiricalModel
    moves: Moves
    options: ModelOptions
    policy: Policy
    start: Floats | None  # where episodes start, as chances; None for loose steps
    raw: Matrix  # the policy's unsmoothed, undiscounted matrix
    loops: Loops
    plain: Solution  # the values unsmoothed, but for the leaks of `loops`
    chain: Chain
    beta: float

    @cached_property
    def values(self) -> Floats:
        """±inf or NaN for an endless state, and the hub's value for an unseen one."""
        return np.where(self.loops.settled, self.loops.value, self.chain.values)

    @cached_property
    def raw_values(self) -> Floats:
        if self.loops.leak.any():
            unsmoothed = self.options.updated(smoothing="none")
            return _solved(self.logged, self.moves, unsmoothed, self.policy, self.start).values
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
            return self.logged.weight_sum / float(self.logged.weight_sum.sum())
        return self.chain.system.solve_transposed(self.start).x.clip(0)

    @cached_property
    def following(self) -> Floats:
        """For each row, the discounted value of what follows its step."""
        return self.moves.following(self.options.gamma * self.chain.ahead)

    @property
    def y(self) -> Floats:
        """For each row, its mean reward plus the discounted value of what follows."""
        return self.logged.rows.reward + self.following

    @cached_property
    def logged_q(self) -> Floats:
        """The mean of `y` in each pair."""
        return self.logged.pair_reward + self.options.gamma * self.moves.expected(self.chain.ahead)

    @cached_property
    def q(self) -> Floats:
        weight = self.chain.hub.weight
        q = (1 - weight) * self.logged_q + weight * self.chain.hub_value
        if self.loops.endless.any():
            unbounded = (~(sign * self.loops.value <= 0) for sign in (1, -1))
            q += without_bound(*(self.moves.expected(states.astype(float)) > 0 for states in unbounded))
        return q


def estimate(logged: EmpiricalModel, moves: Moves, options: ModelOptions) -> Estimate:
    return _solved(
        logged, moves, options, resolve_policy(logged, options.policy), _start(logged, options.start)
    )


def _solved(
    logged: EmpiricalModel, moves: Moves, options: ModelOptions, policy: Policy, start: Floats | None
) -> Estimate:
    raw = moves.between_states(policy.mix)
    loops = find_loops(logged, moves, policy, raw, options)
    chain = plain = solve_chain(
        moves, policy, raw, loops, pooled_hub(logged, moves, policy, loops, 0.0), options
    )
    method, _, alpha = options.smoothing.partition(":")
    beta = 0.0
    if method == "auto":
        y = moves.following(options.gamma * plain.ahead)
        y += logged.rows.reward
        beta = choose_beta(logged, moves, smoothable(logged, loops) * policy.mix, y)
        del y
        chain = solve_chain(
            moves, policy, raw, loops, pooled_hub(logged, moves, policy, loops, beta), options, plain
        )
    elif method == "laplace":
        hub = laplace_hub(plain.hub, loops, float(alpha or 1))
        chain = solve_chain(moves, policy, raw, loops, hub, options, plain)
    unsmoothed = Solution(plain.values, plain.error_bound)
    return Estimate(logged, moves, options, policy, start, raw, loops, unsmoothed, chain, beta)


def find_state(logged: EmpiricalModel, label: Any, option: str) -> int:
    """The code of a state that the user named with `option`."""
    labels = logged.counts.states["state"]
    code = find_labels(labels, [label])[0]
    if code is None:
        text = as_typed([label])[0]
        hint = did_you_mean(text, labels.head(10_000)) or f" It has labels such as {labels[0]!r}."
        raise DataError(f"{option} names {text!r}, which is no state of the log.{hint}")
    return int(code)


def _start(logged: EmpiricalModel, label: Any) -> Floats | None:
    if label is None:
        return logged.starts / logged.starts.sum() if logged.starts.any() else None
    code = find_state(logged, label, "--start")
    if logged.unseen[code]:
        raise DataError(f"The log has no step from {label!r}, so it has no value. Name another --start.")
    start = np.zeros(logged.size)
    start[code] = 1
    return start
