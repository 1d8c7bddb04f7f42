"""Adds logs to a store and removes them. Rows that could never be evaluated are refused before the commit."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import polars as pl
from msgspec.structs import replace

from rlpe_offline.counting.batches import read_batches, report_progress
from rlpe_offline.counting.rejects import check_rejects_file, write_rejects
from rlpe_offline.errors import DataError, UsageError, did_you_mean
from rlpe_offline.options.groups import LogOptions, flag_name
from rlpe_offline.parsing.plan import ReadPlan, plan_reading
from rlpe_offline.sources.discover import Source
from rlpe_offline.sources.roles import USUAL_NAMES, find_roles, folded
from rlpe_offline.sources.tables import (
    POLARS_FAILURES,
    Scratch,
    Table,
    find_log_sources,
    is_path,
    make_table,
    open_tables,
)
from rlpe_offline.steps.states import fit_encoder, with_numeric_parts
from rlpe_offline.store.detection import find_parent_store
from rlpe_offline.store.episode_index import episode_index, narrowed, places
from rlpe_offline.store.incremental import WORTH_KEEPING
from rlpe_offline.store.manifest import Manifest, StoredSource, read_manifest
from rlpe_offline.store.remembered_options import (
    drop_secrets,
    merge_options,
    options_to_remember,
    refuse_conflicts,
)
from rlpe_offline.store.snapshot import Snapshot
from rlpe_offline.store.transaction import Transaction, check_store_folder, open_transaction
from rlpe_offline.store.versions import IncomingSource, IngestOutcome, SourceList, make_incoming

logger = logging.getLogger(__name__)


def add_logs(
    logs: Sequence[Any], folder: Path, given: Mapping[str, Any], *, add: bool, replacing: bool
) -> list[IngestOutcome]:
    """Add all of the logs to the store, or none."""
    kept = options_to_remember(given)
    this_run = {name: value for name, value in given.items() if name not in kept}
    check_store_folder(folder)
    with closing(Scratch(given.get("scratch"))) as scratch:
        found = _find_logs(logs, LogOptions().updated(**this_run), folder, scratch)
        with open_transaction(folder) as transaction:
            before = transaction.manifest
            Snapshot(folder, before).check_changed_parts()
            remembered = merge_options(before.options, kept)
            options = LogOptions().updated(**remembered, **this_run)
            sources = SourceList(transaction, list(before.sources), add, replacing)
            outcomes = [sources.take_in(_incoming_source(one, options, before, scratch)) for one in found]
            if all(outcome.outcome == "empty" for outcome in outcomes):
                raise DataError(f"{found[0].name}: There are no rows, only the names of columns.")
            format_options = {**before.format_options, **_format_options(found, options)}
            after = Manifest(before.id, before.next_part, remembered, format_options, tuple(sources.sources))
            if after != before:
                _check_fit(transaction, after, kept, any_columns=add)
                _commit(transaction, after, options)
    return outcomes


def delete_source(folder: Path, name: str) -> StoredSource:
    """Take a source out of the store. This works on a damaged store too, which is how one is mended."""
    read_manifest(folder)
    with open_transaction(folder) as transaction:
        by_name = {entry.name: entry for entry in transaction.manifest.sources}
        if name not in by_name:
            raise DataError(f"{folder} holds no source {name!r}.{did_you_mean(name, by_name)}")
        removed = by_name.pop(name)
        transaction.commit(replace(transaction.manifest, sources=tuple(by_name.values())))
    return removed


def _find_logs(
    logs: Sequence[Any], options: LogOptions, folder: Path, scratch: Scratch
) -> list[Source | Table]:
    """Fetch and unpack the logs, leaving out the store itself if it lies among them."""
    if not all(map(is_path, logs)):
        return list(open_tables(logs, options, scratch))
    sources = find_log_sources(logs, options, scratch)
    others = [
        s for s in sources if not ((store := find_parent_store(s)) and store.resolve() == folder.resolve())
    ]
    if not others or any(map(find_parent_store, others)):
        name = next(source.name for source in others or sources if find_parent_store(source))
        raise UsageError(f"{name} belongs to a store, which cannot be ingested. Name the logs themselves.")
    return list(others)


def _incoming_source(
    found: Source | Table, options: LogOptions, manifest: Manifest, scratch: Scratch
) -> IncomingSource:
    """Prepare a source with this run's format options, or else with the remembered ones."""
    if isinstance(found, Table):
        return IncomingSource(found.name, lambda: found)
    format_options = options.reading.format_options or manifest.format_options.get(found.format.name)
    return make_incoming(found, options.updated(format_options=format_options), scratch)


def _format_options(found: Sequence[Source | Table], options: LogOptions) -> dict[str, dict[str, Any]]:
    given = dict(options.reading.format_options)
    return {one.format.name: drop_secrets(given) for one in found if given and isinstance(one, Source)}


