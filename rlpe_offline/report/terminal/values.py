"""The result of evaluate and solve, on one screen."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import polars as pl

from rlpe_offline.model.result import Evaluation
from rlpe_offline.report import words
from rlpe_offline.report.terminal.account import draw_account
from rlpe_offline.report.terminal.columns import counts, estimates, labels, marks, shares, some_of, statuses
from rlpe_offline.report.terminal.orders import STATE_ORDERS, in_order
from rlpe_offline.report.terminal.page import Page
from rlpe_offline.report.words import count, label, listed, percent

HIGH_EXPOSURE = 0.25
_MOST_NAMED, _ROOM_FOR_NAMES = 5, 70


def draw_result(page: Page, result: Evaluation, top: int, sort: str) -> None:
    summary, values = result.summary, result.values
    draw_account(page, summary)
    draw_start(page, summary)
    if top:
        order = STATE_ORDERS[sort]
        shown = in_order(values, order, top)
        page.heading(f"{some_of(shown, values.height, 'state')}, {order.words}")
        values_shown = pl.Series([_denoised(value, summary) for value in shown["value"]], dtype=pl.Float64)
        _draw_states(page, shown.with_columns(value=values_shown), summary["confidence"])
    page.gap()
    draw_thin_states(page, values, summary)
    if summary["actions"] and (summary["starved_pairs"] or summary["unseen_pairs"]):
        page.fact("Actions", thin_pairs(summary))


def _denoised(value: float | None, summary: Mapping[str, Any]) -> float | None:
    """A value that the solver cannot tell from 0 reads as 0, and not as 3e-17."""
    return 0.0 if value and abs(value) <= min(summary["error_bound"], 1e-9) else value


def draw_start(page: Page, summary: Mapping[str, Any]) -> None:
    value, low, high = _denoised(summary["start_value"], summary), summary["start_low"], summary["start_high"]
    start = summary["model_options"]["start"]
    if value is None:
        has_start = start is not None or summary["episodes"] is not None
        why = "the log has no step from the start" if has_start else "name a start with --start"
        page.heading(f"No start value: {why}")
        page.say(f"A state's value is the {_meaning(summary, 'it')}.")
        return
    span = f" ({words.level(summary['confidence'])} interval {words.interval(low, high)})"
    page.heading(f"Start value {words.number(value, low, high)}{span * (low is not None)}")
    origin = "an episode's start" if start is None else label(start)
    page.say(f"The {_meaning(summary, origin)}.")


def _meaning(summary: Mapping[str, Any], origin: str) -> str:
    """What a value is, under the options of this run."""
    policy = summary["model_options"]["policy"]
    clauses = [f"total reward to expect from {origin}"]
    if summary["horizon"]:
        clauses[0] += f" over {count(summary['horizon'], 'step')}"
    if summary["gamma"] != 1:
        clauses.append(f"discounted by {summary['gamma']} a step")
    if policy == "uniform":
        clauses.append("choosing actions at random")
    elif policy not in (None, "logged"):
        clauses.append(f"acting by {label(policy)}")
    elif summary["actions"]:
        clauses.append("acting as in the log")
    return ", ".join(clauses)


def _draw_states(page: Page, shown: pl.DataFrame, confidence: float) -> None:
    exposed = shown.select(_is_exposed()).to_series()
    has_exposure = (shown["exposure"] > 0.001).any()
    page.table(
        labels(shown["state"]),
        *estimates(shown, "value", confidence),
        counts(shown["n"]),
        statuses(shown["status"]),
        shares(shown["exposure"]) if has_exposure else None,
        marks(exposed, "!"),
    )
    page.legend(
        "n: steps logged.",
        "exposure: chance of meeting a starved state or anything unseen." * has_exposure,
        "!: well logged, but its value leans on states or actions that are not." * exposed.any(),
    )


def draw_thin_states(page: Page, values: pl.DataFrame, summary: Mapping[str, Any]) -> None:
    """The starved, the unseen and those that lean on them, the busiest first."""
    least = count(summary["model_options"]["min_count"], "step")
    for status, lack in (("starved", f"under {least}"), ("unseen", "no step, so no value")):
        if total := summary[status]:
            thin = values.select("state", "status", "visits").filter(status=status)
            share, names = percent(summary[f"{status}_traffic"]), _busiest(thin)
            page.fact(status.title(), f"{count(total, 'state')} with {lack} ({share} of traffic): {names}")
    if not summary["starved"] and not summary["unseen"]:
        page.fact("States", "None is starved or unseen.")
    _draw_exposed(page, values)


def _draw_exposed(page: Page, values: pl.DataFrame) -> None:
    exposed = values.select("state", "status", "exposure", "visits").filter(_is_exposed())
    if total := exposed.height:
        lean = f"{percent(HIGH_EXPOSURE)} exposure or more"
        page.fact("Exposed", f"{count(total, 'well-logged state')} with {lean}: {_busiest(exposed)}")


def _is_exposed() -> pl.Expr:
    return (pl.col("status") == "ok") & (pl.col("exposure") >= HIGH_EXPOSURE)


def _busiest(states: pl.DataFrame) -> str:
    named = in_order(states, STATE_ORDERS["visits"], _MOST_NAMED)["state"]
    names = [label(state) for state in named]
    fitting = sum(length <= _ROOM_FOR_NAMES for length in accumulate(map(len, names)))
    return listed(names[:fitting], states.height)


def thin_pairs(summary: Mapping[str, Any]) -> str:
    def part(status: str) -> str:
        share = percent(summary[f"{status}_pair_traffic"])
        return f"{count(summary[f'{status}_pairs'])} {status} ({share} of traffic)"

    parts = [part(status) for status in ("starved", "unseen") if summary[f"{status}_pairs"]]
    pairs = count(summary["pairs"] + summary["unseen_pairs"], "state-action pair")
    return f"{pairs}: {listed(parts) or 'none starved or unseen'}"
