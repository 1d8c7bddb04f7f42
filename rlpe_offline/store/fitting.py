"""Refuses, before the commit, rows with which the store could never be evaluated."""

import logging
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from rlpe_offline.counting.batches import reported
from rlpe_offline.counting.rejects import check_rejects_file, write_rejects
from rlpe_offline.counting.tallying import parsed_batches
from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import LogOptions
from rlpe_offline.parsing.plan import ReadPlan, plan_reading
from rlpe_offline.sources.roles import USUAL_NAMES, find_roles, folded
from rlpe_offline.sources.tables import POLARS_FAILURES, Table, table_of
from rlpe_offline.steps.states import find_edges, with_numeric_parts
from rlpe_offline.store.changing import Change
from rlpe_offline.store.manifest import Entry
from rlpe_offline.store.narrowing import narrowed, places

logger = logging.getLogger(__name__)


def check_columns(new: Entry, held: Entry) -> None:
    def only_in(one: Entry, other: Entry) -> str:
        shared = set(map(folded, other.columns))
        names = [repr(name) for name in one.columns if folded(name) not in shared]
        return ", ".join(names[:10]) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")

    differences = {"lacks": only_in(held, new), "also has": only_in(new, held)}
    if said := "; and it ".join(f"{verb} {names}" for verb, names in differences.items() if names):
        raise DataError(
            f"{new.name} does not fit the store: beside {held.name}, it {said}. Give it the same columns, or "
            "ingest it into another store. If only columns that play no role differ, pass --add."
        )


def check_rows(change: Change, sources: Sequence[Entry], options: LogOptions, *, again: bool) -> ReadPlan:
    """Reads the cells of the new parts as an evaluation would; `again`, those of the old ones too."""
    tables = [table_of(entry.name, change.scan(entry.parts), entry.hints) for entry in sources]
    rows = plan_reading(tables, _provisional(options.updated(bins=None), tables[0]))
    rows = with_numeric_parts(rows, list(find_edges(rows)))
    _check_roles(rows)
    new = {place: place.rows(change.scan) for place in places(sources) if place.part in change.staged}
    if bad_rows := options.reading.bad_rows:
        check_rejects_file(Path(bad_rows))
    try:
        rejects = _rejects(rows if again else narrowed(rows, new))
    except (DataError, *POLARS_FAILURES):  # the old rows may settle what the new ones alone leave in doubt
        rejects = _rejects(rows)
    if rejects:
        skipped = pl.concat(rejects).n_unique(["source", "row"])
        logger.warning(
            "Bad rows that the store keeps, and that --on-error skip passes over: %s", f"{skipped:,}"
        )
    if bad_rows:
        write_rejects(rejects, tables, Path(bad_rows))
    return rows


def _rejects(rows: ReadPlan) -> list[pl.DataFrame]:
    return [found for batch in reported(parsed_batches(rows), "Checking") for found in batch.rejects]


def _provisional(options: LogOptions, table: Table) -> LogOptions:
    """A role that no option or usual name settles can be named when the store is evaluated."""
    given = {name: value for name, value in table.hints.items() if name in options.names()} | options.given()
    no_state = {} if given.keys() & {"state", "path", "wide"} else {"state": "''", "edges": ()}
    no_guesses = dict.fromkeys(USUAL_NAMES.keys() - given.keys(), "")
    doubt = None
    for stand_ins in ({}, no_state, no_guesses | no_state):
        try:
            find_roles(table.columns, LogOptions().updated(**given | stand_ins))
        except DataError as error:
            doubt = doubt or error
            continue
        if doubt:
            logger.warning("To evaluate the store you will need more options. %s: %s", table.name, doubt)
        return options.updated(**stand_ins)
    return options


def _check_roles(rows: ReadPlan) -> None:
    first = rows.selections[0]
    for other in rows.selections[1:]:
        for role, name in first.names.items():
            if folded(name) != folded(other.names[role]):
                raise DataError(
                    f"{other.tables[0].name} does not fit the store: its {role.partition(':')[0]} would be "
                    f"{other.names[role]!r}, and that of {first.tables[0].name} is {name!r}. "
                    "Give it the same columns, or ingest it into another store."
                )
