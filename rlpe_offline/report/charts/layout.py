"""Places the transition graph's boxes and arrows in layers, top to bottom, in the manner of Sugiyama.

Boxes stand on even levels. Each link has a waypoint on every level that it passes, so a line never runs
through a box, and the waypoint next to its source has room for a label.
"""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from statistics import fmean
from typing import TypeAlias

import numpy as np
from scipy.optimize import linprog

from rlpe_offline.report.charts.flow import Flow, Move

WIDEST_ROW = 800  # pixels of boxes; the lines between them add to it
_GAP, _LABEL_ROOM, _LINE_ROOM = 8, 17, 3  # pixels; a room is taken on each side
_TRIES, _FRUITLESS_TRIES = 800, 200

_LEVEL_GAP = 34  # from a box to the labels between two rows
_SIDE_ROOM = 78  # for a self-loop and an ending
_HEAD = 8
START_SIZE = (64, 26)

Point: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class Link:
    source: int
    target: int
    weight: float  # from 0 to 1; heavier links are kept short and straight


@dataclass(frozen=True)
class Layout:
    """Where the boxes and waypoints stand.

    Points are numbered: the boxes, then the waypoints. A route runs from box to box.
    """

    x: tuple[float, ...]
    level: tuple[int, ...]
    routes: tuple[tuple[int, ...], ...]


def layer_graph(
    rooms: Sequence[tuple[float, float]], links: Sequence[Link], widest_row: float = WIDEST_ROW
) -> Layout:
    """Gives each box a level and a position, and each link a route.

    `rooms` is what each box needs to the left and right of its middle. Earlier links point down.
    """
    level = [2 * rank for rank in _ranks(np.sum(rooms, axis=1), _break_cycles(len(rooms), links), widest_row)]
    room, routes, pieces = list(rooms), [], []
    for link in links:
        step = 1 if level[link.target] > level[link.source] else -1
        passed = range(level[link.source] + step, level[link.target], step)
        route = [link.source, *range(len(level), len(level) + len(passed)), link.target]
        level += passed
        room += [(_LABEL_ROOM, _LABEL_ROOM)] + [(_LINE_ROOM, _LINE_ROOM)] * (len(passed) - 1)
        routes.append(route)
        pieces += [Link(upper, lower, 1 + 2 * link.weight) for upper, lower in pairwise(route[::step])]
    x = _positions(_untangle(level, pieces), room, pieces, len(rooms))
    return Layout(tuple(x), tuple(level), tuple(map(tuple, routes)))


def _break_cycles(boxes: int, links: Sequence[Link]) -> list[Link]:
    """The links without cycles: where one would close a cycle of earlier ones, it is turned round."""
    reaches, turned = np.eye(boxes, dtype=bool), []
    for link in links:
        upper, lower = link.source, link.target
        if reaches[lower, upper]:
            upper, lower = lower, upper
        reaches[reaches[:, upper]] |= reaches[lower]
        turned.append(Link(upper, lower, link.weight))
    return turned


def _ranks(widths: np.ndarray, links: list[Link], widest_row: float) -> list[int]:
    """The rows that make the links shortest, with the last boxes of an overfull row sent further down."""
    boxes = len(widths)
    cost = np.full(boxes, 0.01)
    for link in links:
        cost[[link.source, link.target]] += np.array([-1, 1]) * (1 + link.weight)
    above = [(link.source, link.target, 1.0) for link in links]
    lowest = np.zeros(boxes)
    while True:
        ranks = np.rint(_minimise(cost, _gap_constraints(boxes, above), lowest)).astype(int)
        crowded = np.flatnonzero(np.bincount(ranks, widths) > max(widest_row, widths.max()))
        if not len(crowded):
            return list(np.unique(ranks, return_inverse=True)[1].tolist())
        abreast = np.flatnonzero(ranks == crowded[0])
        extra = abreast[1:][np.cumsum(widths[abreast])[1:] > widest_row]
        above += [(abreast[0], box, 1.0) for box in extra]


