"""The distribution of the waits in each state, which allows for those that have not ended. See docs/time.md.

The finished waits alone are the short ones. The Aalen-Johansen estimate hands the weight of each open wait on
to the finished ones that are longer. The last few of those would get too much: a constant hazard stands in.
"""

import numpy as np
import polars as pl

from rlpe_offline.counting.group_by import KEY

_FEWEST_IN_TAIL = 20
_MOST_SLICES, _MOST_ROWS = 32, 4_000_000  # of the tails' exponential parts
_TIE = 1e-7  # an age this near to a wait has lasted as long

n, weight, weight_sq, reward, m2 = map(pl.col, ("n", "weight_sum", "weight_sq_sum", "reward", "reward_m2"))
wait, age, time, factor = map(pl.col, ("wait", "age", "time", "factor"))


def weigh_waits(waits: pl.DataFrame, open_episodes: pl.DataFrame) -> pl.DataFrame:
    """Give the waits as they would be if all had been watched to their end.

    The arguments are those tables of `Counts`. The result has the key's columns, in no order, and:
        wait            one length of wait
        weight_sum      how many of the state's visits wait so long and then take this transition
        weight_sq_sum   Σ weight² of the steps behind that
        reward, reward_m2   as in `Counts.steps`, for a wait of this length
        rate            how much of the reward is earned in each unit of the wait
    """
    columns = (*KEY, "wait", "weight_sum", "weight_sq_sum", "reward", "reward_m2", "rate")
    if (waiting := open_episodes.filter(age > 0)).is_empty():
        return waits.select(columns)
    is_affected = pl.col("bin").is_not_null() & pl.col("state").is_in(waiting["state"].unique().implode())
    finished, waiting = _with_risk_sets(waits.filter(is_affected), waiting)
    finished = finished.join(_estimate(finished, waiting), on=["set", "bin"], maintain_order="left")
    finished = finished.with_columns(weight * factor, weight_sq * factor**2, m2 * factor)
    finished = finished.join(_accrual(waiting), on="set", how="left", maintain_order="left")
    finished = finished.with_columns(pl.col("rate") + pl.col("accrual").fill_null(0.0))
    return pl.concat(own.select(columns) for own in (waits.filter(~is_affected), *_with_tails(finished)))


