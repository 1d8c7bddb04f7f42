"""Carries episodes forward along their moves, step by step or by the clock. See docs/forecast.md."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array, csr_array

from rlpe_offline.analysis.forecast.moves import Moves
from rlpe_offline.model.empirical import Codes, Floats, ratio, totals
from rlpe_offline.model.timing import SLACK, Timing
from rlpe_offline.options.parsers import SECONDS
from rlpe_offline.solver import System

_RAREST = 1e-7  # an age that fewer of its state's waits reach is beyond them all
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

    One without an age, or older than every wait, begins its wait now.
    """

    def __init__(self, moves: Moves, cohort: Cohort) -> None:
        self._moves, groups = moves, len(cohort.state)
        weight = np.broadcast_to(cohort.weight, (moves.copies, groups)).ravel()
        place = (cohort.state + moves.places * np.arange(moves.copies)[:, None]).ravel()
        self.present = self._fresh = totals(place, weight, moves.size)
        self.has_ages = bool(cohort.age.any())
        if not self.has_ages:
            return
        # numpy orders complex numbers by their real part first.
        self._keys, age = cohort.state + 1j * cohort.age, np.tile(cohort.age, moves.copies)
        copy, self._state = np.divmod(moves.source, moves.places)
        self._offset = copy * groups
        self._first = np.searchsorted(cohort.state, self._state) + self._offset
        begins, stops = (totals(at, moves.chance, len(age) + 1) for at in (self._first, self._younger(0.0)))
        longer = np.cumsum(begins - stops)[:-1]
        waits_on = (age > 0) & (longer > _RAREST)
        self._fresh = totals(place, weight * ~waits_on, moves.size)
        each = ratio(weight * waits_on, longer)
        self._weights, self._ages = (np.append(0.0, np.cumsum(own)) for own in (each, each * age))

    def taking(self) -> Floats:
        """How many episodes end their wait by each move."""
        return self._taking(self._fresh[self._moves.source], 0.0)

    def left_after(self, time: float) -> Floats:
        """How many of those are still waiting after so much time."""
        return self._taking(self._fresh[self._moves.source] * (self._moves.wait > time * SLACK), time)

    def earned_already(self) -> Floats | float:
        """For each move, what its rate has paid those episodes before now."""
        if not self.has_ages:
            return 0.0
        ages: Floats = self._ages[self._younger(0.0)] - self._ages[self._first]
        return self._moves.chance * self._moves.rate * ages

    def _taking(self, fresh: Floats, time: float) -> Floats:
        if self.has_ages:
            fresh += self._weights[self._younger(time)] - self._weights[self._first]
        return self._moves.chance * fresh

    def _younger(self, time: float) -> Codes:
        """For each move, the end of its state's groups that its wait would outlast by more than `time`."""
        ages = self._moves.wait / SLACK - time
        groups: Codes = np.searchsorted(self._keys, self._state + 1j * ages) + self._offset
        return groups


def project_by_steps(moves: Moves, cohort: Cohort, periods: int, gamma: float) -> Projection:
    """x_k = x_(k−1) T, and step k earns γ^(k−1) x_(k−1) r. The first step allows for the episodes' ages."""
    residuals, stays = Residuals(moves, cohort), moves.by_source(moves.chance) == 0
    present, earned = np.empty((periods + 1, moves.size)), np.zeros((periods + 1, moves.copies))
    first = residuals.taking()
    present[0], present[1] = residuals.present, moves.by_target(first) + stays * residuals.present
    earned[1] = moves.by_copy(moves.by_source(first * moves.reward - residuals.earned_already()))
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

    A wait that is no whole number of slices is shared between the two nearest.
    """
    cuts, exact = _cuts(np.append(moves.wait, cohort.age), every, most_cuts)
    width, slices = every / cuts, periods * cuts
    position = np.minimum(moves.wait / width, slices + 1)
    lag = np.floor(position * SLACK).astype(np.intp)
    later = moves.chance * (position - lag).clip(0)
    sooner = moves.chance - later
    at_once = sooner * (lag == 0)
    within = System(csr_array((at_once, (moves.source, moves.target)), shape=(moves.size, moves.size)))
    lump, entry_rate = moves.reward - moves.rate * moves.wait, moves.by_source(moves.chance * moves.rate)

    residuals = Residuals(moves, cohort)
    left, here, departures = residuals.taking(), residuals.present.copy(), np.zeros(moves.size)
    rate = moves.by_copy(moves.by_source(left * moves.rate))
    present, earned = np.empty((periods + 1, moves.size)), np.zeros((periods + 1, moves.copies))
    present[0] = here
    # Row m + 1 is slice m. Slice 0 is this very moment, and before it nothing entered.
    entered = np.zeros((slices + 2) * moves.size)
    for now in range(slices + 1):
        flow, left = left, residuals.left_after(now * width)
        flow -= left
        at = (now + 1 - lag) * moves.size + moves.source
        flow += sooner * entered.take(at, mode="clip") + later * entered.take(at - moves.size, mode="clip")
        arrived = within.solve_transposed(moves.by_target(flow)).x
        entered[(now + 1) * moves.size :][: moves.size] = arrived
        flow += at_once * arrived[moves.source]
        leaving = moves.by_source(flow)
        here += arrived - leaving
        departures += leaving

        # A slice's moves count as made in its middle, unless all fall on its end.
        start, moved, end = np.maximum(0, now - np.array([1, 0 if exact else 0.5, 0])) * width
        period = max(1, -(-now // cuts))
        earned[period] += rate * (timing.annuity(moved) - timing.annuity(start))
        rate += moves.by_copy(entry_rate * arrived - moves.by_source(flow * moves.rate))
        earned[period] += rate * (timing.annuity(end) - timing.annuity(moved))
        earned[period] += timing.factors(moved) * moves.by_copy(moves.by_source(flow * lump))
        present[period] = here
    present[present < 1e-12 * cohort.weight.sum(axis=1).max()] = 0  # what rounding left behind
    return Projection(present.reshape(periods + 1, moves.copies, -1), earned, departures)


def _cuts(times: Floats, every: float, most: int) -> tuple[int, bool]:
    """How many slices a period gets, and whether all these times are whole numbers of them."""
    milliseconds = np.rint(1000 * np.append(times, every)).astype(np.int64)
    cuts = int(milliseconds[-1] // np.gcd.reduce(milliseconds))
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
