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
from rlpe_offline.model.intervals import Uncertainty, critical_value
from rlpe_offline.model.policy import resolve_policy
from rlpe_offline.model.result import Evaluation
from rlpe_offline.model.reweighting import reweigh
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.steps.transitions import WEIGHTS

_FOLDS = 5
_ROUNDS = 3  # of policy iteration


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


@dataclass(frozen=True)
class Gain:
    """What a switch adds to the start value."""

    value: float = 0.0
    low: float = 0.0
    high: float = 0.0
    flattered: float = 0.0  # as the episodes that chose it have it
    holds: bool = True  # whether the interval can be given; if not, it covers only the noise


def improve(result: Evaluation) -> Improvement:
    """Finds a better policy than the one that `result` is of, and judges it on held-out episodes."""
    _check_question(result)
    switch, q = _choose_switch(result)
    if not switch.moved.any():
        _refuse_endless(result)
    gain = _cross_fit(result, switch)
    if gain is None:
        switch, gain = replace(switch, takes=np.zeros_like(switch.takes)), Gain()
    changes, policy = _changes(switch, q, result.estimate, gain.value), switch.table
    if changes.is_empty():  # no policy may be empty, so this one has the best-logged state as it was
        empirical = switch.empirical
        busiest = np.argmax(empirical.by_state(choosable(empirical) * empirical.pair_n))
        policy = _policy_table(empirical, empirical.frequency, np.arange(empirical.size) == busiest)
    findings = tuple(_describe(result, changes, gain))
    if not (result.options.intervals and gain.holds):
        return Improvement(result, findings, gain.value, None, None, None, changes, policy)
    return Improvement(result, findings, gain.value, gain.low, gain.high, gain.low > 0, changes, policy)


def _check_question(result: Evaluation) -> None:
    if result.model.counts.encoder.tree:
        raise DataError(
            "The observations are continuous, and learned states are too coarse to choose actions by. To get "
            "a policy for bins of your own, pass --bins N or --edges."
        )
    counts = result.model.counts
    counts.provenance.require_log("improve")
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


def _refuse_endless(result: Evaluation) -> None:
    """Where the best actions pay for ever, it would be false to say that no change helps."""
    best = _best_switch(result.estimate).table
    if best.height and _under(result, best) is None:
        raise DataError(
            "With the actions that look best, some episodes would never end, so there is no finite gain. "
            "Pass --gamma or --horizon."
        )


# Choosing


def _least_steps(options: ModelOptions) -> int:
    """How often an action must have been logged in a state for its chance there to change."""
    return math.ceil(options.min_count / 3)


def _choose_switch(logged: Evaluation) -> tuple[Switch, Floats]:
    """Runs policy iteration among the well-logged actions, for as long as the start value rises.

    Also gives the pairs' values that the switch goes by.
    """
    estimate, empirical = logged.estimate, logged.estimate.empirical
    nothing = np.zeros(len(empirical.pair_state), bool)
    chosen, q = Switch(empirical, nothing, nothing), estimate.raw_q

    def solve(switch: Switch) -> Estimate | None:
        return _under(logged, _policy_table(empirical, switch.chance, ~empirical.terminal))

    if "ratio" in empirical.steps.columns:  # propensities weight only the states that a policy names
        estimate = solve(chosen) or estimate
    for _ in range(_ROUNDS):
        switch = _best_switch(estimate)
        better = None if np.array_equal(switch.chance, chosen.chance) else solve(switch)
        if better is None or _lead(better, estimate) <= 0:
            break
        chosen, q, estimate = switch, estimate.raw_q, better
    return chosen, q


def _best_switch(estimate: Estimate) -> Switch:
    """Picks each state's best well-logged action, which takes over from those that are worth less.

    The best is the highest once a standard error is taken off each. The thinly logged actions of a state
    count together as one, which can give but not take.
    """
    empirical, least, q = estimate.empirical, _least_steps(estimate.options), estimate.raw_q
    state, n = empirical.pair_state, empirical.pair_n
    free = choosable(empirical) & np.isfinite(estimate.q)
    thin = free & too_few(n, least)
    cautious = q - np.sqrt(return_variance(estimate)[state] / n)
    takes = best_pairs(empirical, cautious, free & ~thin)
    thin_n = empirical.by_state(thin * n)
    worth = np.where(thin, ratio(empirical.by_state(thin * n * q), thin_n)[state], q)
    rounding = 2 * estimate.chain.error_bound + 1e-12 * np.abs(q)
    is_worse = worth < empirical.by_state(takes * q)[state] - rounding
    return Switch(empirical, free & is_worse & ~(thin & too_few(thin_n, least)[state]), takes)


