"""Decodes JSON records, and turns their nested objects into dotted columns."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.shared.cells import EXACT_IN_FLOAT, unique_names
from rlpe_offline_formats.shared.choice import find_part

FAULT = "__fault__"

# An object under one of these keys is one composite label, besides its dotted columns.
_COMPOSITES = re.compile(r"(next_|new_)?(state|obs|observation)s?|actions?", re.IGNORECASE)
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


def flatten_records(records: pl.LazyFrame, steps: str | None, hints: dict[str, Any] | None) -> pl.LazyFrame:
    """Turn nested objects into dotted columns. `steps` is the user's word on which array holds the steps."""
    schema = records.collect_schema()
    if not schema:
        raise DataError("It holds no records.")
    frame = records.select(_flatten((name, pl.nth(i), schema[name]) for i, name in enumerate(schema)))
    if steps is not None and hints is not None:
        arrays = [name for name, dtype in frame.collect_schema().items() if _holds_objects(dtype)]
        if steps != "none" and not arrays:
            raise DataError(f"-O steps: {steps!r} is not an array of objects in every record.")
        hints["steps"] = "" if steps == "none" else find_part(steps, arrays, "steps")
    return frame.cast({pl.Null: pl.String})


def _holds_objects(dtype: Any) -> bool:
    return isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct)


def _flatten(members: Iterable[tuple[str, pl.Expr, Any]]) -> list[pl.Expr]:
    leaves = [leaf for member in members for leaf in _leaves(*member)]
    names = unique_names(name for name, _ in leaves)
    return [value.alias(name) for name, (_, value) in zip(names, leaves, strict=True)]


def _leaves(name: str, value: pl.Expr, dtype: Any) -> Iterator[tuple[str, pl.Expr]]:
    is_label = _COMPOSITES.fullmatch(name)
    if (
        _holds_objects(dtype)
        and not is_label
        and any(inner.dtype.is_nested() for inner in dtype.inner.fields)
    ):
        yield name, value.list.eval(pl.struct(_flatten(_members(pl.element(), dtype.inner))))
    elif (
        is_label or not isinstance(dtype, pl.Struct) or all(inner.dtype == pl.List for inner in dtype.fields)
    ):
        yield name, value  # an object of arrays may be an episode's steps
    for key, member, kind in _members(value, dtype) if isinstance(dtype, pl.Struct) else ():
        yield from _leaves(f"{name}.{key}", member, kind)


def _members(value: pl.Expr, dtype: Any) -> list[tuple[str, pl.Expr, Any]]:
    """An object's members, taken by position, since polars reads a name such as `*` as a pattern."""
    numbered = value.struct.rename_fields([str(i) for i in range(len(dtype.fields))])
    return [(field.name, numbered.struct.field(str(i)), field.dtype) for i, field in enumerate(dtype.fields)]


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
