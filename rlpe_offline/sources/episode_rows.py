"""Turns a table with an episode in each row into one with a step in each row.

An episode is a list of steps, or parallel lists of states, rewards and so on. A list may also be one step's
vector, so the roles decide which it is.
"""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from rlpe_offline.errors import RlpeError
from rlpe_offline.options.groups import LogOptions
from rlpe_offline.sources.roles import column_named, find_roles, folded

_FAULT, _STEPS, _POSITION = "__fault__", "__steps__", "__position__"
_SAMPLE_ROWS = 100
_OUTCOMES = ("reward", "terminated", "truncated")

RoleColumns = dict[str, list[str]]


def expand_episodes(frame: pl.LazyFrame, options: LogOptions) -> tuple[pl.LazyFrame, dict[str, Any]]:
    """Return the table of steps, and the hints that go with it. Other tables come back as they are."""
    original, roles = frame, _role_columns(frame.collect_schema().names(), options)
    if holder := _find_list_of_steps(frame.collect_schema(), roles, options):
        frame, lists = _unnest(frame, holder)
        columns = frame.collect_schema().names()
        roles = _role_columns(columns, options, last_choice=[name for name in columns if name not in lists])
    else:
        lists = _find_parallel_lists(frame, roles)
    return _explode(frame, lists, roles) if lists and roles.get("state") else (original, {})


def _role_columns(columns: list[str], options: LogOptions, last_choice: Sequence[str] = ()) -> RoleColumns:
    """List the columns that each role uses, also within expressions. Empty if the roles are in doubt."""

    def used_by(column: Any) -> list[str]:
        if not isinstance(column, str):
            return [name for name in column.meta.root_names() if name in columns]
        words = [column] if column in columns else re.findall(r"[^\W\d]\w*", column)
        return [name for word in words if (name := column_named(word, columns))]

    try:
        roles = find_roles(columns, options, last_choice)
        return {role: [name for column in named for name in used_by(column)] for role, named in roles.items()}
    except RlpeError:
        return {}


def _find_list_of_steps(schema: pl.Schema, own: RoleColumns, options: LogOptions) -> str | None:
    """Name the one list whose records hold the state. If the row has one too, they must fill more roles."""

    def filled(roles: RoleColumns) -> int:
        return sum(map(bool, roles.values())) if roles.keys() & {"path", "wide"} or roles.get("state") else 0

    holders = [
        name
        for name, dtype in schema.items()
        if (inner := _role_columns(_field_names(dtype), options)).get("state") and filled(inner) > filled(own)
    ]
    return holders[0] if len(holders) == 1 else None


def _field_names(dtype: pl.DataType) -> list[str]:
    if isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct):
        return [field.name for field in dtype.inner.fields]
    return []


def _unnest(frame: pl.LazyFrame, holder: str) -> tuple[pl.LazyFrame, list[str]]:
    """Make a list of each field of the steps. A column of the same name becomes `episode.NAME`."""
    schema = frame.collect_schema()
    fields = _field_names(schema[holder])
    renamed = {name: f"episode.{name}" for name in schema if folded(name) in map(folded, fields)}
    lists = {name: pl.col(_STEPS).list.eval(pl.element().struct.field(name)) for name in fields}
    return frame.rename(renamed | {holder: _STEPS}).with_columns(**lists).drop(_STEPS), fields


def _find_parallel_lists(frame: pl.LazyFrame, roles: RoleColumns) -> list[str]:
    """Name the columns that hold a value for each step, the rewards first. Empty if rows are steps."""
    schema = frame.collect_schema()
    lists = [name for name, dtype in schema.items() if dtype == pl.List]
    plain = {role for role, names in roles.items() if not set(names) & set(lists)}
    rewards = [name for role in _OUTCOMES for name in roles.get(role, ()) if name in lists]
    if not rewards or "state" not in roles or plain & {"state", "action"}:
        return []
    sample = frame.head(_SAMPLE_ROWS).collect()
    lengths = sample[rewards[0]].list.len()
    # Steps with several rewards have lists too, but of one length, beside their own flags, ids or order.
    ids_repeat = bool(roles.get("episode")) and sample.select(roles["episode"]).is_duplicated().any()
    if lengths.n_unique() == 1 and (ids_repeat or plain & {"order", "terminated", "truncated"}):
        return []
    used = {name for names in roles.values() for name in names}
    alike = (name for name in lists if name in used or (sample[name].list.len() == lengths).all())
    return list(dict.fromkeys([rewards[0], *alike]))


def _explode(
    frame: pl.LazyFrame, lists: list[str], roles: RoleColumns
) -> tuple[pl.LazyFrame, dict[str, Any]]:
    """Give each step a row. The first list says how many there are."""
    schema, hints = frame.collect_schema(), dict[str, Any]()
    lengths = {name: pl.col(name).list.len().fill_null(0).cast(pl.Int64) for name in lists}
    steps, states = lengths[lists[0]], roles["state"]
    if len(states) == 1 and states[0] in lists and "next_state" not in roles and "next_state" not in schema:
        sample = frame.head(_SAMPLE_ROWS).select(lengths[states[0]] - steps).collect().to_series()
        if (sample == 1).mean() > 0.5:  # type: ignore[operator]
            # The states include the one after the last step.
            frame, lists = (
                frame.with_columns(next_state=pl.col(states[0]).list.slice(1)),
                [*lists, "next_state"],
            )
            lengths[states[0]] -= 1
    faults = [pl.col(_FAULT)] if _FAULT in schema else []
    faults += [
        pl.when(lengths[name] != steps).then(
            pl.lit(f"the lengths of the lists {name!r} and {lists[0]!r} do not fit each other")
        )
        for name in dict.fromkeys(name for names in roles.values() for name in names if name in lengths)
    ]
    frame = frame.with_columns(pl.coalesce(faults).alias(_FAULT), steps.alias(_STEPS))
    if "episode" not in roles and "episode" not in schema:
        frame, hints["episode_scope"] = frame.with_row_index("episode", offset=1), "file"
    frame = (
        frame.filter((pl.col(_STEPS) > 0) | pl.col(_FAULT).is_not_null())
        .with_columns(pl.int_ranges(pl.col(_STEPS).clip(1)).alias(_POSITION))
        .with_columns(pl.col(lists).fill_null([]).list.gather(pl.col(_POSITION), null_on_oob=True))
        .explode(*lists, _POSITION)
    )
    # An episode's own reward and flags go to its last step.
    if own := [name for role in _OUTCOMES for name in roles.get(role, ()) if name not in lists]:
        is_last = pl.col(_POSITION) == pl.col(_STEPS) - 1
        frame = frame.with_columns(pl.when(is_last).then(name).alias(name) for name in dict.fromkeys(own))
        hints["episode_columns"] = own
    if not set(roles.get("order", ())) & set(lists) and "step" not in map(folded, schema):
        frame = frame.with_columns(step=_POSITION)
    return frame.drop(_STEPS, _POSITION), hints
