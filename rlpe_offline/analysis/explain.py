"""Where a state's value, or the start value, comes from: next steps, endings, removal effects and levers."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.analysis.endings import describe_endings, find_endings
from rlpe_offline.analysis.levers import find_levers
from rlpe_offline.analysis.records import Explanation
from rlpe_offline.analysis.removal import no_states, removal_effects
from rlpe_offline.analysis.spread import find_spread
from rlpe_offline.analysis.wording import count, listed, named, number, percent, with_interval
from rlpe_offline.errors import DataError
from rlpe_offline.findings import Finding, of_kind
from rlpe_offline.model.estimate import find_state
from rlpe_offline.model.result import Evaluation
from rlpe_offline.model.tables import state_statuses, status_column
from rlpe_offline.solver.graph import reaching

_SUCCESSORS = dict.fromkeys(("probability", "reward", "next_value", "contribution", "share"), pl.Float64)


def explain(result: Evaluation, of: Any = None) -> Explanation:
    """Explains the value of the state `of` or, without one, the start value."""
    empirical = result.model.empirical
    labels = empirical.counts.states["state"]
    code = None if of is None else find_state(empirical, of, "--of")
    if code is not None and empirical.unseen[code]:
        raise DataError(
            f"The log has no step from {labels[code]!r}, so it has no value. Name another state with --of."
        )
    here = result if of is None else replace(result, options=result.options.updated(start=of))
    endings, steps_left, trouble = find_endings(here)
    state = None if code is None else labels[code]
    actions, successors = _actions(here, code), _successors(here, code)
    states, removals = removal_effects(result) if code is None else (no_states(labels), [])
    depends_on = _depends_on(here)
    (spread, risks), (levers, advice) = find_spread(here), find_levers(here)
    value, low, high = _value(result, code)
    readable = empirical.counts.readable_table
    findings = (
        Finding("value", _describe_value(result, code)),
        *of_kind(here.notes, "value"),
        *risks,
        *_choice_findings(actions, readable(successors)),
        *removals,
        *advice,
        *(trouble or describe_endings(readable(endings), steps_left)),
        *(Finding("coverage", text) for text in _describe_coverage(readable(depends_on), here)),
    )
    return Explanation(
        result,
        findings,
        of=state,
        value=value,
        low=low,
        high=high,
        steps_left=steps_left,
        actions=actions,
        successors=successors,
        endings=endings,
        depends_on=depends_on,
        states=states,
        spread=spread,
        levers=levers,
    )


def _value(result: Evaluation, code: int | None) -> tuple[float | None, float | None, float | None]:
    """The value with its interval, as `evaluate` gives them."""
    if code is None:
        return result.start_value, result.start_low, result.start_high
    row = result.values.row(code, named=True)
    return row["value"], row["low"], row["high"]


def _actions(here: Evaluation, code: int | None) -> pl.DataFrame:
    """The state's actions, the best first."""
    labels = here.model.counts.states["state"]
    pairs = here.coverage.clear() if code is None or not here.model.counts.actions.count() else here.coverage
    pairs = pairs.filter(pl.col("state").is_in(labels.slice(code or 0, 1).implode()))
    advantage = (pl.col("q") - (here.start_value or 0)).fill_nan(None)
    table = pairs.select("action", "probability", "n", "status", "q", advantage=advantage)
    return table.sort("q", "action", descending=[True, False], nulls_last=True)


def _successors(here: Evaluation, code: int | None) -> pl.DataFrame:
    """Splits the state's value by what comes next: V(s) = Σ probability × (reward + γ next_value).

    The chances and rewards are the logged ones, under the policy. Smoothed or corrected values need not add
    up so, and a row for each holds the difference that it makes.
    """
    estimate, corrected = here.estimate, here.corrected
    empirical, chain = estimate.empirical, estimate.chain
    labels = empirical.counts.states["state"]
    if code is None or estimate.options.has_time_horizon:
        return pl.DataFrame(schema={"next_state": labels.dtype, "kind": pl.String, **_SUCCESSORS})
    taken = estimate.policy.mix * (empirical.pair_state == code)
    chance = empirical.per_transition(taken) * empirical.probability
    at = np.flatnonzero(chance)
    ahead = corrected.finite_values if estimate.options.step_horizon is None else chain.next_values
    with np.errstate(invalid="ignore"):  # endless states may bring inf − inf
        next_value, following = (
            successors.values_after(np.where(estimate.loops.endless, estimate.values, ahead))[at]
            for successors in (estimate.successors, estimate.discounted)
        )
    kind = pl.when("ends").then(pl.lit("end")).when(pl.col("next_state").is_null()).then(pl.lit("cut"))
    outcomes = (
        empirical.steps[at]
        .with_columns(kind=kind.otherwise(pl.lit("step")), probability=chance[at], next_value=next_value)
        .with_columns(reward=empirical.transitions.reward[at])
        .with_columns(contribution=pl.col("probability") * (pl.col("reward") + following))
        .group_by("next_state", "kind", maintain_order=True)
        .agg(
            pl.sum("probability"),
            (pl.col("reward", "next_value") * pl.col("probability")).sum() / pl.sum("probability"),
            pl.sum("contribution"),
        )
    )
    value, is_smoothed = corrected.values[code], taken @ chain.prior.weight > 0
    if is_smoothed and math.isfinite(value):
        smoothing = (None, "smoothing", None, None, None, chain.values[code] - taken @ estimate.raw_q)
        outcomes.extend(pl.DataFrame([smoothing], outcomes.schema, orient="row"))
    if corrected.applied and math.isfinite(value):
        rest = (None, "correction", None, None, None, value - outcomes["contribution"].sum())
        outcomes.extend(pl.DataFrame([rest], outcomes.schema, orient="row"))
    has_shares = math.isfinite(value) and abs(value) > chain.error_bound
    table = outcomes.with_columns(
        next_state=labels.gather(outcomes["next_state"]),
        share=pl.when(has_shares).then(pl.col("contribution") / value),
    )
    return table.sort(pl.col("contribution").abs(), "probability", descending=True, maintain_order=True)


