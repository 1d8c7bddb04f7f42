"""What a residual proves about the error.

If u ≥ 0 and (I − T) u ≥ c > 0 in every row, then (I − T)⁻¹ exists, is non-negative, and has row sums of
at most u / c. Those row sums are the expected episode lengths, so any rough solve for the lengths gives
such a u. The error of x is (I − T)⁻¹ × its residual, and so at most the longest length × the largest
residual. For the transposed equations the same holds with sums of sizes in place of largest sizes.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rlpe_offline.solver.equations import ROUNDOFF, Equations, Floats, dots, fold, norms

# Covers second-order terms, and the rounding of the bound's own arithmetic.
_MARGIN = 1.001


@dataclass(frozen=True)
class Check:
    """A computed residual, and three norms for each of its columns."""

    residual: Floats
    misfit: Floats  # of the computed residual
    noise: Floats  # the most by which that differs from the true residual
    size: Floats  # of x

    @property
    def slack(self) -> Floats:
        """The most that the true residual can be."""
        return (self.misfit + self.noise) * _MARGIN


class Checker:
    """Computes residuals in an order whose rounding is bounded, for right-hand sides with |b| ≤ 1."""

    def __init__(self, equations: Equations) -> None:
        self._equations = equations

    def check(self, b: Floats, x: Floats, transposed: bool = False) -> Check:
        residual = _residual(self._equations.facing(transposed), b, x)
        size = norms(x, transposed)
        if transposed:
            noise = dots(self._noise_of_visits, np.abs(x)) + 2 * ROUNDOFF * norms(b, transposed)
        else:
            noise = self._noise_of_values * size + 2 * ROUNDOFF * (size > 0)
        return Check(residual, norms(residual, transposed), noise, size)

    def longest(self, lengths: Floats, check: Check) -> float:
        """A proven bound on the expected lengths, from the check of rough ones. Infinite if none follows."""
        slack = float(check.slack[0])
        return float(check.size[0]) / (1 - slack) if slack < 1 and lengths.min() >= 0 else np.inf

    @cached_property
    def longest_by_discount(self) -> float:
        """The bound that u = 1 gives without a solve, if every state loses something at each step."""
        leak = 1 - float(self._equations.staying.max()) - 2 * self._noise_of_values
        return 1 / leak if leak > 0 else np.inf

    @cached_property
    def _noise_of_values(self) -> float:
        terms = np.diff(self._equations.P.indptr)
        return float((self._rounding(terms[:, None]) * self._equations.staying).max())

    @cached_property
    def _noise_of_visits(self) -> Floats:
        P = self._equations.P
        return self._equations.step(self._rounding(np.bincount(P.indices, minlength=P.shape[0])[:, None]))

    def _rounding(self, terms: NDArray[np.integer]) -> Floats:
        """A sum of m products is off by at most m roundoffs of the sum of their sizes.

        One more is for adding the hub's part, and one for probabilities that were themselves rounded.
        """
        if self._equations.hub is not None:
            terms = np.maximum(terms, len(terms).bit_length() + 2)
        return (terms + 2.0) * ROUNDOFF


def _residual(equations: Equations, b: Floats, x: Floats) -> Floats:
    residual = equations.multiply(x)
    if equations.hub is not None:
        jump, landing = equations.hub
        residual += jump * fold(np.add, landing * x)
    # In this order each sum is about as small as b, and so is its rounding.
    residual -= x
    residual += b
    return residual
