"""Turns the steps of a log's batches into its `PartialCounts`."""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from rlpe_offline.counting.batches import map_in_threads
from rlpe_offline.counting.group_by import (
    count_starts,
    count_transitions,
    select_starts,
    select_steps,
    stack_groups,
)
from rlpe_offline.counting.histograms import WaitHistograms
from rlpe_offline.counting.open_episodes import count_open
from rlpe_offline.counting.partial import PartialCounts, merge_stream, take_all
from rlpe_offline.counting.recoding import sort_together
from rlpe_offline.counting.sample import Sampler, rank_episodes, sample_steps
from rlpe_offline.parsing.plan import runs_of
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.transitions import Steps

BLOCK_STEPS = 3_000_000  # grouped at once


class StepCounter:
    """Counts one log. Threads `prepare` its batches, and all of those then go to `add_up`."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._sampler, self._histograms = rules, Sampler(), WaitHistograms()

    def prepare(self, steps: Steps, ranks: pl.Series | None = None) -> PartialCounts:
        """Keep what is counted of one batch's steps, and draw its part of the sample."""
        rules, episodes = self._rules, steps.episodes
        groups = select_steps(steps.rows, has_rates=rules.pays_for_time)
        if "bin" in groups and self._histograms.take(groups, steps.states, steps.actions):
            groups = groups.clear()
        ranks = rank_episodes(episodes, rules) if ranks is None else ranks
        starts, sample = select_starts(episodes), sample_steps(steps, ranks, rules, self._sampler)
        still_open = count_open(steps.open_rows, steps.latest)
        return PartialCounts(
            steps.states, steps.actions, groups, starts, steps.breaks, sample, steps.account, still_open
        )

    def add_up(self, batches: Iterable[PartialCounts]) -> PartialCounts:
        """Group the batches' single steps, a block at a time, and add up the blocks and the histograms."""
        blocks = runs_of(batches, lambda own: own.account.tally["used"] + own.states.height, BLOCK_STEPS)
        total, histograms = merge_stream(map_in_threads(_group_block, blocks)), self._histograms
        if histograms.is_empty:
            return total
        # Under sorted labels, the histograms' groups are as a rule in their final order.
        states, own_states = sort_together(total.states, histograms.states)
        actions, own_actions = sort_together(total.actions, histograms.actions)
        total = total.recode(states, actions)
        return replace(total, groups=stack_groups([total.groups, histograms.finish(own_states, own_actions)]))


def count_steps(steps: Steps, rules: Rules) -> PartialCounts:
    """Count a single batch."""
    counter = StepCounter(rules)
    return counter.add_up([counter.prepare(steps)])


def _group_block(batches: list[PartialCounts]) -> PartialCounts:
    block = take_all(batches)
    groups = count_transitions(block.groups, block.states.height)
    return replace(block, groups=groups, starts=count_starts(block.starts))
