"""Takes steps out of a total and puts others in, without losing the precision of what stays."""

from collections import Counter
from dataclasses import replace

import polars as pl

from rlpe_offline.counting.grouping import KEY, added
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.pairing import Steps

_MOST_CANCELLED = 1e6  # a sum may shrink by this factor, which leaves it ten digits
_ROUNDING = 1e-14


def exchanged(total: Steps, out: Steps, into: Steps) -> Steps | None:
    """None if a huge reward or weight went out of a group, and took the digits of the others with it."""
    net = added([total, _negated(out), into])
    # The groups that lose steps, under the same codes. Their rounding errors scale with these sums.
    left = out.states[out.table["state"].unique()]
    gross = added([_only_from(left, total), out, _only_from(left, into)]).table
    gross = net.table.select(KEY).join(gross, on=KEY, how="left", maintain_order="left")
    table, noise = net.table, gross["reward_m2"].fill_null(0)
    if (
        "weight_sq_sum" in table.columns
        and (gross["weight_sq_sum"] > _MOST_CANCELLED * table["weight_sq_sum"]).any()
    ):
        return None
    cancelled = gross["n"].ne_missing(table["n"]) & (noise > _MOST_CANCELLED * table["reward_m2"])
    sizes = table["reward"].abs()
    usual = sizes.filter(~cancelled & (sizes > 0)).quantile(0.5, "lower") or 0.0
    if (noise.filter(cancelled) > _MOST_CANCELLED * usual**2).any():
        return None
    # What is left of a group whose other rewards were all equal, or all 0, is rounding.
    reward, spread, noise = pl.col("reward"), pl.col("reward_m2"), noise * cancelled
    table = table.with_columns(
        reward * (reward.abs() > _ROUNDING * noise.sqrt()) + 0.0, spread * (spread > _ROUNDING * noise)
    )
    return replace(net, table=table)


def _only_from(states: pl.DataFrame, steps: Steps) -> Steps:
    labels = steps.states.with_row_index("code")
    codes = labels.join(states, on=states.columns, how="semi", nulls_equal=True)["code"].cast(pl.Int32)
    return replace(steps, table=steps.table.filter(pl.col("state").is_in(codes.implode())))


def _negated(steps: Steps) -> Steps:
    sums = -pl.selectors.by_name("n", "weight_sum", "weight_sq_sum", "reward_m2", require_all=False).as_expr()
    tally, lengths = Counter[str](), Counter[int]()
    tally.subtract(steps.account.tally)
    lengths.subtract(steps.account.lengths)
    table, starts = steps.table.with_columns(sums), steps.starts.with_columns(sums)
    return replace(steps, table=table, starts=starts, account=Account(tally, lengths))
