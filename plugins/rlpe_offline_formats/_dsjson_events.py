"""Rows from the lines of a dsjson log."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
import polars as pl
from msgspec import Raw, field

from rlpe_offline import DataError
from rlpe_offline_formats._json_lines import BadLine, numbered_lines

MAX_LINE_BYTES = 16 << 20
MAX_FEATURES = 1000
MAX_DEPTH = 32
_EVENTS_AT_ONCE = 1 << 13
_REMEMBERED_BYTES = 1 << 10

_SCHEMA: dict[str, Any] = {
    "__line__": pl.Int64,
    "__fault__": pl.String,
    "action": pl.String,
    "reward": pl.Float64,
    "propensity": pl.Float64,
    "survey_weight": pl.Float64,
    "EventId": pl.String,
    "event_time": pl.String,
}


class _Event(msgspec.Struct):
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
    lines = numbered_lines(path, MAX_LINE_BYTES)
    names: set[str] = set()
    while True:
        events = []
        for row, context in islice(filter(None, (_parsed(*line) for line in lines)), _EVENTS_AT_ONCE):
            events.append((row, context))
            names.update(context)
            if len(names) > MAX_FEATURES:
                raise DataError(
                    f"Its contexts have over {MAX_FEATURES:,} features. Keep the few that matter."
                )
        if not events:
            return
        columns = [
            pl.Series(name, [context.get(name) for _, context in events], pl.String) for name in sorted(names)
        ]
        labels = zip(_SCHEMA.items(), zip(*(row for row, _ in events), strict=True), strict=True)
        yield pl.DataFrame([pl.Series(name, values, dtype) for (name, dtype), values in labels] + columns)


def _parsed(number: int, line: bytes) -> tuple[tuple[Any, ...], dict[str, str]] | None:
    """The cells of `_SCHEMA` and the context's features, or None for an event that was never shown."""
    try:
        event = _decode_event(line)
        if event.skipped:
            return None
        if event.slots or event.continuous:
            raise DataError(
                f"Line {number:,} has several slots or a continuous action. Only one discrete action "
                "a line is read: export a table with a row for each decision."
            )
        if event.cost is None:
            raise BadLine("no _label_cost")
        if not 0 <= event.pdrop < 1:
            raise BadLine("pdrop is not from 0 to under 1")
        labels = _action(event), 0.0 - event.cost, event.probability, 1 / (1 - event.pdrop)
        return (number, None, *labels, _text(event.id), _text(event.time)), _context(event)
    except BadLine as fault:
        cause = str(fault)
    except msgspec.ValidationError as fault:
        cause = f"a field of the wrong type ({fault})"
    except (msgspec.DecodeError, UnicodeDecodeError):
        cause = "not one whole JSON object"
    except RecursionError:
        cause = "JSON nested too deeply"
    return (number, cause, *[None] * (len(_SCHEMA) - 2)), {}


def _context(event: _Event) -> dict[str, str]:
    context: dict[str, str] = {}
    for key, raw in event.c.items():
        if key == "_text" or not key.startswith("_"):  # other such keys are not features
            context |= (_remembered if len(raw) < _REMEMBERED_BYTES else _features)(f"c.{key}", bytes(raw))
    return context


def _action(event: _Event) -> str:
    index = event.index if event.number is None or event.index is not None else event.number - 1
    if index is None:
        raise BadLine("no _labelIndex or _label_Action")
    if "_multi" not in event.c:
        return str(index + 1)
    offered = _decode_list(event.c["_multi"])
    if not 0 <= index < len(offered):
        raise BadLine("the chosen action is not in _multi")
    chosen = bytes(offered[index])
    return (_remembered_name if len(chosen) < _REMEMBERED_BYTES else _name)(chosen) or str(index + 1)


def _name(action: bytes) -> str:
    """An action's place in `_multi` changes from line to line, so it goes by what it says of itself."""
    features = _features("", action)
    ids = [value for key, value in features.items() if key.lower().endswith(".id")]
    if features.get("._tag") or len(ids) == 1:
        return features.get("._tag") or ids[0]
    return (
        json.dumps({key[1:]: features[key] for key in sorted(features)}, ensure_ascii=False)
        if features
        else ""
    )


def _features(prefix: str, text: bytes) -> dict[str, str]:
    return dict(_leaves(prefix, msgspec.json.decode(text), 0))


def _leaves(path: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    if depth > MAX_DEPTH:
        raise BadLine("JSON nested too deeply")
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(f"{path}.{key}", inner, depth + 1)
    elif isinstance(value, list):
        # A namespace is often a list of one object, or of several with different keys.
        keys = [key for inner in value if isinstance(inner, dict) for key in inner]
        merges = all(isinstance(inner, dict) for inner in value) and len(set(keys)) == len(keys)
        for i, inner in enumerate(value):
            yield from _leaves(path if merges else f"{path}.{i}", inner, depth + 1)
    elif value is not None:
        yield path, str(value).lower() if isinstance(value, bool) else str(value)


def _text(value: object) -> str | None:
    return None if value is None else str(value)


_remembered = lru_cache(4096)(_features)
_remembered_name = lru_cache(4096)(_name)
