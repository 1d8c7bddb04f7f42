"""The report's charts, for a notebook or a file: `result.plot.values().save("values.png")`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import altair as alt

from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.report.charts import estimates
from rlpe_offline.report.charts.credit import credit_chart
from rlpe_offline.report.charts.flow import as_dot, main_flow
from rlpe_offline.report.charts.forecast import COLOURS, rewards_chart, states_chart
from rlpe_offline.report.charts.graph import graph_chart
from rlpe_offline.report.charts.grid import find_grid
from rlpe_offline.report.charts.improvement import improvement_chart
from rlpe_offline.report.charts.levers import levers_chart
from rlpe_offline.report.charts.map import map_chart

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Check, Comparison, Credit, Explanation, Forecast, Improvement
    from rlpe_offline.model.result import Evaluation

_MOST_ROWS, _MOST_BOXES = 1000, 60


@dataclass(frozen=True)
class Plots:
    """Each chart is Altair's, and saves as PNG or SVG. `top` is how many states or rows it shows."""

    result: Evaluation

    def values(self, top: int = 24) -> alt.LayerChart:
        """The values of the `top` most visited states, with their intervals and n."""
        return estimates.values_chart(self.result, _within(top, _MOST_ROWS))

    def map(self, columns: int | None = None) -> alt.LayerChart:
        """Values on a grid. States that are numbered row by row need the number of `columns`."""
        grid = find_grid(self.result, None if columns is None else _within(columns, 10**6, "columns"))
        if grid is None:
            raise DataError(
                "A map needs states with two parts, or cells named like A1 or (0, 1). "
                "If they are whole numbers that count cells row by row, pass columns=."
            )
        return map_chart(self.result, grid)

    def graph(self, top: int | None = None) -> alt.LayerChart:
        """The main states, at most `top` of them, and the moves between them."""
        return graph_chart(self.result, None if top is None else _within(top, _MOST_BOXES))

    def dot(self, top: int | None = None) -> str:
        """The graph of at most `top` main states, in Graphviz's language."""
        return as_dot(main_flow(self.result, None if top is None else _within(top, _MOST_ROWS)))

    def coverage(self, top: int = 20) -> alt.LayerChart:
        """The steps logged for the `top` most visited states, by action."""
        return estimates.coverage_chart(self.result, _within(top, _MOST_ROWS))

    @staticmethod
    def monte_carlo(check: Check, top: int = 12) -> alt.LayerChart:
        """The model's values beside the logged returns, for `top` states. `check` comes from `rlpe.check`."""
        _need_rows(check, "monte_carlo")
        return estimates.monte_carlo_chart(check, _within(top, _MOST_ROWS))

    @staticmethod
    def learning_curve(check: Check) -> alt.LayerChart:
        """The start value on growing parts of the log. `check` comes from `rlpe.check`."""
        _need_rows(check, "learning_curve")
        return estimates.learning_chart(check)

    @staticmethod
    def comparison(compared: Comparison) -> alt.LayerChart:
        """Each side's start value. `compared` comes from `rlpe.compare`."""
        return estimates.sides_chart(compared)

    @staticmethod
    def differences(compared: Comparison, top: int = 15) -> alt.LayerChart:
        """At most `top` differences between the start values in `compared`, with their intervals."""
        return estimates.differences_chart(compared, _within(top, _MOST_ROWS))

    @staticmethod
    def improvement(improved: Improvement, top: int = 12) -> alt.LayerChart:
        """The gain, and the `top` changes that are worth most. `improved` comes from `rlpe.improve`."""
        return improvement_chart(improved, _within(top, _MOST_ROWS))

    @staticmethod
    def credit(credited: Credit, top: int = 20) -> alt.LayerChart:
        """The `top` largest credits. Of groups, half are the lowest. `credited` comes from `rlpe.credit`."""
        return credit_chart(credited, _within(top, _MOST_ROWS))

    @staticmethod
    def forecast(forecast: Forecast, top: int = 6) -> alt.LayerChart:
        """The episodes to expect in the `top` fullest states. `forecast` comes from `rlpe.forecast`."""
        return states_chart(forecast, _within(top, len(COLOURS)))

    @staticmethod
    def earnings(forecast: Forecast) -> alt.LayerChart:
        """The total reward to expect up to each period of `forecast`."""
        return rewards_chart(forecast)

    @staticmethod
    def levers(explained: Explanation, top: int = 12) -> alt.LayerChart:
        """The `top` moves that are most worth making more likely. `explained` comes from `rlpe.explain`."""
        if explained.levers.is_empty():
            raise DataError("This explanation has no levers to draw.")
        return levers_chart(explained, _within(top, _MOST_ROWS))


def _within(number: int, most: int, name: str = "top") -> int:
    if not (hasattr(number, "__index__") and 1 <= number <= most):
        raise UsageError(f"`{name}` takes a whole number from 1 to {most:,}, not {number!r}.")
    return int(number)


def _need_rows(check: Check, table: str) -> None:
    if check.tables[table].is_empty():
        raise DataError(f"This log gives no {table} to draw. The check's `findings` say why.")
