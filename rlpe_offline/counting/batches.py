"""A log as a stream of batches of typed rows, and the threads that work through them."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import polars as pl

from rlpe_offline.counting.likely_types import likely_numbers, repeated_labels
from rlpe_offline.errors import DataError
from rlpe_offline.parsing.columns import key_columns
from rlpe_offline.parsing.plan import Reader, ReadPlan, runs_of
from rlpe_offline.parsing.rows import Batch, Parser
from rlpe_offline.sources.tables import Types
from rlpe_offline.steps.codes import Vocabulary, as_whole_numbers, new_categories, with_series

A = TypeVar("A")
B = TypeVar("B")

progress = logging.getLogger("rlpe_offline.progress")

_MOST_THREADS = 4  # each holds a batch, and polars has threads of its own beneath them

# polars looks numpy up when it first needs it, and fails if two threads do so at once.
pl.Series(np.zeros(1))


def read_batches(plan: ReadPlan) -> Iterator[Batch]:
    """Read and parse the whole log, in the order of its files.

    Labels become categories, and numbered ids become integers. So a column of ids may be text in one batch
    and integers in the next, which `stack` and `rank_ids` take as the same.

    A format may read cells straight in their likely types. From the first that is at fault, they are read
    as they are written, so that the parser alone judges them.
    """
    labels = [column for column in plan.columns if column.startswith(("state:", "next_state:", "action"))]
    vocabulary = Vocabulary([] if plan.is_small else labels)
    numbered = () if plan.is_small or plan.parser.missing else plan.parser.numbered_ids
    numbers, repeated = (likely_numbers(plan), repeated_labels(plan, labels)) if plan.has_blocks else ({}, [])
    all_fit = bool(numbers or repeated)

    def parse_as(read: Reader, types: Types) -> Batch:
        cells = read(types)
        batch = plan.parser.parse(with_series(cells, (as_whole_numbers(cells[ids]) for ids in numbered)))
        return replace(batch, rows=vocabulary.apply(batch.rows))

    def parse(read: Reader) -> Batch:
        nonlocal all_fit
        if all_fit:
            with suppress(DataError):
                batch = parse_as(read, numbers | {label: new_categories() for label in repeated})
                if not batch.rejects:
                    return batch
            all_fit = False
        return parse_as(read, {})

    return place_skipped_rows(map_in_threads(parse, plan.readers()), plan.parser)


def place_skipped_rows(batches: Iterable[Batch], parser: Parser) -> Iterator[Batch]:
    """Give a skipped row without an id that of its neighbours, if they share one. Drop it otherwise."""
    ids = key_columns(list(parser.names), "episode")
    if not (parser.skip and ids):
        yield from batches
        return
    named = pl.any_horizontal(pl.col(ids).is_not_null())
    before, after = pl.col(ids).forward_fill(), pl.col(ids).backward_fill()
    within = ~named & pl.all_horizontal(before.eq_missing(after))

    def fill(batch: Batch) -> Batch:
        rows = batch.rows.with_columns(pl.when(within).then(before).otherwise(pl.col(ids))).filter(named)
        batch.tally.update(dict.fromkeys(("skipped", "unplaced"), batch.rows.height - rows.height))
        return replace(batch, rows=rows)

    held: list[Batch] = []
    for following in batches:
        batch = join_batches([*held, following])
        last = batch.rows.select(named.arg_true().last()).item() or 0
        held = [Batch(batch.rows[last:])]  # the rows from the last id on wait for the next one
        batch = fill(replace(batch, rows=batch.rows[: last + 1 if last else 0]))
        yield replace(batch, rows=batch.rows[:-1])
    yield from map(fill, held)


def stack(tables: list[pl.DataFrame]) -> pl.DataFrame:
    """Stack tables, without a copy if they are alike."""
    alike = all(table.schema == tables[0].schema for table in tables)
    return pl.concat(tables, how="vertical" if alike else "diagonal_relaxed")


def join_batches(batches: list[Batch]) -> Batch:
    """One batch with the rows and the accounts of all."""
    total = Batch(stack([batch.rows for batch in batches]))
    for batch in batches:
        total.tally.update(batch.tally)
        total.rejects.extend(batch.rejects)
    return total


def rebatch(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Join neighbours until they have `size` rows."""
    return map(join_batches, runs_of(batches, lambda batch: batch.rows.height, size))


def report_progress(batches: Iterable[Batch], doing: str) -> Iterator[Batch]:
    """Pass the batches on, and log how many rows have gone by."""
    rows = 0
    for batch in batches:
        rows += batch.rows.height
        progress.info("%s: %s rows", doing, f"{rows:,}")
        yield batch


def map_in_threads(function: Callable[[A], B], items: Iterable[A], most: int = _MOST_THREADS) -> Iterator[B]:
    """Like `map`, on a few threads. It takes an item only when a thread is free, so memory stays bounded."""
    items = iter(items)
    head = list(islice(items, 2))
    if len(head) < 2:
        yield from map(function, head)
        return
    threads = min(pl.thread_pool_size() + 1, most)  # as a rule one of them is waiting
    pending: deque[Future[B]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in chain((head.pop(0) for _ in range(2)), items):
            pending.append(pool.submit(function, item))
            if len(pending) >= threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
