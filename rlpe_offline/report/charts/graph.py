"""The transition graph as a chart."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import altair as alt
from rich.cells import cell_len

from rlpe_offline.report import words
from rlpe_offline.report.charts import marks
from rlpe_offline.report.charts.flow import DETOUR, Flow, main_flow
from rlpe_offline.report.charts.layout import START_SIZE, Arrow, Drawing, draw_flow
from rlpe_offline.report.charts.marks import INK, MUTED, PAPER, TIP, Row, as_given, chart_of

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation

_LINE = 22  # letters
_ONWARD, _BACK = "#566780", "#a58bc4"
# Shapes around a point on the right edge of a box. A mark of size 4 draws a path in pixels.
_LOOP, _LOOP_HEAD = "M0,-6C22,-13 24,10 7,6", "M0,5L8,2L7,10Z"
_EXIT, _EXIT_HEAD = "M0,0H9", "M7,-3.5L13,0L7,3.5ZM14,-4.5H23V4.5H14Z"
_IN_FOCUS = "!isValid(pointed.box) || pointed.box[0] === datum.source || pointed.box[0] === datum.target"
_FADED = alt.condition(_IN_FOCUS, alt.value(1), alt.value(0.12))


def graph_chart(result: Evaluation, top: int | None) -> alt.LayerChart:
    """Draws the main states as boxes, and the moves between them as arrows."""
    flow = main_flow(result, top)
    states = flow.states.rows(named=True)
    names = [_lines(words.label(state["state"], 2 * _LINE)) for state in states]
    widths = [7.7 * cell_len(line) for name in names for line in name]
    widths += [6 * len(_figures(state)) for state in states]
    box = max(76, max(widths) + 18), 29 + 15 * max(map(len, names))
    drawing = draw_flow(flow, box)
    firm = result.values.select("value", "status").filter(status="ok")["value"]
    scale = marks.value_scale([*flow.states["value"], *firm.top_k(1), *firm.bottom_k(1)])
    layers = [
        *_arrows(drawing.arrows, states),
        *_sides(drawing, states, box),
        *_start(drawing),
        *_boxes(drawing, states, names, box, scale),
    ]
    size = {"width": round(drawing.width), "height": round(drawing.height)}
    return marks.titled_chart(layers, "How episodes move", _key(result, flow), **size)


def _key(result: Evaluation, flow: Flow) -> list[str]:
    statuses, total = flow.states["status"], result.summary["states"]
    return [
        "A box is a state, with its value (the bluer, the higher) and the steps logged from it (n).",
        "An arrow gives the chance of that move; the thicker, the busier, and purple ones lead back up."
        * bool(flow.moves),
        f"A dashed arrow passes through up to {DETOUR} states that are not shown."
        * any(move.is_detour for move in flow.moves),
        "A loop is the chance of staying." * bool(flow.states["stays"].sum()),
        "A black square is the chance that the episode ends there." * bool(flow.states["ends"].sum()),
        "A dashed box with a triangle is starved of data." * ("starved" in statuses),
        f"Shown are {flow.states.height:,} of {total:,} states, where {words.percent(flow.traffic_shown)} "
        "of all steps are taken." * (flow.states.height < total),
        f"Left out between them: {words.count(flow.moves_left_out, 'rarer move')}."
        * bool(flow.moves_left_out),
        "So the chances drawn need not add up to 100%." * bool((flow.states["elsewhere"] > 0.005).any()),
    ]


def _lines(name: str) -> list[str]:
    """A long name in two lines, parted near its middle and if possible between words."""
    if cell_len(name) <= _LINE:
        return [name]
    breaks = [found.end() for found in re.finditer(r"[ |/_>-]", name)]
    fitting = [at for at in breaks if max(cell_len(name[:at]), cell_len(name[at:])) <= _LINE + 2]
    at = min(fitting, key=lambda at: (name[at - 1] != "|", abs(2 * at - len(name))), default=len(name) // 2)
    return [name[:at], name[at:]]


def _figures(state: Row) -> str:
    if state["status"] == "terminal":
        return ", ".join(filter(None, ["end", marks.prize_text(state)]))
    if state["status"] == "unseen":
        return "never left"
    return f"{marks.value_text(state)} · n = {words.count(state['n'])}"


def _boxes(
    drawing: Drawing, states: list[Row], names: list[list[str]], box: tuple[float, float], scale: alt.Scale
) -> list[Any]:
    across, down = box[0] / 2, box[1] / 2
    rows = [
        {
            "box": number,
            **{"x": x, "y": y, "left": x - across, "right": x + across, "top": y - down, "bottom": y + down},
            "name": name,
            "name_y": y - 7.5 * len(name),
            "figures": _figures(state),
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
    chances = {"Stays": "stays", "Ends": "ends", "Moves not drawn": "elsewhere"}
    return marks.state_tip(state) | {
        title: words.percent(state[name]) for title, name in chances.items() if state[name] > 1e-9
    }


def _arrows(arrows: Sequence[Arrow], states: list[Row]) -> list[Any]:
    def name(row: int | None) -> str:
        return "the start" if row is None else words.label(states[row]["state"], 120)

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
    kinds = (("stays", -11, _LOOP, _LOOP_HEAD, "", _ONWARD), ("ends", 12, _EXIT, _EXIT_HEAD, " end", INK))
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
