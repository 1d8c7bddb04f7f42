"""Solves one system for a series of right-hand sides that change little from one to the next."""

from collections import deque

import numpy as np

from rlpe_offline.solver.equations import Floats
from rlpe_offline.solver.system import System

_REMEMBERED = 4
_ROWS_FITTED = 5000


class Series:
    """Finds the mix of the last few right-hand sides that is nearest to the next, by least squares.

    The same mix of their solutions is the first guess. It is checked and refined as any other would be.
    """

    def __init__(self, system: System, tolerance: float) -> None:
        self._system, self._tolerance = system, tolerance
        self._solved: deque[tuple[Floats, Floats]] = deque(maxlen=_REMEMBERED)

    def solve(self, b: Floats) -> Floats:
        fitted, guess = b[:: 1 + len(b) // _ROWS_FITTED].copy(), None
        if self._solved:
            sides, solutions = zip(*self._solved, strict=True)
            mix = np.linalg.lstsq(np.column_stack(sides), fitted, rcond=self._tolerance / 10)[0]
            guess = sum((share * x for share, x in zip(mix, solutions, strict=True)), np.zeros(len(b)))
        x = self._system.solve(b, self._tolerance, guess).x
        self._solved.append((fitted, x))
        return x
