"""Vowpal Wabbit's dsjson, as Azure Personalizer writes it too: one contextual-bandit decision a line.

The reward is minus `_label_cost`, and the propensity is `_label_probability`. The action is the chosen one's
`_tag`, else its `id` feature, else all its features; with no `_multi`, its number. Each feature of the shared
context is a column such as `c.FromUrl.weather`, and the state is all of them unless `--state` picks some.
As in Vowpal Wabbit, `_skipLearn` events, checkpoints and lines with only a reward are left out, and an event
with `pdrop` weighs 1 / (1 − pdrop).

Options:
    encoding: the text encoding, if it is not detected.

Limits: 16 MiB a line, 1,000 context features, nested 32 deep. Logs of several slots or continuous actions
are refused.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import polars as pl
from msgspec import Raw, field

from rlpe_offline import DataError
from rlpe_offline_formats.shared.arrays import group_by_size
from rlpe_offline_formats.shared.batches import concat_arrays
from rlpe_offline_formats.shared.cells import MAX_DEPTH
from rlpe_offline_formats.shared.choice import add_note
from rlpe_offline_formats.shared.files import ensure_utf8, read_head
from rlpe_offline_formats.shared.records import BadLine, one_array_error, read_lines

name = "dsjson"
extensions = (".dsjson", ".json", ".jsonl")
description = "Vowpal Wabbit's and Azure Personalizer's contextual-bandit logs"
MAX_LINE_BYTES = 16 << 20
_NEVER_SHOWN = "Events with _skipLearn set were never shown, and are left out."
_ONLY_A_REWARD = "Lines with a RewardValue but no decision are left out, as in Vowpal Wabbit."
MAX_FEATURES = 1000
_Texts: TypeAlias = list[str | None]


def recognises(source: str) -> bool:
    return re.search(rb'"_label_(cost|ca)"\s*:', read_head(source).replace(b"\0", b"")) is not None


def hints(source: str) -> dict[str, Any]:
    # The weight is named even where it is 1 throughout, since another file of the log may be thinned.
    return {"one_step": True, "propensity": "propensity", "survey_weight": "survey_weight"}


def scan(
    source: str, *, scratch: Path, hints: dict[str, Any] | None = None, encoding: str | None = None
) -> pl.LazyFrame:
    left_out: set[str] = set()
    events = concat_arrays(_event_tables(ensure_utf8(source, encoding, scratch), left_out), scratch)
    for note in sorted(left_out):
        add_note(hints, note)
    context = sorted(name for name in events.collect_schema() if name.startswith("c."))
    if len(context) > 1:
        return events.with_columns(state=pl.struct(pl.col(name).alias(name[2:]) for name in context))
    return events.with_columns(state=pl.col(context[0]) if context else pl.lit("all"))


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
    late_reward: Raw = field(default=Raw(), name="RewardValue")
    pdrop: float = 0.0
    c: dict[str, Raw] = field(default_factory=dict)


_decode_event = msgspec.json.Decoder(_Event, strict=False).decode
_decode_list = msgspec.json.Decoder(list[Raw]).decode


def _event_tables(path: str, left_out: set[str]) -> Iterator[pl.DataFrame]:
    """Yield tables of decisions, and add to `left_out` a note for each other kind of line."""
    features: set[str] = set()
    for lines in group_by_size((line, len(line[1])) for line in read_lines(path, MAX_LINE_BYTES)):
        try:
            table = _parse_events(lines, features, left_out)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, DataError) as error:
            cause = error if isinstance(error, DataError) else f"A context is not valid JSON ({error})."
            raise DataError(f"Lines {lines[0][0]:,} to {lines[-1][0]:,}: {cause}") from None
        yield table


def _parse_events(lines: Iterable[tuple[int, bytes]], features: set[str], left_out: set[str]) -> pl.DataFrame:
    numbers, events, chosen, faults = [], [], [], []
    for number, line in lines:
        try:
            if _is_checkpoint(number, line):
                continue
            event = _decode_event(line)
            if event.skipped or (event.late_reward and event.cost is None and not event.c):
                left_out.add(_NEVER_SHOWN if event.skipped else _ONLY_A_REWARD)
                continue
            action, fault = _chosen_action(event), None
        except (BadLine, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            event, action, fault = _Event(), None, _describe_fault(error)
        numbers.append(number)
        events.append(event)
        chosen.append(action)
        faults.append(fault)
    names = {action: _action_name(action) for action in set(chosen)}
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
    for name, values in _flatten_contexts(contexts, features).items():
        columns[f"c.{name}"] = pl.Series(values, dtype=pl.String)
    return pl.DataFrame(columns)


def _is_checkpoint(number: int, line: bytes) -> bool:
    """Personalizer writes its place in the event queue between the decisions, as an array."""
    if not line.lstrip().startswith(b"["):
        return False
    holds_decisions = b'"_label_' in line
    if number == 1 and (holds_decisions or line.strip() == b"["):
        raise one_array_error()
    return not holds_decisions and all(bytes(item).startswith(b"{") for item in _decode_list(line))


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


def _action_name(action: bytes | int | None) -> str | None:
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


def _describe_fault(error: Exception) -> str:
    if isinstance(error, BadLine):
        return str(error)
    if isinstance(error, msgspec.ValidationError):
        return f"a field of the wrong type ({error})"
    return "JSON nested too deeply" if isinstance(error, RecursionError) else "not one whole JSON object"


def _flatten_contexts(contexts: list[Any], seen: set[str]) -> dict[str, _Texts]:
    """Each feature's values under its dotted path. `seen` gathers the paths of the whole log."""
    columns: dict[str, _Texts] = {}
    for path, texts in _feature_columns((), contexts):
        name = ".".join(path)
        seen.add(name)
        _check_count(len(seen))
        if name in columns:  # {"a.b": 1} on one line, and {"a": {"b": 1}} on another
            texts = [new if old is None else old for old, new in zip(columns[name], texts, strict=True)]
        columns[name] = texts
    return columns


def _feature_columns(path: tuple[str, ...], values: list[Any]) -> Iterator[tuple[tuple[str, ...], _Texts]]:
    if len(path) > MAX_DEPTH:
        raise DataError(f"A context nests over {MAX_DEPTH} deep. Keep the few features that matter.")
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {str}:
        yield path, values
    elif kinds - {dict, list}:
        yield path, list(map(_text, values))
    if kinds & {dict, list}:
        objects = [value if type(value) is dict else _as_object(value) for value in values]
        # Other keys that start with an underscore are not features.
        keys = sorted(key for key in set().union(*objects) if key == "_text" or not key.startswith("_"))
        _check_count(len(keys))
        for key in keys:
            yield from _feature_columns((*path, key), [inner.get(key) for inner in objects])


def _as_object(value: Any) -> dict[str, Any]:
    """A namespace is often a list of one object, or of several with different keys."""
    if type(value) is not list:
        return {}
    if len(value) == 1 and type(value[0]) is dict:
        return value[0]
    if all(type(item) is dict for item in value):
        merged = {key: inner for item in value for key, inner in item.items()}
        if len(merged) == sum(map(len, value)):
            return merged
    return {str(i): item for i, item in enumerate(value)}


def _text(value: Any) -> str | None:
    if value is None or type(value) in (dict, list):
        return None
    return str(value).lower() if type(value) is bool else str(value)


def _check_count(count: int) -> None:
    if count > MAX_FEATURES:
        raise DataError(f"The contexts have over {MAX_FEATURES:,} features. Keep the few that matter.")
