"""Counts and solves a subset of a log: a half, a beginning or a segment."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.sample import EpisodeSample
from rlpe_offline.errors import DataError, SolverError
from rlpe_offline.model.empirical import Floats
from rlpe_offline.model.result import Evaluation, FittedModel
from rlpe_offline.options.groups import ModelOptions

HEADLINE = pl.Schema(
    {"episodes": pl.Int64(), "steps": pl.Int64()}
    | dict.fromkeys(("start_value", "low", "high"), pl.Float64())
)


def part_of_sample(sample: EpisodeSample, of_steps: Floats, of_episodes: Floats) -> EpisodeSample:
    """Keep a share of the weight of each step and of each episode."""
    renumbered = pl.Series(np.cumsum(of_episodes > 0).clip(1) - 1, dtype=pl.UInt32)
    steps = sample.steps.with_columns(
        episode=renumbered.gather(sample.steps["episode"]),
        linked=pl.col("linked") & pl.Series(of_steps > 0).shift(fill_value=False),
    )
    episodes = _scale_rows(sample.episodes, of_episodes)
    return replace(sample, steps=_scale_rows(steps, of_steps), episodes=episodes)


def segments_with_samples(counts: Counts) -> dict[str | None, Counts]:
    """Give each segment of a log its own episodes of the log's sample."""
    if (sample := counts.sample) is None:
        return dict(counts.segments)
    episode, segments = sample.steps["episode"].to_numpy(), {}
    for name, segment in counts.segments.items():
        own = sample.episodes["segment"].eq_missing(name).cast(pl.Float64).to_numpy()
        segments[name] = replace(segment, sample=part_of_sample(sample, own[episode], own))
    return segments


def _scale_rows(table: pl.DataFrame, share: Floats) -> pl.DataFrame:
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
    interval = result.corrected.start_interval if result and result.estimate.has_intervals else None
    figures = (counts.episodes, int(counts.steps["n"].sum()), result and result.start_value)
    return dict(zip(HEADLINE, (*figures, *(interval or (None, None))), strict=True))
