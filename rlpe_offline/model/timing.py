"""Discounts and horizons in time. See docs/time.md#discounts-and-horizons-in-time.

Both come down to a reward and a factor for each transition, which is all that the rest of the model sees.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import polars as pl
from scipy.sparse.csgraph import connected_components

from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.sample import EpisodeSample
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.model.empirical import Codes, EmpiricalModel, Floats, Transitions, ratio
from rlpe_offline.model.episodes import StepArrays
from rlpe_offline.model.estimate import Estimate, estimate
from rlpe_offline.model.loops import Loops, pool_shares
from rlpe_offline.model.policy import resolve_policy
from rlpe_offline.model.successors import Successors
from rlpe_offline.model.waiting import Waits, find_waits
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.options.parsers import rate_a_second, seconds_in
from rlpe_offline.solver import System
from rlpe_offline.steps.codes import linear_recurrence

Steps: TypeAlias = pl.DataFrame  # waits or sampled steps: anything with a `wait`, a `reward` and a `rate`

_FEWEST_MOMENTS, _USUAL_MOMENTS, _MOST_MOMENTS = 48, 512, 2048
_MOST_WORK = 50_000_000  # moments × waits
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
        earned: Floats = rate * self.annuity(np.minimum(wait, left))
        earned += (reward - rate * wait) * self.at_end(wait, left)
        return earned


@dataclass(frozen=True, eq=False)
class Countdown:
    """The unsmoothed values as a horizon draws near, at evenly spaced moments from now until then:

    V(s, t) = mean over its waits w of (what is earned within t + factor × V(s', t − w))
    """

    spacing: float
    after: Floats  # for each moment and transition, the value of where it leads. The last row is 0

    def value_after(self, row: Codes, elapsed: Floats) -> Floats:
        """The value of where these transitions lead, when so much of the horizon has passed."""
        before, share = self.locate(elapsed)
        return self.between(row, before, share)

    def locate(self, elapsed: Floats) -> tuple[Codes, Floats]:
        """The last moment up to each time, and how far that time is on the way to the next."""
        position = np.minimum(elapsed / self.spacing, len(self.after))
        before = np.floor(position * SLACK)
        return before.astype(np.intp), (position - before).clip(0)

    def between(self, row: Codes, before: Codes, share: Floats) -> Floats:
        earlier, later = (self.after[(before + on).clip(max=len(self.after) - 1), row] for on in (0, 1))
        value: Floats = earlier + share * (later - earlier)
        return value


def count_down(successors: Successors, waits: Waits, mix: Floats, timing: Timing) -> Countdown:
    """Solve back from the horizon. Waits shorter than the spacing take one linear solve at each moment."""
    empirical, wait = successors.empirical, waits.column("wait")
    spacing = _spacing(wait, timing.horizon)
    moments = int(timing.horizon / spacing * SLACK) + 1
    countdown = Countdown(spacing, np.zeros((moments + 1, waits.size)))
    factors, (lag, share) = timing.factors(wait), countdown.locate(wait)
    at_once = successors.discounted_by(waits.mean(factors * (lag == 0) * (1 - share)))
    pool = pool_shares(empirical, mix, Loops.none(empirical.size), ratio(1.0, empirical.n))
    system = System(at_once.between_states(mix), empirical.unseen.astype(float), empirical.by_state(pool))
    for moment in reversed(range(moments)):
        y = timing.earned(waits.table, max(0.0, timing.horizon - moment * spacing))
        y += factors * countdown.between(waits.row, moment + lag, share)  # this moment's row is still 0
        known = empirical.by_state(mix * empirical.by_pair(empirical.probability * waits.mean(y)))
        countdown.after[moment] = successors.values_after(system.solve(known, tolerance=1e-7).x)
    return countdown


def _spacing(wait: Floats, horizon: float) -> float:
    """The time between moments: one that divides all the waits, as a day may, or else a fixed share."""
    most = _MOST_WORK // len(wait)
    if most < _FEWEST_MOMENTS:
        raise DataError(
            f"A --horizon in time takes at most {_MOST_WORK // _FEWEST_MOMENTS:,} kinds of step and wait, "
            f"and this log has {len(wait):,}. Use --discount, or coarser states."
        )
    common = np.gcd.reduce(np.rint(1000 * wait[wait <= horizon * SLACK]).astype(np.int64)) / 1000
    return float(
        common if common * min(most, _MOST_MOMENTS) >= horizon else horizon / min(most, _USUAL_MOMENTS)
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class TimedModel(EmpiricalModel):
    """A model whose rewards are worth what they are when their step begins, and a `discount` to go with it.

    Under a horizon, what follows a step has less time left than its state had. The reward takes up that loss,
    so that V = reward + discount × V(s') still holds. The discount then only carries errors and visits.
    """

    untimed: Successors
    waits: Waits
    timing: Timing
    countdown: Countdown | None
    ahead: Floats  # for each transition, the unsmoothed value of where it leads

    @property
    def logged(self) -> EmpiricalModel:
        return self.untimed.empirical.logged

    @cached_property
    def discount(self) -> Floats:
        return self.waits.mean(self._priced(self.waits.table, self.waits.row)[1]).clip(max=1)

    @cached_property
    def transitions(self) -> Transitions:
        """`reward_m2` is that of the whole return, since a wait's length moves the discount too."""
        waits = self.waits
        reward, factor = self._priced(waits.table, waits.row)
        m2 = waits.column("reward_m2") * self.timing.at_end(waits.column("wait"), self.timing.horizon) ** 2
        m2 = waits.total(m2) + waits.m2(reward + factor * self.ahead[waits.row])
        return replace(self.untimed.empirical.transitions, reward=waits.mean(reward), reward_m2=m2)

    @cached_property
    def sampled_share(self) -> float:
        return self.untimed.empirical.sampled_share

    @cached_property
    def sample(self) -> EpisodeSample | None:
        """The sample, with each step's `reward` and `discount` by its own wait."""
        if (sample := self.untimed.empirical.sample) is None:
            return None
        reward, factor = self._priced(sample.steps, StepArrays(sample, self.untimed.empirical).row)
        return replace(sample, steps=sample.steps.with_columns(reward=reward, discount=factor))

    def _priced(self, steps: Steps, row: Codes) -> tuple[Floats, Floats]:
        """The reward and the factor of steps of these transitions."""
        timing, wait = self.timing, steps["wait"].to_numpy()
        reward, factor = timing.earned(steps, timing.horizon), timing.factors(wait)
        if self.countdown is None:
            return reward, factor
        factor *= wait <= timing.horizon * SLACK
        reward += factor * self.countdown.value_after(row, wait)
        # Round a loop, H / (H + w) allows for as many further steps as fit within the horizon.
        factor /= 1 + self._loops_back[row] * wait / timing.horizon
        return reward - factor * self.ahead[row], factor

    @cached_property
    def _loops_back(self) -> Floats:
        """1 for each transition after which its state may come again."""
        empirical = self.untimed.empirical
        graph = self.untimed.between_states(empirical.frequency)
        component = connected_components(graph, connection="strong")[1]
        after, state = empirical.transitions.next_state, empirical.pair_state[empirical.pair]
        return np.asarray((component[after] == component[state]) | empirical.unseen[after], float)


def estimate_in_time(successors: Successors, options: ModelOptions) -> Estimate:
    """Solve for the values under --discount or a --horizon in time."""
    empirical, timing = successors.empirical, Timing.of(options)
    check_waits(empirical.counts, options, "--discount" if options.discount else "A --horizon in time")
    waits = find_waits(empirical)

    def solve(countdown: Countdown | None, ahead: Floats, options: ModelOptions) -> Estimate:
        timed = TimedModel(
            empirical.counts, untimed=successors, waits=waits, timing=timing, countdown=countdown, ahead=ahead
        )
        return estimate(replace(successors, empirical=timed), options, timed.discount)

    if math.isfinite(timing.horizon):
        countdown = count_down(successors, waits, resolve_policy(empirical, options.policy).mix, timing)
        return solve(countdown, countdown.after[0], options)
    unsmoothed = solve(None, np.zeros(waits.size), options.updated(smoothing="none"))
    return solve(None, successors.values_after(unsmoothed.chain.next_values), options)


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
    logged, timing = model.untimed.empirical.sample, model.timing
    assert logged
    assert model.countdown
    sample, wait = StepArrays(logged, model.untimed.empirical), logged.steps["wait"].to_numpy()
    at, stop = np.arange(sample.size), sample.stops[sample.stretch]
    carried = np.roll(timing.factors(wait), 1) * sample.linked
    sums = linear_recurrence(timing.earned(logged.steps, math.inf), carried, backwards=True)
    clock = np.append(0.0, np.cumsum(np.minimum(wait, 2 * timing.horizon)))
    # The last step that counts is the one under way at the horizon, or else the last one that was logged.
    last = np.minimum(np.searchsorted(clock, clock[:-1] + timing.horizon * SLACK, "right"), stop) - 1
    passed = clock[last] - clock[at]
    final = timing.earned(logged.steps[last], (timing.horizon - passed).clip(0))
    arrival = passed + wait[last]
    rest = model.countdown.value_after(sample.row[last], arrival) * (arrival <= timing.horizon * SLACK)
    final += timing.factors(wait[last]) * rest
    returns: Floats = sums + np.exp(-timing.decay * passed) * timing.gamma ** (last - at) * (
        final - sums[last]
    )
    return returns
