"""The equations x = b + T x, with T = P + outer(jump, landing), and what a residual proves about them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

Floats: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = "csr_array[np.float64] | csc_array[np.float64]"

ROUNDOFF = 2.0**-53


@dataclass(frozen=True)
class Equations:
    """Vectors are the columns of (n, k) arrays. So are `jump` and `landing`, with k = 1."""

    P: Matrix
    hub: tuple[Floats, Floats] | None = None

    @cached_property
    def transposed(self) -> Equations:
        return Equations(self.P.T, None if self.hub is None else (self.hub[1], self.hub[0]))

    def step(self, x: Floats) -> Floats:
        """T x."""
        moved: Floats = self.P @ x
        if self.hub is not None:
            jump, landing = self.hub
            moved += jump * dots(landing, x)
        return moved

    def apply(self, x: Floats) -> Floats:
        """(I − T) x."""
        moved = self.step(x)
        return np.subtract(x, moved, out=moved)

    def residual(self, b: Floats, x: Floats) -> Floats:
        """b − (I − T) x, summed in an order whose rounding `rounding` can bound."""
        residual: Floats = self.P @ x
        if self.hub is not None:
            jump, landing = self.hub
            residual += jump * _sum_by_halves(landing * x)
        residual -= x
        residual += b
        return residual

    @cached_property
    def rounding(self) -> Floats:
        """Rounding moves a row of the residual by at most this × T|x|, plus a few roundoffs of itself and b.

        A sum of m products is off by at most m roundoffs of the sum of their sizes. Two more allow for the
        additions that follow, and for probabilities that were themselves rounded.
        """
        n = self.P.shape[0]
        by_rows = self.P.format == "csr"
        terms = np.diff(self.P.indptr) if by_rows else np.bincount(self.P.indices, minlength=n)
        if self.hub is not None:
            terms = np.maximum(terms, n.bit_length() + 2)
        return (terms[:, None] + 2.0) * (1.01 * ROUNDOFF)


def dots(a: Floats, b: Floats) -> Floats:
    """The dot product of each column. Not by BLAS, whose threads cost more than the product."""
    products: Floats = np.einsum("ij,ij->j", a, b)
    return products


def largest(x: Floats) -> Floats:
    """The largest size in each column."""
    sizes: Floats = np.abs(x).max(axis=0)
    return sizes


def _sum_by_halves(terms: Floats) -> Floats:
    """Column sums, in which no term takes part in more than log2(n) + 1 additions. Overwrites `terms`."""
    n = len(terms)
    while n > 1:
        half = n // 2
        terms[:half] += terms[n - half : n]
        n -= half
    return terms[:1]
