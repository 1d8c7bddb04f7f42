"""The options that choose what is printed, and printing it as a page, as JSON or as CSV."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from rlpe_offline.cli import streams
from rlpe_offline.errors import UsageError
from rlpe_offline.options.parsers import flag, option, whole
from rlpe_offline.report.words import visible

if TYPE_CHECKING:
    import polars as pl


JSON = option("Print strict JSON.", flag, default=False)
CSV = option("Print the whole table as CSV.", flag, default=False)
TOP = option("How many rows to show (default 10; all of them in CSV and JSON).", whole(0), "N")
USUAL_ROWS = 10
GATE_FAILED = 3


def check_form(json: bool, csv: bool) -> None:
    if json and csv:
        raise UsageError("Give --json or --csv, not both.")


def rows_shown(top: int | None) -> int:
    return USUAL_ROWS if top is None else top


def first(table: pl.DataFrame, top: int | None) -> pl.DataFrame:
    return table if top is None else table.head(min(top, table.height))


def print_page(draw: Callable[..., None], *subject: Any) -> None:
    from rlpe_offline.report.terminal.page import Page

    page = Page(sys.stdout)
    draw(page, *subject)
    streams.write(page.text())


def print_json(record: Mapping[str, Any], **tables: pl.DataFrame) -> None:
    from rlpe_offline.model.saving import strict_json

    streams.write(strict_json({**record, **{name: rows.to_dicts() for name, rows in tables.items()}}) + "\n")


def print_csv(table: pl.DataFrame) -> None:
    """In UTF-8 whatever the locale, since it is data. Only a terminal gets control codes written out."""
    import polars as pl

    from rlpe_offline.spreadsheet import safe_csv

    text = safe_csv(table.with_columns(pl.col(pl.List(pl.String)).list.join(" ")))
    if sys.stdout.isatty():
        streams.write("\n".join(map(visible, text.split("\n"))))
    else:
        streams.write(text, "utf-8")


def print_list(name: str, table: pl.DataFrame, draw: Callable[..., None], json: bool, csv: bool) -> None:
    check_form(json, csv)
    if json:
        print_json({}, **{name: table})
    elif csv:
        print_csv(table)
    else:
        print_page(draw, table)


def tell_caveats(summary: Mapping[str, Any], *, with_assumptions: bool) -> None:
    """A bare table has no place for what was assumed, so that goes to stderr with the notes."""
    for assumption in summary.get("assumptions", ()) if with_assumptions else ():
        streams.tell(f"Assumed: {assumption}")
    streams.tell_notes(summary.get("notes", ()))
