"""Keeping logs in a store."""

import os
from dataclasses import astuple
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from rlpe_offline.api.logs import Source, logs_named
from rlpe_offline.errors import UsageError
from rlpe_offline.options.config import with_config
from rlpe_offline.options.groups import LogOptions, ModelOptions, refuse_unknown
from rlpe_offline.options.keywords import (
    File,
    LogKeywords,
    takes,
)
from rlpe_offline.sources.secrets import masked, scheme_of
from rlpe_offline.sources.tables import is_path, sample_options
from rlpe_offline.store.ingest import add_logs, delete_source
from rlpe_offline.store.manifest import StoredSource
from rlpe_offline.store.snapshot import Snapshot, open_snapshot, read_consistently

_OUTCOMES = pl.Schema({"source": str, "outcome": str, "stored_as": str, "rows": int, "new_rows": int})
_SOURCES = pl.Schema({"source": str, "rows": int, "bytes": int, "parts": int, "ingested": str})


@takes(LogKeywords)
def ingest(
    log: Source | None = None,
    to: File | None = None,
    *,
    add: bool = False,
    replace: bool = False,
    **options: Unpack[LogKeywords],
) -> pl.DataFrame:
    """Add files or frames to a store, all of them or none. The store remembers the log options.

    The result has a row for each source. Its `outcome` is added, grown, replaced, unchanged or empty.

    log: Whatever `load` takes, but for a `Log`.
    to: The store's folder, which is made if it is new.
    add: Keep a file that has changed under a known name beside the old one.
    replace: Put such a file in the old one's place.
    """
    refuse_unknown(options, ["config", *LogOptions().names()])
    if add and replace:
        raise UsageError("Pass --add or --replace, not both.")
    given = with_config(options)
    logs = logs_named(log, given.pop("log", None))
    given = sample_options(logs) | {name: given[name] for name in given if name not in ModelOptions.names()}
    outcomes = add_logs(logs, _folder(to), given, add=add, replacing=replace)
    return pl.DataFrame(list(map(astuple, outcomes)), _OUTCOMES, orient="row")


def store_sources(store: File) -> pl.DataFrame:
    """List the sources in the folder `store`, in the order in which they are read.

    Every part is compared with its checksum, and `problem` names one that is damaged.
    """

    def listed(snapshot: Snapshot) -> pl.DataFrame:
        problems = pl.Series("problem", snapshot.problems(), pl.String)
        return _listed(*snapshot.manifest.sources).with_columns(problems)

    return read_consistently(open_snapshot(_folder(store)), listed)


def remove_source(store: File, name: File) -> pl.DataFrame:
    """Delete a source from `store`, by the `name` that `store_sources` lists, and return its row there."""
    return _listed(delete_source(_folder(store), masked(os.fspath(name))))


def _listed(*entries: StoredSource) -> pl.DataFrame:
    rows = [(e.name, e.rows, sum(p.bytes for p in e.parts), len(e.parts), e.ingested) for e in entries]
    return pl.DataFrame(rows, _SOURCES, orient="row")


def _folder(store: Any) -> Path:
    if not (is_path(store) and os.fspath(store)):
        raise UsageError("Name the store's folder, as in `rlpe ingest LOG --to STORE`.")
    if scheme_of(os.fspath(store)):
        raise UsageError(f"A store is written in a folder of this machine, not at {masked(str(store))}.")
    return Path(store).expanduser()
