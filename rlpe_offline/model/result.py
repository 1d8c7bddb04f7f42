"""What a solve hands back. Each table is built when it is first asked for."""

from __future__ import annotations

import html
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from rlpe_offline.model import tables
from rlpe_offline.model.coverage import coverage_table
from rlpe_offline.model.empirical import Floats
from rlpe_offline.model.estimate import Estimate, estimate
from rlpe_offline.model.intervals import Uncertainty
from rlpe_offline.model.saving import save_result
from rlpe_offline.model.summary import summarise
from rlpe_offline.options.groups import ModelOptions

if TYPE_CHECKING:
    from rlpe_offline.model.model import Model
    from rlpe_offline.report.plots import Plots


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What each state is worth under one policy, and how far to trust it."""

    model: Model
    options: ModelOptions

    @cached_property
    def values(self) -> pl.DataFrame:
        """One row per state: value, value_raw, low, high, n, status, exposure and visits."""
        return tables.values_table(
            self.estimate, self.uncertainty.intervals if self.options.intervals else None
        )

    @cached_property
    def transitions(self) -> pl.DataFrame:
        """One row per logged (state, action, next_state, ends): n, p_raw and p."""
        return tables.transitions_table(self.model.logged, self._row_labels, self._smoothed_rows[0])

    @cached_property
    def rewards(self) -> pl.DataFrame:
        """The rows of `transitions`, with reward_raw, reward and reward_sd."""
        return tables.rewards_table(self.estimate, self._row_labels, *self._smoothed_rows)

    @cached_property
    def coverage(self) -> pl.DataFrame:
        """One row per (state, action) that was logged or that the policy needs, the weightiest first."""
        influence = self.uncertainty.influence if self.options.intervals else None
        return coverage_table(self.estimate, influence)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarise(self.estimate, self.uncertainty if self.options.intervals else None)

    @cached_property
    def start_value(self) -> float | None:
        """The value where episodes start, or at `start`. None for loose steps."""
        return self.estimate.start_value

    @property
    def start_low(self) -> float | None:
        low: float | None = self.summary["start_low"]
        return low

    @property
    def start_high(self) -> float | None:
        high: float | None = self.summary["start_high"]
        return high

    @cached_property
    def estimate(self) -> Estimate:
        """The arrays behind the tables, for analyses to build on."""
        return estimate(self.model.logged, self.model.moves, self.options)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """The errors behind the intervals, for analyses to build on."""
        return Uncertainty(self.estimate)

    @property
    def plot(self) -> Plots:
        """Charts, such as `result.plot.values()`."""
        from rlpe_offline.report.plots import Plots

        return Plots(self)

    def annotate(self, frame: Any) -> Any:
        """The user's own rows, with value, n, status and advantage joined on."""
        from rlpe_offline.analysis.annotate import annotate

        return annotate(self, frame)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the four tables and summary.json, all or nothing, and never over anyone else's file."""
        return save_result(self, Path(folder))

    @cached_property
    def _row_labels(self) -> pl.DataFrame:
        return tables.row_labels(self.model.logged)

    @cached_property
    def _smoothed_rows(self) -> tuple[Floats, Floats]:
        return tables.smoothed_rows(self.estimate)

    def _headlines(self) -> dict[str, str]:
        summary = self.summary
        start = "none" if self.start_value is None else f"{self.start_value:.6g}"
        if self.start_low is not None:
            start += f" [{self.start_low:.6g}, {self.start_high:.6g}]"
        counts = {name: f"{summary[name]:,}" for name in ("steps", "states", "starved", "unseen")}
        return {"start_value": start, "gamma": f"{summary['gamma']:g}", **counts}

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{name}={text}' for name, text in self._headlines().items())})"

    def _repr_html_(self) -> str:
        def row(cells: Any, tag: str) -> str:
            texts = (
                "" if cell is None else f"{cell:.6g}" if isinstance(cell, float) else str(cell)
                for cell in cells
            )
            return f"<tr>{''.join(f'<{tag}>{html.escape(text[:80])}</{tag}>' for text in texts)}</tr>"

        def table(header: Any, rows: Any) -> str:
            return f"<table>{row(header, 'th')}{''.join(row(cells, 'td') for cells in rows)}</table>"

        busiest = self.values.sort("visits", descending=True, maintain_order=True).head(10)
        busiest = busiest.select("state", "value", "low", "high", "n", "status")
        headlines = self._headlines()
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.summary["notes"])
        shown = table(headlines, [headlines.values()]) + table(busiest.columns, busiest.rows())
        return f"<div>{shown}{notes}</div>"
