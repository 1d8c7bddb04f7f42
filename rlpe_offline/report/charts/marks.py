"""The colours, marks and layers that the charts are built from.

Users' text reaches Vega only as data that a text mark or a tooltip shows. Scales, field names, titles and
expressions see row numbers and our own words, so no label can be taken for code or merge with another.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import altair as alt
from rich.cells import cell_len

from rlpe_offline.report import words

Row: TypeAlias = dict[str, Any]

INK, MUTED, FAINT, PAPER = "#1c2430", "#5a6577", "#e3e7ed", "#ffffff"
BLUE, AMBER, GREY = "#1f62b0", "#a8520a", "#eef0f3"
_LOW, _MIDDLE, _HIGH = "#eb9a96", "#f6f8fb", "#7fb2e8"  # light enough to write on
FONT = "Helvetica, Arial, Liberation Sans, sans-serif"
WIDTH = 480
DASHES, SOLID = [4, 3], [1, 0]
TIP = alt.ExprRef("datum.tip")  # a row's `tip` is a dict, shown as a table
HAS_BOTH_ENDS = "isValid(datum.low) && isValid(datum.high)"

OUTLINED: Row = {
    "filled": False,
    "stroke": alt.ExprRef("datum.stroke"),
    "strokeWidth": alt.ExprRef("datum.stroke_width"),
    "strokeDash": alt.ExprRef("datum.dashes"),
}

FIRM = {"colour": BLUE, "fill": BLUE, "shape": "circle", "dashes": SOLID}
THIN = {"colour": AMBER, "fill": PAPER, "shape": "triangle-up", "dashes": DASHES}
SECOND = {"colour": INK, "fill": PAPER, "shape": "square", "dashes": SOLID}
ROW = alt.Y("row:O", axis=None)

_MARGINS = ("name", "figure", "note", "tip")


def chart_of(rows: Iterable[Mapping[str, Any]]) -> alt.Chart:
    """Starts a chart on these rows, whichever data transformer the user has chosen."""
    return alt.Chart({"values": [{name: finite(cell) for name, cell in row.items()} for row in rows]})


def finite(cell: Any) -> Any:
    """The cell, or None for a float that JSON cannot hold."""
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def as_given(**channels: str) -> dict[str, Any]:
    """Encodings whose fields already hold pixels, colours or shapes."""
    return {channel: _unscaled(channel, field) for channel, field in channels.items()}


def _unscaled(channel: str, field: str) -> Any:
    if channel in ("x2", "y2", "text"):
        return f"{field}:{'N' if channel == 'text' else 'Q'}"
    kind = "Q" if channel in ("x", "y", "strokeWidth", "size", "angle") else "N"
    encoding = getattr(alt, channel[0].upper() + channel[1:])(f"{field}:{kind}", scale=None)
    return encoding.axis(None) if channel in ("x", "y") else encoding


def titled_chart(layers: Sequence[Any], title: str, key: Iterable[str], **size: Any) -> alt.LayerChart:
    """Joins layers into a chart. `key` is sentences on how to read the chart and on what it leaves out."""
    subtitle = textwrap.wrap(" ".join(filter(None, key)), 100, break_on_hyphens=False)
    heading = alt.Title(title, subtitle=subtitle, anchor="start", frame="bounds", offset=16)
    resolve: Any = {"scale": {"fill": "independent"}}  # some layers scale their fills, and some give them
    return alt.LayerChart(layer=layers, title=heading, config=_CONFIG, resolve=resolve, **size)


_CONFIG: Any = {
    "font": FONT,
    "background": PAPER,
    "aria": False,  # it would read out pixels; the page has captions and tables instead
    "view": {"stroke": None},
    "title": {"color": INK, "fontSize": 16, "subtitleColor": MUTED, "subtitleFontSize": 12},
    "axis": {
        "domain": False,
        "ticks": False,
        "gridColor": FAINT,
        "labelColor": MUTED,
        "labelFontSize": 12,
        "labelPadding": 6,
        "titleColor": MUTED,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "titlePadding": 8,
    },
    "legend": {"orient": "bottom", "labelColor": MUTED, "titleColor": MUTED, "titleFontWeight": "normal"},
    "text": {"color": INK, "fontSize": 12},
    "style": {"name": {"limit": 300, "align": "right", "dx": -10, "fontSize": 13}},
}


def value_scale(values: Iterable[float | None]) -> alt.Scale:
    """The colour scale for values: red below zero and blue above it."""
    known = [value for value in values if finite(value) is not None and value is not None]
    low, high = min(known, default=0), max(known, default=0)
    if low < 0 < high:
        reach = max(high, -low)
        return alt.Scale(domain=[-reach, 0, reach], range=[_LOW, _MIDDLE, _HIGH], interpolate="rgb")
    colours = [_MIDDLE, _MIDDLE] if low == high else [_MIDDLE, _HIGH] if high > 0 else [_LOW, _MIDDLE]
    return alt.Scale(domain=[low, high], range=colours, interpolate="rgb")


def value_text(state: Mapping[str, Any]) -> str:
    return words.number(state["value"], state["low"], state["high"])


def state_tip(state: Mapping[str, Any]) -> Row:
    """A state's tooltip, from its row of the values table `with_names`."""
    return {
        "State": words.label(state["name"], 120),
        "Value": words.with_interval(state["value"], state["low"], state["high"]),
        "Steps logged": words.count(state["n"]),
        "Status": state["status"],
    }


