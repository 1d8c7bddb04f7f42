"""How single returns spread around the value. See docs/checks.md#the-spread-of-the-return."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from rlpe_offline.analysis.wording import count, number, percent
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import Codes, Floats, ratio, totals
from rlpe_offline.model.episodes import Returns, StepArrays
from rlpe_offline.model.result import Evaluation

_SCHEMA = pl.Schema(dict.fromkeys(("p5", "median", "p95", "worst_mean", "simulated"), pl.Float64()))
_TAIL = 0.05
_WALKS = 20_000
_MOST_STEPS, _MOST_WORK = 5_000, 5_000_000  # of one walk, and of all
_FADED = 1e-3  # a discount below which a value may stand for the rest of a walk
_MOST_UNWALKED = 0.02


def find_spread(here: Evaluation) -> tuple[pl.DataFrame, list[Finding]]:
    """Gives one row: points of the distribution of the return, and the mean of its worst 5%."""
    estimate = here.estimate
    logged = estimate.empirical.sample
    if not estimate.has_start or estimate.options.has_time_horizon:
        return _SCHEMA.to_frame(), []
    if logged is None or logged.steps.is_empty():
        return _skipped("no episodes were kept with these counts")
    walker = _Walker(Returns(StepArrays(logged, estimate.empirical), estimate), np.random.default_rng(0))
    drawn = walker.from_the_log() if estimate.options.policy is None else walker.from_the_start()
    if drawn is None or drawn.unwalked > _MOST_UNWALKED:
        return _skipped("the sampled steps cannot follow enough episodes to their end")
    order = np.argsort(drawn.returns, kind="stable")
    returns, weights = drawn.returns[order], drawn.weights[order] / drawn.weights.sum()
    below = np.cumsum(weights)
    low, median, high = returns[np.searchsorted(below, np.array([_TAIL, 0.5, 1 - _TAIL]) - 1e-12)].tolist()
    worst = float(np.diff(below.clip(max=_TAIL), prepend=0) @ returns / _TAIL)
    said = (
        f"Single returns run from {number(low)} (5%) over {number(median)} (the median) to {number(high)} "
        f"(95%). The worst 5% average {number(worst)}."
    )
    if drawn.logged:
        said += f" That is from {count(drawn.logged, 'logged return')}."
    if drawn.simulated:
        said += f" Of the returns, {percent(drawn.simulated)} are simulated in part or in full."
    table = pl.DataFrame([(low, median, high, worst, drawn.simulated)], _SCHEMA, orient="row")
    return table, [Finding("spread", said)]


def _skipped(cause: str) -> tuple[pl.DataFrame, list[Finding]]:
    return _SCHEMA.to_frame(), [Finding("skipped", f"The spread of the return is not given: {cause}.")]


@dataclass(frozen=True, eq=False)
class _Drawn:
    returns: Floats
    weights: Floats
    logged: int  # how many logged returns they rest on
    simulated: float  # the share that a walk began or finished
    unwalked: float = 0.0  # the mean discount at which a value had to stand for the rest


@dataclass(frozen=True, eq=False)
class _Lots:
    """Draws sampled steps by their state, in proportion to a weight."""

    order: Codes
    cumulative: Floats
    total: Floats  # for each state
    before: Floats

    @classmethod
    def of(cls, state: Codes, weight: Floats, size: int) -> _Lots:
        order = np.flatnonzero(weight)
        order, total = order[np.argsort(state[order], kind="stable")], totals(state, weight, size)
        return cls(order, np.cumsum(weight[order]), total, np.cumsum(total) - total)

    def draw(self, states: Codes, rng: np.random.Generator) -> Codes:
        """One step from each of these states, which must all have some."""
        lots = self.before[states] + rng.random(len(states)) * self.total[states]
        return self.order.take(np.searchsorted(self.cumulative, lots), mode="clip")


@dataclass(frozen=True, eq=False)
class _Walker:
    """Makes returns from the sampled steps: as they were logged, and else by walks of steps drawn by lot."""

    logged: Returns
    rng: np.random.Generator

    def from_the_log(self) -> _Drawn | None:
        """The logged returns from the start, or after each visit to a named one. Walks finish cut ones."""
        logged, sample, estimate = self.logged, self.logged.sample, self.logged.estimate
        assert estimate.start is not None
        named = estimate.options.start is not None
        at = np.flatnonzero(estimate.start[sample.state] * (True if named else sample.column("first")))
        if not len(at):
            return None
        weights, shown = sample.weight_sum[at], int(sample.n[at].sum())
        if not (cut := logged.unshown(at) > 0).any():
            return _Drawn(logged.following(at), weights, shown, 0.0)
        share = float(weights @ cut / weights.sum())
        drawn = self.rng.choice(at[cut], _WALKS, p=weights[cut] / weights[cut].sum())
        stretch, left = sample.stretch[drawn], logged.horizon - logged.lengths(drawn)
        rest, unwalked = self._walk(self._go_on(sample.stops[stretch] - 1), left, logged.unshown(drawn))
        finished = logged.following(drawn) - logged.unshown(drawn) * logged.worth(logged.place[stretch], left)
        return _Drawn(
            np.append(logged.following(at[~cut]), finished + rest),
            np.append(weights[~cut] / weights.sum(), np.full(_WALKS, share / _WALKS)),
            shown,
            share,
            share * unwalked,
        )

    def from_the_start(self) -> _Drawn:
        """Walks under the policy, which no logged episode followed."""
        start = self.logged.estimate.start
        assert start is not None
        states = self.rng.choice(len(start), _WALKS, p=start)
        returns, unwalked = self._walk(states, np.full(_WALKS, self.logged.horizon), np.ones(_WALKS))
        return _Drawn(returns, np.ones(_WALKS), 0, 1.0, unwalked)

    def _walk(self, state: Codes, left: Codes, discount: Floats) -> tuple[Floats, float]:
        """The discounted return of a walk from each state, and the mean discount at which they broke off."""
        sample, estimate = self.logged.sample, self.logged.estimate
        returns, walking, work = np.zeros(len(state)), np.arange(len(state)), 0
        state, discount = state.astype(np.intp), discount.copy()
        for step in range(_MOST_STEPS):
            discount[walking[left[walking] <= step]] = 0
            walking = walking[(discount[walking] > _FADED) & (self._steps.total[state[walking]] > 0)]
            if not len(walking) or (work := work + len(walking)) > _MOST_WORK:
                break
            at = self._steps.draw(state[walking], self.rng)
            returns[walking] += discount[walking] * sample.reward[at]
            discount[walking] *= self.logged.factors[at] * ~sample.ends[at]
            state[walking] = self._go_on(at)
        is_over = estimate.empirical.terminal | estimate.loops.settled
        return returns + discount * estimate.chain.values[state], float(np.mean(discount * ~is_over[state]))

    def _go_on(self, at: Codes) -> Codes:
        """The next state of each step. A cut step takes that of a step from its state that went on."""
        sample = self.logged.sample
        following = sample.next_state[at].astype(np.intp)
        cut = np.flatnonzero((following == sample.empirical.unknown_state) & ~sample.ends[at])
        if len(cut):
            cut = cut[self._open_steps.total[sample.state[at[cut]]] > 0]
            following[cut] = sample.next_state[self._open_steps.draw(sample.state[at[cut]], self.rng)]
        return following

    @cached_property
    def _weights(self) -> Floats:
        """Each sampled step's weight under the policy. Nothing is earned in a loop that has been settled."""
        sample, estimate = self.logged.sample, self.logged.estimate
        empirical = estimate.empirical
        weights: Floats = sample.weight_sum * ~estimate.loops.settled[sample.state]
        if estimate.options.policy is None:
            return weights
        chance = empirical.per_transition(estimate.policy.mix) * empirical.probability
        return weights * ratio(chance, totals(sample.row, weights, len(chance)))[sample.row]

    @cached_property
    def _steps(self) -> _Lots:
        return _Lots.of(self.logged.sample.state, self._weights, self.logged.sample.empirical.size)

    @cached_property
    def _open_steps(self) -> _Lots:
        sample, empirical = self.logged.sample, self.logged.sample.empirical
        closed = sample.ends | empirical.terminal[sample.next_state]
        closed |= sample.next_state == empirical.unknown_state
        return _Lots.of(sample.state, self._weights * ~closed, empirical.size)
