"""What a result says and what it cannot say, for a reader who is new to all this."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import polars as pl

from rlpe_offline.findings import Finding, of_kind
from rlpe_offline.report.states import busiest, plain_values
from rlpe_offline.report.units import Unit, say_start_value
from rlpe_offline.report.words import (
    count,
    describe_horizon,
    level,
    listed,
    percent,
    quoted,
    steps_meant,
)

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Check
    from rlpe_offline.model.result import Evaluation

_FEW_EPISODES = 30
_NOTABLE = 0.05  # share of the steps, or of the episodes


def headline(summary: Mapping[str, Any], unit: Unit) -> str:
    """The start value in one sentence."""
    value, start = summary["start_value"], summary["model_options"]["start"]
    origin = unit.an_episode if start is None else f"starting from {quoted(start)}"
    if value is None:
        return "This log gives each state a value, but has no start value"
    if not math.isfinite(value):
        return f"There is no finite total for {origin}"
    if not summary.get("start_supported", True):
        return f"The log cannot tell what {origin} is worth under this policy"
    return say_start_value(unit, summary)


def meaning(summary: Mapping[str, Any], unit: Unit) -> list[str]:
    """The sentences under the headline: what the value is, and its interval."""
    value, low, high = summary["start_value"], summary["start_low"], summary["start_high"]
    if value is None or not math.isfinite(value):
        return [f"A state's value is the {_total(summary, 'that state')}."]
    if "probability" in summary["mapping"]:
        return [f"That is the start value: the {_total(summary, 'the start')}."]
    if not summary.get("start_supported", True):
        return [
            f"That would be the start value: the {_total(summary, 'the start')}.",
            f"The estimate of {unit.spoken(value, -math.inf, math.inf)} is only a guess.",
        ]
    sentences = [f"That is the start value: the {_total(summary, 'the start')}."]
    if unit.kind == "chance" and summary["model_options"]["policy"] is None:
        sentences = ["That is the start value, if things go on as in the log."]
    if low is None:
        return [*sentences, "No interval was worked out, so this page does not say how far off that may be."]
    return [*sentences, f"Its {level(summary['confidence'])} interval is {unit.interval(low, high)}."]


def describe_spread(spread: pl.DataFrame | None, unit: Unit) -> str:
    """How the returns of single episodes vary. Empty if that is not known."""
    if spread is None or spread.is_empty():
        return ""
    low, median, high = (float(f"{figure:.3g}") for figure in spread.select("p5", "median", "p95").row(0))
    simulated = spread["simulated"][0]
    note = f" Of the returns behind this, {percent(simulated)} are partly or wholly simulated." * (
        simulated >= 0.005
    )
    if low == high:
        return f"At least nine in ten {unit.episode}s come to {unit.spoken(low)}.{note}"
    return (
        f"Single {unit.episode}s vary: the middle 90% come to between {unit.number(low)} and "
        f"{unit.spoken(high)}, and the median is {unit.number(median)}.{note}"
    )


def _total(summary: Mapping[str, Any], origin: str) -> str:
    policy, horizon, gamma = summary["model_options"]["policy"], summary["horizon"], summary["gamma"]
    span = f"over the {describe_horizon(horizon)} after {origin}" if horizon else f"from {origin} onward"
    if policy is None and "probability" in summary["mapping"]:
        acting = "under the given chances"
    elif policy is None:
        acting = "if things go on as in the log"
    else:
        acting = "if actions are chosen " + ("at random" if policy == "uniform" else "by the given policy")
    discount = f", with each step's reward counting {gamma} times as much as the one before" * (gamma != 1)
    if summary.get("discount"):
        discount = f", with rewards discounted by {summary['discount']}"
    return f"total reward to expect {span}, {acting}{discount}"


def extremes(result: Evaluation, unit: Unit) -> str:
    """The best and the worst of the well-logged states. Empty if their ranking may be chance alone."""
    firm = plain_values(result).filter(status="ok")
    if firm.height < 2 or not result.summary.get("start_supported", True):
        return ""
    best, worst = (firm.row(at or 0, named=True) for at in (firm["value"].arg_max(), firm["value"].arg_min()))
    most, least = (unit.spoken(state["value"], state["low"], state["high"]) for state in (best, worst))
    if most == least or (best["low"] is not None and best["low"] <= worst["high"]):
        return ""
    what = f"chance to {unit.name}" if unit.kind == "chance" else "value"
    among = (
        "Of the states that go on"
        if result.model.counts.provenance.is_model
        else "Among the well-logged states"
    )
    return (
        f"{among}, {state_name(result, best['state'])} has the highest {what} ({most}) "
        f"and {state_name(result, worst['state'])} the lowest ({least})."
    )


def doubts(result: Evaluation, check: Check | None) -> list[Finding]:
    """The reasons to doubt the result, the weightiest first."""
    # A misread ending shifts every value, and a policy that leaves the log has none.
    grave = ("endings",) if result.summary.get("start_supported", True) else ("endings", "coverage")
    first, last = (
        [note for note in result.notes if (note.kind in grave) == is_grave] for is_grave in (True, False)
    )
    return [*_fundamental(result), *first, *_from_checks(check), *_from_coverage(result), *last]


def _fundamental(result: Evaluation) -> Iterator[Finding]:
    summary = result.summary
    value, episodes = summary["start_value"], result.model.counts.effective_episodes
    if value is None:
        yield Finding(
            "value",
            "The log does not show where episodes start. Name a state with --start to get a start value.",
        )
    elif not math.isfinite(value):
        yield Finding(
            "loops",
            "Some episodes run into a loop that the log never leaves, so their rewards add up without end.",
        )
    if episodes is not None and episodes < _FEW_EPISODES:
        held = "amounts, with its weights, to" if result.model.empirical.weighted else "holds"
        yield Finding(
            "coverage",
            f"The log {held} only {count(episodes, 'episode')}, so a few more could change the answer.",
        )
    if summary["unseen_pair_traffic"] > 0.01:
        yield Finding(
            "coverage",
            f"On {percent(summary['unseen_pair_traffic'])} of {steps_meant(summary)}, the action is one that "
            "the log never shows in that state. The logged actions stand in for it, which is a guess.",
        )


def _from_checks(check: Check | None) -> list[Finding]:
    if not check or check.verdict != "doubtful":
        return []
    return [Finding("verdict", " ".join(of_kind(check.findings, "verdict", "remedy")))]


def _from_coverage(result: Evaluation) -> Iterator[Finding]:
    summary = result.summary
    least = count(result.options.min_count, "step")
    if (thin := summary["starved_traffic"] + summary["unseen_traffic"]) > _NOTABLE:
        whose = " for this policy" * (result.options.policy is not None)
        states = plain_values(result).filter(pl.col("status").is_in(["starved", "unseen"]))
        names = listed([state_name(result, state) for state in busiest(states, 3)["state"]], states.height)
        empirical = result.model.empirical
        steps = empirical.weight_sum * ~empirical.terminal
        logged = float(steps[states["code"]].sum() / (steps.sum() or 1))
        in_log = f" The log has {percent(logged)} of its steps there." * (percent(logged) != percent(thin))
        yield Finding(
            "coverage",
            f"{percent(thin)} of {steps_meant(summary)} are taken in states with under {least} "
            f"logged{whose}: {names}.{in_log}",
        )
    elif (share := summary["starved_pair_traffic"]) > _NOTABLE and result.options.policy is not None:
        yield Finding(
            "coverage",
            f"On {percent(share)} of {steps_meant(summary)}, the action has under {least} logged there.",
        )
    endings = summary.get("endings") or {}
    if endings.get("cut", 0) > 4 * _NOTABLE * sum(endings.values()):
        yield Finding(
            "endings",
            f"{percent(endings['cut'] / sum(endings.values()))} of the episodes were cut short or are still "
            "open. They are taken to go on like the others.",
        )


def state_name(result: Evaluation, state: Any) -> str:
    """A state for a sentence: quoted, and with the ranges of its bins."""
    return quoted(result.model.counts.readable(pl.Series([state]))[0])
