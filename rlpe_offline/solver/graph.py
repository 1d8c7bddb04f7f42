"""Questions about which states lead to which. A stored zero is no edge."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from rlpe_offline.solver.equations import Indices, SparseMatrix

# Most questions are settled by a few products, sooner than scipy's graph routines can be imported.
_SWEEPS = 12
_SMALL = 200


def reaching(P: SparseMatrix, targets: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The states with a path to a target, the targets included."""
    found = np.array(targets, dtype=bool)
    n, count = len(found), np.count_nonzero(found)
    for sweep in range(n if n <= _SMALL else _SWEEPS):
        if count in (0, n):
            return found
        if n > _SMALL and count * 2 ** (_SWEEPS - sweep) < n:
            break
        found |= P @ found.astype(float) > 0
        before, count = count, np.count_nonzero(found)
        if count == before:
            return found
    if count:
        found[breadth_first(_edges(P).T.tocsr(), np.flatnonzero(found))] = True
    return found


def closed_classes(P: SparseMatrix, leaks: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Number, from 0, the sets of states that reach each other and nothing else, and never leak.

    A state outside any has −1. A state with no edges that does not leak is a class of its own.
    """
    classes = np.full(len(leaks), -1, dtype=np.intp)
    trapped = np.flatnonzero(~reaching(P, leaks))
    if len(trapped) == 0:
        return classes
    from scipy.sparse.csgraph import connected_components

    edges = _edges(P[trapped][:, trapped])
    count, component = connected_components(edges, connection="strong")
    source, target = (component[ends] for ends in edges.nonzero())
    closed = np.ones(count, dtype=bool)
    closed[source[source != target]] = False
    classes[trapped] = np.where(closed, np.cumsum(closed) - 1, -1)[component]
    return classes


def breadth_first(P: SparseMatrix, starts: NDArray[np.integer]) -> Indices:
    """The states that the stored entries lead to from any of `starts`, nearest first."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    if len(starts) == 1:
        return breadth_first_order(P, int(starts[0]), return_predecessors=False)
    # One extra state, n, leads to every start, so that one search serves them all.
    n = P.shape[0]
    indices = np.concatenate([P.indices, starts], dtype=np.int32)
    indptr = np.concatenate([P.indptr, [len(indices)]], dtype=np.int32)
    edges = csr_array((np.ones(len(indices)), indices, indptr), shape=(n + 1, n + 1))
    return breadth_first_order(edges, n, return_predecessors=False)[1:]


def _edges(P: SparseMatrix) -> SparseMatrix:
    """scipy's searches follow stored zeros, and can hang on a repeated entry."""
    edges = P.copy()
    edges.sum_duplicates()
    edges.eliminate_zeros()
    return edges
