"""Counts and solves a subset of a log: a half, a beginning or a segment."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.errors import DataError, SolverError
from rlpe_offline.model.empirical import Floats
from rlpe_offline.model.result import Evaluation, FittedModel
from rlpe_offline.options.groups import ModelOptions

HEADLINE = pl.Schema(
    {"episodes": pl.Int64(), "steps": pl.Int64()}
    | dict.fromkeys(("start_value", "low", "high"), pl.Float64())
)


def scale_rows(table: pl.DataFrame, share: Floats) -> pl.DataFrame:
    """Keep a share of the weight of each step, or of each episode."""
    kept = share > 0
    table, factor = table.filter(pl.Series(kept)), pl.Series(share[kept], dtype=pl.Float64)
    if (factor == 1).all():
        return table
    return table.with_columns(
        (pl.col("n") * factor).round().cast(pl.Int64),
        pl.col("weight_sum") * factor,
        pl.col("weight_sq_sum") * factor,
    )


def try_solve(counts: Counts, options: ModelOptions, whole: Evaluation | None = None) -> Evaluation | None:
    """Solves a subset. Gives None if it lacks steps, the --start state, or values that can be certified.

    A segment takes from the `whole` log's result what can happen.
    """
    part = Evaluation(FittedModel(counts, options), options)
    if whole:
        part = replace(whole, model=replace(whole.model, counts=counts), options=options, whole=whole)
    try:
        _ = part.estimate
    except (DataError, SolverError):
        return None
    return part


def headline(counts: Counts, result: Evaluation | None) -> dict[str, Any]:
    """A subset's size and start value, as a row of a table with the columns of HEADLINE."""
    interval = result.uncertainty.start_interval if result and result.options.intervals else None
    figures = (counts.episodes, int(counts.steps["n"].sum()), result and result.start_value)
    return dict(zip(HEADLINE, (*figures, *(interval or (None, None))), strict=True))
