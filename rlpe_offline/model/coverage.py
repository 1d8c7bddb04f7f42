"""The coverage table: how well each (state, action) pair is logged, and what to log next."""

from __future__ import annotations

from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.model.empirical import Codes, Floats, too_few
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.intervals import Influence, critical_value
from rlpe_offline.model.tables import STATUSES, Statuses, column, status_codes, status_column
from rlpe_offline.steps.codes import stable_order

MOST_UNSEEN_PAIRS = 1_000_000  # that a uniform policy lists
_Number = TypeVar("_Number", bound=np.generic)


def traffic(estimate: Estimate) -> Floats:
    """Each state's share of the steps that the policy takes; a terminal takes none."""
    visits = estimate.visits * ~estimate.empirical.terminal
    return visits / (visits.sum() or 1.0)


def pair_statuses(estimate: Estimate) -> Statuses:
    empirical = estimate.empirical
    never = np.zeros(len(empirical.pair_n), bool)
    starved = too_few(empirical.pair_n, estimate.options.min_count)
    return status_codes(starved, never, empirical.terminal[empirical.pair_state], never)


def unseen_pair_count(estimate: Estimate) -> int:
    policy = estimate.policy
    if policy.uniform:
        return round(float(policy.missing.sum()) * estimate.empirical.counts.actions.count())
    return 0 if policy.absent is None else len(policy.absent)


def coverage_table(estimate: Estimate, q: Floats, influence: Influence | None) -> pl.DataFrame:
    """Make the table with a row for each pair, those that matter most first. See docs/method.md."""
    empirical = estimate.empirical
    absent = _unseen_pairs(estimate)
    holes = len(absent)
    state = _append(empirical.pair_state, absent["state"].to_numpy().astype(np.intp))
    chance = _append(estimate.policy.chance, absent["probability"].to_numpy())
    n = _append(empirical.pair_n, np.zeros(holes))
    share = traffic(estimate)[state] * chance
    needed, variance_share = estimate.options.min_count - n, None
    if influence is not None:
        variance, elsewhere = _variances(estimate, influence, state, chance)
        if estimate.options.target_width is not None:
            np.maximum(needed, _for_target(estimate, variance, n, influence) - n, out=needed)
        variance_share = np.divide(variance, variance.sum() + elsewhere or 1.0, out=variance)
    needed[empirical.terminal[state]] = 0

    # Each column is put in order as it is made, so that the table is never in memory twice.
    order = _largest_first([share] if variance_share is None else [share, variance_share])
    share, needed = share[order], np.ceil(needed - 1e-6).clip(0, 1e18)[order]
    variance_share, n = None if variance_share is None else variance_share[order], n[order]
    actions = pl.concat(
        [empirical.counts.actions.cast(absent["action"].dtype), absent["action"]], rechunk=True
    )
    action = _append(empirical.pair_action, len(empirical.counts.actions) + np.arange(holes))
    statuses = _append(pair_statuses(estimate), np.full(holes, STATUSES.index("unseen"), np.uint8))
    return pl.DataFrame(
        [
            empirical.counts.states["state"].gather(state[order]),
            actions.alias("action").gather(action[order]),
            empirical.n_column(n),
            status_column(statuses[order]),
            column("q", _append(q, np.zeros(holes))[order], n == 0),
            pl.Series("p_other", _append(estimate.chain.prior.unlogged_chance(), np.ones(holes))[order]),
            pl.Series("probability", chance[order]),
            pl.Series("traffic", share),
            pl.Series("variance_share", variance_share, pl.Float64).extend_constant(
                None, len(n) * (variance_share is None)
            ),
            pl.Series("needed", needed.astype(np.int64)),
        ]
    )


def _append(of_pairs: NDArray[_Number], of_holes: NDArray[_Number]) -> NDArray[_Number]:
    return np.concatenate([of_pairs, of_holes]) if len(of_holes) else of_pairs


def _largest_first(keys: list[Floats]) -> Codes:
    """Order by the last of these shares, then the one before. They are rounded, so ties keep label order.

    Such floats sort as their bits do, and sorting integers is far quicker than `np.lexsort`.
    """
    order = np.arange(len(keys[0]))
    for key in keys:
        bits = np.abs(key, dtype=np.float32).view(np.int32)[order]
        order = order[stable_order(2**31 - 1 - bits, 2**31)[0]]
    return order


def _unseen_pairs(estimate: Estimate) -> pl.DataFrame:
    """The pairs that the policy needs and the log lacks: state code, action and probability."""
    empirical, policy = estimate.empirical, estimate.policy
    if policy.absent is not None:
        return policy.absent
    actions = empirical.counts.actions
    named = np.flatnonzero(actions.is_not_null().to_numpy())
    states = np.flatnonzero(policy.missing)
    if unseen_pair_count(estimate) > MOST_UNSEEN_PAIRS:
        states = states[np.argsort(-estimate.visits[states], kind="stable")]
        listed = np.cumsum(policy.missing[states]) * len(named)
        states = np.sort(states[: max(1, int(np.searchsorted(listed, MOST_UNSEEN_PAIRS + 0.5)))])
    keys = np.add.outer(states * len(actions), named).ravel()
    if len(keys):
        keys = keys[
            ~np.isin(keys, empirical.pair_state * len(actions) + empirical.pair_action, assume_unique=True)
        ]
    state, action = np.divmod(keys, len(actions))
    chance = np.ones(len(keys)) / len(named)
    return pl.DataFrame({"state": state, "action": actions.gather(action), "probability": chance})


def _variances(
    estimate: Estimate, influence: Influence, state: Codes, chance: Floats
) -> tuple[Floats, float]:
    """What each pair adds to the start value's variance, and the variance that is no pair's."""
    empirical, policy = estimate.empirical, estimate.policy
    pairs = len(empirical.pair_state)
    variance = influence.states[state] ** 2 * chance
    variance[:pairs] += (
        empirical.by_pair(influence.transitions**2)
        + empirical.by_pair(influence.rewards**2)
        + influence.pairs**2
    )
    if np.ndim(influence.ratios):
        variance[:pairs] += empirical.by_pair(np.square(influence.ratios).sum(axis=0))
    # What missing actions add to the half-width is counted as the variance that would add as much.
    slack = influence.missing / critical_value(estimate.options.confidence)
    holes = state[pairs:]
    variance[pairs:] += slack.sum() * slack[holes] * chance[pairs:] / policy.missing[holes]
    return variance, max(0.0, influence.variance + slack.sum() ** 2 - variance.sum())


def _for_target(estimate: Estimate, variance: Floats, n: Floats, influence: Influence) -> Floats:
    """The sample sizes that reach --target-width with the fewest steps in all (Neyman's allocation):

    n = σ × Σσ / (width / 2z)², where σ² = n × the pair's part of the variance
    """
    options = estimate.options
    if options.target_width is None or not estimate.has_start:
        return np.zeros(len(n))
    allowed = (options.target_width / 2 / critical_value(options.confidence)) ** 2
    if influence.half_width(options.confidence) <= options.target_width / 2:
        return np.zeros(len(n))
    deviation = np.sqrt(variance * np.maximum(n, 1))
    of_starts = np.sqrt(
        influence.starts @ influence.starts * (estimate.empirical.counts.effective_episodes or 0)
    )
    sizes: Floats = deviation * (deviation.sum() + of_starts) / allowed
    return sizes
