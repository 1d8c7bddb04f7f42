"""Parts of a log: its halves, its beginning, a segment, a sample."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.analysis.walks import Walks
from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.settling import Settled, with_weights
from rlpe_offline.errors import DataError, SolverError
from rlpe_offline.model import Model, Result
from rlpe_offline.model.empirical import Floats
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.steps.codes import Codes

FEW_EPISODES = 30
_BLOCKS = 1000

HEADLINE = pl.Schema(
    {"episodes": pl.Int64(), "steps": pl.Int64()}
    | dict.fromkeys(("start_value", "low", "high"), pl.Float64())
)


@dataclass(frozen=True, eq=False)
class Units:
    """What a log can be divided into, numbered in time order: its episodes, or else blocks of steps."""

    are_episodes: bool
    of_steps: Codes
    of_episodes: Codes  # empty for blocks, which all share the starts of the whole log
    copies: Codes  # how many times each unit happened

    def __len__(self) -> int:
        return len(self.copies)

    def count(self, settled: Settled, kept: Any) -> Counts:
        """The counts of `kept` copies of each unit."""
        share = kept / self.copies
        starts = share[self.of_episodes] if self.are_episodes else np.ones(settled.steps.starts.height)
        return recounted(settled, share[self.of_steps], starts)

    def headline(self, counts: Counts, options: ModelOptions) -> dict[str, Any]:
        row = headline(counts, solved(counts, options))
        return row if self.are_episodes else row | {"episodes": None}


def units_of(walks: Walks) -> Units:
    episodes = walks.trajectories.episodes
    if not walks.no_episodes and episodes["n"].sum() >= FEW_EPISODES:
        rank = _ranks(episodes["time"])
        copies = np.empty(len(rank), np.int64)
        copies[rank] = episodes["n"].to_numpy()
        return Units(True, rank[walks.episode], rank, copies)
    blocks = min(_BLOCKS, walks.size)
    of_steps = _ranks(walks.trajectories.settled.steps.table["time"]) * np.int64(blocks) // walks.size
    return Units(False, of_steps, np.zeros(0, np.int64), np.ones(blocks, np.int64))


def _ranks(times: pl.Series) -> Codes:
    rank = np.empty(len(times), np.int32)
    rank[np.argsort(times.to_physical().to_numpy(), kind="stable")] = np.arange(len(times))
    return rank


def recounted(settled: Settled, of_steps: Any, of_episodes: Any) -> Counts:
    """The counts of a share of each step and of each episode's start, with the same codes."""
    steps = settled.steps
    table = _thinned(
        steps.table.drop("episode", "first", "linked", "time", "segment", strict=False), of_steps
    )
    subset = replace(steps, table=table, starts=_thinned(with_weights(steps.starts), of_episodes))
    return replace(settled, steps=subset).counts()


def _thinned(table: pl.DataFrame, share: Floats) -> pl.DataFrame:
    kept = share > 0
    table, factor = table.filter(pl.Series(kept)), pl.Series(share[kept], dtype=pl.Float64)
    if (factor == 1).all():
        return table
    return table.with_columns(
        (pl.col("n") * factor).round().cast(pl.Int64),
        pl.col("weight_sum") * factor,
        pl.col("weight_sq_sum") * factor,
    )


def solved(counts: Counts, options: ModelOptions) -> Result | None:
    """None for a part that is too small to have steps, the --start state, or values that can be certified."""
    try:
        return Model(counts, options).solve()
    except (DataError, SolverError):
        return None


def headline(counts: Counts, result: Result | None) -> dict[str, Any]:
    """A row of HEADLINE."""
    interval = result.uncertainty.start_interval if result and result.options.intervals else None
    figures = (counts.episodes, int(counts.steps["n"].sum()), result and result.start_value)
    return dict(zip(HEADLINE, (*figures, *(interval or (None, None))), strict=True))
