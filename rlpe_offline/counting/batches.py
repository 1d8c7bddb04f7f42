"""Counts one batch of whole episodes, and adds batches up. Every way of reading a log comes through here."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from rlpe_offline.counting.grouping import added, compacted, grouped
from rlpe_offline.reading.parsing import BAD, Batch, Parser
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.arranging import arranged
from rlpe_offline.steps.pairing import Steps, steps_of
from rlpe_offline.steps.rules import Rules

progress = logging.getLogger("rlpe_offline.progress")

_PENDING_GROUPS = 2_000_000


def parsed(raw: pl.DataFrame, parser: Parser) -> Batch:
    """A skipped row without an episode id stays only between two rows of one episode."""
    batch = parser.parse(raw)
    rows = batch.rows
    if not (parser.skip and "episode:0" in rows.columns and rows["episode:0"].has_nulls()):
        return batch
    ids = pl.col("episode:0")
    rows = rows.with_columns(
        pl.when(pl.col(BAD) & (ids.forward_fill() == ids.backward_fill()))
        .then(ids.forward_fill())
        .otherwise(ids)
    ).filter(ids.is_not_null() | ~pl.col(BAD))
    batch.tally["skipped"] += batch.rows.height - rows.height
    return replace(batch, rows=rows)


def joined(batches: list[Batch]) -> Batch:
    total = Batch(pl.concat((batch.rows for batch in batches), how="vertical_relaxed"))
    for batch in batches:
        total.tally.update(batch.tally)
        total.rejects.extend(batch.rejects)
    return total


def gathered(chunks: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Joins neighbours until they have `size` rows."""
    held: list[Batch] = []
    for chunk in chunks:
        held.append(chunk)
        if sum(batch.rows.height for batch in held) >= size:
            yield joined(held)
            held = []
    if held:
        yield joined(held)


def counted(batch: Batch, rules: Rules, *, mixed: bool = False) -> tuple[Steps, pl.DataFrame | None]:
    """The grouped steps, and the ids of the episodes if they have any."""
    account = Account(batch.tally, rejects=batch.rejects)
    episodes = arranged(batch.rows, rules, account, mixed=mixed)
    steps = grouped(steps_of(episodes, rules, account))
    return compacted(steps) if steps.states.height > steps.table.height else steps, episodes.ids


def total(parts: Iterable[Steps]) -> Steps:
    """Adds up as it goes, but seldom enough that no group is added more than a few times."""
    pending: list[Steps] = []
    for part in parts:
        pending.append(part)
        if sum(later.table.height for later in pending[1:]) > max(_PENDING_GROUPS, pending[0].table.height):
            pending = [added(pending)]
    return added(pending)


def reported(batches: Iterable[Batch], doing: str) -> Iterator[Batch]:
    rows = 0
    for batch in batches:
        rows += batch.rows.height
        progress.info("%s: %s rows", doing, f"{rows:,}")
        yield batch
