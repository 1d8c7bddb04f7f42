"""The model of a log whose open episodes are still waiting, and its waits as arrays. See docs/time.md."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from rlpe_offline.counting.batches import map_in_threads
from rlpe_offline.counting.group_by import KEY
from rlpe_offline.counting.sample import EpisodeSample
from rlpe_offline.counting.waits import weigh_waits
from rlpe_offline.model.empirical import Codes, EmpiricalModel, Floats, Transitions, totals
from rlpe_offline.steps.codes import stable_order
from rlpe_offline.steps.waits import bin_waits

T = TypeVar("T")

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread more evenly over 0 to 1 than random numbers do


@dataclass(frozen=True, eq=False)
class Waits:
    """Lengths of wait, each with the transition that ends it. The columns are those of `weigh_waits`."""

    table: pl.DataFrame

    @cached_property
    def rows(self) -> slice:
        """The transitions, which are those of some whole states."""
        row = self.table["row"].to_numpy()
        return slice(int(row.min()), int(row.max()) + 1)

    @property
    def size(self) -> int:
        return int(self.rows.stop - self.rows.start)

    def column(self, name: str) -> Floats:
        return self.table[name].to_numpy()

    @cached_property
    def row(self) -> Codes:
        """Each wait's transition, counted from the first of `rows`."""
        return self.table["row"].to_numpy().astype(np.intp) - int(self.rows.start)

    def total(self, of_waits: Floats) -> Floats:
        """Sum over each transition's waits."""
        return totals(self.row, of_waits, self.size)

    @cached_property
    def share(self) -> Floats:
        """Each wait's chance, given its transition."""
        weight = self.column("weight_sum")
        return weight / self.total(weight)[self.row]

    def mean(self, of_waits: Floats) -> Floats:
        """Average over each transition's waits."""
        return self.total(self.share * of_waits)

    def m2(self, of_waits: Floats) -> Floats:
        """For each transition, Σ weight × (x − its mean)². Equal figures give exactly 0."""
        example = np.zeros(self.size)
        example[self.row] = of_waits
        offset = of_waits - example[self.row]
        return self.total(self.column("weight_sum") * (offset - self.mean(offset)[self.row]) ** 2)


def index_waits(ranges: Iterable[pl.DataFrame], open_episodes: pl.DataFrame) -> list[Waits]:
    """Weigh the ranges of `split_waits`."""
    return [Waits(table) for table in weigh_waits(ranges, open_episodes)]


def find_waits(empirical: EmpiricalModel) -> list[Waits]:
    """The distribution of the waits behind a model's transitions. Its counts must have kept them."""
    if isinstance(empirical, WaitingModel):
        return empirical.waits
    return index_waits(empirical.wait_ranges, empirical.counts.open_episodes.clear())


def over_ranges(figures: Callable[[T], ArrayLike], ranges: Iterable[T]) -> NDArray[Any]:
    """Work out some figures for each range, side by side, and join them along their last axis."""
    return np.concatenate(list(map_in_threads(figures, ranges)), axis=-1)


