"""The sufficient statistics of a log: all that the model needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from rlpe_offline.counting.group_by import KEY, count_starts, pool_steps, with_implied, with_weights
from rlpe_offline.counting.open_episodes import NONE_OPEN, count_open
from rlpe_offline.counting.partial import PartialCounts, merge_counts
from rlpe_offline.counting.provenance import Provenance
from rlpe_offline.counting.ratios import RATIO_MEANS, with_ratios
from rlpe_offline.counting.recoding import sort_labels
from rlpe_offline.counting.sample import EpisodeSample, SampledRows
from rlpe_offline.counting.sums import WAIT_MEANS
from rlpe_offline.errors import DataError
from rlpe_offline.parsing.labels import find_labels
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.states import StateEncoder
from rlpe_offline.steps.transitions import WEIGHTS


@dataclass(frozen=True)
class Counts:
    """Steps grouped by (state, action, next_state, ends). A code is a row number of `states` or `actions`.

    `states`, sorted by label, has a row for every state that was logged or declared:
        state       the label; a composite state's parts follow as columns of their own (see `parts`)
        terminal    named by --terminal. Its own rows are steps that end; a step into it does not end
        starts      weight of the episodes that start here (Float64); all 0 for loose steps

    `steps` is sorted by its first four columns:
        state, action   UInt32 codes
        next_state      UInt32 code. Null where it was not logged: an ending, or a cut step if not `ends`
        ends            nothing is earned after this step, whatever `next_state` says
        n               how many steps (Int64)
        weight_sum, weight_sq_sum   Σ weight and Σ weight² of their survey weights; both equal n without any
        reward          their weighted mean reward
        reward_m2       Σ weight × (reward − mean)²
        rated, ratio, … only if the log has propensities: see `ratios`

    `waits`, if the log or the options call for them, is `steps` split further by how long the steps took:
        bin             of the wait, on a log scale; null if it was not logged, and is taken to be as usual
        wait, wait_sq   the mean of the waits and of their squares, in `provenance.wait_unit`
        rate            how much of the reward is earned in each unit of the wait

    `open_episodes` groups the episodes that are open or were cut:
        state           where they were last seen
        action          on their open row, if they have one
        age             their mean time in that state so far; null if the log does not show it
        n, weight_sum, weight_sq_sum
        reward          the mean of the reward column on their open row, under --duration; else 0
    """

    states: pl.DataFrame
    actions: pl.Series  # labels; null is the empty action, and the only one in a log without actions
    steps: pl.DataFrame
    episodes: int | None  # None for loose steps
    effective_episodes: float | None  # Kish's effective number under survey weights, else `episodes`
    provenance: Provenance = field(default_factory=Provenance, repr=False)
    encoder: StateEncoder = field(default_factory=StateEncoder, repr=False)
    sample: EpisodeSample | None = field(default=None, repr=False)
    segments: Mapping[str | None, "Counts"] = field(default_factory=dict, repr=False)  # if read with `by`
    waits: pl.DataFrame | None = field(default=None, repr=False)
    open_episodes: pl.DataFrame = field(default_factory=NONE_OPEN.to_frame, repr=False)
    # The options that the log's own evidence added to the user's, which a second pass needs too.
    settled_options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def from_groups(
        cls, states: pl.DataFrame, actions: pl.Series, groups: pl.DataFrame, starts: pl.DataFrame | None
    ) -> Self:
        """Pool groups of steps, and of episodes by their start. Loose steps have no `starts`."""
        return cls.from_pooled(states, actions, *pool_steps(groups), starts)

    @classmethod
    def from_pooled(
        cls,
        states: pl.DataFrame,
        actions: pl.Series,
        steps: pl.DataFrame,
        waits: pl.DataFrame | None,
        starts: pl.DataFrame | None,
    ) -> Self:
        """The same for the two tables that `pool_steps` gives."""
        ratios = pl.selectors.by_name(RATIO_MEANS, require_all=False)
        columns = (*KEY, *WEIGHTS, "reward", "reward_m2", ratios)
        steps = with_weights(steps).select(columns)
        if waits is not None:
            waits = with_weights(with_implied(waits)).select(*columns, "bin", *WAIT_MEANS)
        if starts is None:
            return cls(states.with_columns(starts=0.0), actions, steps, None, None, waits=waits)
        starts = with_weights(starts)
        known = starts.drop_nulls("state")
        weights = np.bincount(known["state"].to_numpy(), known["weight_sum"].to_numpy(), states.height)
        n, total, squares = starts.select(WEIGHTS).sum().row(0)
        states = states.with_columns(pl.Series("starts", weights, pl.Float64))
        return cls(states, actions, steps, n, total * (total / squares) if squares else 0.0, waits=waits)

    @property
    def parts(self) -> list[str]:
        """The columns of `states` that hold the parts of a composite state."""
        return [name for name in self.states.columns if name not in ("state", "terminal", "starts")]

    @property
    def has_ages(self) -> bool:
        """Whether some open episodes are known to have been waiting for a time."""
        return bool((self.open_episodes["age"] > 0).any())

    def readable(self, labels: pl.Series) -> pl.Series:
        """Some states' labels as people read them: `angle 0.02 to 0.05` for a bin."""
        if not self.encoder.edges:
            return labels
        states = self.states.select(pl.all().gather(find_labels(self.states["state"], labels)))
        return self.encoder.readable(states).set(labels.is_null(), None).alias(labels.name)

    def in_words(self, code: int) -> object:
        """One state's label as people read it."""
        return self.readable(self.states["state"].slice(code, 1))[0]

    def readable_table(self, table: pl.DataFrame) -> pl.DataFrame:
        """A table with its `state` and `next_state` as people read them."""
        columns = (table[name] for name in ("state", "next_state") if name in table and table.height)
        return table.with_columns(map(self.readable, columns))

    @property
    def has_target(self) -> bool:
        """Whether the log was read with --target-probability."""
        return "target_probability" in self.provenance.mapping

    @property
    def sampled_share(self) -> float:
        """The share of the steps that are in the sample: 1 if it is the whole log."""
        return int(self.sample.steps["n"].sum()) / int(self.steps["n"].sum()) if self.sample else 0.0

    def recount(self, steps: pl.DataFrame, episodes: pl.DataFrame) -> "Counts":
        """Count some single steps and episodes, such as part of the sample, under the same codes."""
        starts = None if self.episodes is None else count_starts(episodes)
        counts = Counts.from_groups(self.states, self.actions, with_ratios(steps), starts)
        return replace(counts, provenance=self.provenance, encoder=self.encoder)

    def __add__(self, other: "Counts") -> "Counts":
        """The counts of both logs together. No episode may have rows in both."""
        if self.parts != other.parts or _grouping(self.encoder) != _grouping(other.encoder):
            raise DataError(
                "These counts have different states: their parts or their bin edges differ. "
                "States that were learned from two logs differ too: read the logs together."
            )
        if ("ratio" in self.steps) != ("ratio" in other.steps):
            raise DataError(
                "Only one of these logs has propensities. Read both with --propensity, or neither."
            )
        if self.has_target != other.has_target:
            raise DataError("Only one of these logs was read with --target-probability. Read both alike.")
        sampled = self.sample is not None and other.sample is not None
        if self.provenance.wait_unit != other.provenance.wait_unit:
            raise DataError("These counts keep time differently. Read both logs with the same options.")
        both = merge_counts([_as_partial(self, sampled), _as_partial(other, sampled)])
        names = both.states.columns
        codes, labels = sort_labels(both.states.select(*names[1:], "state"))
        both = both.recode((codes, labels.select(names)), sort_labels(both.actions))
        terminal = np.zeros(both.states.height, bool)
        for counts in (self, other):
            terminal[find_labels(both.states["state"], counts.states.filter("terminal")["state"])] = True
        states = both.states.with_columns(terminal=terminal)
        episodes = None if self.episodes is None or other.episodes is None else self.episodes + other.episodes
        starts = None if episodes is None else both.starts
        return replace(
            Counts.from_groups(states, both.actions.to_series(), both.groups, starts),
            episodes=episodes,
            open_episodes=both.open.aged(0.0),
            provenance=self.provenance + other.provenance,
            encoder=self.encoder,
            sample=self.sample and other.sample and _renumber(both.sample.trim(), self.sample, other.sample),
        )


