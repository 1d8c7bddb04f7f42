"""Carries episodes forward along their moves, step by step or by the clock. See docs/forecast.md."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from scipy.sparse import coo_array

from rlpe_offline.analysis.forecast.lags import Lagged
from rlpe_offline.analysis.forecast.moves import Moves
from rlpe_offline.model.empirical import Codes, Floats, ratio, totals
from rlpe_offline.model.timing import SLACK, Timing
from rlpe_offline.options.parsers import SECONDS
from rlpe_offline.solver import Series, System

_RAREST = 1e-7  # an age that fewer of its state's waits reach is beyond them all
# Solves take most of a large model's time, and its few slices are far less exact than a rough solve.
_FINE, _ROUGH, _MANY_MOVES = 1e-9, 1e-5, 1_000_000
_ENOUGH_TIMES = 1000
_MONTH, _MONTHS_DIFFER = SECONDS["months"], 3.1 * SECONDS["days"]


@dataclass(frozen=True, eq=False)
class Cohort:
    """Today's episodes in groups, sorted by state and age."""

    state: Codes
    age: Floats  # the time in the state so far; 0 if that is not known
    weight: Floats  # a row for each copy of the model, or one for all


@dataclass(frozen=True, eq=False)
class Projection:
    """What is expected of a cohort. Row k is the end of period k, and row 0 is now."""

    present: Floats  # (periods + 1, copies, places)
    earned: Floats  # (periods + 1, copies): within the period, and discounted to now
    departures: Floats  # the steps that leave each place, in all the periods


class Residuals:
    """How the waits that are under way will end. An episode of age a takes move j with the chance

    p_j [wait_j > a] / Σ p [wait > a], summed over the moves of its state.

    One without an age, or older than every wait, begins its wait now. `moves` has those that leave the
    cohort's states, and `taking` is how many episodes end their wait by each.
    """

    def __init__(self, moves: Moves, cohort: Cohort) -> None:
        groups = len(cohort.state)
        weight = np.broadcast_to(cohort.weight, (moves.copies, groups)).ravel()
        place = (cohort.state + moves.places * np.arange(moves.copies)[:, None]).ravel()
        self.present = self._fresh = totals(place, weight, moves.size)
        self.moves = moves = moves.leaving(self.present > 0)
        self.earned_already = np.zeros(len(moves.source))  # by each move's rate, before now
        self._has_ages = bool(cohort.age.any())
        if not self._has_ages:
            self.taking = moves.chance * self.present[moves.source]
            return
        age = np.tile(cohort.age, moves.copies)
        # numpy orders complex numbers by their real part first.
        self._keys = place + 1j * age
        self._first = np.searchsorted(place, np.arange(moves.size))
        first, younger = self._first[moves.source], self._younger(moves.source, moves.wait, 0.0)
        begins, stops = (totals(at, moves.chance, len(age) + 1) for at in (first, younger))
        longer = np.cumsum(begins - stops)[:-1]
        waits_on = (age > 0) & (longer > _RAREST)
        self._fresh = totals(place, weight * ~waits_on, moves.size)
        each = ratio(weight * waits_on, longer)
        self._weights, ages = (np.append(0.0, np.cumsum(own)) for own in (each, each * age))
        aged = self._weights[younger] - self._weights[first]
        self.taking = moves.chance * (self._fresh[moves.source] + aged)
        self.earned_already = moves.chance * moves.rate * (ages[younger] - ages[first])

    def by_slice(self, width: float) -> Iterator[tuple[Codes, Floats]]:
        """Some moves, and how many episodes take each: at once, and then within each `width` of time."""
        moves, goes_on = self.moves, self.moves.wait > 0
        yield np.flatnonzero(~goes_on), self.taking[~goes_on]
        at = np.flatnonzero(goes_on & (self.taking > 0))
        before = self.taking[at]
        for now in count(1):
            goes_on = moves.wait[at] > now * width * SLACK
            later = at[goes_on]
            source = moves.source[later]
            left = self._fresh[source]
            if self._has_ages:
                younger = self._younger(source, moves.wait[later], now * width)
                left += self._weights[younger] - self._weights[self._first[source]]
            left *= moves.chance[later]
            before[goes_on] -= left
            yield at, before
            at, before = later[left > 0], left[left > 0]

    def _younger(self, source: Codes, wait: Floats, time: float) -> Codes:
        """For each wait, the end of its state's groups that it would outlast by more than `time`."""
        return np.searchsorted(self._keys, source + 1j * (wait / SLACK - time))


