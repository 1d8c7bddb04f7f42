"""Values for any observations, whether or not their states were logged."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.analysis.observations import find_states, parse_states, reading_options, select_cells
from rlpe_offline.counting.counts import Counts
from rlpe_offline.errors import UsageError
from rlpe_offline.model.empirical import Floats
from rlpe_offline.model.result import Evaluation
from rlpe_offline.model.row_policy import can_fit_values
from rlpe_offline.parsing.labels import trimmed
from rlpe_offline.sources.frames import lazy_frame


def predict(result: Evaluation, observations: Any) -> Floats:
    """Give each row its own value, else its state's, else the prior's. A row without a state gets NaN."""
    counts = result.model.counts
    cells = _cells(counts, observations)
    if cells.is_empty():
        return np.zeros(0)
    cells = parse_states(counts, cells)
    found, parts = result.values["value"].gather(find_states(counts, cells)), counts.encoder.encode(cells)
    blank = parts.select(pl.all_horizontal(trimmed(pl.all().cast(pl.String)).is_null())).to_series()
    values, unlogged = found.to_numpy(writable=True), found.is_null() & ~blank
    if unlogged.any():
        chain = result.estimate.chain
        values[unlogged.to_numpy()] = chain.prior.predict(parts.filter(unlogged), chain.next_values)
    if _values_observations(result):
        fitted = result.fitted_values.predict(counts.encoder.observe(cells))
        values = np.where(np.isfinite(values), fitted, values)
    return values


def _values_observations(result: Evaluation) -> bool:
    """Whether observations have values of their own, and not only their states."""
    counts, options = result.model.counts, result.options
    if options.policy is not None:
        return result.estimate.policy.fitted_rows is not None
    return bool(counts.encoder.tree) and options.smoothing != "none" and can_fit_values(counts, options)


def _cells(counts: Counts, observations: Any) -> pl.DataFrame:
    """Find the state's parts: in a frame by their names, and in an array by their order."""
    is_frame = isinstance(observations, Mapping | pl.LazyFrame) or hasattr(observations, "columns")
    if is_frame or counts.encoder.history > 1:  # which `reading_options` refuses
        rows = lazy_frame(observations).collect() if is_frame else pl.DataFrame()
        options = reading_options(counts, rows.columns).updated(action="")
        return select_cells(rows, options) if rows.height else pl.DataFrame()
    array = np.asarray(observations, object if isinstance(observations, list | tuple) else None)
    if array.ndim != 2:
        raise UsageError(
            f"predict takes a frame, or a 2-D array with a row for each observation, not shape "
            f"{array.shape}. For one observation, pass [observation]."
        )
    return lazy_frame({f"state:{part}": cells for part, cells in enumerate(array.T)}).collect()
