"""Turns a table with an episode in each row into one with a step in each row.

An episode is a list of steps, or parallel lists of states, rewards and so on. A list may also be one step's
vector, so the roles decide which it is.
"""

from collections.abc import Sequence
from typing import Any

import polars as pl

from rlpe_offline.errors import DataError, RlpeError
from rlpe_offline.options.groups import LogOptions
from rlpe_offline.sources.roles import (
    USUAL_NAMES,
    chosen_roles,
    column_named,
    find_roles,
    folded,
    names_in,
    wanted_by,
)

_FAULT, _UNORDERED = "__fault__", "__unordered__"
_RECORDS, _STEPS, _POSITION = "__records__", "__steps__", "__position__"
_SAMPLE_ROWS = 100
_OUTCOMES = ("reward", "terminated", "truncated")
_STEP_LISTS = ("steps", "timesteps", "transitions", "events", "trajectory", "history")

RoleColumns = dict[str, list[str]]
Expansion = tuple[pl.LazyFrame, dict[str, Any]]


def expand_episodes(frame: pl.LazyFrame, options: LogOptions, holder: str | None = None) -> Expansion:
    """Return the table of steps, and the hints that go with it. Other tables come back as they are.

    `holder` names the list of steps, if that is known.
    """
    if holder is None:
        frame = _unnest_record_of_lists(frame, options)
    schema = frame.collect_schema()
    roles = _role_columns(schema.names(), options)
    if holder is None and (lists := _find_parallel_lists(frame, roles)):
        frame, lists = _align_lists(frame, lists, roles)
        return _explode(frame, lists, lists, roles)
    if not (holder := holder or _find_list_of_steps(schema, options)):
        return frame, {}
    fields, wanted = _fields(schema[holder]), wanted_by(options)
    frame = _make_room(frame, holder, list(fields))
    plain = [name for name, dtype in fields.items() if not _fields(dtype)]
    if wanted(_names_within(schema[holder]), "state") and not wanted(plain, "state"):
        # These are episodes, as a user's sessions are, and the steps lie deeper.
        return expand_episodes(_unnest(frame.explode(_RECORDS)), options)
    own = frame.collect_schema().names()
    roles = _role_columns([*fields, *own], options, last_choice=own)
    frame, hints = _explode(frame, [_RECORDS], list(fields), roles)
    return _unnest(frame), hints


def check_reward(columns: list[str], repeated: Sequence[str], options: LogOptions) -> None:
    """Refuse a reward that a store holds on every step, since it was not named when it was ingested."""
    used = _role_columns(columns, options).get("reward") if repeated else None
    if used and set(used) <= set(repeated):
        raise DataError(
            f"The column {used[0]!r} belongs to a whole episode, but is stored on each of its steps. To have "
            "it paid once, ingest the log into a new store, and name it there with --reward."
        )


def _role_columns(columns: list[str], options: LogOptions, last_choice: Sequence[str] = ()) -> RoleColumns:
    """List the columns that each role uses, also within expressions. Empty if the roles are in doubt."""

    def used_by(column: Any) -> list[str]:
        words = [column] if isinstance(column, str) and column in columns else names_in(column)
        return [name for word in words if (name := column_named(word, columns))]

    try:
        roles = find_roles(columns, options, last_choice)
        return {role: [name for column in named for name in used_by(column)] for role, named in roles.items()}
    except RlpeError:
        return {}


def _find_list_of_steps(schema: pl.Schema, options: LogOptions) -> str | None:
    """Name the list of records that holds the steps. An event's basket is such a list too, and is not it."""
    wanted, named = wanted_by(options), chosen_roles(options)
    lists = {name: inner for name, dtype in schema.items() if (inner := _names_within(dtype))}
    called_steps = [name for name in lists if _is_called_steps(name)]
    own = [name for name in schema if name not in called_steps]
    lacks_state = not wanted(own, "state")

    def supplies(name: str, role: str) -> bool:
        return role in named and wanted([*own, *lists[name]], role) > wanted(own, role)

    def filled(names: list[str]) -> int:
        return sum(bool(wanted(names, role)) for role in USUAL_NAMES if role != "episode")

    holders = [
        name
        for name, inner in lists.items()
        if wanted(inner, "state") and (lacks_state or supplies(name, "state") or filled(inner) > filled(own))
    ]
    holders = [name for name in holders if name in called_steps] or holders
    holders = holders or [
        name for name in called_steps if lacks_state or any(supplies(name, role) for role in named)
    ]
    if len(holders) > 1:
        raise DataError(
            f"The steps could be {' or '.join(map(repr, holders))}. Choose with -O steps=NAME if this is "
            "JSON, or leave out all but one."
        )
    return holders[0] if holders else None


def _fields(dtype: pl.DataType) -> dict[str, Any]:
    """The fields of a list of records, and none of any other type."""
    if isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct):
        return dict(dtype.inner.to_schema())
    return {}


def _names_within(dtype: pl.DataType) -> list[str]:
    """The fields of a list of records. One that is such a list itself stands for its own fields."""
    return [name for field, kind in _fields(dtype).items() for name in _names_within(kind) or [field]]


