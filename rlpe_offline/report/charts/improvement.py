"""The chart of an improvement: its gain, and the changes that make it up."""

from __future__ import annotations

from typing import TYPE_CHECKING

import altair as alt

from rlpe_offline.report import words
from rlpe_offline.report.charts import marks
from rlpe_offline.report.states import with_readable_states

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Improvement


def improvement_chart(improvement: Improvement, top: int) -> alt.LayerChart:
    """The gain with its interval, above the part of it that each main change is worth."""
    changes, options = improvement.changes, improvement.result.options
    gain, low, high = improvement.gain, improvement.gain_low, improvement.gain_high
    whole = {
        **{"row": 0, "name": "All changes", "value": gain, "low": low, "high": high},
        "figure": words.number(gain, low, high),
        "note": {True: "clear", False: "unclear", None: ""}[improvement.clear] * bool(changes.height),
        "tip": {"Gain": words.with_interval(gain, low, high)},
        **marks.FIRM,
    }
    shown = with_readable_states(improvement.result, changes.head(top)).iter_rows(named=True)
    rows = [whole, *(_change_row(position, change) for position, change in enumerate(shown, 1))]
    key = [
        "The dot is the gain, measured on episodes that had no part in choosing the changes.",
        f"Its line is the {words.level(options.confidence)} interval." * (low is not None),
        "A square is one state's part of the gain, with the action to take there." * bool(changes.height),
        f"Shown are the largest {top:,} of {changes.height:,} changes." * (changes.height > top),
    ]
    zero = marks.chart_of([{"value": 0}]).mark_rule(color=marks.INK).encode(x="value:Q")
    layers = [*marks.row_labels(rows), *marks.interval_dots(rows, "Gain in start value"), zero]
    return marks.titled_chart(layers, "What to do differently", key, **marks.size_for(rows))


def _change_row(position: int, change: marks.Row) -> marks.Row:
    return {
        **{"row": position, "value": change["worth"], "low": None, "high": None},
        "name": f"{words.label(change['state'], 24)} → {words.label(change['action'], 16)}",
        "figure": words.number(float(f"{change['worth']:.2g}")),
        "note": f"n = {words.count(change['n'])}",
        "tip": {
            "State": words.label(change["state"], 120),
            "Take": words.label(change["action"], 120),
            "Instead of": words.label(change["instead_of"], 120),
            "How often": f"{words.percent(change['probability'])}, up from {words.percent(change['logged'])}",
        },
        **marks.SECOND,
    }