def outline(status: str) -> Row:
    """The border of a box or cell, which tells statuses apart without colour too."""
    colour, width, dashes = {
        "starved": (AMBER, 1.6, DASHES),
        "unseen": (MUTED, 1.2, [1, 3]),
        "terminal": (INK, 2.4, SOLID),
    }.get(status, ("#9aa6b6", 0.8, SOLID))
    return {"stroke": colour, "stroke_width": width, "dashes": dashes}


FRAME = as_given(x="left", x2="right", y="top", y2="bottom")
MIDDLE = as_given(x="x", y="y")


def cell_frame(row: int, column: int, cell: tuple[float, float]) -> Row:
    """The middle and edges of a cell in a table of cells, in pixels."""
    (width, height), gap = cell, 2 if min(cell) >= 20 else 0
    x, y = (column + 0.5) * width, (row + 0.5) * height
    across, down = width / 2 - gap, height / 2 - gap
    return {"x": x, "y": y, "left": x - across, "right": x + across, "top": y - down, "bottom": y + down}


def cell_headers(down: Sequence[str], across: Sequence[str], cell: tuple[float, float]) -> list[Any]:
    """The names along two sides of a table of cells.

    Names that would touch are thinned out, and those too long for their column are slanted.
    """
    width, height = cell
    slanted = 7 * max(map(cell_len, across)) > max(width, 28)
    every_row, every_column = -int(-16 // height), -int(-(22 if slanted else 28) // width)
    rows = [{"y": (at + 0.5) * height, "name": name} for at, name in enumerate(down)][::every_row]
    columns = [{"x": (at + 0.5) * width, "name": name} for at, name in enumerate(across)][::every_column]
    slant: Row = {"angle": 315, "align": "left", "limit": 130} if slanted else {"baseline": "bottom"}
    return [
        chart_of(rows).mark_text(style="name", x=0).encode(**as_given(y="y", text="name")),
        chart_of(columns).mark_text(y=-6, **slant).encode(**as_given(x="x", text="name")),
    ]


def cell_captions(down: str, across: str, height: float) -> Any:
    text = f"Rows: {down}. Columns: {across}." if down or across else ""
    mark = chart_of([{"text": text}]).mark_text(x=2, y=height + 14, align="left", color=MUTED)
    return mark.encode(text="text:N")


def warning_signs(cells: Any, inset: int, size: int) -> Any:
    """A triangle in the corner of each cell that is `starved`."""
    signs = cells.transform_filter("datum.starved").mark_point(
        shape="triangle-up",
        size=size,
        fill=PAPER,
        stroke=AMBER,
        strokeWidth=1.4,
        opacity=1,
        xOffset=inset,
        yOffset=inset,
    )
    return signs.encode(**as_given(x="left", y="top"))


def size_for(rows: Sequence[Row], step: int = 26) -> dict[str, Any]:
    return {"width": WIDTH, "height": step * max(1, len(rows))}


def interval_dots(rows: Sequence[Row], title: str) -> list[alt.Chart]:
    """Draws estimates as dots on their intervals, one to a row.

    Rows have `row`, `value`, `low`, `high`, `tip` and a look such as FIRM.
    """
    axis = alt.Axis(title=title, tickCount=alt.ExprRef("max(3, width / 70)"), labelOverlap=True)
    scale = alt.Scale(zero=False, padding=8, nice=False)
    base = chart_of(rows).encode(y=ROW)
    closed = base.transform_filter(HAS_BOTH_ENDS)
    lines = closed.mark_rule(strokeWidth=2, tooltip=TIP).encode(
        x=alt.X("low:Q", axis=axis, scale=scale),
        x2="high:Q",
        **as_given(stroke="colour", strokeDash="dashes"),
    )
    points = base.mark_point(size=70, opacity=1, strokeWidth=1.6, tooltip=TIP).encode(
        x=alt.X("value:Q", axis=axis, scale=scale),
        **as_given(stroke="colour", fill="fill", shape="shape"),
    )
    layers = {"low": lines, "value": points}
    shown = [layer for name, layer in layers.items() if any(finite(row[name]) is not None for row in rows)]
    return [*_open_ends(rows, alt.X("value:Q", axis=axis, scale=scale)), *shown]


def _open_ends(rows: Sequence[Row], start: alt.X) -> list[alt.Chart]:
    """Draws each half of an interval that has an infinite end. That half runs to the edge of the chart."""
    open_rows = [row for row in rows if row["low"] == -math.inf or row["high"] == math.inf]
    layers = []
    for end, edge in (("low", alt.value(0)), ("high", alt.value("width"))):
        for is_infinite, stop in ((True, edge), (False, f"{end}:Q")):
            if own := [row for row in open_rows if math.isinf(row[end]) == is_infinite]:
                line = chart_of(own).mark_rule(strokeWidth=2, strokeDash=[1, 3], tooltip=TIP)
                layers.append(line.encode(x=start, x2=stop, y=ROW, **as_given(stroke="colour")))
    return layers


def row_labels(rows: Sequence[Row]) -> list[alt.Chart]:
    """Each row's `name` on the left and its `figure` on the right, with any `note` after that."""
    base = chart_of(
        {"row": row["row"], "note": ""} | {key: row[key] for key in _MARGINS if key in row} for row in rows
    ).encode(y=ROW)
    after = 22 + 7 * max((len(row["figure"]) for row in rows), default=0)
    right = base.encode(x=alt.value("width"))
    return [
        base.mark_rule(color=FAINT, strokeWidth=0.6),
        base.mark_text(style="name", tooltip=TIP).encode(x=alt.value(0), text="name:N"),
        right.mark_text(align="right", dx=after - 10, fontWeight="bold", tooltip=TIP).encode(text="figure:N"),
        right.mark_text(align="left", dx=after, color=MUTED, tooltip=TIP).encode(text="note:N"),
    ]
