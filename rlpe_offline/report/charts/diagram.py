"""The transition graph as boxes, texts and arrows in pixels, which the chart and the page both paint."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from rlpe_offline.report import words
from rlpe_offline.report.charts.flow import DETOUR, Flow
from rlpe_offline.report.charts.layout import WIDEST_ROW, Drawing, draw_flow
from rlpe_offline.report.states import prize_text
from rlpe_offline.report.units import Unit

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation

_LINE = 22  # letters
# Shapes around a point on the right edge of a box
LOOP, LOOP_HEAD = "M0,-6C22,-13 24,10 7,6", "M0,5L8,2L7,10Z"
EXIT, EXIT_HEAD = "M0,0H9", "M7,-3.5L13,0L7,3.5ZM14,-4.5H23V4.5H14Z"


@dataclass(frozen=True)
class Diagram:
    """A flow that is ready to paint. `names` and `figures` go with the rows of `flow.states`."""

    flow: Flow
    names: tuple[list[str], ...]  # each in lines
    figures: tuple[str, ...]
    box: tuple[float, float]  # width and height
    drawing: Drawing
    key: tuple[str, ...]  # how to read it, and what it leaves out


def draw_diagram(result: Evaluation, flow: Flow, unit: Unit, widest_row: float = WIDEST_ROW) -> Diagram:
    """Writes each box's text, and lays the boxes out in rows of at most so many pixels."""
    is_logged = not result.model.counts.provenance.is_model
    lines = 4 if result.model.counts.encoder.numeric else 2  # ranges take more words than a name
    names = [_lines(name, lines) for name in words.distinct_labels(flow.states["name"], lines * _LINE)]
    figures = [_figures(state, unit, is_logged) for state in flow.states.iter_rows(named=True)]
    widths = [7.7 * cell_len(line) for name in names for line in name] + [6 * len(text) for text in figures]
    box = max(76, max(widths) + 18), 29 + 15 * max(map(len, names))
    key = tuple(filter(None, _key(result, flow)))
    return Diagram(flow, tuple(names), tuple(figures), box, draw_flow(flow, box, widest_row), key)


def _key(result: Evaluation, flow: Flow) -> list[str]:
    statuses, summary = flow.states["status"], result.summary
    steps = " and the steps logged from it (n)" * (not result.model.counts.provenance.is_model)
    undrawn = [move.chance for move in flow.undrawn]
    return [
        f"A box is a state, with its value{steps}. The bluer, the higher.",
        "An arrow gives the chance of that move; the thicker, the busier, and purple ones lead back up."
        * bool(flow.moves),
        f"A dashed arrow passes through up to {DETOUR} states that are not shown."
        * any(move.is_detour for move in flow.moves),
        "A loop is the chance of staying." * bool(flow.states["stays"].sum()),
        "A square is the chance that the episode ends there." * bool(flow.states["ends"].sum()),
        "A dashed box is starved of data." * ("starved" in statuses),
        f"Shown are {flow.states.height:,} of {summary['states']:,} states, with "
        f"{words.percent(flow.traffic_shown)} of {words.steps_meant(summary)}."
        * (flow.states.height < summary["states"]),
        f"Not drawn between them: {words.count(len(undrawn), 'move')}, the likeliest with a chance of "
        f"{words.percent(max(undrawn, default=0))}." * bool(undrawn),
        "So the chances drawn need not add up to 100%." * bool((flow.states["elsewhere"] > 0.005).any()),
    ]


def _lines(name: str, most: int) -> list[str]:
    """A long name in up to `most` lines. It is halved, if possible between its parts or else its words."""
    if cell_len(name) <= _LINE + 2 or most == 1:
        return [name]
    room = most // 2 * (_LINE + 2)
    breaks = [found.end() for found in re.finditer(r", |[ |/_>]|(?<=[^\W\d])-", name)]
    fitting = [at for at in breaks if max(cell_len(name[:at]), cell_len(name[at:])) <= room]
    at = min(
        fitting,
        key=lambda at: (not name[:at].endswith(("|", ", ", " and ")), abs(2 * at - len(name))),
        default=len(name) // 2,
    )
    return [*_lines(name[:at].rstrip(), most // 2), *_lines(name[at:], most // 2)]


def _figures(state: Mapping[str, Any], unit: Unit, is_logged: bool) -> str:
    if state["status"] == "terminal":
        return ", ".join(filter(None, ["end", prize_text(state)]))
    if state["status"] == "unseen":
        return "never left"
    steps = f" · n = {words.count(state['n'])}" * is_logged
    return unit.number(state["value"], state["low"], state["high"]) + steps
