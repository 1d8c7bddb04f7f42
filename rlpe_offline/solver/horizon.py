"""The system of a chain that stops after a number of steps."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from rlpe_offline.errors import UsageError
from rlpe_offline.solver.equations import Floats, SparseMatrix
from rlpe_offline.solver.system import Solution

_MOST_WORK = 2e10  # multiplications, counting each step's overhead as 10,000
_EPSILON = float(np.finfo(float).eps)


class HorizonSystem:
    """x = b + T b + … + T^(steps − 1) b, where T = P + outer(jump, landing). It answers like a `System`."""

    def __init__(self, P: SparseMatrix, jump: Floats, next_states: Floats, steps: int, gamma: float) -> None:
        self._P, self._jump, self._landing = P, jump, next_states
        # Once γ^steps is below rounding, further steps change nothing.
        self.steps = min(steps, 1 + math.ceil(40 / (1 - gamma))) if gamma < 1 else steps
        most = int(_MOST_WORK / (P.nnz + 2 * len(jump) + 10_000))
        if self.steps > most:
            raise UsageError(
                f"--horizon {steps:,} is too long for a model of this size, where the most is {most:,}. "
                "Shorten it, or discount with --gamma instead."
            )

    @cached_property
    def lengths(self) -> Floats:
        return self.solve(np.ones(len(self._jump))).x

    def solve(self, b: Floats, tolerance: float = 0.0, guess: Floats | None = None) -> Solution:
        return self._sum(self._forward, b, self.steps)

    def solve_transposed(self, b: Floats, tolerance: float = 0.0) -> Solution:
        backward = self._P.T
        return self._sum(
            lambda x: backward @ x + np.multiply.outer(self._landing, self._jump @ x), b, self.steps
        )

    def solve_with_next(self, b: Floats) -> tuple[Solution, Floats]:
        """The solution, and what it is with one step fewer to go."""
        shorter = self._sum(self._forward, b, self.steps - 1)
        x = b + self._forward(shorter.x)
        return Solution(x, shorter.error_bound + self._rounding(float(np.abs(x).max()))), shorter.x

    def _forward(self, x: Floats) -> Floats:
        moved: Floats = self._P @ x + np.multiply.outer(self._jump, self._landing @ x)
        return moved

    def _sum(self, move: Callable[[Floats], Floats], b: Floats, steps: int) -> Solution:
        x, largest = np.zeros(b.shape), np.zeros(b.shape)
        for _ in range(steps):
            x = b + move(x)
            np.maximum(largest, np.abs(x), out=largest)
        return Solution(x, steps * self._rounding(float(largest.max())))

    def _rounding(self, largest: float) -> float:
        """The most that one step can add to the error; later steps never enlarge it."""
        terms = int(np.diff(self._P.indptr).max()) + np.count_nonzero(self._landing) + 3
        return float(2 * terms * _EPSILON * largest)
