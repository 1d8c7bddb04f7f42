"""A log's single steps, episode by episode: for the checks that counts alone cannot answer."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from rlpe_offline.counting.batches import joined
from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.settling import Settled, public, with_weights
from rlpe_offline.counting.tallying import in_time_order, parsed_batches
from rlpe_offline.parsing.labels import cleaned
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.parsing.rows import Batch
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.arranging import arranged
from rlpe_offline.steps.codes import Mask
from rlpe_offline.steps.pairing import Steps, steps_of
from rlpe_offline.steps.rules import Rules


@dataclass(frozen=True)
class Trajectories:
    """All of a log's steps in memory. Codes are those of `counts`. Loose steps are many short episodes."""

    counts: Counts
    settled: Settled
    timed: bool  # whether `episodes["time"]` is a clock

    @cached_property
    def steps(self) -> pl.DataFrame:
        """A row for each step, with each episode's steps together and in order:

        state, action, next_state, ends, reward, n, mass, mass2   as in `Counts`
        episode      its row in `episodes`
        first        it leaves its episode's first row
        linked       the row above is the step that led here; false at a start and after a gap
        propensity   if the log has one; NaN where it is empty
        """
        return public(self.settled.steps.table).drop("segment", "time", strict=False)

    @cached_property
    def episodes(self) -> pl.DataFrame:
        """A row for each episode, also for one that has no step:

        state            where it starts; null if that is unknown
        n, mass, mass2   its weight, from its first row
        time             sorts episodes by when they began: by the clock if there is one, else by the file
        segment          if one was asked for, from its first row
        """
        starts = public(with_weights(self.settled.steps.starts))
        starts = starts.with_columns(cleaned(starts["segment"])) if "segment" in starts.columns else starts
        return starts.drop("episode", "first", "linked", "propensity", strict=False)

    def count(self, keep: Mask) -> Counts:
        """The counts of the episodes for which `keep` is true, with the same codes."""
        steps = self.settled.steps
        table = steps.table.filter(pl.Series(keep[steps.table["episode"].to_numpy()]))
        subset = replace(steps, table=table, starts=steps.starts.filter(pl.Series(keep)))
        return replace(self.settled, steps=subset).counts()


def single_steps(rows: ReadPlan, rules: Rules) -> Steps:
    batch = joined(list(parsed_batches(rows)))
    steps = _paired(batch, rows, rules)
    if steps.account.tally["out_of_order"]:
        steps = _paired(in_time_order(batch, rules), rows, rules)
    # Episodes without weight have no start, which leaves holes in the numbering.
    numbers = steps.starts["episode"].to_numpy()
    owner = np.searchsorted(numbers, steps.table["episode"].to_numpy(), side="right") - 1
    return replace(steps, table=steps.table.with_columns(episode=pl.Series(owner.clip(0), dtype=pl.UInt32)))


def _paired(batch: Batch, rows: ReadPlan, rules: Rules) -> Steps:
    account = Account(batch.tally.copy(), rejects=list(batch.rejects))
    timed = batch.rows.with_columns(time=pl.col("order:0") if rows.has_clock else pl.int_range(pl.len()))
    carry: list[str] = [column for column in ("time", "segment", "propensity") if column in timed.columns]
    return steps_of(arranged(timed, rules, account), rules, account, carry)
