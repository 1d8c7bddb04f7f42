"""Policies or segments side by side."""

from __future__ import annotations

from typing import TYPE_CHECKING

import altair as alt

from rlpe_offline.report import words
from rlpe_offline.report.charts import intervals, parts
from rlpe_offline.report.charts.parts import MUTED, Row

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Comparison

_UNCLEAR = intervals.FIRM | {"colour": MUTED, "fill": parts.PAPER}


def sides_chart(comparison: Comparison) -> alt.LayerChart:
    options = comparison.result.options
    rows = [
        _row(position, words.label(side["name"]), "Start value", side["start_value"], side) | intervals.FIRM
        for position, side in enumerate(comparison.sides.iter_rows(named=True))
    ]
    key = [
        f"The start value of each of the {comparison.figures['compared']}.",
        f"A line is the {words.level(options.confidence)} interval. Two lines may overlap though the "
        "difference is clear: see the differences." * options.intervals,
    ]
    layers = [*intervals.margins(rows), *intervals.dots(rows, "Start value")]
    return parts.finished(layers, "Side by side", key, **intervals.size(rows, 30))


def differences_chart(comparison: Comparison, top: int) -> alt.LayerChart:
    table, rows = comparison.differences, []
    for position, pair in enumerate(table.head(top).iter_rows(named=True)):
        name = f"{words.label(pair['name'], 20)} − {words.label(pair['baseline'], 20)}"
        rows.append(_row(position, name, "Difference", pair["difference"], pair) | _verdict(pair["clear"]))
    key = [
        "One start value less another.",
        "A difference is clear, and its dot filled, if its interval stays on one side of zero."
        * comparison.result.options.intervals,
        f"Shown are the first {top:,} of {table.height:,} pairs." * (table.height > top),
    ]
    zero = parts.chart_of([{"value": 0}]).mark_rule(color=parts.INK).encode(x="value:Q")
    layers = [*intervals.margins(rows), *intervals.dots(rows, "Difference in start value"), zero]
    return parts.finished(layers, "Which differences are clear?", key, **intervals.size(rows, 30))


def _verdict(clear: bool | None) -> Row:
    return (
        {"note": "clear", **intervals.FIRM} if clear else {"note": "unclear" * (clear is False), **_UNCLEAR}
    )


def _row(position: int, name: str, title: str, value: float | None, span: Row) -> Row:
    low, high = span["low"], span["high"]
    return {
        **{"row": position, "name": name, "value": value, "low": low, "high": high},
        "figure": words.number(value, low, high),
        "tip": {"Of": name, title: words.with_interval(value, low, high)},
    }
