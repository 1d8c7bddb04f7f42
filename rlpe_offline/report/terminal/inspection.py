"""How a log will be understood."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from rlpe_offline.analysis.inspect import Inspection
from rlpe_offline.report.terminal.account import draw_understanding, mapping_in_words, sources_in_words
from rlpe_offline.report.terminal.columns import counts, labels, some_of
from rlpe_offline.report.terminal.page import Column, Page
from rlpe_offline.report.words import count, label, number

_MOST_COLUMNS = 50
_FROM_THE_START, _FROM_THE_END = 3, 2
_CHOOSERS = {"option": "", "format": " (format)", "name": " (guessed)"}


def draw_inspection(page: Page, seen: Inspection, top: int) -> None:
    summary = seen.summary
    rows = count(summary["rows_seen"], "row")
    extent = f"all {rows}" if summary["whole"] else f"only the first {rows}, so later rows may differ"
    page.fact("Read", f"{sources_in_words(summary['sources'])}: {extent}")
    _draw_columns(page, seen.columns)
    if top and seen.steps.height:
        page.heading("The first steps, as they will be understood")
        _draw_steps(page, _both_ends(seen.steps, top))
    page.gap()
    is_computed = {name for names in summary["mapping"].values() for name in names} - {
        *seen.columns["column"]
    }
    page.fact("Roles", mapping_in_words(summary["mapping"]) if is_computed else "")
    if not summary["whole"] and "rows" in summary:
        page.fact(
            "Scope", "These counts are of the first episodes. One that goes on later looks shorter here."
        )
    draw_understanding(page, summary)
    _draw_way_on(page, summary)


def _draw_columns(page: Page, columns: pl.DataFrame) -> None:
    """Where there are too many, each role's first and last column lead, and its others come last."""
    shown = columns
    if columns.height > _MOST_COLUMNS:
        role = pl.col("role")
        rank = (
            pl.when(role.is_null()).then(1).when(role.is_first_distinct() | role.is_last_distinct()).then(0)
        )
        shown = columns.sort(rank, nulls_last=True, maintain_order=True).head(_MOST_COLUMNS)
    page.heading(some_of(shown, columns.height, "column"))
    roles = [
        (role or "") + ("" if role in (None, name) else _CHOOSERS[by])
        for name, role, by in shown.select("column", "role", "chosen_by").rows()
    ]
    page.table(
        labels(shown["column"]),
        Column("role", roles, "word"),
        Column("type", shown["type"].to_list(), "word"),
        counts(shown["distinct"]),
        counts(shown["empty"]) if (shown["empty"] > 0).any() else None,
        Column("first values", shown["examples"].to_list(), "prose"),
    )


def _both_ends(steps: pl.DataFrame, top: int) -> pl.DataFrame:
    """Long episodes lose their middle, so that endings are seen."""
    step = pl.col("step")
    length = step.count().over((step == 1).cum_sum())
    kept = steps.filter((step <= _FROM_THE_START) | (step > length - _FROM_THE_END))
    return (kept if kept.height >= top else steps).head(min(top, steps.height))


def _draw_steps(page: Page, steps: pl.DataFrame) -> None:
    page.table(
        labels(steps["episode"]),
        counts(steps["step"]),
        labels(steps["state"]),
        labels(steps["action"]) if steps["action"].count() else None,
        Column("reward", [number(reward) for reward in steps["reward"]]),
        Column(
            "next state",
            ["" if state is None else label(state, 200) for state in steps["next_state"]],
            "label",
        ),
        Column("then", steps["then"].replace("goes on", "").to_list(), "word"),
        skips=(steps["step"].diff() > 1).arg_true().to_list(),
    )


def _draw_way_on(page: Page, summary: Mapping[str, Any]) -> None:
    problems = summary["problems"]
    if problems:
        page.heading("To settle before evaluating" + ", going by these rows" * (not summary["whole"]))
        for problem in problems:
            page.say(problem, margin=2)
    if summary["command"]:
        page.heading("Once that is settled, build on" if problems else "Go on with")
        page.verbatim(f"  {summary['command']}")
    if summary["command"] and not problems:
        page.heading("Or save this here as rlpe.toml, for `rlpe evaluate --config rlpe.toml`")
        for line in summary["config"].rstrip("\n").split("\n"):
            page.verbatim(f"  {line}")
