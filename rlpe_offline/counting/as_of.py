"""Until when the open episodes were watched, and the logs that are refused because they do not say."""

import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.group_by import KEY
from rlpe_offline.counting.partial import PartialCounts
from rlpe_offline.counting.sample import SampledRows
from rlpe_offline.counting.waits import split_waits, weigh_waits
from rlpe_offline.errors import DataError
from rlpe_offline.options.parsers import SECONDS
from rlpe_offline.parsing.columns import key_columns
from rlpe_offline.parsing.layouts import FIRST
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.steps.rules import Rules

_CHANCES_MATTER, _REWARDS_MATTER = 0.01, 0.05


def settle_as_of(counts: PartialCounts, plan: ReadPlan, rules: Rules) -> float | None:
    """The time from which open rows are aged. None if each was seen only up to its own row."""
    clock, latest, tally = rules.clock, counts.open.latest, counts.account.tally
    if 2 * tally["open_reward"] > tally["all_reward"] and not (
        rules.has("duration") or plan.options.time.as_of
    ):
        raise DataError(
            f"{rules.sources[0]}: The open last rows give no step, yet hold "
            f"{tally['open_reward'] / tally['all_reward']:.0%} of {plan.parser.names['reward']!r}. Name the "
            "time that each row has lasted with --duration COLUMN, or leave them out with --as-of last-row."
        )
    if clock is None or latest is None:
        return None
    if clock.as_of is None:
        return latest if clock.dated or rules.has("duration") else None
    # A bare date takes in the rows of that day.
    if latest - clock.as_of > (SECONDS["days"] if clock.dated else 1e-9 * abs(latest)):
        raise DataError(
            f"{rules.sources[0]}: The log goes on until {clock.describe(latest)}, past --as-of "
            f"{plan.options.time.as_of}. Give a later time, or leave the later rows out with --where."
        )
    return max(clock.as_of, latest)


def check_unwatched(whole: Counts, counts: PartialCounts, rules: Rules) -> None:
    """Refuse a numeric order that may be a calendar, if the estimate depends on whether it is one.

    An order that starts at the same value in every episode is each episode's own clock.
    """
    clock, latest = rules.clock, counts.open.latest
    if clock is None or latest is None or whole.waits is None or not _is_staggered(counts.sample):
        return
    weight, reward = pl.col("weight_sum"), pl.col("reward")
    share = weight / weight.sum().over("state")
    weighed = pl.concat(weigh_waits(split_waits(whole.waits), counts.open.aged(latest)))
    weighed = weighed.hstack(whole.steps.filter(weight > 0).select(KEY)[weighed["row"]])
    moved = pl.concat(
        own.select(*KEY, chance=sign * share, earned=sign * share * reward)
        for sign, own in ((1, weighed), (-1, whole.steps))
    )
    by_state = (
        moved.group_by(KEY)
        .sum()
        .group_by("state")
        .agg(pl.col("chance").abs().sum() / 2, pl.col("earned").sum())
    )
    logged = whole.steps.group_by("state").agg(weight.sum(), stakes=(weight * reward.abs()).sum())
    matters = ((weight * pl.col("chance")).sum() > _CHANCES_MATTER * float(whole.states["starts"].sum())) | (
        (weight * pl.col("earned").abs()).sum() > _REWARDS_MATTER * pl.col("stakes").sum()
    )
    if by_state.join(logged, on="state").select(matters).item():
        raise DataError(
            f"{rules.sources[0]}: Episodes start at different values of {clock.name!r}, and the values "
            f"depend on how long the open ones have been waiting. Pass --as-of {clock.describe(latest)} if "
            "all were watched until then, or --as-of last-row if each was seen only up to its last row."
        )


def _is_staggered(sample: SampledRows) -> bool:
    """Whether the ids start at different values. The later episodes under one id do not count."""
    starts = sample.episodes.with_columns(sample.rows["order"].filter(sample.rows[FIRST]))
    ids, order = key_columns(starts.columns, "episode"), pl.col("order")
    return bool(starts.select((order.min().over(ids) if ids else order).n_unique() > 1).item())
