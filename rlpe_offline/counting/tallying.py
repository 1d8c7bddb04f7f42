"""Chooses how a log is read: in one pass, by buckets, or on an executor. All give the same steps."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace

from rlpe_offline.counting.batches import counted, joined, placed
from rlpe_offline.counting.scattering import count_by_buckets
from rlpe_offline.counting.strays import count_with_strays, find_strays
from rlpe_offline.counting.streaming import Interleaved, count_in_one_pass
from rlpe_offline.counting.workers import mapped
from rlpe_offline.errors import DataError
from rlpe_offline.reading.parsing import Batch
from rlpe_offline.reading.rows import Rows
from rlpe_offline.reading.tables import Scratch
from rlpe_offline.steps.arranging import are_distinct, begins
from rlpe_offline.steps.pairing import Steps
from rlpe_offline.steps.rules import Rules


def parsed_batches(rows: Rows) -> Iterator[Batch]:
    return placed(mapped(rows.parser.parse, rows.raw_batches()), rows.parser)


def tallied(rows: Rows, rules: Rules) -> Steps:
    """The log's grouped steps, before the rules that need the whole log."""
    resources = rows.options.resources
    with closing(Scratch(resources.scratch)) as scratch:
        if (resources.executor or resources.scheduler) and not rules.undelimited:
            from rlpe_offline.counting.cluster import count_on, executor_for

            with executor_for(resources) as executor:
                return count_on(executor, rows, rules, scratch)
        if not _looks_interleaved(rows, rules):
            with suppress(Interleaved):
                steps = count_in_one_pass(parsed_batches(rows), rules, rows.batch_rows, resources.memory)
                if steps.account.tally["out_of_order"]:
                    return counted(in_time_order(joined(list(parsed_batches(rows))), rules), rules)[0]
                return steps
            with suppress(Interleaved):
                return count_with_strays(parsed_batches(rows), find_strays(rows, rules), rows, rules)
        return count_by_buckets(parsed_batches(rows), rules, rows.batch_rows, resources.memory, scratch)


def _looks_interleaved(rows: Rows, rules: Rules) -> bool:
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
