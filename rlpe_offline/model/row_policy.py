"""Policies that are given row by row: a function of the observation, or a --target-probability column.

Where the states stand for ranges of numbers, such a policy may act differently within one state. It then
keeps its chances for each sampled step, and `model.fitted_values` judges it by those.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.counting.chances import TOLERANCE
from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.regression import Cases, Forest, Points, Scale
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import EmpiricalModel, Floats, ratio, totals
from rlpe_offline.model.policy import Policy, resolve_policy
from rlpe_offline.model.straying import chance_of_straying
from rlpe_offline.options.groups import TARGET_POLICY, ModelOptions
from rlpe_offline.parsing.labels import find_labels
from rlpe_offline.steps.actions import bin_actions

_SURE = 3  # standard errors
_LARGEST_RATIO = 50  # of the policy's chance to the logger's
_WORTH_A_NOTE = 0.1
_MOST_ACTIONS = 100
_BY_FIT = (
    "Another policy's values come from fitted Q evaluation on the observations. They have no interval, since "
    "most of their error is the fit's own bias, which the log does not show."
)
_BY_BINS = (
    "Another policy's values have no interval, since grouping the observations hides some of what each "
    "action does. The values lean toward the logged policy's."
)
_LOOSE = (
    "The values have no interval: learned states bias them, and loose steps cannot show by how much. If a "
    "column names the episodes, pass --episode."
)
_BY_RATIOS = (
    "The steps are weighted by --target-probability. The values have no interval, since the policy's chances "
    "in each state are then estimates too. If it goes by the state alone, give it as a table with --policy."
)


@dataclass(frozen=True, eq=False)
class SavedChances:
    """What a saved result keeps of a function: its chance of each action at each sampled step."""

    rows: Floats


def apply_policy(empirical: EmpiricalModel, options: ModelOptions) -> Policy:
    """Lay any policy over the log, and settle whether its values can have intervals."""
    counts, source = empirical.counts, options.policy
    is_target = isinstance(source, str) and source == TARGET_POLICY
    if source is not None and is_target != counts.has_target:
        raise UsageError(
            "The policy is to come from a column. Name it with --target-probability."
            if is_target
            else "--target-probability gives the policy to judge, so leave out either it or --policy."
        )
    if source is None and counts.encoder.tree and counts.episodes is None:
        return _without_intervals(resolve_policy(empirical, None), _LOOSE)
    if source is None or counts.actions.is_null().all():
        return resolve_policy(empirical, source)
    if not counts.encoder.numeric:
        if is_target:
            return _from_ratios(empirical)
        return resolve_policy(empirical, _ask_states(counts, source) if callable(source) else source)
    if len(counts.actions) > _MOST_ACTIONS and (counts.encoder.tree or callable(source) or is_target):
        raise DataError(
            f"With continuous observations a policy can choose among {_MOST_ACTIONS} actions, and this log "
            f"has {len(counts.actions):,}. Group them, with fewer --action-bins or an expression in --action."
        )
    is_fitted = options.smoothing != "none" and can_fit_values(counts, options)
    if is_target or callable(source) or isinstance(source, SavedChances):
        rows = _chances_of_steps(counts, options)
        policy = replace(resolve_policy(empirical, _mean_by_state(counts, rows)), rows=rows, table=None)
    else:
        policy, is_fitted = resolve_policy(empirical, source), is_fitted and bool(counts.encoder.tree)
    if not is_fitted:
        return _without_intervals(policy, _BY_BINS)
    policy = _without_intervals(_within_the_log(empirical, policy), _BY_FIT)
    assert policy.fitted_rows is not None
    if (straying := chance_of_straying(counts, policy.fitted_rows, options.gamma)) < _WORTH_A_NOTE:
        return policy
    said = (
        f"With a chance of about {straying:.0%} this policy leads to observations beyond all that were "
        "logged. The log cannot show what happens there, so its values may be far off."
    )
    return replace(policy, straying=straying, notes=(*policy.notes, Finding("coverage", said)))


def _within_the_log(empirical: EmpiricalModel, policy: Policy) -> Policy:
    """Find where the policy takes an action that the logger hardly ever took at similar observations.

    The log says nothing about such a step. As for any action that it lacks, the logged mix stands in.
    """
    assert empirical.counts.sample
    steps, actions = empirical.counts.sample.steps, len(empirical.counts.actions)
    state, action, weight = (steps[name].to_numpy() for name in ("state", "action", "weight_sum"))
    if (wanted := policy.rows) is None:
        by_state = np.zeros((empirical.size, actions))
        by_state[empirical.pair_state, empirical.pair_action] = policy.mix
        wanted = by_state[state]
    random, cases = (
        np.random.default_rng(0),
        Cases(_points(empirical.counts), weight, np.arange(steps.height)),
    )
    logged = np.column_stack(
        [Forest.fit(cases, 1.0 * (action == own), 4, random)[1][0] for own in range(actions)]
    )
    shown = wanted * (wanted <= _LARGEST_RATIO * logged)
    lost = (wanted - shown).sum(1)
    withheld = ratio(totals(state, weight * lost, empirical.size), totals(state, weight, empirical.size))
    rows = shown + lost[:, None] * logged / logged.sum(1, keepdims=True)
    return replace(
        policy, fitted_rows=rows, withheld=(withheld - policy.missing * (policy.rows is not None)).clip(0)
    )


def _points(counts: Counts) -> Points:
    assert counts.sample
    observations = counts.sample.steps["observation"].struct.unnest()
    return Scale.fit(observations, counts.encoder.numeric).ranks(observations)


def can_fit_values(counts: Counts, options: ModelOptions) -> bool:
    """Whether single observations can be valued. The fit knows only one discount a step."""
    by_steps = options.horizon is None and not options.goes_by_time and counts.encoder.history == 1
    return by_steps and counts.sample is not None and counts.sample.has_observations


def _without_intervals(policy: Policy, why: str) -> Policy:
    return replace(policy, has_intervals=False, notes=(*policy.notes, Finding("intervals", why)))


def _chances_of_steps(counts: Counts, options: ModelOptions) -> Floats:
    """The policy's chance of each action at each sampled step."""
    if not can_fit_values(counts, options):
        raise DataError(
            "A policy of single observations needs the log's own rows and a discount for each step. Pass the "
            "log itself, with --gamma in place of --horizon or --discount, and without --history."
        )
    assert counts.sample
    steps, source = counts.sample.steps, options.policy
    if callable(source):
        return _ask(counts, source, steps["observation"].struct.unnest())
    if isinstance(source, SavedChances):
        if len(source.rows) != steps.height:
            raise DataError("A saved result keeps no function. Pass the policy again.")
        return source.rows
    target, action = steps["target_probability"].to_numpy(), steps["action"].to_numpy()
    _refuse_empty_targets(counts, action[np.isnan(target)])
    return _fill_in_chances(counts, _points(counts), action, np.nan_to_num(target))


