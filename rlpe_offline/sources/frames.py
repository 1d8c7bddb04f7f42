"""Frames from Python as polars frames."""

import sys
from typing import Any

import polars as pl

from rlpe_offline.errors import DataError, UsageError


def lazy_frame(frame: Any) -> pl.LazyFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy()
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(frame, pandas.DataFrame):
            return _from_pandas(frame).lazy()
        if hasattr(frame, "__arrow_c_stream__") or hasattr(frame, "__arrow_c_array__"):
            return pl.DataFrame(frame).lazy()
    except (ValueError, TypeError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise DataError(f"The frame could not be converted: {error}") from error
    raise UsageError(f"A log is a path, or a polars, pandas or Arrow frame, not a {type(frame).__name__}.")


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Named index levels are columns too."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    return pl.DataFrame([_column(cells).alias(str(name)) for name, cells in frame.items()])


def _column(cells: Any) -> pl.Series:
    """What Arrow has no type for, such as mixed cells or intervals, is read as text."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa

    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    elif isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    elif isinstance(cells.dtype, pd.CategoricalDtype):
        labels = _column(cells.cat.categories.to_series())
        if cells.cat.ordered and labels.dtype == pl.String:
            labels = labels.cast(pl.Enum(labels))
        return labels.gather(pl.Series(cells.cat.codes.to_numpy()).cast(pl.UInt32, strict=False))
    first = next(iter(cells.dropna()), None) if cells.dtype == object else None
    if isinstance(first, tuple) and all(
        isinstance(cell, tuple) and len(cell) == len(first) for cell in cells.dropna()
    ):
        parts = (cells.map(lambda cell, i=i: cell[i], na_action="ignore") for i in range(len(first)))
        return pl.DataFrame({str(i): _column(part) for i, part in enumerate(parts)}).to_struct()
    if isinstance(first, np.ndarray):
        cells = cells.map(np.ravel, na_action="ignore")
    try:
        if not isinstance(cells.dtype, pd.IntervalDtype):
            return pl.Series(pa.array(cells, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    return pl.Series(
        pa.array(cells.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
    )