def _depends_on(here: Evaluation) -> pl.DataFrame:
    """The starved and unseen states that logged steps lead to. Smoothing would lead everywhere."""
    estimate, empirical = here.estimate, here.estimate.empirical
    ahead = np.zeros(empirical.size, bool)
    if estimate.start is not None and estimate.has_start:
        ahead = reaching(estimate.raw_matrix.T.tocsr(), estimate.start > 0) & (estimate.visits > 0)
    # `here.values` has these columns too, but would work out every state's interval.
    columns = pl.DataFrame([empirical.n_column(empirical.n), status_column(state_statuses(estimate))])
    states = columns.with_columns(visits=estimate.visits).head(-1)
    thin = empirical.counts.states.select("state").hstack(states)
    thin = thin.filter(ahead[:-1], pl.col("status").is_in(["starved", "unseen"]))
    blame = here.coverage.join(thin, on="state", how="semi").group_by("state").agg(pl.sum("variance_share"))
    table = thin.join(
        blame if here.estimate.has_intervals else blame.clear(), on="state", how="left", maintain_order="left"
    )
    return table.sort("visits", descending=True, maintain_order=True)


def _describe_value(result: Evaluation, code: int | None) -> str:
    value, low, high = _value(result, code)
    if value is None:
        return "The rows are loose steps, so there is no start to explain. Name a state with --of or --start."
    subject = "The start" if code is None else repr(result.model.counts.in_words(code))
    if not math.isfinite(value):
        return (
            f"{subject} leads into a loop that pays for ever. For a finite value, pass --gamma or --horizon."
        )
    return f"{subject} is worth {with_interval(value, low, high)}."


def _choice_findings(actions: pl.DataFrame, successors: pl.DataFrame) -> list[Finding]:
    findings = []
    known = actions.filter(pl.col("q").is_finite())
    if known.height > 1 and known["q"][0] > known["q"][-1]:
        best, worst = (
            f"{number(row['q'])} for {row['action']!r} ({count(round(row['n']), 'step')})"
            for row in (known.row(0, named=True), known.row(-1, named=True))
        )
        findings.append(Finding("actions", f"Its actions are worth from {worst} to {best}."))
    ways = {
        "step": "moving to {!r}",
        "end": "ending there",
        "cut": "steps that were cut",
        "smoothing": "smoothing toward other states",
        "correction": "the correction by what its episodes earned",
    }
    parts = [
        f"{number(row['contribution'])} from "
        + (
            "ending in {!r}" if row["kind"] == "end" and row["next_state"] is not None else ways[row["kind"]]
        ).format(row["next_state"])
        for row in successors.filter(pl.col("share").abs() >= 0.005).head(3).iter_rows(named=True)
    ]
    return [*findings, Finding("successors", f"It gets {listed(parts)}.")] if parts else findings


def _describe_coverage(depends_on: pl.DataFrame, here: Evaluation) -> list[str]:
    estimate = here.estimate
    if not estimate.has_start:
        return []
    findings = ["No starved or unseen state lies ahead."]
    if depends_on.height:
        share = float(depends_on["visits"].sum()) / (
            float(estimate.visits @ ~estimate.empirical.terminal) or 1
        )
        findings = [
            f"Starved or unseen states take {percent(share)} of the steps: {named(depends_on['state'])}."
        ]
    if (lacking := here.summary["unseen_pair_traffic"]) > 0:
        findings.append(
            f"On {percent(lacking)} of its steps the policy takes an action that the log lacks there."
        )
    return findings
