"""Flattens nested contexts into columns of text, a column at a time, which is far quicker than by rows."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from rlpe_offline import DataError

MAX_FEATURES = 1000
MAX_DEPTH = 32
_Texts: TypeAlias = list[str | None]


def features_of(contexts: list[Any], seen: set[str]) -> dict[str, _Texts]:
    """Each feature's values under its dotted path. `seen` gathers the paths of the whole log."""
    columns: dict[str, _Texts] = {}
    for path, texts in _columns((), contexts):
        name = ".".join(path)
        seen.add(name)
        _check_count(len(seen))
        if name in columns:  # {"a.b": 1} on one line, and {"a": {"b": 1}} on another
            texts = [new if old is None else old for old, new in zip(columns[name], texts, strict=True)]
        columns[name] = texts
    return columns


def _columns(path: tuple[str, ...], values: list[Any]) -> Iterator[tuple[tuple[str, ...], _Texts]]:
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
            yield from _columns((*path, key), [inner.get(key) for inner in objects])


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
