"""Charts with a row or a point for each estimate: values, coverage, checks and comparisons."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import altair as alt
import polars as pl

from rlpe_offline.model.intervals import critical_value
from rlpe_offline.report import words
from rlpe_offline.report.charts import marks
from rlpe_offline.report.charts.marks import AMBER, BLUE, MUTED, TIP, Row, chart_of
from rlpe_offline.report.states import busiest_with, plain_values, with_names

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Check, Comparison
    from rlpe_offline.model.result import Evaluation

_MOST_ACTIONS = 10
_COVERAGE_TITLE = "How much was logged"

_UNCLEAR = marks.FIRM | {"colour": MUTED, "fill": marks.PAPER}


def values_chart(result: Evaluation, top: int) -> alt.LayerChart:
    """The main states' values with their intervals."""
    summary = result.summary
    blank = (pl.col("status") == "unseen") | ((pl.col("status") == "terminal") & (pl.col("value") == 0))
    known = plain_values(result).filter(~blank)
    firm = known.filter(status="ok").sort("value", maintain_order=True)
    extremes = pl.concat([firm.head(top // 8), firm.tail(top // 8)]).unique("code")
    shown = busiest_with(extremes, known, top).sort(
        pl.col("value").fill_nan(None), descending=True, nulls_last=True, maintain_order=True
    )
    rows = [_state_row(position, state) for position, state in enumerate(_named(result, shown))]
    worthless = result.values.height - known.height - summary["unseen"]
    also = ", and the highest and lowest of the well-logged" * bool(extremes.height)
    key = [
        "A dot is the estimate, and n is the number of steps logged from the state.",
        f"A line is the {words.level(summary['confidence'])} interval: the longer, the less sure."
        * result.estimate.has_intervals,
        "A dotted line runs off the chart: the log cannot tell that value."
        * bool((shown["high"] - shown["low"]).is_infinite().any()),
        f"A hollow triangle marks a starved state, one with under {result.options.min_count:,} steps."
        * ("starved" in shown["status"]),
        f"Shown are {top:,} of {known.height:,} states: the most visited{also}." * (known.height > top),
        f"Not shown: {words.count(worthless, 'terminal state')}, with nothing more to earn."
        * bool(worthless),
        f"No value can be given for {words.count(summary['unseen'], 'unseen state')}."
        * bool(summary["unseen"]),
    ]
    layers = [*marks.row_labels(rows), *marks.interval_dots(rows, "Value")]
    return marks.titled_chart(layers, "What each state is worth", key, **marks.size_for(rows))


def _named(result: Evaluation, states: pl.DataFrame) -> list[Row]:
    """The rows, each with its `name` and a `short` one that no other has."""
    named = with_names(result, states)
    return named.with_columns(
        short=pl.Series(words.distinct_labels(named["name"]), dtype=pl.String)
    ).to_dicts()


def _state_row(position: int, state: marks.Row) -> marks.Row:
    return {
        "row": position,
        "name": state["short"],
        "figure": marks.value_text(state),
        "note": "terminal" if state["status"] == "terminal" else f"n = {words.count(state['n'])}",
        "tip": marks.state_tip(state),
        **{name: state[name] for name in ("value", "low", "high")},
        **(marks.THIN if state["status"] == "starved" else marks.FIRM),
    }


def coverage_chart(result: Evaluation, top: int) -> alt.LayerChart:
    """How often each main state, and each action in it, was logged."""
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
        return _steps_by_action(result, states["state"], left_out)
    states = states.sort("n", descending=True, maintain_order=True)
    return _steps_by_state(_named(result, states), result.options.min_count, left_out)


def _steps_by_state(states: list[Row], min_count: int, left_out: str) -> alt.LayerChart:
    rows = [
        {
            "row": position,
            "name": state["short"],
            "figure": words.count(state["n"]),
            "note": "" if state["status"] == "ok" else state["status"],
            "n": state["n"],
            "colour": AMBER if state["status"] == "starved" else BLUE,
            "tip": marks.state_tip(state),
        }
        for position, state in enumerate(states)
    ]
    most = max([min_count, 1, *(state["n"] for state in states)])
    ticks = [0, *(10**power for power in range(1, int(math.log10(most)) + 1))]
    axis = alt.Axis(title="Steps logged (log scale)", values=ticks, format=",d", labelOverlap=True)
    steps = alt.X("n:Q", scale=alt.Scale(type="symlog", domain=[0, most * 1.1], nice=False), axis=axis)
    layers = [
        *marks.row_labels(rows),
        chart_of(rows)
        .mark_bar(height=12, tooltip=TIP)
        .encode(steps, marks.ROW, **marks.as_given(fill="colour")),
        chart_of([{"n": min_count}]).mark_rule(color=marks.INK, strokeDash=marks.DASHES).encode(steps),
    ]
    key = [
        f"A state that falls short of the dashed line, at {words.count(min_count, 'step')}, is starved.",
        left_out,
    ]
    return marks.titled_chart(layers, _COVERAGE_TITLE, key, **marks.size_for(rows, 22))


def _steps_by_action(result: Evaluation, states: pl.Series, left_out: str) -> alt.LayerChart:
    pairs = result.coverage.join(states.to_frame().with_row_index("row"), on="state")
    every = pairs.group_by("action").agg(pl.col("traffic", "n").sum())
    chosen = every.sort(pl.col("traffic").round(9), "n", "action", descending=[True, True, False])
    actions = chosen.head(_MOST_ACTIONS).select("action").sort("action", nulls_last=True)
    pairs = pairs.join(actions.with_row_index("column"), on="action", nulls_equal=True).sort("row", "column")
    cell = (max(64, 8 * len(words.count(max(pairs["n"], default=0))) + 24), 28)
    rows = [
        _pair_cell(pair) | marks.cell_frame(pair["row"], pair["column"], cell)
        for pair in pairs.iter_rows(named=True)
    ]
    base = chart_of(rows)
    most = max([1, 4 * result.options.min_count, *pairs["n"]])
    shades = alt.Scale(type="sqrt", domain=[0, most], range=["#ffffff", "#7fb2e8"], interpolate="rgb")
    every_cell = [
        marks.cell_frame(row, column, cell) for row in range(len(states)) for column in range(len(actions))
    ]
    layers = [
        chart_of(every_cell).mark_rect(fill="#f6f7f9").encode(**marks.FRAME),
        base.mark_rect(tooltip=TIP).encode(fill=alt.Fill("n:Q", scale=shades, legend=None), **marks.FRAME),
        base.mark_rect(**marks.OUTLINED).encode(**marks.FRAME),
        marks.warning_signs(base, 10, 40),
        base.mark_text(tooltip=TIP).encode(**marks.as_given(x="x", y="y", text="figure", color="ink")),
        *marks.cell_headers(
            [state["short"] for state in _named(result, states.to_frame())],
            words.distinct_labels(actions["action"], 24),
            cell,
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
    return marks.titled_chart(
        layers, _COVERAGE_TITLE, key, width=cell[0] * actions.height, height=cell[1] * len(states)
    )


def _pair_cell(pair: Row) -> Row:
    return {
        "n": pair["n"],
        "figure": words.count(pair["n"]) if pair["n"] else "none",
        "ink": marks.INK if pair["n"] else MUTED,
        "starved": pair["status"] == "starved",
        "tip": {
            "State": words.label(pair["state"], 120),
            "Action": words.label(pair["action"], 120),
            "Steps logged": words.count(pair["n"]),
            "Chance under the policy": words.percent(pair["probability"]),
            "Value of the action": words.number(pair["q"]),
            "Status": pair["status"],
        },
        **marks.outline(pair["status"]),
    }


def monte_carlo_chart(check: Check, top: int) -> alt.LayerChart:
    """The values beside the logged returns."""
    options, table = check.result.options, check.monte_carlo
    models, logs = [], []
    for position, state in enumerate(_named(check.result, table.head(top))):
        mean, error = state["monte_carlo"], state["standard_error"]
        reach = critical_value(options.confidence, max(1, state["episodes"] - 1))
        low, high = (mean - reach * error, mean + reach * error) if error else (None, None)
        places = (
            words.decimals(mean, low, high) if error else max(0, words.decimals(mean or state["value"]) - 1)
        )
        tip = {
            "State": words.label(state["name"], 120),
            "Value": words.fixed(state["value"], places),
            "Monte Carlo": words.with_interval(mean, low, high),
            "Episodes": words.count(state["episodes"]),
        }
        row = {"row": position, "tip": tip, "low": None, "high": None}
        margins = {
            "name": state["short"],
            "figure": words.fixed(state["gap"], places),
            "note": "clear gap" * bool(state["clear"]),
        }
        models.append(row | margins | {"value": state["value"]} | marks.FIRM)
        logs.append(row | {"value": mean, "low": low, "high": high} | marks.SECOND)
    key = [
        "A blue dot is the value. A hollow square is the average of what episodes went on",
        f"to earn from that state (Monte Carlo), with its {words.level(options.confidence)} interval.",
        "What a cut or open episode would still have earned is estimated, so this is no plain average."
        * bool(table["cut"].sum()),
        "The figure is the square less the dot; a clear gap is more than chance explains.",
        "Both are for the logged policy." * (options.policy is not None),
        f"Shown are {top:,} of {table.height:,} states: the largest gaps, those with enough episodes first."
        * (table.height > top),
    ]
    layers = [
        *marks.row_labels(models),
        *marks.interval_dots(logs, "Value"),
        *marks.interval_dots(models, "Value"),
    ]
    return marks.titled_chart(layers, "The model against what really followed", key, **marks.size_for(logs))


def learning_chart(check: Check) -> alt.LayerChart:
    """The start value on growing parts of the log."""
    options, curve = check.result.options, check.learning_curve
    unit = "steps" if curve["episodes"].has_nulls() else "episodes"
    rows = [_curve_point(part, unit) for part in curve.iter_rows(named=True)]
    axis = alt.Axis(values=curve[unit].to_list(), format=",d", labelOverlap=True, labelFlush=False)
    size = alt.X("size:Q", scale=alt.Scale(type="log", nice=False, padding=16), axis=axis)
    base = marks.chart_of(rows).encode(size.title(f"{unit.title()} used (log scale)"))

    def height(field: str) -> alt.Y:
        return alt.Y(
            f"{field}:Q", scale=alt.Scale(zero=False), axis=alt.Axis(tickCount=5), title="Start value"
        )

    closed = base.transform_filter(marks.HAS_BOTH_ENDS)
    band = closed.mark_area(color=BLUE, opacity=0.14).encode(y=height("low"), y2="high:Q")
    layers = [
        *[band] * bool((curve["high"] - curve["low"]).is_finite().any()),
        base.mark_line(color=BLUE).encode(y=height("value")),
        base.mark_point(color=BLUE, filled=True, size=70, opacity=1, tooltip=TIP).encode(y=height("value")),
    ]
    key = [
        "The start value from ever larger parts of the log.",
        "If the line still moves, more data may move it further.",
        f"The band is the {words.level(options.confidence)} interval." * options.intervals,
    ]
    return marks.titled_chart(layers, "Has the answer settled?", key, width=marks.WIDTH, height=220)


def _curve_point(part: Row, unit: str) -> Row:
    value, low, high = part["start_value"], part["low"], part["high"]
    tip = {unit.title(): words.count(part[unit]), "Start value": words.with_interval(value, low, high)}
    return {"size": part[unit], "value": value, "low": low, "high": high, "tip": tip}


def sides_chart(comparison: Comparison) -> alt.LayerChart:
    """Each policy's or segment's start value."""
    options = comparison.result.options
    rows = [
        interval_row(position, words.label(side["name"]), "Start value", side["start_value"], side)
        | marks.FIRM
        for position, side in enumerate(comparison.sides.iter_rows(named=True))
    ]
    key = [
        f"The start value of each of the {comparison.compared}.",
        f"A line is the {words.level(options.confidence)} interval. Two lines may overlap though the "
        "difference is clear: see the differences." * options.intervals,
    ]
    layers = [*marks.row_labels(rows), *marks.interval_dots(rows, "Start value")]
    return marks.titled_chart(layers, "Side by side", key, **marks.size_for(rows, 30))


def differences_chart(comparison: Comparison, top: int) -> alt.LayerChart:
    """The differences between the start values, with their intervals."""
    table, rows = comparison.differences, []
    for position, pair in enumerate(table.head(top).iter_rows(named=True)):
        name = f"{words.label(pair['name'], 20)} − {words.label(pair['baseline'], 20)}"
        rows.append(
            interval_row(position, name, "Difference", pair["difference"], pair)
            | clarity_style(pair["clear"])
        )
    key = [
        "One start value less another.",
        "A difference is clear, and its dot filled, if its interval stays on one side of zero."
        * comparison.result.options.intervals,
        f"Shown are the first {top:,} of {table.height:,} pairs." * (table.height > top),
    ]
    zero = marks.chart_of([{"value": 0}]).mark_rule(color=marks.INK).encode(x="value:Q")
    layers = [*marks.row_labels(rows), *marks.interval_dots(rows, "Difference in start value"), zero]
    return marks.titled_chart(layers, "Which differences are clear?", key, **marks.size_for(rows, 30))


def clarity_style(clear: bool | None) -> Row:
    return {"note": "clear", **marks.FIRM} if clear else {"note": "unclear" * (clear is False), **_UNCLEAR}


def interval_row(position: int, name: str, title: str, value: float | None, span: Row) -> Row:
    low, high = span["low"], span["high"]
    return {
        **{"row": position, "name": name, "value": value, "low": low, "high": high},
        "figure": words.number(value, low, high),
        "tip": {"Of": name, title: words.with_interval(value, low, high)},
    }
