"""An order of the states in which the equations are block triangular, and each block is narrow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from rlpe_offline.solver.equations import Floats, Indices, SparseMatrix
from rlpe_offline.solver.graph import breadth_first

# A block of its own costs a component about as much time as this many entries in a shared factorisation.
_BLOCK_COST = 10_000
_FILL_FOR_EACH_ENTRY = 16


@dataclass(frozen=True)
class Block:
    """Consecutive states that lead only to each other and to earlier blocks."""

    states: slice
    components: int
    shared: bool  # its components are known to factorise together, in this order, with little fill


@dataclass(frozen=True)
class Layout:
    order: Indices
    blocks: list[Block]
    pattern: tuple[NDArray[np.integer], NDArray[np.integer]]

    def fits(self, P: SparseMatrix) -> bool:
        return np.array_equal(P.indptr, self.pattern[0]) and np.array_equal(P.indices, self.pattern[1])


def lay_out(P: SparseMatrix) -> Layout:
    """Strongly connected components, successors first. The cheap ones are gathered into shared blocks."""
    pattern = (P.indptr, P.indices)
    if not P.has_canonical_format:  # scipy's search can hang on a repeated entry
        P = P.copy()
        P.sum_duplicates()
    # In random order every step of a search misses the cache. One search puts neighbours side by side.
    near = breadth_first(P, np.array([0]))
    if len(near) < 0.9 * P.shape[0]:
        return Layout(*_order_and_blocks(P), pattern)
    missed = np.ones(P.shape[0], dtype=bool)
    missed[near] = False
    near = np.concatenate([np.flatnonzero(missed), near], dtype=np.int32)
    order, blocks = _order_and_blocks(reordered(P, near))
    return Layout(near[order], blocks, pattern)


def _order_and_blocks(P: SparseMatrix) -> tuple[Indices, list[Block]]:
    n = P.shape[0]
    # scipy numbers the components as its depth-first search finishes them, so successors come first.
    count, component = connected_components(P, connection="strong")
    if count == n:
        return inverse(component), [Block(slice(0, n), n, shared=True)]
    if count == 1:
        return narrow_order(P, component, 1), [Block(slice(0, n), 1, shared=False)]

    target = component[P.indices]
    inside = np.repeat(component, np.diff(P.indptr)) == target
    within = entries(P, inside)
    sizes = np.bincount(component)
    order = by_component(narrow_order(within, component, count), component, count)
    # An edge into a component can fill in an entry for each of its states.
    entering = np.bincount(target[~inside], minlength=count)
    room = _BLOCK_COST + _FILL_FOR_EACH_ENTRY * (sizes + entering) - sizes * entering
    cheap = sizes**2 <= room
    if np.count_nonzero(~cheap) > 16:  # enough blocks to be worth a closer look
        below, above = envelope(reordered(within, order))
        cheap = np.bincount(component[order], below + above) <= room
    return order, _blocks(sizes, cheap)


def envelope(P: SparseMatrix) -> tuple[Floats, Floats]:
    """For each pivot, the most entries that LU in this order can make below it, and to its right."""
    n = P.shape[0]
    states = np.arange(n, dtype=P.indices.dtype)
    rows = np.repeat(states, np.diff(P.indptr))

    def open_at_each_pivot(line: NDArray[np.integer], place: NDArray[np.integer]) -> Floats:
        first = states.copy()
        np.minimum.at(first, line, place)
        return np.cumsum(np.bincount(first, minlength=n) - 1.0)

    return open_at_each_pivot(rows, P.indices), open_at_each_pivot(P.indices, rows)


def reordered(P: SparseMatrix, order: Indices) -> SparseMatrix:
    rows = P[order]
    return csr_array((rows.data, inverse(order)[rows.indices], rows.indptr.astype(np.int32)), shape=P.shape)


def entries(P: SparseMatrix, keep: NDArray[np.bool_]) -> SparseMatrix:
    """P with only those of its stored entries that `keep` marks."""
    kept_before = np.zeros(len(keep) + 1, dtype=P.indptr.dtype)
    np.cumsum(keep, out=kept_before[1:])
    return csr_array((P.data[keep], P.indices[keep], kept_before[P.indptr]), shape=P.shape)


def inverse(permutation: Indices) -> Indices:
    places = np.empty(len(permutation), dtype=np.int32)
    places[permutation] = np.arange(len(permutation), dtype=np.int32)
    return places


def narrow_order(within: SparseMatrix, component: Indices, count: int) -> Indices:
    """Breadth-first from a far corner of each component, reversed.

    This is reverse Cuthill-McKee without its sorting by degree, which is quadratic around a popular state.
    """
    order = np.arange(len(component), dtype=np.int32)
    for _ in range(2):
        last = np.zeros(count, dtype=np.int32)
        np.maximum.at(last, component[order], np.arange(len(order), dtype=np.int32))
        order = breadth_first(within, order[last])
    return order[::-1].copy()


def by_component(order: Indices, component: Indices, count: int) -> Indices:
    """A stable sort in linear time, which is how scipy gathers entries into rows."""
    places = np.arange(len(order), dtype=np.int32)
    table = csr_array((order, (component[order], places)), shape=(count, len(order)))
    return table.data


def _blocks(sizes: NDArray[np.intp], cheap: NDArray[np.bool_]) -> list[Block]:
    firsts = np.flatnonzero(np.r_[True, ~(cheap[1:] & cheap[:-1])]).tolist()
    offsets = np.r_[0, np.cumsum(sizes)]
    return [
        Block(slice(int(offsets[first]), int(offsets[stop])), stop - first, bool(cheap[first]))
        for first, stop in zip(firsts, [*firsts[1:], len(sizes)], strict=True)
    ]
