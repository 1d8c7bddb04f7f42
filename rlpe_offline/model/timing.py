"""Discounts and horizons in time. See docs/time.md#discounts-and-horizons-in-time.

Both come down to a reward and a factor for each transition, which is all that the rest of the model sees.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from rlpe_offline.counting.batches import map_in_threads
from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.sample import EpisodeSample
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.model.empirical import Codes, EmpiricalModel, Floats, Matrix, Transitions, ratio, totals
from rlpe_offline.model.episodes import StepArrays
from rlpe_offline.model.estimate import Estimate, estimate, follow_policy
from rlpe_offline.model.loops import Loops, pool_shares
from rlpe_offline.model.policy import resolve_policy
from rlpe_offline.model.successors import Successors
from rlpe_offline.model.waiting import Waits, find_waits, over_ranges
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.options.parsers import rate_a_second, seconds_in
from rlpe_offline.solver import Series, System
from rlpe_offline.steps.codes import changes, linear_recurrence

Steps: TypeAlias = pl.DataFrame  # waits or sampled steps: anything with a `wait`, a `reward` and a `rate`
Entries: TypeAlias = tuple[Floats, Codes, Codes]  # of a matrix, with their rows and columns

_FEWEST_MOMENTS, _USUAL_MOMENTS, _MOST_MOMENTS = 48, 512, 2048
_WORK, _MOST_WORK = 500_000_000, 2_000_000_000  # moments × the size of the model
SLACK = 1 + 1e-9  # so that a wait that ends at the horizon is within it, however it was rounded


@dataclass(frozen=True)
class Timing:
    """How time counts. What is earned t seconds on is worth exp(−decay × t), up to the horizon."""

    decay: float
    horizon: float
    gamma: float

    @classmethod
    def of(cls, options: ModelOptions) -> Timing:
        horizon = seconds_in(options.horizon) if isinstance(options.horizon, str) else math.inf
        return cls(rate_a_second(options.discount) if options.discount else 0.0, horizon, options.gamma)

    def factors(self, wait: Floats) -> Floats:
        """The discount on what follows each wait."""
        return self.gamma * np.exp(-self.decay * wait)

    def annuity(self, time: Floats) -> Floats:
        """What a rate of 1 is worth over this time: (1 − exp(−decay × t)) / decay."""
        return -np.expm1(-self.decay * time) / self.decay if self.decay else time

    def at_end(self, wait: Floats, left: Floats | float) -> Floats:
        """The worth of 1 that is paid when each wait ends, with so much time left."""
        return np.exp(-self.decay * wait) * (wait <= left + self.horizon * (SLACK - 1))

    def earned(self, steps: Steps, left: Floats | float) -> Floats:
        """Each step's reward as it is worth when its wait begins. A rate is earned along the way."""
        wait, reward, rate = (steps[name].to_numpy() for name in ("wait", "reward", "rate"))
        earned: Floats = (reward - rate * wait) * self.at_end(wait, left)
        if rate.any():
            earned += rate * self.annuity(np.minimum(wait, left))
        return earned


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
    moments, (place, after_cuts) = int(timing.horizon / spacing * SLACK) + 1, _places(successors)
    # Zeros that are never written take no room, and they let each moment look equally far ahead.
    values = np.zeros((2 * moments + 1, size + 1 + after_cuts.shape[0]))
    countdown = Countdown(spacing, moments, place, values)
    source = empirical.pair_state[empirical.pair]
    taken = empirical.per_transition(mix) * empirical.probability

    def lay_out(waits: Waits) -> tuple[Floats, Entries]:
        """Note in `values` what the steps earn. Give the factors within a moment, and those across."""
        wait, first, last = waits.column("wait"), source[waits.rows][0], source[waits.rows][-1]
        state, after = (own[waits.rows].take(waits.row) for own in (source, place))
        chance = taken[waits.rows].take(waits.row) * waits.share
        values[:moments, first : last + 1] = _earnings(waits, state - first, chance, timing, countdown)
        factors, (lag, share) = timing.factors(wait), countdown.locate(wait)
        later = _by_lag(state, after + lag * values.shape[1], share, chance * factors, values.shape[1])
        return waits.mean(factors * (lag == 0) * (1 - share)), later

    factors, entries = zip(*map_in_threads(lay_out, ranges), strict=True)
    weights, states, columns = map(np.concatenate, zip(*entries, strict=True))
    later = csr_array((weights, (states, columns)), shape=(size, 1 + int(columns.max(initial=0))))
    at_once = successors.discounted_by(np.concatenate(factors))
    pool = pool_shares(empirical, mix, Loops.none(size), ratio(1.0, empirical.n))
    system = System(
        at_once.between_states(mix), empirical.unseen.astype(float), empirical.by_state(pool), often=True
    )
    series = Series(system, tolerance=1e-6)
    for moment in reversed(range(moments)):
        known = values[moment, :size] + later @ values[moment + 1 :].ravel()[: later.shape[1]]
        values[moment, :size] = series.solve(known)
        values[moment, size + 1 :] = np.asarray(after_cuts @ values[moment, :size])
    return countdown


