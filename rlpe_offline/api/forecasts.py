"""Where today's open episodes will be, and what they will earn."""

from __future__ import annotations

from dataclasses import replace
from datetime import timedelta
from typing import Unpack

from rlpe_offline.analysis.forecast import outlook
from rlpe_offline.analysis.records import Forecast
from rlpe_offline.api.logs import Stage, log_and_model_options, model_of
from rlpe_offline.api.results import Result, open_if_saved
from rlpe_offline.api.values import evaluate, fit_log
from rlpe_offline.options.groups import EVERY, STEPS
from rlpe_offline.options.keywords import Keywords, takes
from rlpe_offline.options.parsers import declared


@takes(Keywords)
def forecast(
    log: Stage | None = None,
    steps: int = STEPS.default,
    every: str | timedelta | None = None,
    **options: Unpack[Keywords],
) -> Forecast:
    """Say where the open episodes will be and what they will earn, period by period.

    log: Whatever `check` takes. If no episode is open, or with `start`, one new episode is followed.
    steps: How many periods to look ahead.
    every: The length of a period, such as "1mo". Without it a period is one step.
    """
    steps = declared("steps", STEPS, "").checked(steps)
    period = None if every is None else declared("every", EVERY, "").checked(every)
    log = open_if_saved(log)
    result = evaluate(log, **options) if model_of(log) else _counted(log, options, period)
    return outlook.forecast(result, steps, period)


def _counted(log: Stage | None, options: Keywords, period: str | None) -> Result:
    """A log's result, not yet solved: the forecast does that beside its own work."""
    loaded, model_options = log_and_model_options(log, options)
    outlook.check_options(model_options, period)
    if period and not loaded.needs_waits:
        loaded = replace(loaded, needs_waits=True)
    return Result(fit_log(loaded, model_options), model_options)
