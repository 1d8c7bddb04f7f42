"""Decodes JSON records, and flattens them: objects become dotted columns, and an array of steps rows."""

import codecs
import hashlib
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.shared.cells import EXACT_IN_FLOAT, unique_names
from rlpe_offline_formats.shared.choice import EPISODE_IDS, Wanted, choose_part

FAULT = "__fault__"
_NUMBER, _STEP, _STEPS_LEFT = "__record__", "__step__", "__steps_left__"

_STEP_ARRAYS = re.compile(r"(.*\.)?(steps|timesteps|transitions|events|trajectory|history)", re.IGNORECASE)
# An object under one of these keys is one composite label, besides its dotted columns.
_COMPOSITES = re.compile(r"(next_|new_)?(state|obs|observation)s?|actions?", re.IGNORECASE)
_STATES = re.compile(r"state|obs|observation|activity|event", re.IGNORECASE)
_OUTCOMES = re.compile(
    r"(r|rew|reward|(is_?)?(done|terminal|terminated|truncated)|termination|truncation|timeout)s?",
    re.IGNORECASE,
)
_OBSERVATIONS = re.compile(r"(s|state|obs|observation)s?", re.IGNORECASE)
_REWARDS = re.compile(r"(r|rew|reward)s?", re.IGNORECASE)
_ACTIONS = re.compile(r"(a|act|action)s?", re.IGNORECASE)
_NOT_FINITE = {"NaN": None, "Infinity": float("inf"), "-Infinity": float("-inf")}


def decode_leniently(text: bytes) -> Any:
    """Decode JSON as Python writes it, which may have NaN and Infinity."""
    return json.loads(text.decode(), parse_constant=_NOT_FINITE.__getitem__)


def to_record(value: Any) -> dict[str, Any]:
    """An object is a record already, and an array of objects is an episode."""
    if type(value) is dict:
        return value
    if type(value) is list and all(type(item) is dict for item in value):
        return {"steps": value}
    return {FAULT: "not a JSON object"}


def is_dict_of_arrays(arrays: Collection[str]) -> bool:
    """Whether a record with these arrays holds many steps: one is of states, and one of rewards."""
    return any(map(_OBSERVATIONS.fullmatch, arrays)) and any(map(_REWARDS.fullmatch, arrays))


def flatten_records(
    records: pl.LazyFrame, source: str, wanted: Wanted, steps: str | None, hints: dict[str, Any]
) -> pl.LazyFrame:
    """Make the table of steps. `steps` is the user's word on which array holds them."""
    if not records.collect_schema():
        raise DataError("It holds no records.")
    frame = _unnest_objects(records)
    if steps == "none":
        return frame
    schema = frame.collect_schema()
    arrays = [name for name, dtype in schema.items() if dtype == pl.List]
    if steps is None and is_dict_of_arrays(arrays):
        return _explode_arrays(frame, arrays, source, hints)
    key = _array_of_steps(schema, wanted, steps)
    if key is None:
        return frame
    return _explode(frame, {_STEP: _column(key)}, _step_columns(schema[key]), [key], source, hints)


def _column(name: str) -> pl.Expr:
    return pl.selectors.by_name(name).as_expr()


