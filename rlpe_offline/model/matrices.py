"""The model as scipy matrices, for users' own algorithms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from rlpe_offline.model.empirical import Floats, Matrix
from rlpe_offline.model.estimate import Estimate


@dataclass(frozen=True, eq=False)
class Matrices:
    """Smoothing stays apart from the sparse matrices, as one distribution `hub`:

        Q = R + γ (T + outer(T_hub, hub)) V        for the pairs
        V = r + γ (P + outer(P_hub, hub)) V        for the states, under the policy

    What a row lacks of 1 is the chance that the step ends the episode. If some cut step has no known
    destination, `states` ends with a null label for it.
    """

    states: pl.Series  # labels of the columns of T, and of the rows and columns of P
    pairs: pl.DataFrame  # state and action of each row of T
    T: Matrix
    T_hub: Floats
    R: Floats
    P: Matrix
    P_hub: Floats
    r: Floats
    hub: Floats
    start: Floats | None


def matrices(estimate: Estimate) -> Matrices:
    logged, moves, hub = estimate.logged, estimate.moves, estimate.chain.hub
    T = moves.mixed(1 - hub.weight, np.arange(len(hub.weight) + 1))
    R = (1 - hub.weight) * logged.pair_reward + hub.weight * hub.reward
    mix, labels = estimate.policy.mix, logged.counts.states["state"]
    size = logged.size if logged.somewhere in T.indices else logged.size - 1
    return Matrices(
        states=labels.extend_constant(None, size - len(labels)),
        pairs=pl.DataFrame(
            {
                "state": labels.gather(logged.pair_state),
                "action": logged.counts.actions.gather(logged.pair_action),
            }
        ),
        T=T[:, :size],
        T_hub=hub.weight.copy(),
        R=R,
        P=moves.between_states(mix * (1 - hub.weight))[:size, :size],
        P_hub=(logged.by_state(mix * hub.weight) + logged.unseen)[:size],
        r=(logged.by_state(mix * R) + logged.unseen * hub.reward)[:size],
        hub=hub.landing[:size].copy(),
        start=None if estimate.start is None else estimate.start[:size],
    )
