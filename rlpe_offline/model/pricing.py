"""The model under a discount or a horizon in time. See docs/time.md#discounts-and-horizons-in-time.

Both come down to a reward and a factor for each transition, which is all that the rest of the model sees.
"""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rlpe_offline.counting.batches import map_in_threads
from rlpe_offline.counting.sample import EpisodeSample
from rlpe_offline.model.countdown import Countdown, count_down
from rlpe_offline.model.empirical import Codes, EmpiricalModel, Floats, Transitions
from rlpe_offline.model.episodes import StepArrays
from rlpe_offline.model.estimate import Estimate, estimate, follow_policy
from rlpe_offline.model.policy import resolve_policy
from rlpe_offline.model.successors import Successors
from rlpe_offline.model.timing import SLACK, Steps, Timing, check_waits
from rlpe_offline.model.waiting import Waits, find_waits, over_ranges
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.steps.codes import linear_recurrence

_STEPS_AT_ONCE = 125_000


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
    countdown: Countdown | None = None
    loops_back: Floats | None = None  # with a countdown

    def of_steps(self, steps: Steps, row: Codes) -> tuple[Floats, Floats]:
        """The reward and the factor of steps of these transitions."""
        timing, wait, countdown = self.timing, steps["wait"].to_numpy(), self.countdown
        reward, factor = timing.earned(steps, timing.horizon), timing.factors(wait)
        if countdown is None:
            return reward, factor
        assert self.loops_back is not None
        factor *= wait <= timing.horizon * SLACK
        reward += factor * countdown.value_after(row, wait)
        # Round a loop, H / (H + w) allows for as many further steps as fit within the horizon.
        factor /= 1 + self.loops_back[row] * wait / timing.horizon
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


def _find_loops_back(successors: Successors) -> Floats:
    """1 for each transition after which its state may come again."""
    from scipy.sparse.csgraph import connected_components  # most runs are spared the import

    empirical = successors.empirical
    component = connected_components(successors.between_states(empirical.frequency), connection="strong")[1]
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
    pricing = Pricing(successors, find_waits(empirical), timing)
    if math.isfinite(timing.horizon):
        mix = resolve_policy(empirical, options.policy).mix
        with ThreadPoolExecutor(1) as beside:
            loops_back = beside.submit(_find_loops_back, successors)
            countdown = count_down(successors, pricing.ranges, mix, timing)
        pricing = replace(pricing, countdown=countdown, loops_back=loops_back.result())

    def solve(ahead: Floats | None, options: ModelOptions) -> Estimate:
        timed = TimedModel(empirical.counts, pricing=pricing, ahead=ahead)
        process = follow_policy(replace(successors, empirical=timed), options)
        return estimate(process, options, pricing.discount)

    if pricing.countdown:
        return solve(pricing.countdown.ahead, options)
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


def returns_within_horizon(model: TimedModel) -> Floats:
    """What each sampled step and those after it earned within the horizon. After a cut, the model's value."""
    sample, timing, countdown = model.pricing.sample, model.pricing.timing, model.pricing.countdown
    assert countdown
    logged, wait = sample.logged, sample.column("wait")
    row, stop = sample.row, sample.stops[sample.stretch]
    carried = np.roll(timing.factors(wait), 1) * sample.linked
    sums = linear_recurrence(timing.earned(logged.steps, math.inf), carried, backwards=True)
    clock = np.append(0.0, np.cumsum(np.minimum(wait, 2 * timing.horizon)))
    paid = logged.steps.select("wait", "reward", "rate")

    def returns_from(at: Codes) -> Floats:
        # The last step that counts is the one under way at the horizon, or else the last one that was logged.
        last = np.minimum(np.searchsorted(clock, clock[at] + timing.horizon * SLACK, "right"), stop[at]) - 1
        passed = clock[last] - clock[at]
        final = timing.earned(paid[last], (timing.horizon - passed).clip(0))
        arrival = passed + wait[last]
        rest = countdown.value_after(row[last], arrival) * (arrival <= timing.horizon * SLACK)
        final += timing.factors(wait[last]) * rest
        discount = np.exp(-timing.decay * passed) * timing.gamma ** (last - at)
        returns: Floats = sums[at] + discount * (final - sums[last])
        return returns

    parts = np.array_split(np.arange(sample.size), 1 + sample.size // _STEPS_AT_ONCE)
    return over_ranges(returns_from, parts)
