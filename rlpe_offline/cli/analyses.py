"""Looking deeper: check, compare, explain and report."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import rlpe_offline as rlpe
from rlpe_offline.cli import output
from rlpe_offline.cli.commands import Logs, command, keeping_bad_rows
from rlpe_offline.cli.output import GATE_FAILED, JSON
from rlpe_offline.errors import UsageError
from rlpe_offline.options.groups import EVERY, GROUPS, STEPS
from rlpe_offline.options.parsers import flag, one_of, option, path, whole

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Analysis


def _table_option(*names: str) -> Any:
    return option(f"The table that --csv prints: {', '.join(names)}.", one_of(*names), "NAME")


CSV = option("Print one whole table as CSV: the main one, or that of --table.", flag, default=False)
TOP = option("How many rows of each table to show (default 10; 20 in JSON, all in CSV).", whole(0), "N")
CHECK_TABLE = _table_option("monte_carlo", "markov", "history", "drift", "learning_curve", "off_policy")
COMPARE_TABLE = _table_option("differences", "sides", "state_differences")
EXPLAIN_TABLE = _table_option("successors", "states", "actions", "endings", "depends_on", "spread", "levers")
IMPROVE_TABLE = _table_option("changes", "policy")
NEW_POLICY = option("Write the new policy to this file, which --policy reads.", path, "FILE.csv")
FORECAST_TABLE = _table_option("states", "rewards")
GATE = option("Exit with 3 if there is reason to doubt the model.", flag, default=False)
POLICIES = option("'logged', 'uniform' or a policy's table. Repeat to compare.", list, "FILE", repeat=True)
BY = option("Compare the episodes by this column or expression.", str, "COLUMN")
WHAT_IF = option(
    "Scale a move's chance, as in 'A>B=+10%', or set it: 'A>B=0.4'. Repeatable.", list, "CHANGE", repeat=True
)
OF = option("The state to explain, in place of the start.", str, "STATE")
GROUP = option("Credit each row to this column or expression, such as its player.", str, "COLUMN")
ROWS = option("Also write each row with its figures to this new .csv or .parquet file.", path, "FILE")
PAGE = option("The page to write. Required.", path, "FILE.html")
DOT = option("Also write the transition graph for Graphviz.", path, "FILE")


@command("Analyses", GROUPS)
def check(
    log: Logs = None,
    *,
    fail_on_doubt: bool = GATE,
    json: bool = JSON,
    csv: bool = CSV,
    table: str | None = CHECK_TABLE,
    top: int | None = TOP,
    **options: Any,
) -> int:
    """Whether the model should be believed.

    It is held against what episodes really earned, and tested for memory of earlier states and for drift.
    """
    from rlpe_offline.report.terminal.analyses import draw_check

    with keeping_bad_rows(options) as options:
        found = rlpe.check(log, **options)
        _print(found, draw_check, json, csv and (table or "monte_carlo"), top)
    if fail_on_doubt and found.figures["verdict"] == "doubtful":
        output.tell("Failed --fail-on-doubt: there is reason to doubt the model.")
        return GATE_FAILED
    return 0


@command("Analyses", GROUPS)
def compare(
    log: Logs = None,
    *,
    policy: list[str] = POLICIES,
    by: str | None = BY,
    what_if: list[str] = WHAT_IF,
    json: bool = JSON,
    csv: bool = CSV,
    table: str | None = COMPARE_TABLE,
    top: int | None = TOP,
    **options: Any,
) -> None:
    """Policies, segments or a what-if side by side, with intervals."""
    from rlpe_offline.report.terminal.analyses import draw_comparison

    with keeping_bad_rows(options) as options:
        found = rlpe.compare(log, policy=list(policy), by=by, what_if=what_if, **options)
        _print(found, draw_comparison, json, csv and (table or "differences"), top)


@command("Analyses", GROUPS)
def explain(
    log: Logs = None,
    *,
    of: str | None = OF,
    json: bool = JSON,
    csv: bool = CSV,
    table: str | None = EXPLAIN_TABLE,
    top: int | None = TOP,
    **options: Any,
) -> None:
    """Where a state's value, or the start value, comes from."""
    from rlpe_offline.report.terminal.analyses import draw_explanation

    with keeping_bad_rows(options) as options:
        found = rlpe.explain(log, of=of, **options)
        main_table = "states" if of is None else "successors"
        _print(found, draw_explanation, json, csv and (table or main_table), top)


