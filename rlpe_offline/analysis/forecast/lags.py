"""The moves as matrices over slices of time. A wait's lag is how many slices it takes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.sparse import coo_array

from rlpe_offline.analysis.forecast.moves import Copies, Moves
from rlpe_offline.model.empirical import Codes, Floats, Matrix, totals
from rlpe_offline.model.entries import Entries, SomeEntries
from rlpe_offline.model.timing import SLACK
from rlpe_offline.steps.codes import changes

Sparse: TypeAlias = "coo_array[np.float64]"


class Lagged:
    """What follows from those who entered each place in each of the last `lags` slices, this one first.

    A wait that is no whole number of slices is shared between the two nearest.
    """

    def __init__(self, copies: Copies, width: float, slices: int) -> None:
        self._size, self._width, self._slices = copies.size, width, slices
        self.lags = int(min(max(map(np.max, copies.waits)) / width, slices + 1) * SLACK) + 2
        self.entry_rate = np.zeros(copies.size)  # what one who enters each place earns in a unit of time
        self._at_once = Entries(copies.size, copies.size)
        self._later = [Entries(copies.size, self.lags * copies.size) for _ in range(4)]

    def add(self, moves: Moves) -> None:
        self.entry_rate[moves.places] = moves.by_source(moves.chance * moves.rate)
        found = _entries(moves, np.minimum(moves.wait / self._width, self._slices + 1), self._size)
        for entries, own in zip((self._at_once, *self._later), found, strict=True):
            entries.add(*own)

    def take_at_once(self) -> Matrix:
        """Hand over the chances of going from place to place within one slice."""
        at_once = self._at_once.matrix().tocsr()
        del self._at_once
        return at_once

    def arrivals(self, entered: Floats) -> Floats:
        """How many come to each place from the earlier slices."""
        return np.asarray(self._matrices[0] @ entered.ravel())

    def departures(self, entered: Floats) -> list[Floats]:
        """For each place: how many leave it, the rate that they were earning, and the lumps that they get."""
        return [np.asarray(own @ entered.ravel()) for own in self._matrices[1:]]

    @cached_property
    def _matrices(self) -> list[Sparse]:
        return [own.matrix() for own in self._later]


def _entries(moves: Moves, position: Floats, size: int) -> Iterator[SomeEntries]:
    """What some moves add to each matrix of `Lagged` in turn, if their waits take `position` slices."""
    lag, first, sources = (position * SLACK).astype(np.intp), moves.places.start, moves.sources
    share, lags = (position - lag).clip(0), int(lag.max()) + 2
    cell = lag * sources + moves.source

    def shared(group: Codes, amount: Floats, groups: int) -> tuple[Floats, Floats]:
        later = totals(group, amount * share, groups)
        return totals(group, amount, groups) - later, later

    begins = changes(cell) | changes(moves.target)
    heads = np.flatnonzero(begins)
    origin, target = lag[heads] * size + moves.source[heads] + first, moves.target[heads]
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