def _places(successors: Successors) -> tuple[Codes, Matrix]:
    """`Countdown.place`, and the chance of each state after each cut step."""
    empirical, size = successors.empirical, successors.empirical.size
    place = np.where(empirical.transitions.ends, size, empirical.transitions.next_state)
    if not successors.cuts:
        return place, csr_array((0, size))
    cut = successors.cuts.transitions
    place[cut] = size + 1 + np.arange(len(cut))
    is_cut = (place > size).astype(float)
    only_cuts = successors.discounted_by(ratio(is_cut, empirical.probability))
    return place, only_cuts.mixed(empirical.by_pair(is_cut), np.append(0, empirical.pair[cut] + 1))


def _by_lag(state: Codes, column: Codes, share: Floats, weight: Floats, places: int) -> Entries:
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


def common_divisor(times: Iterable[Floats], shortest: float) -> float | None:
    """The longest time that divides all these, to the millisecond. None if it is under `shortest`."""
    common = 0
    for some in times:
        common = math.gcd(common, np.gcd.reduce(np.rint(1000 * some).astype(np.int64)))
        if 0 < common / 1000 < shortest:
            return None
    return common / 1000 or None


class _Priced(NamedTuple):
    """Some waits, with the reward and the factor of each."""

    waits: Waits
    reward: Floats
    factor: Floats


@dataclass(frozen=True, eq=False)
class Pricing:
    """What steps earn, as it is worth when they begin, and the factor on what follows them.

    Under a horizon, what follows a step has less time left than its state had. The reward takes up that loss,
    so that V = reward + factor × V(s') still holds. The factor then only carries errors and visits.
    """

    untimed: Successors
    ranges: list[Waits]
    timing: Timing
    countdown: Countdown | None

    def of_steps(self, steps: Steps, row: Codes) -> tuple[Floats, Floats]:
        """The reward and the factor of steps of these transitions."""
        timing, wait, countdown = self.timing, steps["wait"].to_numpy(), self.countdown
        reward, factor = timing.earned(steps, timing.horizon), timing.factors(wait)
        if countdown is None:
            return reward, factor
        factor *= wait <= timing.horizon * SLACK
        reward += factor * countdown.value_after(row, wait)
        # Round a loop, H / (H + w) allows for as many further steps as fit within the horizon.
        factor /= 1 + self._loops_back[row] * wait / timing.horizon
        return reward - factor * countdown.ahead[row], factor

    @cached_property
    def _of_waits(self) -> list[_Priced]:
        def price(waits: Waits) -> _Priced:
            return _Priced(waits, *self.of_steps(waits.table, waits.rows.start + waits.row))

        return list(map_in_threads(price, self.ranges))

    @cached_property
    def reward(self) -> Floats:
        return over_ranges(lambda own: own.waits.mean(own.reward), self._of_waits)

    @cached_property
    def discount(self) -> Floats:
        return over_ranges(lambda own: own.waits.mean(own.factor), self._of_waits).clip(max=1)

    @cached_property
    def sample(self) -> StepArrays:
        """The sampled steps, as they were paid."""
        assert self.untimed.empirical.sample
        return StepArrays(self.untimed.empirical.sample, self.untimed.empirical)

    def m2(self, ahead: Floats) -> Floats:
        """That of each transition's whole return, since a wait's length moves the discount too."""

        def of_range(priced: _Priced) -> Floats:
            waits, reward, factor = priced
            paid = self.timing.at_end(waits.column("wait"), self.timing.horizon)
            m2 = waits.column("reward_m2") * paid**2
            return waits.total(m2) + waits.m2(reward + factor * ahead[waits.rows].take(waits.row))

        return over_ranges(of_range, self._of_waits)

    @cached_property
    def _loops_back(self) -> Floats:
        """1 for each transition after which its state may come again."""
        from scipy.sparse.csgraph import connected_components  # most runs are spared the import

        empirical = self.untimed.empirical
        graph = self.untimed.between_states(empirical.frequency)
        component = connected_components(graph, connection="strong")[1]
        after, state = empirical.transitions.next_state, empirical.pair_state[empirical.pair]
        return np.asarray((component[after] == component[state]) | empirical.unseen[after], float)