def _under(logged: Evaluation, policy: pl.DataFrame) -> Estimate | None:
    """Solves for another policy. Gives None if it is empty, or has no finite start value."""
    if policy.is_empty():
        return None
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


def _cross_fit(result: Evaluation, switch: Switch) -> Gain | None:
    """Averages the folds' gains. Gives None if the switch changes nothing, or clearly does harm.

        variance = max(2 v / the sample's share of the log, the folds' variance / folds)

    where v is the variance that `compare` gives the switch. Each fold also helps to choose the policies
    of the others, which can as much as double that.
    """
    if (changed := _under(result, switch.table)) is None:
        return None
    gains = np.array([_held_out_gain(rest, fold, result.options) for rest, fold in _folds(result)])
    one, base = Uncertainty(changed), result.uncertainty
    errors = one.influence - base.influence
    variance = max(2 * errors.variance / result.model.counts.sampled_share, gains.var(ddof=1) / _FOLDS)
    assert changed.start is not None
    not_random = errors.half_width(confidence=0) + float(abs(changed.start @ (one.bias - base.bias)))
    half = critical_value(result.options.confidence) * math.sqrt(variance) + not_random
    below, above = result.corrected.start_margins(result.corrected, half)
    assert result.start_value is not None
    room = max(result.uncertainty.bounds.logged[1] - result.start_value, 0)  # below the most a value can be
    gain, flattered = min(float(gains.mean()), room), min(_lead(changed, result.estimate), room)
    if gain + above <= 0:
        return None
    high = max(gain, flattered) + above  # the folds chose from fewer episodes, and may have gained less
    return Gain(gain, gain - below, high, flattered, changed.policy.has_intervals)


def _folds(result: Evaluation) -> Iterator[tuple[Counts, Counts]]:
    """Deals out the sampled episodes, or the steps if those are few. Counts the rest, and each fold."""
    counts = replace(result.model.counts, sample=result.model.waiting_successors.empirical.sample)
    assert counts.sample
    sample = StepArrays(counts.sample, result.model.empirical)
    units = divide_log(sample)
    if not units.are_episodes:
        units = Units(False, np.arange(sample.size), units.of_episodes, sample.n)
    # The waits that were drawn for open episodes are not in the counts, and cannot be taken back.
    is_long = counts.sampled_share < 1 and not counts.has_ages
    for held in np.random.default_rng(0).multinomial(units.copies, [1 / _FOLDS] * _FOLDS).T:
        fold = units.count(counts, held)
        yield _less(counts, fold) if is_long else units.count(counts, units.copies - held), fold


def _less(whole: Counts, part: Counts) -> Counts:
    """Takes a part's steps back from the whole log's, of which the sample may hold only a few."""
    mine, theirs = (side.steps if side.waits is None else side.waits for side in (whole, part))
    groups = pl.concat([mine, theirs.select(mine.columns).with_columns(-pl.col(*WEIGHTS, "reward_m2"))])
    rest = Counts.from_groups(whole.states, whole.actions, groups, None)
    return replace(whole, steps=rest.steps, waits=rest.waits, sample=None)


def _held_out_gain(rest: Counts, fold: Counts, options: ModelOptions) -> float:
    """What the switch that the rest chooses gains: the rest's visits under it × the fold's advantages.

    Solving the fold for the switch would be biased, since a few steps can make a false loop. Under a horizon
    the product overstates, so it is scaled by as much as it does on the rest.
    """
    chooser, judge = try_solve(rest, options), try_solve(fold, options.updated(start=None))
    if not (chooser and judge and chooser.estimate.has_start):
        return 0.0
    switch, _ = _choose_switch(chooser)
    changed = _under(chooser, switch.table)
    if changed is None or (flattered := _lead(changed, chooser.estimate)) <= 0:
        return 0.0
    seen, held_out = (float(changed.visits @ _advantages(switch, part.estimate)) for part in (chooser, judge))
    return held_out * flattered / max(seen, flattered)


