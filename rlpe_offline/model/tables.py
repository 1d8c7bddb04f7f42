"""The tables of values, transitions and rewards, with labels in place of codes."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.model.empirical import EmpiricalModel, Flags, Floats
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.exposure import exposure

STATUSES = ("ok", "starved", "unseen", "terminal", "endless")
Statuses: TypeAlias = NDArray[np.uint8]  # positions in STATUSES


def status_codes(starved: Flags, unseen: Flags, terminal: Flags, endless: Flags) -> Statuses:
    codes = starved.astype(np.uint8)
    codes[endless], codes[unseen], codes[terminal] = 4, 2, 3  # the later wins
    return codes


def state_statuses(estimate: Estimate) -> Statuses:
    logged = estimate.logged
    starved = logged.starved(estimate.options.min_count)
    return status_codes(starved, logged.unseen, logged.terminal, estimate.loops.endless)


def status_column(codes: Statuses) -> pl.Series:
    return pl.Series("status", STATUSES).gather(codes)


def column(name: str, numbers: Floats, unknown: Flags | None = None) -> pl.Series:
    series = pl.Series(name, numbers + 0.0)  # no negative zero
    if unknown is None or not unknown.any():
        return series
    return pl.select(pl.when(pl.Series(~unknown)).then(series)).to_series()


def values_table(estimate: Estimate, intervals: tuple[Floats, Floats] | None) -> pl.DataFrame:
    logged, states = estimate.logged, estimate.logged.counts.states
    no_interval = logged.unseen | estimate.loops.endless | (intervals is None)
    low, high = intervals or (estimate.values, estimate.values)
    results = pl.DataFrame(
        [
            column("value", estimate.values, logged.unseen),
            column("value_raw", estimate.raw_values, logged.unseen),
            column("low", low, no_interval),
            column("high", high, no_interval),
            logged.shown(logged.n),
            status_column(state_statuses(estimate)),
            column("exposure", exposure(estimate)),
            column("visits", estimate.visits),
        ]
    ).head(states.height)
    taken = {*results.columns, *states.columns}
    parts = [
        states[part].alias(_free_name(part, taken) if part in results else part)
        for part in logged.counts.parts
    ]
    return pl.DataFrame([states["state"], *parts, *results])


def _free_name(part: str, taken: set[str]) -> str:
    """A part that is named like a result becomes state_value, state_status and so on."""
    return _free_name(f"state_{part}", taken) if part in taken else part


def row_labels(logged: EmpiricalModel) -> pl.DataFrame:
    """The columns that the transitions and the rewards have in common."""
    steps, labels = logged.steps, logged.counts.states["state"]
    rows = logged.rows
    return pl.DataFrame(
        {
            "state": labels.gather(steps["state"]),
            "action": logged.counts.actions.gather(steps["action"]),
            "next_state": labels.gather(steps["next_state"]),
            "ends": steps["ends"],
            "n": rows.weight_sum**2 / rows.weight_sq_sum if logged.weighted else steps["n"],
        }
    )


def smoothed_rows(estimate: Estimate) -> tuple[Floats, Floats]:
    """Each row's smoothed probability, and the part of it that comes from the hub."""
    logged, hub = estimate.logged, estimate.chain.hub
    lent, p = logged.to_rows(hub.weight), logged.to_rows(1 - hub.weight)
    lent *= hub.outcomes[0][logged.outcome]
    p *= logged.share
    p += lent
    return p, lent


def transitions_table(logged: EmpiricalModel, labels: pl.DataFrame, p: Floats) -> pl.DataFrame:
    return labels.hstack([pl.Series("p_raw", logged.share), pl.Series("p", p)])


def rewards_table(estimate: Estimate, labels: pl.DataFrame, p: Floats, lent: Floats) -> pl.DataFrame:
    logged, rows = estimate.logged, estimate.logged.rows
    reward = estimate.chain.hub.outcomes[1][logged.outcome]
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
            logged.steps.select(reward_sd=pl.when(pl.col("n") > 1).then(deviation)).to_series(),
        ]
    )
    if logged.weighted:
        return table.hstack(
            logged.steps.select(steps="n", weight="weight_sum", weight_squared="weight_sq_sum")
        )
    return table