def _fill_in_chances(counts: Counts, points: Points, action: Any, target: Floats) -> Floats:
    """The other actions share what the logged one leaves, by their targets at similar observations."""
    random, chances = np.random.default_rng(0), np.zeros((len(points), len(counts.actions)))
    for code in np.unique(action[action < counts.actions.count()]):
        own = action == code
        cases = Cases(points[own], np.ones(own.sum()), np.arange(own.sum()))
        chances[:, code] = ~own * (
            Forest.fit(cases, target[own], 4, random)[0].predict(points).clip(0) + 1e-9
        )
    chances *= ratio(1 - target, chances.sum(1))[:, None]
    chances[np.arange(len(points)), action] = target
    return chances


def _refuse_empty_targets(counts: Counts, actions: Any) -> None:
    if len(named := counts.actions.gather(actions).drop_nulls()):
        raise DataError(
            f"--target-probability is empty on a step with the action {named[0]!r}. Fill it in on every "
            "step, with 0 where the policy would not take that action."
        )


def _ask(counts: Counts, function: Callable[[Any], Any], observations: pl.DataFrame) -> Floats:
    """Call the user's function, and give its answer as a chance for each row and action."""
    typed = observations.with_columns(map(_as_numbers_if_all_are, observations))
    has_text = any(not (dtype.is_numeric() or dtype == pl.Boolean) for dtype in typed.dtypes)
    array = np.array(typed.rows(), object) if has_text else typed.to_numpy(writable=True, order="c")
    answer, named, binned = np.asarray(function(array)), counts.actions.count(), counts.encoder.actions
    chances = np.zeros((len(array), len(counts.actions)))  # the empty action sorts last
    if answer.shape in ((len(array),), (len(array), len(binned) or 1)):
        chances[np.arange(len(array)), _action_codes(counts, answer.reshape(len(array), -1))] = 1
    elif answer.shape == (len(array), named) and answer.dtype.kind in "biuf":
        sums = answer.sum(1, keepdims=True)
        if len(bad := answer[~((answer >= 0).all(1) & (np.abs(sums[:, 0] - 1) <= TOLERANCE))]):
            raise DataError(
                f"The policy gave the chances {bad[0].tolist()!r}. They must sum to 1, and none be negative."
            )
        chances[:, :named] = answer / sums
    else:
        raise UsageError(
            f"For {len(array):,} observations the policy returned the shape {answer.shape}. Return an action "
            f"for each, or a row of {named:,} chances in the order of the sorted actions."
        )
    return chances


