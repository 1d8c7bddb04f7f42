"""Adds logs to a store, and removes them."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rlpe_offline.errors import DataError, UsageError, did_you_mean
from rlpe_offline.options.groups import LogOptions, flag_name
from rlpe_offline.sources.discover import Source
from rlpe_offline.sources.tables import POLARS_FAILURES, Scratch, Table, is_path, open_tables, sources_of
from rlpe_offline.store.admitting import Admission, Outcome
from rlpe_offline.store.appending import WORTH_KEEPING
from rlpe_offline.store.arrivals import Arrival, arrival_of
from rlpe_offline.store.changing import Change, changing, check_place
from rlpe_offline.store.episodes import episode_index
from rlpe_offline.store.finding import store_of
from rlpe_offline.store.fitting import check_columns, check_rows
from rlpe_offline.store.manifest import Entry, Manifest, read_manifest
from rlpe_offline.store.remembering import overridden, refuse_conflicts, to_remember, without_secrets
from rlpe_offline.store.snapshot import Snapshot

logger = logging.getLogger(__name__)


def ingest(
    logs: Sequence[Any], folder: Path, given: Mapping[str, Any], *, add: bool, replacing: bool
) -> list[Outcome]:
    """All of the logs go in, or none."""
    kept = to_remember(given)
    this_run = {name: value for name, value in given.items() if name not in kept}
    check_place(folder)
    with closing(Scratch(given.get("scratch"))) as scratch:
        found = _found(logs, LogOptions().updated(**this_run), folder, scratch)
        with changing(folder) as change:
            before = change.manifest
            Snapshot(folder, before).glance()
            remembered = overridden(before.options, kept)
            options = LogOptions().updated(**remembered, **this_run)
            admission = Admission(change, list(before.sources), add, replacing)
            outcomes = [admission.admit(_arrival(one, options, before, scratch)) for one in found]
            if all(outcome.outcome == "empty" for outcome in outcomes):
                raise DataError(f"{found[0].name}: There are no rows, only the names of columns.")
            format_options = before.format_options | _format_options(found, options)
            after = Manifest(
                before.id, before.next_part, remembered, format_options, tuple(admission.sources)
            )
            if after != before:
                _check_fit(change, after, kept, any_columns=add)
                _commit(change, after, options)
    return outcomes


def remove(folder: Path, name: str) -> Entry:
    """Works on a damaged store too, since that is how one is mended."""
    read_manifest(folder)
    with changing(folder) as change:
        by_name = {entry.name: entry for entry in change.manifest.sources}
        if name not in by_name:
            raise DataError(f"{folder} holds no source {name!r}.{did_you_mean(name, by_name)}")
        removed = by_name.pop(name)
        change.commit(replace(change.manifest, sources=tuple(by_name.values())))
    return removed


def _found(logs: Sequence[Any], options: LogOptions, folder: Path, scratch: Scratch) -> list[Source | Table]:
    """Fetched and unpacked before the lock is taken. The store itself may lie among them."""
    if not all(map(is_path, logs)):
        return list(open_tables(logs, options, scratch))
    sources = sources_of(logs, options, scratch)
    others = [s for s in sources if not ((store := store_of(s)) and store.resolve() == folder.resolve())]
    if not others or any(map(store_of, others)):
        name = next(source.name for source in others or sources if store_of(source))
        raise UsageError(f"{name} belongs to a store, which cannot be ingested. Name the logs themselves.")
    return list(others)


def _arrival(found: Source | Table, options: LogOptions, manifest: Manifest, scratch: Scratch) -> Arrival:
    if isinstance(found, Table):
        return Arrival(found.name, lambda: found)
    format_options = options.reading.format_options or manifest.format_options.get(found.format.name)
    return arrival_of(found, options.updated(format_options=format_options), scratch)


def _format_options(found: Sequence[Source | Table], options: LogOptions) -> dict[str, dict[str, Any]]:
    given = dict(options.reading.format_options)
    return {one.format.name: without_secrets(given) for one in found if given and isinstance(one, Source)}


def _check_fit(change: Change, after: Manifest, given: Mapping[str, Any], *, any_columns: bool) -> None:
    new = [entry for entry in after.sources if any(part in change.staged for part in entry.parts)]
    if new and any(part not in change.staged for part in after.parts):
        refuse_conflicts(change.manifest.options, given, str(change.folder))
    latest = next((entry for entry in reversed(after.sources) if entry not in new), after.sources[0])
    for entry in () if any_columns else new:
        check_columns(entry, latest)


def _commit(change: Change, after: Manifest, options: LogOptions) -> None:
    before = change.manifest
    names = (before.options | after.options) if before.sources else {}
    changed = [flag_name(name) for name in names if before.options.get(name) != after.options.get(name)]
    rows = check_rows(change, after.sources, options, again=bool(changed))
    change.commit(after)
    if changed:
        logger.warning("%s: now changed for all its sources: %s", change.folder, ", ".join(changed))
    with suppress(DataError, *POLARS_FAILURES):  # work that readers are spared; the ingest stands without it
        snapshot = Snapshot(change.folder, after)
        snapshot.glance()
        if after.rows >= WORTH_KEEPING and (index := episode_index(snapshot, rows)):
            index.prepare(change.staged)
