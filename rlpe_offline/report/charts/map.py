"""The map as a chart: the values on their grid, with the policy's arrows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import altair as alt

from rlpe_offline.model.empirical import Floats
from rlpe_offline.report import words
from rlpe_offline.report.charts import marks
from rlpe_offline.report.charts.grid import DIRECTIONS, FAINTEST_ARROW, Grid, fill_cells
from rlpe_offline.report.charts.marks import INK, MUTED, TIP, Row, as_given, chart_of
from rlpe_offline.report.states import prize_text

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation

_ROOM_FOR_FIGURES, _ROOM_FOR_ARROWS = 44, 20  # pixels
_ARROW = "M0,-1.1L0.8,0.5L0,0.1L-0.8,0.5Z"


def map_chart(result: Evaluation, grid: Grid) -> alt.LayerChart:
    """Draws the values on the grid, with the policy's arrows."""
    cells = fill_cells(result, grid)
    down, across, is_pooled = cells.down, cells.across, cells.pooled > 1
    width, height = size = _cell_size(grid, len(down), len(across))
    rows = [
        {name: cell[name] for name in ("row", "column", "value", "starved")}
        | (_pooled_cell if is_pooled else _state_cell)(cell)
        | marks.cell_frame(cell["row"], cell["column"], size)
        for cell in cells.table.iter_rows(named=True)
    ]
    base, scale = chart_of(rows), marks.value_scale(cell["value"] for cell in rows)
    legend = alt.Legend(title="Value", gradientLength=160, gradientThickness=10, offset=30, tickCount=4)
    has_values = any(marks.finite(cell["value"]) is not None for cell in rows)
    layers = [
        base.mark_rect(fill=marks.GREY, tooltip=TIP).encode(**marks.FRAME),
        base.mark_rect(tooltip=TIP).encode(
            fill=alt.Fill("value:Q", scale=scale, legend=legend if has_values else None), **marks.FRAME
        ),
        *marks.cell_headers(down, across, size),
        marks.cell_captions(words.label(grid.down.title), words.label(grid.across.title), height * len(down)),
        *_markings(base, width, height),
    ]
    has_arrows = grid.headings is not None and width >= _ROOM_FOR_ARROWS and not is_pooled
    if grid.headings is not None and has_arrows:
        layers.append(_arrows(rows, grid.headings, width))
    whole = {"width": width * len(across), "height": height * len(down)}
    return marks.titled_chart(layers, "The values on a map", cells.key(has_arrows), **whole)


def _cell_size(grid: Grid, rows: int, columns: int) -> tuple[int, int]:
    """A cell's width and height: square if the grid is a place, and otherwise wide enough for figures."""
    width, height = (min(max(620 // count, 12), 92) for count in (columns, rows))
    if grid.is_a_place:
        return min(width, height), min(width, height)
    return width, min(width, height)


def _state_cell(state: Row) -> Row:
    figure, note = {"terminal": ("end", prize_text(state)), "unseen": ("?", "unseen")}.get(
        state["status"], (marks.value_text(state), f"n = {words.count(state['n'])}")
    )
    return {
        "code": state["code"],
        "figure": figure,
        "note": note,
        "terminal": state["status"] == "terminal",
        "tip": marks.state_tip(state),
        **marks.outline(state["status"]),
    }


def _pooled_cell(block: Row) -> Row:
    return {
        "figure": words.number(block["value"]),
        "note": "",
        "terminal": False,
        "tip": {
            "States": f"{block['states']:,}, from {words.label(block['first'], 30)}",
            "Mean value": words.number(block["value"]),
            "Steps logged": words.count(block["n"]),
            "Starved or unseen": words.percent(block["thin"]),
        },
        **marks.outline("ok"),
    }


def _markings(base: alt.Chart, width: int, height: int) -> list[Any]:
    if width < _ROOM_FOR_FIGURES or height < 20:
        terminals = base.transform_filter("datum.terminal").mark_rect(filled=False, stroke=INK)
        return [
            terminals.encode(**marks.FRAME),
            marks.warning_signs(base, min(width, height) // 4 + 1, min(width, height)),
        ]
    text = base.encode(**marks.MIDDLE)
    fit: Row = {"limit": width - 6, "tooltip": TIP}
    is_roomy = min(width, height) > 60
    figure = text.mark_text(dy=-6 * is_roomy, fontSize=14 if is_roomy else 11, fontWeight="bold", **fit)
    note = text.mark_text(dy=9, fontSize=11, **fit)
    return [
        base.mark_rect(**marks.OUTLINED).encode(**marks.FRAME),
        marks.warning_signs(base, 9, 60),
        figure.encode(text="figure:N"),
        *[note.encode(text="note:N")] * is_roomy,
    ]


def _arrows(rows: list[Row], headings: Floats, side: float) -> Any:
    reach = side * (0.36 if side >= _ROOM_FOR_FIGURES else 0.18)
    arrows = [
        {"x": cell["x"] + across * reach, "y": cell["y"] + down * reach, "angle": 90 * way}
        | {"size": round(chance * max(side, 50) ** 2 / 16, 1), "colour": INK if chance >= 0.5 else MUTED}
        for cell in rows
        for way, ((down, across), chance) in enumerate(
            zip(DIRECTIONS.tolist(), headings[cell["code"]].tolist(), strict=True)
        )
        if chance >= FAINTEST_ARROW and not cell["terminal"]
    ]
    mark = chart_of(arrows).mark_point(shape=_ARROW, strokeWidth=0, opacity=1)
    return mark.encode(**as_given(x="x", y="y", angle="angle", size="size", fill="colour"))