def _as_numbers_if_all_are(cells: pl.Series) -> pl.Series:
    """A text file's cells are all text, and a function should get the same array whatever the format."""
    for dtype in (pl.Int64, pl.Float64) if cells.dtype == pl.String else ():
        if (numbers := cells.cast(dtype, strict=False)).count() == cells.count():
            return numbers
    return cells


def _action_codes(counts: Counts, answer: Any) -> Any:
    parts = [pl.Series(cells.tolist() if cells.dtype == object else cells) for cells in answer.T]
    actions = parts[0]
    if actions.dtype == pl.Boolean and find_labels(counts.actions, actions.unique()).has_nulls():
        actions = actions.cast(pl.Int8)
    if len(parts) > 1:
        actions = pl.select(pl.concat_str(map(pl.lit, parts), separator="|")).to_series()
    codes = find_labels(counts.actions, bin_actions(actions, counts.encoder.actions))
    if codes.has_nulls():
        raise DataError(
            f"The policy takes the action {actions.filter(codes.is_null())[0]!r}, which the log never takes. "
            f"It has actions such as {counts.actions[0]!r}."
        )
    return codes.to_numpy()


def _table(counts: Counts, states: Any, chances: Floats) -> pl.DataFrame:
    """A policy's table, from a row of chances for each of these states."""
    row, action = np.nonzero(chances)
    labels = {"state": counts.states["state"].gather(states[row]), "action": counts.actions.gather(action)}
    return pl.DataFrame(labels | {"probability": chances[row, action]})


def _ask_states(counts: Counts, function: Callable[[Any], Any]) -> pl.DataFrame:
    """Where each observation is a state of its own, a function is a table."""
    left = counts.steps["state"].unique().sort()
    states = left.filter(~counts.states["terminal"].gather(left)).to_numpy()
    return _table(counts, states, _ask(counts, function, counts.states[states, counts.parts or ["state"]]))


def _mean_by_state(counts: Counts, rows: Floats) -> pl.DataFrame:
    assert counts.sample
    states, position = np.unique(counts.sample.steps["state"].to_numpy(), return_inverse=True)
    sums = np.zeros((len(states), rows.shape[1]))
    np.add.at(sums, position, rows * counts.sample.steps["weight_sum"].to_numpy()[:, None])
    return _table(counts, states, sums / sums.sum(1, keepdims=True))


def _from_ratios(empirical: EmpiricalModel) -> Policy:
    """Each pair's chance from its steps' ratios u = target / propensity:

        chance = Σ u / the state's steps

    Without propensities the action's share of the state stands in, which makes it the mean target.
    """
    counts, weight = empirical.counts, empirical.transitions.weight_sum
    rated, total, squares = (
        empirical.by_pair(weight * empirical.steps[name].to_numpy())
        for name in ("rated", "ratio", "ratio_sq")
    )
    chosen = counts.actions.is_not_null().to_numpy()[empirical.pair_action]
    chosen &= ~empirical.terminal[empirical.pair_state]
    _refuse_empty_targets(counts, empirical.pair_action[chosen & (rated == 0)])
    is_plain = "propensity" not in counts.provenance.mapping
    share = chosen * (1.0 if is_plain else empirical.frequency)
    chance, variance = share * ratio(total, rated), ratio(squares, rated**2) * share**2
    is_table = is_plain and _is_constant_in_pairs(counts)
    sums = empirical.by_state(chance)
    noise = TOLERANCE if is_table else _SURE * np.sqrt(empirical.by_state(variance))
    if is_table and (sums > 1 + TOLERANCE).any():
        raise DataError(
            f"--target-probability sums to {sums.max():g} over the actions of state "
            f"{counts.states['state'][int(sums.argmax())]!r}. It must be the chance of each row's own action."
        )
    missing = (sums < 1 - noise) * (1 - sums)
    given = empirical.by_state(chosen * 1.0) > 0
    chance *= ratio(1 - missing, sums)[empirical.pair_state]
    policy = Policy.complete(empirical, chance, missing, given)
    return policy if is_table else _without_intervals(policy, _BY_RATIOS)


def _is_constant_in_pairs(counts: Counts) -> bool:
    if counts.sample is None:
        return False
    target = pl.col("target_probability")
    spreads = counts.sample.steps.group_by("state", "action").agg(target.max() - target.min())
    return not spreads.select((target.fill_nan(0) > TOLERANCE).any()).item()
