"""Solves one system for a series of right-hand sides that change little from one to the next."""

from collections import deque

import numpy as np

from rlpe_offline.solver.equations import Floats
from rlpe_offline.solver.system import System

_REMEMBERED = 4
_ROWS_FITTED = 5000
_NEAR = 0.05  # a mix that misses by more takes longer to put right than none


class Series:
    """Finds the mix of the last few right-hand sides that is nearest to the next, by least squares.

    The same mix of their solutions is the first guess. It is checked and refined as any other would be.
    """

    def __init__(self, system: System, tolerance: float, *, transposed: bool = False) -> None:
        self._solve, self._tolerance = system.solve_transposed if transposed else system.solve, tolerance
        self._solved: deque[tuple[Floats, Floats]] = deque(maxlen=_REMEMBERED)

    def solve(self, b: Floats) -> Floats:
        fitted = b[:: 1 + len(b) // _ROWS_FITTED].copy()
        x = self._solve(b, self._tolerance, self._guess(fitted)).x
        self._solved.append((fitted, x))
        return x

    def _guess(self, fitted: Floats) -> Floats | None:
        if not self._solved:
            return None
        sides, solutions = zip(*self._solved, strict=True)
        mix = np.linalg.lstsq(np.column_stack(sides), fitted, rcond=self._tolerance / 10)[0]
        if np.abs(fitted - mix @ sides).sum() >= _NEAR * np.abs(fitted).sum():
            return None
        return sum((share * x for share, x in zip(mix, solutions, strict=True)), np.zeros(len(solutions[0])))
