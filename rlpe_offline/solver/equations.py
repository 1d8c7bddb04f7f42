"""The equations x = b + T x, with T = P + outer(jump, landing), and the terms that the methods share."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int32]
SparseMatrix: TypeAlias = "csr_array[np.float64]"
Compressed: TypeAlias = "csr_array[np.float64] | csc_array[np.float64]"

ROUNDOFF = 2.0**-53
_WORTH_TWO_THREADS = 500_000  # entries, whose product takes about a millisecond


@dataclass(frozen=True)
class Equations:
    """Vectors are the columns of (n, k) arrays. So are the hub's `jump` and `landing`, with k = 1."""

    P: Compressed
    hub: tuple[Floats, Floats] | None = None

    @cached_property
    def _transposed(self) -> Equations:
        return Equations(self.P.T, None if self.hub is None else (self.hub[1], self.hub[0]))

    @cached_property
    def in_single_precision(self) -> Equations:
        """The same equations for vectors of float32, of which the processor's cache holds twice as many."""
        single: Any = np.float32
        P = type(self.P)((self.P.data.astype(single), self.P.indices, self.P.indptr), shape=self.P.shape)
        return Equations(P, self.hub and (self.hub[0].astype(single), self.hub[1].astype(single)))

    def facing(self, transposed: bool) -> Equations:
        return self._transposed if transposed else self

    def multiply(self, x: Floats) -> Floats:
        """P x. A large P is multiplied in two halves side by side, since scipy releases the GIL."""
        if self.P.nnz < _WORTH_TWO_THREADS:
            return times(self.P, x)
        first, second = self._halves
        by_rows, cut = self.P.format == "csr", first.shape[1]
        with ThreadPoolExecutor(1) as beside:
            one = beside.submit(times, first, x if by_rows else x[:cut])
            other = times(second, x if by_rows else x[cut:])
        return np.concatenate([one.result(), other]) if by_rows else np.add(one.result(), other, out=other)

    @cached_property
    def _halves(self) -> list[Compressed]:
        """P's rows, or its columns if it is stored by column, in two parts with as many entries each."""
        cut = int(np.searchsorted(self.P.indptr, self.P.nnz // 2))
        return [part_of(self.P, 0, cut), part_of(self.P, cut, self.P.shape[0])]

    def step(self, x: Floats) -> Floats:
        """T x."""
        moved = self.multiply(x)
        if self.hub is not None:
            jump, landing = self.hub
            moved += jump * dots(landing, x)
        return moved

    def apply(self, x: Floats) -> Floats:
        """(I − T) x."""
        moved = self.step(x)
        return np.subtract(x, moved, out=moved)

    @cached_property
    def staying(self) -> Floats:
        """The row sums of T: each state's discounted chance that the episode goes on."""
        return self.step(np.ones((self.P.shape[0], 1)))


@dataclass(frozen=True)
class Goal:
    """An iteration may stop once |residual| ≤ absolute + relative × |x|, by the sizes of `norms`."""

    absolute: float = 0.0
    relative: float = 0.0

    def met(self, residual: float, size: float) -> bool:
        return residual <= self.absolute + max(self.relative, ROUNDOFF) * size


class Stalled(Exception):
    """A method is getting nowhere. It never leaves this package."""


class Progress:
    """Tells when the goal is met, and stalls when `patience` steps fail to cut the residual tenfold."""

    def __init__(self, goal: Goal, residual: float, patience: int) -> None:
        self._goal, self._mark, self._allowed = goal, residual, patience
        # The slowest mode shows only after the others have faded, so the first gain may take twice as long.
        self._left = 2 * self._allowed

    def done(self, residual: float, size: float) -> bool:
        if self._goal.met(residual, size):
            return True
        self._left -= 1
        if residual <= self._mark / 10:
            self._mark, self._left = residual, self._allowed
        if self._left == 0 or not np.isfinite(residual):
            raise Stalled
        return False


class Method(Protocol):
    """An approximate solver for fixed equations. Nothing that it returns is trusted."""

    def solve(self, b: Floats, goal: Goal, transposed: bool) -> Floats: ...


class FirstThatWorks:
    """Sets up each method only when the one before it has stalled, and then stays with it."""

    def __init__(self, methods: Iterator[Method]) -> None:
        self._methods = methods
        self._current: Method | None = None

    def solve(self, b: Floats, goal: Goal, transposed: bool) -> Floats:
        while method := self._current or next(self._methods, None):
            self._current = method
            try:
                return method.solve(b, goal, transposed)
            except Stalled:
                self._current = method = None  # frees its memory before the next is set up
        raise Stalled


def part_of(P: Compressed, start: int, stop: int) -> Compressed:
    """Some rows of a square matrix, or columns if it is stored by column. They share its entries."""
    shape = (stop - start, P.shape[0])
    part, held = type(P)(shape if P.format == "csr" else shape[::-1]), slice(P.indptr[start], P.indptr[stop])
    # Given to the constructor, these views would be copied.
    part.data, part.indices = P.data[held], P.indices[held]
    part.indptr = P.indptr[start : stop + 1] - held.start
    return part


def times(matrix: Compressed, x: Floats) -> Floats:
    return np.asarray(matrix @ x)


def dots(a: Floats, b: Floats) -> Floats:
    """The dot product of each column. Not by BLAS, whose threads cost more than the product."""
    products: Floats = np.einsum("ij,ij->j", a, b)
    return products


def fold(combine: np.ufunc, terms: Floats) -> Floats:
    """Reduce each column by halves, in place: no term takes part in more than log2(n) + 1 operations."""
    n = len(terms)
    while n > 1:
        half = n // 2
        combine(terms[:half], terms[n - half : n], out=terms[:half])
        n -= half
    return terms[0].copy()  # type: ignore[no-any-return]


def largest(x: Floats) -> Floats:
    """The largest size in each column."""
    sizes = np.abs(x)
    # numpy is slow to reduce the columns of a tall, narrow array.
    return fold(np.maximum, sizes) if x.shape[1] > 1 and len(x) > 500 else sizes.max(axis=0)


def norms(x: Floats, transposed: bool) -> Floats:
    """Each column's size, as errors are measured: its largest entry's or, for visits, the sum of all."""
    sizes: Floats = np.abs(x).sum(axis=0) if transposed else largest(x)
    return sizes
