"""A better policy than the logged one, and what it gains. See docs/improve.md.

The log that picks the best actions also flatters them. So the gain is cross-fitted: the policy is chosen
again without each fold of the episodes, and judged on that fold alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from rlpe_offline.analysis.check.episodes import Units, divide_log
from rlpe_offline.analysis.hindsight import best_pairs, choosable, return_variance
from rlpe_offline.analysis.records import Improvement
from rlpe_offline.analysis.subsets import try_solve
from rlpe_offline.analysis.wording import count, number, percent, with_interval
from rlpe_offline.counting.counts import Counts
from rlpe_offline.errors import DataError, SolverError, UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import Codes, EmpiricalModel, Flags, Floats, ratio, too_few
from rlpe_offline.model.episodes import StepArrays
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.intervals import critical_value
from rlpe_offline.model.result import Evaluation
from rlpe_offline.options.groups import ModelOptions

FOLDS = 5
_ROUNDS = 3  # of policy iteration
_CAUTION = 1.0  # standard errors that are taken off an action's value before the best is picked


@dataclass(frozen=True, eq=False)
class Switch:
    """In each state, some logged actions give up their chance to one other. Arrays are over pairs."""

    empirical: EmpiricalModel
    gives: Flags
    takes: Flags

    @cached_property
    def moved(self) -> Floats:
        """For each state, the chance that changes hands."""
        empirical = self.empirical
        return empirical.by_state(empirical.frequency * self.gives) * empirical.by_state(self.takes)

    @cached_property
    def chance(self) -> Floats:
        moved = self.moved[self.empirical.pair_state]
        return self.empirical.frequency * ~(self.gives & (moved > 0)) + self.takes * moved

    @property
    def table(self) -> pl.DataFrame:
        """The policy in the states that change."""
        return _policy_table(self.empirical, self.chance, self.moved > 0)

    def on(self, other: EmpiricalModel) -> Switch:
        """The same switch in another part of the log. A state stays as it is if that lacks the new action."""
        mine, theirs = _pair_keys(self.empirical), _pair_keys(other)
        return Switch(other, np.isin(theirs, mine[self.gives]), np.isin(theirs, mine[self.takes]))


@dataclass(frozen=True, eq=False)
class Choice:
    """A switch, as the log that chose it sees it."""

    switch: Switch
    q: Floats  # the values that it was chosen by
    gain: float  # flattered


def improve(result: Evaluation) -> Improvement:
    """Finds a better policy than the one that `result` is of, and judges it on held-out episodes."""
    _check_question(result)
    choice, tried = choose_policy(result), None
    if choice:
        gain, half = _cross_fit(result)
        below, above = result.corrected.start_margins(result.corrected, half)
        # The folds chose from fewer episodes, and so may have gained less than this policy does.
        tried = gain, gain - below, max(gain + above, choice.gain)
    empirical = result.estimate.empirical
    if choice and tried and tried[0] > 0:
        figures, policy = tried, choice.switch.table
    else:
        nothing = np.zeros(len(empirical.pair_state), bool)
        choice, figures = Choice(Switch(empirical, nothing, nothing), nothing * 0.0, 0.0), (0.0, 0.0, 0.0)
        # No policy may be empty, so this one has the best-logged state as it was.
        busiest = np.argmax(empirical.by_state(choosable(empirical) * empirical.pair_n))
        policy = _policy_table(empirical, empirical.frequency, np.arange(empirical.size) == busiest)
    gain, low, high = figures
    changes = _changes(choice, result.estimate, gain)
    findings = (*_describe(result, changes, tried, choice.gain), *_caveats(result, changes))
    if not result.options.intervals:
        return Improvement(result, findings, gain, None, None, None, changes, policy)
    return Improvement(result, findings, gain, low, high, low > 0, changes, policy)


def _check_question(result: Evaluation) -> None:
    counts = result.model.counts
    if result.options.policy is not None:
        raise UsageError("improve starts from the logged policy, so it takes no --policy. Leave that out.")
    if not choosable(result.model.empirical).any():
        raise DataError("The log has no actions, so there is no choice to improve. Name them with --action.")
    if counts.sample is None:
        raise UsageError(
            "improve needs episodes, and this result was saved without any: pass its files or frames."
        )
    if result.estimate.start is None:
        raise DataError("Loose steps have no start value to raise. Name a state with --start.")
    if not result.estimate.has_start:
        raise DataError("The start value is not finite, so it cannot be raised. Pass --gamma or --horizon.")


# Choosing


def least_steps(options: ModelOptions) -> int:
    """How often an action must have been logged in a state for its chance there to change."""
    return math.ceil(options.min_count / 3)


def choose_policy(logged: Evaluation) -> Choice | None:
    """Runs policy iteration among the well-logged actions, for as long as the start value rises."""
    estimate, choice = logged.estimate, None
    empirical, every_state = estimate.empirical, ~estimate.empirical.terminal

    def solve(chance: Floats) -> Estimate | None:
        return _under(logged, _policy_table(empirical, chance, every_state))

    if "ratio" in empirical.steps.columns:  # propensities weight only the steps of a policy that is given
        estimate = solve(empirical.frequency) or estimate
    for _ in range(_ROUNDS):
        switch = _best_switch(estimate)
        if not switch.moved.any() or (choice and np.array_equal(switch.chance, choice.switch.chance)):
            break
        if (better := solve(switch.chance)) is None or _lead(better, estimate) <= 0:
            break
        choice, estimate = Choice(switch, estimate.raw_q, _lead(better, logged.estimate)), better
    return choice


def _best_switch(estimate: Estimate) -> Switch:
    """Picks each state's best well-logged action, which takes over from those that are worth less.

    The thinly logged actions of a state count together as one, which can give but not take.
    """
    empirical, least, q = estimate.empirical, least_steps(estimate.options), estimate.raw_q
    state, n = empirical.pair_state, empirical.pair_n
    free = choosable(empirical) & np.isfinite(estimate.q)
    thin = free & too_few(n, least)
    cautious = q - _CAUTION * np.sqrt(return_variance(estimate)[state] / n)
    takes = best_pairs(empirical, cautious, free & ~thin)
    thin_n = empirical.by_state(thin * n)
    worth = np.where(thin, ratio(empirical.by_state(thin * n * q), thin_n)[state], q)
    rounding = 2 * estimate.chain.error_bound + 1e-12 * np.abs(q)
    is_worse = worth < empirical.by_state(takes * q)[state] - rounding
    return Switch(empirical, free & is_worse & ~(thin & too_few(thin_n, least)[state]), takes)


def _under(logged: Evaluation, policy: pl.DataFrame) -> Estimate | None:
    """Solves for another policy. Gives None if it has no finite start value."""
    try:
        estimate = replace(logged, options=logged.options.updated(policy=policy)).estimate
    except SolverError:
        return None
    return estimate if estimate.has_start else None


def _lead(one: Estimate, other: Estimate) -> float:
    assert one.start_value is not None
    assert other.start_value is not None
    return one.start_value - other.start_value


def _pair_keys(empirical: EmpiricalModel) -> Codes:
    return empirical.pair_state * len(empirical.counts.actions) + empirical.pair_action


def _policy_table(empirical: EmpiricalModel, chance: Floats, states: Flags) -> pl.DataFrame:
    pairs = np.flatnonzero(states[empirical.pair_state] & (chance > 0))
    return _labels(empirical, pairs).with_columns(probability=chance[pairs].clip(max=1))


def _labels(empirical: EmpiricalModel, pairs: Codes) -> pl.DataFrame:
    states, actions = empirical.counts.states["state"], empirical.counts.actions
    return pl.DataFrame(
        {
            "state": states.gather(empirical.pair_state[pairs]),
            "action": actions.gather(empirical.pair_action[pairs]),
        }
    )


# Judging


def _cross_fit(result: Evaluation) -> tuple[float, float]:
    """The mean gain over the folds, and its half-width:

        z √(2 Σ variance) / folds + the mean of the errors that are not random

    Each fold also helps to choose the others' policies, which can as much as double the variance.
    """
    judged = [_judge(rest, fold, result) for rest, fold in _folds(result)]
    gain, variance, slack = np.mean(judged, axis=0)
    random = critical_value(result.options.confidence) * math.sqrt(2 * variance / FOLDS)
    return float(gain), float(random + slack)


def _folds(result: Evaluation) -> Iterator[tuple[Counts, Counts]]:
    """Deals out the sampled episodes, or the steps if those are few. Counts the rest, and each fold."""
    counts = replace(result.model.counts, sample=result.model.waiting_successors.empirical.sample)
    assert counts.sample
    sample = StepArrays(counts.sample, result.model.empirical)
    units = divide_log(sample)
    if not units.are_episodes:
        units = Units(False, np.arange(sample.size), units.of_episodes, sample.n)
    for held in np.random.default_rng(0).multinomial(units.copies, [1 / FOLDS] * FOLDS).T:
        yield units.count(counts, units.copies - held), units.count(counts, held)


def _judge(rest: Counts, fold: Counts, whole: Evaluation) -> tuple[float, float, float]:
    """What the policy that the rest chooses gains on the fold, with the variance and the slack of that.

    All are 0 if there is no change to try.
    """
    chooser, judge = (try_solve(counts, whole.options, whole) for counts in (rest, fold))
    if not (chooser and judge and chooser.estimate.has_start and judge.estimate.has_start):
        return 0.0, 0.0, 0.0
    choice = choose_policy(chooser)
    switch = choice and choice.switch.on(judge.estimate.empirical)
    if not (switch and switch.moved.any() and (changed := _under(judge, switch.table))):
        return 0.0, 0.0, 0.0
    one, base = replace(judge.uncertainty, estimate=changed), judge.uncertainty
    assert changed.start is not None
    errors = one.influence - base.influence
    slack = errors.half_width(confidence=0) + abs(changed.start @ (one.bias - base.bias))
    return _lead(changed, judge.estimate), errors.variance, float(slack) + changed.chain.error_bound


# Telling


def _changes(choice: Choice, logged: Estimate, gain: float) -> pl.DataFrame:
    """A row for each state that changes. The gain is shared out by visits × Σ (π − logged) q."""
    switch, empirical = choice.switch, choice.switch.empirical
    changed = (switch.moved > 0)[empirical.pair_state]
    new = np.flatnonzero(switch.takes & changed)
    old = np.flatnonzero(best_pairs(empirical, empirical.frequency, switch.gives & changed))
    worth = logged.visits * empirical.by_state((switch.chance - empirical.frequency) * choice.q)
    table = _labels(empirical, new).with_columns(
        instead_of=_labels(empirical, old)["action"],
        logged=empirical.frequency[new],
        probability=switch.chance[new].clip(max=1),
        n=empirical.n_column(empirical.pair_n[new]),
        worth=gain * worth[empirical.pair_state[new]] / (worth.sum() or 1),
    )
    return table.sort(pl.col("worth").cast(pl.Float32), descending=True, maintain_order=True)


def _describe(
    result: Evaluation, changes: pl.DataFrame, tried: tuple[float, float, float] | None, flattered: float
) -> Iterator[Finding]:
    if tried is None:
        yield Finding(
            "gain",
            "Keep the logged policy: the log shows no change that raises the start value, among the actions "
            f"with at least {count(least_steps(result.options), 'step')} in their state.",
        )
        return
    gain = with_interval(*tried) if result.options.intervals else number(tried[0])
    if changes.is_empty():
        said = f"the changes that look best gain {gain} on episodes that had no part in choosing them"
        yield Finding("gain", f"Keep the logged policy: {said}.")
        return
    effect = f"the start value of {number(result.start_value, result.start_low, result.start_high)} by {gain}"
    where = count(changes.height, "state")
    if tried[1] > 0 and result.options.intervals:
        yield Finding("gain", f"Changing the action in {where} raises {effect}.")
    else:
        unclear = "The log shows no clear gain. " * result.options.intervals
        yield Finding("gain", f"{unclear}Changing the action in {where} may raise {effect}.")
    first = changes.row(0, named=True)
    yield Finding(
        "changes",
        f"Most is gained in {first['state']!r}: take {first['action']!r} {percent(first['probability'])} of "
        f"the time, up from {percent(first['logged'])}.",
    )
    said = "The gain was measured on episodes that had no part in choosing the changes."
    if flattered > 1.1 * tried[0]:
        said += f" On the episodes that chose them, they seem to gain {number(flattered, *tried[1:])}."
    yield Finding("hindsight", said)


def _caveats(result: Evaluation, changes: pl.DataFrame) -> Iterator[Finding]:
    counts = result.model.counts
    if counts.sample and counts.sampled_share < 1:
        yield Finding(
            "sample",
            f"The gain was measured on a sample of whole episodes ({counts.sampled_share:.1%} of the log). "
            "The changes come from the whole log, and may gain more.",
        )
    if changes.is_empty():
        return
    if result.corrected.applied:
        said = "The model misses what episodes really earned, so the gain may be off too. Run `rlpe check`."
        yield Finding("correction", said)
    weighted = "ratio" in counts.steps.columns and result.options.smoothing != "none"
    given = "the propensities are right" if weighted else "whoever chose the actions saw only the state"
    yield Finding("causes", f"The gain is real only if {given}. Try the changes on some cases first.")
