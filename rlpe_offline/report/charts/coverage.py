"""How often each main state, and each action in it, was logged."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import altair as alt
import polars as pl

from rlpe_offline.report import words
from rlpe_offline.report.charts import cells, intervals, parts
from rlpe_offline.report.charts.parts import AMBER, BLUE, MUTED, TIP, Row, chart_of
from rlpe_offline.report.states import busiest_with, plain_values

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation

_MOST_ACTIONS = 10
_TITLE = "How much was logged"


def coverage_chart(result: Evaluation, top: int) -> alt.LayerChart:
    acting = plain_values(result).filter(pl.col("status") != "terminal")
    lacking = result.coverage.filter(pl.col("needed") > 0)["state"].head(100 * top)
    wanting = acting.join(
        lacking.unique(maintain_order=True).head(top // 2).to_frame(), on="state", how="semi"
    )
    states = busiest_with(wanting, acting, top)
    left_out = f"Shown are {top:,} of {acting.height:,} states: the most visited"
    left_out += ", and those that most need more steps." if wanting.height else "."
    left_out *= acting.height > top
    if result.summary["actions"] and states["n"].sum():
        return _by_action(result, states["state"], left_out)
    return _by_state(
        states.sort("n", descending=True, maintain_order=True), result.options.min_count, left_out
    )


def _by_state(states: pl.DataFrame, min_count: int, left_out: str) -> alt.LayerChart:
    rows = [
        {
            "row": position,
            "name": words.label(state["state"]),
            "figure": words.count(state["n"]),
            "note": "" if state["status"] == "ok" else state["status"],
            "n": state["n"],
            "colour": AMBER if state["status"] == "starved" else BLUE,
            "tip": parts.state_tip(state),
        }
        for position, state in enumerate(states.iter_rows(named=True))
    ]
    most = max([min_count, 1, *states["n"]])
    ticks = [0, *(10**power for power in range(1, int(math.log10(most)) + 1))]
    axis = alt.Axis(title="Steps logged (log scale)", values=ticks, format=",d", labelOverlap=True)
    steps = alt.X("n:Q", scale=alt.Scale(type="symlog", domain=[0, most * 1.1], nice=False), axis=axis)
    layers = [
        *intervals.margins(rows),
        chart_of(rows)
        .mark_bar(height=12, tooltip=TIP)
        .encode(steps, intervals.ROW, **parts.as_given(fill="colour")),
        chart_of([{"n": min_count}]).mark_rule(color=parts.INK, strokeDash=parts.DASHES).encode(steps),
    ]
    key = [
        f"A state that falls short of the dashed line, at {words.count(min_count, 'step')}, is starved.",
        left_out,
    ]
    return parts.finished(layers, _TITLE, key, **intervals.size(rows, 22))


def _by_action(result: Evaluation, states: pl.Series, left_out: str) -> alt.LayerChart:
    pairs = result.coverage.join(states.to_frame().with_row_index("row"), on="state")
    every = pairs.group_by("action").agg(pl.col("traffic", "n").sum())
    chosen = every.sort(pl.col("traffic").round(9), "n", "action", descending=[True, True, False])
    actions = chosen.head(_MOST_ACTIONS).select("action").sort("action", nulls_last=True)
    pairs = pairs.join(actions.with_row_index("column"), on="action", nulls_equal=True).sort("row", "column")
    cell = (max(64, 8 * len(words.count(max(pairs["n"], default=0))) + 24), 28)
    rows = [
        _cell(pair) | cells.placed(pair["row"], pair["column"], cell) for pair in pairs.iter_rows(named=True)
    ]
    base = chart_of(rows)
    most = max([1, 4 * result.options.min_count, *pairs["n"]])
    shades = alt.Scale(type="sqrt", domain=[0, most], range=["#ffffff", "#7fb2e8"], interpolate="rgb")
    every_cell = [
        cells.placed(row, column, cell) for row in range(len(states)) for column in range(len(actions))
    ]
    layers = [
        chart_of(every_cell).mark_rect(fill="#f6f7f9").encode(**cells.FRAME),
        base.mark_rect(tooltip=TIP).encode(fill=alt.Fill("n:Q", scale=shades, legend=None), **cells.FRAME),
        base.mark_rect(**parts.OUTLINED).encode(**cells.FRAME),
        cells.warning_signs(base, 10, 40),
        base.mark_text(tooltip=TIP).encode(**parts.as_given(x="x", y="y", text="figure", color="ink")),
        *cells.headers(
            [*map(words.label, states)], [words.label(name, 24) for name in actions["action"]], cell
        ),
    ]
    least = words.count(result.options.min_count, "step")
    key = [
        "Steps logged for each state (rows) and action (columns). An empty cell was never tried.",
        f"A dashed cell with a triangle is starved, with under {least}." * ("starved" in pairs["status"]),
        "'none' marks an action that the policy takes and the log lacks." * ("unseen" in pairs["status"]),
        left_out,
        f"Shown are {_MOST_ACTIONS} of their {every.height:,} actions." * (every.height > _MOST_ACTIONS),
    ]
    return parts.finished(layers, _TITLE, key, width=cell[0] * actions.height, height=cell[1] * len(states))


def _cell(pair: Row) -> Row:
    return {
        "n": pair["n"],
        "figure": words.count(pair["n"]) if pair["n"] else "none",
        "ink": parts.INK if pair["n"] else MUTED,
        "starved": pair["status"] == "starved",
        "tip": {
            "State": words.label(pair["state"], 120),
            "Action": words.label(pair["action"], 120),
            "Steps logged": words.count(pair["n"]),
            "Chance under the policy": words.percent(pair["probability"]),
            "Value of the action": words.number(pair["q"]),
            "Status": pair["status"],
        },
        **parts.outline(pair["status"]),
    }
