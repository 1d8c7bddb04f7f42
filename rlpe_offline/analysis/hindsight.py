"""Notices a policy that was picked from the log that is to judge it. See docs/improve.md.

Among starved pairs, the one that looks best has mostly been lucky. A policy that was made without this log
cannot know which that is, however good it may be.
"""

from __future__ import annotations

import math

import numpy as np

from rlpe_offline.analysis.wording import count
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import EmpiricalModel, Flags, Floats, ratio, too_few
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.result import Evaluation

_SURE = 3  # standard errors
_CLOSE = 0.75  # a contest is close if its leader is less sure than this to be truly the best
_FAR_FEWER = 1 / 3  # of the losses that chance would bring


def choosable(empirical: EmpiricalModel) -> Flags:
    """The pairs that a policy can choose: those with an action, outside the terminals."""
    named: Flags = empirical.counts.actions.is_not_null().to_numpy()[empirical.pair_action]
    return named & ~empirical.terminal[empirical.pair_state]


def best_pairs(empirical: EmpiricalModel, score: Floats, among: Flags) -> Flags:
    """Marks each state's pair with the highest score among these. Of equals it marks the first."""
    state, highest = empirical.pair_state, np.full(empirical.size, -np.inf)
    np.maximum.at(highest, state[among], score[among])
    equals = np.flatnonzero(among & (score == highest[state]))
    best = np.zeros(len(state), bool)
    best[equals[np.diff(state[equals], prepend=-1) > 0]] = True
    return best


def return_variance(estimate: Estimate) -> Floats:
    """For each state, the variance of r + γV(s') within its pairs, with one step of the whole log's added."""
    empirical, transitions = estimate.empirical, estimate.empirical.transitions
    residual = transitions.reward + estimate.following - empirical.per_transition(estimate.raw_q)
    of_pairs = empirical.by_pair(empirical.probability * (residual**2 + transitions.reward_variance))
    squares, freedom = map(empirical.by_state, (empirical.pair_n * of_pairs, empirical.pair_n - 1))
    variance: Floats = (squares + squares.sum() / max(freedom.sum(), 1)) / (freedom + 1)
    return variance


def find_hindsight(result: Evaluation, name: str = "The policy") -> Finding | None:
    """Says so if the policy follows the log's best action in starved pairs far more often than by chance."""
    if result.options.policy is None:
        return None
    estimate = result.estimate
    empirical, policy = estimate.empirical, estimate.policy
    raised = policy.chance - empirical.frequency
    favourite = best_pairs(empirical, raised, choosable(empirical) & (raised > 1e-9))
    favourite &= too_few(empirical.pair_n, result.options.min_count)
    if not favourite.any():
        return None
    # It may have been picked by the logged policy's values, or by its own.
    for judge in (result.as_logged.estimate, estimate):
        won, chance = _contests(judge, favourite)
        expected, error = (1 - chance).sum(), math.sqrt(chance @ (1 - chance))
        if (~won).sum() < min(_FAR_FEWER * expected, expected - 0.5 - _SURE * error):
            return Finding(
                "hindsight",
                f"{name} seems to have been picked from this log, which then overrates it. In {won.sum():,} "
                f"of {count(len(won), 'state')} where it favours a starved action and the log is too thin to "
                f"tell, that action did best; chance allows about {chance.sum():,.0f}. Judge it on other "
                "episodes, or let `rlpe improve` choose a policy and measure its gain.",
            )
    return None


def _contests(estimate: Estimate, favourite: Flags) -> tuple[Flags, Floats]:
    """For each close contest, whether the favourite beats all the actions that were logged as often.

    Also gives the chance that even the truly best of them would, which is that of the leader being the best:

        1 / Σ over the actions of Φ(−z) / Φ(z)        where z is the leader's lead in standard errors
    """
    from scipy.special import ndtr

    empirical, q = estimate.empirical, estimate.raw_q
    state, n = empirical.pair_state, empirical.pair_n

    def of(marked: Flags, of_pairs: Floats) -> Floats:
        return empirical.by_state(marked * of_pairs)[state]

    least = of(favourite, n)
    field = choosable(empirical) & (least > 0) & (n >= least)
    leader = best_pairs(empirical, q, field)
    error = np.sqrt(return_variance(estimate)[state] * (1 / n + of(leader, 1 / n)))
    rounding = 2 * estimate.chain.error_bound + 1e-12 * np.abs(q)
    z = ratio(field * (of(leader, q) - q), error + rounding)
    unbeaten = field & ~favourite & (q >= of(favourite, q) - rounding)
    odds = empirical.by_state(field * ndtr(-z) / ndtr(z))
    close = odds > 1 / _CLOSE
    return empirical.by_state(unbeaten)[close] == 0, 1 / odds[close]
