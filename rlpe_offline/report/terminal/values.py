"""What evaluate, solve and coverage print: the values, where the log is thin, and what to log next."""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import polars as pl

from rlpe_offline.model.result import Evaluation
from rlpe_offline.report import words
from rlpe_offline.report.states import with_readable_states
from rlpe_offline.report.terminal.account import draw_account, draw_assumptions, draw_size
from rlpe_offline.report.terminal.orders import PAIR_ORDERS, STATE_ORDERS, in_order
from rlpe_offline.report.terminal.page import (
    Column,
    Page,
    counts,
    estimates,
    labels,
    marks,
    shares,
    some_of,
    statuses,
)
from rlpe_offline.report.units import find_unit, say_start_value
from rlpe_offline.report.words import count, describe_horizon, label, listed, number, percent

HIGH_EXPOSURE = 0.25
_MOST_NAMED, _ROOM_FOR_NAMES = 5, 70


def draw_result(page: Page, result: Evaluation, top: int, sort: str) -> None:
    """Writes the account, the start value and the first `top` states."""
    values, summary = result.values, result.summary  # the values first, which take two threads
    draw_account(page, summary)
    _draw_start(page, result)
    if top:
        order = STATE_ORDERS[sort]
        shown = with_readable_states(result, in_order(values, order, top))
        page.heading(f"{some_of(shown, values.height, 'state')}, {order.words}")
        values_shown = pl.Series([_denoised(value, summary) for value in shown["value"]], dtype=pl.Float64)
        _draw_states(page, shown.with_columns(value=values_shown), summary["confidence"])
    page.gap()
    page.fact("Values", words.correction(summary))
    if summary.get("prior") == "parts":
        page.fact("Parts", "States with few steps borrow from the states that share their parts.")
    _draw_thin_states(page, result)
    if summary["actions"] and (summary["starved_pairs"] or summary["unseen_pairs"]):
        page.fact("Actions", _thin_pairs(summary))


def _denoised(value: float | None, summary: Mapping[str, Any]) -> float | None:
    """A value that the solver cannot tell from 0 reads as 0, and not as 3e-17."""
    return 0.0 if value and abs(value) <= min(summary["error_bound"], 1e-9) else value


def _draw_start(page: Page, result: Evaluation) -> None:
    summary = result.summary
    value, low, high = _denoised(summary["start_value"], summary), summary["start_low"], summary["start_high"]
    start = summary["model_options"]["start"]
    if value is None:
        has_start = start is not None or summary["episodes"] is not None
        why = "the log has no step from the start" if has_start else "name a start with --start"
        page.heading(f"No start value: {why}")
        page.say(f"A state's value is the {_meaning(summary, 'it')}.")
        return
    span = f" ({words.level(summary['confidence'])} interval {words.interval(low, high)})"
    origin = "an episode's start" if start is None else label(start)
    if not summary.get("start_supported", True):
        page.heading(f"The log cannot tell the start value{span * (low is not None)}")
        page.say(f"That is the {_meaning(summary, origin)}.")
        page.say(f"If what the log lacks went like what it shows, it would be {number(value)}.")
        return
    page.heading(f"Start value {words.number(value, low, high)}{span * (low is not None)}")
    if math.isfinite(value) and (unit := find_unit(result)).name:
        page.say(f"{say_start_value(unit, summary)}.")
    page.say(f"The {_meaning(summary, origin)}.")


def _meaning(summary: Mapping[str, Any], origin: str) -> str:
    """What a value is, under the options of this run."""
    policy = summary["model_options"]["policy"]
    clauses = [f"total reward to expect from {origin}"]
    if summary["horizon"]:
        clauses[0] += f" over {describe_horizon(summary['horizon'])}"
    if summary.get("discount"):
        clauses.append(f"discounted by {summary['discount']}")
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
        "terminal: worth 0, since what reaching it pays counts in the states before it."
        * ((shown["status"] == "terminal") & (shown["value"] == 0)).any(),
        "exposure: chance of meeting anything starved or unseen." * has_exposure,
        "!: well logged, but its value leans on states or actions that are not." * exposed.any(),
    )


