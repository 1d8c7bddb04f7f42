"""JSON records as a flat table: objects become dotted columns, and an array of steps becomes rows."""

import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats._cells import distinct
from rlpe_offline_formats._choice import Wanted, chosen

BOM = b"\xef\xbb\xbf"
FAULT = "__fault__"
_NUMBER, _STEP, _STEPS_LEFT = "__record__", "__step__", "__steps_left__"

_STEP_ARRAYS = re.compile(r"(.*\.)?(steps|timesteps|transitions|events|trajectory|history)", re.IGNORECASE)
# An object under one of these keys is one composite label, besides its dotted columns.
_COMPOSITES = re.compile(r"(next_|new_)?(state|obs|observation)|action", re.IGNORECASE)
_STATES = re.compile(r"state|obs|observation|activity|event", re.IGNORECASE)
_EPISODE_IDS = re.compile(r"ep|episode|trajectory|(episode|eps|trajectory|session|case)_id", re.IGNORECASE)
_OUTCOMES = re.compile(
    r"(r|rew|reward|done|terminal|terminated|termination|truncated|truncation|timeout)s?", re.IGNORECASE
)
_NOT_FINITE = {"NaN": None, "Infinity": float("inf"), "-Infinity": float("-inf")}


def opening(source: str, size: int) -> bytes:
    """A file's first bytes without a BOM or leading space; of UTF-16, those that show its structure."""
    with open(source, "rb") as file:  # noqa: PTH123 - called for each of thousands of files
        return file.read(size).lstrip(BOM + b"\xff\xfe\0 \t\r\n").replace(b"\0", b"")


def lenient(text: bytes) -> Any:
    """JSON as Python writes it, which may have NaN and Infinity."""
    import json

    return json.loads(text.decode(), parse_constant=_NOT_FINITE.__getitem__)


def as_record(value: Any) -> dict[str, Any]:
    """An object is a record already, and an array of objects is an episode."""
    if type(value) is dict:
        return value
    if type(value) is list and all(type(item) is dict for item in value):
        return {"steps": value}
    return {FAULT: "not a JSON object"}


def flattened(records: pl.LazyFrame, source: str, wanted: Wanted, steps: str | None) -> pl.LazyFrame:
    """The table of steps. `steps` is the user's word on which array holds them."""
    if not records.collect_schema():
        raise DataError("It holds no records.")
    frame = _dotted(records)
    key = None if steps == "none" else _array_of_steps(frame.collect_schema(), wanted, steps)
    return frame if key is None else _exploded(frame, key, source)


def _dotted(frame: pl.LazyFrame) -> pl.LazyFrame:
    schema = enumerate(frame.collect_schema().items())
    leaves = [leaf for i, (name, dtype) in schema for leaf in _leaves(name, pl.nth(i), dtype)]
    return _selected(frame, leaves)


def _selected(frame: pl.LazyFrame, columns: list[tuple[str, pl.Expr]]) -> pl.LazyFrame:
    names = distinct(name for name, _ in columns)
    named = (value.alias(name) for name, (_, value) in zip(names, columns, strict=True))
    return frame.select(named).cast({pl.Null: pl.String})


def _leaves(name: str, value: pl.Expr, dtype: Any) -> Iterator[tuple[str, pl.Expr]]:
    if not isinstance(dtype, pl.Struct) or _COMPOSITES.fullmatch(name):
        yield name, value
    for position, field in enumerate(dtype.fields if isinstance(dtype, pl.Struct) else ()):
        yield from _leaves(f"{name}.{field.name}", _field(value, dtype, position), field.dtype)


def _field(value: pl.Expr, dtype: Any, position: int) -> pl.Expr:
    """By position, since polars reads a name such as `*` as a pattern."""
    return value.struct.rename_fields([str(i) for i in range(len(dtype.fields))]).struct.field(str(position))


def _step_columns(dtype: Any) -> list[tuple[str, pl.Expr]]:
    """The columns that an array of objects gives once it is exploded; none for any other type."""
    if not (isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct)):
        return []
    fields = enumerate(dtype.inner.fields)
    return [
        leaf
        for i, field in fields
        for leaf in _leaves(field.name, _field(pl.col(_STEP), dtype.inner, i), field.dtype)
    ]


def _array_of_steps(schema: pl.Schema, wanted: Wanted, asked: str | None) -> str | None:
    arrays = {key: names for key in schema if (names := [name for name, _ in _step_columns(schema[key])])}
    if asked is None:
        outer = [name for name in schema if name not in arrays]
        arrays = {key: inner for key, inner in arrays.items() if _holds_steps(key, inner, outer, wanted)}
        if not arrays:
            return None
    elif not arrays:
        raise DataError(f"-O steps: {asked!r} is not an array of objects in every record.")
    return chosen(arrays, asked, "steps", lambda key: wanted(arrays[key]))


def _holds_steps(key: str, inner: list[str], outer: list[str], wanted: Wanted) -> bool:
    """An event's basket is an array of objects too. Steps are called so, or have the columns in use."""
    if any(map(_STATES.fullmatch, outer)):
        return wanted(inner) > wanted(outer) and any(map(_STATES.fullmatch, inner))
    if key == "steps" and not wanted([name for name in outer if not _EPISODE_IDS.fullmatch(name)]):
        return True
    adds_columns = wanted([*outer, *inner]) > wanted(outer)
    return wanted(inner) > wanted(outer) or (adds_columns and bool(_STEP_ARRAYS.fullmatch(key)))


def _exploded(episodes: pl.LazyFrame, key: str, source: str) -> pl.LazyFrame:
    """A row for each step, with its episode's fields. The episode's reward and flags go to its last step."""
    schema = episodes.collect_schema()
    columns = _step_columns(schema[key])
    taken = {name.casefold() for name, _ in columns}
    for position, name in enumerate(schema):
        if name.casefold() in taken and name != key:
            columns.append((f"episode.{name}", pl.nth(position)))
        elif _OUTCOMES.fullmatch(name):
            columns.append((name, pl.when(pl.col(_STEPS_LEFT) == 1).then(pl.nth(position))))
        elif name != key:
            columns.append((name, pl.nth(position)))
    if not any(_EPISODE_IDS.fullmatch(name) for name, _ in columns):
        # Positions start again in every file, so the file's checksum is part of the id.
        columns.insert(0, ("episode", pl.format(f"{_checksum(source)}:{{}}", _NUMBER)))
    steps = pl.nth(schema.names().index(key))
    length = steps.list.len().cast(pl.Int64)
    rows = (
        episodes.with_columns(pl.row_index(_NUMBER) + 1, steps.alias(_STEP))
        .with_columns(steps.list.head(0), pl.int_ranges(length, 0, -1).alias(_STEPS_LEFT))
        .filter((pl.col(_STEP).list.len() > 0) | (pl.col(FAULT).is_not_null() if FAULT in schema else False))
        .explode(_STEP, _STEPS_LEFT)
    )
    return _selected(rows, columns)


def _checksum(source: str) -> str:
    import hashlib

    with open(source, "rb") as file:  # noqa: PTH123
        return hashlib.file_digest(file, "sha1").hexdigest()[:10]
