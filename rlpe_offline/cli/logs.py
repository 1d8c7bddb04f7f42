"""The commands that look at logs and keep them: inspect, formats, samples, ingest, sources and remove."""

from typing import Annotated, Any

import typer

import rlpe_offline as rlpe
from rlpe_offline.cli import output
from rlpe_offline.cli.commands import Logs, command, keeping_bad_rows
from rlpe_offline.cli.output import CSV, JSON
from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import GROUPS, LOG_GROUPS
from rlpe_offline.options.parsers import flag, option, whole
from rlpe_offline.report.words import count, visible

STEPS = option("How many steps to show.", whole(0), "N", 10)
STEPS_AS_CSV = option("Print the first steps as CSV.", flag, default=False)


@command("Logs", GROUPS)
def inspect(
    log: Logs = None, *, json: bool = JSON, csv: bool = STEPS_AS_CSV, top: int = STEPS, **options: Any
) -> None:
    """How a log will be understood, and the command to go on with.

    It looks at the first rows only. What would stop `rlpe evaluate` is listed, and is no error here.
    """
    from rlpe_offline.report.terminal.analyses import draw_inspection

    seen = rlpe.inspect(log, **options)
    if json:
        output.print_json(seen.summary, columns=seen.columns, steps=output.first(seen.steps, top))
    elif csv:
        output.print_csv(output.first(seen.steps, top))
        output.tell_notes(seen.summary["problems"])
    else:
        output.print_page(draw_inspection, seen, top)
    output.tell_caveats(seen.summary, csv=csv)


@command("Logs")
def formats(*, json: bool = JSON, csv: bool = CSV) -> None:
    """The formats that can be read, with their -O options."""
    from rlpe_offline.report.terminal.lists import draw_formats

    output.print_list("formats", rlpe.formats(), draw_formats, json, csv)


@command("Logs")
def samples(*, json: bool = JSON, csv: bool = CSV) -> None:
    """The bundled logs, each usable as sample:NAME."""
    from rlpe_offline.report.terminal.lists import draw_samples

    output.print_list("samples", rlpe.samples(), draw_samples, json, csv)


Store = Annotated[str, typer.Argument(metavar="STORE", help="A folder that `rlpe ingest` wrote.")]
TO = option("The store's folder, which is made if it is new. Required.", str, "STORE")
ADD = option("Keep a file that has changed under a known name beside the old one.", flag, default=False)
REPLACE = option("Put such a file in the old one's place.", flag, default=False)


@command("Stores", LOG_GROUPS)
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

    with keeping_bad_rows(options) as options:
        outcomes = rlpe.ingest(log, to, add=add, replace=replace, **options)
        output.print_list("sources", outcomes, draw_ingested, json, csv)


@command("Stores")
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


@command("Stores")
def remove(
    store: Store,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="Its name, as `rlpe sources` lists it.")],
) -> None:
    """Delete one source's rows from a store."""
    gone = rlpe.remove_source(store, source).row(0, named=True)
    output.write(visible(f"Removed {gone['source']}: {count(gone['rows'], 'row')}") + "\n")
