"""Logs that are contiguous but for a few episodes, such as those that go on in the next day's file."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from rlpe_offline.counting.batches import counted, id_hashes, joined, set_apart
from rlpe_offline.counting.grouping import added
from rlpe_offline.counting.streaming import Interleaved, count_in_one_pass
from rlpe_offline.counting.workers import mapped
from rlpe_offline.parsing.columns import KEEP, ROW, SOURCE
from rlpe_offline.parsing.plan import ReadPlan, batches_of
from rlpe_offline.parsing.rows import Batch
from rlpe_offline.sources.tables import LINE
from rlpe_offline.steps.codes import changes
from rlpe_offline.steps.pairing import Steps
from rlpe_offline.steps.rules import Rules

_MOST_BATCHES = 2  # of rows that may be set aside


def find_strays(rows: ReadPlan, rules: Rules) -> pl.Series:
    """The hashes of the ids that come back, from a pass over the ids alone."""
    needed = pl.selectors.by_name(*rules.ids, KEEP, SOURCE, ROW, LINE, require_all=False)
    parser = replace(rows.parser, numeric_parts=(), skip=True)  # faults are for the real pass to report
    ids_only = (replace(selection, frame=selection.frame.select(needed)) for selection in rows.selections)
    chunks = (chunk for selection in ids_only for chunk in batches_of(selection, rows.batch_rows))
    runs, height = [np.zeros(0, np.uint64)], 0
    for hashes in mapped(lambda chunk: id_hashes(parser.parse(chunk), rules).to_numpy(), chunks):
        runs.append(hashes[changes(hashes)])
        height += len(hashes)
        if sum(map(len, runs)) > rows.options.resources.memory // 64:
            raise Interleaved
    heads = np.concatenate(runs)
    heads = np.sort(heads[changes(heads)])
    again = heads[~changes(heads)]
    if 2 * len(again) * height > _MOST_BATCHES * rows.batch_rows * len(heads):
        raise Interleaved
    return pl.Series(np.unique(again))


def count_with_strays(chunks: Iterable[Batch], strays: pl.Series, rows: ReadPlan, rules: Rules) -> Steps:
    """Sets them aside and counts them last."""
    aside: list[Batch] = []

    def others() -> Iterator[Batch]:
        for chunk in chunks:
            stray, rest = set_apart(chunk, strays, rules)
            aside.append(stray)
            if sum(batch.rows.height for batch in aside) > 2 * _MOST_BATCHES * rows.batch_rows:
                raise Interleaved
            yield rest

    steps = count_in_one_pass(others(), rules, rows.batch_rows, rows.options.resources.memory)
    return added([steps, counted(joined(aside), rules)])
