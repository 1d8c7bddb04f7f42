"""The transition graph in Graphviz's DOT language."""

from __future__ import annotations

from rlpe_offline.report import words
from rlpe_offline.report.graph.flow import Flow

_STYLES = {
    "starved": ', style="rounded,dashed"',
    "unseen": ', style="rounded,dotted"',
    "terminal": ", peripheries=2",
}


def as_dot(flow: Flow) -> str:
    """Nodes are numbered, so that a label is only ever a label."""
    lines = ["node [shape=box, style=rounded, fontname=Helvetica]", "edge [fontname=Helvetica, fontsize=10]"]
    if any(move.source is None for move in flow.moves):
        lines.append('start [label="Start", shape=plaintext]')
    for row, state in enumerate(flow.states.iter_rows(named=True)):
        text = _quoted(
            words.label(state["state"], 120),
            words.with_interval(state["value"], state["low"], state["high"]),
            f"n = {words.count(state['n'])}" + ("" if state["status"] == "ok" else f", {state['status']}"),
        )
        lines.append(f"s{row} [label={text}{_STYLES.get(state['status'], '')}]")
        if state["stays"]:
            lines.append(_arrow(f"s{row}", f"s{row}", state["stays"]))
        if state["ends"]:
            lines.append(f'end{row} [label="End", shape=plaintext]')
            lines.append(_arrow(f"s{row}", f"end{row}", state["ends"]))
    for move in flow.moves:
        lines.append(
            _arrow("start" if move.source is None else f"s{move.source}", f"s{move.target}", move.chance)
        )
    return "digraph transitions {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _arrow(source: str, target: str, chance: float) -> str:
    return f"{source} -> {target} [label={_quoted(words.percent(chance))}]"


def _quoted(*lines: str) -> str:
    """Graphviz reads escapes such as \\N, and entities such as &lt;, in a quoted label."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
