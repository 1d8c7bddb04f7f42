"""Shrinks the rewards that composite states earn along the way, such as costs, apart from their values.

Values may differ too much between states to be shrunk, while the rate of a penalty is nearly the same in all.
See docs/method.md#rewards-along-the-way.
"""

from __future__ import annotations

import numpy as np

from rlpe_offline.model.empirical import EmpiricalModel, Flags, Floats
from rlpe_offline.model.parts import (
    LEAST_RESIDUAL,
    ROUNDING,
    DescribedStates,
    StepRewards,
    find_oddity,
    measure_means,
)
from rlpe_offline.model.policy import Policy
from rlpe_offline.model.regression import fit_variances, precision
from rlpe_offline.model.successors import Successors

_LEAST_SHARE = 1e-6  # of a state's steps that go on, which keeps the noise of their mean finite


def policy_mean(empirical: EmpiricalModel, policy: Policy, of_transitions: Floats) -> Floats:
    """For each state, the mean over the policy's steps."""
    return empirical.by_state(policy.mix * empirical.by_pair(empirical.probability * of_transitions))


def shrink_rewards(
    states: DescribedStates,
    discounted: Successors,
    policy: Policy,
    smoothed: Flags,
    next_values: Floats,
    logged: StepRewards,
) -> StepRewards:
    """Move the reward of each step that goes on toward a regression of those rewards on the parts:

        r → r + k (Fθ − r)        k = b × noise / (noise + τ²)

    b = cov(r, y) / var(r) within states, kept from 0 to 1. It spares a reward whose noise V(s') cancels, as
    when a step is paid for the ground that it gains.
    """
    empirical, transitions = discounted.empirical, discounted.empirical.transitions
    goes_on = ~transitions.ends & ~empirical.terminal[transitions.next_state]
    n, variance = smoothed * empirical.n, goes_on * logged.variance
    share = smoothed * policy_mean(empirical, policy, goes_on.astype(float))
    paid, scale = policy_mean(empirical, policy, goes_on * logged.mean), share.clip(_LEAST_SHARE)
    mean, state = paid / scale, empirical.pair_state[empirical.pair]
    surprise = goes_on * (logged.mean - mean[state])
    _, noise, own_noise = measure_means(empirical, policy, smoothed, surprise, variance)
    if not (n @ noise > ROUNDING * (n @ paid**2) and share.any()):
        return logged

    y = discounted.values_after(next_values) + logged.mean
    with_it, without = (
        n @ measure_means(empirical, policy, smoothed, *steps)[1]
        for steps in ((y, logged.variance), (y - surprise, logged.variance - variance))
    )
    slope = np.clip((1 + (with_it - without) / (n @ noise)) / 2, 0, 1)
    noise, own_noise = noise / scale / np.average(share, weights=n), own_noise / scale**2
    fitted, residual = _regress(states, mean, noise, float(np.average(noise * n * scale, weights=n)))
    fitted = fitted.clip(mean[share > 0].min(), mean[share > 0].max())
    oddity = find_oddity(mean - fitted, residual + np.maximum(noise, own_noise), n * share)
    k = slope * (share > 0) * noise / (noise + residual + oddity)
    k = goes_on * (k * _balance(k * empirical.weight_sum * share * (fitted - mean)))[state]
    return StepRewards(logged.mean + k * (fitted[state] - logged.mean), (1 - k) ** 2 * logged.variance)


def _regress(
    states: DescribedStates, mean: Floats, noise: Floats, step_variance: float
) -> tuple[Floats, float]:
    """Fθ for every state, and τ²."""
    y, noise, few = mean[states.sample], noise[states.sample], slice(len(states.first_rows))
    least = step_variance * LEAST_RESIDUAL
    if y[few].var() < ROUNDING * step_variance:
        return np.full(len(mean), y[0]), least
    fit = fit_variances(states.first_rows, states.features.block, y[few], noise[few], least)
    weights = 1 / (fit.residual + noise)
    sums = np.asarray(states.rows.T @ (weights * y))
    theta = np.linalg.solve(precision(states.rows, weights, fit.penalty), sums).astype(float)
    return np.append(states.design.times(theta), 0.0), fit.residual


def _balance(gains: Floats) -> Floats:
    """Factors that cut the gains or else the losses until they cancel. The log's total reward then stays."""
    gained, lost = float(gains.clip(0).sum()), -float(gains.clip(max=0).sum())
    return min(gained, lost) / np.where(gains > 0, gained or 1.0, lost or 1.0)
