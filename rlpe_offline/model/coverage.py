"""The coverage table: how well each (state, action) pair is logged, and what to log next."""

from __future__ import annotations

import numpy as np
import polars as pl

from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.intervals import Influence
from rlpe_offline.model.logged import Codes, Floats, too_few
from rlpe_offline.model.noise import quantile
from rlpe_offline.model.tables import column, status_codes, status_column

MOST_UNSEEN_PAIRS = 1_000_000  # that a uniform policy lists


def traffic(estimate: Estimate) -> Floats:
    """Each state's share of the steps that the policy takes; a terminal takes none."""
    visits = estimate.visits * ~estimate.logged.terminal
    return visits / (visits.sum() or 1.0)


def pair_statuses(estimate: Estimate) -> Codes:
    logged = estimate.logged
    never = np.zeros(len(logged.pair_n), bool)
    starved = too_few(logged.pair_n, estimate.options.min_count)
    return status_codes(starved, never, logged.terminal[logged.pair_state], never)


def unseen_pair_count(estimate: Estimate) -> int:
    policy = estimate.policy
    if policy.uniform:
        return round(float(policy.missing.sum()) * estimate.logged.counts.actions.count())
    return 0 if policy.absent is None else len(policy.absent)


def coverage_table(estimate: Estimate, p: Floats, influence: Influence | None) -> pl.DataFrame:
    """`p` is each row's smoothed probability. The pairs that matter most come first."""
    logged, policy = estimate.logged, estimate.policy
    absent = _unseen_pairs(estimate)
    holes = absent["state"].to_numpy().astype(np.intp)
    state = np.concatenate([logged.pair_state, holes])
    n = np.concatenate([logged.pair_n, np.zeros(len(holes))])
    chance = np.concatenate([policy.chance, absent["probability"].to_numpy()])
    share = traffic(estimate)[state] * chance
    needed = (estimate.options.min_count - n).clip(0)
    blame = np.zeros(len(n))
    if influence is not None:
        variance, elsewhere = _variances(estimate, influence, state, chance)
        blame = variance / (variance.sum() + elsewhere or 1.0)
        needed = np.maximum(needed, _for_target(estimate, variance, n, influence) - n)
    actions = logged.counts.actions.cast(absent["action"].dtype).gather(logged.pair_action)
    table = pl.DataFrame(
        [
            logged.counts.states["state"].gather(state),
            actions.alias("action").append(absent["action"]),
            logged.shown(n),
            status_column(np.concatenate([pair_statuses(estimate), np.full(len(holes), 2)])),
            column("q", np.concatenate([estimate.q, np.zeros(len(holes))]), n == 0),
            column("p_other", np.concatenate([_unlogged(estimate, p), np.ones(len(holes))])),
            column("probability", chance),
            column("traffic", share),
            column("variance_share", blame, np.full(len(n), influence is None)),
            pl.Series(
                "needed", np.ceil(needed * ~logged.terminal[state] - 1e-6).clip(0, 1e18).astype(np.int64)
            ),
        ]
    )
    # Rounded, so that pairs that matter equally stay in the order of their labels.
    return table[np.lexsort([-share.astype(np.float32), -blame.astype(np.float32)])]


def _unlogged(estimate: Estimate, p: Floats) -> Floats:
    return (1 - estimate.logged.by_pair(p)).clip(0, estimate.chain.hub.weight)


def _unseen_pairs(estimate: Estimate) -> pl.DataFrame:
    """The pairs that the policy needs and the log lacks: state code, action and probability."""
    logged, policy = estimate.logged, estimate.policy
    if policy.absent is not None:
        return policy.absent
    actions = logged.counts.actions
    named = np.flatnonzero(actions.is_not_null().to_numpy())
    states = np.flatnonzero(policy.missing)
    if unseen_pair_count(estimate) > MOST_UNSEEN_PAIRS:
        states = states[np.argsort(-estimate.visits[states], kind="stable")]
        listed = np.cumsum(policy.missing[states]) * len(named)
        states = np.sort(states[: max(1, int(np.searchsorted(listed, MOST_UNSEEN_PAIRS + 0.5)))])
    keys = np.add.outer(states * len(actions), named).ravel()
    if len(keys):
        keys = keys[~np.isin(keys, logged.pair_state * len(actions) + logged.pair_action, assume_unique=True)]
    state, action = np.divmod(keys, len(actions))
    chance = np.ones(len(keys)) / len(named)
    return pl.DataFrame({"state": state, "action": actions.gather(action), "probability": chance})


def _variances(
    estimate: Estimate, influence: Influence, state: Codes, chance: Floats
) -> tuple[Floats, float]:
    """What each pair adds to the start value's variance, and the variance that is no pair's."""
    logged, policy = estimate.logged, estimate.policy
    pairs = len(logged.pair_state)
    variance = influence.states[state] ** 2 * chance
    variance[:pairs] += logged.by_pair(influence.rows**2 + influence.rewards**2) + influence.pairs**2
    # What missing actions add to the half-width is counted as the variance that would add as much.
    slack = influence.missing / quantile(estimate.options.confidence)
    holes = state[pairs:]
    variance[pairs:] += slack.sum() * slack[holes] * chance[pairs:] / policy.missing[holes]
    return variance, max(0.0, influence.variance + slack.sum() ** 2 - variance.sum())


def _for_target(estimate: Estimate, variance: Floats, n: Floats, influence: Influence) -> Floats:
    """The sample sizes that reach --target-width with the fewest steps in all (Neyman's allocation)."""
    options = estimate.options
    if options.target_width is None or not estimate.has_start:
        return np.zeros(len(n))
    allowed = (options.target_width / 2 / quantile(options.confidence)) ** 2
    if influence.half_width(options.confidence) <= options.target_width / 2:
        return np.zeros(len(n))
    deviation = np.sqrt(variance * np.maximum(n, 1))
    of_starts = np.sqrt(
        influence.starts @ influence.starts * (estimate.logged.counts.effective_episodes or 0)
    )
    sizes: Floats = deviation * (deviation.sum() + of_starts) / allowed
    return sizes
