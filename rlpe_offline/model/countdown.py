"""The values under a horizon in time, solved back from it. See docs/time.md."""

from __future__ import annotations

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from rlpe_offline.counting.batches import map_in_threads
from rlpe_offline.errors import DataError
from rlpe_offline.model.empirical import Codes, Floats, Matrix, ratio, totals
from rlpe_offline.model.entries import SomeEntries
from rlpe_offline.model.loops import Loops, pool_shares
from rlpe_offline.model.successors import Successors
from rlpe_offline.model.timing import SLACK, Timing, common_divisor
from rlpe_offline.model.waiting import Waits
from rlpe_offline.solver import Series, System
from rlpe_offline.steps.codes import changes

_FEWEST_MOMENTS, _USUAL_MOMENTS, _MOST_MOMENTS = 48, 512, 2048
_WORK, _MOST_WORK = 500_000_000, 2_000_000_000  # moments × the size of the model


@dataclass(frozen=True, eq=False)
class Countdown:
    """The unsmoothed values as a horizon draws near, at evenly spaced moments from now until then:

    V(s, t) = mean over its waits w of (what is earned within t + factor × V(s', t − w))
    """

    spacing: float
    moments: int
    place: Codes  # where each transition leads: a state, then an ending, then a place for each cut step
    values: Floats  # for each moment and place. The rows after the last moment are 0

    @cached_property
    def ahead(self) -> Floats:
        """The value of where each transition leads, with the whole horizon left."""
        ahead: Floats = self.values[0, self.place]
        return ahead

    def value_after(self, row: Codes, elapsed: Floats) -> Floats:
        """The value of where these transitions lead, when so much of the horizon has passed."""
        before, share = self.locate(elapsed)
        earlier, later = (self.values[before + on, self.place[row]] for on in (0, 1))
        value: Floats = earlier + share * (later - earlier)
        return value

    def locate(self, elapsed: Floats) -> tuple[Codes, Floats]:
        """The last moment up to each time, and how far that time is on the way to the next."""
        position = np.minimum(elapsed / self.spacing, self.moments)
        before = np.floor(position * SLACK)
        return before.astype(np.intp), (position - before).clip(0)


def count_down(successors: Successors, ranges: list[Waits], mix: Floats, timing: Timing) -> Countdown:
    """Solve back from the horizon. Waits shorter than the spacing take one linear solve at each moment."""
    empirical, size = successors.empirical, successors.empirical.size
    spacing = _spacing(ranges, size, timing.horizon)
    moments, place = int(timing.horizon / spacing * SLACK) + 1, _places(successors)
    # Zeros that are never written take no room, and they let each moment look equally far ahead.
    values = np.zeros((2 * moments + 1, 1 + int(place.max(initial=size))))
    countdown = Countdown(spacing, moments, place, values)
    source = empirical.pair_state[empirical.pair]
    taken = empirical.per_transition(mix) * empirical.probability

    def lay_out(waits: Waits) -> tuple[Floats, SomeEntries]:
        """Note in `values` what the steps earn. Give the factors within a moment, and those across."""
        wait, first, last = waits.column("wait"), source[waits.rows][0], source[waits.rows][-1]
        state, after = (own[waits.rows].take(waits.row) for own in (source, place))
        chance = taken[waits.rows].take(waits.row) * waits.share
        values[:moments, first : last + 1] = _earnings(waits, state - first, chance, timing, countdown)
        factors, (lag, share) = timing.factors(wait), countdown.locate(wait)
        later = _by_lag(state, after + lag * values.shape[1], share, chance * factors, values.shape[1])
        return waits.mean(factors * (lag == 0) * (1 - share)), later

    def across_moments(entries: Iterable[SomeEntries]) -> Matrix:
        weights, states, columns = map(np.concatenate, zip(*entries, strict=True))
        return csr_array((weights, (states, columns)), shape=(size, 1 + int(columns.max(initial=0))))

    def within_a_moment(factors: Floats) -> Series:
        at_once, jump = successors.discounted_by(factors).between_states(mix), empirical.unseen.astype(float)
        pool = pool_shares(empirical, mix, Loops.none(size), ratio(1.0, empirical.n))
        return Series(System(at_once, jump, empirical.by_state(pool), often=True), tolerance=1e-6)

    factors, entries = zip(*map_in_threads(lay_out, ranges), strict=True)
    with ThreadPoolExecutor(1) as beside:
        matrices = beside.submit(lambda: (across_moments(entries), _after_cuts(successors, place)))
        series = within_a_moment(np.concatenate(factors))
    later, after_cuts = matrices.result()
    for moment in reversed(range(moments)):
        known = values[moment, :size] + later @ values[moment + 1 :].ravel()[: later.shape[1]]
        values[moment, :size] = series.solve(known)
        values[moment, size + 1 :] = np.asarray(after_cuts @ values[moment, :size])
    return countdown


