"""The model of a log whose open episodes are still waiting, and its waits as arrays. See docs/time.md."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from rlpe_offline.counting.group_by import KEY
from rlpe_offline.counting.sample import EpisodeSample
from rlpe_offline.counting.waits import weigh_waits
from rlpe_offline.model.empirical import Codes, EmpiricalModel, Floats, Transitions, totals
from rlpe_offline.steps.codes import stable_order
from rlpe_offline.steps.waits import wait_columns

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread more evenly over 0 to 1 than random numbers do


@dataclass(frozen=True, eq=False)
class Waits:
    """Lengths of wait, each with the transition that ends it. The columns are those of `weigh_waits`."""

    table: pl.DataFrame
    size: int  # the number of transitions

    def column(self, name: str) -> Floats:
        return self.table[name].to_numpy()

    @cached_property
    def row(self) -> Codes:
        return self.table["row"].to_numpy().astype(np.intp)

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


def find_waits(empirical: EmpiricalModel) -> Waits:
    """The distribution of the waits behind a model's transitions. Its counts must have kept them."""
    if isinstance(empirical, WaitingModel):
        return empirical.waits
    return _index_waits(empirical, empirical.counts.open_episodes.clear())


def _index_waits(empirical: EmpiricalModel, open_episodes: pl.DataFrame) -> Waits:
    assert empirical.counts.waits is not None
    return Waits(weigh_waits(empirical.counts.waits, open_episodes).rechunk(), empirical.steps.height)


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
    def waits(self) -> Waits:
        return _index_waits(self, self.counts.open_episodes)

    @cached_property
    def transitions(self) -> Transitions:
        waits, reward = self.waits, self.waits.column("reward")
        return replace(
            self.logged.transitions,
            weight_sum=waits.total(waits.column("weight_sum")),
            weight_sq_sum=waits.total(waits.column("weight_sq_sum")),
            reward=waits.mean(reward),
            reward_m2=waits.total(waits.column("reward_m2")) + waits.m2(reward),
        )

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
        drawn = _draw_waits(_waiting(sample), self.waits, self.steps)
        steps = pl.concat([sample.steps, drawn], how="diagonal_relaxed").select(sample.steps.columns)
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
    """Give each episode one of its state's longer waits, if there is any. No random seed is involved."""
    waiting = waiting.sort("state", "age", "episode")
    own, age = waiting["state"].to_numpy(), waiting["age"].to_numpy()
    states, wait = steps["state"].to_numpy(), waits.column("wait")
    youngest = np.full(1 + max(states[-1], own.max(initial=0)), np.inf)
    np.minimum.at(youngest, own, age)
    at = np.flatnonzero(wait > youngest[states][waits.row])
    order, keys = stable_order(_by_time(states[waits.row[at]], wait[at]), len(youngest) << 31)
    at = at[order]
    first, stop = (np.searchsorted(keys, _by_time(own, time), "right") for time in (age, age + np.inf))
    waiting, first, stop = waiting.filter(first < stop), first[first < stop], stop[first < stop]
    before = np.append(0.0, np.cumsum(waits.column("weight_sum")[at]))
    lot = before[stop] - (0.5 + _GOLDEN * np.arange(len(stop))) % 1 * (before[stop] - before[first])
    drawn = waits.table[at[(np.searchsorted(before, lot) - 1).clip(first, stop - 1)]]
    taken = steps.select(KEY[1:])[drawn["row"]]
    return waiting.hstack(taken).hstack(drawn.select("wait", "reward", "rate", **wait_columns()))


def _by_time(state: Codes, time: Floats) -> Codes:
    """Integers that sort by state and then by time, as the bits of a positive float do."""
    keys: Codes = state.astype(np.intp) << 31 | time.astype(np.float32).view(np.int32)
    return keys
