"""The chart of explain's levers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import altair as alt

from rlpe_offline.analysis.what_if import END
from rlpe_offline.report import words
from rlpe_offline.report.charts import marks

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Explanation


def levers_chart(explained: Explanation, top: int) -> alt.LayerChart:
    """What the value would gain from each of the first moves."""
    rows = []
    for position, (state, target, chance, gain) in enumerate(explained.levers.head(top).rows()):
        name = f"{words.label(state, 20)} > {END if target is None else words.label(target, 20)}"
        tip = {"Move": name, "Chance": words.percent(chance), "Gain": words.number(gain)}
        rows.append({"row": position, "name": name, "figure": words.number(gain), "gain": gain, "tip": tip})
    bars = marks.chart_of(rows).mark_bar(height=12, color=marks.BLUE, tooltip=marks.TIP)
    layers = [*marks.row_labels(rows), bars.encode(alt.X("gain:Q", title="Gain in value"), marks.ROW)]
    key = [
        "About what the value would gain if one move were a tenth more likely, and all else stayed as logged."
    ]
    return marks.titled_chart(layers, "Which moves are worth improving?", key, **marks.size_for(rows, 22))
