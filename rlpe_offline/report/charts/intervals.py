"""Estimates as dots on their intervals, one to a row, with the figures beside them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import altair as alt

from rlpe_offline.report.charts import parts
from rlpe_offline.report.charts.parts import AMBER, BLUE, DASHES, MUTED, PAPER, SOLID, TIP, Row

FIRM = {"colour": BLUE, "fill": BLUE, "shape": "circle", "dashes": SOLID}
THIN = {"colour": AMBER, "fill": PAPER, "shape": "triangle-up", "dashes": DASHES}
SECOND = {"colour": parts.INK, "fill": PAPER, "shape": "square", "dashes": SOLID}
ROW = alt.Y("row:O", axis=None)


def size(rows: Sequence[Row], step: int = 26) -> dict[str, Any]:
    return {"width": parts.WIDTH, "height": step * max(1, len(rows))}


def dots(rows: Sequence[Row], title: str) -> list[alt.Chart]:
    """Rows have `row`, `value`, `low`, `high`, `tip` and a look such as FIRM."""
    axis = alt.Axis(title=title, tickCount=alt.ExprRef("max(3, width / 70)"), labelOverlap=True)
    scale = alt.Scale(zero=False, padding=8, nice=False)
    base = parts.chart_of(rows).encode(y=ROW)
    lines = base.mark_rule(strokeWidth=2, tooltip=TIP).encode(
        x=alt.X("low:Q", axis=axis, scale=scale),
        x2="high:Q",
        **parts.as_given(stroke="colour", strokeDash="dashes"),
    )
    points = base.mark_point(size=70, opacity=1, strokeWidth=1.6, tooltip=TIP).encode(
        x=alt.X("value:Q", axis=axis, scale=scale),
        **parts.as_given(stroke="colour", fill="fill", shape="shape"),
    )
    layers = {"low": lines, "value": points}
    return [
        layer for name, layer in layers.items() if any(parts.finite(row[name]) is not None for row in rows)
    ]


def margins(rows: Sequence[Row]) -> list[alt.Chart]:
    """Each row's `name` on the left and its `figure` on the right, with any `note` after that."""
    base = parts.chart_of(
        {"row": row["row"], "note": ""} | {key: row[key] for key in _MARGINS if key in row} for row in rows
    ).encode(y=ROW)
    after = 22 + 7 * max((len(row["figure"]) for row in rows), default=0)
    right = base.encode(x=alt.value("width"))
    return [
        base.mark_rule(color=parts.FAINT, strokeWidth=0.6),
        base.mark_text(style="name", tooltip=TIP).encode(x=alt.value(0), text="name:N"),
        right.mark_text(align="right", dx=after - 10, fontWeight="bold", tooltip=TIP).encode(text="figure:N"),
        right.mark_text(align="left", dx=after, color=MUTED, tooltip=TIP).encode(text="note:N"),
    ]


_MARGINS = ("name", "figure", "note", "tip")
