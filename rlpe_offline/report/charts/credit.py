"""The chart of credit: the value that groups added, or the states' shares."""

from __future__ import annotations

from typing import TYPE_CHECKING

import altair as alt
import polars as pl

from rlpe_offline.report import words
from rlpe_offline.report.charts import marks
from rlpe_offline.report.charts.estimates import clarity_style, interval_row

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Credit


def credit_chart(credit: Credit, top: int) -> alt.LayerChart:
    """The largest credits and, of groups, the lowest too."""
    chart = _groups_chart if credit.credited == "groups" else _shares_chart
    return chart(credit, min(top, credit.credits.height))


def _groups_chart(credit: Credit, top: int) -> alt.LayerChart:
    table, options = credit.credits, credit.result.options
    shown = pl.concat([table.head(top - top // 2), table.tail(top // 2)])
    shown = shown.with_columns(clear=(pl.col("low") > 0) | (pl.col("high") < 0))
    rows = [
        interval_row(position, words.label(group["group"]), "Value added", group["added"], group)
        | clarity_style(group["clear"])
        for position, group in enumerate(shown.iter_rows(named=True))
    ]
    key = [
        "What each group's own steps added to the value. Zero is as usual from the same states.",
        f"A line is the {words.level(options.confidence)} interval." * options.intervals,
        f"Shown are the highest and lowest {top:,} of {table.height:,} groups." * (table.height > top),
    ]
    zero = marks.chart_of([{"value": 0}]).mark_rule(color=marks.INK).encode(x="value:Q")
    layers = [*marks.row_labels(rows), *marks.interval_dots(rows, "Value added"), zero]
    return marks.titled_chart(layers, "Who added the value", key, **marks.size_for(rows))


def _shares_chart(credit: Credit, top: int) -> alt.LayerChart:
    table = credit.credits
    rows = [
        {
            "row": position,
            "name": words.label(state),
            "figure": words.percent(share),
            "share": share,
            "tip": {"State": words.label(state, 120), "Earned": words.number(earned)},
        }
        for position, (state, share, earned) in enumerate(
            table.select("state", "share", "earned")[:top].rows()
        )
    ]
    axis = alt.Axis(title="Share of the credit", format="%", tickCount=5)
    bars = marks.chart_of(rows).mark_bar(height=12, color=marks.BLUE, tooltip=marks.TIP)
    key = [
        "What would be lost if episodes stopped at each state, scaled so that all sum to 100%.",
        f"Shown are the largest {top:,} of {table.height:,} states." * (table.height > top),
    ]
    layers = [*marks.row_labels(rows), bars.encode(alt.X("share:Q", axis=axis), marks.ROW)]
    return marks.titled_chart(layers, "Where the credit goes", key, **marks.size_for(rows, 22))
