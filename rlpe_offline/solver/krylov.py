"""BiCGSTAB that notices when it stalls, and a quick look at whether it is worth trying unaided."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlpe_offline.solver.equations import Equations, Floats, Goal, Progress, SparseMatrix, Stalled

_WITHIN_SINGLE_PRECISION = 1e-6


def _as_it_is(residual: Floats, _transposed: bool) -> Floats:
    return residual


@dataclass(frozen=True)
class Krylov:
    """Stalls when `patience` iterations, of two products each, fail to cut the residual tenfold.

    The columns are iterated as one long vector. That takes about as many steps as the slowest would alone,
    and every product reads the matrix once for all of them. Without a preconditioner, they go in single
    precision if that can meet the goal.
    """

    equations: Equations
    patience: int
    precondition: Callable[[Floats, bool], Floats] = _as_it_is

    def solve(self, b: Floats, goal: Goal, transposed: bool) -> Floats:
        if not b.any():
            return np.zeros(b.shape)
        is_rough = max(goal.absolute, goal.relative) >= _WITHIN_SINGLE_PRECISION
        if is_rough and b.shape[1] > 1 and self.precondition is _as_it_is:
            with suppress(Stalled):
                single = replace(self, equations=self.equations.in_single_precision)
                return single._iterate(b.astype(np.float32), goal, transposed).astype(float)
        return self._iterate(b, goal, transposed)

    def _iterate(self, b: NDArray[Any], goal: Goal, transposed: bool) -> Floats:
        apply = self.equations.facing(transposed).apply
        x, r, p, scratch = np.zeros_like(b), b.copy(), b.copy(), np.empty_like(b)
        # The usual choice of b breaks down at once when b is sparse, as rewards and start states are.
        shadow = np.random.default_rng(0).random(b.shape, b.dtype)

        def size(v: Floats) -> float:
            return float(np.abs(v, out=scratch).sum() if transposed else max(v.max(), -v.min()))

        rho, progress = _dot(shadow, r), Progress(goal, size(b), 2 * self.patience)  # two steps an iteration

        def advance(length: float, direction: Floats, image: Floats) -> bool:
            np.add(x, np.multiply(direction, length, out=scratch), out=x)
            np.subtract(r, np.multiply(image, length, out=scratch), out=r)
            return progress.done(size(r), size(x))

        while True:
            direction = self.precondition(p, transposed)
            v = apply(direction)
            alpha = rho / _dot(shadow, v)
            if advance(alpha, direction, v):
                break
            direction = self.precondition(r, transposed)
            t = apply(direction)
            omega = _dot(t, r) / _dot(t, t)
            if advance(omega, direction, t):
                break
            before, rho = rho, _dot(shadow, r)
            v *= omega
            p -= v
            p *= (rho / before) * (alpha / omega)
            p += r
        return x


def unaided(equations: Equations, patience: int) -> Krylov:
    """With no set-up but to skip the waiting in states that mostly lead to themselves."""
    loops = equations.P.diagonal()[:, None]
    if loops.max() < 0.5:
        return Krylov(equations, patience)
    stays = 1 / (1 - loops)
    return Krylov(equations, patience, lambda residual, transposed: residual * stays)


def patience_for(P: SparseMatrix, staying: Floats) -> int:
    """How long unaided iteration deserves to be tried: not at all on long walks through a lattice."""
    if staying.mean() <= 0.97:
        return 10
    return 15 if _spreads_fast(P) else 0


def _spreads_fast(P: SparseMatrix) -> bool:
    """Whether a few steps from a few states reach much of the graph, as they do in an expander."""
    n = P.shape[0]
    frontier = np.random.default_rng(0).integers(n, size=3, dtype=np.int32)
    seen = np.zeros(n, dtype=bool)
    count = 0
    for _ in range(n.bit_length()):
        reached = P[frontier].indices
        fresh = np.sort(reached[~seen[reached]])
        frontier = fresh[np.diff(fresh, prepend=-1) > 0]
        seen[frontier] = True
        count += len(frontier)
        if count > min(n / 4, 5 * n**0.7):
            return len(frontier) > count / 4
    return False


def _dot(a: Floats, b: Floats) -> np.float64:
    """Not by BLAS, whose threads cost more than the product."""
    product: np.float64 = np.einsum("ij,ij->", a, b)
    return product
