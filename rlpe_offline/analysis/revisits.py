"""How often a chain comes back to each state: the diagonal of G = (I − P)⁻¹. See docs/credit.md#many-states.

A path that comes back stays within its strongly connected component. A component that is small or narrow is
solved exactly. In any other, the ways back of one or two steps are exact, and walks count the longer ones.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components

from rlpe_offline.counting.batches import map_in_threads
from rlpe_offline.errors import DataError
from rlpe_offline.model.empirical import Codes, Floats, Matrix, ratio, totals
from rlpe_offline.solver.equations import Indices
from rlpe_offline.solver.layout import by_component, entries, narrow_order
from rlpe_offline.steps.codes import stable_order

_EXACT_WORK = 2.5e10  # Σ width² over the states, which allows for any component of 4,000
_ROOM = 500  # a state's room counts as its width times this, so that all blocks fit in 400 MB
_SMALLEST_BLOCK = 32
_STEPS, _ROUNDS = 12_000_000, 8  # of all the walks together
_FIRST_WALKS, _LONGEST_WALK = 200, 30_000


@dataclass(frozen=True, eq=False)
class Revisits:
    """For each state k, what follows a start there. Row 0 is by all the walks, and rows 1 and 2 by halves."""

    visits: Floats  # G[k, k]
    paid: Floats  # Σ_i G[k, i] × pay[i, k]
    margin: Floats  # of `visits`, as a share of it, at about 95%. It is 0 where no walk was needed


def find_revisits(P: Matrix, pay: Matrix, stakes: Floats) -> Revisits:
    """`pay` is what a visit to i expects from its step to k. Walks start in proportion to `stakes`."""
    # Waiting in place comes out of the equations: I − P = diag(1 / stays) (I − moves).
    stays, own_pay = 1 / (1 - P.diagonal()), pay.diagonal()
    moves, pays = (csr_array(diags_array(stays) @ own) for own in (P, pay))
    component = connected_components(moves, connection="strong")[1]
    moves, pays = _within(moves, component), _within(pays, component)
    narrow, wide = _split_by_width(moves + abs(pays), component)
    visits, paid, margin = np.ones((3, len(stays))), np.zeros((3, len(stays))), np.zeros(len(stays))
    if len(narrow):
        visits[:, narrow], paid[:, narrow] = _by_blocks(moves[narrow][:, narrow], pays[narrow][:, narrow])
    if stakes[wide].any():
        walked = _by_walks(moves[wide][:, wide], pays[wide][:, wide], stakes[wide])
        visits[:, wide], paid[:, wide], margin[wide] = walked.visits, walked.paid, walked.margin
    return Revisits(visits * stays, paid + visits * stays * own_pay, margin)


def _rows(P: Matrix) -> Codes:
    return np.repeat(np.arange(P.shape[0]), np.diff(P.indptr))


def _within(P: Matrix, component: Indices) -> Matrix:
    """The entries between different states of one component."""
    rows = _rows(P)
    return entries(P, (component[rows] == component[P.indices]) & (rows != P.indices) & (P.data != 0))


def _furthest(links: Matrix) -> Codes:
    """For each state, the last one that is linked either way to it or to an earlier state."""
    rows, furthest = _rows(links), np.arange(links.shape[0])
    np.maximum.at(furthest, np.minimum(rows, links.indices), np.maximum(rows, links.indices))
    return np.maximum.accumulate(furthest)


def _split_by_width(links: Matrix, component: Indices) -> tuple[Indices, Indices]:
    """The states on a cycle that can be solved exactly, in an order that keeps links short, and the rest."""
    sizes = np.bincount(component)
    order = narrow_order(csr_array(links + links.T), component, len(sizes))
    order = by_component(order, component, len(sizes))
    order = order[sizes[component[order]] > 1]
    width = _furthest(links[order][:, order]) - np.arange(len(order))
    work = np.bincount(component[order], width * np.maximum(width, float(_ROOM)), len(sizes))
    cheapest = np.argsort(work, kind="stable")
    is_narrow = np.isin(component[order], cheapest[np.cumsum(work[cheapest]) <= _EXACT_WORK])
    return order[is_narrow], np.sort(order[~is_narrow])


def _by_blocks(moves: Matrix, pays: Matrix) -> tuple[Floats, Floats]:
    """Cut the states into blocks that lead only to their neighbours, and invert those. For blocks a, b:

    forward    H_b = (I − P_bb − P_ba H_a P_ab)⁻¹
    backward   G_ab = H_a P_ab G_bb      G_ba = G_bb P_ba H_a      G_aa = H_a + G_ab P_ba H_a
    """
    size, furthest, bounds = moves.shape[0], _furthest(moves + abs(pays)), [0, 0]
    while (stop := bounds[-1]) < size:
        bounds.append(min(size, max(stop + _SMALLEST_BLOCK, furthest[stop - 1] + 1 if stop else 0)))
    blocks = [slice(*ends) for ends in pairwise(bounds)]  # the first is empty
    inverses: list[NDArray[np.floating]] = [np.zeros((0, 0))]
    for a, b in pairwise(blocks):
        around = _block(moves, b, a) @ inverses[-1] @ _block(moves, a, b)
        inverses.append(np.linalg.inv(np.eye(len(around)) - _block(moves, b, b) - around))
    visits, paid, own = np.empty(size), np.zeros(size), inverses.pop()
    for b, a in pairwise(reversed(blocks)):
        before = inverses.pop()
        back = _block(moves, b, a) @ before
        onward = before @ _block(moves, a, b) @ own
        visits[b] = own.diagonal()
        if pays.nnz:
            for to, by, inverse in ((b, b, own), (a, b, onward), (b, a, own @ back)):
                paid[to] += np.einsum("ki,ik->k", inverse, _block(pays, by, to))
        own = before + onward @ back
    return visits, paid


def _block(P: Matrix, rows: slice, columns: slice) -> Floats:
    """P[rows, columns] as an array. scipy's slicing takes longer than a small block's inverse."""
    offsets = P.indptr[rows.start : rows.stop + 1]
    block, held = np.zeros((len(offsets) - 1, columns.stop - columns.start)), slice(offsets[0], offsets[-1])
    row = np.arange(len(block)).repeat(offsets[1:] - offsets[:-1])
    column = P.indices[held] - columns.start
    inside = (column >= 0) & (column < block.shape[1])
    block[row[inside], column[inside]] = P.data[held][inside]
    return block


def _by_walks(moves: Matrix, pays: Matrix, stakes: Floats) -> Revisits:
    """With f the chance of coming back, G[k, k] = 1 / (1 − f). Each visit of a walk is one trial of f:

    1 − f = (1 − Σ_i P[k, i] P[i, k]) × (1 − the share of the other trials that came back)
    """
    size, walker = moves.shape[0], _Walker(moves, pays, stakes)
    walks = 1 + _STEPS // _ROUNDS * _FIRST_WALKS // len(walker.walk(_FIRST_WALKS, seed=_ROUNDS).state)
    rounds = map_in_threads(lambda seed: _count_trials(walker.walk(walks, seed), size), range(_ROUNDS))
    halves = np.zeros((2, 3, size))
    for turn, counted in enumerate(rounds):
        halves[turn % 2] += counted
    trials, came_back, earned = np.stack([halves.sum(axis=0), *halves], axis=1)
    soon, paid_soon = np.stack([moves.multiply(own.T).sum(axis=1) for own in (moves, pays)])
    visits = 1 / ((1 - soon) * (1 - ratio(came_back, trials)))
    # Two standard errors, with two more trials of each outcome, as in the Agresti-Coull interval.
    margin = 2 * np.sqrt((came_back[0] + 2) / (trials[0] - came_back[0] + 2) / (trials[0] + 4))
    return Revisits(visits, visits * (paid_soon + (1 - soon) * ratio(earned, trials)), margin)


@dataclass(frozen=True, eq=False)
class _Visits:
    """The visits of some walks, in the order of time."""

    walk: Codes
    time: Codes
    state: Codes
    pay: Floats  # for the step that led here


class _Walker:
    """Walks a chain until each walk has ended or left it."""

    def __init__(self, moves: Matrix, pays: Matrix, stakes: Floats) -> None:
        self._targets = moves.indices
        self._starts, self._chances = np.cumsum(stakes), np.cumsum(moves.data)
        self._before = np.append(0.0, self._chances)[moves.indptr]
        self._pays = pays[_rows(moves), moves.indices] / moves.data if pays.nnz else np.zeros(moves.nnz)

    def walk(self, walks: int, seed: int) -> _Visits:
        """Each search is for sorted numbers, which keeps it in the processor's cache."""
        random = np.random.default_rng(seed)
        state = np.searchsorted(self._starts, np.sort(random.random(walks)) * self._starts[-1])
        walk, pay = np.arange(walks), np.zeros(walks)
        visits: list[tuple[Codes, Codes, Codes, Floats]] = []
        while len(walk):
            if len(visits) == _LONGEST_WALK:
                raise DataError(
                    f"Episodes of over {_LONGEST_WALK:,} steps are too long for shares of the credit among "
                    "so many states. Use coarser states, --gamma or --by."
                )
            visits.append((walk, np.full(len(walk), len(visits)), state, pay))
            lot = self._before[state] + random.random(len(walk))
            going = np.flatnonzero(lot < self._before[state + 1])
            going = going[np.argsort(lot[going])]
            move = np.searchsorted(self._chances, lot[going], "right")
            walk, state, pay = walk[going], self._targets[move], self._pays[move]
        return _Visits(*map(np.concatenate, zip(*visits, strict=True)))


def _count_trials(visits: _Visits, size: int) -> Floats:
    """For each state: its visits but those back in two steps, those that came back later, and their pay."""
    walks = int(visits.walk.max()) + 1
    order, keys = stable_order(visits.state * walks + visits.walk, size * walks)
    again = np.flatnonzero(keys[1:] == keys[:-1])
    left, back = order[again], order[again + 1]
    is_soon = visits.time[back] - visits.time[left] == 2
    state = visits.state[back]
    trials = np.bincount(visits.state, minlength=size) - totals(state, is_soon, size)
    return np.stack([trials, totals(state, ~is_soon, size), totals(state, ~is_soon * visits.pay[back], size)])