def _with_risk_sets(finished: pl.DataFrame, waiting: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Number the `set` of waits that stand in for each other: a pair's, if open rows show their action.

    An action that is logged only when the wait ends is not shown, and then the set is the whole state's.
    """
    state, action = pl.col("state").cast(pl.UInt64) * 2**32, pl.col("action").cast(pl.UInt64)
    shown = (state + action).is_in(finished.select((state + action).unique()).to_series().implode())
    mostly_shown = waiting.filter((2 * (weight * shown).sum() > weight.sum()).over("state"))
    by_pair = pl.col("state").is_in(mostly_shown["state"].unique().implode())
    number = state + pl.when(by_pair).then(action).otherwise(0)
    return finished.with_columns(set=number), waiting.with_columns(set=number).drop_nulls("set")


def _estimate(finished: pl.DataFrame, waiting: pl.DataFrame) -> pl.DataFrame:
    """For each set and bin: the `factor` on its weights, and its `excess` and `extra` if it is in the tail.

    Up to the tail, factor = Π over the shorter open waits of 1 / (1 − their weight / the weight at risk). The
    tail begins at τ, with the bin that holds the last max(20, 2√n) finished waits. They share all the weight
    that lasted until then. `excess` is their own time beyond τ, and `extra` that of the open waits, each over
    their number. So excess + extra = 1 / hazard.
    """
    mean = (weight * wait).sum() / weight.sum()
    spread = ((weight * pl.col("wait_sq")).sum() / weight.sum() - mean**2).clip(0).sqrt()
    bins = finished.group_by("set", "bin").agg(n.sum(), ended=weight.sum(), time=mean, spread=spread)
    still = waiting.select("set", open=weight, time=age * (1 + _TIE), age=age)
    ended, still_open, spread, tau, in_tail = map(pl.col, ("ended", "open", "spread", "tau", "in_tail"))
    line = pl.concat([bins, still], how="diagonal").sort("set", "time")
    line = line.with_columns(pl.col("n", "ended", "open", "spread").fill_null(0))

    # Equal waits, such as whole days, may have ended at any moment since the last that the log shows.
    edge = pl.when(spread > 1e-6 * time).then(time - 3**0.5 * spread).otherwise(time.shift(fill_value=0.0))
    size = pl.max_horizontal(_FEWEST_IN_TAIL, 2 * n.sum().sqrt())
    could_begin = (n > 0) & (n.cum_sum(reverse=True) >= size) & (n.sum() > size)
    line = line.with_columns(
        tau=edge.filter(could_begin).last().fill_null(0.0).clip(0).over("set"),
        tail_from=time.filter(could_begin).last().fill_null(0.0).over("set"),
        at_risk=(ended + still_open).cum_sum(reverse=True).over("set"),
    )
    line = line.with_columns(in_tail=pl.when(n > 0).then(time >= pl.col("tail_from")).otherwise(time > tau))
    growth = pl.when(in_tail | (n > 0)).then(1.0).otherwise(1 / (1 - still_open / pl.col("at_risk")))
    line = line.with_columns(factor=growth.cum_prod().over("set"))
    events = (ended * in_tail).sum().over("set")

    def of_tail(amount: pl.Expr) -> pl.Expr:
        return in_tail * (amount * in_tail).sum().over("set") / events

    return (
        line.with_columns(
            factor=factor * (1 + of_tail(still_open)),
            excess=of_tail(ended * (time - tau)).clip(0),
            extra=of_tail(still_open * (age.fill_null(0.0) - tau).clip(0)),
        )
        .filter(n > 0)
        .select("set", "bin", "factor", "excess", "extra")
    )


def _accrual(waiting: pl.DataFrame) -> pl.DataFrame:
    """How fast the reward column grows as open rows wait: its slope on their ages, or if alike, its ratio."""

    def mean(amount: pl.Expr) -> pl.Expr:
        return (weight * amount).sum() / weight.sum()

    variance = mean(age**2) - mean(age) ** 2
    slope = (mean(age * reward) - mean(age) * mean(reward)) / variance
    differ = variance > (0.1 * mean(age)) ** 2
    return waiting.group_by("set").agg(
        accrual=pl.when(differ).then(slope).otherwise(mean(reward) / mean(age))
    )


def _with_tails(finished: pl.DataFrame) -> list[pl.DataFrame]:
    """Lengthen the waits in each tail by `extra` on average, in a way that keeps the hazard constant:

    with the chance extra / (excess + extra), a wait goes on for an exponential time of mean excess + extra.
    """
    excess, extra, share, longer = map(pl.col, ("excess", "extra", "share", "longer"))
    tails = finished.filter(extra > 0)
    # The exponential distribution in slices, each at its own mean.
    slices = int(np.clip(_MOST_ROWS // max(tails.height, 1), 2, _MOST_SLICES))
    edges = np.append(0, np.geomspace(4 / slices**2, np.sqrt(2 * slices), slices - 1))
    beyond, moment = np.append(np.exp(-edges), 0), np.append((1 + edges) * np.exp(-edges), 0)
    pieces = pl.DataFrame({"share": -np.diff(beyond), "longer": np.diff(moment) / np.diff(beyond)})
    goes_on = extra / (excess + extra)
    sliced = tails.join(pieces, how="cross").with_columns(share * goes_on, longer * (excess + extra))
    same = tails.filter(excess > 0).with_columns(share=1 - goes_on, longer=0.0)
    shared = pl.concat([same, sliced]).with_columns(
        wait + longer, reward + longer * pl.col("rate"), weight * share, weight_sq * share, m2 * share
    )
    return [finished.filter(extra == 0), shared]
