"""The main job: evaluate, coverage and solve."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

import rlpe_offline as rlpe
from rlpe_offline.cli import output
from rlpe_offline.cli.commands import Logs, command, keeping_bad_rows
from rlpe_offline.cli.output import CSV, GATE_FAILED, JSON, TOP
from rlpe_offline.options.groups import GROUPS, ModelOptions
from rlpe_offline.options.parsers import flag, one_of, option, path
from rlpe_offline.report.terminal.orders import PAIR_ORDERS, STATE_ORDERS, in_order

if TYPE_CHECKING:
    from rlpe_offline import Result

OUT = option("Also save the tables and summary.json in this folder.", path, "DIR")
SORT_STATES = option(
    "Which states come first (default visits).", one_of(*STATE_ORDERS), "|".join(STATE_ORDERS)
)
SORT_PAIRS = option("Which pairs come first (default doubt).", one_of(*PAIR_ORDERS), "|".join(PAIR_ORDERS))
GATE = option("Exit with 3 if a state or pair is starved or unseen.", flag, default=False)


@command("Values", GROUPS)
def evaluate(
    log: Logs = None,
    *,
    out: str | None = OUT,
    json: bool = JSON,
    csv: bool = CSV,
    top: int | None = TOP,
    sort: str | None = SORT_STATES,
    **options: Any,
) -> None:
    """What each state is worth, with intervals and sample counts."""
    _check_destination(out)
    with keeping_bad_rows(options) as options:
        _finish(rlpe.evaluate(log, **options), out, json, csv, top, sort)


@command("Values", GROUPS)
def coverage(
    log: Logs = None,
    *,
    fail_on_starved: bool = GATE,
    json: bool = JSON,
    csv: bool = CSV,
    top: int | None = TOP,
    sort: str | None = SORT_PAIRS,
    **options: Any,
) -> int:
    """Where the log is too thin, and what to log next."""
    from rlpe_offline.report.terminal.values import draw_coverage, shortfall

    with keeping_bad_rows(options) as options:
        result = rlpe.evaluate(log, **options)
        if json or csv:
            pairs = output.first(in_order(result.coverage, PAIR_ORDERS[sort or "doubt"]), top)
            output.print_json(result.summary, coverage=pairs) if json else output.print_csv(pairs)
        else:
            output.print_page(draw_coverage, result, output.rows_shown(top), sort or "doubt")
        output.tell_caveats(result.summary, csv=csv)
    if fail_on_starved and (lacking := shortfall(result.summary)):
        output.tell(f"Failed --fail-on-starved: {lacking}.")
        return GATE_FAILED
    return 0


@command("Values", [ModelOptions])
def solve(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A folder that `rlpe evaluate --out` wrote.")],
    *,
    out: str | None = OUT,
    json: bool = JSON,
    csv: bool = CSV,
    top: int | None = TOP,
    sort: str | None = SORT_STATES,
    **options: Any,
) -> None:
    """Values from saved tables, for another discount or policy.

    Options that are not given stay as they were when the tables were saved.
    """
    _check_destination(out)
    _finish(rlpe.solve(folder, **options), out, json, csv, top, sort)


def _check_destination(out: str | None) -> None:
    if out is not None:
        from rlpe_offline.store.result_folder import check_destination

        check_destination(out)


def _finish(
    result: Result, out: str | None, json: bool, csv: bool, top: int | None, sort: str | None
) -> None:
    if out is not None:
        result.save(out)
    if json or csv:
        tables = {}
        if csv or sort or top is not None:
            order = STATE_ORDERS[sort or ("state" if top is None else "visits")]
            tables["values"] = output.first(in_order(result.values, order), top)
        output.print_json(result.summary, **tables) if json else output.print_csv(tables["values"])
    else:
        from rlpe_offline.report.terminal.values import draw_result

        output.print_page(draw_result, result, output.rows_shown(top), sort or "visits")
    output.tell_caveats(result.summary, csv=csv)
    if out is not None:
        output.tell(f"Saved the tables in {out}")