def _grouping(encoder: StateEncoder) -> object:
    """What two logs must agree on for their labels to mean the same."""
    return encoder.edges, encoder.tree, encoder.actions


def _as_partial(counts: Counts, sampled: bool) -> PartialCounts:
    weights = counts.states["starts"].to_numpy()
    squares = weights * weights.sum() / (counts.effective_episodes or 1)  # only their total matters
    state = np.arange(len(weights), dtype=np.uint32)
    starts = pl.DataFrame({"state": state, "n": 1, "weight_sum": weights, "weight_sq_sum": squares})
    sample = SampledRows(pl.DataFrame(), pl.DataFrame(schema={"rank": pl.UInt64, "size": pl.UInt32}))
    if sampled and counts.sample:
        episodes = counts.sample.episodes.drop("segment", strict=False)
        sample = SampledRows(counts.sample.steps, episodes, counts.sample.bound)
    states, actions = counts.states.drop("terminal", "starts"), counts.actions.to_frame("action")
    groups = counts.steps if counts.waits is None else counts.waits
    still_open = count_open(counts.open_episodes.with_columns(since=-pl.col("age")).drop("age"), 0.0)
    return PartialCounts(states, actions, groups, starts, starts[:0, :1], sample, Account(), still_open)


def _renumber(both: SampledRows, first: EpisodeSample, second: EpisodeSample) -> EpisodeSample:
    """The merged sample. Without one clock for both, the second log comes after the first."""
    episode = np.repeat(np.arange(both.episodes.height, dtype=np.uint32), both.episodes["size"])
    steps, episodes = both.rows.with_columns(episode=episode), both.episodes
    if not (timed := first.timed and second.timed):
        steps, episodes = (table.with_columns(time=pl.int_range(pl.len())) for table in (steps, episodes))
    return EpisodeSample(steps, episodes, timed, both.bound)
