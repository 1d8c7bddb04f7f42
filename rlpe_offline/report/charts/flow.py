"""The transition graph's content: the main states and the moves worth an arrow, also as Graphviz DOT."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from rlpe_offline.model.empirical import Codes, Flags, Floats, Matrix, totals
from rlpe_offline.report import words
from rlpe_offline.report.states import with_prizes

if TYPE_CHECKING:
    from rlpe_offline.model.estimate import Estimate
    from rlpe_offline.model.result import Evaluation


_ALL_UP_TO, _ELSE_MAIN = 20, 14  # states
DETOUR = 6  # a move may pass through this many states that are not shown
_ARROWS_PER_STATE = 2.1  # more than this, and lines cross too often to be followed
_FAINT = 0.05  # a move with a smaller chance gets an arrow only as a state's main way in or out
_APART = 0.2  # a state must be five times busier to be shown without a link to the others

_DOT_STYLES = {
    "starved": ', style="rounded,dashed"',
    "unseen": ', style="rounded,dotted"',
    "terminal": ", peripheries=2",
}


@dataclass(frozen=True)
class Move:
    """A move between two shown states.

    `source` and `target` are rows of `Flow.states`. A source of None is the start of an episode.
    """

    source: int | None
    target: int
    chance: float
    traffic: float
    is_detour: bool = False


@dataclass(frozen=True)
class Flow:
    """The states and moves that the graph shows.

    `states` are rows of `with_prizes`, with the chances `stays`, `ends` and `elsewhere`.

    With a state's direct moves these add up to 1. All are the policy's, and unsmoothed.
    """

    states: pl.DataFrame
    moves: tuple[Move, ...]  # the starts, then each state's main way in, then the others
    traffic_shown: float  # the share of all steps that leave these states
    undrawn: tuple[Move, ...]  # the other direct moves between these states


def main_flow(
    result: Evaluation, most: int | None = None, arrows_per_state: float = _ARROWS_PER_STATE
) -> Flow:
    """Chooses up to `most` states, and the moves between them."""
    estimate = result.estimate
    most = most or (_ALL_UP_TO if result.values.height <= _ALL_UP_TO else _ELSE_MAIN)
    onward, ends = _chances(estimate)
    arrivals = np.maximum(estimate.visits, np.asarray(estimate.visits @ onward))
    codes = _main_states(onward, arrivals, estimate, most)
    direct, visits = onward[codes][:, codes].toarray(), estimate.visits[codes]
    moves = [
        Move(source, target, float(chances[source, target]), visits[source] * chances[source, target], detour)
        for detour, chances in ((False, direct), (True, _detours(onward, codes)))
        for source, target in np.argwhere(chances).tolist()
        if source != target and (not detour or chances[source, target] >= max(_FAINT, direct[source, target]))
    ]
    drawn = _worth_an_arrow(
        _starts(estimate, codes), moves, estimate.empirical.terminal[codes], arrows_per_state
    )
    accounted = direct.diagonal() + ends[codes]
    for move in drawn:
        if move.source is not None and not move.is_detour:
            accounted[move.source] += move.chance
    goes_on = (estimate.empirical.n > 0) & ~estimate.empirical.terminal
    states = with_prizes(result, codes).with_columns(
        stays=pl.Series(direct.diagonal().copy()),
        ends=pl.Series(ends[codes]),
        elsewhere=pl.Series((1 - accounted).clip(0) * goes_on[codes]),
    )
    steps = estimate.visits * goes_on
    shown = float(steps[codes].sum() / steps.sum()) if steps.any() else 1.0
    return Flow(
        states, tuple(drawn), shown, tuple(move for move in {*moves} - {*drawn} if not move.is_detour)
    )


def _chances(estimate: Estimate) -> tuple[Matrix, Floats]:
    """The chances of moving from state to state, and of ending. A step into a terminal is a move."""
    empirical, rows = estimate.empirical, estimate.empirical.transitions
    ending = np.flatnonzero(rows.ends)
    pair = empirical.pair[ending]
    source, target = empirical.pair_state[pair], rows.next_state[ending]
    chance = estimate.policy.mix[pair] * empirical.probability[ending] * ~empirical.terminal[source]
    named = empirical.terminal[target]
    into_terminals = csr_array((chance * named, (source, target)), shape=(empirical.size, empirical.size))
    return csr_array(estimate.raw_matrix + into_terminals), totals(source, chance * ~named, empirical.size)


def _main_states(onward: Matrix, arrivals: Floats, estimate: Estimate, most: int) -> Codes:
    """The main starts and endings, then the busiest states next to those chosen so far."""
    empirical, inward = estimate.empirical, onward.tocsc()
    # The logged count settles ties, such as among states that the policy never reaches.
    merit = (arrivals + 1e-12 * empirical.n + 1e-15 * (np.diff(inward.indptr) > 0))[:-1]
    linked = np.full(empirical.size, _APART)
    for chances in (estimate.start, arrivals * empirical.terminal):
        if chances is not None:
            main = np.flatnonzero(chances > 0.01 * chances.sum())
            linked[main[np.argsort(-chances[main], kind="stable")[: max(1, most // 4)]]] = 1e9
    codes: list[int] = []
    for _ in range(min(most, int(np.count_nonzero(merit)))):
        codes.append(code := int(np.argmax(merit * linked[:-1])))
        merit[code] = 0
        for links in (onward, inward):
            neighbours = links.indices[links.indptr[code] : links.indptr[code + 1]]
            linked[neighbours] = np.maximum(linked[neighbours], 1)
    return np.array(codes)[np.argsort(-arrivals[codes], kind="stable")]


def _detours(onward: Matrix, codes: Codes) -> Floats:
    """The chance of going from one shown state to another by way of hidden ones."""
    hidden = np.ones(onward.shape[0], bool)
    hidden[codes] = False
    reached, chances = onward[codes], np.zeros((len(codes), len(codes)))
    for _ in range(DETOUR):
        reached.data *= hidden[reached.indices]
        reached.eliminate_zeros()
        reached = reached @ onward
        chances += reached[:, codes].toarray()
    return chances


def _starts(estimate: Estimate, codes: Codes) -> list[Move]:
    if estimate.start is None:
        return []
    chances = sorted(enumerate(estimate.start[codes].tolist()), key=lambda start: -start[1])
    return [Move(None, row, chance, chance) for row, chance in chances[:5] if chance > 0.01]


def _worth_an_arrow(starts: list[Move], moves: list[Move], terminal: Flags, per_state: float) -> list[Move]:
    """Each state's main way in from the start and its main way out, then the busiest that are not faint."""
    states = len(terminal)
    falling = sorted(moves, key=lambda move: (-move.traffic, -move.chance))
    ways_in, reached = list(starts), {move.target for move in starts}
    while len(reached) < states:
        way = next((move for move in falling if move.source in reached and move.target not in reached), None)
        ways_in += [way] if way else []
        reached.add(way.target if way else min({*range(states)} - reached))
    ways_out = {move.source: move for move in reversed(falling)}.values()
    kept = {*ways_in, *ways_out}
    others = [move for move in falling if move not in kept and move.chance >= _FAINT]
    others.sort(key=lambda move: not terminal[move.target])  # how episodes end is what a reader looks for
    kept.update(others[: max(0, round(per_state * max(states, 8)) - len(kept))])
    return ways_in + [move for move in falling if move in kept and move not in ways_in]


