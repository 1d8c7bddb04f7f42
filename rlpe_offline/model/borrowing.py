"""Solves for the prior from the states' parts, and sizes its error.

The regression is fitted to ȳ = r + γPV, and V depends on the regression, so the two are solved together.
See docs/method.md#borrowing-between-states.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlpe_offline.model.chain import SolvedChain
from rlpe_offline.model.empirical import Floats, Matrix, ratio
from rlpe_offline.model.loops import Loops, smoothable
from rlpe_offline.model.parts import (
    PartsPrior,
    PartsRegression,
    StepRewards,
    describe_states,
    regress_on_parts,
    state_means,
)
from rlpe_offline.model.policy import Policy
from rlpe_offline.model.rewards import policy_mean, shrink_rewards
from rlpe_offline.model.smoothing import Prior, pooled_prior
from rlpe_offline.solver.horizon import HorizonSystem

_TOLERANCES = (1e-2, 1e-5)  # a rough fit gives the values by which the second measures noise and oddity
_MOST_SOLVES = 60  # of the chain, in each of GMRES's two tries
_MOST_HORIZON_WORK = 5e8  # multiplications
_MATCHING_ROUNDS = 8
_FEWEST_PROBES, _MOST_PROBES = 4, 32
_PROBED_NUMBERS = 2**21  # probes × pairs
_MARGIN = 0.98  # of the way from the hub to the furthest value, as the hub moves a little with the shifts


def borrow_from_parts(
    hub: SolvedChain,
    policy: Policy,
    matrix: Matrix,
    loops: Loops,
    unsmoothed: Floats,
    solve: Callable[[Prior], SolvedChain],
) -> SolvedChain:
    """Replace the hub's chain by one whose prior goes by the states' parts, if the log supports that."""
    successors, discounted = hub.prior.successors, hub.prior.discounted
    empirical = successors.empirical
    if not empirical.counts.parts:
        return hub
    smoothed = empirical.by_state(smoothable(empirical, loops)) > 0
    states, chain = describe_states(empirical, smoothed), hub
    if states is None:
        return hub
    rewards = StepRewards(empirical.transitions.reward, empirical.transitions.reward_variance)
    raw_reward, oddity = policy_mean(empirical, policy, rewards.mean), np.zeros(empirical.size)
    logged = unsmoothed[smoothed].min(), unsmoothed[smoothed].max()
    variances = None
    for tolerance in _TOLERANCES:
        if chain.prior.parts:
            rewards = shrink_rewards(states, discounted, policy, smoothed, chain.next_values, rewards)
        means = state_means(discounted, policy, smoothed, chain.next_values, rewards)
        if chain.prior.parts:
            pool = empirical.by_state(chain.prior.pool)
            oddity = chain.prior.parts.regression.oddity(means, smoothed * empirical.n, pool)
        regression = regress_on_parts(states, means, empirical.n, oddity, variances)
        if regression is None:
            return hub
        variances = regression.variances
        trust = variances.residual / (variances.residual + oddity)
        prior = pooled_prior(successors, discounted, policy, loops, regression.beta, trust)
        reward = policy_mean(empirical, policy, rewards.mean)
        chain = solve(_with_moved_rewards(prior, policy, reward - raw_reward))
        settled = Feedback(chain, matrix, regression).settle(reward, tolerance)
        if settled is None:
            return hub
        chain = _shifted(chain, regression, *settled, logged, solve)
    return chain


def _with_moved_rewards(prior: Prior, policy: Policy, moved: Floats) -> Prior:
    """Move the mean reward of each state's steps, both those that it keeps and those in the hub."""
    weight, pool = (prior.empirical.by_state(own) for own in (policy.mix * prior.weight, prior.pool))
    return replace(prior, extra_reward=moved + weight * (pool @ moved - moved))