def project_by_steps(moves: Moves, cohort: Cohort, periods: int, gamma: float) -> Projection:
    """x_k = x_(k−1) T, and step k earns γ^(k−1) x_(k−1) r. The first step allows for the episodes' ages."""
    residuals, stays = Residuals(moves, cohort), moves.by_source(moves.chance) == 0
    present, earned = np.empty((periods + 1, moves.size)), np.zeros((periods + 1, moves.copies))
    first, taking = residuals.moves, residuals.taking
    present[0], present[1] = residuals.present, first.by_target(taking) + stays * residuals.present
    earned[1] = moves.by_copy(first.by_source(taking * first.reward - residuals.earned_already))
    onward = coo_array((moves.chance, (moves.target, moves.source)), shape=(moves.size, moves.size))
    reward = moves.by_source(moves.chance * moves.reward)
    for step in range(1, periods):
        present[step + 1] = onward @ present[step] + stays * present[step]
        earned[step + 1] = gamma**step * moves.by_copy(reward * present[step])
    departures = ~stays * present[:-1].sum(axis=0)
    return Projection(present.reshape(periods + 1, moves.copies, -1), earned, departures)


def project_by_time(
    moves: Moves, cohort: Cohort, periods: int, every: float, timing: Timing, most_cuts: int
) -> Projection:
    """Cut each period into at most so many slices, and follow who enters each place within each slice:

    entered_m(s') = Σ over the moves j to s' of (residual_j(m) + p_j × entered_(m − wait_j)(source_j))
    """
    cuts, exact = _cuts(np.append(moves.wait, cohort.age), every, most_cuts)
    width, slices, size = every / cuts, periods * cuts, moves.size
    residuals, lagged = Residuals(moves, cohort), Lagged.of(moves, width, slices)
    first = residuals.moves
    first_lump, entry_rate = (
        first.reward - first.rate * first.wait,
        moves.by_source(moves.chance * moves.rate),
    )
    tolerance = _ROUGH if lagged.at_once.nnz > _MANY_MOVES else _FINE
    within = Series(System(lagged.at_once), tolerance, transposed=True)
    here, departures = residuals.present.copy(), np.zeros(size)
    rate = moves.by_copy(first.by_source(residuals.taking * first.rate))
    present, earned = np.empty((periods + 1, size)), np.zeros((periods + 1, moves.copies))
    present[0] = here
    # The latest slice comes first. Slice 0 is this very moment, and before it nothing entered.
    entered = np.zeros((slices + lagged.lags, size))
    for now, (at, flow) in zip(range(slices + 1), residuals.by_slice(width), strict=False):
        past, source = entered[slices - now :][: lagged.lags], first.source[at]
        coming = totals(first.target[at], flow, size) + lagged.arrivals @ past.ravel()
        past[0] = arrived = within.solve(coming)
        leaving, stopped, lumps = lagged.departures(past)
        leaving += totals(source, flow, size)
        stopped += totals(source, flow * first.rate[at], size)
        lumps += totals(source, flow * first_lump[at], size)
        here += arrived - leaving
        departures += leaving

        # A slice's moves count as made in its middle, unless all fall on its end.
        start, moved, end = np.maximum(0, now - np.array([1, 0 if exact else 0.5, 0])) * width
        period = max(1, -(-now // cuts))
        earned[period] += rate * (timing.annuity(moved) - timing.annuity(start))
        rate += moves.by_copy(entry_rate * arrived - stopped)
        earned[period] += rate * (timing.annuity(end) - timing.annuity(moved))
        earned[period] += timing.factors(moved) * moves.by_copy(lumps)
        present[period] = here
    present[present < 1e-12 * cohort.weight.sum(axis=1).max()] = 0  # what rounding left behind
    return Projection(present.reshape(periods + 1, moves.copies, -1), earned, departures)


def _cuts(times: Floats, every: float, most: int) -> tuple[int, bool]:
    """How many slices a period gets, and whether all these times are whole numbers of them."""
    for some in (times[:_ENOUGH_TIMES], times):  # the first few mostly show that they are not
        milliseconds = np.rint(1000 * np.append(some, every)).astype(np.int64)
        if (cuts := int(milliseconds[-1] // np.gcd.reduce(milliseconds))) > most:
            break
    return min(cuts, most), cuts <= most


def whole_months(seconds: Floats) -> Floats:
    """Each time as the whole number of average months that it is on a calendar, or NaN if it is none."""
    months = np.rint(seconds / _MONTH) * _MONTH
    return np.where(np.abs(seconds - months) <= _MONTHS_DIFFER * (months > 0), months, np.nan)


def by_calendar(moves: Moves, cohort: Cohort) -> tuple[Moves, Cohort]:
    """Take waits and ages of 28 to 31 days as one month, and so on, so that each period has one of them."""
    wait, age = (
        np.where(np.isnan(own := whole_months(time)), time, own) for time in (moves.wait, cohort.age)
    )
    reward = moves.reward + moves.rate * (wait - moves.wait)
    return replace(moves, wait=wait, reward=reward), replace(cohort, age=age)
