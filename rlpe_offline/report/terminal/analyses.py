"""What check, compare, explain and inspect print: the findings in words, and the tables behind them."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from rlpe_offline.analysis.inspect import Inspection
from rlpe_offline.analysis.records import Analysis, Check, Comparison, Explanation
from rlpe_offline.analysis.what_if import END
from rlpe_offline.report.states import with_readable_states
from rlpe_offline.report.terminal.account import (
    draw_size,
    draw_understanding,
    mapping_in_words,
    sources_in_words,
)
from rlpe_offline.report.terminal.page import (
    Column,
    Page,
    counts,
    estimates,
    labels,
    marks,
    numbers,
    shares,
    some_of,
    statuses,
)
from rlpe_offline.report.words import count, label, number

_ALL = 1_000  # rows of a table that is short, and makes sense only whole

_MOST_COLUMNS = 50
_FROM_THE_START, _FROM_THE_END = 3, 2
_CHOOSERS = {"option": "", "format": " (format)", "name": " (guessed)"}


def _draw_findings(page: Page, analysis: Analysis, title: str) -> None:
    draw_size(page, analysis.result.summary)
    draw_understanding(page, analysis.result.summary)
    page.heading(title)
    for finding in analysis.findings:
        page.fact("-", finding, margin=2)


def _first(page: Page, analysis: Analysis, table: pl.DataFrame, top: int, title: str) -> pl.DataFrame:
    """The rows to show, under their heading if there are any."""
    shown = table.head(min(top, table.height))
    if shown.height:
        page.heading(title + f" ({some_of(shown, table.height, 'row')})" * (shown.height < table.height))
    return with_readable_states(analysis.result, shown)


def draw_check(page: Page, check: Check, top: int) -> None:
    _draw_findings(page, check, f"Verdict: {check.verdict}")
    confidence = check.result.summary["confidence"]
    if len(
        rows := _first(page, check, check.monte_carlo, top, "The values against what episodes really earned")
    ):
        error = rows["standard_error"]
        page.table(
            labels(rows["state"]),
            numbers(rows["value_model"], "model", error) if check.result.corrected.applied else None,
            numbers(rows["value"], "value", error),
            numbers(rows["monte_carlo"], "earned", error),
            numbers(error, "error", error),
            numbers(rows["gap"], "gap", error),
            counts(rows["episodes"]),
            marks(rows["clear"], "!"),
        )
        page.legend(
            "model: before the correction." * check.result.corrected.applied,
            "error: the standard error.",
            "!: a gap beyond chance." * rows["clear"].any(),
        )
    if len(
        rows := _first(
            page, check, check.markov.filter("fails"), top, "States where the previous state matters"
        )
    ):
        chances = Column("p", [f"{p:.2g}" if p >= 1e-4 else "<0.0001" for p in rows["p"]])
        page.table(
            labels(rows["state"]), counts(rows["steps"]), numbers(rows["information"], "bits"), chances
        )
        page.legend("bits: what the previous state tells about what follows.")
    if len(
        rows := _first(
            page, check, check.off_policy, top and _ALL, "The other policy's start value, by several methods"
        )
    ):
        effective = counts(rows["effective_episodes"], "effective episodes")
        page.table(labels(rows["method"]), *estimates(rows, "start_value", confidence), effective)
    if len(
        rows := _first(page, check, check.learning_curve, top and _ALL, "The start value as the log grows")
    ):
        size = counts(rows["episodes"] if rows["episodes"].count() else rows["steps"])
        page.table(shares(rows["share"], "log"), size, *estimates(rows, "start_value", confidence))


def draw_comparison(page: Page, comparison: Comparison, top: int) -> None:
    confidence = comparison.result.summary["confidence"]
    of_segments = comparison.compared == "segments"
    noun = {"policies": "policy", "segments": "segment", "scenarios": "scenario"}[comparison.compared]
    _draw_findings(page, comparison, f"{comparison.compared.title()} compared")
    if len(rows := _first(page, comparison, comparison.sides, top, "Start values")):
        sizes = [counts(rows["episodes"]), counts(rows["steps"])] * of_segments
        page.table(labels(rows["name"], noun), *estimates(rows, "start_value", confidence), *sizes)
    if len(rows := _first(page, comparison, comparison.differences, top, "Differences at the start")):
        page.table(
            labels(rows["name"], noun),
            labels(rows["baseline"], "minus"),
            *estimates(rows, "difference", confidence),
            marks(rows["clear"], "clear"),
        )
    title = f"Differences from {label(comparison.baseline)} by state"
    if len(rows := _first(page, comparison, comparison.state_differences, top, title)):
        page.table(
            labels(rows["state"]),
            labels(rows["name"], noun),
            *estimates(rows, "difference", confidence),
            marks(rows["clear"], "clear"),
        )
    if top and comparison.differences["clear"].append(rows["clear"]).any():
        page.legend("clear: the interval leaves out 0.")


def draw_explanation(page: Page, why: Explanation, top: int) -> None:
    subject = "the start value" if why.of is None else f"the value of {label(why.of)}"
    _draw_findings(page, why, f"Where {subject} comes from")
    if why.actions["action"].count() and len(rows := _first(page, why, why.actions, top, "Its actions")):
        page.table(
            labels(rows["action"]),
            shares(rows["probability"], "taken"),
            counts(rows["n"]),
            statuses(rows["status"]),
            numbers(rows["q"], "value"),
            numbers(rows["advantage"]),
        )
    if len(rows := _first(page, why, why.successors, top, "What comes next")):
        page.table(
            Column("next state", list(map(_successor, rows["next_state"], rows["kind"])), "label"),
            shares(rows["probability"], "chance"),
            numbers(rows["reward"]),
            numbers(rows["next_value"], "its value"),
            numbers(rows["contribution"], "adds"),
        )
        page.legend(
            "adds: chance x (reward + its discounted value). These sum to the value.",
            "(smoothing): what borrowing from other states changes." * ("smoothing" in rows["kind"]),
        )
    if len(rows := _first(page, why, why.states, top, "The states that it passes through")):
        page.table(
            labels(rows["state"]),
            numbers(rows["visits"]),
            numbers(rows["value"]),
            shares(rows["reach"]),
            shares(rows["logged_reach"], "logged") if rows["logged_reach"].count() else None,
            numbers(rows["loss"]),
            shares(rows["removal_effect"], "removal effect"),
        )
        page.legend(
            "visits: expected per episode. reach: the chance of getting there.",
            "logged: how many episodes did." * bool(rows["logged_reach"].count()),
            "loss, removal effect: what the start would lose if episodes stopped there.",
        )
    _draw_what_lies_ahead(page, why, top)


def _successor(state: object, kind: str) -> str:
    remark = {"step": "", "end": "(the end)", "cut": "(not logged)"}.get(kind, f"({kind})")
    return remark if state is None else f"{label(state, 200)} {remark}".rstrip()


def _draw_what_lies_ahead(page: Page, why: Explanation, top: int) -> None:
    if len(rows := _first(page, why, why.levers, top, "Moves that are worth making more likely")):
        page.table(
            labels(rows["state"], "from"),
            Column(
                "to", [END if state is None else label(state, 200) for state in rows["next_state"]], "label"
            ),
            shares(rows["probability"], "chance"),
            numbers(rows["gain"]),
        )
        page.legend("gain: if the chance rose by a tenth, and all else stayed as logged.")
    if len(rows := _first(page, why, why.endings, top, "How it ends")):
        page.table(
            Column("ending", list(map(_ending, rows["state"], rows["how"])), "label"),
            shares(rows["probability"], "chance"),
            shares(rows["logged"]) if rows["logged"].count() else None,
        )
    if len(rows := _first(page, why, why.depends_on, top, "Starved and unseen states that it depends on")):
        page.table(
            labels(rows["state"]),
            counts(rows["n"]),
            statuses(rows["status"]),
            numbers(rows["visits"]),
            shares(rows["variance_share"], "share of variance") if rows["variance_share"].count() else None,
        )


def _ending(state: object, how: str) -> str:
    return how if state is None else f"{'after' if how == 'leaving' else how} {label(state, 200)}"


def draw_inspection(page: Page, seen: Inspection, top: int) -> None:
    summary = seen.summary
    rows = count(summary["rows_seen"], "row")
    extent = f"all {rows}" if summary["whole"] else f"only the first {rows}, so later rows may differ"
    page.fact("Read", f"{sources_in_words(summary['sources'])}: {extent}")
    _draw_columns(page, seen.columns)
    if top and seen.steps.height:
        page.heading("The first steps, as they will be understood")
        _draw_steps(page, steps := _both_ends(seen.steps, top))
        # The table has no room for the ranges of two states.
        states = steps["state"].cast(pl.String).unique(maintain_order=True)
        page.legend(*(f"{state} is {seen.ranges[state]}." for state in states if state in seen.ranges))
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
