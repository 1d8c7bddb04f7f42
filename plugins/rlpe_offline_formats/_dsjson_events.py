"""Rows from the lines of a dsjson log."""

import gc
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec
import polars as pl
from msgspec import Raw, field

from rlpe_offline import DataError
from rlpe_offline_formats._arrays import in_groups
from rlpe_offline_formats._dsjson_features import features_of
from rlpe_offline_formats._json_lines import BadLine, numbered_lines

MAX_LINE_BYTES = 16 << 20


class _Event(msgspec.Struct, gc=False):
    """The context stays unparsed, since most of a line describes actions that were not chosen."""

    cost: float | None = field(default=None, name="_label_cost")
    probability: float | None = field(default=None, name="_label_probability")
    number: int | None = field(default=None, name="_label_Action")
    index: int | None = field(default=None, name="_labelIndex")
    skipped: bool = field(default=False, name="_skipLearn")
    slots: Raw = field(default=Raw(), name="_outcomes")
    continuous: Raw = field(default=Raw(), name="_label_ca")
    id: str | int | None = field(default=None, name="EventId")
    time: str | float | None = field(default=None, name="Timestamp")
    pdrop: float = 0.0
    c: dict[str, Raw] = field(default_factory=dict)


_decode_event = msgspec.json.Decoder(_Event, strict=False).decode
_decode_list = msgspec.json.Decoder(list[Raw]).decode


def event_tables(path: str) -> Iterator[pl.DataFrame]:
    features: set[str] = set()
    for lines in in_groups((line, len(line[1])) for line in numbered_lines(path, MAX_LINE_BYTES)):
        try:
            with _collector_paused():
                table = _table(lines, features)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, DataError) as error:
            cause = error if isinstance(error, DataError) else f"A context is not valid JSON ({error})."
            raise DataError(f"Lines {lines[0][0]:,} to {lines[-1][0]:,}: {cause}") from None
        yield table


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Decoded JSON has no cycles, and searching it for them takes a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _table(lines: Iterable[tuple[int, bytes]], features: set[str]) -> pl.DataFrame:
    numbers, events, chosen, faults = [], [], [], []
    for number, line in lines:
        try:
            event = _decode_event(line)
            if event.skipped:
                continue
            action, fault = _chosen_action(event), None
        except (BadLine, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            event, action, fault = _Event(), None, _cause(error)
        numbers.append(number)
        events.append(event)
        chosen.append(action)
        faults.append(fault)
    names = {action: _name(action) for action in set(chosen)}
    contexts = msgspec.json.decode(msgspec.json.encode([event.c for event in events]))
    columns = {
        "action": pl.Series([names[action] for action in chosen], dtype=pl.String),
        "reward": 0.0 - pl.Series([event.cost for event in events], dtype=pl.Float64),
        "propensity": pl.Series([event.probability for event in events], dtype=pl.Float64),
        "survey_weight": pl.Series([1 / (1 - event.pdrop) for event in events], dtype=pl.Float64),
        "EventId": pl.Series([event.id for event in events], dtype=pl.String, strict=False),
        "event_time": pl.Series([event.time for event in events], dtype=pl.String, strict=False),
        "__line__": pl.Series(numbers, dtype=pl.Int64),
        "__fault__": pl.Series(faults, dtype=pl.String),
    }
    for name, values in features_of(contexts, features).items():
        columns[f"c.{name}"] = pl.Series(values, dtype=pl.String)
    return pl.DataFrame(columns)


def _chosen_action(event: _Event) -> bytes | int:
    """Its JSON, or its number where the line describes no actions. Takes `_multi` out of the context."""
    if event.cost is None:
        if event.slots or event.continuous:
            raise DataError(
                "An event has several slots or a continuous action. Only one discrete action a line is read: "
                "export a table with a row for each decision."
            )
        raise BadLine("no _label_cost")
    if not 0 <= event.pdrop < 1:
        raise BadLine("pdrop is not from 0 to under 1")
    index = event.index if event.number is None or event.index is not None else event.number - 1
    if index is None:
        raise BadLine("no _labelIndex or _label_Action")
    if "_multi" not in event.c:
        return index + 1
    offered = _decode_list(event.c.pop("_multi"))
    if not 0 <= index < len(offered):
        raise BadLine("the chosen action is not in _multi")
    action = bytes(offered[index])
    return index + 1 if action == b"{}" else action


def _name(action: bytes | int | None) -> str | None:
    """An action's place in `_multi` changes from line to line, so it goes by what it says of itself."""
    if not isinstance(action, bytes):
        return None if action is None else str(action)
    described = msgspec.json.decode(action)
    if isinstance(described, dict):
        if described.get("_tag"):
            return str(described["_tag"])
        spaces = [
            s for v in described.values() for s in (v if isinstance(v, list) else [v]) if isinstance(s, dict)
        ]
        ids = [space[key] for space in (described, *spaces) for key in ("id", "Id", "ID") if key in space]
        if len(ids) == 1:
            return str(ids[0])
    return json.dumps(described, ensure_ascii=False, sort_keys=True)


def _cause(error: Exception) -> str:
    if isinstance(error, BadLine):
        return str(error)
    if isinstance(error, msgspec.ValidationError):
        return f"a field of the wrong type ({error})"
    return "JSON nested too deeply" if isinstance(error, RecursionError) else "not one whole JSON object"
