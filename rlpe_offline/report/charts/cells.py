"""What the map and the coverage chart share: a table of cells, in pixels, with names along two sides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

from rlpe_offline.report.charts.parts import AMBER, MUTED, PAPER, Row, as_given, chart_of

FRAME = as_given(x="left", x2="right", y="top", y2="bottom")
MIDDLE = as_given(x="x", y="y")


def placed(row: int, column: int, cell: tuple[float, float]) -> Row:
    (width, height), gap = cell, 2 if min(cell) >= 20 else 0
    x, y = (column + 0.5) * width, (row + 0.5) * height
    across, down = width / 2 - gap, height / 2 - gap
    return {"x": x, "y": y, "left": x - across, "right": x + across, "top": y - down, "bottom": y + down}


def headers(down: Sequence[str], across: Sequence[str], cell: tuple[float, float]) -> list[Any]:
    """Names that would touch are thinned out, and those too long for their column are slanted."""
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


def captions(down: str, across: str, height: float) -> Any:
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
