"""What the logged episodes themselves did, to set beside the model's chances."""

from __future__ import annotations

import numpy as np

from rlpe_offline.model.empirical import Codes, Floats, totals
from rlpe_offline.model.episodes import Returns, StepArrays
from rlpe_offline.model.estimate import Estimate


def logged_returns(estimate: Estimate) -> tuple[Returns, Codes] | None:
    """The sampled returns, and the steps at which they begin: the first ones, or each visit to a named start.

    There are none under another policy, or if the log has no episodes.
    """
    logged, start = estimate.empirical.sample, estimate.start
    if logged is None or logged.steps.is_empty() or start is None or estimate.options.policy is not None:
        return None
    sample = StepArrays(logged, estimate.empirical)
    begins = sample.column("first") if estimate.options.start is None else True
    at = np.flatnonzero(start[sample.state] * begins)
    return (Returns(sample, estimate), at) if len(at) and not sample.no_episodes else None


def logged_reach(estimate: Estimate) -> Floats:
    """The share of the episodes that got to each state, discounted and within the horizon as `reach` is.

    It is NaN if the log does not show it.
    """
    if estimate.options.start is not None or (found := logged_returns(estimate)) is None:
        return np.full(estimate.empirical.size, np.nan)
    returns, begins = found
    sample, size = returns.sample, estimate.empirical.size
    first = np.full(sample.logged.episodes.height, -1)
    first[sample.episode[begins]] = begins
    # A state is met at a step of its own, or where a stretch leaves off.
    last = sample.stops[~sample.ends[sample.stops - 1]] - 1
    at = np.append(sample.first_visits(sample.episode), last)
    own = len(at) - len(last)
    state, time = np.append(sample.state[at[:own]], sample.next_state[last]), np.append(at[:own], last + 1)
    episode = sample.episode[at].astype(np.intp)
    order = np.unique(episode * size + state, return_index=True)[1]
    begin = first[episode[order]]
    counts = (begin >= 0) & (time[order] - begin <= returns.horizon)
    order, begin = order[counts], begin[counts]
    met = sample.weight_sum[begin] * returns.discount(begin, time[order])
    return totals(state[order], met, size) / float(sample.weight_sum[begins].sum())