def as_dot(flow: Flow) -> str:
    """Writes the graph in DOT. Nodes are numbered, so that a label is only ever a label."""
    lines = ["node [shape=box, style=rounded, fontname=Helvetica]", "edge [fontname=Helvetica, fontsize=10]"]
    if any(move.source is None for move in flow.moves):
        lines.append('start [label="Start", shape=plaintext]')
    names = words.distinct_labels(flow.states["name"], 120)
    for row, (name, state) in enumerate(zip(names, flow.states.iter_rows(named=True), strict=True)):
        text = _dot_label(
            name,
            words.with_interval(state["value"], state["low"], state["high"]),
            f"n = {words.count(state['n'])}" + ("" if state["status"] == "ok" else f", {state['status']}"),
        )
        lines.append(f"s{row} [label={text}{_DOT_STYLES.get(state['status'], '')}]")
        if state["stays"]:
            lines.append(_dot_edge(f"s{row}", f"s{row}", state["stays"]))
        if state["ends"]:
            lines.append(f'end{row} [label="End", shape=plaintext]')
            lines.append(_dot_edge(f"s{row}", f"end{row}", state["ends"]))
    for move in flow.moves:
        lines.append(
            _dot_edge("start" if move.source is None else f"s{move.source}", f"s{move.target}", move.chance)
        )
    return "digraph transitions {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _dot_edge(source: str, target: str, chance: float) -> str:
    return f"{source} -> {target} [label={_dot_label(words.percent(chance))}]"


def _dot_label(*lines: str) -> str:
    """Graphviz reads escapes such as \\N, and entities such as &lt;, in a quoted label."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
