"""A JSON document: an array of steps or episodes, a dict of arrays, or a table that pandas wrote.

Options: records (the dotted path to the array), steps (the key of each record's array of steps, or `none`)
and encoding.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
from msgspec import Raw
from msgspec.json import Decoder, decode

from rlpe_offline import DataError
from rlpe_offline_formats.shared.batches import concat_cells
from rlpe_offline_formats.shared.cells import MAX_DEPTH, to_frame, to_series, unique_names
from rlpe_offline_formats.shared.choice import Wanted, anything, choose_part
from rlpe_offline_formats.shared.files import ensure_utf8, read_opening
from rlpe_offline_formats.shared.records import (
    FAULT,
    flatten_records,
    parse_with_schema,
    to_record,
)

name = "json"
extensions = (".json",)
description = "A JSON array of steps or episodes, with nested fields"

_BATCH_BYTES = 4 << 20
_SEARCH_DEPTH = 4
_SAMPLED_RECORDS = 100
T = TypeVar("T")


def recognises(source: str) -> bool:
    return bool(re.match(rb'(\[\s*)*\{\s*["}]', read_opening(source, 1 << 12)))


def scan(
    source: str,
    *,
    scratch: Path,
    wanted: Wanted = anything,
    hints: dict[str, Any] | None = None,
    records: str | None = None,
    steps: str | None = None,
    encoding: str | None = None,
) -> pl.LazyFrame:
    frame = parse_text(
        ensure_utf8(source, encoding, scratch),
        lambda text: concat_cells(_read_batches(text, wanted, records, hints), scratch),
    )
    return flatten_records(frame, steps, hints)


def parse_text(path: str, parse: Callable[[bytes], T]) -> T:
    """Call `parse` on the file's text, and again on strict JSON if it fails."""
    text = Path(path).read_bytes().removeprefix(BOM_UTF8)
    try:
        try:
            return parse(text)
        except ValueError:
            return parse(_standardise(text))
    except RecursionError:
        raise DataError(f"Values are nested more than {MAX_DEPTH} deep. Export flatter records.") from None


def _standardise(text: bytes) -> bytes:
    """The document without Python's NaN and Infinity. If it is broken, this says where."""
    if not text.strip():
        raise DataError("The file is empty.")
    try:
        document = json.loads(text.decode(), parse_constant=lambda word: None if word == "NaN" else word)
    except UnicodeDecodeError:
        raise DataError("This is not all UTF-8 text. Name its encoding with -O encoding=NAME.") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
            raise DataError(f"The JSON is cut short at {place}. Get a fresh copy.") from None
        raise DataError(f"This is not valid JSON: {error.msg} at {place}. Correct it there.") from None
    return json.dumps(document, ensure_ascii=False).encode(errors="replace")


