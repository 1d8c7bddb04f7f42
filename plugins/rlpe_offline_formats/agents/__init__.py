"""Traces of language-model agents. A run is an episode, and each tool call or reply is a step.

The action is the tool that was called, or `reply`. The state is the action before it and whether that failed.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
from msgspec.json import Decoder

from rlpe_offline import DataError
from rlpe_offline_formats import json, jsonl
from rlpe_offline_formats.shared.batches import concat_cells
from rlpe_offline_formats.shared.cells import to_frame
from rlpe_offline_formats.shared.files import read_opening
from rlpe_offline_formats.shared.records import FAULT, flatten_records

Record = dict[str, Any]

REPLY = "reply"
_OPENING_BYTES = 1 << 18  # a system prompt and the tools' definitions may come first
_BATCH_RUNS = 2_000


def json_opens_with(source: str, pattern: bytes) -> bool:
    """Whether this is JSON, with the pattern near its start."""
    head = read_opening(source, _OPENING_BYTES)
    return head.startswith((b"{", b"[")) and re.search(pattern, head) is not None


def read_documents(path: str) -> Iterator[Record | list[Any]]:
    """The values of a JSON or JSON Lines file. A bad line gives a record of its fault."""
    if not jsonl.recognises(path):
        yield from json.parse_text(path, Decoder().decode_lines)
        return
    for number, value in jsonl.read_values(path):
        yield {"__line__": number} | value if isinstance(value, dict) else value


def with_states(calls: Iterable[Record]) -> list[Record]:
    """Give each call, which has an `action` and `failed`, the state in which it was made."""
    state, steps = "start", []
    for call in calls:
        steps.append(call | {"state": state})
        state = f"{call['action']} failed" if call["failed"] else call["action"]
    return steps


def to_table(runs: Iterator[Record], scratch: Path, hints: dict[str, Any] | None) -> pl.LazyFrame:
    """Make a row of each run, whose `steps` the core then expands."""
    batches = map(to_frame, iter(lambda: list(islice(runs, _BATCH_RUNS)), []))
    table = concat_cells(batches, scratch)
    if "steps" not in table.collect_schema():
        raise DataError(f"It holds no whole run: {table.select(FAULT).collect().item(0, 0)}.")
    return flatten_records(table, "steps", hints)
