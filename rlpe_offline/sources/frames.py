"""Converts logs that are held in Python (polars, pandas and Arrow frames, dicts of arrays) to polars."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.sources.arrow_types import from_arrow


def lazy_frame(frame: Any) -> pl.LazyFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy()
    try:
        if _is_pandas(frame, "DataFrame"):
            return _from_pandas(frame).lazy()
        if hasattr(frame, "__arrow_c_stream__") or hasattr(frame, "__arrow_c_array__"):
            import pyarrow as pa

            return from_arrow(pa.table(frame)).lazy()
        if isinstance(frame, Mapping):
            return _from_arrays(frame).lazy()
    except (ValueError, TypeError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise DataError(f"The frame could not be converted: {error}") from error
    raise UsageError(
        "A log is a path, a polars, pandas or Arrow frame, or a dict of arrays, "
        f"not a {type(frame).__name__}."
    )


def _is_pandas(value: Any, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def _from_arrays(arrays: Mapping[Any, Any]) -> pl.DataFrame:
    """Make a column of each array, with one row for each index of its first axis."""
    columns = [_array_column(str(name), cells) for name, cells in arrays.items()]
    for column in columns:
        if len(column) != len(columns[0]):
            raise DataError(
                f"The array {columns[0].name!r} has {len(columns[0]):,} rows, and {column.name!r} has "
                f"{len(column):,}. Give each array one row for each step, or leave it out."
            )
    return pl.DataFrame(columns)


def _array_column(name: str, cells: Any) -> pl.Series:
    import numpy as np

    if isinstance(cells, Mapping):
        return _from_arrays(cells).to_struct(name)
    if _is_pandas(cells, "Series"):
        return _pandas_column(cells).alias(name)
    if isinstance(cells, pl.Series):
        return cells.alias(name)
    if isinstance(cells, str | bytes) or not (isinstance(cells, Sequence) or np.ndim(cells)):
        raise DataError(f"{name!r} is one value, not an array. Give it a row for each step, or leave it out.")
    if not isinstance(cells, Sequence) or (cells and isinstance(cells[0], np.ndarray)):
        array = np.asarray(cells)
        if array.dtype.kind == "M" and np.datetime_data(array.dtype)[0] != "ns":
            array = array.astype("datetime64[us]")  # polars takes no months, hours or seconds
        if array.dtype != object:
            return pl.Series(name, array.reshape(len(array), -1) if array.ndim > 2 else array)
        cells = array.tolist()
    if cells and isinstance(cells[0], tuple):
        parts = {str(index): part for index, part in enumerate(zip(*cells, strict=True))}
        return _from_arrays(parts).to_struct(name)
    return _python_column(cells).alias(name)


def _python_column(cells: Sequence[Any]) -> pl.Series:
    """Convert Python values. What Arrow has no one type for, such as mixed cells, is read as text."""
    import pyarrow as pa

    try:
        array = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        array = pa.array([None if _is_missing(cell) else str(cell) for cell in cells], pa.string())
    return from_arrow(pa.table({"cells": array})).to_series()


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Convert a pandas frame. Its named index levels are columns too."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    return pl.DataFrame([_pandas_column(cells).alias(str(name)) for name, cells in frame.items()])


def _pandas_column(cells: Any) -> pl.Series:
    import numpy as np
    import pandas as pd
    import pyarrow as pa

    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    elif isinstance(cells.dtype, pd.CategoricalDtype):
        labels = _pandas_column(cells.cat.categories.to_series()).to_arrow()
        codes = cells.cat.codes.to_numpy()
        coded = pa.DictionaryArray.from_arrays(codes, labels, mask=codes < 0, ordered=cells.cat.ordered)
        return from_arrow(pa.table({"cells": coded})).to_series()
    if cells.dtype != object:
        return _python_column(cells)
    first = next(iter(cells.dropna()), None)
    if isinstance(first, tuple) and all(
        isinstance(cell, tuple) and len(cell) == len(first) for cell in cells.dropna()
    ):
        parts = (cells.map(lambda cell, i=i: cell[i], na_action="ignore") for i in range(len(first)))
        return pl.DataFrame({str(i): _pandas_column(part) for i, part in enumerate(parts)}).to_struct()
    if isinstance(first, np.ndarray):
        cells = cells.map(np.ravel, na_action="ignore")
    return _python_column(cells.where(cells.notna(), None))
