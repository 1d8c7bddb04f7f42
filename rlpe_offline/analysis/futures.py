"""How episodes end from the start, and after how many steps. Nothing here is discounted."""

from __future__ import annotations

import math

import numpy as np
import polars as pl

from rlpe_offline.analysis.wording import listed, number, percent
from rlpe_offline.errors import SolverError, UsageError
from rlpe_offline.model.chain import system_for
from rlpe_offline.model.empirical import Flags, Floats, ratio, totals
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.solver.graph import reaching

_NEGLIGIBLE = 1e-9
_PHRASES = {
    "reaching": "end by reaching {!r}",
    "leaving": "end after {!r}",
    "never": "never end",
    "past the horizon": "go on past the horizon",
}


def unsettled(estimate: Estimate) -> tuple[Floats, Floats]:
    """The chain's `taken` and `jump`, also for the states in loops, which the chain leaves out."""
    logged, mix, weight = estimate.logged, estimate.policy.mix, estimate.chain.hub.weight
    return mix * (1 - weight), logged.by_state(mix * weight) + logged.unseen


def future_of(estimate: Estimate) -> tuple[pl.DataFrame, float | None, list[str]]:
    """The chance of each ending, the expected number of steps, and what stood in the way, if anything."""
    logged, options, start = estimate.logged, estimate.options, estimate.start
    labels = logged.counts.states["state"]
    nothing = pl.DataFrame(schema={"state": labels.dtype, "how": pl.String, "probability": pl.Float64})
    if start is None:
        return nothing, None, []
    trapped = _trapped(estimate)
    taken, jump = unsettled(estimate)
    taken, jump = taken * ~trapped[logged.pair_state], jump * ~trapped
    P = estimate.moves.between_states(taken)
    try:
        system = system_for(P, jump, estimate.chain.hub.landing, options.updated(gamma=1))
        visits = system.solve_transposed(start).x.clip(0)
    except (SolverError, UsageError):
        return nothing, None, ["Episodes last too long to work out how they end."]
    reached, left = _ended(estimate, visits, taken, jump)
    rest = max(0.0, 1 - reached.sum() - left.sum()) if trapped.any() or options.horizon else 0.0
    table = pl.concat(
        [
            labels.to_frame().with_columns(how=pl.lit("reaching"), probability=reached[:-1]),
            labels.to_frame().with_columns(how=pl.lit("leaving"), probability=left[:-1]),
            pl.DataFrame(
                [(None, "past the horizon" if options.horizon else "never", rest)],
                nothing.schema,
                orient="row",
            ),
        ]
    )
    table = table.filter(pl.col("probability") > _NEGLIGIBLE).sort(
        "probability", descending=True, maintain_order=True
    )
    for_ever = start @ reaching(estimate.raw, trapped) > 0
    return table, math.inf if for_ever else float(visits @ ~logged.terminal), []


def _trapped(estimate: Estimate) -> Flags:
    """The states from which no logged steps lead to an ending. Smoothing would hide them."""
    logged, hub = estimate.logged, estimate.chain.hub
    if estimate.options.horizon is not None:
        return np.zeros(logged.size, bool)
    ends = (logged.by_state(estimate.policy.mix * logged.pair_ends) > 0) | logged.terminal
    free = reaching(estimate.raw, ends)
    if hub.pool @ logged.pair_ends > 0 or hub.landing @ free > 0:
        free = reaching(estimate.raw, free | logged.unseen | (estimate.loops.leak > 0))
    return ~free


def _ended(estimate: Estimate, visits: Floats, taken: Floats, jump: Floats) -> tuple[Floats, Floats]:
    """For each state, the chance of an ending that names it, and of one after it that names nothing."""
    logged, hub, size = estimate.logged, estimate.chain.hub, estimate.logged.size
    lent = (
        hub.row_shares
        * ratio(hub.outcomes[0], totals(logged.outcome, hub.row_shares, 2 * size))[logged.outcome]
    )
    flow = logged.to_rows(visits[logged.pair_state] * taken) * logged.share + (visits @ jump) * lent
    rows, state = logged.rows, logged.steps["state"].to_numpy().astype(np.intp)
    flow *= ~logged.terminal[state]
    # A step into a terminal is the last one, even if the horizon leaves no time for the terminal's own.
    entered = totals(rows.next_state, flow * (rows.ends | logged.terminal[rows.next_state]), size)
    assert estimate.start is not None
    entered[-1] = 0
    unnamed = rows.ends & (rows.next_state == logged.somewhere)
    return entered + estimate.start * logged.terminal, totals(state, flow * unnamed, size)


def findings(endings: pl.DataFrame, steps_left: float | None) -> list[str]:
    if steps_left is None:
        return []
    ways = [
        f"{percent(chance)} {_PHRASES[how].format(state)}"
        for state, how, chance in endings.head(3).rows()
        if chance >= 0.001
    ]
    length = f" The expected number of steps is {number(steps_left)}." if math.isfinite(steps_left) else ""
    return [(f"Of these episodes, {listed(ways)}." if ways else "Episodes end in many ways.") + length]
