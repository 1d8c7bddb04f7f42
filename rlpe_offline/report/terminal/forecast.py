"""What forecast prints: the answer, then the periods, then the states."""

import numpy as np
import polars as pl

from rlpe_offline.analysis.records import Forecast
from rlpe_offline.report.states import forecast_names
from rlpe_offline.report.terminal.account import draw_size, draw_understanding
from rlpe_offline.report.terminal.page import Page, counts, estimates, labels, numbers, some_of


def draw_forecast(page: Page, forecast: Forecast, top: int) -> None:
    answer, *caveats = forecast.findings
    page.say(answer, "bold")
    for caveat in caveats:
        page.fact("-", caveat, margin=2)
    if top:
        _draw_rewards(page, forecast, top)
        _draw_states(page, forecast, top)
    if forecast.low != forecast.high:
        page.legend("Intervals are for the expected figures. What really happens also varies by chance.")
    page.gap()
    draw_size(page, forecast.result.summary)
    draw_understanding(page, forecast.result.summary)


def _draw_rewards(page: Page, forecast: Forecast, top: int) -> None:
    """All periods if they nearly fit, or else evenly spaced ones up to the last."""
    stride = max(1, round(forecast.steps / top))
    rows = forecast.rewards[np.arange(forecast.steps, 0, -stride)[::-1]]
    rows = rows.rename({"total_low": "low", "total_high": "high"})
    noun = "period" if forecast.every else "step"
    page.heading("What will be earned" + f" ({some_of(rows, forecast.steps, noun)})" * (stride > 1))
    page.table(
        counts(rows["step"], noun),
        numbers(rows["reward"]),
        *estimates(rows, "total", forecast.result.options.confidence),
    )


def _draw_states(page: Page, forecast: Forecast, top: int) -> None:
    now = forecast.states.filter(step=0).select("state", "ended", now="expected")
    both = forecast.states.filter(step=forecast.steps).join(
        now, on=["state", "ended"], how="full", nulls_equal=True, coalesce=True, maintain_order="left_right"
    )
    both = both.with_columns(pl.col("now", "expected").fill_null(0.0))
    rows = both.sort(pl.max_horizontal("now", "expected"), descending=True, maintain_order=True).head(top)
    cut = f" ({some_of(rows, both.height, 'state')})" * (rows.height < both.height)
    page.heading(f"Where {'it' if forecast.is_new else 'they'} will be in the end{cut}")
    page.table(
        labels(forecast_names(rows)),
        numbers(rows["now"]),
        *estimates(rows, "expected", forecast.result.options.confidence),
    )
