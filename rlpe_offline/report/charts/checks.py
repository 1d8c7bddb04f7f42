"""The model beside the logged returns, and the learning curve."""

from __future__ import annotations

from typing import TYPE_CHECKING

import altair as alt

from rlpe_offline.model.intervals import critical_value
from rlpe_offline.report import words
from rlpe_offline.report.charts import intervals, parts
from rlpe_offline.report.charts.parts import BLUE, TIP, Row

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Check


def monte_carlo_chart(check: Check, top: int) -> alt.LayerChart:
    options, table = check.result.options, check.monte_carlo
    models, logs = [], []
    for position, state in enumerate(table.head(top).iter_rows(named=True)):
        mean, error = state["monte_carlo"], state["standard_error"]
        reach = critical_value(options.confidence, max(1, state["episodes"] - 1))
        low, high = (mean - reach * error, mean + reach * error) if error else (None, None)
        places = (
            words.decimals(mean, low, high) if error else max(0, words.decimals(mean or state["value"]) - 1)
        )
        tip = {
            "State": words.label(state["state"], 120),
            "Model": words.fixed(state["value"], places),
            "Logged average": words.with_interval(mean, low, high),
            "Episodes": words.count(state["episodes"]),
        }
        row = {"row": position, "tip": tip, "low": None, "high": None}
        margins = {
            "name": words.label(state["state"]),
            "figure": words.fixed(state["gap"], places),
            "note": "clear gap" * bool(state["clear"]),
        }
        models.append(row | margins | {"value": state["value"]} | intervals.FIRM)
        logs.append(row | {"value": mean, "low": low, "high": high} | intervals.SECOND)
    key = [
        "A blue dot is the model's value. A hollow square is the plain average of what episodes went on",
        f"to earn from that state (Monte Carlo), with its {words.level(options.confidence)} interval.",
        "The figure is the square less the dot; a clear gap is more than chance explains.",
        "Both are for the logged policy." * (options.policy is not None),
        f"Shown are {top:,} of {table.height:,} states: the largest gaps, those with enough episodes first."
        * (table.height > top),
    ]
    layers = [*intervals.margins(models), *intervals.dots(logs, "Value"), *intervals.dots(models, "Value")]
    return parts.finished(layers, "The model against what really followed", key, **intervals.size(logs))


def learning_chart(check: Check) -> alt.LayerChart:
    options, curve = check.result.options, check.learning_curve
    unit = "steps" if curve["episodes"].has_nulls() else "episodes"
    rows = [_part(part, unit) for part in curve.iter_rows(named=True)]
    axis = alt.Axis(values=curve[unit].to_list(), format=",d", labelOverlap=True, labelFlush=False)
    size = alt.X("size:Q", scale=alt.Scale(type="log", nice=False, padding=16), axis=axis)
    base = parts.chart_of(rows).encode(size.title(f"{unit.title()} used (log scale)"))

    def height(field: str) -> alt.Y:
        return alt.Y(
            f"{field}:Q", scale=alt.Scale(zero=False), axis=alt.Axis(tickCount=5), title="Start value"
        )

    band = base.mark_area(color=BLUE, opacity=0.14).encode(y=height("low"), y2="high:Q")
    layers = [
        *[band] * bool(curve["low"].count()),
        base.mark_line(color=BLUE).encode(y=height("value")),
        base.mark_point(color=BLUE, filled=True, size=70, opacity=1, tooltip=TIP).encode(y=height("value")),
    ]
    key = [
        "The start value from ever larger parts of the log.",
        "If the line still moves, more data may move it further.",
        f"The band is the {words.level(options.confidence)} interval." * options.intervals,
    ]
    return parts.finished(layers, "Has the answer settled?", key, width=parts.WIDTH, height=220)


def _part(part: Row, unit: str) -> Row:
    value, low, high = part["start_value"], part["low"], part["high"]
    tip = {unit.title(): words.count(part[unit]), "Start value": words.with_interval(value, low, high)}
    return {"size": part[unit], "value": value, "low": low, "high": high, "tip": tip}