def _draw_thin_states(page: Page, result: Evaluation) -> None:
    """The starved, the unseen and those that lean on them, the busiest first."""
    summary, values = result.summary, with_readable_states(result, result.values)
    least = count(summary["model_options"]["min_count"], "step")
    least += " that speak for this policy" * (summary["model_options"]["policy"] is not None)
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


def _thin_pairs(summary: Mapping[str, Any]) -> str:
    def part(status: str) -> str:
        share = percent(summary[f"{status}_pair_traffic"])
        return f"{count(summary[f'{status}_pairs'])} {status} ({share} of traffic)"

    parts = [part(status) for status in ("starved", "unseen") if summary[f"{status}_pairs"]]
    pairs = count(summary["pairs"] + summary["unseen_pairs"], "state-action pair")
    return f"{pairs}: {listed(parts) or 'none starved or unseen'}"


def shortfall(summary: Mapping[str, Any]) -> str:
    """What is starved or unseen, in a few words. Empty if nothing is."""
    nouns = {"starved": "starved state", "unseen": "unseen state"}
    nouns |= {"starved_pairs": "starved pair", "unseen_pairs": "unseen pair"} if summary["actions"] else {}
    return listed([count(summary[key], noun) for key, noun in nouns.items() if summary[key]])


def draw_coverage(page: Page, result: Evaluation, top: int, sort: str) -> None:
    """Writes what is starved or unseen, and what to log next."""
    summary = result.summary
    draw_size(page, summary)
    draw_assumptions(page, summary)
    _draw_start(page, result)
    page.gap()
    _draw_thin_states(page, result)
    page.fact("Actions", _thin_pairs(summary) if summary["actions"] else "")
    page.fact("Target", words.target(summary))
    if top:
        if summary["actions"]:
            _draw_thin_table(page, result, top)
        _draw_next(page, result, top, sort)


def _draw_thin_table(page: Page, result: Evaluation, top: int) -> None:
    values = result.values.select("state", "n", "status", "visits")
    all_visits = values.filter(pl.col("status") != "terminal")["visits"].sum() or 1.0
    thin = values.filter(pl.col("status").is_in(["starved", "unseen"]))
    if len(shown := in_order(thin, STATE_ORDERS["visits"], top)):
        page.heading(f"{some_of(shown, thin.height, 'starved or unseen state')}, the busiest first")
        traffic = shares(shown["visits"] / all_visits, "traffic")
        names = labels(result.model.counts.readable(shown["state"]))
        page.table(names, counts(shown["n"]), statuses(shown["status"]), traffic)


def _draw_next(page: Page, result: Evaluation, top: int, sort: str) -> None:
    summary, order = result.summary, PAIR_ORDERS[sort]
    lacking = result.coverage.filter(pl.col("needed") > 0)
    listing = lacking if lacking.height else result.coverage.filter(pl.col("status") != "terminal")
    shown = with_readable_states(result, in_order(listing, order, top))
    title = "Log next" if lacking.height else "Nothing lacks steps"
    noun = "pair" if summary["actions"] else "state"
    page.heading(f"{title}: {some_of(shown, listing.height, noun)}, {order.words}")
    has_doubt = (shown["variance_share"] > 0).any()
    page.table(
        labels(shown["state"]),
        labels(shown["action"]) if summary["actions"] else None,
        counts(shown["n"]),
        statuses(shown["status"]),
        shares(shown["traffic"]),
        shares(shown["variance_share"], "doubt") if has_doubt else None,
        Column("needs", [f"+{count(n)}" for n in shown["needed"]]) if lacking.height else None,
    )
    goal = "--min-count" + " and --target-width" * (summary["model_options"]["target_width"] is not None)
    page.legend(
        "n: steps logged. traffic: its share of all steps taken.",
        "doubt: its share of the start value's variance." * has_doubt,
        f"needs: further steps to meet {goal}." * bool(lacking.height),
    )
