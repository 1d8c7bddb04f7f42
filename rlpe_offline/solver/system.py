"""A system of equations that is set up once and solved for many right-hand sides."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rlpe_offline.errors import SolverError
from rlpe_offline.solver.equations import Equations, Floats, largest

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Solution:
    """No entry of `x` is further than `error_bound` from the exact solution."""

    x: Floats
    error_bound: float


class System:
    """x = b + (P + outer(jump, landing)) x."""

    def __init__(
        self,
        P: csr_array[np.float64],
        jump: Floats | None = None,
        landing: Floats | None = None,
        like: System | None = None,
    ) -> None:
        hub = None if jump is None or landing is None else (jump[:, None], landing[:, None])
        self._equations = Equations(P, hub)
        self._n = P.shape[0]

    @cached_property
    def lengths(self) -> Floats:
        """The expected discounted episode length from each state."""
        return self.solve(np.ones(self._n)).x

    def solve(self, b: Floats, tolerance: float = 1e-9, guess: Floats | None = None) -> Solution:
        return self._solve(self._equations, b)

    def solve_transposed(self, b: Floats, tolerance: float = 1e-9) -> Solution:
        return self._solve(self._equations.transposed, b)

    def _solve(self, equations: Equations, b: Floats) -> Solution:
        if not b.any():
            return Solution(np.zeros(b.shape), 0.0)
        both = np.column_stack([b, np.ones(self._n)])
        if self._n <= 2000:
            try:
                x = np.linalg.solve(equations.apply(np.eye(self._n)), both).astype(float)
            except np.linalg.LinAlgError:
                x = np.full_like(both, np.nan)
        else:
            from scipy.sparse.linalg import LinearOperator, gmres

            A = LinearOperator(equations.P.shape, lambda v: equations.apply(v.reshape(-1, 1)), dtype=float)
            x = np.column_stack([gmres(A, c, rtol=1e-13, maxiter=100)[0] for c in both.T])
        slack = largest(np.abs(equations.residual(both, x)) + 3 * equations.rounding * largest(x))
        if not (slack[-1] < 0.5 and x[:, -1].min() > 0):
            raise SolverError("The values could not be certified. Try --gamma 0.99 or --horizon.")
        return Solution(
            x[:, :-1].reshape(b.shape), float(slack[:-1].max() * x[:, -1].max() / (1 - slack[-1]))
        )
