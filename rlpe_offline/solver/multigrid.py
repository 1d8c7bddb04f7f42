"""Algebraic multigrid, from pyamg's parts.

pyamg's own drivers cannot be stopped when the coarse levels fill in, as they do on an expander, and cannot
run transposed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array, diags_array, triu
from scipy.sparse.csgraph import connected_components

from rlpe_offline.solver.direct import Sweeps, by_column, identity_minus
from rlpe_offline.solver.equations import Floats, SparseMatrix, times

# The next level, and the maps down to it and up from it.
Level: TypeAlias = "tuple[SparseMatrix, SparseMatrix, SparseMatrix]"

_COARSEST = 60
# Multiplications allowed for one product of matrices, for each entry of the finest level.
_WORK = 8


class Multigrid:
    def __init__(self, P: SparseMatrix, coarsen: Callable[[SparseMatrix, int], Level | None]) -> None:
        # Without this scaling, states that mostly lead to themselves would hardly count on coarse levels.
        self._stays = 1 / (1 - P.diagonal())[:, None]
        A = (diags_array(self._stays[:, 0]) @ identity_minus(P)).tocsr()
        A.sort_indices()
        sizes = [A.nnz]
        self._levels = [Sweeps(A)]
        self._transfers: list[tuple[SparseMatrix, SparseMatrix]] = []
        while A.shape[0] > _COARSEST and (level := coarsen(A, _WORK * sizes[0])):
            A, down, up = level
            A.sort_indices()
            sizes.append(A.nnz)
            self._levels.append(Sweeps(A))
            self._transfers.append((down, up))
        self.complete = A.shape[0] <= max(_COARSEST, sizes[0] ** 0.5)
        self.growth = max(sizes) / sizes[0]
        solvable = A.shape[0] <= _COARSEST and np.isfinite(A.data).all()
        self._inverse = np.linalg.pinv(A.toarray()) if solvable else None

    def cycle(self, b: Floats, transposed: bool) -> Floats:
        x = by_column(
            lambda column: self._descend(0, column, transposed), b if transposed else b * self._stays
        )
        return x * self._stays if transposed else x

    def _descend(self, depth: int, b: Floats, transposed: bool) -> Floats:
        level, last = self._levels[depth], depth == len(self._transfers)
        if last and self._inverse is not None:
            return np.asarray((self._inverse.T if transposed else self._inverse) @ b, dtype=float)
        if last:
            return level.sweep(np.zeros(len(b)), b, transposed)
        # Smoothing on the way down too would save a fifth of the cycles, at twice the cost of each.
        down, up = self._transfers[depth]
        x = times(up, self._descend(depth + 1, times(down, b), transposed))
        return level.sweep(x, b, transposed)


def ruge_stuben(A: SparseMatrix, work: int, flat: bool) -> Level | None:
    """Classical coarsening, the fastest on lattices. None if the level would not be worth its size."""
    from pyamg.classical.interpolate import classical_interpolation, direct_interpolation
    from pyamg.classical.split import RS
    from pyamg.strength import classical_strength_of_connection

    strong = classical_strength_of_connection(A, theta=0.1)  # at the usual 0.25, drift takes twice as long
    # The more careful choices pay in the plane. With more dimensions they take most of the time.
    coarse = RS(strong, second_pass=flat)
    if not 0 < coarse.sum() < 0.9 * len(coarse):
        return None
    up = (classical_interpolation if flat else direct_interpolation)(A, strong, coarse)
    down = up.T.tocsr()
    if not np.isfinite(up.data).all() or _products(A, up) > work:
        return None
    half = A @ up
    return None if _products(down, half) > work else (down @ half, down, up)


def merge_neighbours(A: SparseMatrix, work: int) -> Level | None:
    """Merge each state with its closest neighbour. That never adds entries, and it finds communities."""
    n = A.shape[0]
    links = triu(abs(A + A.T), k=1, format="coo")
    # Ties would merge a whole corridor at once.
    strength = links.data * np.random.default_rng(0).uniform(1, 1.1, links.nnz)
    best = np.zeros(n)
    np.maximum.at(best, links.row, strength)
    np.maximum.at(best, links.col, strength)
    chosen = (strength == best[links.row]) | (strength == best[links.col])
    pairs = csr_array((strength[chosen], (links.row[chosen], links.col[chosen])), shape=A.shape)
    count, group = connected_components(pairs, directed=False)
    up = csr_array((np.ones(n), group, np.arange(n + 1, dtype=np.int32)), shape=(n, count))
    down = up.T.tocsr()
    return (down @ (A @ up), down, up) if count < 0.9 * n else None


def _products(left: SparseMatrix, right: SparseMatrix) -> int:
    """The multiplications in left @ right, which bound its entries."""
    return int(np.diff(right.indptr)[left.indices].sum())