def _check_fit(
    transaction: Transaction, after: Manifest, given: Mapping[str, Any], *, any_columns: bool
) -> None:
    """Refuse new sources whose options or columns differ from the store's."""
    new = [entry for entry in after.sources if any(part in transaction.staged for part in entry.parts)]
    if new and any(part not in transaction.staged for part in after.parts):
        refuse_conflicts(transaction.manifest.options, given, str(transaction.folder))
    latest = next((entry for entry in reversed(after.sources) if entry not in new), after.sources[0])
    for entry in () if any_columns else new:
        _check_columns(entry, latest)


def _commit(transaction: Transaction, after: Manifest, options: LogOptions) -> None:
    """Check the rows, commit, and index the new parts' episodes."""
    before = transaction.manifest
    names = {**before.options, **after.options} if before.sources else {}
    changed = [flag_name(name) for name in names if before.options.get(name) != after.options.get(name)]
    rows = _check_rows(transaction, after.sources, options, again=bool(changed))
    transaction.commit(after)
    if changed:
        logger.warning("%s: now changed for all its sources: %s", transaction.folder, ", ".join(changed))
    with suppress(DataError, *POLARS_FAILURES):  # work that readers are spared; the ingest stands without it
        snapshot = Snapshot(transaction.folder, after)
        snapshot.check_changed_parts()
        if after.rows >= WORTH_KEEPING and (index := episode_index(snapshot, rows)):
            index.prepare(transaction.staged)


def _check_columns(new: StoredSource, held: StoredSource) -> None:
    def only_in(one: StoredSource, other: StoredSource) -> str:
        shared = set(map(folded, other.columns))
        names = [repr(name) for name in one.columns if folded(name) not in shared]
        return ", ".join(names[:10]) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")

    differences = {"lacks": only_in(held, new), "also has": only_in(new, held)}
    if said := "; and it ".join(f"{verb} {names}" for verb, names in differences.items() if names):
        raise DataError(
            f"{new.name} does not fit the store: beside {held.name}, it {said}. Give it the same columns, or "
            "ingest it into another store. If only columns that play no role differ, pass --add."
        )


def _check_rows(
    transaction: Transaction, sources: Sequence[StoredSource], options: LogOptions, *, again: bool
) -> ReadPlan:
    """Parse the new parts as an evaluation would, and with `again` the old ones too."""
    tables = [make_table(entry.name, transaction.scan(entry.parts), entry.hints) for entry in sources]
    rows = plan_reading(tables, _fill_open_roles(options.updated(bins=None), tables[0]))
    rows = with_numeric_parts(rows, fit_encoder(rows).numeric)
    _check_roles(rows)
    new = {
        place: place.rows(transaction.scan) for place in places(sources) if place.part in transaction.staged
    }
    if bad_rows := options.reading.bad_rows:
        check_rejects_file(Path(bad_rows))
    try:
        rejects = _find_bad_rows(rows if again else narrowed(rows, new))
    except (DataError, *POLARS_FAILURES):  # the old rows may settle what the new ones alone leave in doubt
        rejects = _find_bad_rows(rows)
    if rejects:
        skipped = pl.concat(rejects).n_unique(["source", "row"])
        logger.warning(
            "Bad rows that the store keeps, and that --on-error skip passes over: %s", f"{skipped:,}"
        )
    if bad_rows:
        write_rejects(rejects, tables, Path(bad_rows))
    return rows


def _find_bad_rows(rows: ReadPlan) -> list[pl.DataFrame]:
    return [found for batch in report_progress(read_batches(rows), "Checking") for found in batch.rejects]


def _fill_open_roles(options: LogOptions, table: Table) -> LogOptions:
    """Put stand-ins for roles that nothing settles yet, as they can be named at evaluation."""
    given = {name: value for name, value in table.hints.items() if name in options.names()} | options.given()
    no_state = {} if given.keys() & {"state", "path", "wide"} else {"state": "''", "edges": ()}
    no_guesses = dict.fromkeys(USUAL_NAMES.keys() - given.keys(), "")
    doubt = None
    for stand_ins in ({}, no_state, no_guesses | no_state):
        try:
            find_roles(table.columns, LogOptions().updated(**given | stand_ins), table.folder_columns)
        except DataError as error:
            doubt = doubt or error
            continue
        if doubt:
            logger.warning("To evaluate the store you will need more options. %s: %s", table.name, doubt)
        return options.updated(**stand_ins)
    return options


def _check_roles(rows: ReadPlan) -> None:
    """Refuse sources in which one role falls to different columns."""
    first = rows.selections[0]
    for other in rows.selections[1:]:
        for role, name in first.names.items():
            if folded(name) != folded(other.names[role]):
                raise DataError(
                    f"{other.tables[0].name} does not fit the store: its {role.partition(':')[0]} would be "
                    f"{other.names[role]!r}, and that of {first.tables[0].name} is {name!r}. "
                    "Give it the same columns, or ingest it into another store."
                )
