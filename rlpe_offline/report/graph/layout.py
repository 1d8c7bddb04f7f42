"""A layered drawing of a small directed graph, top to bottom, in the manner of Sugiyama.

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

import numpy as np
from scipy.optimize import linprog

_WIDEST_ROW = 800  # pixels of boxes; the lines between them add to it
_GAP, _LABEL_ROOM, _LINE_ROOM = 8, 17, 3  # pixels; a room is taken on each side
_TRIES = 800


@dataclass(frozen=True)
class Link:
    source: int
    target: int
    weight: float  # from 0 to 1; heavier links are kept short and straight


@dataclass(frozen=True)
class Layout:
    """Points are numbered: the boxes, then the waypoints. A route runs from box to box."""

    x: list[float]
    level: list[int]
    routes: list[list[int]]


def layered(rooms: Sequence[tuple[float, float]], links: Sequence[Link]) -> Layout:
    """`rooms` is what each box needs to the left and right of its middle. Earlier links point down."""
    level = [2 * rank for rank in _ranks(np.sum(rooms, axis=1), _downward(len(rooms), links))]
    room, routes, pieces = list(rooms), [], []
    for link in links:
        step = 1 if level[link.target] > level[link.source] else -1
        passed = range(level[link.source] + step, level[link.target], step)
        route = [link.source, *range(len(level), len(level) + len(passed)), link.target]
        level += passed
        room += [(_LABEL_ROOM, _LABEL_ROOM)] + [(_LINE_ROOM, _LINE_ROOM)] * (len(passed) - 1)
        routes.append(route)
        pieces += [Link(upper, lower, 1 + 2 * link.weight) for upper, lower in pairwise(route[::step])]
    return Layout(_positions(_untangled(level, pieces), room, pieces, len(rooms)), level, routes)


def _downward(boxes: int, links: Sequence[Link]) -> list[Link]:
    """The links without cycles: where one would close a cycle of earlier ones, it is turned round."""
    reaches, turned = np.eye(boxes, dtype=bool), []
    for link in links:
        upper, lower = link.source, link.target
        if reaches[lower, upper]:
            upper, lower = lower, upper
        reaches[reaches[:, upper]] |= reaches[lower]
        turned.append(Link(upper, lower, link.weight))
    return turned


def _ranks(widths: np.ndarray, links: list[Link]) -> list[int]:
    """The rows that make the links shortest, with the last boxes of an overfull row sent further down."""
    boxes = len(widths)
    cost = np.full(boxes, 0.01)
    for link in links:
        cost[[link.source, link.target]] += np.array([-1, 1]) * (1 + link.weight)
    above = [(link.source, link.target, 1.0) for link in links]
    lowest = np.zeros(boxes)
    while True:
        ranks = np.rint(_least(cost, _apart(boxes, above), lowest)).astype(int)
        crowded = np.flatnonzero(np.bincount(ranks, widths) > max(_WIDEST_ROW, widths.max()))
        if not len(crowded):
            return list(np.unique(ranks, return_inverse=True)[1].tolist())
        abreast = np.flatnonzero(ranks == crowded[0])
        extra = abreast[1:][np.cumsum(widths[abreast])[1:] > _WIDEST_ROW]
        above += [(abreast[0], box, 1.0) for box in extra]


def _untangled(level: list[int], pieces: list[Link]) -> list[list[int]]:
    """Each level's points from left to right, found by moving one at random and keeping what helps."""
    neighbours: dict[tuple[int, int], list[int]] = defaultdict(list)
    between: dict[int, list[Link]] = defaultdict(list)
    for piece in pieces:
        neighbours[piece.source, 1].append(piece.target)
        neighbours[piece.target, -1].append(piece.source)
        between[level[piece.source]].append(piece)

    def swept(rows: list[list[int]], pivot: int, reach: int) -> tuple[float, list[list[int]]]:
        """With the levels around the pivot's put in its order, and how tangled that leaves them."""
        place = {point: index for row in rows for index, point in enumerate(row)}
        for side, others in ((-1, rows[pivot + 1 :]), (1, rows[:pivot][::-1])):
            for row in others[:reach]:
                _sort_by_neighbours(row, place, {point: neighbours[point, side] for point in row})
        return sum(_crossings(some, place) for some in between.values()) + 0.05 * _slant(pieces, rows), rows

    levels, chance = max(level) + 1, random.Random(0)
    best = swept([[point for point, at in enumerate(level) if at == row] for row in range(levels)], 0, levels)
    for _ in range(_TRIES):
        rows, pivot = [*map(list, best[1])], chance.randrange(levels)
        if row := rows[pivot]:
            row.insert(chance.randrange(len(row)), row.pop(chance.randrange(len(row))))
        tried = swept(rows, pivot, chance.choice([0, 1, 2, 3, levels]))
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
    matrix, limits = _apart(size, gaps)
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
    x = (_least(cost + lean, constraints, lowest) + _least(cost - lean, constraints, lowest)) / 2
    return list(x[:points].tolist())


def _apart(size: int, gaps: Sequence[tuple[int, int, float]]) -> tuple[np.ndarray, np.ndarray]:
    """Constraints that put the second unknown of each gap that far past the first."""
    matrix = np.zeros((len(gaps), size))
    for row, (first, second, _) in enumerate(gaps):
        matrix[row, [first, second]] = 1, -1
    return matrix, -np.array([gap for _, _, gap in gaps], float)


def _least(cost: np.ndarray, constraints: tuple[np.ndarray, np.ndarray], lowest: np.ndarray) -> np.ndarray:
    return np.asarray(linprog(cost, *constraints, bounds=[(low, None) for low in lowest]).x)
