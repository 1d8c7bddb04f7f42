"""Where a log is thin, and what to log next."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from rlpe_offline.model.result import Evaluation
from rlpe_offline.report.terminal.account import draw_assumptions, draw_size
from rlpe_offline.report.terminal.columns import counts, labels, shares, some_of, statuses
from rlpe_offline.report.terminal.orders import PAIR_ORDERS, STATE_ORDERS, in_order
from rlpe_offline.report.terminal.page import Column, Page
from rlpe_offline.report.terminal.values import draw_start, draw_thin_states, thin_pairs
from rlpe_offline.report.words import count, listed, number


def shortfall(summary: Mapping[str, Any]) -> str:
    """What is starved or unseen, in a few words. Empty if nothing is."""
    nouns = {"starved": "starved state", "unseen": "unseen state"}
    nouns |= {"starved_pairs": "starved pair", "unseen_pairs": "unseen pair"} if summary["actions"] else {}
    return listed([count(summary[key], noun) for key, noun in nouns.items() if summary[key]])


def draw_coverage(page: Page, result: Evaluation, top: int, sort: str) -> None:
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


def _draw_thin(page: Page, result: Evaluation, top: int) -> None:
    values = result.values.select("state", "n", "status", "visits")
    all_visits = values.filter(pl.col("status") != "terminal")["visits"].sum() or 1.0
    thin = values.filter(pl.col("status").is_in(["starved", "unseen"]))
    if len(shown := in_order(thin, STATE_ORDERS["visits"], top)):
        page.heading(f"{some_of(shown, thin.height, 'starved or unseen state')}, the busiest first")
        traffic = shares(shown["visits"] / all_visits, "traffic")
        page.table(labels(shown["state"]), counts(shown["n"]), statuses(shown["status"]), traffic)


def _draw_next(page: Page, result: Evaluation, top: int, sort: str) -> None:
    summary, order = result.summary, PAIR_ORDERS[sort]
    lacking = result.coverage.filter(pl.col("needed") > 0)
    listing = lacking if lacking.height else result.coverage.filter(pl.col("status") != "terminal")
    shown = in_order(listing, order, top)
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
