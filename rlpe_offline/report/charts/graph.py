"""The transition graph as a chart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import altair as alt

from rlpe_offline.report import words
from rlpe_offline.report.charts import marks
from rlpe_offline.report.charts.diagram import EXIT, EXIT_HEAD, LOOP, LOOP_HEAD, Diagram, draw_diagram
from rlpe_offline.report.charts.flow import main_flow
from rlpe_offline.report.charts.layout import START_SIZE, Arrow, Drawing
from rlpe_offline.report.charts.marks import INK, MUTED, PAPER, TIP, Row, as_given, chart_of
from rlpe_offline.report.units import Unit

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation

_ONWARD, _BACK = "#566780", "#a58bc4"
_IN_FOCUS = "!isValid(pointed.box) || pointed.box[0] === datum.source || pointed.box[0] === datum.target"
_FADED = alt.condition(_IN_FOCUS, alt.value(1), alt.value(0.12))


def graph_chart(result: Evaluation, top: int | None) -> alt.LayerChart:
    """Draws the main states as boxes, and the moves between them as arrows."""
    flow = main_flow(result, top)
    diagram, states = draw_diagram(result, flow, Unit()), flow.states.rows(named=True)
    drawing, box = diagram.drawing, diagram.box
    firm = result.values.select("value", "status").filter(status="ok")["value"]
    scale = marks.value_scale([*flow.states["value"], *firm.top_k(1), *firm.bottom_k(1)])
    layers = [
        *_arrows(drawing.arrows, states),
        *_sides(drawing, states, box),
        *_start(drawing),
        *_boxes(diagram, states, scale),
    ]
    size = {"width": round(drawing.width), "height": round(drawing.height)}
    return marks.titled_chart(layers, "How episodes move", diagram.key, **size)


def _boxes(diagram: Diagram, states: list[Row], scale: alt.Scale) -> list[Any]:
    drawing, names, box = diagram.drawing, diagram.names, diagram.box
    across, down = box[0] / 2, box[1] / 2
    rows = [
        {
            "box": number,
            **{"x": x, "y": y, "left": x - across, "right": x + across, "top": y - down, "bottom": y + down},
            "name": name,
            "name_y": y - 7.5 * len(name),
            "figures": diagram.figures[number],
            "figures_y": y + 7.5 * len(name) + 1,
            "value": state["value"],
            "starved": state["status"] == "starved",
            "tip": _tip(state),
            **marks.outline(state["status"]),
        }
        for number, ((x, y), state, name) in enumerate(zip(drawing.middles, states, names, strict=True))
    ]
    base, frame = chart_of(rows), marks.FRAME
    pointed = alt.selection_point("pointed", fields=["box"], on="pointerover", clear="pointerout")
    return [
        base.mark_rect(cornerRadius=7, fill=marks.GREY).encode(**frame),
        base.mark_rect(cornerRadius=7).encode(fill=alt.Fill("value:Q", scale=scale, legend=None), **frame),
        base.mark_rect(cornerRadius=7, **marks.OUTLINED).encode(**frame),
        base.mark_text(fontWeight="bold", lineHeight=15, limit=box[0] - 8).encode(
            **as_given(x="x", y="name_y", text="name")
        ),
        base.mark_text(fontSize=11.5).encode(**as_given(x="x", y="figures_y", text="figures")),
        marks.warning_signs(base, 0, 150),
        base.mark_rect(opacity=0, tooltip=TIP).encode(**frame).add_params(pointed),
    ]


def _tip(state: Row) -> Row:
    chances = {"Stays": "stays", "Ends": "ends", "Moves on without an arrow here": "elsewhere"}
    return marks.state_tip(state) | {
        title: words.percent(state[name]) for title, name in chances.items() if state[name] > 1e-9
    }


def _arrows(arrows: Sequence[Arrow], states: list[Row]) -> list[Any]:
    def name(row: int | None) -> str:
        return "the start" if row is None else words.label(states[row]["name"], 120)

    base = chart_of(
        {
            "source": -1 if arrow.move.source is None else arrow.move.source,
            "target": arrow.move.target,
            **{"line": arrow.line, "head": arrow.head, "width": arrow.width},
            **{"x": arrow.label_at[0], "y": arrow.label_at[1]},
            "colour": _BACK if arrow.goes_up else _ONWARD,
            "dashes": [5, 4] if arrow.move.is_detour else marks.SOLID,
            "chance": (chance := words.percent(arrow.move.chance)),
            "tip": {
                "From": name(arrow.move.source),
                "To": name(arrow.move.target),
                "Chance": chance + ", through states not shown" * arrow.move.is_detour,
            },
        }
        for arrow in reversed(arrows)
    ).encode(opacity=_FADED)
    paths = base.encode(x=alt.value(0), y=alt.value(0))
    return [
        paths.mark_point(size=4, fill=None, tooltip=TIP, strokeDash=alt.ExprRef("datum.dashes")).encode(
            **as_given(shape="line", stroke="colour", strokeWidth="width")
        ),
        paths.mark_point(size=4, strokeWidth=0).encode(**as_given(shape="head", fill="colour")),
        base.mark_point(size=4, shape="M-16,-7H16V7H-16Z", fill=PAPER, strokeWidth=0).encode(**marks.MIDDLE),
        base.mark_text(fontSize=11, tooltip=TIP).encode(text="chance:N", **marks.MIDDLE),
    ]


def _sides(drawing: Drawing, states: list[Row], box: tuple[float, float]) -> list[Any]:
    """The loops and endings. A mark of size 4 draws its path in pixels."""
    kinds = (("stays", -11, LOOP, LOOP_HEAD, "", _ONWARD), ("ends", 12, EXIT, EXIT_HEAD, " end", INK))
    base = chart_of(
        {"x": x + box[0] / 2, "y": y + shift, "line": line, "head": head, "colour": colour}
        | {"chance": words.percent(state[chance]) + word}
        for (x, y), state in zip(drawing.middles, states, strict=True)
        for chance, shift, line, head, word, colour in kinds
        if state[chance]
    ).encode(**marks.MIDDLE)
    return [
        base.mark_point(size=4, opacity=1, strokeWidth=1.4).encode(**as_given(shape="line", stroke="colour")),
        base.mark_point(size=4, opacity=1, strokeWidth=0).encode(**as_given(shape="head", fill="colour")),
        base.mark_text(align="left", dx=26, fontSize=11, color=MUTED).encode(text="chance:N"),
    ]


def _start(drawing: Drawing) -> list[Any]:
    if drawing.start is None:
        return []
    (x, y), (across, down) = drawing.start, (side / 2 for side in START_SIZE)
    base = chart_of([{"x": x, "y": y}]).encode(**marks.MIDDLE)
    return [
        base.mark_rect(width=2 * across, height=2 * down, cornerRadius=down, fill=INK),
        base.mark_text(text="Start", color=PAPER, fontWeight="bold"),
    ]
