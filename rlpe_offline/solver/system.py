"""A system of equations that is set up once and solved for many right-hand sides."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rlpe_offline.errors import SolverError
from rlpe_offline.solver.certificate import Checker
from rlpe_offline.solver.direct import DENSE_STATES, Dense
from rlpe_offline.solver.equations import (
    Equations,
    FirstThatWorks,
    Floats,
    Goal,
    Method,
    SparseMatrix,
    Stalled,
    largest,
    norms,
)
from rlpe_offline.solver.krylov import patience_for, unaided
from rlpe_offline.solver.sweeps import BlockSweeps

if TYPE_CHECKING:
    from rlpe_offline.solver.layout import Layout

# Long episodes put a tight tolerance beyond floating point. The bound may then be this loose, but no looser.
_LOOSEST = 1e-3
_REFINEMENTS = 12
# Columns are solved together, up to this many numbers at a time, which the processor's cache can hold.
_BATCH = 2**19
# scipy multiplies fewer columns sooner one by one. More than the cache holds pay only in single precision.
_FEWEST_TOGETHER, _ROUGH = 4, 1e-3
_WORTH_SWEEPS = 100_000  # entries
_REMEDY = "Discount with --gamma, such as --gamma 0.99, or count a fixed number of steps with --horizon."


@dataclass(frozen=True)
class Solution:
    """No entry of `x` is further than `error_bound` from the exact solution."""

    x: Floats
    error_bound: float


class System:
    """x = b + T x, where T = P + outer(jump, landing) is non-negative, with row sums of at most 1.

    `like` is a system that has been solved. Its episode lengths are tried as a proof for this one, and if its
    P has the same pattern, its ordering is reused. `often` says that many solves will repay a longer set-up.
    """

    def __init__(
        self,
        P: SparseMatrix,
        jump: Floats | None = None,
        landing: Floats | None = None,
        like: System | None = None,
        *,
        often: bool = False,
    ) -> None:
        hub = None if jump is None or landing is None or not jump.any() else (jump[:, None], landing[:, None])
        self._n = P.shape[0]
        self._equations = Equations(P, hub)
        self._checker = Checker(self._equations)
        self._layouts: list[Layout] = [known for known in like._layouts if known.fits(P)] if like else []
        self._method = FirstThatWorks(_methods(P, self._equations, self._layouts, often))
        self._rough_lengths: Floats | None = like._rough_lengths if like else None

    @cached_property
    def lengths(self) -> Floats:
        """The expected discounted episode length from each state."""
        return self.solve(np.ones(self._n), guess=self._rough_lengths).x

    def solve(self, b: Floats, tolerance: float = 1e-9, guess: Floats | None = None) -> Solution:
        """Solve for b of shape (n,) or (n, k). `tolerance` is relative to each column's largest |x|."""
        return self._solve(b, tolerance, guess, transposed=False)

    def solve_transposed(self, b: Floats, tolerance: float = 1e-9, guess: Floats | None = None) -> Solution:
        """Solve x = b + Tᵀ x. `tolerance` is relative to Σ|x|, and the bound holds for Σ|error| too."""
        return self._solve(b, tolerance, guess, transposed=True)

    def _solve(self, b: Floats, tolerance: float, guess: Floats | None, transposed: bool) -> Solution:
        if not b.any():
            return Solution(np.zeros(b.shape), 0.0)
        columns = np.asarray(b, dtype=float).reshape(self._n, -1)
        x, bounds = np.empty(columns.shape), np.empty(columns.shape[1])
        if (width := _BATCH // self._n) < _FEWEST_TOGETHER:
            width = _FEWEST_TOGETHER if tolerance >= _ROUGH else 1
        with np.errstate(all="ignore"):  # whatever overflows fails its check
            sizes = largest(columns)
            _require_finite(2 * sizes)
            # Dividing by a power of two is exact, and keeps the sums of squares in range.
            unit = np.ldexp(1.0, np.frexp(sizes)[1])
            for first in range(0, len(unit), width):
                part = slice(first, first + width)
                start = None if guess is None else guess.reshape(self._n, -1)[:, part] / unit[part]
                scaled = np.divide(columns[:, part], unit[part], order="C")
                x[:, part], bounds[part] = self._refine(scaled, tolerance, start, transposed)
            x *= unit
            _require_finite(x)
        return Solution(x.reshape(b.shape), float((bounds * unit).max()))

    def _refine(
        self, b: Floats, tolerance: float, x: Floats | None, transposed: bool
    ) -> tuple[Floats, Floats]:
        """Correct x by its residual until the bound is met, or rounding leaves nothing to gain."""
        allowed = tolerance / self._longest  # residual, for each unit of x
        # A guess that is larger than any solution can be would only slow things down.
        if x is None or not (norms(x, transposed) <= self._longest * norms(b, transposed)).all():
            x = self._approximate(b, Goal(relative=allowed / 2), transposed)
        before = np.full(b.shape[1], np.inf)
        for rounds_left in reversed(range(_REFINEMENTS)):
            check = self._checker.check(b, x, transposed)
            wanted = np.maximum(allowed * check.size * 0.99 - check.noise, check.noise)
            unmet = (check.misfit > wanted) & (check.misfit < before / 2)
            if not (unmet.any() and rounds_left):
                break
            before = np.where(unmet, check.misfit, 0)
            residual = check.residual[:, unmet]
            scale = check.misfit[unmet]
            goal = Goal(absolute=float((wanted / check.misfit)[unmet].min()) / 2)
            x[:, unmet] += scale * self._approximate(np.divide(residual, scale, order="C"), goal, transposed)
        bounds = check.slack * self._longest
        if not (bounds <= max(tolerance, _LOOSEST) * check.size).all():
            raise SolverError(
                f"The values could not be certified: episodes last up to about {self._longest:.0e} steps, "
                f"which magnifies rounding too much. {_REMEDY}"
            )
        return x, bounds

    @cached_property
    def _longest(self) -> float:
        """A proven upper bound on `lengths`."""
        by_discount = self._checker.longest_by_discount
        if by_discount <= 10_000:
            return by_discount
        ones = np.ones((self._n, 1))
        if self._rough_lengths is not None:
            check = self._checker.check(ones, self._rough_lengths)
            if check.slack[0] <= 0.5:
                return min(by_discount, self._checker.longest(self._rough_lengths, check))
        lengths, residual = np.zeros_like(ones), ones
        for _ in range(_REFINEMENTS):
            lengths += self._approximate(residual, Goal(absolute=0.4), transposed=False)
            check = self._checker.check(ones, lengths)
            residual = check.residual
            if not check.misfit[0] > 0.5:
                break
        longest = min(by_discount, self._checker.longest(lengths, check))
        if longest == np.inf:
            raise SolverError(
                f"The values could not be certified: some episodes never end, or almost never. {_REMEDY}"
            )
        self._rough_lengths = lengths
        return longest

    def _approximate(self, b: Floats, goal: Goal, transposed: bool) -> Floats:
        try:
            return self._method.solve(b, goal, transposed)
        except Stalled:
            raise SolverError(
                f"The values could not be certified: no method converged on these {self._n:,} states, "
                f"where some episodes may almost never end. {_REMEDY}"
            ) from None


def _methods(P: SparseMatrix, equations: Equations, layouts: list[Layout], often: bool) -> Iterator[Method]:
    """The methods for a whole system, cheapest first. A layout that is worked out is left in `layouts`."""
    if P.shape[0] <= DENSE_STATES:
        yield Dense(P, equations.hub)
        return
    # Where episodes are short or the states mix fast, iterating costs less than looking at the structure.
    if not layouts and (patience := patience_for(P, equations.staying)):
        if often and P.nnz >= _WORTH_SWEEPS:
            yield BlockSweeps(equations)
        yield unaided(equations, patience)

    from rlpe_offline.solver.blocks import Blocks, WithHub
    from rlpe_offline.solver.layout import lay_out

    if not layouts:
        layouts.append(lay_out(P))
    blocks = Blocks(P, layouts[0])
    yield blocks if equations.hub is None else WithHub(blocks, equations)


def _require_finite(numbers: Floats) -> None:
    if not np.isfinite(numbers).all():
        raise SolverError(
            "The rewards or their sums are too large for floating point. "
            "Rescale the rewards, or discount with --gamma."
        )
