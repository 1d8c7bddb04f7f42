"""How hard to smooth: β, the number of steps that the hub is worth in each state, taken from the data."""

from __future__ import annotations

import math

import numpy as np

from rlpe_offline.model.empirical import EmpiricalModel, Floats, ratio, totals
from rlpe_offline.model.moves import Moves

_MOST = 1000.0


def choose_beta(logged: EmpiricalModel, moves: Moves, chance: Floats, y: Floats) -> float:
    """The weaker of what the transitions and the values ask for, and never quite 0.

    `chance` is the policy's for each pair that takes part, and `y` each row's unsmoothed return.
    """
    least = 0.01 * _episodes(logged) / logged.n.sum()
    # From mass to the steps that the policy would have taken; 1 for the logged policy without weights.
    scale = chance * logged.n[logged.pair_state] / logged.pair_mass
    most = min(_by_variance(logged, scale, y), _MOST)
    return float(least if most <= least else _by_likelihood(logged, moves, scale, least, most))


def _episodes(logged: EmpiricalModel) -> float:
    if logged.counts.effective_episodes:
        return logged.counts.effective_episodes
    n = logged.by_pair(logged.share * logged.rows.ends) @ logged.pair_n
    return max(float(n), 1.0)


def _by_variance(logged: EmpiricalModel, scale: Floats, y: Floats) -> float:
    """The variance of y within states over that between them, as in a one-way analysis of variance."""
    n = logged.by_state(scale * logged.pair_mass)
    total, states = n.sum(), np.count_nonzero(n)
    if states < 2 or total - states < 1e-6:
        return math.inf
    mean = ratio(logged.by_state(scale * logged.by_pair(logged.rows.weight_sum * y)), n)
    gap = y - logged.to_rows(mean[logged.pair_state])
    gap *= gap
    gap *= logged.rows.weight_sum
    gap += logged.rows.reward_m2
    within = scale @ logged.by_pair(gap) / (total - states)
    between = (n @ (mean - n @ mean / total) ** 2 - (states - 1) * within) / (total - n @ n / total)
    return float(within / between) if between > 0 else math.inf


def _by_likelihood(logged: EmpiricalModel, moves: Moves, scale: Floats, low: float, high: float) -> float:
    """The β from `low` to `high` that best predicts each step's successor from all the other steps."""
    rows, total = logged.rows, scale @ logged.pair_mass
    arrivals = moves.arrivals(scale * logged.pair_mass)
    alike = np.append(arrivals, np.full(logged.size, total - arrivals.sum()))  # steps, for each outcome
    count = logged.to_rows(scale * (logged.pair_n > 1.5))
    count *= rows.weight_sum
    count *= (alike > 1.5)[logged.outcome]
    if not count.any():
        return high
    others, others_count = _binned(logged.n - 1, logged.by_state(logged.by_pair(count)))
    # Most rows of a sparse log hold a single step, which its pair's other steps do not foresee.
    repeated = (logged.steps["n"] > 1).to_numpy()
    at = np.flatnonzero(repeated)
    pair = logged.pair[at]
    mass = rows.weight_sum[at]
    one = rows.weight_sq_sum[at] / mass
    own = (logged.n[logged.pair_state[pair]] - 1) * ratio((mass - one).clip(0), logged.pair_mass[pair] - one)
    own *= ratio(total - 1, alike[logged.outcome[at]] - 1)
    own, own_count = _binned(np.append(own, 0.0), np.append(count[at], count.sum(where=~repeated)))

    def rising(beta: float) -> bool:
        # The slope of Σ count × log((own + β) / (others + β)).
        return bool(own_count @ (1 / (own + beta)) >= others_count @ (1 / (others + beta)) * (1 - 1e-12))

    if rising(high):
        return high
    while high > 1.01 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if rising(middle) else (low, middle)
    return low


def _binned(numbers: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Numbers within 1% of each other become their mean, so that a long log is as quick to search."""
    leading_bits = (np.abs(numbers, dtype=np.float32).view(np.uint32) >> 16).astype(np.intp)
    sums, sizes = np.bincount(leading_bits, counts * numbers), totals(leading_bits, counts, 0)
    return sums[sizes > 0] / sizes[sizes > 0], sizes[sizes > 0]
