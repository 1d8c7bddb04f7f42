"""JSON Lines: one record a line, read in batches.

Options: steps (the key of each record's array of steps, or `none`) and encoding.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
from msgspec.json import Decoder

from rlpe_offline import DataError
from rlpe_offline_formats.shared.batches import concat_cells
from rlpe_offline_formats.shared.cells import MAX_DEPTH, to_frame
from rlpe_offline_formats.shared.files import ensure_utf8, read_opening
from rlpe_offline_formats.shared.records import (
    FAULT,
    decode_leniently,
    flatten_records,
    parse_with_schema,
    to_record,
)

name = "jsonl"
extensions = (".jsonl", ".ndjson", ".json")
description = "JSON Lines: a step or an episode on each line"

LONGEST_LINE = 64 << 20
_FIRST_LINE_WITHIN = 1 << 20  # past this, the json format reads the file, to the same effect
_FIRST_BLOCK = 1 << 20
_BLOCK = 8 << 20
_RECORD_THEN_MORE = re.compile(rb'(\{\s*"|\[\s*\{)[^\r\n]*[}\]][ \t]*[\r\n]\s*[{\[]')


def recognises(source: str) -> bool:
    for size in (1 << 12, _FIRST_LINE_WITHIN):
        head = read_opening(source, size)
        if not head.startswith((b"{", b"[")) or re.search(rb"[\r\n]\s*\S", head):
            break
    if source.lower().endswith(extensions[:2]) and re.search(rb'(?m)^\{ *"', head):
        return True  # even with one line, or a broken first one
    return bool(_RECORD_THEN_MORE.match(head))


def scan(
    source: str,
    *,
    scratch: Path,
    hints: dict[str, Any] | None = None,
    steps: str | None = None,
    encoding: str | None = None,
) -> pl.LazyFrame:
    records = concat_cells(_read_batches(ensure_utf8(source, encoding, scratch)), scratch)
    if set(records.collect_schema()) == {FAULT, "__line__"}:
        cause, line = records.select(FAULT, "__line__").drop_nulls().head(1).collect().row(0)
        raise DataError(f"Line {line} is {cause}, and no line is a record. Is this JSON Lines?")
    return flatten_records(records, steps, hints)


def _read_batches(path: str) -> Iterator[pl.DataFrame]:
    first_line, schema = 1, None
    for block in _read_blocks(path):
        lines = block.count(b"\n") + (not block.endswith(b"\n"))
        batch = parse_with_schema(block, lines, schema)
        if batch is None:
            batch = _parse_lines(block, first_line)
            schema = batch.drop("__line__", FAULT, strict=False).schema
        else:
            batch = batch.with_columns(__line__=pl.int_range(first_line, first_line + lines))
        first_line += lines
        if batch.height:
            yield batch


def _read_blocks(path: str) -> Iterator[bytes]:
    with Path(path).open("rb") as file:
        block = file.read(_FIRST_BLOCK).removeprefix(BOM_UTF8)
        while block:
            rest = file.readline(LONGEST_LINE)
            if len(rest) == LONGEST_LINE:
                raise DataError(
                    f"A line is longer than {LONGEST_LINE >> 20} MB. For one array, use --format json."
                )
            yield block + rest
            block = file.read(_BLOCK)


def read_values(path: str) -> Iterator[tuple[int, Any]]:
    """Each line's number and value. A bad line gives a record of its fault."""
    first_line = 1
    for block in _read_blocks(path):
        yield from _decode_lines(block, first_line)
        first_line += block.count(b"\n")


def _decode_lines(block: bytes, first_line: int) -> Iterator[tuple[int, Any]]:
    decode = Decoder().decode
    for number, line in enumerate(block.split(b"\n"), start=first_line):
        try:
            yield number, decode(line)
        except (ValueError, RecursionError):
            if line.strip():
                yield number, _decode_or_fault(line)


def _parse_lines(block: bytes, first_line: int) -> pl.DataFrame:
    records = {number: to_record(value) for number, value in _decode_lines(block, first_line)}
    return to_frame(list(records.values())).with_columns(__line__=pl.Series(list(records), dtype=pl.Int64))


def _decode_or_fault(line: bytes) -> Any:
    try:
        return decode_leniently(line.removeprefix(BOM_UTF8))  # files joined by cat keep their BOMs
    except UnicodeDecodeError:
        return {FAULT: "not UTF-8 text (name the encoding with -O encoding=NAME)"}
    except RecursionError:
        return {FAULT: f"nested more than {MAX_DEPTH} deep"}
    except ValueError:
        return {FAULT: "not valid JSON"}
