"""Looking before evaluating: inspect, formats and samples."""

from typing import Any

import rlpe_offline as rlpe
from rlpe_offline.cli import output, streams
from rlpe_offline.cli.commands import ALL_OPTIONS, Logs, command
from rlpe_offline.cli.output import CSV, JSON
from rlpe_offline.options.parsers import flag, option, whole

HEADING = "Logs"

STEPS = option("How many steps to show.", whole(0), "N", 10)
STEPS_AS_CSV = option("Print the first steps as CSV.", flag, default=False)


@command(HEADING, ALL_OPTIONS)
def inspect(
    log: Logs = None, *, json: bool = JSON, csv: bool = STEPS_AS_CSV, top: int = STEPS, **options: Any
) -> None:
    """How a log will be understood, and the command to go on with.

    It looks at the first rows only. What would stop `rlpe evaluate` is listed, and is no error here.
    """
    from rlpe_offline.report.terminal.analyses import draw_inspection

    output.check_form(json, csv)
    seen = rlpe.inspect(log, **options)
    if json:
        output.print_json(seen.summary, columns=seen.columns, steps=output.first(seen.steps, top))
    elif csv:
        output.print_csv(output.first(seen.steps, top))
        streams.tell_notes(seen.summary["problems"])
    else:
        output.print_page(draw_inspection, seen, top)
    output.tell_caveats(seen.summary, with_assumptions=csv)


@command(HEADING)
def formats(*, json: bool = JSON, csv: bool = CSV) -> None:
    """The formats that can be read, with their -O options."""
    from rlpe_offline.report.terminal.lists import draw_formats

    output.print_list("formats", rlpe.formats(), draw_formats, json, csv)


@command(HEADING)
def samples(*, json: bool = JSON, csv: bool = CSV) -> None:
    """The bundled logs, each usable as sample:NAME."""
    from rlpe_offline.report.terminal.lists import draw_samples

    output.print_list("samples", rlpe.samples(), draw_samples, json, csv)
