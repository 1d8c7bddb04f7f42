"""Gathers rows into batches, and pairs their steps. Every way of reading a log comes through here."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from rlpe_offline.counting.grouping import grouped, slimmed, with_starts_grouped
from rlpe_offline.parsing.columns import key_columns
from rlpe_offline.parsing.plan import runs_of
from rlpe_offline.parsing.rows import Batch, Parser
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.arranging import arranged
from rlpe_offline.steps.pairing import Steps, steps_of
from rlpe_offline.steps.rules import Rules

progress = logging.getLogger("rlpe_offline.progress")


def placed(chunks: Iterable[Batch], parser: Parser) -> Iterator[Batch]:
    """A skipped row without an episode id stays only between two rows of one episode."""
    ids = key_columns(list(parser.names), "episode")
    if not (parser.skip and ids):
        yield from chunks
        return
    named = pl.any_horizontal(pl.col(ids).is_not_null())
    before, after = pl.col(ids).forward_fill(), pl.col(ids).backward_fill()
    within = ~named & pl.all_horizontal(before.eq_missing(after))

    def filled(batch: Batch) -> Batch:
        rows = batch.rows.with_columns(pl.when(within).then(before).otherwise(pl.col(ids))).filter(named)
        batch.tally.update(dict.fromkeys(("skipped", "unplaced"), batch.rows.height - rows.height))
        return replace(batch, rows=rows)

    held: list[Batch] = []
    for chunk in chunks:
        batch = joined([*held, chunk])
        last = batch.rows.select(named.arg_true().last()).item() or 0
        held = [Batch(batch.rows[last:])]  # the rows from the last id on wait for the next one
        batch = filled(replace(batch, rows=batch.rows[: last + 1 if last else 0]))
        yield replace(batch, rows=batch.rows[:-1])
    yield from map(filled, held)


def joined(batches: list[Batch]) -> Batch:
    total = Batch(pl.concat((batch.rows for batch in batches), how="vertical_relaxed"))
    for batch in batches:
        total.tally.update(batch.tally)
        total.rejects.extend(batch.rejects)
    return total


def gathered(chunks: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Joins neighbours until they have `size` rows."""
    return map(joined, runs_of(chunks, lambda chunk: chunk.rows.height, size))


def id_hashes(batch: Batch, rules: Rules) -> pl.Series:
    rows = batch.rows
    return rows[rules.ids[0]].hash() if len(rules.ids) == 1 else rows.select(rules.ids).hash_rows()


def set_apart(batch: Batch, hashes: pl.Series, rules: Rules) -> tuple[Batch, Batch]:
    """The rows whose ids have one of these hashes; and the others, which keep the account.

    An episode that only shares a hash goes along, and so stays whole.
    """
    chosen = id_hashes(batch, rules).is_in(hashes.implode())
    if not chosen.any():
        return Batch(batch.rows.clear()), batch
    return Batch(batch.rows.filter(chosen)), replace(batch, rows=batch.rows.filter(~chosen))


def paired(batch: Batch, rules: Rules, *, mixed: bool = False) -> tuple[Steps, pl.DataFrame | None]:
    """The single steps, and the ids of the episodes if they have any."""
    account = Account(batch.tally, rejects=batch.rejects)
    episodes = arranged(batch.rows, rules, account, mixed=mixed)
    return slimmed(with_starts_grouped(steps_of(episodes, rules, account))), episodes.ids


def counted(batch: Batch, rules: Rules) -> Steps:
    return grouped(paired(batch, rules)[0])


def reported(batches: Iterable[Batch], doing: str) -> Iterator[Batch]:
    rows = 0
    for batch in batches:
        rows += batch.rows.height
        progress.info("%s: %s rows", doing, f"{rows:,}")
        yield batch