def _read_batches(
    text: bytes, wanted: Wanted, path: str | None, hints: dict[str, Any] | None
) -> Iterator[pl.DataFrame]:
    """The records stay text until their batch is due: as Python objects they take ten times the room."""

    values = Decoder(Raw).decode_lines(text)  # jq prints one value after another
    if not values:
        raise DataError("The file is empty.")
    records = values if len(values) > 1 else _decode_one_level(values[0])
    if isinstance(records, dict):
        is_log = path is None and _holds_arrays(records, wanted)
        arrays = {"": records} if is_log else dict(_find_arrays(records, "", wanted))
        if not arrays and path is None:
            yield _from_pandas(decode(text))
            return
        key = _choose_array(arrays, path, wanted, hints)
        # One episode to a file: the fields beside its steps belong to them.
        records = values if path is None and key == "steps" else arrays[key]
    if isinstance(records, dict):
        yield _from_arrays({key: decode(member) for key, member in records.items()}, wanted)
        return
    if not isinstance(records, list):
        raise DataError("It holds a single value. A log is an array of objects.")
    yield from _parse_records(records, size=max(1, len(records) * _BATCH_BYTES // len(text)))


def _parse_records(records: list[Any], size: int) -> Iterator[pl.DataFrame]:

    schema = None
    for start in range(0, len(records), size):
        texts = records[start : start + size]
        batch = parse_with_schema(b"\n".join(texts), len(texts), schema)
        if batch is None:
            values = list(map(to_record, decode(b"[" + b",".join(texts) + b"]")))
            if start == 0 and all(FAULT in value for value in values):
                raise DataError('The array holds no objects. A log looks like [{"state": "a"}, ...].')
            batch = to_frame(values)
            schema = batch.drop(FAULT, strict=False).schema
        yield batch


def _decode_one_level(value: Any) -> Any:
    """An array or object with its members still text; None for anything else."""

    nested = re.match(rb"\s*[\[{]", memoryview(value))
    return decode(value, type=list[Raw] | dict[str, Raw]) if nested else None


def _holds_arrays(members: dict[str, Any], wanted: Wanted) -> bool:
    """Whether an object holds many steps: it has an array of states, and one of rewards."""
    arrays = [key for key, text in members.items() if re.match(rb"\s*\[", memoryview(text))]
    return bool(wanted(arrays, "state") and wanted(arrays, "reward"))


def _find_arrays(
    members: dict[str, Any], prefix: str, wanted: Wanted, depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """The arrays of records and the dicts of arrays, by dotted path."""
    for key, text in members.items():
        value = _decode_one_level(text)
        has_records = isinstance(value, list) and value and re.match(rb"\s*(\[\s*)?\{", memoryview(value[0]))
        if has_records or (isinstance(value, dict) and _holds_arrays(value, wanted)):
            yield prefix + key, value
        elif isinstance(value, dict) and depth < _SEARCH_DEPTH:
            yield from _find_arrays(value, f"{prefix}{key}.", wanted, depth + 1)


def _choose_array(
    arrays: dict[str, Any], path: str | None, wanted: Wanted, hints: dict[str, Any] | None
) -> str:
    """An array without the state is no log, whatever else it has that a role or --where could use."""
    keys = {key: list(held) if isinstance(held, dict) else _keys_in(held) for key, held in arrays.items()}
    logs = [key for key in keys if wanted(keys[key], "state")] or keys
    return choose_part(arrays, path, "records", lambda key: wanted(keys[key]) * (key in logs), hints)


def _keys_in(records: list[Any]) -> list[str]:
    """The keys of the first records, at any depth, plain and dotted."""

    def keys(value: Any, prefix: str) -> Iterator[str]:
        if isinstance(value, list):
            yield from (key for item in value[:_SAMPLED_RECORDS] for key in keys(item, ""))
        elif isinstance(value, dict):
            for key, member in value.items():
                yield prefix + key
                yield from keys(member, f"{prefix}{key}.")

    return list(dict.fromkeys(keys([decode(record) for record in records[:_SAMPLED_RECORDS]], "")))


def _from_arrays(members: dict[str, Any], wanted: Wanted) -> pl.DataFrame:
    """A table, if each member in use is an array and all are of one length. Else the record of an episode."""
    used = [member for key, member in members.items() if wanted([key])]
    lengths = {key: len(member) for key, member in members.items() if isinstance(member, list)}
    if not all(isinstance(member, list) and len(member) == len(used[0]) for member in used):
        return to_frame([members])
    steps = len(used[0])
    return pl.DataFrame(
        {
            key: to_series(member if key in lengths else [member] * steps)
            for key, member in members.items()
            if lengths.get(key, steps) == steps
        }
    )


def _from_pandas(document: dict[str, Any]) -> pl.DataFrame:
    """An object of columns, or one in the `split` or `index` orientation. Any other is a single record."""
    members = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        names = unique_names(map(str, document["columns"]))
        if not all(isinstance(row, list) and len(row) == len(names) for row in document["data"]):
            raise DataError(f'Each row of "data" needs {len(names)} cells, one for each of "columns".')
        return to_frame([dict(zip(names, row, strict=True)) for row in document["data"]])
    if members and all(isinstance(member, list) for member in members):
        if len(set(map(len, members))) > 1:
            lengths = ", ".join(f"{key} {len(member)}" for key, member in list(document.items())[:8])
            raise DataError(
                f"Its arrays differ in length ({lengths}). A table needs one value a step in each."
            )
        return pl.DataFrame({key: to_series(member) for key, member in document.items()})
    if members and all(isinstance(member, dict) for member in members):
        if all(key.isdigit() for key in document):
            return to_frame(members)
        if all(member.keys() == members[0].keys() for member in members):
            rows = members[0].keys()
            return pl.DataFrame(
                {key: to_series([cells[row] for row in rows]) for key, cells in document.items()}
            )
    return to_frame([document])
