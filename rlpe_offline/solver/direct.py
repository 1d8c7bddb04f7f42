"""Dense inversion, sparse factorisation, and Gauss-Seidel sweeps, which are exact on an acyclic graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.sparse import eye_array

from rlpe_offline.solver.equations import Floats, Goal, SparseMatrix, Stalled

DENSE_STATES = 200
_Ordering = Literal["NATURAL", "MMD_AT_PLUS_A", "COLAMD"]


def identity_minus(P: SparseMatrix) -> SparseMatrix:
    return eye_array(P.shape[0], format="csr") - P


def has_popular_state(P: SparseMatrix) -> bool:
    return bool(max(np.diff(P.indptr).max(), np.bincount(P.indices).max()) > 10 * P.shape[0] ** 0.5)


class Factors:
    """LU without pivoting, which diagonal dominance makes stable. So the order alone decides the fill."""

    def __init__(self, P: SparseMatrix, in_order: bool) -> None:
        from scipy.sparse.linalg import splu  # most systems are solved sooner than this is imported

        ordering: _Ordering = "NATURAL" if in_order else "MMD_AT_PLUS_A"
        # Minimum degree is quadratic in the edges of a popular state. COLAMD sets such states aside.
        if not in_order and has_popular_state(P):
            ordering = "COLAMD"
        try:
            # The transpose is already in SuperLU's format. Panels only cost time where there is little fill.
            self._factors = splu(
                identity_minus(P).T,
                permc_spec=ordering,
                diag_pivot_thresh=0,
                relax=1,
                panel_size=1 if in_order else 4,
                options={"SymmetricMode": True},
            )
        except (RuntimeError, MemoryError):
            raise Stalled from None

    def solve(self, b: Floats, goal: Goal, transposed: bool) -> Floats:
        x = self._factors.solve(b, "N" if transposed else "T")  # type: ignore[call-overload]
        return np.ascontiguousarray(x)


class Sweeps:
    """Gauss-Seidel on A x = b, or on its transpose."""

    def __init__(self, A: SparseMatrix) -> None:
        self._A = A

    @cached_property
    def _transposed(self) -> SparseMatrix:
        return self._A.T.tocsr()

    def sweep(self, x: Floats, b: Floats, transposed: bool, direction: str = "symmetric") -> Floats:
        """Improve the single vector x in place."""
        from pyamg.relaxation.relaxation import gauss_seidel

        gauss_seidel(self._transposed if transposed else self._A, x, b, sweep=direction)
        return x

    def there_and_back(self, b: Floats, transposed: bool) -> Floats:
        return by_column(lambda column: self.sweep(np.zeros(len(b)), column, transposed), b)


class Triangular:
    """For states that lead only to themselves and to earlier states."""

    def __init__(self, P: SparseMatrix) -> None:
        self._sweeps = Sweeps(identity_minus(P))

    def solve(self, b: Floats, goal: Goal, transposed: bool) -> Floats:
        direction = "backward" if transposed else "forward"
        return by_column(
            lambda column: self._sweeps.sweep(np.zeros(len(b)), column, transposed, direction), b
        )


def by_column(solve: Callable[[Floats], Floats], b: Floats) -> Floats:
    return np.column_stack([solve(column) for column in np.ascontiguousarray(b.T)])


class Dense:
    """The inverse of a small system, by numpy alone."""

    def __init__(self, P: SparseMatrix, hub: tuple[Floats, Floats] | None = None) -> None:
        A = np.eye(P.shape[0]) - P.toarray()
        if hub is not None:
            A -= hub[0] * hub[1].T
        try:
            self._inverse = np.linalg.inv(A)
        except np.linalg.LinAlgError:
            raise Stalled from None

    def solve(self, b: Floats, goal: Goal, transposed: bool) -> Floats:
        return (self._inverse.T if transposed else self._inverse) @ b
