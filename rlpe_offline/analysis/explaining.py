"""Where a state's value comes from, or the start value."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.analysis import futures, removal
from rlpe_offline.analysis.records import Explanation
from rlpe_offline.analysis.wording import count, listed, named, number, percent, with_interval
from rlpe_offline.errors import DataError
from rlpe_offline.model import Result
from rlpe_offline.model.estimate import Estimate, find_state
from rlpe_offline.solver.graph import reaching

_SUCCESSORS = dict.fromkeys(("probability", "reward", "next_value", "contribution", "share"), pl.Float64)


def explain(result: Result, of: Any = None) -> Explanation:
    logged = result.model.logged
    labels = logged.counts.states["state"]
    code = None if of is None else find_state(logged, of, "--of")
    if code is not None and logged.unseen[code]:
        raise DataError(
            f"The log has no step from {labels[code]!r}, so it has no value. Name another state with --of."
        )
    here = result if of is None else Result(result.model, result.options.updated(start=of))
    endings, steps_left, trouble = futures.future_of(here.estimate)
    figures = {
        "of": None if code is None else labels[code],
        "value": here.start_value,
        "low": here.start_low,
        "high": here.start_high,
        "steps_left": steps_left,
    }
    actions, successors = _actions(here, code), _successors(here.estimate, code)
    states, removals = removal.removal_effects(result) if code is None else (removal.no_states(labels), [])
    depends_on = _depends_on(here)
    findings = [
        _worth(here, figures),
        *_about_choices(actions, successors),
        *removals,
        *(trouble or futures.findings(endings, steps_left)),
        *_about_support(depends_on, here),
    ]
    return Explanation(result, tuple(findings), figures, actions, successors, endings, depends_on, states)


def _actions(here: Result, code: int | None) -> pl.DataFrame:
    labels = here.model.counts.states["state"]
    pairs = here.coverage.clear() if code is None or not here.model.counts.actions.count() else here.coverage
    pairs = pairs.filter(pl.col("state").is_in(labels.slice(code or 0, 1).implode()))
    advantage = (pl.col("q") - (here.start_value or 0)).fill_nan(None)
    table = pairs.select("action", "probability", "n", "status", "q", advantage=advantage)
    return table.sort("q", "action", descending=[True, False], nulls_last=True)


def _successors(estimate: Estimate, code: int | None) -> pl.DataFrame:
    logged, chain, gamma = estimate.logged, estimate.chain, estimate.options.gamma
    labels = logged.counts.states["state"]
    if code is None:
        return pl.DataFrame(schema={"next_state": labels.dtype, "kind": pl.String, **_SUCCESSORS})
    taken, jump = futures.unsettled(estimate)
    chance = logged.to_rows(taken * (logged.pair_state == code)) * logged.share
    at = np.flatnonzero(chance)
    with np.errstate(invalid="ignore"):  # endless states may bring inf − inf
        ahead = estimate.moves.following(np.where(estimate.loops.endless, estimate.values, chain.ahead))
    kind = pl.when("ends").then(pl.lit("end")).when(pl.col("next_state").is_null()).then(pl.lit("cut"))
    outcomes = (
        logged.steps[at]
        .with_columns(kind=kind.otherwise(pl.lit("step")), probability=chance[at], next_value=ahead[at])
        .group_by("next_state", "kind", maintain_order=True)
        .agg(
            pl.sum("probability"),
            (pl.col("reward", "next_value") * pl.col("probability")).sum() / pl.sum("probability"),
        )
    )
    if jump[code] > 0:
        hub = (None, "smoothing", jump[code], chain.hub.reward, chain.hub.landing @ chain.ahead)
        outcomes = outcomes.vstack(pl.DataFrame([hub], outcomes.schema, orient="row"))
    value = estimate.values[code]
    contribution = pl.col("probability") * (pl.col("reward") + gamma * pl.col("next_value"))
    table = outcomes.with_columns(
        next_state=labels.gather(outcomes["next_state"]),
        contribution=contribution,
        share=pl.when(math.isfinite(value) and abs(value) > chain.error_bound).then(contribution / value),
    )
    return table.sort(pl.col("contribution").abs(), "probability", descending=True, maintain_order=True)


def _depends_on(here: Result) -> pl.DataFrame:
    """Smoothing leads everywhere, so only the states that logged steps lead to are listed."""
    estimate = here.estimate
    ahead = np.zeros(estimate.logged.size, bool)
    if estimate.start is not None and estimate.has_start:
        ahead = reaching(estimate.raw.T.tocsr(), estimate.start > 0) & (estimate.visits > 0)
    thin = here.values.filter(ahead[:-1], pl.col("status").is_in(["starved", "unseen"])).select(
        "state", "n", "status", "visits"
    )
    blame = here.coverage.join(thin, on="state", how="semi").group_by("state").agg(pl.sum("variance_share"))
    table = thin.join(
        blame if here.options.intervals else blame.clear(), on="state", how="left", maintain_order="left"
    )
    return table.sort("visits", descending=True, maintain_order=True)


def _worth(here: Result, figures: dict[str, Any]) -> str:
    value = figures["value"]
    if value is None:
        return "The rows are loose steps, so there is no start to explain. Name a state with --of or --start."
    subject = "The start" if figures["of"] is None else repr(figures["of"])
    if not math.isfinite(value):
        return (
            f"{subject} leads into a loop that pays for ever. For a finite value, pass --gamma or --horizon."
        )
    return f"{subject} is worth {with_interval(value, figures['low'], figures['high'])}."


def _about_choices(actions: pl.DataFrame, successors: pl.DataFrame) -> list[str]:
    findings = []
    known = actions.filter(pl.col("q").is_finite())
    if known.height > 1 and known["q"][0] > known["q"][-1]:
        best, worst = (
            f"{number(row['q'])} for {row['action']!r} ({count(round(row['n']), 'step')})"
            for row in (known.row(0, named=True), known.row(-1, named=True))
        )
        findings.append(f"Its actions are worth from {worst} to {best}.")
    ways = {
        "step": "moving to {!r}",
        "end": "ending there",
        "cut": "steps that were cut",
        "smoothing": "smoothing",
    }
    parts = [
        f"{number(row['contribution'])} from "
        + (
            "ending in {!r}" if row["kind"] == "end" and row["next_state"] is not None else ways[row["kind"]]
        ).format(row["next_state"])
        for row in successors.filter(pl.col("share").abs() >= 0.005).head(3).iter_rows(named=True)
    ]
    return [*findings, f"It gets {listed(parts)}."] if parts else findings


def _about_support(depends_on: pl.DataFrame, here: Result) -> list[str]:
    estimate = here.estimate
    if not estimate.has_start:
        return []
    findings = ["No starved or unseen state lies ahead."]
    if depends_on.height:
        share = float(depends_on["visits"].sum()) / (float(estimate.visits @ ~estimate.logged.terminal) or 1)
        findings = [
            f"Starved or unseen states take {percent(share)} of the steps: {named(depends_on['state'])}."
        ]
    if (lacking := here.summary["unseen_pair_traffic"]) > 0:
        findings.append(
            f"On {percent(lacking)} of its steps the policy takes an action that the log lacks there."
        )
    return findings