def _unnest_objects(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Turn nested objects into dotted columns."""
    schema = enumerate(frame.collect_schema().items())
    leaves = [leaf for i, (name, dtype) in schema for leaf in _leaves(name, pl.nth(i), dtype)]
    return _select_columns(frame, leaves)


def _select_columns(frame: pl.LazyFrame, columns: list[tuple[str, pl.Expr]]) -> pl.LazyFrame:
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
    if key == "steps" and not wanted([name for name in outer if not EPISODE_IDS.fullmatch(name)]):
        return True
    adds_columns = wanted([*outer, *inner]) > wanted(outer)
    return wanted(inner) > wanted(outer) or (adds_columns and bool(_STEP_ARRAYS.fullmatch(key)))


def _explode_arrays(
    episodes: pl.LazyFrame, arrays: list[str], source: str, hints: dict[str, Any]
) -> pl.LazyFrame:
    """Each array that is as long as the rewards becomes a column. One more state is the final one."""
    state, reward = (next(filter(names.fullmatch, arrays)) for names in (_OBSERVATIONS, _REWARDS))
    length = _column(reward).list.len().cast(pl.Int64)
    if episodes.select((length.is_null() & _column(state).is_not_null()).any()).collect().item():
        raise DataError(f"A record has {state} but no {reward}. Give every episode both.")
    surplus = episodes.select(
        (_column(name).list.len() - length).drop_nulls().unique().implode() for name in arrays
    )
    per_step = {}
    for name, extra in surplus.collect().row(0, named=True).items():
        if extra == [0]:
            per_step[name] = _column(name)
        elif name == state and extra == [1]:
            per_step[name] = _column(name).list.head(length)
            per_step["next_state"] = _column(name).list.slice(1)
        elif any(names.fullmatch(name) for names in (_OBSERVATIONS, _ACTIONS, _OUTCOMES, EPISODE_IDS)):
            raise DataError(
                f"Its arrays differ in length ({name} and {reward}). Each needs one value a step, and the "
                "states may have one more at the end of every episode."
            )
    nulls = pl.lit(None).repeat_by(length)
    lists = {f"{_STEP}{number}": values.fill_null(nulls) for number, values in enumerate(per_step.values())}
    types = episodes.select(**lists).collect_schema()
    columns = [
        leaf
        for name, key in zip(per_step, lists, strict=True)
        for leaf in _leaves(name, pl.col(key), types[key].inner)  # type: ignore[attr-defined]
    ]
    # One record may hold many episodes end to end, unless it has a final state.
    has_final_state = "next_state" in per_step.keys() - arrays
    is_flat = not has_final_state and episodes.select(pl.len()).collect().item() == 1
    return _explode(episodes, lists, columns, arrays, None if is_flat else source, hints)


def _explode(
    episodes: pl.LazyFrame,
    lists: dict[str, pl.Expr],
    columns: list[tuple[str, pl.Expr]],
    used: list[str],
    source: str | None,
    hints: dict[str, Any],
) -> pl.LazyFrame:
    """Make a row for each step, with its episode's fields. An episode's reward and flags go to its last.

    `columns` are made from the items of `lists`, which replace the fields in `used`. Records without an id
    are numbered within `source`, if it is given.
    """
    schema = episodes.collect_schema()
    taken = {name.casefold() for name, _ in columns}
    for name in (name for name in schema if name not in used):
        if name.casefold() in taken:
            columns.append((f"episode.{name}", _column(name)))
        elif _OUTCOMES.fullmatch(name):
            columns.append((name, pl.when(pl.col(_STEPS_LEFT) == 1).then(_column(name))))
            hints.setdefault("episode_columns", []).append(name)
        else:
            columns.append((name, _column(name)))
    if source and not any(EPISODE_IDS.fullmatch(name) for name, _ in columns):
        # Positions start again in every file, so the file's checksum is part of the id.
        columns.insert(0, ("episode", pl.format(f"{_checksum(source)}:{{}}", _NUMBER)))
    length = pl.col(next(iter(lists))).list.len().cast(pl.Int64)
    rows = (
        episodes.with_columns(pl.row_index(_NUMBER) + 1, **lists)
        .drop(pl.selectors.by_name(used))
        .with_columns(pl.int_ranges(length, 0, -1).alias(_STEPS_LEFT))
        .filter((length > 0) | (pl.col(FAULT).is_not_null() if FAULT in schema else False))
        .explode(*lists, _STEPS_LEFT)
    )
    return _select_columns(rows, columns)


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


def one_array_error() -> DataError:
    return DataError("It is one JSON array. Save one object a line, as jq -c '.[]' does.")


def read_lines(path: str, limit: int) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank."""
    with Path(path).open("rb", buffering=1 << 20) as file:
        file.seek(3 if file.read(3) == codecs.BOM_UTF8 else 0)
        for number, line in enumerate(iter(lambda: file.readline(limit + 1), b""), 1):
            if len(line) > limit:
                raise DataError(f"Line {number:,} is over {limit >> 20} MiB. Save one JSON object a line.")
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
