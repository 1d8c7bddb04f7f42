"""The distribution of the waits in each state, which allows for those that have not ended. See docs/time.md.

The finished waits alone are the short ones. The Aalen-Johansen estimate hands the weight of each open wait on
to the finished ones that are longer. The last few of those would get too much: a constant hazard stands in.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from rlpe_offline.counting.batches import map_in_threads
from rlpe_offline.counting.group_by import KEY
from rlpe_offline.steps.codes import Codes, densify, differs, look_up, pack

_COLUMNS = ("row", "wait", "weight_sum", "weight_sq_sum", "reward", "reward_m2", "rate")
_ROWS_A_RANGE = 500_000
_FEWEST_IN_TAIL = 20
_MOST_SLICES = 32  # of the tails' exponential parts
_MOST_ROWS, _MOST_LIGHT_ROWS = 4_000_000, 200_000  # that those slices make
_LIGHT = 0.01  # of a set's weight
_NO_SET = -1
_TIE = 1e-7  # an age this near to a wait has lasted as long

n, weight, weight_sq, reward, m2 = map(pl.col, ("n", "weight_sum", "weight_sq_sum", "reward", "reward_m2"))
wait, age, time, factor, share = map(pl.col, ("wait", "age", "time", "factor", "share"))


def split_waits(waits: pl.DataFrame) -> list[pl.DataFrame]:
    """Cut `Counts.waits` into ranges of whole states, and add the `row` of each wait."""
    waits = waits if (waits["weight_sum"] > 0).all() else waits.filter(weight > 0)
    states, ranges, rows = waits["state"], [], 0
    # Within the table's own pieces, or else the ranges would be copies.
    pieces = pairwise(accumulate(states.chunk_lengths(), initial=0))
    starts = [start for piece in pieces for start in range(*piece, _ROWS_A_RANGE)]
    cuts = states.search_sorted(states.gather(starts), "left").unique().sort()
    for start, stop in pairwise([*cuts, waits.height]):
        ranges.append(with_rows(waits[start:stop].rechunk(), first=rows))
        rows = ranges[-1]["row"][-1] + 1
    return ranges


def with_rows(waits: pl.DataFrame, first: int) -> pl.DataFrame:
    """Number the transitions of some sorted waits, in the column `row`."""
    begins = waits.select(differs(KEY)).to_series().to_numpy()
    return waits.with_columns(row=first + np.cumsum(begins, dtype=np.uint32) - 1)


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
    waiting = open_episodes.filter(age > 0)

    def weigh(own: pl.DataFrame) -> _Weighed:
        return _weigh(own, waiting.filter(pl.col("state").is_between(*own["state"][[0, -1]])))

    weighed = list(map_in_threads(weigh, ranges))
    heavy, light = (sum(own.tails[kind].height for own in weighed) for kind in (0, 1))
    slices = _MOST_ROWS // max(heavy, 1), _MOST_LIGHT_ROWS // max(light, 1)
    return list(map_in_threads(lambda own: own.joined(slices), weighed))


@dataclass(frozen=True)
class _Weighed:
    """The finished waits of some whole states, and what the open ones make of them."""

    waits: pl.DataFrame
    bins: pl.DataFrame | None = None  # the `factor` and `accrual` of each, and the `share` that stays as long
    cell: Codes | None = None  # each wait's place in `bins`
    tails: tuple[pl.DataFrame, pl.DataFrame] = (pl.DataFrame(),) * 2  # the shares that go on: heavy, light

    def joined(self, slices: tuple[int, int]) -> pl.DataFrame:
        """All in one table, with the further time of each kind of tail cut into about so many slices."""
        if self.bins is None or self.cell is None:
            return self.waits
        of_waits = {own.name: own.to_numpy().take(self.cell) for own in self.bins}
        longer = (_in_slices(own, most) for own, most in zip(self.tails, slices, strict=True) if len(own))
        return pl.concat(map(_reweighted, [self.waits.with_columns(**of_waits), *longer]), rechunk=True)


def _weigh(finished: pl.DataFrame, waiting: pl.DataFrame) -> _Weighed:
    """Weigh the waits of some whole states. Those in the tails grow by `extra` on average, at one hazard:

    with the chance extra / (excess + extra), a wait goes on for an exponential time of mean excess + extra.
    """
    waits = finished.select(_COLUMNS)
    if waiting.is_empty():
        return _Weighed(waits)
    sets, waiting = _find_risk_sets(finished, waiting)
    if (sets == _NO_SET).all():
        return _Weighed(waits)
    cell, bins = _pool_bins(finished, sets)
    bins = _estimate(bins, waiting).join(_accrual(waiting), on="set", how="left", maintain_order="left")
    extra, longer = pl.col("extra"), pl.col("excess") + pl.col("extra")
    bins = bins.select(
        "factor", "accrual", "reached", longer=longer, share=pl.when(extra > 0).then(extra / longer)
    )
    # The last row is for the waits without a set.
    bins = pl.concat([bins, bins.clear(1)]).with_columns(factor.fill_null(1.0)).fill_null(0.0)
    at = np.flatnonzero((bins["share"].to_numpy() > 0).take(cell))
    tails, is_light = waits[at].hstack(bins[cell.take(at)]), share * pl.col("reached") < _LIGHT
    same = bins.select("factor", "accrual", share=1 - share)
    return _Weighed(waits, same, cell, (tails.filter(~is_light), tails.filter(is_light)))


def _reweighted(waits: pl.DataFrame) -> pl.DataFrame:
    """A `share` of each of these waits, with its `factor` and its `accrual`."""
    waits = waits if (waits["share"] > 0).all() else waits.filter(share > 0)
    waits = waits.with_columns(share * factor)
    rate = pl.col("rate") + pl.col("accrual")
    return waits.with_columns(weight * share, weight_sq * share * factor, m2 * share, rate).select(_COLUMNS)


def _find_risk_sets(finished: pl.DataFrame, waiting: pl.DataFrame) -> tuple[Codes, pl.DataFrame]:
    """Number the `set` of waits that stand in for each other: a pair's, if open rows show their action.

    An action that is logged only when the wait ends is not shown, and then the set is the whole state's.
    A finished wait has no set if it was not logged, or if nothing waits in its state.
    """
    state, action = pl.col("state").cast(pl.UInt64) * 2**32, pl.col("action").cast(pl.UInt64)
    heads = finished.select(differs(KEY[:2]).arg_true()).to_series().to_numpy()
    pairs, is_logged = finished.select(KEY[:2])[heads], finished["bin"].is_not_null().to_numpy()
    is_affected = pl.col("state").is_in(waiting["state"].unique().implode())
    pairs = pairs.with_columns(affected=is_affected & pl.Series(np.logical_or.reduceat(is_logged, heads)))
    shown = (state + action).is_in(pairs.filter("affected").select(state + action).to_series().implode())
    mostly_shown = waiting.filter((2 * (weight * shown).sum() > weight.sum()).over("state"))
    by_pair = pl.col("state").is_in(mostly_shown["state"].unique().implode())
    number = state + pl.when(by_pair).then(action).otherwise(0)
    numbers = pairs.select(pl.when("affected").then(number)).to_series()
    known = numbers.drop_nulls().unique(maintain_order=True)
    of_pairs = (numbers.rank("dense").cast(pl.Int32) - 1).fill_null(_NO_SET).to_numpy()
    sets = np.repeat(of_pairs, np.diff(heads, append=finished.height))
    sets[~is_logged] = _NO_SET
    own = number.replace_strict(
        known, pl.int_range(len(known), eager=True), default=None, return_dtype=pl.UInt32
    )
    return sets, waiting.with_columns(set=own).drop_nulls("set")


def _pool_bins(finished: pl.DataFrame, sets: Codes) -> tuple[Codes, pl.DataFrame]:
    """Sum the waits of each set and bin, in that order.

    Also gives each wait's place among those sums, or the place after them if it has no set.
    """
    has_set = sets != _NO_SET
    own = finished.select(n, weight, wait, "wait_sq", "bin").with_columns(set=sets).filter(has_set)
    level = own["bin"].to_numpy()
    level = densify(level - level.min(), 1 + int(np.ptp(level)))[0]
    cell, example = densify(*pack((codes, 1 + int(codes.max())) for codes in (own["set"].to_numpy(), level)))
    cell, each = cell.astype(np.intp), own["weight_sum"].to_numpy()
    ended = np.bincount(cell, each)
    mean, square = (np.bincount(cell, each * own[name].to_numpy()) / ended for name in ("wait", "wait_sq"))
    bins = pl.DataFrame(
        {"set": own["set"].gather(example).cast(pl.UInt32), "n": np.bincount(cell, own["n"].to_numpy())}
    )
    bins = bins.with_columns(ended=ended, time=mean, spread=np.sqrt((square - mean**2).clip(0)))
    places = np.full(len(sets), bins.height, np.int32)
    places[has_set] = cell
    return places, bins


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


def _in_slices(tails: pl.DataFrame, most: int) -> pl.DataFrame:
    """Cut an exponential time of the mean `longer` into slices, and add each slice's own mean to the wait."""
    slices = int(np.clip(most, 2, _MOST_SLICES))
    edges = np.append(0, np.geomspace(4 / slices**2, np.sqrt(2 * slices), slices - 1))
    beyond, moment = np.append(np.exp(-edges), 0), np.append((1 + edges) * np.exp(-edges), 0)
    pieces = pl.DataFrame({"part": -np.diff(beyond), "mean": np.diff(moment) / np.diff(beyond)})
    longer = pl.col("longer") * pl.col("mean")
    return tails.join(pieces, how="cross", maintain_order="left_right").with_columns(
        wait + longer, reward + longer * (pl.col("rate") + pl.col("accrual")), share * pl.col("part")
    )