def _places(successors: Successors) -> Codes:
    """Find `Countdown.place`."""
    empirical, size = successors.empirical, successors.empirical.size
    place = np.where(empirical.transitions.ends, size, empirical.transitions.next_state)
    if cuts := successors.cuts:
        place[cuts.transitions] = size + 1 + np.arange(len(cuts.transitions))
    return place


def _after_cuts(successors: Successors, place: Codes) -> Matrix:
    """The chance of each state after each cut step."""
    empirical, size = successors.empirical, successors.empirical.size
    if not successors.cuts:
        return csr_array((0, size))
    is_cut, pairs = (place > size).astype(float), empirical.pair[successors.cuts.transitions]
    only_cuts = successors.discounted_by(ratio(is_cut, empirical.probability))
    return only_cuts.mixed(empirical.by_pair(is_cut), np.append(0, pairs + 1))


def _by_lag(state: Codes, column: Codes, share: Floats, weight: Floats, places: int) -> SomeEntries:
    """For each state, the weight of each place at each moment from the next on.

    `column` is a wait's place, plus `places` for each moment that it lags. Its `share` lags by one more.
    """
    begins = changes(state) | changes(column)
    run, state, column = np.cumsum(begins) - 1, state[begins], column[begins]
    further = np.bincount(run, weight * share)
    nearer, lags = np.bincount(run, weight) - further, column >= places
    return (
        np.append(nearer[lags], further),
        np.append(state[lags], state),
        np.append(column[lags] - places, column),
    )


def _earnings(waits: Waits, state: Codes, chance: Floats, timing: Timing, countdown: Countdown) -> Floats:
    """For each moment and state, what its step earns within the time that is left."""
    moments, states = countdown.moments, 1 + int(state.max())
    lefts = (timing.horizon - countdown.spacing * np.arange(moments)[::-1]).clip(0)
    cell = np.searchsorted(lefts + timing.horizon * (SLACK - 1), waits.column("wait")) * states + state

    def by_first_fit(amounts: Floats) -> Floats:
        return totals(cell, chance * amounts, (moments + 1) * states).reshape(-1, states)

    of_ended = by_first_fit(timing.earned(waits.table, math.inf))[:-1].cumsum(axis=0)[::-1]
    if not waits.column("rate").any():
        return of_ended
    of_waiting = by_first_fit(waits.column("rate"))[:0:-1].cumsum(axis=0)
    earnings: Floats = of_ended + of_waiting * timing.annuity(lefts[::-1, None])
    return earnings


def _spacing(ranges: list[Waits], states: int, horizon: float) -> float:
    """The time between moments: one that divides all the waits, as a day may, or else a fixed share."""
    kinds = sum(waits.table.height for waits in ranges)
    size = kinds + 10 * states
    if size * _FEWEST_MOMENTS > _MOST_WORK:
        raise DataError(
            f"A model of {states - 1:,} states and {kinds:,} kinds of step and wait is too large for a "
            "--horizon in time. Use --discount, or coarser states."
        )
    most = max(_FEWEST_MOMENTS, _WORK // size)
    within = (wait[wait <= horizon * SLACK] for wait in (waits.column("wait") for waits in ranges))
    common = common_divisor(within, shortest=horizon / min(most, _MOST_MOMENTS))
    return common or horizon / min(most, _USUAL_MOMENTS)