@command("Analyses", GROUPS, without=("policy",))
def improve(
    log: Logs = None,
    *,
    out: str | None = NEW_POLICY,
    json: bool = JSON,
    csv: bool = CSV,
    table: str | None = IMPROVE_TABLE,
    top: int | None = TOP,
    **options: Any,
) -> None:
    """What to do differently, and what that would gain.

    The gain is measured on episodes that had no part in choosing the changes.
    """
    from rlpe_offline.report.terminal.improvement import draw_improvement

    with keeping_bad_rows(options) as options:
        found = rlpe.improve(log, out=out, **options)
        _print(found, draw_improvement, json, csv and (table or "changes"), top)
        if csv:
            output.tell(found.findings[0])
        if out is not None:
            output.tell(f"Wrote {out}")


@command("Analyses", GROUPS)
def credit(
    log: Logs = None,
    *,
    by: str | None = GROUP,
    rows: str | None = ROWS,
    json: bool = JSON,
    csv: bool = output.CSV,
    top: int | None = TOP,
    **options: Any,
) -> None:
    """Who or what added the value.

    With --by, each group gets the value that its own steps added. Without it, the states share the credit.
    """
    from rlpe_offline.report.terminal.credit import draw_credit

    with keeping_bad_rows(options) as options:
        _print(rlpe.credit(log, by=by, rows=rows, **options), draw_credit, json, csv and "credits", top)
        if rows is not None:
            output.tell(f"Wrote {rows}")


@command("Analyses", GROUPS)
def forecast(
    log: Logs = None,
    *,
    steps: int = STEPS,
    every: str | None = EVERY,
    json: bool = JSON,
    csv: bool = CSV,
    table: str | None = FORECAST_TABLE,
    top: int | None = TOP,
    **options: Any,
) -> None:
    """Where the open episodes will be, and what they will earn.

    If none is open, or with --start, it follows one new episode.
    """
    from rlpe_offline.report.terminal.forecast import draw_forecast

    with keeping_bad_rows(options) as options:
        found = rlpe.forecast(log, steps, every, **options)
        _print(found, draw_forecast, json, csv and (table or "states"), top)


@command("Analyses", GROUPS)
def report(
    log: Logs = None,
    *,
    out: str | None = PAGE,
    dot: str | None = DOT,
    policy: list[str] = POLICIES,
    by: str | None = BY,
    **options: Any,
) -> None:
    """All of it on one web page that works offline."""
    if out is None:
        raise UsageError("Name the page to write, such as --out report.html.")
    with keeping_bad_rows(options) as options:
        rlpe.write_report(log, out, by=by, dot=dot, policy=list(policy), **options)
        output.tell(f"Wrote {out}" + f" and {dot}" * (dot is not None))


def _print(
    found: Analysis, draw: Callable[..., None], json: bool, csv_table: str | bool, top: int | None
) -> None:
    if json:
        tables = {} if top is None else {name: output.first(rows, top) for name, rows in found.tables.items()}
        output.print_json(found.summary, **tables)
    elif isinstance(csv_table, str):
        output.print_csv(output.first(found.tables[csv_table], top))
    else:
        output.print_page(draw, found, output.rows_shown(top))
    summary = found.result.summary
    if isinstance(found, rlpe.Forecast):  # it looks a fixed way ahead, so endless loops are no trouble
        loops = {finding["text"] for finding in summary.get("findings", ()) if finding["kind"] == "loops"}
        summary = summary | {"notes": [note for note in summary["notes"] if note not in loops]}
    output.tell_caveats(summary, csv=bool(csv_table))
