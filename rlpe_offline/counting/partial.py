"""The counts of part of a log. They add up: over batches, workers, a store's appends and whole logs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rlpe_offline.counting.batches import stack
from rlpe_offline.counting.group_by import count_starts, merge_groups, stack_groups
from rlpe_offline.counting.open_episodes import OpenEpisodes, merge_open
from rlpe_offline.counting.recoding import Recoding, recoder, unite_labels
from rlpe_offline.counting.sample import SampledRows, merge_samples
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.codes import Mask, Runs
from rlpe_offline.steps.transitions import check_segments

PENDING_BYTES = 500_000_000  # of groups that wait to be pooled
_PENDING_BLOCKS = 16


@dataclass(frozen=True)
class PartialCounts:
    """Groups of steps before the rules that need the whole log. A key may have several rows until `pool`."""

    states: pl.DataFrame  # the label of each code
    actions: pl.DataFrame
    groups: pl.DataFrame  # see `group_by`; a batch's are its single steps until they are added up
    starts: pl.DataFrame  # episodes by their start `state`, which is null if unknown
    breaks: pl.DataFrame  # see `Steps`
    sample: SampledRows
    account: Account
    open: OpenEpisodes

    def pool(self) -> "PartialCounts":
        """Merge the rows of each key into one."""
        return replace(
            self, groups=merge_groups(self.groups), starts=count_starts(self.starts), open=self.open.pool()
        )

    def recode(self, states: Recoding, actions: Recoding) -> "PartialCounts":
        """Give the states and the actions other codes."""
        move = recoder(states, actions)
        sample = replace(self.sample, rows=move(self.sample.rows), episodes=move(self.sample.episodes))
        groups, starts, breaks = map(move, (self.groups, self.starts, self.breaks))
        still_open = replace(self.open, groups=move(self.open.groups))
        return PartialCounts(states[1], actions[1], groups, starts, breaks, sample, self.account, still_open)

    def used_states(self) -> Recoding:
        """The states that a step or a start refers to."""
        steps = (self.groups["state"], self.groups["next_state"])
        return _used(self.states, *steps, self.starts["state"], self.breaks["state"])

    def used_actions(self) -> Recoding:
        return _used(self.actions, self.groups["action"])


def occurring(size: int, *columns: pl.Series) -> Mask:
    """Which of the codes below `size` are in these columns."""
    found = np.zeros(size, bool)
    for codes in (piece for column in columns for piece in column.get_chunks()):
        if found.all():  # as a rule long before the last step
            break
        found[Runs(codes.drop_nulls().to_numpy()).codes] = True
    return found


def _used(labels: pl.DataFrame, *references: pl.Series) -> Recoding:
    keep = occurring(labels.height, *references)
    return pl.Series(np.cumsum(keep) - 1).set(pl.Series(~keep), None).cast(pl.UInt32), labels.filter(keep)


def merge_stream(parts: Iterable[PartialCounts]) -> PartialCounts:
    """Add up counts in bounded memory. Groups wait, so that none is sorted often."""
    pooled: list[PartialCounts] = []  # all the parts before those that are pending, as one
    pending: list[PartialCounts] = []
    for part in parts:
        room = max(PENDING_BYTES, 2 * sum(map(_bytes, pooled)))
        if len(pending) >= _PENDING_BLOCKS or sum(map(_bytes, pending)) > room:
            pooled.append(take_all(pending).pool())  # apart, while single steps have fewer columns
            pooled = pooled if len(pooled) == 1 else [take_all(pooled).pool()]
        pending.append(part)
    total = merge_counts([*pooled, take_all(pending).pool()]) if pooled else merge_counts(pending)
    return replace(total, sample=total.sample.trim())


def take_all(parts: list[PartialCounts]) -> PartialCounts:
    """Stack the parts, and empty their list so that their memory can go."""
    stacked = merge_counts(parts)
    parts.clear()
    return stacked


def _bytes(counts: PartialCounts) -> int:
    return int(counts.groups.estimated_size())


def merge_counts(parts: Sequence[PartialCounts]) -> PartialCounts:
    """Put the counts of several parts under common codes, and stack them."""
    if len(parts) == 1:
        return parts[0]
    states = unite_labels([part.states for part in parts])
    actions = unite_labels([part.actions for part in parts])
    parts = [part.recode(*codes) for part, *codes in zip(parts, states, actions, strict=True)]
    account = Account()
    for part in parts:
        account.add(part.account)
    starts = stack([part.starts for part in parts])
    if "segment" in starts.columns:
        check_segments(starts["segment"].n_unique())
    return PartialCounts(
        parts[0].states,
        parts[0].actions,
        stack_groups([part.groups for part in parts]),
        starts,
        pl.concat(part.breaks for part in parts).unique(),
        merge_samples([part.sample for part in parts]),
        account,
        merge_open([part.open for part in parts]),
    )
