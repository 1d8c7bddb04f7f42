"""How much of each state's future runs through ground that the log barely covers."""

from __future__ import annotations

import numpy as np

from rlpe_offline.model.chain import system_for
from rlpe_offline.model.empirical import Floats
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.solver.graph import reaching


def exposure(estimate: Estimate) -> Floats:
    """The discounted chance of meeting a starved or unseen state, or an action that the log lacks."""
    logged, policy = estimate.logged, estimate.policy
    thin = logged.starved(estimate.options.min_count) | logged.unseen
    at_once = np.where(thin, 1.0, policy.missing)
    P = estimate.moves.between_states(policy.chance) if policy.missing.any() else estimate.raw
    # Only states that can get there are solved for, so a loop on firm ground does no harm at γ = 1.
    undecided = reaching(P, (P @ at_once > 0) & ~thin) & ~thin
    if not undecided.any():
        return at_once
    nothing = np.zeros(logged.size)
    system = system_for(P, nothing, nothing, estimate.options, kept=undecided.astype(float))
    return np.where(undecided, system.solve(at_once).x.clip(0, 1), at_once)
