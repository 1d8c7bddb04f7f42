"""The inverse of a small system, by numpy alone."""

from __future__ import annotations

import numpy as np

from rlpe_offline.solver.equations import Floats, Goal, SparseMatrix, Stalled

DENSE_STATES = 200


class Dense:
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
