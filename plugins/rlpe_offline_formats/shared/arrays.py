"""Checks numpy arrays, whose first axis counts steps, and turns them into columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline import DataError

MAX_WIDTH = 2048
"""Numbers in one step's state or action. Humanoid has 376; the smallest usual colour image has 3,072."""
MAX_WHOLE_BYTES = 2 << 30
"""The size of an array that has to be read at once, such as one episode's observations."""
BATCH_BYTES = 16 << 20

Values: TypeAlias = NDArray[Any]
Parts: TypeAlias = Mapping[str, Values]
"""The arrays of a tuple or dict space by name. A plain array is the one part named ""."""
T = TypeVar("T")


class Stored(Protocol):
    """An array that may still be on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __getitem__(self, rows: slice, /) -> Values: ...


def check_width(name: str, step_shape: Sequence[int], remedy: str = "") -> None:
    if prod(step_shape) > MAX_WIDTH:
        raise too_wide_error(name, step_shape, remedy)


def too_wide_error(name: str, step_shape: Sequence[int], remedy: str = "") -> DataError:
    return DataError(
        f"{name} holds {' × '.join(map(str, step_shape))} numbers a step. Images, and anything over "
        f"{MAX_WIDTH:,} numbers, never repeat often enough to be counted. "
        + (remedy or "Save a few features of each step, or a cluster number, in its place.")
    )


def check_whole(name: str, size: int) -> None:
    if size > MAX_WHOLE_BYTES:
        raise DataError(
            f"{name} claims {size:,} bytes, and at most {MAX_WHOLE_BYTES >> 30} GiB are read at once. "
            "If the file is not damaged, save it in smaller pieces."
        )


def check_rows(name: str, shape: Sequence[int], expected: int) -> None:
    if not shape or shape[0] != expected:
        raise DataError(
            f"{name} has {f'{shape[0]:,}' if shape else 'no'} rows where {expected:,} are expected. "
            "The arrays do not line up: save them again."
        )


def to_flags(name: str, values: Values) -> NDArray[np.bool_]:
    """One truth value a row, from 0 and 1 of any type."""
    if values.dtype.kind not in "biuf" or prod(values.shape[1:]) != 1:
        raise DataError(f"{name} must hold one flag a step, 0 or 1.")
    values = values.reshape(-1)
    truth = values.astype(bool, copy=False)
    if values.dtype.kind != "b" and (odd := np.flatnonzero(values != truth)).size:
        raise DataError(f"{name} must hold only 0 and 1, but it holds {values[odd[0]]}.")
    return truth


def array_to_series(name: str, values: Values | Parts) -> pl.Series:
    """Scalars, an Array of each step's numbers, or for several parts a Struct of scalars."""
    if isinstance(values, np.ndarray):
        return _series(name, values)
    if set(values) == {""}:
        return _series(name, values[""])
    check_width(name, [sum(prod(part.shape[1:]) for part in values.values())])
    fields = []
    for key, part in values.items():
        rows = part.reshape(len(part), prod(part.shape[1:]))
        names = [key] if rows.shape[1] == 1 else [f"{key}_{i}" for i in range(rows.shape[1])]
        fields += [_series(field, numbers) for field, numbers in zip(names, rows.T, strict=True)]
    return pl.DataFrame(fields).to_struct(name)


def _series(name: str, values: Values) -> pl.Series:
    check_width(name, values.shape[1:])
    width, kind = prod(values.shape[1:]), values.dtype.kind
    if kind not in "biufSUTOM" or width == 0:
        raise DataError(f"{name} holds {values.dtype} of shape {values.shape}, not numbers or text.")
    flat = values.reshape(-1)
    if kind in "SO":  # HDF5 keeps text as bytes
        series = pl.Series(name, flat.tolist(), pl.Binary).cast(pl.String)
    elif kind == "T":
        series = pl.Series(name, flat.tolist(), pl.String)
    elif kind == "M":
        series = pl.Series(name, flat.astype("M8[us]"))
    elif kind == "f":
        series = pl.Series(name, flat.astype("f4" if flat.itemsize <= 4 else "f8", copy=False))
    else:
        series = pl.Series(name, flat.astype(flat.dtype.newbyteorder("="), copy=False))
    return series if width == 1 else series.reshape((len(values), width))


def arrays_to_frame(columns: Mapping[str, Values | Parts]) -> pl.DataFrame:
    return pl.DataFrame([array_to_series(name, values) for name, values in columns.items()])


def stack_parts(name: str, pieces: Sequence[Parts]) -> dict[str, Values]:
    """The same parts of many episodes or batches, end to end."""
    forms = {tuple((k, v.shape[1:], v.dtype.kind in "biuf") for k, v in piece.items()) for piece in pieces}
    if len(forms) > 1:
        raise shape_error(name)
    return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}


def shape_error(name: str) -> DataError:
    return DataError(
        f"The {name} changes its shape or type within the log. Keep each environment in its own log."
    )


def group_by_size(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Consecutive items, given with their sizes, in lists of about `BATCH_BYTES`."""
    group, total = [], 0
    for item, size in sized:
        group.append(item)
        total += size + 2048  # what holding a few arrays costs, however short
        if total >= BATCH_BYTES:
            yield group
            group, total = [], 0
    if group:
        yield group


def row_slices(count: int, arrays: Iterable[Stored]) -> Iterator[slice]:
    """Runs of rows that take about `BATCH_BYTES` in these arrays together."""
    row_bytes = 16 + sum(array.dtype.itemsize * prod(array.shape[1:]) for array in arrays)
    size = max(BATCH_BYTES // row_bytes, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
