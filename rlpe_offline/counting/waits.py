"""The distribution of the waits in each state, which allows for those that have not ended. See docs/time.md.

The finished waits alone are the short ones. The Aalen-Johansen estimate hands the weight of each open wait on
to the finished ones that are longer. The last few of those would get too much: a constant hazard stands in.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import polars as pl

from rlpe_offline.counting.batches import map_in_threads
from rlpe_offline.counting.group_by import KEY
from rlpe_offline.steps.codes import densify, differs, look_up, pack

_COLUMNS = ("row", "wait", "weight_sum", "weight_sq_sum", "reward", "reward_m2", "rate")
_ROWS_A_RANGE = 200_000
_FEWEST_IN_TAIL = 20
_MOST_SLICES = 32  # of the tails' exponential parts
_MOST_ROWS, _MOST_LIGHT_ROWS = 4_000_000, 200_000  # that those slices make
_LIGHT = 0.01  # of a set's weight
_TIE = 1e-7  # an age this near to a wait has lasted as long

n, weight, weight_sq, reward, m2 = map(pl.col, ("n", "weight_sum", "weight_sq_sum", "reward", "reward_m2"))
wait, age, time, factor = map(pl.col, ("wait", "age", "time", "factor"))


def split_waits(waits: pl.DataFrame) -> list[pl.DataFrame]:
    """Cut `Counts.waits` into ranges of states, small enough for the processor's cache, and add the `row`."""
    waits = waits if (waits["weight_sum"] > 0).all() else waits.filter(weight > 0)
    waits, states = waits.with_columns(row=differs(KEY).cum_sum() - 1), waits["state"]
    cuts = states.search_sorted(states.gather_every(_ROWS_A_RANGE), "left").unique().sort()
    return list(map_in_threads(lambda ends: waits[slice(*ends)].rechunk(), pairwise([*cuts, waits.height])))


def weigh_waits(ranges: Iterable[pl.DataFrame], open_episodes: pl.DataFrame) -> list[pl.DataFrame]:
    """Give the waits of `split_waits` as they would be if all had been watched to their end.

    The result has a table for each range. Each has, in no order:
        row             the transition's place among those that have any weight
        wait            one length of wait
        weight_sum      how many of the state's visits wait so long and then take this transition
        weight_sq_sum   Σ weight² of the steps behind that
        reward, reward_m2   as in `Counts.steps`, for a wait of this length
        rate            how much of the reward is earned in each unit of the wait
    """
    if (waiting := open_episodes.filter(age > 0)).is_empty():
        return [own.select(_COLUMNS) for own in ranges]

    def weigh(own: pl.DataFrame) -> _Weighed:
        return _weigh(own, waiting.filter(pl.col("state").is_between(*own["state"][[0, -1]])))

    weighed = list(map_in_threads(weigh, ranges))
    heavy, light = (sum(own.tails[kind].height for own in weighed) for kind in (0, 1))
    slices = _MOST_ROWS // max(heavy, 1), _MOST_LIGHT_ROWS // max(light, 1)
    return list(map_in_threads(lambda own: own.joined(slices), (weighed.pop(0) for _ in range(len(weighed)))))


@dataclass(frozen=True)
class _Weighed:
    """Waits that keep their length, and the shares of those in the tails that go on: heavy ones and light."""

    same: pl.DataFrame
    tails: tuple[pl.DataFrame, pl.DataFrame] = field(default_factory=lambda: (pl.DataFrame(),) * 2)

    def joined(self, slices: tuple[int, int]) -> pl.DataFrame:
        """All in one table, with the further time of each kind of tail cut into about so many slices."""
        longer = (_in_slices(own, most) for own, most in zip(self.tails, slices, strict=True) if len(own))
        return pl.concat([self.same, *map(_by_share, longer)], rechunk=True)


def _weigh(waits: pl.DataFrame, waiting: pl.DataFrame) -> _Weighed:
    """Weigh the waits of some whole states."""
    if waiting.is_empty():
        return _Weighed(waits.select(_COLUMNS))
    sets, waiting = _find_risk_sets(waits, waiting)
    if not sets.count():
        return _Weighed(waits.select(_COLUMNS))
    cell, bins = _pool_bins(waits, sets)
    bins = _estimate(bins, waiting).join(_accrual(waiting), on="set", how="left", maintain_order="left")
    factors, accruals, extras = (bins[name].gather(cell) for name in ("factor", "accrual", "extra"))
    weighed = waits.select(_COLUMNS).with_columns(factor=factors.fill_null(1.0))
    weighed = weighed.with_columns(
        weight * factor, weight_sq * factor * factor, m2 * factor, pl.col("rate") + accruals.fill_null(0.0)
    )
    at = (extras > 0).arg_true()
    return _with_tails(weighed.drop("factor"), at, bins[cell.gather(at)])


