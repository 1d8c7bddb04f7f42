"""How long each row stayed in its state, and where the open episodes are now. See docs/time.md."""

import numpy as np
import polars as pl

from rlpe_offline.steps.account import Account
from rlpe_offline.steps.endings import ends, has_no_successor, is_open, next_state
from rlpe_offline.steps.episodes import at_terminal, is_bad, reaches_terminal, state
from rlpe_offline.steps.order import is_last
from rlpe_offline.steps.rules import Rules

BINS_A_DOUBLING = 16  # so the waits in one bin lie within 4.4% of each other
_SHORTEST = 2.0**-100  # waits of 0 have the bin of this one

order, duration = pl.col("order:0"), pl.col("duration")
waited = pl.col("waited")  # the time in the row's state, as the log's column counts it


def bin_waits(waits: pl.Series) -> pl.Series:
    """The `bin` of each wait, on a log scale."""
    level = np.maximum(waits.fill_null(0.0).to_numpy(), _SHORTEST)
    np.log2(level, out=level)
    level *= BINS_A_DOUBLING
    return pl.Series("bin", np.floor(level, out=level).astype(np.int32))


def time_rows(rows: pl.DataFrame, rules: Rules, account: Account) -> pl.DataFrame:
    """Add how long each row `waited`, if the log has a clock. An episode's end takes no time.

    Where waits are kept, add each step's `wait` and its `bin`, which is null if the wait was not logged.
    Where open rows have ages, add `since`: when each began to wait. Under --duration, 0 is now.
    """
    if not rules.clock:
        return rows
    if rules.has("duration"):
        ticks = pl.when(at_terminal).then(0.0).otherwise(duration.fill_null(0.0))
    else:
        ticks = pl.when(is_last | has_no_successor).then(0).otherwise(order.shift(-1) - order)
    rows = rows.with_columns(waited=ticks.cast(pl.Float64))
    if not rules.clock.keeps_waits:
        return rows
    is_known = ends.fill_null(True) | ~(is_last | has_no_successor)
    if rules.has("duration"):
        is_known = duration.is_not_null() | ends.fill_null(True)
        lacks = duration.is_null() & ~has_no_successor & state.is_not_null()
        if (index := rules.find(rows, lacks)) is not None:
            account.problems["duration"] = (
                f"{rules.place(rows, index)}: {rules.clock.name!r} is empty on a row that moves on to "
                "another state. Fill it in, or give --duration an expression such as coalesce(COLUMN, 0)."
            )
    rows = rows.with_columns(wait=waited / rules.clock.ticks)
    rows = rows.with_columns(bin=pl.when(is_known).then(bin_waits(rows["wait"])))
    if not rules.clock.has_ages:
        return rows
    since = -duration.fill_null(0.0) if rules.has("duration") else order
    is_waiting = is_open & has_no_successor & ~pl.col("at_limit")
    return rows.with_columns(since=pl.when(is_waiting).then(since / rules.clock.ticks))


def latest_time(rows: pl.DataFrame, rules: Rules) -> float | None:
    """The time of the last of these rows, if open rows are aged by it."""
    if not (rules.clock and rules.clock.has_ages and rows.height):
        return None
    latest = 0 if rules.has("duration") else rows.select(order.max()).item()
    return None if latest is None else float(latest / rules.clock.ticks)


def find_open_rows(rows: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """The last row of each episode that is open or was cut, in the `state` where it was last seen.

    A row that still waits has its `action`, its `since` and, under --duration, its `reward` so far.
    """
    goes_on = is_last & ends.eq_missing(False) & ~reaches_terminal & state.is_not_null() & ~is_bad
    return (
        rows.lazy()
        .filter(goes_on)
        .select(
            pl.selectors.by_name("n", "weight_sum", "weight_sq_sum", "segment", require_all=False),
            state=pl.coalesce(next_state, state),
            action=pl.when(is_open & has_no_successor).then(pl.col("action")),
            since=pl.col("since") if "since" in rows.columns else pl.lit(None, pl.Float64),
            reward=pl.col("reward") if rules.has("duration") else 0.0,
        )
        .collect()
    )