@dataclass(frozen=True, eq=False)
class Feedback:
    """How the regression's scores move the values, and the values the scores. Arrays have columns."""

    chain: SolvedChain
    matrix: Matrix  # γP, unsmoothed
    regression: PartsRegression

    def settle(self, reward: Floats, tolerance: float) -> tuple[Floats, Floats | None] | None:
        """Find the scores of a chain without shifts so far, whose states earn `reward` unsmoothed.

        Under a horizon the right prior differs with the steps to go, and the chain has only one. Then it also
        returns the values that the chain should have, and the scores are those that come closest to them.
        """
        chain, regression = self.chain, self.regression
        if not isinstance(chain.system, HorizonSystem):
            means = reward + self.matrix @ chain.values
            scores, converged = self._solve_scores(regression.scores(means[:, None]), tolerance)
            return (scores[:, 0], None) if converged else None
        if chain.system.steps * regression.work > _MOST_HORIZON_WORK:
            return None
        target = self._count_down(
            chain.reward[:, None], regression.scores(reward[:, None]), chain.system.steps
        )
        wanted = target - chain.values[:, None]
        scores = regression.scores(wanted)
        for _ in range(_MATCHING_ROUNDS):
            scores += regression.scores(wanted - self._moved(scores, 0.0))
        return scores[:, 0], target[:, 0]

    def effect(self, scores: Floats) -> Floats:
        """What these errors in the scores do to the values in the end."""
        if isinstance(self.chain.system, HorizonSystem):
            return self._count_down(np.zeros(1), scores, self.chain.system.steps)
        return self._moved(self._solve_scores(scores, 0.02)[0], 1e-2)

    def _solve_scores(self, scores: Floats, tolerance: float) -> tuple[Floats, bool]:
        """Solve φ = scores + the scores of γP × (what φ moves the values), and say whether that worked."""
        from scipy.sparse.linalg import LinearOperator, gmres  # most runs are spared the import

        def net(flat: Floats) -> Floats:
            moved = self._moved(flat.reshape(scores.shape), tolerance / 10)
            return flat - self._scores_of(moved).ravel()

        operator = LinearOperator((scores.size, scores.size), net, dtype=float)
        flat, failed = gmres(operator, scores.ravel(), rtol=tolerance, restart=_MOST_SOLVES, maxiter=2)
        return flat.reshape(scores.shape), not failed

    def _count_down(self, reward: Floats, scores: Floats, steps: int) -> Floats:
        """Sum over a horizon, with the regression fitted anew for each number of steps to go."""
        chain, values = self.chain, np.zeros((len(self.chain.values), scores.shape[1]))
        for _ in range(steps):
            fitted = scores + self._scores_of(values)
            values = reward + chain.step(values) + self._rewards(fitted)
        return values

    def _scores_of(self, next_values: Floats) -> Floats:
        return self.regression.scores(np.asarray(self.matrix @ next_values))

    def _moved(self, scores: Floats, tolerance: float) -> Floats:
        return self.chain.system.solve(self._rewards(scores), tolerance).x

    def _rewards(self, scores: Floats) -> Floats:
        return self.chain.prior_weight[:, None] * self.regression.shifts(scores, self._pool)

    @cached_property
    def _pool(self) -> Floats:
        return self.chain.prior.empirical.by_state(self.chain.prior.pool)


def _shifted(
    chain: SolvedChain,
    regression: PartsRegression,
    scores: Floats,
    target: Floats | None,
    logged: tuple[float, float],
    solve: Callable[[Prior], SolvedChain],
) -> SolvedChain:
    """Solve with the regression's shifts, but let no prior value leave the range of the `logged` values.

    The shifts average to 0 over the hub's steps, so what smoothing gives one state it takes from others.
    """
    from scipy.optimize import bisect

    prior, coefficients = chain.prior, regression.coefficients(scores)
    fitted, pool = regression.states.design.times(coefficients), prior.empirical.by_state(prior.pool)[:-1]
    # The limits are measured from the hub's value, which the shifts move. So they go in unlimited at first.
    chain = solve(replace(prior, shift=np.append(fitted - pool @ fitted, 0.0)))
    for _ in range(3):
        hub_value = chain.prior.hub_value(chain.next_values)
        low, high = _MARGIN * min(logged[0] - hub_value, 0), _MARGIN * max(logged[1] - hub_value, 0)
        centre = bisect(
            lambda centre, *limits: pool @ (fitted - centre).clip(*limits),
            fitted.min(),
            fitted.max(),
            args=(low, high),
            xtol=1e-14 * float(np.ptp(fitted)) or 1.0,
        )
        parts = PartsPrior(regression, coefficients, float(centre), (low, high), target)
        chain = solve(
            replace(prior, shift=np.append(parts.shifts(regression.states.design), 0.0), parts=parts)
        )
        values = chain.prior.values(chain.next_values)
        if logged[0] <= values.min() and values.max() <= logged[1]:
            break
    return chain


def regression_errors(chain: SolvedChain, policy: Policy, matrix: Matrix) -> Floats:
    """Draw what the regression's error does to the values: a column for each probe, with random signs z.

        η = √noise z₁          how far a state's logged mean is from its true one
        u = τ z₂               how far the true one is from the regression
        dθ = C⁻¹(FᵀW(η + u + γP dV) + z₃ / √α)

    Each pair has its own signs, so two policies share an error as far as they share actions.
    """
    assert chain.prior.parts
    empirical, regression = chain.prior.empirical, chain.prior.parts.regression
    rng, weight = np.random.default_rng(0), chain.prior_weight[:, None]
    probes = int(np.clip(_PROBED_NUMBERS // len(policy.mix), _FEWEST_PROBES, _MOST_PROBES))

    def signs(shares: Floats) -> Floats:
        """For each state, draws of size 1 that are made of its pairs' signs in these proportions."""
        drawn = [empirical.by_state(shares * rng.choice([-1, 1], len(shares))) for _ in range(probes)]
        return np.column_stack(drawn) * ratio(1.0, np.sqrt(empirical.by_state(shares**2)))[:, None]

    noise = np.sqrt(regression.means.own_noise)[:, None] * signs(policy.mix / np.sqrt(empirical.pair_n))
    misfit = np.sqrt(regression.variances.residual) * signs(policy.mix)
    own_error = chain.system.solve((1 - weight) * noise - weight * misfit, 1e-3).x
    scores = regression.scores(noise + misfit + matrix @ own_error)
    penalty = regression.variances.penalty
    shrunk = np.sqrt(penalty)[:, None] * rng.choice([-1, 1], (len(penalty), probes))
    scores += regression.whitening @ shrunk
    return Feedback(chain, matrix, regression).effect(scores / math.sqrt(probes))
