"""The result of evaluate and solve, on one screen."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from rlpe_offline.model import Result
from rlpe_offline.report import words
from rlpe_offline.report.terminal.account import draw_account
from rlpe_offline.report.terminal.orders import STATE_ORDERS, in_order
from rlpe_offline.report.terminal.page import Column, Page, labels
from rlpe_offline.report.words import count, label, listed, percent

HIGH_EXPOSURE = 0.25
_MOST_NAMED = 5


def draw_result(page: Page, result: Result, top: int, sort: str) -> None:
    summary, values = result.summary, result.values
    draw_account(page, summary)
    draw_start(page, summary)
    if top:
        order = STATE_ORDERS[sort]
        shown = in_order(values, order, top)
        part = f"{shown.height:,} of " * (shown.height < values.height)
        page.heading(f"{part}{count(values.height, 'state')}, {order.words}")
        _draw_states(page, shown, summary)
    page.gap()
    draw_thin_states(page, values, summary)
    if summary["actions"] and (summary["starved_pairs"] or summary["unseen_pairs"]):
        page.fact("Actions", f"{thin_pairs(summary)} `rlpe coverage` says what to log next.")


def draw_start(page: Page, summary: Mapping[str, Any]) -> None:
    value, low, high = summary["start_value"], summary["start_low"], summary["start_high"]
    start = summary["model_options"]["start"]
    if value is None:
        page.heading("No start value")
        why = (
            "The log has no step from where it starts."
            if start or summary["episodes"]
            else "Name a start with --start."
        )
        page.say(f"{why} A state's value is {meaning(summary, 'it')}.")
        return
    span = f" ({words.level(summary['confidence'])} interval {words.interval(low, high)})"
    page.heading(f"Start value {words.number(value, low, high)}{span * (low is not None)}")
    origin = "an episode's start" if start is None else label(start)
    page.say(f"That is {meaning(summary, origin)}.")


def meaning(summary: Mapping[str, Any], origin: str) -> str:
    """What a value is, under the options of this run."""
    policy = summary["model_options"]["policy"]
    clauses = [f"the total reward to expect from {origin} on"]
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


def estimate_columns(rows: pl.DataFrame, confidence: float, *names: str) -> list[Column | None]:
    """A number and its interval. `names` are its column, those of the two ends, and the number's header."""
    name, low, high, header = names or ("value", "low", "high", "value")
    cells = rows.select(name, low, high).rows()
    spans = [words.interval(low, high) for _, low, high in cells]
    return [
        Column(header, _on_the_point([words.number(*row) for row in cells])),
        Column(f"{words.level(confidence)} interval", _on_the_word(spans)) if any(spans) else None,
    ]


def _on_the_point(numbers: list[str]) -> list[str]:
    tails = [len(text) - len(text.partition(".")[0]) for text in numbers]
    return [text + " " * (max(tails) - tail) for text, tail in zip(numbers, tails, strict=True)]


def _on_the_word(spans: list[str]) -> list[str]:
    longest = max(len(span.partition(" to ")[2]) for span in spans)
    return [span + " " * (longest - len(span.partition(" to ")[2])) for span in spans]


def _draw_states(page: Page, shown: pl.DataFrame, summary: Mapping[str, Any]) -> None:
    exposed = [
        status == "ok" and exposure is not None and exposure >= HIGH_EXPOSURE
        for status, exposure in zip(shown["status"], shown["exposure"], strict=True)
    ]
    exposure = [
        percent(share) + (" !" if high else "  ")
        for share, high in zip(shown["exposure"], exposed, strict=True)
    ]
    has_exposure = (shown["exposure"] > 0.001).any()
    page.table(
        labels("state", shown["state"]),
        *estimate_columns(shown, summary["confidence"]),
        Column("n", [count(n) for n in shown["n"]]),
        Column("status", shown["status"].to_list(), "status"),
        Column("exposure  ", exposure) if has_exposure else None,
    )
    legend = "n: steps logged from the state."
    legend += (
        " exposure: the chance of meeting a starved or unseen state, or an action never logged, from there on."
        * has_exposure
    )
    legend += " !: well logged itself, but its value leans on those." * any(exposed)
    page.say(legend, "dim")


def draw_thin_states(page: Page, values: pl.DataFrame, summary: Mapping[str, Any]) -> None:
    """The starved and the unseen, the busiest first."""
    least = count(summary["model_options"]["min_count"], "step")
    for status, lack in (("starved", f"under {least}"), ("unseen", "no step, so no value")):
        if not summary[status]:
            continue
        thin = values.lazy().filter(pl.col("status") == status).select("state", "visits").collect()
        names = [label(state, 24) for state in in_order(thin, STATE_ORDERS["visits"], _MOST_NAMED)["state"]]
        share = percent(summary[f"{status}_traffic"])
        page.fact(
            status.title(),
            f"{count(summary[status], 'state')} with {lack} ({share} of traffic): {listed(names, summary[status])}",
        )
    if not summary["starved"] and not summary["unseen"]:
        page.fact("Coverage", "No state is starved or unseen.")


def thin_pairs(summary: Mapping[str, Any]) -> str:
    starved, unseen = summary["starved_pairs"], summary["unseen_pairs"]
    parts = [
        f"{count(starved)} starved ({percent(summary['starved_pair_traffic'])} of traffic)" * bool(starved),
        f"{count(unseen)} never logged ({percent(summary['unseen_pair_traffic'])} of traffic)" * bool(unseen),
    ]
    pairs = count(summary["pairs"] + unseen, "state-action pair")
    return f"{pairs}: {', '.join(filter(None, parts)) or 'none starved or unseen'}."
