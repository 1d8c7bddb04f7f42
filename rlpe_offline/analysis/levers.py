"""The moves whose improvement would be worth most, from the values and visits that are already solved."""

from __future__ import annotations

import numpy as np
import polars as pl

from rlpe_offline.analysis.moves import find_moves
from rlpe_offline.analysis.what_if import ALL_ELSE, END
from rlpe_offline.analysis.wording import listed, number
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import ratio, totals
from rlpe_offline.model.result import Evaluation

_RISE = 0.1
_MOST_LEVERS = 1000
_MOST_TRANSITIONS = 2_000_000


def find_levers(here: Evaluation) -> tuple[pl.DataFrame, list[Finding]]:
    """Ranks the moves by what the start gains, to first order, if their chance p rises by a tenth:

    gain = visits(s) × min(p / 10, 1 − p) × (ȳ of the move − ȳ of the state's other moves),  y = r + γV(s')
    """
    estimate = here.estimate
    empirical = estimate.empirical
    labels = empirical.counts.states["state"]
    figures = dict.fromkeys(("probability", "gain"), pl.Float64)
    nothing = pl.DataFrame(schema={"state": labels.dtype, "next_state": labels.dtype, **figures})
    if not estimate.has_start:
        return nothing, []
    if estimate.options.horizon is not None:
        return nothing, [Finding("skipped", "Levers are not ranked under a --horizon.")]
    moves = find_moves(estimate)
    lead = moves.worth(estimate.chain.values)
    lead -= moves.chance * ratio(totals(moves.state, lead, empirical.size), moves.own)[moves.state]
    # In a very large model, only the states with most at stake are looked at.
    stake = estimate.visits * totals(moves.state, np.abs(lead), empirical.size)
    order, sizes = np.argsort(-stake, kind="stable"), np.diff(empirical.offsets[empirical.pair_offsets])
    chosen = np.zeros(empirical.size, bool)
    chosen[order[: 1 + np.searchsorted(np.cumsum(sizes[order]), _MOST_TRANSITIONS)]] = True
    at = np.flatnonzero((chosen & (stake > 0))[moves.state] & (moves.target < empirical.size))
    state, p = moves.state[at], pl.col("probability")
    table = (
        pl.LazyFrame(
            {
                "state": state,
                "next_state": moves.target[at],
                "probability": moves.chance[at] / moves.own[state],
                "lead": estimate.visits[state] * lead[at],
            }
        )
        .group_by("state", "next_state")
        .sum()
        .filter(p > 0, p < 1 - 1e-9)
        .with_columns(gain=pl.col("lead") * pl.min_horizontal(_RISE / (1 - p), 1 / p))
        .filter(pl.col("gain") > 2 * estimate.chain.error_bound)
        .sort(pl.col("gain").cast(pl.Float32), "state", "next_state", descending=[True, False, False])
        .head(_MOST_LEVERS)
        .collect()
    )
    named = labels.clone().extend_constant(None, 1)
    table = table.select(*(named.gather(table[own]).alias(own) for own in ("state", "next_state")), *figures)
    return table, _describe(empirical.counts.readable_table(table))


def _describe(levers: pl.DataFrame) -> list[Finding]:
    gains = [
        f"{number(gain)} for {state!r} > {END if target is None else repr(target)}"
        for state, target, _, gain in levers.head(3).rows()
    ]
    said = f"Making one move a tenth more likely would gain about {listed(gains)}. {ALL_ELSE}"
    return [Finding("levers", said)] if gains else []
