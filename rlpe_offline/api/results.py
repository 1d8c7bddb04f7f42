"""The model and the result as users hold them."""

from __future__ import annotations

import html
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from rlpe_offline.counting.counts import Counts
from rlpe_offline.model.empirical import Floats
from rlpe_offline.model.pricing import without_timing
from rlpe_offline.model.result import Evaluation, FittedModel
from rlpe_offline.model.saving import read_saved, save_result
from rlpe_offline.model.tables import Matrices, matrices
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.options.keywords import ModelKeywords, takes
from rlpe_offline.store.result_folder import holds_only_result

if TYPE_CHECKING:
    from rlpe_offline.report.plots import Plots


@dataclass(frozen=True, eq=False, repr=False)
class Model(FittedModel):
    """A log's model, ready to be solved for any policy and discount."""

    @takes(ModelKeywords)
    def solve(self, **options: Unpack[ModelKeywords]) -> Result:
        """Solve for the values. Options that are not given are the model's own."""
        result = Result(self, self.options.updated(**options))
        _ = result.estimate  # so that a fault shows here, not at the first table
        return result

    @takes(ModelKeywords)
    def matrices(self, **options: Unpack[ModelKeywords]) -> Matrices:
        """Give the model as scipy matrices with their labels."""
        return matrices(without_timing(self.solve(**options).estimate))

    def __repr__(self) -> str:
        states, actions, steps = self.counts.states, self.counts.actions, self.counts.steps
        return f"Model(states={len(states):,}, actions={actions.count():,}, steps={steps['n'].sum():,})"


@dataclass(frozen=True, eq=False, repr=False)
class Result(Evaluation):
    """What each state is worth under one policy, and how far to trust it."""

    model: Model

    @property
    def plot(self) -> Plots:
        """Charts, such as `result.plot.values()`."""
        from rlpe_offline.report.plots import Plots

        return Plots(self)

    def annotate(self, frame: Any) -> Any:
        """Join value, n, status and advantage onto `frame`, which holds rows like the log's."""
        from rlpe_offline.analysis.annotate import annotate

        return annotate(self, frame)

    def predict(self, observations: Any) -> Floats:
        """Give the value of each row of a frame, or of a 2-D array with a column for each part of the state.

        Under learned states each of the `observations` gets a value of its own, and else its state's.
        A state that was never logged gets the prior's value, which goes by its parts where the log allows.
        """
        from rlpe_offline.analysis.predict import predict

        return predict(self, observations)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the four tables and summary.json to `folder`: all or nothing, and over no one else's file."""
        return save_result(self, Path(folder))

    def _headlines(self) -> dict[str, str]:
        summary = self.summary
        start = "none" if self.start_value is None else f"{self.start_value:.6g}"
        if self.start_low is not None:
            start += f" [{self.start_low:.6g}, {self.start_high:.6g}]"
        counts = {name: f"{summary[name]:,}" for name in ("steps", "states", "starved", "unseen")}
        discount = self.options.discount
        discounting = {"discount": discount} if discount else {"gamma": f"{summary['gamma']:g}"}
        return {"start_value": start, **discounting, **counts}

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


def fit_counts(counts: Counts, options: ModelOptions) -> Model:
    """Make the model of these counts."""
    if counts.provenance.is_model:  # its rows never happened
        counts = replace(counts, sample=None)
    # In one piece, numpy shares the columns instead of keeping a copy.
    model = Model(replace(counts, steps=counts.steps.rechunk()), options)
    _ = model.empirical  # refuses a log without steps
    return model


def open_if_saved(log: Any) -> Any:
    """The result that `log` names, if it is a saved one's folder. Anything else stays as it is."""
    only = log[0] if isinstance(log, list | tuple) and len(log) == 1 else log
    is_saved = isinstance(only, str | os.PathLike) and holds_only_result(Path(only))
    return read_result(only) if is_saved else log


def read_result(folder: str | os.PathLike[str]) -> Result:
    """Open the result that was saved in `folder`. Its `model` solves again without the log."""
    saved = read_saved(Path(folder))
    result = Result(Model(saved.counts, saved.options), saved.options)
    # What was saved takes the place of what the result would work out.
    vars(result).update(saved.tables, summary=saved.summary, start_value=saved.summary["start_value"])
    return result
