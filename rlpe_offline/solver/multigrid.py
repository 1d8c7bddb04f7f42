"""Ruge-Stüben algebraic multigrid, from pyamg's parts.

pyamg's own driver cannot be stopped when the coarse levels fill in, as they do on an expander, and cannot
run transposed.
"""

from __future__ import annotations

import numpy as np

from rlpe_offline.solver.direct import Sweeps, by_column
from rlpe_offline.solver.equations import Floats, Rows

_COARSEST = 60
# No level may hold more than this many times the entries of the finest.
_GROWTH = 3


class Multigrid:
    def __init__(self, A: Rows, flat: bool) -> None:
        A.sort_indices()
        limit = _GROWTH * A.nnz
        self._levels = [Sweeps(A)]
        self._transfers: list[tuple[Rows, Rows]] = []
        while A.shape[0] > _COARSEST and (coarser := _coarsen(A, limit, flat)):
            A, down, up = coarser
            self._levels.append(Sweeps(A))
            self._transfers.append((down, up))
        self._inverse = None
        if A.shape[0] <= _COARSEST:
            self._inverse = np.linalg.pinv(A.toarray())

    def cycle(self, b: Floats, transposed: bool) -> Floats:
        return by_column(lambda column: self._descend(0, column, transposed), b)

    def _descend(self, depth: int, b: Floats, transposed: bool) -> Floats:
        level, last = self._levels[depth], depth == len(self._transfers)
        if last and self._inverse is not None:
            return np.asarray((self._inverse.T if transposed else self._inverse) @ b, dtype=float)
        x = level.sweep(np.zeros(len(b)), b, transposed)
        if last:
            return x
        down, up = self._transfers[depth]
        x += up @ self._descend(depth + 1, down @ (b - level.matrix(transposed) @ x), transposed)
        return level.sweep(x, b, transposed)


def _coarsen(A: Rows, limit: int, flat: bool) -> tuple[Rows, Rows, Rows] | None:
    """The next level, with the maps down to it and up from it. None if it would not be worth its size."""
    from pyamg.classical.interpolate import classical_interpolation, direct_interpolation
    from pyamg.classical.split import RS
    from pyamg.strength import classical_strength_of_connection

    strong = classical_strength_of_connection(A, theta=0.25)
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
