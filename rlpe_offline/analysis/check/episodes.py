"""The logged episodes as the checks use them, and the units that a log can be divided into."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlpe_offline.analysis.check.outcome import CannotCheck
from rlpe_offline.analysis.subsets import headline, part_of_sample
from rlpe_offline.counting.counts import Counts
from rlpe_offline.model.empirical import Floats
from rlpe_offline.model.episodes import FEW_EPISODES, TIME_BLOCKS, StepArrays
from rlpe_offline.model.intervals import critical_value
from rlpe_offline.model.result import Evaluation
from rlpe_offline.steps.codes import Codes
from rlpe_offline.steps.order import ranks


def need_episodes(sample: StepArrays) -> None:
    if sample.no_episodes:
        raise CannotCheck(sample.no_episodes)


def model_errors(result: Evaluation) -> Floats:
    """The standard error of the model's value of each state."""
    (low, high), values = result.uncertainty.intervals, result.estimate.chain.values
    return np.maximum(high - values, values - low) / critical_value(result.options.confidence)


@dataclass(frozen=True, eq=False)
class Units:
    """What a log can be divided into, numbered in time order: its episodes, or else blocks of steps."""

    are_episodes: bool
    of_steps: Codes
    of_episodes: Codes  # empty for blocks, which all share the starts of the whole log
    copies: Codes  # how many times each unit happened

    def __len__(self) -> int:
        return len(self.copies)

    def count(self, counts: Counts, kept: Any) -> Counts:
        """Count `kept` copies of each unit of the sample of `counts`."""
        assert counts.sample
        share = kept / self.copies
        of_episodes = share[self.of_episodes] if self.are_episodes else np.ones(counts.sample.episodes.height)
        part = part_of_sample(counts.sample, share[self.of_steps], of_episodes)
        return replace(counts.recount(part.steps, part.episodes), sample=part)

    def headline(self, counts: Counts, result: Evaluation | None) -> dict[str, Any]:
        row = headline(counts, result)
        return row if self.are_episodes else row | {"episodes": None}


def divide_log(sample: StepArrays) -> Units:
    """Divides the log into its episodes or, if it has too few, into blocks of steps."""
    episodes = sample.logged.episodes
    if not sample.no_episodes and episodes["n"].sum() >= FEW_EPISODES:
        rank = ranks(episodes["time"])
        copies = np.empty(len(rank), np.int64)
        copies[rank] = episodes["n"].to_numpy()
        return Units(True, rank[sample.episode], rank, copies)
    blocks = min(TIME_BLOCKS, sample.size)
    of_steps = ranks(sample.logged.steps["time"]) * blocks // sample.size
    return Units(False, of_steps, np.zeros(0, np.int64), np.ones(blocks, np.int64))
