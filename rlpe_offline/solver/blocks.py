"""Solving block by block, each by the method that suits its shape."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from rlpe_offline.solver.corridors import WithoutCorridors, has_corridors
from rlpe_offline.solver.direct import (
    DENSE_STATES,
    Dense,
    Factors,
    Sweeps,
    Triangular,
    has_popular_state,
    identity_minus,
)
from rlpe_offline.solver.equations import (
    Equations,
    FirstThatWorks,
    Floats,
    Goal,
    Method,
    SparseMatrix,
    Stalled,
    dots,
)
from rlpe_offline.solver.krylov import Krylov, patience_for, unaided
from rlpe_offline.solver.layout import Block, Layout, entries, envelope, reordered
from rlpe_offline.solver.multigrid import Multigrid, merge_neighbours, ruge_stuben

# Limits on the multiplications that LU may need, as the envelope bounds them.
_NARROW_WORK_FOR_EACH_STATE = 400
_QUICK_WORK = 1e9
_BEARABLE_WORK = 2e10
_BEARABLE_ENTRIES = 5e7


class Blocks:
    """Substitution through the block triangle."""

    def __init__(self, P: SparseMatrix, layout: Layout) -> None:
        self._order = layout.order
        self._spans = [block.states for block in layout.blocks]
        P = reordered(P, layout.order)
        self._methods = [
            _method_for(block, P if len(self._spans) == 1 else P[block.states, block.states])
            for block in layout.blocks
        ]
        self._links: dict[bool, list[SparseMatrix]] = {}
        if len(self._spans) > 1:
            starts = [span.start for span in self._spans]
            self._between = entries(P, P.indices < np.repeat(starts, np.diff(P.indptr[[*starts, -1]])))

    def solve(self, b: Floats, goal: Goal, transposed: bool) -> Floats:
        b = b.take(self._order, axis=0)
        if len(self._spans) == 1:
            x = self._methods[0].solve(b, goal, transposed)
        else:
            x = np.zeros(b.shape)
            steps = list(zip(self._spans, self._methods, self._links_into_blocks(transposed), strict=True))
            for span, method, links in reversed(steps) if transposed else steps:
                x[span] = method.solve(b[span] + links @ x, goal, transposed)
        b[self._order] = x
        return b

    def _links_into_blocks(self, transposed: bool) -> list[SparseMatrix]:
        if transposed not in self._links:
            between = self._between.T.tocsr() if transposed else self._between
            self._links[transposed] = [between[span] for span in self._spans]
        return self._links[transposed]


class WithHub:
    """Sherman-Morrison. If P alone gives y for b and z for jump, x = y + z (landing·y) / (1 − landing·z)."""

    def __init__(self, method: Method, equations: Equations) -> None:
        self._method, self._equations = method, equations
        self._responses: dict[bool, Floats] = {}

    def solve(self, b: Floats, goal: Goal, transposed: bool) -> Floats:
        hub = self._equations.facing(transposed).hub
        assert hub is not None
        jump, landing = hub
        if transposed not in self._responses:
            z = self._method.solve(jump, Goal(), transposed)
            self._responses[transposed] = z / (1 - dots(landing, z))
        y = self._method.solve(b, goal, transposed)
        y += self._responses[transposed] * dots(landing, y)
        if not np.isfinite(y).all():
            raise Stalled
        return y


def _method_for(block: Block, P: SparseMatrix) -> Method:
    if block.components == P.shape[0]:
        return Triangular(P)
    if block.shared:
        return Factors(P, in_order=True)
    return FirstThatWorks(_methods_for_component(P))


def _methods_for_component(P: SparseMatrix, may_shorten: bool = True) -> Iterator[Method]:
    """LU is offered only where its cost is known to be modest. On an expander it would run for days."""
    n = P.shape[0]
    if n <= DENSE_STATES:
        yield Dense(P)
        return
    below, above = envelope(P)
    work, width = (below * above).sum(), (below + above).mean() / 2
    if work <= _NARROW_WORK_FOR_EACH_STATE * n and width**2 <= _NARROW_WORK_FOR_EACH_STATE:
        yield Factors(P, in_order=True)
        return

    equations = Equations(P)
    if patience := patience_for(P, equations.staying):
        yield unaided(equations, patience)
    flat = width <= 3 * n**0.5  # as narrow as a grid in the plane, whose factors stay sparse
    if flat and work <= _QUICK_WORK:
        yield Factors(P, in_order=has_popular_state(P))
        return
    if may_shorten and not flat and has_corridors(P):
        yield WithoutCorridors(P, lambda core: FirstThatWorks(_methods_for_component(core, False)))
    multigrid = Multigrid(P, partial(ruge_stuben, flat=flat))
    if multigrid.complete:
        yield Krylov(equations, 10, multigrid.cycle)
    # Levels that only shrink are the mark of a graph with small cuts, on which LU stays sparse too.
    small_cuts = flat and multigrid.complete and multigrid.growth <= 1.25
    del multigrid
    if small_cuts:
        yield Factors(P, in_order=False)
        return
    yield Krylov(equations, 60, Multigrid(P, merge_neighbours).cycle)
    if work <= _BEARABLE_WORK and width * n <= _BEARABLE_ENTRIES:
        yield Factors(P, in_order=True)  # the one order for which those limits are proven
    else:
        yield Krylov(equations, 500, Sweeps(identity_minus(P)).there_and_back)
