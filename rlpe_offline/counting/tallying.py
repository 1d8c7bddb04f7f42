"""Chooses how a log is read: in one pass, by buckets, or on an executor. All give the same steps."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, islice

import polars as pl

from rlpe_offline.counting.batches import counted, gathered, joined, placed
from rlpe_offline.counting.overlapping import TRIAL_CHUNKS, are_soon_over, with_their_later_rows
from rlpe_offline.counting.scattering import count_by_buckets
from rlpe_offline.counting.strays import count_with_strays, find_strays
from rlpe_offline.counting.streaming import Interleaved, count_batches, count_in_one_pass
from rlpe_offline.counting.workers import mapped
from rlpe_offline.errors import DataError
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.parsing.rows import Batch
from rlpe_offline.sources.tables import Scratch
from rlpe_offline.steps.arranging import are_distinct, begins
from rlpe_offline.steps.pairing import Steps
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.vocabulary import coded, vocabularies_for


def parsed_batches(rows: ReadPlan) -> Iterator[Batch]:
    labels = [column for column in rows.columns if column.startswith(("state:", "next_state:", "action"))]
    vocabularies = vocabularies_for([] if rows.is_small else labels)

    def parsed(cells: pl.DataFrame) -> Batch:
        batch = rows.parser.parse(cells)
        return replace(batch, rows=coded(batch.rows, vocabularies))

    return placed(mapped(parsed, rows.raw_batches()), rows.parser)


def tallied(rows: ReadPlan, rules: Rules) -> Steps:
    """The log's grouped steps, before the rules that need the whole log."""
    resources = rows.options.resources
    with closing(Scratch(resources.scratch)) as scratch:
        if (resources.executor or resources.scheduler) and not rules.undelimited:
            from rlpe_offline.counting.cluster import count_on, executor_for

            with executor_for(resources) as executor:
                return count_on(executor, rows, rules, scratch)
        with suppress(Interleaved):
            if _looks_interleaved(rows, rules):
                return _count_interleaved(rows, rules, scratch)
            return _count_contiguous(rows, rules)
        return count_by_buckets(parsed_batches(rows), rules, rows.batch_rows, resources.memory, scratch)


def _count_contiguous(rows: ReadPlan, rules: Rules) -> Steps:
    with suppress(Interleaved):
        steps = count_in_one_pass(parsed_batches(rows), rules, rows.batch_rows, rows.options.resources.memory)
        if steps.account.tally["out_of_order"]:
            return counted(in_time_order(joined(list(parsed_batches(rows))), rules), rules)
        return steps
    return count_with_strays(parsed_batches(rows), find_strays(rows, rules), rows, rules)


def _count_interleaved(rows: ReadPlan, rules: Rules, scratch: Scratch) -> Steps:
    memory, chunks = rows.options.resources.memory, gathered(parsed_batches(rows), rows.chunk_rows)
    first = list(islice(chunks, TRIAL_CHUNKS))
    soon_over = are_soon_over(first, rules)
    chunks = chain((first.pop(0) for _ in range(len(first))), chunks)
    if soon_over:
        return count_batches(with_their_later_rows(chunks, rules, rows.batch_rows), rules, memory, mixed=True)
    return count_by_buckets(chunks, rules, rows.batch_rows, memory, scratch)


def _looks_interleaved(rows: ReadPlan, rules: Rules) -> bool:
    if rows.is_small or not rules.ids:
        return False
    return not are_distinct(rows.sample.select(rules.ids).filter(begins(rows.sample, rules.ids)))


def in_time_order(batch: Batch, rules: Rules) -> Batch:
    """Without episode ids, rows can be sorted only if all of them share one clock."""
    if batch.rows.select(rules.orders).is_duplicated().any():
        raise DataError(
            f"{rules.sources[0]}: The rows are not in order, and without episode ids their order values are "
            "ambiguous. Name the episode with --episode, or keep the rows' own order with --order ''."
        )
    return replace(batch, rows=batch.rows.sort(rules.orders))
