"""From a flow to pixels: where each box stands, and the path of each arrow."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from rlpe_offline.report.graph.flow import Flow, Move
from rlpe_offline.report.graph.layout import Layout, Link, layered

_LEVEL_GAP = 34  # from a box to the labels between two rows
_SIDE_ROOM = 78  # for a self-loop and an ending
_HEAD = 8
START_SIZE = (64, 26)

Point: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class Arrow:
    move: Move
    line: str  # SVG paths
    head: str
    width: float
    label_at: Point
    goes_up: bool


@dataclass(frozen=True)
class Drawing:
    middles: list[Point]  # of the states' boxes
    start: Point | None
    arrows: list[Arrow]
    width: float
    height: float


def drawn(flow: Flow, box: tuple[float, float]) -> Drawing:
    """`box` is the width and height of a state."""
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
    layout = layered(rooms, links)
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
        line, head = _curve(_eased(points, labels)), _head(points[-1], down, width)
        arrows.append(Arrow(move, line, head, width, points[1], down < 0))
    middles = list(zip(layout.x, y, strict=True))[: len(sizes)]
    right = max(x + (rooms[point][1] if point < len(rooms) else 20) for point, x in enumerate(layout.x))
    return Drawing(middles[first:], middles[0] if has_start else None, arrows, right, max(y) + box[1] / 2 + 4)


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


def _eased(points: list[Point], labels: list[Point]) -> list[Point]:
    """Without the waypoints between rows that no label is near, so that a bend has the whole gap."""
    heights = {y for _, y in labels}

    def needed(before: Point, point: Point, after: Point) -> bool:
        left, right = min(before[0], after[0]) - 18, max(before[0], after[0]) + 18
        return point[1] not in heights or any(y == point[1] and left < x < right for x, y in labels)

    inner = [trio[1] for trio in zip(points[1:], points[2:], points[3:], strict=False) if needed(*trio)]
    return [*points[:2], *inner, points[-1]]


def _curve(points: list[Point]) -> str:
    """Upright at both ends, and never further sideways than the points on either side."""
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
