"""Decodes JSON records, and flattens them: objects become dotted columns, and an array of steps rows."""

import codecs
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.shared.cells import EXACT_IN_FLOAT, unique_names
from rlpe_offline_formats.shared.choice import Wanted, choose_part

FAULT = "__fault__"
_NUMBER, _STEP, _STEPS_LEFT = "__record__", "__step__", "__steps_left__"

_STEP_ARRAYS = re.compile(r"(.*\.)?(steps|timesteps|transitions|events|trajectory|history)", re.IGNORECASE)
# An object under one of these keys is one composite label, besides its dotted columns.
_COMPOSITES = re.compile(r"(next_|new_)?(state|obs|observation)|action", re.IGNORECASE)
_STATES = re.compile(r"state|obs|observation|activity|event", re.IGNORECASE)
_EPISODE_IDS = re.compile(r"ep|episode|trajectory|(episode|eps|trajectory|session|case)_id", re.IGNORECASE)
_OUTCOMES = re.compile(
    r"(r|rew|reward|(is_?)?(done|terminal|terminated|truncated)|termination|truncation|timeout)s?",
    re.IGNORECASE,
)
_NOT_FINITE = {"NaN": None, "Infinity": float("inf"), "-Infinity": float("-inf")}


def decode_leniently(text: bytes) -> Any:
    """JSON as Python writes it, which may have NaN and Infinity."""

    return json.loads(text.decode(), parse_constant=_NOT_FINITE.__getitem__)


def to_record(value: Any) -> dict[str, Any]:
    """An object is a record already, and an array of objects is an episode."""
    if type(value) is dict:
        return value
    if type(value) is list and all(type(item) is dict for item in value):
        return {"steps": value}
    return {FAULT: "not a JSON object"}


def flatten_records(
    records: pl.LazyFrame, source: str, wanted: Wanted, steps: str | None, hints: dict[str, Any]
) -> pl.LazyFrame:
    """The table of steps. `steps` is the user's word on which array holds them."""
    if not records.collect_schema():
        raise DataError("It holds no records.")
    frame = _dotted(records)
    key = None if steps == "none" else _array_of_steps(frame.collect_schema(), wanted, steps)
    return frame if key is None else _exploded(frame, key, source, hints)


def _dotted(frame: pl.LazyFrame) -> pl.LazyFrame:
    schema = enumerate(frame.collect_schema().items())
    leaves = [leaf for i, (name, dtype) in schema for leaf in _leaves(name, pl.nth(i), dtype)]
    return _selected(frame, leaves)


def _selected(frame: pl.LazyFrame, columns: list[tuple[str, pl.Expr]]) -> pl.LazyFrame:
    names = unique_names(name for name, _ in columns)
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
    return choose_part(arrays, asked, "steps", lambda key: wanted(arrays[key]))


def _holds_steps(key: str, inner: list[str], outer: list[str], wanted: Wanted) -> bool:
    """An event's basket is an array of objects too. Steps are called so, or have the columns in use."""
    if any(map(_STATES.fullmatch, outer)):
        return wanted(inner) > wanted(outer) and any(map(_STATES.fullmatch, inner))
    if key == "steps" and not wanted([name for name in outer if not _EPISODE_IDS.fullmatch(name)]):
        return True
    adds_columns = wanted([*outer, *inner]) > wanted(outer)
    return wanted(inner) > wanted(outer) or (adds_columns and bool(_STEP_ARRAYS.fullmatch(key)))


def _exploded(episodes: pl.LazyFrame, key: str, source: str, hints: dict[str, Any]) -> pl.LazyFrame:
    """A row for each step, with its episode's fields. The episode's reward and flags go to its last step."""
    schema = episodes.collect_schema()
    columns = _step_columns(schema[key])
    taken = {name.casefold() for name, _ in columns}
    for position, name in enumerate(schema):
        if name.casefold() in taken and name != key:
            columns.append((f"episode.{name}", pl.nth(position)))
        elif _OUTCOMES.fullmatch(name):
            columns.append((name, pl.when(pl.col(_STEPS_LEFT) == 1).then(pl.nth(position))))
            hints.setdefault("episode_columns", []).append(name)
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

    with Path(source).open("rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()[:10]


def parse_with_schema(objects: bytes, count: int, schema: pl.Schema | None) -> pl.DataFrame | None:
    """`count` JSON objects; None if there is a new key, another type, bad text or a number at risk."""
    if not schema:
        return None
    import pyarrow as pa
    from pyarrow import json

    strict = json.ParseOptions(
        explicit_schema=pl.DataFrame(schema=schema).to_arrow().schema,
        unexpected_field_behavior="error",
        newlines_in_values=objects.count(b"\n") > count,
    )
    try:
        arrow = json.read_json(pa.BufferReader(objects), parse_options=strict)
        arrow.validate(full=True)
    except pa.ArrowException:
        return None
    batch = pl.DataFrame(arrow)
    return batch if batch.height == count and not any(map(_may_be_rounded, batch)) else None


def _may_be_rounded(series: pl.Series) -> bool:
    if isinstance(series.dtype, pl.Struct):
        return any(map(_may_be_rounded, series.struct.unnest()))
    if isinstance(series.dtype, pl.List):
        return _may_be_rounded(series.explode())
    return series.dtype.is_float() and (series.abs() >= EXACT_IN_FLOAT).any()


class BadLine(Exception):
    """One line is at fault, and `--on-error skip` may go on past it."""


def numbered_lines(path: str, limit: int) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank."""
    with Path(path).open("rb", buffering=1 << 20) as file:
        file.seek(3 if file.read(3) == codecs.BOM_UTF8 else 0)
        for number, line in enumerate(iter(lambda: file.readline(limit + 1), b""), 1):
            if len(line) > limit:
                raise DataError(f"Line {number:,} is over {limit >> 20} MiB. Save one JSON object a line.")
            if number == 1 and line.lstrip().startswith(b"["):
                raise DataError("It is one JSON array. Save one object a line, as jq -c '.[]' does.")
            if not line.isspace():
                yield number, line


def decode_line(line: bytes, decoder: msgspec.json.Decoder[Any] | None) -> Any:
    """Without a decoder, or where it fails, Python's own, which takes the NaN and Infinity that it writes."""
    try:
        try:
            return decoder.decode(line) if decoder else json.loads(line)
        except msgspec.DecodeError:
            return json.loads(line)
    except ValueError:
        raise BadLine("not one whole JSON object") from None
    except RecursionError:
        raise BadLine("JSON nested too deeply") from None
