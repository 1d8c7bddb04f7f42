"""What a result says and what it cannot say, for a reader who is new to all this."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import polars as pl

from rlpe_offline.findings import Finding, of_kind
from rlpe_offline.report.states import busiest, plain_values, with_readable_states
from rlpe_offline.report.words import (
    count,
    describe_horizon,
    interval,
    label,
    level,
    listed,
    number,
    percent,
    with_interval,
)

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Check
    from rlpe_offline.model.result import Evaluation

_FEW_EPISODES = 30
_NOTABLE = 0.05  # share of the steps, or of the episodes


def headline(summary: Mapping[str, Any]) -> str:
    """The start value in one sentence."""
    value, start = summary["start_value"], summary["model_options"]["start"]
    origin = "an episode" if start is None else f"starting from {quoted(start)}"
    if value is None:
        return "This log gives each state a value, but has no start value"
    if not math.isfinite(value):
        return f"There is no finite total for {origin}"
    if not summary.get("start_supported", True):
        return f"The log cannot tell what {origin} is worth under this policy"
    figure = number(value, summary["start_low"], summary["start_high"])
    return f"{origin[0].upper()}{origin[1:]} is worth {figure} on average"


def meaning(result: Evaluation) -> list[str]:
    """The sentences under the headline: what the value is, its interval, and the best and worst states."""
    summary = result.summary
    value, low, high = summary["start_value"], summary["start_low"], summary["start_high"]
    if value is None or not math.isfinite(value):
        return [f"A state's value is the {_total(summary, 'that state')}.", *_extremes(result)]
    if not summary.get("start_supported", True):
        return [
            f"That would be the start value: the {_total(summary, 'the start')}.",
            f"If the actions that the log lacks did as the logged ones, it would be "
            f"{with_interval(value, low, high)}.",
        ]
    spread = (
        f"Allowing for chance, it lies from {interval(low, high)} ({level(summary['confidence'])} interval)."
        if low is not None
        else "No interval was worked out, so this page does not say how far off that may be."
    )
    return [f"That is the start value: the {_total(summary, 'the start')}.", spread, *_extremes(result)]


def _total(summary: Mapping[str, Any], origin: str) -> str:
    policy, horizon, gamma = summary["model_options"]["policy"], summary["horizon"], summary["gamma"]
    span = f"over the {describe_horizon(horizon)} after {origin}" if horizon else f"from {origin} onward"
    if policy is None:
        acting = "if things go on as in the log"
    else:
        acting = "if actions are chosen " + ("at random" if policy == "uniform" else "by the given policy")
    discount = f", with each step's reward counting {gamma} times as much as the one before" * (gamma != 1)
    if summary.get("discount"):
        discount = f", discounted by {summary['discount']}"
    return f"total reward to expect {span}, {acting}{discount}"


def _extremes(result: Evaluation) -> list[str]:
    firm = with_readable_states(result, plain_values(result).filter(status="ok"))
    if firm.height < 2:
        return []
    best, worst = (firm.row(at or 0, named=True) for at in (firm["value"].arg_max(), firm["value"].arg_min()))
    most, least = (number(state["value"], state["low"], state["high"]) for state in (best, worst))
    if most == least or (best["low"] is not None and best["low"] <= worst["high"]):
        return []  # a ranking that may be chance alone is no finding
    return [
        f"Among the well-logged states, {quoted(best['state'])} has the highest value ({most}) "
        f"and {quoted(worst['state'])} the lowest ({least})."
    ]


def doubts(result: Evaluation, check: Check | None) -> list[Finding]:
    """The reasons to doubt the result, the weightiest first."""
    on_endings = of_kind(result.notes, "endings")  # a misread ending shifts every value
    others = [note for note in result.notes if note.kind != "endings"]
    return [*_fundamental(result), *on_endings, *_from_checks(check), *_from_coverage(result), *others]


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
            f"On {percent(summary['unseen_pair_traffic'])} of its steps the policy takes an action that "
            "the log never shows in that state. The logged actions stand in for it, which is a guess.",
        )


def _from_checks(check: Check | None) -> list[Finding]:
    return of_kind(check.findings, "verdict", "remedy") if check and check.verdict == "doubtful" else []


def _from_coverage(result: Evaluation) -> Iterator[Finding]:
    summary = result.summary
    least = count(result.options.min_count, "step")
    if (thin := summary["starved_traffic"] + summary["unseen_traffic"]) > _NOTABLE:
        whose = " for this policy" * (result.options.policy is not None)
        states = plain_values(result).filter(pl.col("status").is_in(["starved", "unseen"]))
        names = listed(
            [*map(quoted, with_readable_states(result, busiest(states, 3))["state"])], states.height
        )
        yield Finding(
            "coverage",
            f"{percent(thin)} of all steps are taken in states with under {least} logged{whose}: {names}.",
        )
    elif (share := summary["starved_pair_traffic"]) > _NOTABLE and result.options.policy is not None:
        yield Finding(
            "coverage",
            f"On {percent(share)} of its steps the policy takes an action with under {least} logged there.",
        )
    endings = summary.get("endings") or {}
    if endings.get("cut", 0) > 4 * _NOTABLE * sum(endings.values()):
        yield Finding(
            "endings",
            f"{percent(endings['cut'] / sum(endings.values()))} of the episodes were cut short or are still "
            "open. They are taken to go on like the others.",
        )


def quoted(state: Any) -> str:
    return f"“{label(state, 60)}”"
