"""Gauss-Seidel by blocks of states, which takes about half the work of BiCGSTAB where the states mix fast."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from rlpe_offline.solver.equations import (
    Compressed,
    Equations,
    Floats,
    Goal,
    Progress,
    dots,
    norms,
    part_of,
    times,
)

_BLOCKS = 16
_PATIENCE = 4  # sweeps


class BlockSweeps:
    """Each block of x is set to b + T x, with the new x of the blocks before it. Stalls if that gains little.

    Where states mix fast, only the general level of x settles slowly. So before each sweep, all of x is moved
    by the amount that makes the residuals add up to 0.
    """

    def __init__(self, equations: Equations) -> None:
        self._equations = equations
        self._blocks: dict[bool, list[tuple[slice, Compressed]]] = {}

    def solve(self, b: Floats, goal: Goal, transposed: bool) -> Floats:
        leak = 1 - self._equations.facing(not transposed).staying
        x, change, whole, whole_leak = b.copy(), np.empty(b.shape), b.sum(axis=0), leak.sum()
        moved = first = float(norms(b, transposed).max())
        progress = Progress(goal, first, _PATIENCE)
        while moved:
            x += (whole - dots(leak, x)) / whole_leak
            self._sweep(x, b, change, transposed)
            before, moved = moved, float(norms(change, transposed).max())
            # The residual is at most this change, and about as large as the next would be. That guess is
            # made only once so much is gained that a further round of refinement would follow a bad one.
            residual = moved if moved > min(first / 4, before) else moved * moved / before
            if progress.done(residual, float(norms(x, transposed).max())):
                break
        return x

    def _sweep(self, x: Floats, b: Floats, change: Floats, transposed: bool) -> None:
        if hub := self._equations.facing(transposed).hub:
            b = b + hub[0] * dots(hub[1], x)
        for states, rows in self._blocks_facing(transposed):
            new = times(rows, x)
            new += b[states]
            np.subtract(new, x[states], out=change[states])
            x[states] = new

    def _blocks_facing(self, transposed: bool) -> list[tuple[slice, Compressed]]:
        if transposed not in self._blocks:
            P = self._equations.facing(transposed).P.tocsr()
            bounds = pairwise(np.linspace(0, P.shape[0], _BLOCKS + 1).astype(int))
            self._blocks[transposed] = [(slice(*ends), part_of(P, *ends)) for ends in bounds]
        return self._blocks[transposed]
