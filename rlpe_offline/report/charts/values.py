"""The main states' values with their intervals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import altair as alt
import polars as pl

from rlpe_offline.report import words
from rlpe_offline.report.charts import intervals, parts
from rlpe_offline.report.states import busiest_with, plain_values

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation


def values_chart(result: Evaluation, top: int) -> alt.LayerChart:
    summary = result.summary
    blank = (pl.col("status") == "unseen") | ((pl.col("status") == "terminal") & (pl.col("value") == 0))
    known = plain_values(result).filter(~blank)
    firm = known.filter(status="ok").sort("value", maintain_order=True)
    extremes = pl.concat([firm.head(top // 8), firm.tail(top // 8)]).unique("code")
    shown = busiest_with(extremes, known, top).sort(
        pl.col("value").fill_nan(None), descending=True, nulls_last=True, maintain_order=True
    )
    rows = [_row(position, state) for position, state in enumerate(shown.iter_rows(named=True))]
    worthless = result.values.height - known.height - summary["unseen"]
    also = ", and the highest and lowest of the well-logged" * bool(extremes.height)
    key = [
        "A dot is the estimate, and n is the number of steps logged from the state.",
        f"A line is the {words.level(summary['confidence'])} interval: the longer, the less sure."
        * result.options.intervals,
        f"A hollow triangle marks a starved state, one with under {result.options.min_count:,} steps."
        * ("starved" in shown["status"]),
        f"Shown are {top:,} of {known.height:,} states: the most visited{also}." * (known.height > top),
        f"Not shown: {words.count(worthless, 'terminal state')}, with nothing more to earn."
        * bool(worthless),
        f"No value can be given for {words.count(summary['unseen'], 'unseen state')}."
        * bool(summary["unseen"]),
    ]
    layers = [*intervals.margins(rows), *intervals.dots(rows, "Value")]
    return parts.finished(layers, "What each state is worth", key, **intervals.size(rows))


def _row(position: int, state: parts.Row) -> parts.Row:
    return {
        "row": position,
        "name": words.label(state["state"]),
        "figure": parts.value_text(state),
        "note": "terminal" if state["status"] == "terminal" else f"n = {words.count(state['n'])}",
        "tip": parts.state_tip(state),
        **{name: state[name] for name in ("value", "low", "high")},
        **(intervals.THIN if state["status"] == "starved" else intervals.FIRM),
    }
