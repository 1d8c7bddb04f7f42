"""What a page is made from: a result, and the analyses that suit its log."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from rlpe_offline.analysis.check import verdict
from rlpe_offline.analysis.credit import credit_states
from rlpe_offline.analysis.forecast.outlook import forecast
from rlpe_offline.analysis.improve import improve
from rlpe_offline.analysis.levers import find_levers
from rlpe_offline.analysis.records import Check, Credit, Forecast, Improvement
from rlpe_offline.analysis.spread import find_spread
from rlpe_offline.errors import RlpeError
from rlpe_offline.model.result import Evaluation
from rlpe_offline.options.parsers import seconds_in

_Answer = TypeVar("_Answer")

PERIODS = 6  # that the page shows of a forecast
_LENGTHS = ("1m", "10m", "1h", "6h", "1d", "1w", "1mo", "6mo", "1y", "5y")
_LONGEST_STRIDE = 20  # steps in a period
_MOST_TRANSITIONS = 100_000  # for an analysis that solves the model again and again


@dataclass(frozen=True)
class Answers:
    """An analysis is None if it does not suit the log, or if `skipped` says why it could not be made."""

    check: Check | None
    improvement: Improvement | None
    credit: Credit | None
    forecast: Forecast | None
    levers: pl.DataFrame | None
    spread: pl.DataFrame | None
    skipped: tuple[tuple[str, str], ...]  # the command, and what stood in its way


def find_answers(result: Evaluation, *, is_chance: bool) -> Answers:
    """Runs the checks, and each other analysis for the kind of log that it is for."""
    summary, skipped = result.summary, []
    is_small = result.model.counts.steps.height <= _MOST_TRANSITIONS

    def attempt(
        command: str, run: Callable[[], _Answer], *, suits: bool, bounded: bool = False
    ) -> _Answer | None:
        try:
            if suits and (bounded or is_small):
                return run()
            skipped.extend([(command, "On so large a model it would slow the page down.")] * suits)
        except RlpeError as error:
            skipped.append((command, error.args[0]))
        except MemoryError:
            skipped.append((command, "It ran out of memory."))
        return None

    is_model = result.model.counts.provenance.is_model
    has_start = result.estimate.has_start and summary.get("start_supported", True)
    has_actions, is_logged = summary["actions"] > 1, result.options.policy is None and not is_model
    is_attribution = "conversions" in summary["mapping"]
    has_levers = has_start and not (has_actions or is_attribution)  # those have a better answer of their own
    is_open = bool(summary["rows"].get("open")) and result.options.start is None
    return Answers(
        attempt("check", lambda: verdict.check(result), suits=not is_model, bounded=True),
        attempt("improve", lambda: improve(result), suits=has_start and has_actions and is_logged),
        attempt("credit", lambda: credit_states(result), suits=has_start and is_attribution),
        attempt("forecast", lambda: forecast(result, *_periods(result)), suits=is_open and not has_actions),
        attempt("explain", lambda: find_levers(result)[0], suits=has_levers, bounded=True),
        attempt("explain", lambda: find_spread(result)[0], suits=has_start and not is_chance, bounded=True),
        tuple(skipped),
    )


def _periods(result: Evaluation) -> tuple[int, str | None]:
    """The number and length of periods that reach about twice as far as a logged episode does."""
    counts = result.model.counts
    episodes = float(counts.states["starts"].sum()) or 1.0
    if counts.waits is None or counts.provenance.wait_unit != "seconds" or result.options.gamma != 1:
        stride = math.ceil(2 * float(counts.steps["weight_sum"].sum()) / episodes / PERIODS)
        return PERIODS * min(stride, _LONGEST_STRIDE), None
    period = 2 * float((counts.waits["wait"] * counts.waits["weight_sum"]).sum()) / episodes / PERIODS
    return PERIODS, next((length for length in _LENGTHS if seconds_in(length) >= period), _LENGTHS[-1])
