"""Exact elimination of the states with few ways in or out.

Corridors and trees inside a well-mixed graph stall an iteration, while the rest rules out LU. Each round
here joins the predecessors of such states to their successors, which adds no entries.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import diags_array

from rlpe_offline.solver.equations import Floats, Goal, Method, SparseMatrix

_FEW = 16
_ROUNDS = 40


@dataclass(frozen=True)
class _Round:
    gone: NDArray[np.intp]  # no two of them are neighbours
    kept: NDArray[np.intp]
    stays: Floats  # the expected steps of one visit to each that is gone
    entering: SparseMatrix  # from kept to gone
    leaving: SparseMatrix  # from gone to kept


class WithoutCorridors:
    def __init__(self, P: SparseMatrix, method_for: Callable[[SparseMatrix], Method]) -> None:
        self._rounds: list[_Round] = []
        rng = np.random.default_rng(0)
        while len(self._rounds) < _ROUNDS and has_corridors(P):
            chosen = _apart(P, _corridors(P), rng)
            gone, kept = np.flatnonzero(chosen), np.flatnonzero(~chosen)
            stays, rest = 1 / (1 - P.diagonal()[gone]), P[kept]
            entering, leaving = rest[:, gone], P[gone][:, kept]
            self._rounds.append(_Round(gone, kept, stays[:, None], entering, leaving))
            P = (rest[:, kept] + entering @ (diags_array(stays) @ leaving)).tocsr()
        self._core = method_for(P)

    def solve(self, b: Floats, goal: Goal, transposed: bool) -> Floats:
        aside = []
        for step in self._rounds:
            aside.append(b[step.gone] * step.stays)
            b = b[step.kept] + (step.leaving.T if transposed else step.entering) @ aside[-1]
        x = self._core.solve(b, goal, transposed)
        for step in reversed(self._rounds):
            core, x = x, np.empty((len(step.gone) + len(x), x.shape[1]))
            x[step.kept] = core
            x[step.gone] = aside.pop() + step.stays * (
                (step.entering.T if transposed else step.leaving) @ core
            )
        return x


def has_corridors(P: SparseMatrix) -> bool:
    """Whether enough corridor states lead on to others. Lone ones slow nothing down."""
    corridors = _corridors(P)
    loops = P.diagonal()
    onward = P @ corridors.astype(float) - loops
    return bool(np.count_nonzero(corridors & (onward > (1 - loops) / 2)) >= _FEW)


def _corridors(P: SparseMatrix) -> NDArray[np.bool_]:
    loops = P.diagonal() != 0
    ways_out = np.diff(P.indptr) - loops.astype(np.int64)
    ways_in = np.bincount(P.indices, minlength=P.shape[0]) - loops
    return np.asarray(ways_in * ways_out <= ways_in + ways_out)


def _apart(P: SparseMatrix, candidates: NDArray[np.bool_], rng: np.random.Generator) -> NDArray[np.bool_]:
    """Of any two candidates that are neighbours, drop the one that draws the lower lot."""
    states = np.flatnonzero(candidates)
    edges = P[states][:, states].tocoo()
    source, target = edges.row[edges.row != edges.col], edges.col[edges.row != edges.col]
    lot = rng.permutation(len(states))
    chosen = candidates.copy()
    chosen[states[np.where(lot[source] < lot[target], source, target)]] = False
    return chosen
