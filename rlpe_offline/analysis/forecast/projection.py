"""Carries episodes forward along their moves, step by step or by the clock. See docs/forecast.md."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rlpe_offline.analysis.forecast.lags import Lagged
from rlpe_offline.analysis.forecast.moves import Copies
from rlpe_offline.analysis.forecast.residuals import Cohort, FirstMoves, Residuals
from rlpe_offline.model.empirical import Floats, totals
from rlpe_offline.model.entries import Entries
from rlpe_offline.model.timing import SLACK, Timing, common_divisor
from rlpe_offline.options.parsers import SECONDS
from rlpe_offline.solver import Series, System

# Solves take most of a large model's time, and its few slices are far less exact than a rough solve.
_FINE, _ROUGH, _MANY_MOVES = 1e-9, 1e-5, 1_000_000
_MONTH, _MONTHS_DIFFER = SECONDS["months"], 3.1 * SECONDS["days"]


@dataclass(frozen=True, eq=False)
class Projection:
    """What is expected of a cohort. Row k is the end of period k, and row 0 is now."""

    present: Floats  # (periods + 1, copies, places)
    earned: Floats  # (periods + 1, copies): within the period, and discounted to now
    departures: Floats  # the steps that leave each place, in all the periods


def project_by_steps(copies: Copies, cohort: Cohort, periods: int, gamma: float) -> Projection:
    """x_k = x_(k−1) T, and step k earns γ^(k−1) x_(k−1) r. The first step allows for the episodes' ages."""
    size = copies.size
    present, earned = np.zeros((periods + 1, size)), np.zeros((periods + 1, copies.count))
    entries, stays, (reward, first_reward) = Entries(size, size), np.ones(size, bool), np.zeros((2, size))
    for moves in copies.ranges:
        residuals, places = Residuals(moves, cohort), moves.places
        first, taking = residuals.moves, residuals.taking
        np.add.at(present[1], first.target, taking)
        first_reward[places] = first.by_source(taking * first.reward - residuals.earned_already)
        entries.add(moves.chance, moves.target, moves.source + places.start)
        stays[places] = moves.by_source(moves.chance) == 0
        reward[places] = moves.by_source(moves.chance * moves.reward)
    onward, present[0] = entries.matrix(), totals(cohort.place, cohort.weight, size)
    present[1] += stays * present[0]
    earned[1] = copies.by_copy(first_reward)
    for step in range(1, periods):
        present[step + 1] = onward @ present[step] + stays * present[step]
        earned[step + 1] = gamma**step * copies.by_copy(reward * present[step])
    departures = ~stays * present[:-1].sum(axis=0)
    return Projection(present.reshape(periods + 1, copies.count, -1), earned, departures)


def project_by_time(
    copies: Copies, cohort: Cohort, periods: int, every: float, timing: Timing, most_cuts: int
) -> Projection:
    """Cut each period into at most so many slices, and follow who enters each place within each slice:

    entered_m(s') = Σ over the moves j to s' of (residual_j(m) + p_j × entered_(m − wait_j)(source_j))
    """
    cuts, exact = _cuts([*copies.waits, cohort.age], every, most_cuts)
    width, slices, size = every / cuts, periods * cuts, copies.size
    lagged = Lagged(copies, width, slices)
    # The latest slice comes first. Slice 0 is this very moment, and before it nothing entered.
    entered = np.zeros((slices + lagged.lags, size))
    first = FirstMoves(copies, cohort, width, arriving=entered[slices::-1])
    for moves in copies.ranges:
        first.add(moves)
        lagged.add(moves)
    at_once = lagged.take_at_once()
    tolerance = _ROUGH if at_once.nnz > _MANY_MOVES else _FINE
    within = Series(System(at_once, often=True), tolerance, transposed=True)
    here, departures, rate = totals(cohort.place, cohort.weight, size), np.zeros(size), first.rate
    present, earned = np.empty((periods + 1, size)), np.zeros((periods + 1, copies.count))
    present[0] = here
    for now in range(slices + 1):
        past = entered[slices - now :][: lagged.lags]
        # So far this slice holds only those who come by their first move.
        past[0] = arrived = within.solve(past[0] + lagged.arrivals(past))
        leaving, stopped, lumps = lagged.departures(past)
        leaving += first.leaving[now]
        here += arrived - leaving
        departures += leaving

        # A slice's moves count as made in its middle, unless all fall on its end.
        start, moved, end = np.maximum(0, now - np.array([1, 0 if exact else 0.5, 0])) * width
        period = max(1, -(-now // cuts))
        earned[period] += rate * (timing.annuity(moved) - timing.annuity(start))
        rate = rate + copies.by_copy(lagged.entry_rate * arrived - stopped) - first.stopped[now]
        earned[period] += rate * (timing.annuity(end) - timing.annuity(moved))
        earned[period] += timing.factors(moved) * (copies.by_copy(lumps) + first.lumps[now])
        present[period] = here
    present[present < 1e-12 * copies.by_copy(present[0]).max()] = 0  # what rounding left behind
    return Projection(present.reshape(periods + 1, copies.count, -1), earned, departures)


def _cuts(times: list[Floats], every: float, most: int) -> tuple[int, bool]:
    """How many slices a period gets, and whether all these times are whole numbers of them."""
    slice_time = common_divisor([np.array([every]), *times], shortest=every / most / SLACK)
    return (most, False) if slice_time is None else (round(every / slice_time), True)


def whole_months(seconds: Floats) -> Floats:
    """Each time as the whole number of average months that it is on a calendar, or NaN if it is none."""
    months = np.rint(seconds / _MONTH) * _MONTH
    return np.where(np.abs(seconds - months) <= _MONTHS_DIFFER * (months > 0), months, np.nan)


def by_calendar(copies: Copies, cohort: Cohort) -> tuple[Copies, Cohort]:
    """Take waits and ages of 28 to 31 days as one month, and so on, so that each period has one of them."""
    age, *waits = (
        np.where(np.isnan(own := whole_months(time)), time, own) for time in (cohort.age, *copies.waits)
    )
    ranges = (
        replace(moves, wait=wait, reward=moves.reward + moves.rate * (wait - moves.wait))
        for moves, wait in zip(copies.ranges, waits, strict=True)
    )
    return replace(copies, waits=waits, ranges=ranges), replace(cohort, age=age)
