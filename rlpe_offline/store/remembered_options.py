"""The log options that a store keeps, and how they give way to those of a later run."""

import json
import re
from collections.abc import Mapping
from itertools import permutations
from typing import Any

import polars as pl

from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.json_data import as_plain
from rlpe_offline.options.groups import Columns, LogOptions, Resources, flag_name
from rlpe_offline.options.parsers import several
from rlpe_offline.parsing.labels import as_typed
from rlpe_offline.sources.secrets import masked
from rlpe_offline.sources.tables import is_path, read_lines

_OF_ONE_RUN = {*Resources.names(), "bad_rows", "format", "format_options"}
_SWITCHED_OFF_BY_NOTHING = {*Columns.names(), "terminated", "truncated"} - {"episode_scope"}
_SECRET = re.compile(r"passw|passphrase|pwd|secret|token|credential|api.?key", re.IGNORECASE)

_STEP_COLUMNS = ("state", "next_state", "episode", "order")
_ABOUT_THE_STATE = ("next_state", "states", "edges")
# A new value for the key makes these remembered options meaningless, or contradicts them.
_DISPLACES = {
    "state": (*_ABOUT_THE_STATE, "path", "wide"),
    "path": (*_ABOUT_THE_STATE, *_STEP_COLUMNS, "wide", "one_step"),
    "wide": (*_ABOUT_THE_STATE, *_STEP_COLUMNS, "path", "one_step"),
    "one_step": ("next_state", "episode", "order", "path", "wide"),
    "next_state": ("one_step",),
    "episode": ("one_step",),
    "bins": ("states", "edges"),
    "edges": ("states",),
    "history": ("states",),
}


def options_to_remember(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that outlast this run, as JSON. A file of states is kept as its labels."""
    options = LogOptions().updated(**given)
    values = {name: getattr(group, name) for group in options.groups().values() for name in group.names()}
    if is_path(values["states"]):
        values["states"] = read_lines(values["states"]).drop_nulls()
    return {name: _plain(values[name], name) for name in given if name not in _OF_ONE_RUN}


def _plain(value: Any, option: str) -> Any:
    def as_text(item: Any) -> str:
        if isinstance(item, pl.Expr):  # saved ones break between versions of polars, and may hold code
            raise UsageError(
                f"{option}: A store cannot remember a polars expression. Write it as SQL text, add it to the "
                "frame as a column, or pass it when you evaluate the store."
            )
        return item if isinstance(item, str) else str(as_typed([item])[0])

    return as_plain(value, as_text)


def plain_hints(hints: Mapping[str, Any]) -> dict[str, Any]:
    pairs = {name: value.items() if isinstance(value, Mapping) else value for name, value in hints.items()}
    return {name: _plain(value, name) for name, value in pairs.items()}


def drop_secrets(format_options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the format options that hold no password or token, as JSON."""

    def is_safe(key: str, value: Any) -> bool:
        return not _SECRET.search(f"{key} {value}") and masked(str(value)) == str(value)

    return plain_hints({key: value for key, value in format_options.items() if is_safe(key, value)})


def merge_options(remembered: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Lay a run's options over the remembered ones. An empty value takes a remembered one back."""
    cleared = {name for name in given.keys() - _SWITCHED_OFF_BY_NOTHING if _is_empty(given[name])}
    cleared &= remembered.keys()
    causes = (name for name in given.keys() & _DISPLACES if not _is_empty(given[name]))
    displaced = {
        name for cause in causes if not _same(cause, given, remembered) for name in _DISPLACES[cause]
    }
    for one, other in permutations(("weight", "survey_weight", "probability"), 2):
        if isinstance(given.get(one), str) and given[one] == remembered.get(other):
            displaced.add(other)
    kept = {name: value for name, value in remembered.items() if name not in displaced}
    return {name: value for name, value in {**kept, **given}.items() if name not in cleared}


def _is_empty(value: Any) -> bool:
    return all(isinstance(item, str) and not item for item in several(value))


def _same(name: str, given: Mapping[str, Any], remembered: Mapping[str, Any]) -> bool:
    def spelt(options: Mapping[str, Any]) -> str:
        value = LogOptions().updated(**{name: options.get(name)}).given().get(name)
        if name in ("terminal", "states") and not (value is None or is_path(value)):
            value = sorted(map(str, as_typed(value)))
        return json.dumps(value, default=str)

    return spelt(given) == spelt(remembered)


def refuse_conflicts(remembered: Mapping[str, Any], given: Mapping[str, Any], store: str) -> None:
    """Refuse an option that comes with new rows and would change what the old rows mean."""
    merged = merge_options(remembered, given)
    for name in (*remembered, "where"):
        if name != "on_error" and not _same(name, merged, remembered):
            held = ", ".join(map(str, several(remembered[name])))[:80] if name in remembered else None
            raise DataError(
                f"{store} has {f'{flag_name(name)} {held}' if held else f'no {flag_name(name)}'}, and its "
                "options hold for all its sources. Ingest without the option that changes this. To change it "
                "for the whole store, pass it while ingesting a file that the store already holds."
            )
