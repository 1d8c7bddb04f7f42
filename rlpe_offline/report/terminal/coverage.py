"""Where a log is thin, and what to log next."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from rlpe_offline.model import Result
from rlpe_offline.report.terminal.account import draw_assumptions, draw_size
from rlpe_offline.report.terminal.orders import PAIR_ORDERS, in_order
from rlpe_offline.report.terminal.page import Column, Page, labels
from rlpe_offline.report.terminal.values import draw_start, draw_thin_states, thin_pairs
from rlpe_offline.report.words import count, listed, number, percent


def shortfall(summary: Mapping[str, Any]) -> str:
    """What is starved or unseen, in a few words. Empty if nothing is."""
    nouns = {"starved": "starved state", "unseen": "unseen state"}
    nouns |= {"starved_pairs": "starved pair", "unseen_pairs": "unseen pair"} if summary["actions"] else {}
    return listed([count(summary[key], noun) for key, noun in nouns.items() if summary[key]])


def draw_coverage(page: Page, result: Result, top: int, sort: str) -> None:
    summary = result.summary
    draw_size(page, summary)
    draw_assumptions(page, summary)
    draw_start(page, summary)
    page.gap()
    draw_thin_states(page, result.values, summary)
    page.fact("Actions", thin_pairs(summary) if summary["actions"] else "")
    page.fact("Target", _target(summary))
    if top:
        if summary["actions"]:
            _draw_thin(page, result, top)
        _draw_next(page, result, top, sort)


def _target(summary: Mapping[str, Any]) -> str:
    width, episodes, steps = (
        summary["model_options"]["target_width"],
        summary["more_episodes"],
        summary["more_steps"],
    )
    if steps is None:
        return ""
    if not steps:
        return f"The start value's interval is already no wider than {number(width)}."
    more = count(steps, "more step") if episodes is None else count(episodes, "more episode")
    return f"About {more} like these would bring the start value's interval to a width of {number(width)}."


def _draw_thin(page: Page, result: Result, top: int) -> None:
    values = result.values.select("state", "n", "status", "visits")
    all_visits = values.filter(pl.col("status") != "terminal")["visits"].sum() or 1.0
    thin = values.filter(pl.col("status").is_in(["starved", "unseen"]))
    if thin.is_empty():
        return
    shown = thin.sort("visits", descending=True, maintain_order=True).head(min(top, thin.height))
    part = f"{shown.height:,} of " * (shown.height < thin.height)
    page.heading(f"{part}{count(thin.height, 'starved or unseen state')}, the busiest first")
    page.table(
        labels("state", shown["state"]),
        Column("n", [count(n) for n in shown["n"]]),
        Column("status", shown["status"].to_list(), "status"),
        Column("traffic", [percent(share) for share in shown["visits"] / all_visits]),
    )


def _draw_next(page: Page, result: Result, top: int, sort: str) -> None:
    summary, order = result.summary, PAIR_ORDERS[sort]
    noun = "pair" if summary["actions"] else "state"
    lacking = result.coverage.filter(pl.col("needed") > 0)
    listing = lacking if lacking.height else result.coverage.filter(pl.col("status") != "terminal")
    shown = in_order(listing, order, top)
    part = f"{shown.height:,} of " * (shown.height < listing.height)
    title = "Log next" if lacking.height else "Nothing is short of steps"
    page.heading(f"{title}: {part}{count(listing.height, noun)}, {order.words}")
    has_doubt = (shown["variance_share"] > 0).any()
    page.table(
        labels("state", shown["state"]),
        labels("action", shown["action"]) if summary["actions"] else None,
        Column("n", [count(n) for n in shown["n"]]),
        Column("status", shown["status"].to_list(), "status"),
        Column("traffic", [percent(share) for share in shown["traffic"]]),
        Column("doubt", [percent(share) for share in shown["variance_share"]]) if has_doubt else None,
        Column("needs", [f"+{count(n)}" for n in shown["needed"]]) if lacking.height else None,
    )
    goal = "--min-count" + " and --target-width" * (summary["model_options"]["target_width"] is not None)
    legend = "n: steps logged. traffic: its share of all steps taken."
    legend += " doubt: its share of the start value's variance." * has_doubt
    legend += f" needs: further steps to meet {goal}." * bool(lacking.height)
    page.say(legend, "dim")
