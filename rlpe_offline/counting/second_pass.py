"""Reads a counted log's steps once more, a batch at a time, for figures that need the solved values."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

import polars as pl

from rlpe_offline.counting.batches import map_in_threads, read_batches
from rlpe_offline.counting.buckets import load_steps, scatter
from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.log import Log
from rlpe_offline.counting.one_pass import Interleaved, batches_of_episodes, map_steps, sorted_by_time
from rlpe_offline.counting.routes import Route, choose_route
from rlpe_offline.parsing.labels import find_labels
from rlpe_offline.parsing.plan import plan_reading
from rlpe_offline.sources.roles import Roles
from rlpe_offline.sources.tables import Scratch
from rlpe_offline.steps.actions import with_numeric_action
from rlpe_offline.steps.rules import make_rules
from rlpe_offline.steps.states import with_numeric_parts
from rlpe_offline.steps.transitions import Steps, make_steps

A = TypeVar("A")
B = TypeVar("B")


class _OutOfOrder(Exception):
    """A log without ids must be sorted as a whole."""


def read_steps(
    log: Log, counts: Counts, carried: Roles, use: Callable[[Steps], A], add_up: Callable[[Iterable[A]], B]
) -> B:
    """Pass each batch's steps to `use`, on threads, and what that gives to `add_up`.

    `carried` names further columns for the rows. If the log proves to need another route, `add_up` meets an
    exception, and is called anew.
    """
    log = log.reread(counts.settled_options) if counts.settled_options else log
    plan = plan_reading(
        log.tables, log.options.updated(bins="auto") if counts.encoder.tree else log.options, carried
    )
    plan = with_numeric_action(with_numeric_parts(plan, counts.encoder.numeric))
    rules = make_rules(plan, counts.encoder, needs_waits=counts.waits is not None)

    def use_in_order(steps: Steps, _ranks: pl.Series) -> A:
        if steps.account.tally["out_of_order"]:
            raise _OutOfOrder
        return use(steps)

    if (route := choose_route(plan, rules)) in (Route.ONE_PASS, Route.OVERLAPPING):
        overlapping = route is Route.OVERLAPPING
        batches = batches_of_episodes(plan, rules, overlapping=overlapping)
        try:
            return add_up(map_steps(use_in_order, batches, plan, rules, overlapping=overlapping))
        except _OutOfOrder:
            return add_up([use(make_steps(sorted_by_time(plan, rules), rules))])
        except Interleaved:
            pass
    with closing(Scratch(plan.options.resources.scratch)) as scratch:
        buckets = scatter(read_batches(plan), rules, plan.options.resources.memory, scratch)
        loads = buckets.loads(plan.batch_rows)
        return add_up(map_in_threads(lambda parts: use(load_steps(parts, buckets.empty, rules)), loads))


def with_final_codes(steps: Steps, counts: Counts) -> Steps:
    """Give `state` and `next_state` the codes of the whole log. A state that it lacks becomes null."""
    labels, known = counts.encoder.name_states(steps.states)["state"], counts.states["state"]
    rows = steps.rows
    used = rows.select(pl.col("state", "next_state")).filter(rows["is_step"])
    if labels.dtype == known.dtype:  # most logs write each label one way, and need no look at its spelling
        positions = pl.int_range(len(known), dtype=pl.UInt32, eager=True)
        codes = labels.replace_strict(known, positions, default=None, return_dtype=pl.UInt32)
    else:
        codes = find_labels(known, labels)
    if codes.has_nulls() and any(codes.gather(own).null_count() > own.null_count() for own in used):
        codes = find_labels(known, labels)
    rows = rows.with_columns(codes.gather(rows[name]).alias(name) for name in used.columns)
    return replace(steps, states=counts.states, rows=rows)