@dataclass(frozen=True, eq=False, kw_only=True)
class WaitingModel(EmpiricalModel):
    """The logged transitions, with weights and rewards that allow for the waits that have not ended.

    Sample sizes stay as logged. The weights widen the intervals through `weight_sq_sum`.
    """

    finished: EmpiricalModel  # of the finished waits alone

    @property
    def logged(self) -> EmpiricalModel:
        return self.finished

    @cached_property
    def wait_ranges(self) -> list[pl.DataFrame]:
        return self.finished.wait_ranges

    @cached_property
    def waits(self) -> list[Waits]:
        return index_waits(self.wait_ranges, self.counts.open_episodes)

    @cached_property
    def transitions(self) -> Transitions:
        def sums(waits: Waits) -> list[Floats]:
            reward, *amounts = map(waits.column, ("reward", "weight_sum", "weight_sq_sum", "reward_m2"))
            weight, weight_sq, m2 = map(waits.total, amounts)
            return [weight, weight_sq, waits.mean(reward), m2 + waits.m2(reward)]

        logged = self.logged.transitions
        return Transitions(logged.next_state, logged.ends, *over_ranges(sums, self.waits))

    @cached_property
    def sampled_share(self) -> float:
        """The waits that were drawn for the sample are no part of what the model was fitted to."""
        if not (self.sample and self.counts.sample):
            return 0.0
        logged, completed = (int(own.steps["n"].sum()) for own in (self.counts.sample, self.sample))
        return self.counts.sampled_share * logged / completed

    @cached_property
    def sample(self) -> EpisodeSample | None:
        """The sample, with one more step for each episode that waits: a wait longer than its age, by lot.

        Its own steps are only those that ended early, and their returns would undo the weights.
        """
        sample = self.counts.sample
        if sample is None or "age" not in sample.episodes.columns:
            return sample
        waiting = _waiting(sample).sort("state", "age", "episode").with_row_index("lot")
        drawn = map_in_threads(lambda own: _draw_waits(waiting, own, self.steps), self.waits)
        steps = pl.concat([sample.steps, *drawn], how="diagonal_relaxed").select(sample.steps.columns)
        steps = steps.sort("episode", maintain_order=True)
        size = np.bincount(steps["episode"].to_numpy(), minlength=sample.episodes.height)
        episodes = sample.episodes.with_columns(size=pl.Series(size, dtype=pl.UInt32))
        return replace(sample, steps=steps, episodes=episodes)


def _waiting(sample: EpisodeSample) -> pl.DataFrame:
    """The sampled episodes that have been waiting for some time, with the `state` in which they wait."""
    last = sample.steps.group_by("episode").agg(pl.col("next_state").last(), pl.col("time").last())
    episodes = sample.episodes.with_row_index("episode").filter(pl.col("age") > 0)
    first = pl.col("size") == 0
    return (
        episodes.join(last, on="episode", how="left", suffix="_last", maintain_order="left")
        .select(
            *("episode", "age", "n", "weight_sum", "weight_sq_sum"),
            state=pl.when(first).then(pl.col("state")).otherwise(pl.col("next_state")),
            time=pl.coalesce("time_last", "time"),
            first=first,
            linked=~first,
        )
        .drop_nulls("state")
    )


def _draw_waits(waiting: pl.DataFrame, waits: Waits, steps: pl.DataFrame) -> pl.DataFrame:
    """Give each episode in these waits' states one of its state's longer waits, if any, without a seed."""
    states, wait = steps["state"][waits.rows].to_numpy(), waits.column("wait")
    waiting = waiting.filter(pl.col("state").is_between(states[0], states[-1]))
    own, age = waiting["state"].to_numpy(), waiting["age"].to_numpy()
    youngest = np.full(1 + states[-1], np.inf)
    np.minimum.at(youngest, own, age)
    at = np.flatnonzero(wait > youngest[states][waits.row])
    order, keys = stable_order(_by_time(states[waits.row[at]], wait[at]), len(youngest) << 31)
    at = at[order]
    first, stop = (np.searchsorted(keys, _by_time(own, time), "right") for time in (age, age + np.inf))
    waiting, first, stop = waiting.filter(first < stop), first[first < stop], stop[first < stop]
    before = np.append(0.0, np.cumsum(waits.column("weight_sum")[at]))
    lot = before[stop] - (0.5 + _GOLDEN * waiting["lot"].to_numpy()) % 1 * (before[stop] - before[first])
    drawn = waits.table[at[(np.searchsorted(before, lot) - 1).clip(first, stop - 1)]]
    taken = steps.select(KEY[1:])[drawn["row"]]
    return waiting.hstack(taken).hstack(drawn.select("wait", "reward", "rate", bin_waits(drawn["wait"])))


def _by_time(state: Codes, time: Floats) -> Codes:
    """Integers that sort by state and then by time, as the bits of a positive float do."""
    keys: Codes = state.astype(np.intp) << 31 | time.astype(np.float32).view(np.int32)
    return keys