def _untangle(level: list[int], pieces: list[Link]) -> list[list[int]]:
    """Each level's points from left to right, found by moving one at random and keeping what helps."""
    neighbours: dict[tuple[int, int], list[int]] = defaultdict(list)
    between: dict[int, list[Link]] = defaultdict(list)
    for piece in pieces:
        neighbours[piece.source, 1].append(piece.target)
        neighbours[piece.target, -1].append(piece.source)
        between[level[piece.source]].append(piece)

    def sweep(rows: list[list[int]], pivot: int, reach: int) -> tuple[float, list[list[int]]]:
        """With the levels around the pivot's put in its order, and how tangled that leaves them."""
        place = {point: index for row in rows for index, point in enumerate(row)}
        for side, others in ((-1, rows[pivot + 1 :]), (1, rows[:pivot][::-1])):
            for row in others[:reach]:
                _sort_by_neighbours(row, place, {point: neighbours[point, side] for point in row})
        return sum(_crossings(some, place) for some in between.values()) + 0.05 * _slant(pieces, rows), rows

    levels, chance = max(level) + 1, random.Random(0)
    best = sweep([[point for point, at in enumerate(level) if at == row] for row in range(levels)], 0, levels)
    improved = 0
    for attempt in range(_TRIES):
        if attempt > improved + _FRUITLESS_TRIES:
            break
        rows, pivot = [*map(list, best[1])], chance.randrange(levels)
        if row := rows[pivot]:
            row.insert(chance.randrange(len(row)), row.pop(chance.randrange(len(row))))
        tried = sweep(rows, pivot, chance.choice([0, 1, 2, 3, levels]))
        improved = attempt if tried[0] < best[0] - 1e-9 else improved
        best = tried if tried[0] <= best[0] else best
    return best[1]


def _sort_by_neighbours(row: list[int], place: dict[int, int], neighbours: dict[int, list[int]]) -> None:
    """A point without neighbours on this side keeps its place."""
    moving = [point for point in row if neighbours[point]]
    ordered = iter(sorted(moving, key=lambda point: fmean([place[other] for other in neighbours[point]])))
    row[:] = [next(ordered) if neighbours[point] else point for point in row]
    place.update({point: index for index, point in enumerate(row)})


def _crossings(pieces: list[Link], place: dict[int, int]) -> float:
    return sum(
        one.weight * other.weight
        for one, other in combinations(pieces, 2)
        if (place[one.source] - place[other.source]) * (place[one.target] - place[other.target]) < 0
    )


def _slant(pieces: list[Link], rows: list[list[int]]) -> float:
    """Among orders that cross as often, the one with its heavy links down the middle reads best."""
    offset = {point: index - (len(row) - 1) / 2 for row in rows for index, point in enumerate(row)}
    return sum(piece.weight**2 * abs(offset[piece.source] - offset[piece.target]) for piece in pieces)


def _positions(
    rows: list[list[int]], room: list[tuple[float, float]], pieces: list[Link], boxes: int
) -> list[float]:
    """The least sideways travel in the least width. The unknowns: each x, each piece's travel, the width."""
    points, size = len(room), len(room) + len(pieces) + 1
    gaps = [(a, b, room[a][1] + _GAP + room[b][0]) for row in rows for a, b in pairwise(row)]
    gaps += [(row[-1], size - 1, room[row[-1]][1]) for row in rows if row]
    matrix, limits = _gap_constraints(size, gaps)
    travel, cost = np.zeros((len(pieces), size)), np.zeros(size)
    slack = np.zeros(len(pieces))
    for index, piece in enumerate(pieces):
        travel[index, [piece.source, piece.target]] = 1, -1
        at_a_box = min(piece.source, piece.target) < boxes
        cost[points + index] = piece.weight * (1 if at_a_box else 3)  # long lines should run straight
    cost[-1] = 6
    allowed = np.eye(len(pieces), size, points)
    constraints = np.vstack([matrix, travel - allowed, -travel - allowed]), np.hstack([limits, slack, slack])
    lowest = np.array([left for left, _ in room] + [0] * (len(pieces) + 1), float)
    # Many placings are equally good. The mean of the leftmost and rightmost is one too, and is symmetric.
    lean = 1e-4 * (np.arange(size) < points)
    x = (_minimise(cost + lean, constraints, lowest) + _minimise(cost - lean, constraints, lowest)) / 2
    return list(x[:points].tolist())


def _gap_constraints(size: int, gaps: Sequence[tuple[int, int, float]]) -> tuple[np.ndarray, np.ndarray]:
    """Constraints that put the second unknown of each gap that far past the first."""
    matrix = np.zeros((len(gaps), size))
    for row, (first, second, _) in enumerate(gaps):
        matrix[row, [first, second]] = 1, -1
    return matrix, -np.array([gap for _, _, gap in gaps], float)


def _minimise(cost: np.ndarray, constraints: tuple[np.ndarray, np.ndarray], lowest: np.ndarray) -> np.ndarray:
    return np.asarray(linprog(cost, *constraints, bounds=[(low, None) for low in lowest]).x)


@dataclass(frozen=True)
class Arrow:
    """A move as it is drawn."""

    move: Move
    line: str  # SVG paths
    head: str
    width: float
    label_at: Point
    goes_up: bool


@dataclass(frozen=True)
class Drawing:
    """The whole graph in pixels."""

    middles: tuple[Point, ...]  # of the states' boxes
    start: Point | None
    arrows: tuple[Arrow, ...]
    width: float
    height: float


