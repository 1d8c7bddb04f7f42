"""The episodes that are open or were cut, grouped by where they are and since when.

An age is known only once the log's latest time is, and a row for each episode would not keep memory flat. So
the time when a wait began is rounded down to a power of two that is at most 1/64 of its age so far. As the
latest time moves on, these cells only ever merge. So the groups are the same however the log was split.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from rlpe_offline.counting.group_by import with_weights
from rlpe_offline.steps.transitions import WEIGHTS, has_weight

_CELLS = 64  # at least so many lie between a cell and the latest time
_FINEST = 2.0**-20
_FEW_ROWS = 10_000

NONE_OPEN = pl.Schema(
    {"state": pl.UInt32(), "action": pl.UInt32(), "n": pl.Int64()}
    | dict.fromkeys(("weight_sum", "weight_sq_sum", "age", "reward"), pl.Float64())
)
SUMS = (*WEIGHTS, "since_sum", "reward_sum")
since, weight = pl.col("since"), pl.col("weight_sum")


@dataclass(frozen=True)
class OpenEpisodes:
    """Groups by `state`, `action`, `since` and any `segment`, with the columns of SUMS.

    `since` is where the group's cell begins, or null if the episodes have no age. The last two sums are
    weighted, and of exact figures.
    """

    groups: pl.DataFrame
    latest: float | None = None

    def pool(self) -> "OpenEpisodes":
        """Merge the rows of each group into one."""
        groups = self.groups if self.latest is None else self.groups.with_columns(_cell(self.latest))
        sums = groups.group_by(pl.exclude(SUMS)).agg(pl.col(SUMS).sum())
        return OpenEpisodes(sums.filter(pl.col("n") != 0).select(groups.columns), self.latest)

    def aged(self, as_of: float | None) -> pl.DataFrame:
        """The table of `Counts.open_episodes`, with any `segment`. Without `as_of` no episode has an age."""
        if as_of is None:
            groups = OpenEpisodes(self.groups.with_columns(since=pl.lit(None, pl.Float64))).pool().groups
        else:
            groups = self.pool().groups
        age = pl.when(since.is_not_null()).then(((as_of or 0.0) - pl.col("since_sum") / weight).clip(0))
        aged = groups.drop_nulls("state").with_columns(age=age, reward=pl.col("reward_sum") / weight)
        return aged.select(*NONE_OPEN, pl.selectors.by_name("segment", require_all=False)).sort(
            "state", "action", "age"
        )


def count_open(rows: pl.DataFrame, latest: float | None) -> OpenEpisodes:
    """Group the open rows of one batch. A few are left to be grouped with those of the others."""
    rows = with_weights(rows.filter(has_weight(rows.columns)))
    sums = rows.with_columns(since_sum=weight * since, reward_sum=weight * pl.col("reward")).drop("reward")
    return OpenEpisodes(sums, latest).pool() if rows.height > _FEW_ROWS else OpenEpisodes(sums, latest)


def merge_open(parts: Sequence[OpenEpisodes]) -> OpenEpisodes:
    """Stack the groups of several parts, which must have the same codes."""
    latest = max((part.latest for part in parts if part.latest is not None), default=None)
    return OpenEpisodes(pl.concat((part.groups for part in parts), how="vertical_relaxed"), latest)


def _cell(latest: float) -> pl.Expr:
    """Round `since` down by the widest power of two that leaves `_CELLS` cells up to the latest time."""
    width = pl.lit(2.0).pow(((latest - since) / _CELLS).clip(_FINEST).log(2).floor())
    twice_fits = (latest / (2 * width)).floor() - (since / (2 * width)).floor() >= _CELLS
    width = pl.when(twice_fits).then(2 * width).otherwise(width)
    return ((since / width).floor() * width).alias("since")
