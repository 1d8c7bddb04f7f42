"""A large sparse matrix that is written a few entries at a time."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, get_index_dtype

from rlpe_offline.counting.sums import extend
from rlpe_offline.model.empirical import Codes, Floats

SomeEntries: TypeAlias = tuple[Floats, Codes, Codes]  # their amounts, rows and columns


class Entries:
    """Gathers entries straight into the matrix's own arrays, so that no pieces are left to join."""

    def __init__(self, rows: int, columns: int) -> None:
        index = get_index_dtype(maxval=max(rows, columns))
        self._shape, self._count = (rows, columns), 0
        self._arrays: list[NDArray[Any]] = [np.zeros(0), np.zeros(0, index), np.zeros(0, index)]

    def add(self, amount: Floats, row: Codes, column: Codes) -> None:
        start, self._count = self._count, self._count + len(amount)
        pairs = zip(self._arrays, (amount, row, column), strict=True)
        self._arrays = [extend(own, start, self._count, more) for own, more in pairs]

    def matrix(self) -> "coo_array[np.float64]":
        """The matrix, in which the entries of one cell add up."""
        amount, row, column = (own[: self._count] for own in self._arrays)
        return coo_array((amount, (row, column)), shape=self._shape)
