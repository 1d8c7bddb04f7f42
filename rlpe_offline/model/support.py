"""How far the log supports each value under the policy. See docs/method.md#support."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlpe_offline.model.chain import make_system, scale_rows
from rlpe_offline.model.empirical import Flags, Floats, ratio, too_few
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.solver.graph import reaching

_MOST_UNLOGGED = 0.5 + 1e-9  # an even chance is no more, whatever the rounding


@dataclass(frozen=True, eq=False)
class Support:
    """The log cannot tell a value if, more likely than not, the policy comes to an action that it lacks."""

    estimate: Estimate

    @property
    def unsupported(self) -> Flags:
        return self._unlogged > _MOST_UNLOGGED

    @property
    def start_unsupported(self) -> bool:
        start = self.estimate.start
        unlogged = self._unlogged
        return start is not None and bool(start @ unlogged + self.estimate.policy.straying > _MOST_UNLOGGED)

    @property
    def lacking(self) -> str:
        """What the policy comes to, in words, where the log cannot tell its start value."""
        return "an action or an observation" if self.estimate.policy.straying else "an action"

    @cached_property
    def _unlogged(self) -> Floats:
        policy, empirical = self.estimate.policy, self.estimate.empirical
        if not policy.unlogged.any():
            return policy.unlogged
        logged = ratio(1 - policy.unlogged, 1 - policy.missing)[empirical.pair_state]
        return _chance_of_meeting(self.estimate, policy.unlogged, policy.chance * logged)


def starved_states(estimate: Estimate) -> Flags:
    """States with some steps, but fewer than --min-count. Where a policy is given, the steps count as

        n = 1 / Σ π(a)² / n_a

    which is as many as would tell as much if they were its own. Actions that the log lacks count as one step.
    """
    empirical, policy, least = estimate.empirical, estimate.policy, estimate.options.min_count
    if not policy.given.any():
        return empirical.starved(least)
    n = ratio(1.0, empirical.by_state(policy.chance**2 / empirical.pair_n) + policy.missing**2)
    return empirical.starved(least) | (policy.given & (empirical.n > 0) & too_few(n, least))


def exposure(estimate: Estimate) -> Floats:
    """The discounted chance of meeting a starved or unseen state, or of being sent to such a pair."""
    empirical, policy, least = estimate.empirical, estimate.policy, estimate.options.min_count
    thin = empirical.starved(least) | empirical.unseen
    if not policy.given.any():
        return _chance_of_meeting(estimate, thin.astype(float), policy.chance)
    starved = policy.given[empirical.pair_state] & too_few(empirical.pair_n, least)
    at_once = policy.missing + empirical.by_state(policy.chance * starved)
    return _chance_of_meeting(estimate, np.where(thin, 1.0, at_once), policy.chance * ~starved)


def _chance_of_meeting(estimate: Estimate, at_once: Floats, otherwise: Floats) -> Floats:
    """Solve x = at_once + γ P x, where P takes each pair with the chance `otherwise`, without smoothing."""
    at_once = at_once.clip(0, 1)
    if not at_once.any():
        return at_once
    as_usual = np.array_equal(otherwise, estimate.policy.mix)
    P = estimate.matrix if as_usual else estimate.discounted.between_states(otherwise)
    is_open = at_once < 1
    if not np.asarray(P @ at_once)[is_open].any():
        return at_once
    # Only states that can get there are solved for, so a loop on firm ground does no harm at γ = 1.
    P = scale_rows(P, is_open.astype(float))
    undecided = reaching(P, at_once > 0) & is_open
    P, nothing = scale_rows(P, undecided.astype(float)), np.zeros(len(at_once))
    system = make_system(
        P, nothing, nothing, estimate.options.step_horizon, estimate.discounted.largest_discount
    )
    return np.where(undecided, system.solve(at_once).x.clip(0, 1), at_once)
