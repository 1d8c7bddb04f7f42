"""The moves as matrices over slices of time. A wait's lag is how many slices it takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.sparse import coo_array, get_index_dtype

from rlpe_offline.analysis.forecast.moves import Moves
from rlpe_offline.model.empirical import Codes, Floats, Matrix, totals
from rlpe_offline.model.timing import SLACK, Entries
from rlpe_offline.steps.codes import changes

Sparse: TypeAlias = "coo_array[np.float64]"

_CACHED = 100_000  # moves that are worked on at once


@dataclass(frozen=True, eq=False)
class Lagged:
    """What follows from those who entered each place in each of the last `lags` slices, this one first."""

    lags: int
    at_once: Matrix  # from place to place, within one slice
    arrivals: Sparse  # from those slices and places, to each place
    leaving: list[Sparse]  # from those too, the chance of leaving: times 1, the rate and the lump

    @classmethod
    def of(cls, moves: Moves, width: float, slices: int) -> Lagged:
        """A wait that is no whole number of slices is shared between the two nearest."""
        size, lags = moves.size, int(min(moves.wait.max() / width, slices + 1) * SLACK) + 2
        index = get_index_dtype(maxval=lags * size)
        matrices: list[list[Entries]] = [[] for _ in range(5)]
        for part in moves.in_parts(_CACHED):
            found = _entries(part, np.minimum(part.wait / width, slices + 1))
            for entries, (amount, row, column) in zip(matrices, found, strict=True):
                entries.append((amount, row.astype(index), column.astype(index)))

        def next_matrix(columns: int) -> Sparse:
            amount, row, column = map(np.concatenate, zip(*matrices.pop(0), strict=True))
            return coo_array((amount, (row, column)), shape=(size, columns))

        at_once = next_matrix(size).tocsr()
        arrivals, *leaving = (next_matrix(lags * size) for _ in range(4))
        return cls(lags, at_once, arrivals, leaving)

    def departures(self, entered: Floats) -> list[Floats]:
        """For each place: how many leave it, the rate that they were earning, and the lumps that they get."""
        return [np.asarray(own @ entered.ravel()) for own in self.leaving]


def _entries(moves: Moves, position: Floats) -> Iterator[Entries]:
    """What some moves add to each matrix of `Lagged` in turn, if their waits take `position` slices."""
    size, lag = moves.size, (position * SLACK).astype(np.intp)
    share, first = (position - lag).clip(0), int(moves.source.min())
    sources, lags = int(moves.source.max()) + 1 - first, int(lag.max()) + 2
    cell = lag * sources + moves.source - first

    def shared(group: Codes, amount: Floats, groups: int) -> tuple[Floats, Floats]:
        later = totals(group, amount * share, groups)
        return totals(group, amount, groups) - later, later

    begins = changes(cell) | changes(moves.target)
    heads = np.flatnonzero(begins)
    origin, target = lag[heads] * size + moves.source[heads], moves.target[heads]
    sooner, later = shared(np.cumsum(begins) - 1, moves.chance, len(heads))
    now, lagging = np.flatnonzero(origin < size), np.flatnonzero(origin >= size)
    yield sooner[now], origin[now], target[now]
    arriving, origins = np.append(target[lagging], target), np.append(origin[lagging], origin + size)
    yield np.append(sooner[lagging], later), arriving, origins

    rate = moves.chance * moves.rate
    for amount in (moves.chance, rate, moves.chance * moves.reward - rate * moves.wait):
        sums, later = shared(cell, amount, lags * sources) if amount.any() else np.zeros((2, 0))
        sums[sources:] += later[:-sources]
        used = np.flatnonzero(sums)
        source = first + used % sources
        yield sums[used], source, used // sources * size + source