def _find_risk_sets(finished: pl.DataFrame, waiting: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
    """Number the `set` of waits that stand in for each other: a pair's, if open rows show their action.

    An action that is logged only when the wait ends is not shown, and then the set is the whole state's.
    A finished wait has no set if it was not logged, or if nothing waits in its state.
    """
    state, action = pl.col("state").cast(pl.UInt64) * 2**32, pl.col("action").cast(pl.UInt64)
    begins = finished.select(differs(KEY[:2])).to_series()
    pair, is_logged = begins.cum_sum() - 1, finished["bin"].is_not_null()
    pairs = finished.select(KEY[:2]).filter(begins)
    is_affected = pl.col("state").is_in(waiting["state"].unique().implode())
    pairs = pairs.with_columns(affected=is_affected & pl.Series(np.bincount(pair, is_logged) > 0))
    shown = (state + action).is_in(pairs.filter("affected").select(state + action).to_series().implode())
    mostly_shown = waiting.filter((2 * (weight * shown).sum() > weight.sum()).over("state"))
    by_pair = pl.col("state").is_in(mostly_shown["state"].unique().implode())
    number = state + pl.when(by_pair).then(action).otherwise(0)
    numbers = pairs.select(pl.when("affected").then(number)).to_series()
    known = numbers.drop_nulls().unique(maintain_order=True)
    sets = pl.select(pl.when(is_logged).then(look_up(numbers.rank("dense") - 1, pl.lit(pair)))).to_series()
    own = number.replace_strict(
        known, pl.int_range(len(known), eager=True), default=None, return_dtype=pl.UInt32
    )
    return sets, waiting.with_columns(set=own).drop_nulls("set")


def _pool_bins(finished: pl.DataFrame, sets: pl.Series) -> tuple[pl.Series, pl.DataFrame]:
    """Sum the waits of each set and bin, in that order. Also gives each wait's place among those sums."""
    has_set = sets.is_not_null()
    own = finished.select(n, weight, wait, "wait_sq", "bin").with_columns(set=sets).filter(has_set)
    level = own["bin"].to_numpy()
    level = densify(level - level.min(), 1 + int(np.ptp(level)))[0]
    cell, example = densify(*pack((codes, 1 + int(codes.max())) for codes in (own["set"].to_numpy(), level)))
    cell, each = cell.astype(np.intp), own["weight_sum"].to_numpy()
    ended = np.bincount(cell, each)
    mean, square = (np.bincount(cell, each * own[name].to_numpy()) / ended for name in ("wait", "wait_sq"))
    bins = pl.DataFrame({"set": own["set"].gather(example), "n": np.bincount(cell, own["n"].to_numpy())})
    bins = bins.with_columns(ended=ended, time=mean, spread=np.sqrt((square - mean**2).clip(0)))
    return pl.select(look_up(pl.Series(cell), pl.when(has_set).then(has_set.cum_sum() - 1))).to_series(), bins


def _estimate(bins: pl.DataFrame, waiting: pl.DataFrame) -> pl.DataFrame:
    """For each set and bin: the `factor` on its weights, and its `excess` and `extra` if it is in the tail.

    Up to the tail, factor = Π over the shorter open waits of 1 / (1 − their weight / the weight at risk). The
    tail begins at τ, with the bin that holds the last max(20, 2√n) finished waits. They share all the weight
    that lasted until then. `excess` is their own time beyond τ, and `extra` that of the open waits, each over
    their number. So excess + extra = 1 / hazard. `reached` is their share of the set's weight.
    """
    still = waiting.select("set", open=weight, time=age * (1 + _TIE), age=age)
    ended, still_open, spread, tau, in_tail = map(pl.col, ("ended", "open", "spread", "tau", "in_tail"))
    line = pl.concat([bins, still], how="diagonal").sort("set", "time", maintain_order=True)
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
    tails = (
        line.filter(in_tail)
        .group_by("set")
        .agg(
            events=ended.sum(),
            open=still_open.sum(),
            excess=(ended * (time - tau)).sum().clip(0),
            extra=(still_open * (age - tau).clip(0)).sum(),
            lasting=(factor * pl.col("at_risk")).max(),
        )
    )
    wholes = line.group_by("set").agg(whole=pl.col("at_risk").max())
    tails = tails.join(wholes, on="set").sort("set")  # every set has a tail

    def of_tail(name: str, over: str = "events") -> pl.Expr:
        return in_tail * look_up(tails[name] / tails[over], pl.col("set"))

    return line.filter(n > 0).select(
        "set",
        factor=factor * (1 + of_tail("open")),
        excess=of_tail("excess"),
        extra=of_tail("extra"),
        reached=of_tail("lasting", over="whole"),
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


def _with_tails(weighed: pl.DataFrame, at: pl.Series, tails: pl.DataFrame) -> _Weighed:
    """Lengthen the waits `at` in the tails by `extra` on average, in a way that keeps the hazard constant:

    with the chance extra / (excess + extra), a wait goes on for an exponential time of mean excess + extra.
    """
    excess, extra, share = map(pl.col, ("excess", "extra", "share"))
    tails = weighed[at].hstack(tails.select("reached", share=extra / (excess + extra), longer=excess + extra))
    same = weighed.with_columns(share=pl.ones(weighed.height, eager=True).scatter(at, 1 - tails["share"]))
    is_light = share * pl.col("reached") < _LIGHT
    return _Weighed(_by_share(same.filter(share > 0)), (tails.filter(~is_light), tails.filter(is_light)))


def _by_share(waits: pl.DataFrame) -> pl.DataFrame:
    share = pl.col("share")
    return waits.with_columns(weight * share, weight_sq * share, m2 * share).select(_COLUMNS)


def _in_slices(tails: pl.DataFrame, most: int) -> pl.DataFrame:
    """Cut an exponential time of the mean `longer` into slices, and add each slice's own mean to the wait."""
    slices = int(np.clip(most, 2, _MOST_SLICES))
    edges = np.append(0, np.geomspace(4 / slices**2, np.sqrt(2 * slices), slices - 1))
    beyond, moment = np.append(np.exp(-edges), 0), np.append((1 + edges) * np.exp(-edges), 0)
    pieces = pl.DataFrame({"part": -np.diff(beyond), "mean": np.diff(moment) / np.diff(beyond)})
    longer = pl.col("longer") * pl.col("mean")
    return tails.join(pieces, how="cross", maintain_order="left_right").with_columns(
        wait + longer, reward + longer * pl.col("rate"), pl.col("share") * pl.col("part")
    )
