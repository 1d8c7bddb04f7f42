"""Charts of a forecast: where the episodes will be, and what they will have earned."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import altair as alt
import numpy as np
import polars as pl

from rlpe_offline.report import words
from rlpe_offline.report.charts import marks
from rlpe_offline.report.charts.marks import TIP, Row
from rlpe_offline.report.states import forecast_names

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Forecast

COLOURS = (marks.BLUE, marks.AMBER, "#1d7a55", "#8a3fa8", "#b3263a", "#0f7584", marks.INK, "#7a6a0a")
_HEIGHT, _LINE = 240, 15  # of the chart, and of a label
_MOST_POINTS = 120


def states_chart(forecast: Forecast, top: int) -> alt.LayerChart:
    """The expected episodes in each of the `top` states that hold the most, named at the end of its line."""
    key = ["state", "ended"]
    every = forecast.states.group_by(key, maintain_order=True).agg(pl.col("expected").sum())
    main = every.sort("expected", descending=True, maintain_order=True).head(top)
    main = main.select(*key, name=forecast_names(main)).with_row_index("line")
    points = main.join(_steps(forecast), how="cross").join(
        forecast.states, on=[*key, "step"], how="left", nulls_equal=True, maintain_order="left"
    )
    points = points.with_columns(pl.col("expected").fill_null(0.0))
    if forecast.low is not None:
        points = points.with_columns(pl.col("low", "high").fill_null(0.0))
    rows = [
        _point(step, value, low, high, line, State=words.label(name, 120))
        for step, value, low, high, line, name in points.select(
            "step", "expected", "low", "high", "line", "name"
        ).rows()
    ]
    most = max(max(row["value"], row["high"] or 0) for row in rows)
    title = "Chance of being there" if forecast.is_new else "Episodes expected"
    layers = _lines(forecast, rows, title, alt.Scale(domain=[0, most], nice=False))
    names = _names([row for row in rows if row["step"] == forecast.steps], most)
    shown = f"Shown are the {top:,} of {every.height:,} states that hold the most." * (every.height > top)
    return marks.titled_chart(
        [*layers, names],
        f"Where {'a new episode' if forecast.is_new else 'the open episodes'} will be",
        ["A line is a state. A terminal keeps those that have reached it.", _band(forecast), shown],
        width=marks.WIDTH,
        height=_HEIGHT,
    )


def rewards_chart(forecast: Forecast) -> alt.LayerChart:
    """The expected total up to each period."""
    totals = forecast.rewards[_steps(forecast)["step"]].select("step", "total", "total_low", "total_high")
    rows = [_point(step, total, low, high, 0) for step, total, low, high in totals.rows()]
    return marks.titled_chart(
        _lines(forecast, rows, "Total reward", alt.Scale()),
        f"What {'a new episode' if forecast.is_new else 'the open episodes'} will earn",
        ["The line is the total to expect from now until then.", _band(forecast)],
        width=marks.WIDTH,
        height=_HEIGHT,
    )


def _steps(forecast: Forecast) -> pl.DataFrame:
    steps = np.linspace(0, forecast.steps, min(forecast.steps, _MOST_POINTS) + 1)
    return pl.DataFrame({"step": np.rint(steps).astype(np.int64)})


def _point(step: int, value: float, low: float | None, high: float | None, line: int, **tip: str) -> Row:
    tip |= {"Step": words.count(step), "Expected": words.with_interval(value, low, high)}
    figures = {"step": step, "value": value, "low": low, "high": high}
    return figures | {"line": line, "colour": COLOURS[line], "tip": tip}


def _band(forecast: Forecast) -> str:
    level = words.level(forecast.result.options.confidence)
    return f"A band is the {level} interval of the expected figure." * (forecast.low is not None)


def _lines(forecast: Forecast, rows: list[Row], title: str, scale: alt.Scale) -> list[Any]:
    ahead = f"Periods of {forecast.every} from now" if forecast.every else "Steps from now"
    across = alt.X("step:Q", title=ahead, axis=alt.Axis(tickMinStep=1, format=",d")).scale(nice=False)
    base = marks.chart_of(rows).encode(across, detail="line:N", **marks.as_given(color="colour"))
    value, low = (
        alt.Y(f"{field}:Q", scale=scale, axis=alt.Axis(tickCount=5), title=title)
        for field in ("value", "low")
    )
    return [
        *[base.mark_area(opacity=0.14).encode(y=low, y2="high:Q")] * (forecast.low is not None),
        base.mark_line().encode(y=value),
        base.mark_point(filled=True, size=24, opacity=1, tooltip=TIP).encode(y=value),
    ]


def _names(ends: list[Row], most: float) -> Any:
    """Each state's name beside the end of its line, moved up where two would touch."""
    rows, free = [], float(_HEIGHT)
    for end in sorted(ends, key=lambda end: end["value"]):
        y = min(free, _HEIGHT * (1 - end["value"] / most))
        rows.append({"y": y, "name": words.shortened(end["tip"]["State"], 30), "colour": end["colour"]})
        free = y - _LINE
    text = marks.chart_of(rows).mark_text(align="left", dx=8)
    return text.encode(x=alt.value("width"), **marks.as_given(y="y", text="name", color="colour"))
