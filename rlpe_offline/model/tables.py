"""The tables of values, transitions and rewards, and the model as matrices, with labels in place of codes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.counting.ratios import RATIO_MEANS
from rlpe_offline.model.correction import Corrected
from rlpe_offline.model.empirical import Flags, Floats, Matrix
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.support import starved_states

STATUSES = ("ok", "starved", "unseen", "terminal", "endless")
Statuses: TypeAlias = NDArray[np.uint8]  # positions in STATUSES


def status_codes(starved: Flags, unseen: Flags, terminal: Flags, endless: Flags) -> Statuses:
    codes = starved.astype(np.uint8)
    codes[endless], codes[unseen], codes[terminal] = 4, 2, 3  # the later wins
    return codes


def state_statuses(estimate: Estimate) -> Statuses:
    empirical = estimate.empirical
    return status_codes(
        starved_states(estimate), empirical.unseen, empirical.terminal, estimate.loops.endless
    )


def status_column(codes: Statuses) -> pl.Series:
    return pl.Series("status", STATUSES).gather(codes)


def column(name: str, numbers: Floats, unknown: Flags | None = None) -> pl.Series:
    """Make a column that is null where the number is `unknown`."""
    series = pl.Series(name, numbers + 0.0)  # no negative zero
    if unknown is None or not unknown.any():
        return series
    return pl.select(pl.when(pl.Series(~unknown)).then(series)).to_series()


def values_table(corrected: Corrected, exposure: Floats) -> pl.DataFrame:
    """Make the table with a row for each state."""
    estimate, intervals = corrected.estimate, corrected.estimate.has_intervals
    empirical, states = estimate.empirical, estimate.empirical.counts.states
    low, high = corrected.intervals if intervals else (estimate.values, estimate.values)
    no_interval = empirical.unseen | estimate.loops.endless | (not intervals)
    results = pl.DataFrame(
        [
            column("value", corrected.values, empirical.unseen),
            column("value_model", estimate.values, empirical.unseen),
            column("value_raw", estimate.raw_values, empirical.unseen),
            column("low", low, no_interval),
            column("high", high, no_interval),
            empirical.n_column(empirical.n),
            status_column(state_statuses(estimate)),
            column("exposure", exposure),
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
    """Rename a part that is named like a result: state_value, state_status and so on."""
    return _free_name(f"state_{part}", taken) if part in taken else part


def transition_tables(estimate: Estimate) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Make the tables of transitions and of rewards, which have the same rows."""
    empirical, steps = estimate.empirical.plain, estimate.empirical.plain.steps
    labels, weight, weight_sq = (
        empirical.counts.states["state"],
        pl.col("weight_sum"),
        pl.col("weight_sq_sum"),
    )
    keys = steps.select(
        state=labels.gather(steps["state"]),
        action=empirical.counts.actions.gather(steps["action"]),
        next_state=labels.gather(steps["next_state"]),
        ends="ends",
        n=weight**2 / weight_sq if empirical.weighted else "n",
    )
    probability, reward = estimate.chain.prior.smoothed_transitions()
    freedom = weight - weight_sq / weight
    deviation = pl.when(freedom > 0).then((pl.col("reward_m2") / freedom).sqrt()).otherwise(0.0)
    weights = {"steps": "n", "weight": "weight_sum", "weight_squared": "weight_sq_sum"}
    rewards = steps.select(
        reward_raw="reward",
        reward=pl.Series(reward),
        reward_sd=pl.when(pl.col("n") > 1).then(deviation),
        **(weights if empirical.weighted else {}),
        **{name: name for name in RATIO_MEANS if name in steps},
    )
    return keys.hstack(
        [pl.Series("p_raw", empirical.logged.probability), pl.Series("p", probability)]
    ), keys.hstack(rewards)


@dataclass(frozen=True, eq=False)
class Matrices:
    """The model as scipy matrices. Smoothing stays apart from them, as one distribution `hub`:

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
    """Make the smoothed, undiscounted matrices of an estimate."""
    empirical, successors, prior = estimate.empirical, estimate.successors, estimate.chain.prior
    T = successors.mixed(1 - prior.weight, np.arange(len(prior.weight) + 1))
    R = prior.smooth(empirical.pair_reward, prior.rewards)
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
        r=(empirical.by_state(mix * R) + empirical.unseen * prior.rewards)[:size],
        hub=prior.next_states[:size].copy(),
        start=None if estimate.start is None else estimate.start[:size],
    )
