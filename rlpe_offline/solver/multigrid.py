"""Ruge-Stüben algebraic multigrid, from pyamg's parts.

pyamg's own driver cannot be stopped when the coarse levels fill in, as they do on an expander, and cannot
run transposed.
"""

from __future__ import annotations

import numpy as np

from rlpe_offline.solver.direct import Sweeps, by_column
from rlpe_offline.solver.equations import Floats, Rows, times

_COARSEST = 60
# No level may hold more than this many times the entries of the finest.
_GROWTH = 3


class Multigrid:
    def __init__(self, A: Rows, flat: bool) -> None:
        A.sort_indices()
        finest = A.nnz
        # Levels that only shrink are the mark of a graph with small cuts, on which LU stays sparse too.
        self.stayed_sparse = True
        self._levels = [Sweeps(A)]
        self._transfers: list[tuple[Rows, Rows]] = []
        while A.shape[0] > _COARSEST and (coarser := _coarsen(A, _GROWTH * finest, flat)):
            A, down, up = coarser
            self._levels.append(Sweeps(A))
            self._transfers.append((down, up))
            self.stayed_sparse &= A.nnz <= 1.25 * finest
        self.stayed_sparse &= A.shape[0] <= max(_COARSEST, finest**0.5)
        self._inverse = np.linalg.pinv(A.toarray()) if A.shape[0] <= _COARSEST else None

    def cycle(self, b: Floats, transposed: bool) -> Floats:
        return by_column(lambda column: self._descend(0, column, transposed), b)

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


def _coarsen(A: Rows, limit: int, flat: bool) -> tuple[Rows, Rows, Rows] | None:
    """The next level, with the maps down to it and up from it. None if it would not be worth its size."""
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
    if _products(A, up) > 8 * limit:
        return None
    half = A @ up
    if _products(down, half) > 8 * limit:
        return None
    coarser = down @ half
    coarser.sort_indices()
    return (coarser, down, up) if coarser.nnz <= limit and np.isfinite(coarser.data).all() else None


def _products(left: Rows, right: Rows) -> int:
    """The multiplications in left @ right, which bound its entries."""
    return int(np.diff(right.indptr)[left.indices].sum())
