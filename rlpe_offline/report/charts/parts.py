"""What all charts share.

Users' text reaches Vega only as data that a text mark or a tooltip shows. Scales, field names, titles and
expressions see row numbers and our own words, so no label can be taken for code or merge with another.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import altair as alt

from rlpe_offline.report import words

Row: TypeAlias = dict[str, Any]

INK, MUTED, FAINT, PAPER = "#1c2430", "#5a6577", "#e3e7ed", "#ffffff"
BLUE, AMBER, GREY = "#1f62b0", "#a8520a", "#eef0f3"
_LOW, _MIDDLE, _HIGH = "#eb9a96", "#f6f8fb", "#7fb2e8"  # light enough to write on
FONT = "Helvetica, Arial, Liberation Sans, sans-serif"
WIDTH = 480
DASHES, SOLID = [4, 3], [1, 0]
TIP = alt.ExprRef("datum.tip")  # a row's `tip` is a dict, shown as a table


def chart_of(rows: Iterable[Mapping[str, Any]]) -> alt.Chart:
    """The rows go in as they are, whichever data transformer the user has chosen."""
    return alt.Chart({"values": [{name: finite(cell) for name, cell in row.items()} for row in rows]})


def finite(cell: Any) -> Any:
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


def finished(layers: Sequence[Any], title: str, key: Iterable[str], **size: Any) -> alt.LayerChart:
    """`key` is sentences on how to read the chart and on what it leaves out."""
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
    """Red below zero and blue above it."""
    known = [value for value in values if finite(value) is not None and value is not None]
    low, high = min(known, default=0), max(known, default=0)
    if low < 0 < high:
        reach = max(high, -low)
        return alt.Scale(domain=[-reach, 0, reach], range=[_LOW, _MIDDLE, _HIGH], interpolate="rgb")
    colours = [_MIDDLE, _MIDDLE] if low == high else [_MIDDLE, _HIGH] if high > 0 else [_LOW, _MIDDLE]
    return alt.Scale(domain=[low, high], range=colours, interpolate="rgb")


def value_text(state: Mapping[str, Any]) -> str:
    return words.number(state["value"], state["low"], state["high"])


def prize_text(terminal: Mapping[str, Any]) -> str:
    """For a row of `with_prizes`."""
    if terminal["value"]:
        return f"worth {value_text(terminal)}"
    return f"pays {words.number(terminal['prize'])}" if terminal["prize"] else ""


def state_tip(state: Mapping[str, Any]) -> Row:
    """For a row of the values table."""
    return {
        "State": words.label(state["state"], 120),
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


OUTLINED: Row = {
    "filled": False,
    "stroke": alt.ExprRef("datum.stroke"),
    "strokeWidth": alt.ExprRef("datum.stroke_width"),
    "strokeDash": alt.ExprRef("datum.dashes"),
}