def _advantages(switch: Switch, logged: Estimate) -> Floats:
    """For each state, what one step under the switch adds to the logged policy's value."""
    empirical, switch = logged.empirical, switch.on(logged.empirical)
    if not switch.moved.any():
        return np.zeros(empirical.size)
    weighted, _ = reweigh(empirical, resolve_policy(empirical, switch.table), logged.options.smoothing)
    q = weighted.by_pair(weighted.probability * (weighted.transitions.reward + logged.following))
    return empirical.by_state(switch.chance * q - empirical.frequency * logged.raw_q) * (switch.moved > 0)


# Telling


def _changes(switch: Switch, q: Floats, logged: Estimate, gain: float) -> pl.DataFrame:
    """A row for each state that changes. Any gain is shared out by visits × Σ (new − logged chance) q."""
    empirical = switch.empirical
    changed = (switch.moved > 0)[empirical.pair_state]
    new = np.flatnonzero(switch.takes & changed)
    old = np.flatnonzero(best_pairs(empirical, empirical.frequency, switch.gives & changed))
    seeming = logged.visits * empirical.by_state((switch.chance - empirical.frequency) * q)
    share = seeming[empirical.pair_state[new]] / (seeming.sum() or 1)
    table = _labels(empirical, new).with_columns(
        instead_of=_labels(empirical, old)["action"],
        logged=empirical.frequency[new],
        probability=switch.chance[new].clip(max=1),
        n=empirical.n_column(empirical.pair_n[new]),
        worth=share * max(gain, 0),
    )
    return table[np.argsort(-share.astype(np.float32), kind="stable")]  # rounding must not break ties


def _describe(result: Evaluation, changes: pl.DataFrame, gain: Gain) -> Iterator[Finding]:
    counts, options = result.model.counts, result.options
    if changes.is_empty():
        yield Finding(
            "gain",
            "Keep the logged policy: the log shows no change that raises the start value, among the actions "
            f"with at least {count(_least_steps(options), 'step')} in their state.",
        )
        return
    change, span = f"the action in {count(changes.height, 'state')}", (gain.low, gain.high)
    amount = (with_interval if options.intervals and gain.holds else number)(gain.value, *span)
    start = f"the start value of {number(result.start_value, result.start_low, result.start_high)}"
    if gain.low > 0:
        raises = "raises" if gain.holds else "may raise"
        yield Finding("gain", f"Changing {change} {raises} {start} by {amount}.")
        action, before, after = changes.select("action", "logged", "probability").row(0)
        state = counts.readable(changes["state"].head(1))[0]
        often = f"{percent(after)} of the time, up from {percent(before)}"
        yield Finding("changes", f"The largest change is in {state!r}: take {action!r} {often}.")
    else:
        yield Finding("gain", f"The log shows no clear gain. Changing {change} moves {start} by {amount}.")
        yield Finding("changes", "The changes are the log's best guesses, and may be no more than luck.")
    if not gain.holds:
        said = (
            "The gain has no interval, since grouping the observations hides some of what each action does."
        )
        yield Finding("intervals", said)
    if result.summary.get("log_options", {}).get("elapsed_reward"):
        yield Finding(
            "rewards",
            "Time counts as a reward here, so a gain means longer episodes. To shorten them, make time a "
            "cost: give each state a negative --reward-rate in place of --elapsed-reward.",
        )
    said = "The gain was measured on episodes that had no part in choosing the changes."
    if gain.flattered > 1.1 * gain.value:
        said += f" On those that chose them, it would seem to be {number(gain.flattered, *span)}."
    yield Finding("hindsight", said)
    if counts.sampled_share < 1:
        yield Finding(
            "sample",
            f"The gain was measured on a sample of whole episodes ({counts.sampled_share:.1%} of the log), "
            "which widens its interval. The changes come from the whole log.",
        )
    if result.corrected.applied:
        said = "The model misses what episodes really earned, so the gain may be off too. Run `rlpe check`."
        yield Finding("correction", said)
    weighted = "ratio" in counts.steps.columns and options.smoothing != "none"
    given = "the propensities are right" if weighted else "whoever chose the actions saw only the state"
    yield Finding("causes", f"Any gain is real only if {given}. Try the changes on some cases first.")