@dataclass(frozen=True, eq=False, kw_only=True)
class TimedModel(EmpiricalModel):
    """A model whose rewards are worth what they are when their step begins."""

    pricing: Pricing
    ahead: Floats | None  # for each transition, the unsmoothed value of where it leads, once that is known

    @property
    def untimed(self) -> Successors:
        return self.pricing.untimed

    @property
    def logged(self) -> EmpiricalModel:
        return self.untimed.empirical.logged

    @cached_property
    def transitions(self) -> Transitions:
        timed = replace(self.untimed.empirical.transitions, reward=self.pricing.reward)
        return timed if self.ahead is None else replace(timed, reward_m2=self.pricing.m2(self.ahead))

    @cached_property
    def sampled_share(self) -> float:
        return self.untimed.empirical.sampled_share

    @cached_property
    def sample(self) -> EpisodeSample | None:
        """The sample, with each step's `reward` and `discount` by its own wait."""
        if (sample := self.untimed.empirical.sample) is None:
            return None
        reward, factor = self.pricing.of_steps(sample.steps, self.pricing.sample.row)
        return replace(sample, steps=sample.steps.with_columns(reward=reward, discount=factor))


def estimate_in_time(successors: Successors, options: ModelOptions) -> Estimate:
    """Solve for the values under --discount or a --horizon in time."""
    empirical, timing = successors.empirical, Timing.of(options)
    check_waits(empirical.counts, options, "--discount" if options.discount else "A --horizon in time")
    waits, countdown = find_waits(empirical), None
    if math.isfinite(timing.horizon):
        countdown = count_down(successors, waits, resolve_policy(empirical, options.policy).mix, timing)
    pricing = Pricing(successors, waits, timing, countdown)

    def solve(ahead: Floats | None, options: ModelOptions) -> Estimate:
        timed = TimedModel(empirical.counts, pricing=pricing, ahead=ahead)
        process = follow_policy(replace(successors, empirical=timed), options)
        return estimate(process, options, pricing.discount)

    if countdown:
        return solve(countdown.ahead, options)
    unsmoothed = solve(None, options.updated(smoothing="none")).chain.next_values
    return solve(successors.values_after(unsmoothed), options)


def without_timing(solved: Estimate) -> Estimate:
    """The estimate with the model's rewards as they are paid, for tables and matrices. Its values stay."""
    if not isinstance(timed := solved.empirical, TimedModel):
        return solved
    prior = solved.chain.prior
    prior = replace(
        prior, successors=timed.untimed, reward=float(prior.pool @ timed.untimed.empirical.pair_reward)
    )
    return replace(solved, successors=timed.untimed, chain=replace(solved.chain, prior=prior))


def check_waits(counts: Counts, options: ModelOptions, flag: str) -> None:
    """Refuse counts or options with which `flag` cannot go by time."""
    if counts.waits is None:
        raise DataError(
            f"{flag} needs the time that each step took, which was not kept when this log was counted. "
            "Evaluate the log itself with this option. To keep the times for later, add --time-unit."
        )
    if counts.provenance.wait_unit != "seconds":
        raise DataError(
            f"{flag} needs to know what the log's times count, and they are plain numbers. Evaluate the log "
            "with --time-unit, such as --time-unit years."
        )
    if "ratio" in counts.waits.columns and options.policy is not None and options.smoothing != "none":
        raise UsageError(
            f"{flag} cannot weight the waits by their propensities. If the logger saw nothing but the state, "
            "leave them out with --propensity ''."
        )
    if options.gamma != 1 and Timing.of(options).decay:
        raise UsageError("--discount takes the place of --gamma. Give one of them, or pass --gamma 1.")


def returns_within_horizon(model: TimedModel) -> Floats:
    """What each sampled step and those after it earned within the horizon. After a cut, the model's value."""
    sample, timing, countdown = model.pricing.sample, model.pricing.timing, model.pricing.countdown
    assert countdown
    logged, wait = sample.logged, sample.column("wait")
    at, stop = np.arange(sample.size), sample.stops[sample.stretch]
    carried = np.roll(timing.factors(wait), 1) * sample.linked
    sums = linear_recurrence(timing.earned(logged.steps, math.inf), carried, backwards=True)
    clock = np.append(0.0, np.cumsum(np.minimum(wait, 2 * timing.horizon)))
    # The last step that counts is the one under way at the horizon, or else the last one that was logged.
    last = np.minimum(np.searchsorted(clock, clock[:-1] + timing.horizon * SLACK, "right"), stop) - 1
    passed = clock[last] - clock[at]
    final = timing.earned(logged.steps[last], (timing.horizon - passed).clip(0))
    arrival = passed + wait[last]
    rest = countdown.value_after(sample.row[last], arrival) * (arrival <= timing.horizon * SLACK)
    final += timing.factors(wait[last]) * rest
    returns: Floats = sums + np.exp(-timing.decay * passed) * timing.gamma ** (last - at) * (
        final - sums[last]
    )
    return returns