def draw_flow(flow: Flow, box: tuple[float, float], widest_row: float = WIDEST_ROW) -> Drawing:
    """Turns a flow into pixels. `box` is the width and height of a state."""
    has_start = any(move.source is None for move in flow.moves)
    first = int(has_start)
    sizes = [START_SIZE] * first + [box] * flow.states.height
    sides = [False] * first + (flow.states["stays"] + flow.states["ends"] > 0).to_list()
    rooms = [
        (w / 2 + 4, w / 2 + (_SIDE_ROOM if side else 4)) for (w, _), side in zip(sizes, sides, strict=True)
    ]
    busiest = max((move.traffic for move in flow.moves), default=0) or 1
    links = [
        Link(0 if move.source is None else move.source + first, move.target + first, move.traffic / busiest)
        for move in flow.moves
    ]
    layout = layer_graph(rooms, links, widest_row)
    pitch = box[1] / 2 + _LEVEL_GAP
    y = [box[1] / 2 + 2 + level * pitch for level in layout.level]
    ports = _ports(layout, sizes)
    labels = [(layout.x[route[1]], y[route[1]]) for route in layout.routes]
    arrows = []
    for move, link, route in zip(flow.moves, links, layout.routes, strict=True):
        down = 1 if y[link.target] > y[link.source] else -1
        points = [(ports[route[0], route[1]], y[link.source] + down * sizes[link.source][1] / 2)]
        for point in route[1:-1]:
            # A line passes a row of boxes straight, so that it cannot cut a corner of one.
            reach = (0,) if layout.level[point] % 2 else (-box[1] / 2, box[1] / 2)
            points += [(layout.x[point], y[point] + down * offset) for offset in reach]
        points.append((ports[route[-1], route[-2]], y[link.target] - down * (box[1] / 2 + 1 + _HEAD)))
        width = 1 + 4 * link.weight**0.7
        line, head = _curve(_drop_waypoints(points, labels)), _head(points[-1], down, width)
        arrows.append(Arrow(move, line, head, width, points[1], down < 0))
    middles = tuple(zip(layout.x, y, strict=True))[: len(sizes)]
    right = max(x + (rooms[point][1] if point < len(rooms) else 20) for point, x in enumerate(layout.x))
    return Drawing(
        middles[first:], middles[0] if has_start else None, tuple(arrows), right, max(y) + box[1] / 2 + 4
    )


def _ports(layout: Layout, sizes: list[tuple[float, float]]) -> dict[tuple[int, int], float]:
    """Where the line from each waypoint meets its box: spread along the edge, in the order of arrival."""
    edges: dict[tuple[int, int], list[int]] = defaultdict(list)
    for route in layout.routes:
        for box, waypoint in (route[:2], route[:-3:-1]):
            edges[box, layout.level[waypoint]].append(waypoint)
    ports = {}
    for (box, _), waypoints in edges.items():
        reach = sizes[box][0] / 2 - 12
        gap = min(18, 2 * reach / len(waypoints))
        waypoints.sort(key=layout.x.__getitem__)
        left = layout.x[box] - reach
        for place, waypoint in enumerate(waypoints):
            right = layout.x[box] + reach - gap * (len(waypoints) - 1 - place)
            ports[box, waypoint] = min(max(layout.x[waypoint], left), right)
            left = ports[box, waypoint] + gap
    return ports


def _drop_waypoints(points: list[Point], labels: list[Point]) -> list[Point]:
    """Drops the waypoints between rows that no label is near, so that a bend has the whole gap."""
    heights = {y for _, y in labels}

    def needed(before: Point, point: Point, after: Point) -> bool:
        left, right = min(before[0], after[0]) - 18, max(before[0], after[0]) + 18
        return point[1] not in heights or any(y == point[1] and left < x < right for x, y in labels)

    inner = [trio[1] for trio in zip(points[1:], points[2:], points[3:], strict=False) if needed(*trio)]
    return [*points[:2], *inner, points[-1]]


def _curve(points: list[Point]) -> str:
    """A smooth SVG path through the points, upright at both ends and with no sideways overshoot."""
    slopes = [(x1 - x0) / (y1 - y0) for (x0, y0), (x1, y1) in pairwise(points)]
    leans = [0, *(2 * a * b / (a + b) if a * b > 0 else 0 for a, b in pairwise(slopes)), 0]
    path = "M{:.1f},{:.1f}".format(*points[0])
    for ((x0, y0), (x1, y1)), (lean0, lean1) in zip(pairwise(points), pairwise(leans), strict=True):
        pull = (y1 - y0) * 0.45
        controls = (x0 + lean0 * pull, y0 + pull), (x1 - lean1 * pull, y1 - pull), (x1, y1)
        path += "C" + " ".join(f"{x:.1f},{y:.1f}" for x, y in controls)
    return path


def _head(base: Point, down: int, width: float) -> str:
    (x, y), half = base, 3.5 + width / 2
    return f"M{x - half:.1f},{y:.1f}L{x + half:.1f},{y:.1f}L{x:.1f},{y + down * _HEAD:.1f}Z"
