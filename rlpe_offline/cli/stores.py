"""Keeping logs in a store: ingest, sources and remove."""

from typing import Annotated, Any

import typer

import rlpe_offline as rlpe
from rlpe_offline.cli import output, streams
from rlpe_offline.cli.commands import LOG_OPTIONS, Logs, command, keeping_bad_rows
from rlpe_offline.cli.output import CSV, JSON
from rlpe_offline.errors import DataError
from rlpe_offline.options.parsers import flag, option
from rlpe_offline.report.words import count, visible

HEADING = "Stores"

Store = Annotated[str, typer.Argument(metavar="STORE", help="A folder that `rlpe ingest` wrote.")]
TO = option("The store's folder, which is made if it is new. Required.", str, "STORE")
ADD = option("Keep a file that has changed under a known name beside the old one.", flag, default=False)
REPLACE = option("Put such a file in the old one's place.", flag, default=False)


@command(HEADING, LOG_OPTIONS)
def ingest(
    log: Logs = None,
    *,
    to: str | None = TO,
    add: bool = ADD,
    replace: bool = REPLACE,
    json: bool = JSON,
    csv: bool = CSV,
    **options: Any,
) -> None:
    """Add logs to a Parquet store, all of them or none.

    The store keeps every column and remembers the options. Give it as LOG to any other command.
    """
    from rlpe_offline.report.terminal.lists import draw_ingested

    output.check_form(json, csv)
    with keeping_bad_rows(options) as options:
        outcomes = rlpe.ingest(log, to, add=add, replace=replace, **options)
        output.print_list("sources", outcomes, draw_ingested, json, csv)


@command(HEADING)
def sources(store: Store, *, json: bool = JSON, csv: bool = CSV) -> None:
    """List what a store holds, and verify every part."""
    from rlpe_offline.report.terminal.lists import draw_sources

    held = rlpe.store_sources(store)
    output.print_list("sources", held, draw_sources, json, csv)
    if len(problems := held["problem"].drop_nulls()):
        raise DataError(
            f"{store} has {count(len(problems), 'damaged source')}: {problems[0]}. Restore the store from a "
            "backup, or take the source out with `rlpe remove` and ingest it again."
        )


@command(HEADING)
def remove(
    store: Store,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="Its name, as `rlpe sources` lists it.")],
) -> None:
    """Delete one source's rows from a store."""
    gone = rlpe.remove_source(store, source).row(0, named=True)
    streams.write(visible(f"Removed {gone['source']}: {count(gone['rows'], 'row')}") + "\n")
