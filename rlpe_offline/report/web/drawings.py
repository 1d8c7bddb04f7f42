"""The graph and the map, as the page's templates paint them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlpe_offline.report.charts.diagram import Diagram, draw_diagram
from rlpe_offline.report.charts.flow import main_flow
from rlpe_offline.report.charts.grid import FAINTEST_ARROW, Cells, Grid, fill_cells, find_grid
from rlpe_offline.report.states import prize_text
from rlpe_offline.report.units import Unit
from rlpe_offline.report.web.tables import Row

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation

_PHONE, _STATES_ON_A_PHONE = 400, 7  # pixels; boxes
_WIDEST_ROW = 700  # pixels of boxes


@dataclass(frozen=True)
class Shades:
    """Colours for values: the bluer the further above zero, and the redder below it."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Shades:
        known = [value for value in values if value is not None and math.isfinite(value)]
        return cls(min(known, default=0), max(known, default=0))

    def style(self, value: float | None) -> str:
        """The CSS properties from which the style sheet mixes a colour."""
        if value is None or not math.isfinite(value) or self.low == self.high:
            return ""
        nearest = min(max(0, self.low), self.high)  # to zero
        depth = abs(value - nearest) / max(self.high - nearest, nearest - self.low)
        return f"--mix:{depth:.0%}" + ";--hue:var(--low)" * (value < 0)


def draw_graphs(result: Evaluation, unit: Unit) -> list[Diagram]:
    """The graph and, if that is too wide for a phone, one of fewer states in a single column."""
    wide = draw_diagram(result, main_flow(result), unit, _WIDEST_ROW)
    if wide.drawing.width <= _PHONE:
        return [wide]
    return [wide, draw_diagram(result, main_flow(result, _STATES_ON_A_PHONE, arrows_per_state=1), unit, 0)]


@dataclass(frozen=True)
class Map:
    grid: Grid
    cells: Cells
    unit: Unit

    @classmethod
    def of(cls, result: Evaluation, unit: Unit) -> Map | None:
        grid = find_grid(result)
        return cls(grid, fill_cells(result, grid), unit) if grid else None

    @property
    def has_arrows(self) -> bool:
        return self.grid.headings is not None and self.cells.pooled == 1 and len(self.cells.across) <= 20

    def figure(self, cell: Row) -> str:
        if cell.get("status") == "terminal":
            return prize_text(cell) or "end"
        return self.unit.number(cell["value"], cell.get("low"), cell.get("high"))

    def arrows(self, cell: Row) -> list[tuple[int, float]]:
        """Each direction that the policy takes, in quarter turns from up, with its chance."""
        if self.grid.headings is None or not self.has_arrows or cell["status"] == "terminal":
            return []
        chances = enumerate(self.grid.headings[cell["code"]].tolist())
        return [(way, chance) for way, chance in chances if chance >= FAINTEST_ARROW]