def _unnest_record_of_lists(frame: pl.LazyFrame, options: LogOptions) -> pl.LazyFrame:
    """Make parallel lists of `steps: {state: [...], reward: [...]}`, as Hugging Face's `Sequence` has."""
    schema, wanted = frame.collect_schema(), wanted_by(options)
    for name, dtype in schema.items():
        if _is_called_steps(name) and isinstance(dtype, pl.Struct) and not wanted(schema.names(), "state"):
            fields = [field.name for field in dtype.fields]
            if wanted([field.name for field in dtype.fields if field.dtype == pl.List], "state"):
                return _unnest(_make_room(frame, name, fields))
    return frame


def _is_called_steps(name: str) -> bool:
    return folded(name).rpartition(".")[2] in _STEP_LISTS


def _make_room(frame: pl.LazyFrame, holder: str, fields: list[str]) -> pl.LazyFrame:
    """Prepare to unnest `holder`. A column with the name of one of its fields becomes `episode.NAME`."""
    clashes = (name for name in frame.collect_schema() if folded(name) in map(folded, fields))
    return frame.rename({name: f"episode.{name}" for name in clashes} | {holder: _RECORDS})


def _unnest(frame: pl.LazyFrame) -> pl.LazyFrame:
    return frame.unnest(_RECORDS).cast({pl.Null: pl.String})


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


def _length(name: str) -> pl.Expr:
    return pl.col(name).list.len().fill_null(0).cast(pl.Int64)


def _align_lists(frame: pl.LazyFrame, lists: list[str], roles: RoleColumns) -> tuple[pl.LazyFrame, list[str]]:
    """Bring parallel lists to the length of the first, and mark the rows in which those in use do not fit."""
    schema, lengths = frame.collect_schema(), {name: _length(name) for name in lists}
    steps, states = lengths[lists[0]], roles["state"]
    if len(states) == 1 and states[0] in lists and "next_state" not in roles and "next_state" not in schema:
        sample = frame.head(_SAMPLE_ROWS).select(lengths[states[0]] - steps).collect().to_series()
        if (sample == 1).mean() > 0.5:  # type: ignore[operator]
            # The states include the one after the last step.
            frame = frame.with_columns(next_state=pl.col(states[0]).list.slice(1))
            lists = [*lists, "next_state"]
            lengths[states[0]] -= 1
    faults = [pl.col(_FAULT)] if _FAULT in schema else []
    faults += [
        pl.when(lengths[name] != steps).then(
            pl.lit(f"the lengths of the lists {name!r} and {lists[0]!r} do not fit each other")
        )
        for name in dict.fromkeys(name for names in roles.values() for name in names if name in lengths)
    ]
    fitted = pl.col(lists).fill_null([]).list.gather(pl.int_ranges(steps), null_on_oob=True)
    return frame.with_columns(fitted, pl.coalesce(faults).alias(_FAULT)), lists


def _explode(frame: pl.LazyFrame, lists: list[str], per_step: list[str], roles: RoleColumns) -> Expansion:
    """Give each step a row. `lists` are of one length, and will give the columns `per_step`."""
    own, hints = [name for name in frame.collect_schema() if name not in lists], dict[str, Any]()
    taken = set(map(folded, [*own, *per_step]))
    is_numbered = "episode" not in roles and "episode" not in taken
    if is_numbered:
        frame, hints["episode_scope"] = frame.with_row_index("episode", offset=1), "file"
    frame = (
        frame.with_columns(_length(lists[0]).alias(_STEPS))
        .filter((pl.col(_STEPS) > 0) | (pl.col(_FAULT).is_not_null() if _FAULT in own else False))
        .with_columns(pl.int_ranges(_STEPS).alias(_POSITION))
        .explode(*lists, _POSITION, empty_as_null=True)
    )
    if outcomes := _own_outcomes(own, per_step, roles):
        is_last = pl.col(_POSITION) == pl.col(_STEPS) - 1
        frame = frame.with_columns(pl.when(is_last).then(name).alias(name) for name in outcomes)
        hints["episode_columns"] = outcomes
    if repeated := [name for name in own if name not in outcomes and not name.startswith("__")]:
        hints["repeated_columns"] = repeated
    # Rows that share an id may be pieces of one episode, and each piece would count its steps from 0.
    is_whole = is_numbered or _UNORDERED in own
    if is_whole and not set(roles.get("order", ())) & set(per_step) and "step" not in taken:
        frame = frame.with_columns(step=pl.col(_POSITION).fill_null(0))
    return frame.drop(_STEPS, _POSITION), hints


def _own_outcomes(own: list[str], per_step: list[str], roles: RoleColumns) -> list[str]:
    """Name an episode's own reward and flags, which go to its last step.

    A column of another name that an expression joins to a step's, as in `price * quantity`, is not one.
    """
    usual = wanted_by(LogOptions())
    alone = {
        name for role in _OUTCOMES if set(used := roles.get(role, ())).isdisjoint(per_step) for name in used
    }
    return [name for name in own if name in alone or any(usual([name], role) for role in _OUTCOMES)]
