"""Today's episodes, and how the waits that they are in will end. See docs/forecast.md."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from rlpe_offline.analysis.forecast.moves import Copies, Moves
from rlpe_offline.model.empirical import Codes, Floats, ratio, totals
from rlpe_offline.model.timing import SLACK

_RAREST = 1e-7  # an age that fewer of its state's waits reach is beyond them all


@dataclass(frozen=True, eq=False)
class Cohort:
    """Today's episodes in groups, sorted by place and age."""

    place: Codes
    age: Floats  # the time in the place so far; 0 if that is not known
    weight: Floats

    def in_each(self, copies: Copies) -> Cohort:
        """The same groups in every copy of the model."""
        place = self.place + copies.places * np.arange(copies.count)[:, None]
        return Cohort(place.ravel(), np.tile(self.age, copies.count), np.tile(self.weight, copies.count))

    def within(self, places: slice) -> Cohort:
        """The groups in these places, which are then counted from the first."""
        own = slice(*np.searchsorted(self.place, [places.start, places.stop]))
        return Cohort(self.place[own] - places.start, self.age[own], self.weight[own])


class Residuals:
    """How the waits that are under way in some places will end. An episode of age a takes move j with chance

    p_j [wait_j > a] / Σ p [wait > a], summed over the moves of its state.

    One without an age, or older than every wait, begins its wait now. `moves` has those that leave the
    cohort's states, and `taking` is how many episodes end their wait by each.
    """

    def __init__(self, moves: Moves, cohort: Cohort) -> None:
        cohort = cohort.within(moves.places)
        place, age, weight = cohort.place, cohort.age, cohort.weight
        self._fresh = totals(place, weight, moves.sources)
        self.moves = moves = moves.leaving(self._fresh > 0)
        self.earned_already: Floats | float = 0.0  # by each move's rate, before now
        self._has_ages = bool(age.any())
        if not self._has_ages:
            self.taking = moves.chance * self._fresh[moves.source]
            return
        # numpy orders complex numbers by their real part first.
        self._keys = place + 1j * age
        self._first = np.searchsorted(place, np.arange(moves.sources))
        first, younger = self._first[moves.source], self._younger(moves.source, moves.wait, 0.0)
        begins, stops = (totals(at, moves.chance, len(age) + 1) for at in (first, younger))
        longer = np.cumsum(begins - stops)[:-1]
        waits_on = (age > 0) & (longer > _RAREST)
        self._fresh = totals(place, weight * ~waits_on, moves.sources)
        each = ratio(weight * waits_on, longer)
        self._weights, ages = (np.append(0.0, np.cumsum(own)) for own in (each, each * age))
        aged = self._weights[younger] - self._weights[first]
        self.taking = moves.chance * (self._fresh[moves.source] + aged)
        self.earned_already = moves.chance * moves.rate * (ages[younger] - ages[first])

    def by_slice(self, width: float) -> Iterator[tuple[Codes, Floats]]:
        """Some moves, and how many episodes take each: at once, and then within each `width` of time."""
        moves, goes_on = self.moves, self.moves.wait > 0
        at = np.flatnonzero(~goes_on)
        yield at, self.taking[at]
        at = np.flatnonzero(goes_on & (self.taking > 0))
        before = self.taking[at]
        for now in count(1):
            if not len(at):
                return
            going_on = np.flatnonzero(moves.wait[at] > now * width * SLACK)
            later = at[going_on]
            source = moves.source[later]
            left = self._fresh[source]
            if self._has_ages:
                younger = self._younger(source, moves.wait[later], now * width)
                left += self._weights[younger] - self._weights[self._first[source]]
            left *= moves.chance[later]
            before[going_on] -= left
            yield at, before
            at, before = later[left > 0], left[left > 0]

    def _younger(self, source: Codes, wait: Floats, time: float) -> Codes:
        """For each wait, the end of its state's groups that it would outlast by more than `time`."""
        return np.searchsorted(self._keys, source + 1j * (wait / SLACK - time))


class FirstMoves:
    """What the ends of the waits that are under way bring about, in each slice of time.

    Those who arrive are added to `arriving`, which has a row for each slice and a column for each place.
    """

    def __init__(self, copies: Copies, cohort: Cohort, width: float, arriving: Floats) -> None:
        self._copies, self._cohort, self._width = copies, cohort, width
        self._arriving, self.leaving = arriving, np.zeros(arriving.shape)
        self.rate = np.zeros(copies.count)  # that is being earned now
        # How much of that rate stops, and what is paid beside it.
        self.stopped, self.lumps = np.zeros((2, len(arriving), copies.count))

    def add(self, moves: Moves) -> None:
        residuals = Residuals(moves, self._cohort)
        moves, copies = residuals.moves, self._copies
        copy = np.arange(moves.places.start, moves.places.stop) // copies.places
        lump = moves.reward - moves.rate * moves.wait
        self.rate += totals(copy, moves.by_source(residuals.taking * moves.rate), copies.count)
        for now, (at, flow) in zip(range(len(self.leaving)), residuals.by_slice(self._width), strict=False):
            source = moves.source[at]
            np.add.at(self._arriving[now], moves.target[at], flow)
            np.add.at(self.leaving[now, moves.places], source, flow)
            for sums, amount in ((self.stopped, moves.rate), (self.lumps, lump)):
                sums[now] += totals(copy, totals(source, flow * amount[at], len(copy)), copies.count)
