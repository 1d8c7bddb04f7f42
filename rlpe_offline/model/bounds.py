"""What a value can be at all, so that no interval reaches further. See docs/method.md#bounds.

An episode has any number of steps that go on, at most one that ends it, and at most one in a terminal. So

    V ≤ Σ γᵗ × the most that a step pays and goes on + the most for an ending + the most in a terminal

and likewise from below. Each of the three counts as 0 at least, since the episode may have no such step.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.model.empirical import Floats
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.parsing.labels import as_typed
from rlpe_offline.steps.codes import look_up, matching

_GOES_ON, _ENDS, _IN_TERMINAL = range(3)
_ENOUGH = 100  # steps of a kind, after which the next one seldom pays more than they all did


@dataclass(frozen=True)
class Bounds:
    """The (low, high) ends of all values."""

    proven: tuple[float, float]  # by the options, whatever the policy does
    logged: tuple[float, float]  # within that, as long as steps pay what logged ones did


def find_bounds(estimate: Estimate) -> Bounds:
    """Bound the values by --value-range, by the options that set the rewards, and by the logged rewards."""
    counts, stated = estimate.empirical.counts, estimate.options.value_range
    if stated:
        return Bounds(stated, stated)
    logged, allowed = _logged_rewards(counts), _allowed_rewards(counts)
    if counts.has_ages:  # a wait that has not ended may earn more than any that has
        logged[logged > 0] = np.where(np.isinf(allowed), math.inf, logged)[logged > 0]
    allowed = np.maximum(allowed, logged, where=np.isfinite(logged), out=allowed)
    return Bounds(_value_range(allowed, estimate), _value_range(np.minimum(allowed, logged), estimate))


def _value_range(rewards: Floats, estimate: Estimate) -> tuple[float, float]:
    """Add up the rewards over an episode. `rewards` has the largest loss and gain of each kind of step."""
    gamma, horizon = estimate.options.gamma, estimate.options.step_horizon or math.inf
    steps = horizon if gamma == 1 else (1 - gamma**horizon) / (1 - gamma)

    def repeated(reward: Floats) -> Floats:
        return np.multiply(reward, steps, where=reward > 0, out=np.zeros(2))

    by_kind = repeated(rewards[_GOES_ON]) + rewards[_ENDS] + rewards[_IN_TERMINAL]
    loss, gain = np.minimum(by_kind, repeated(rewards.max(axis=0))).tolist()
    return 0.0 - loss, gain


def _allowed_rewards(counts: Counts) -> Floats:
    """The largest loss and gain that the options allow each kind of step. A column may hold anything."""
    options, columns = counts.provenance.log_options, counts.provenance.mapping
    allowed = np.zeros((3, 2))
    if not columns or columns.get("reward") or columns.get("conversions"):
        return allowed + math.inf
    prizes = options.get("reward_for", [])
    named = as_typed(label for label, _ in prizes).to_frame("state")
    pay = np.full(len(prizes) + 1, float(options.get("step_reward") or 0))  # the last is any other state
    for label, amount in prizes:
        pay[:-1] += amount * matching(named, [label]).to_numpy()
    goes_on = np.append(~matching(named, options.get("terminal", [])).to_numpy(), True)
    if named["state"].str.contains("=").any() and len(prizes) > 1:  # one state may earn several
        amounts = np.array([amount for _, amount in prizes])
        pay = np.append(pay, pay[-1] + [amounts.clip(max=0).sum(), amounts.clip(min=0).sum()])
        goes_on = np.append(goes_on, [goes_on[:-1].any()] * 2)
    for kind, possible in ((_GOES_ON, pay[goes_on]), (_ENDS, pay)):
        allowed[kind] = -possible.min(initial=0), possible.max(initial=0)
    rates = [rate for _, rate in options.get("reward_rate", [])] + [1] * bool(options.get("elapsed_reward"))
    allowed[:, [min(rates, default=0) < 0, max(rates, default=0) > 0]] = math.inf
    return allowed


def _logged_rewards(counts: Counts) -> Floats:
    """The largest loss and gain that each kind of step has shown, or inf where the log shows too little."""
    terminal, reward = counts.states["terminal"], pl.col("reward")
    ends, in_terminal = pl.col("ends"), pl.col("in_terminal")
    kinds = (~ends & ~in_terminal, ends & ~in_terminal, in_terminal)

    def for_each_kind(steps: pl.DataFrame, *figures: pl.Expr) -> Floats:
        steps = steps.with_columns(
            ends | look_up(terminal, pl.col("next_state")).fill_null(False),
            in_terminal=look_up(terminal, pl.col("state")),
        )
        rows = [steps.lazy().filter(kind).select(figures).collect(engine="in-memory") for kind in kinds]
        return pl.concat(rows).fill_null(0).to_numpy().astype(float)

    extremes = (-reward.min().alias("loss"), reward.max())
    found = for_each_kind(counts.steps, *extremes, pl.col("n").sum(), pl.col("reward_m2").sum())
    largest, n, varies = found[:, :2].clip(0), found[:, 2], found[:, 3] > 0
    if varies.any() and counts.sample:  # the counts keep only each transition's mean
        largest = np.maximum(largest, for_each_kind(counts.sample.steps, *extremes))
    else:
        largest[varies] = math.inf
    anywhere = largest.max(axis=0) if n.sum() >= _ENOUGH else math.inf
    seldom = (n < _ENOUGH) & ((n > 0) | (n.sum() < _ENOUGH))
    return np.where(seldom[:, None], anywhere, largest)
