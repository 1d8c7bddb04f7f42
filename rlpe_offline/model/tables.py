"""The tables of values, transitions and rewards, with labels in place of codes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.model.chain import discounted_system
from rlpe_offline.model.empirical import EmpiricalModel, Flags, Floats, Matrix
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.solver.graph import reaching

STATUSES = ("ok", "starved", "unseen", "terminal", "endless")
Statuses: TypeAlias = NDArray[np.uint8]  # positions in STATUSES


def status_codes(starved: Flags, unseen: Flags, terminal: Flags, endless: Flags) -> Statuses:
    codes = starved.astype(np.uint8)
    codes[endless], codes[unseen], codes[terminal] = 4, 2, 3  # the later wins
    return codes


def state_statuses(estimate: Estimate) -> Statuses:
    empirical = estimate.empirical
    starved = empirical.starved(estimate.options.min_count)
    return status_codes(starved, empirical.unseen, empirical.terminal, estimate.loops.endless)


def status_column(codes: Statuses) -> pl.Series:
    return pl.Series("status", STATUSES).gather(codes)


def column(name: str, numbers: Floats, unknown: Flags | None = None) -> pl.Series:
    series = pl.Series(name, numbers + 0.0)  # no negative zero
    if unknown is None or not unknown.any():
        return series
    return pl.select(pl.when(pl.Series(~unknown)).then(series)).to_series()


def values_table(estimate: Estimate, intervals: tuple[Floats, Floats] | None) -> pl.DataFrame:
    empirical, states = estimate.empirical, estimate.empirical.counts.states
    no_interval = empirical.unseen | estimate.loops.endless | (intervals is None)
    low, high = intervals or (estimate.values, estimate.values)
    results = pl.DataFrame(
        [
            column("value", estimate.values, empirical.unseen),
            column("value_raw", estimate.raw_values, empirical.unseen),
            column("low", low, no_interval),
            column("high", high, no_interval),
            empirical.shown(empirical.n),
            status_column(state_statuses(estimate)),
            column("exposure", exposure(estimate)),
            column("visits", estimate.visits),
        ]
    ).head(states.height)
    taken = {*results.columns, *states.columns}
    parts = [
        states[part].alias(_free_name(part, taken) if part in results else part)
        for part in empirical.counts.parts
    ]
    return pl.DataFrame([states["state"], *parts, *results])


def _free_name(part: str, taken: set[str]) -> str:
    """A part that is named like a result becomes state_value, state_status and so on."""
    return _free_name(f"state_{part}", taken) if part in taken else part


def row_labels(empirical: EmpiricalModel) -> pl.DataFrame:
    """The columns that the transitions and the rewards have in common."""
    steps, labels = empirical.steps, empirical.counts.states["state"]
    rows = empirical.transitions
    return pl.DataFrame(
        {
            "state": labels.gather(steps["state"]),
            "action": empirical.counts.actions.gather(steps["action"]),
            "next_state": labels.gather(steps["next_state"]),
            "ends": steps["ends"],
            "n": rows.weight_sum**2 / rows.weight_sq_sum if empirical.weighted else steps["n"],
        }
    )


def smoothed_rows(estimate: Estimate) -> tuple[Floats, Floats]:
    """Each row's smoothed probability, and the part of it that comes from the hub."""
    empirical, prior = estimate.empirical, estimate.chain.prior
    lent, p = empirical.per_transition(prior.weight), empirical.per_transition(1 - prior.weight)
    lent *= prior.outcomes[0][empirical.outcome]
    p *= empirical.probability
    p += lent
    return p, lent


def transitions_table(empirical: EmpiricalModel, labels: pl.DataFrame, p: Floats) -> pl.DataFrame:
    return labels.hstack([pl.Series("p_raw", empirical.probability), pl.Series("p", p)])


def rewards_table(estimate: Estimate, labels: pl.DataFrame, p: Floats, lent: Floats) -> pl.DataFrame:
    empirical, rows = estimate.empirical, estimate.empirical.transitions
    reward = estimate.chain.prior.outcomes[1][empirical.outcome]
    reward -= rows.reward
    reward *= lent
    reward /= p
    reward += rows.reward
    spread, mass, mass2 = pl.col("reward_m2"), pl.col("weight_sum"), pl.col("weight_sq_sum")
    freedom = mass - mass2 / mass
    deviation = pl.when(freedom > 0).then((spread / freedom).sqrt()).otherwise(0.0)
    table = labels.hstack(
        [
            pl.Series("reward_raw", rows.reward),
            pl.Series("reward", reward),
            empirical.steps.select(reward_sd=pl.when(pl.col("n") > 1).then(deviation)).to_series(),
        ]
    )
    if empirical.weighted:
        return table.hstack(
            empirical.steps.select(steps="n", weight="weight_sum", weight_squared="weight_sq_sum")
        )
    return table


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
    prior: Floats
    start: Floats | None


def matrices(estimate: Estimate) -> Matrices:
    empirical, successors, prior = estimate.empirical, estimate.successors, estimate.chain.prior
    T = successors.mixed(1 - prior.weight, np.arange(len(prior.weight) + 1))
    R = (1 - prior.weight) * empirical.pair_reward + prior.weight * prior.reward
    mix, labels = estimate.policy.mix, empirical.counts.states["state"]
    size = empirical.size if empirical.unknown_state in T.indices else empirical.size - 1
    return Matrices(
        states=labels.extend_constant(None, size - len(labels)),
        pairs=pl.DataFrame(
            {
                "state": labels.gather(empirical.pair_state),
                "action": empirical.counts.actions.gather(empirical.pair_action),
            }
        ),
        T=T[:, :size],
        T_hub=prior.weight.copy(),
        R=R,
        P=successors.between_states(mix * (1 - prior.weight))[:size, :size],
        P_hub=(empirical.by_state(mix * prior.weight) + empirical.unseen)[:size],
        r=(empirical.by_state(mix * R) + empirical.unseen * prior.reward)[:size],
        prior=prior.next_states[:size].copy(),
        start=None if estimate.start is None else estimate.start[:size],
    )


def exposure(estimate: Estimate) -> Floats:
    """The discounted chance of meeting a starved or unseen state, or an action that the log lacks."""
    empirical, policy = estimate.empirical, estimate.policy
    thin = empirical.starved(estimate.options.min_count) | empirical.unseen
    at_once = np.where(thin, 1.0, policy.missing)
    P = estimate.successors.between_states(policy.chance) if policy.missing.any() else estimate.raw_matrix
    # Only states that can get there are solved for, so a loop on firm ground does no harm at γ = 1.
    undecided = reaching(P, (P @ at_once > 0) & ~thin) & ~thin
    if not undecided.any():
        return at_once
    nothing = np.zeros(empirical.size)
    system = discounted_system(P, nothing, nothing, estimate.options, kept=undecided.astype(float))
    return np.where(undecided, system.solve(at_once).x.clip(0, 1), at_once)
