"""Finds the column that plays each role: the user's choice, else the format's hint, else a usual name."""

import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

from rlpe_offline.errors import DataError, UsageError, did_you_mean
from rlpe_offline.options.groups import Column, LogOptions, flag_name
from rlpe_offline.options.parsers import several

Roles: TypeAlias = dict[str, tuple[Column, ...]]

USUAL_NAMES = {
    "state": ("s", "obs", "observation", "concept:name", "activity", "event"),
    "next_state": ("s'", "s2", "next_obs", "new_obs", "next_observation"),
    "action": ("a", "act"),
    "reward": ("r", "rew"),
    "episode": (
        *("ep", "episode_id", "eps_id", "trajectory", "trajectory_id"),
        *("session_id", "case_id", "case:concept:name"),
    ),
    "order": ("step", "t", "timestep", "timestamp", "time", "time:timestamp"),
    "terminated": ("termination", "terminal", "done", "is_terminated", "is_terminal", "is_done"),
    "truncated": ("truncation", "timeout", "is_truncated"),
}
_ATTRIBUTION = {"path": "path", "conversions": "total_conversions", "nulls": "total_null"}
_WITHIN_EPISODES = ("next_state", "episode", "order")


def role_flag(role: str) -> str:
    """Returns the option that names a role's column."""
    return "--by" if role in ("segment", "group") else flag_name(role)


def folded(name: str) -> str:
    """Returns a name without what people vary freely: case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_\-\ufeff]", "", name.casefold()).replace("’", "'")


def _spellings(role: str) -> list[set[str]]:
    """Lists a role's names in ranks: a column of an earlier rank wins, and two in one rank are rivals."""
    own, others = folded(role), [folded(name) for name in USUAL_NAMES[role]]
    if role == "order":
        return [{name} for name in (own, *others)]
    plurals = {name[:-1] + "ies" if name.endswith("y") else name + "s" for name in others}
    return [{own}, {own + "s"}, {*others, *plurals}]


_RANKS = {role: _spellings(role) for role in USUAL_NAMES}
_KNOWN = {name for ranks in _RANKS.values() for rank in ranks for name in rank} | {
    folded(name) for name in (*_ATTRIBUTION.values(), "probability", "is_first", "is_last")
}


def column_named(name: Column, columns: Sequence[str]) -> str | None:
    """Finds the column that `name` means, if it is one."""
    if not isinstance(name, str):
        return None
    if name in columns and name + " " not in columns:
        return name
    matches = [column for column in columns if folded(column) == folded(name)]
    if len(matches) > 1:
        raise DataError(f"The columns {_listed(matches)} share the name {name!r}. Rename one of them.")
    # With a sign or a space between two names it may be arithmetic, as in `-cost` beside `cost`.
    return matches[0] if matches and name.count("-") <= matches[0].count("-") else None


def chosen_roles(options: LogOptions) -> Roles:
    """Returns the roles that options name. An empty name switches a role off."""
    chosen = {**options.columns.given(), **options.endings.given(), **options.layout.given()}
    roles = (
        *USUAL_NAMES,
        "weight",
        "survey_weight",
        "probability",
        "propensity",
        "target_probability",
        "duration",
        "finished",
        "path",
    )
    return {
        role: tuple(column for column in several(chosen[role]) if not isinstance(column, str) or column)
        for role in roles
        if role in chosen and not isinstance(chosen[role], bool)
    }


def names_in(column: Column) -> list[str]:
    """Lists the column names that an option's value may refer to, be it a name or an expression."""
    if not isinstance(column, str):
        return column.meta.root_names()
    return [column, *re.findall(r"[^\W\d][\w.]*", column), *re.findall(r"[^\W\d]\w*", column)]


def wanted_by(options: LogOptions) -> Callable[..., int]:
    """Makes `wanted(names, role=None)`, which counts the names that this run could use, or use for a role."""
    named = {
        role: {folded(name) for column in columns for name in names_in(column)}
        for role, columns in chosen_roles(options).items()
    }
    if options.layout.wide or "path" in named:  # these hold the states
        named["state"] = named.get("path", set()) | set(map(folded, (options.layout.wide or "").split(":")))
    usable: dict[str | None, set[str]] = {role: set().union(*ranks) for role, ranks in _RANKS.items()}
    usable.update(named.items())
    filtered = [] if options.shaping.where is None else names_in(options.shaping.where)
    usable[None] = _KNOWN.union(*named.values(), map(folded, filtered))
    return lambda names, role=None: len(usable[role].intersection(map(folded, names)) - {""})


def find_roles(columns: Sequence[str], options: LogOptions, from_folders: Sequence[str] = ()) -> Roles:
    """Gives each role its columns or expressions. Roles that no option names are guessed from `columns`.

    A column that comes `from_folders`, as `step=1000/` gives one, is guessed only if the file has none.
    """
    roles = {
        role: tuple(column_named(name, columns) or name for name in names)
        for role, names in chosen_roles(options).items()
    }
    if options.layout.wide:
        roles["wide"] = _wide_columns(options.layout.wide, columns)
    roles |= _attribution(roles, columns)
    for role in _open_roles(roles, options):
        if role == "next_state" and not _state_is_as_logged(roles, columns):
            continue
        taken = {name for names in roles.values() for name in names if isinstance(name, str)}
        free = [column for column in columns if column not in taken]
        roles[role] = _guess(role, [name for name in free if name not in from_folders]) or _guess(role, free)
        if role == "truncated" and roles.get("terminated") and not roles[role]:
            # A last row that did not end its episode was cut. Alone, is_last tells neither from the other.
            roles[role] = tuple(column for column in free if folded(column) == "islast")
    roles = {role: names for role, names in roles.items() if names}
    _check_layout(roles, columns, options)
    return roles


def guessed_roles(roles: Roles, options: LogOptions) -> frozenset[str]:
    """Returns the roles whose columns were taken only for their names."""
    return frozenset(roles.keys() & USUAL_NAMES.keys() - chosen_roles(options).keys())


def describe_guess(role: str, column: str) -> str:
    """Makes the sentence that ends a refusal which a guessed column may have caused."""
    flag = role_flag(role)
    remedy = f"name another with {flag}" + ("" if role == "state" else f", or switch it off with {flag} ''")
    return f" The column {column!r} was taken for {flag} by its name: if it is not that, {remedy}."


def has_final_rows(roles: Roles) -> bool:
    """Tells whether the flags are RLDS's, where a cut episode's last row only holds an observation."""
    is_cut_at_last = _is_named(roles, "truncated", "is_last") and _is_named(
        roles, "terminated", "is_terminal"
    )
    return is_cut_at_last and "next_state" not in roles and not _has_episodes(roles)


def start_column(roles: Roles, columns: Sequence[str]) -> str | None:
    """Finds RLDS's `is_first`, which is false on a first row that does not begin its episode."""
    return column_named("is_first", columns) if _is_named(roles, "terminated", "is_terminal") else None


def _is_named(roles: Roles, role: str, name: str) -> bool:
    return any(isinstance(column, str) and folded(column) == folded(name) for column in roles.get(role, ()))


def _guess(role: str, columns: Sequence[str]) -> tuple[str, ...]:
    for rank in _RANKS[role]:
        found = [column for column in columns if folded(column) in rank]
        if len(found) > 1:
            raise DataError(f"{_listed(found)} could each be the {role}. Pick one with {flag_name(role)}.")
        if found:
            return (found[0],)
    return ()


def _open_roles(roles: Roles, options: LogOptions) -> list[str]:
    """Lists the roles that are left to guess."""
    settled = set(roles)
    if _has_episodes(roles):
        settled |= {"state", *_WITHIN_EPISODES}
    if "probability" in roles:
        settled |= {"episode", "order"}
    if options.layout.one_step:
        settled |= {*_WITHIN_EPISODES, "terminated", "truncated"}
    return [role for role in USUAL_NAMES if role not in settled]


def _has_episodes(roles: Roles) -> bool:
    """Tells whether each row holds a whole episode."""
    return "path" in roles or "wide" in roles


def _state_is_as_logged(roles: Roles, columns: Sequence[str]) -> bool:
    """Tells whether the state is the log's own. A next-state column says nothing about one defined anew."""
    state = roles.get("state", ())
    if len(state) != 1 or not isinstance(state[0], str) or state[0] not in columns:
        return False
    usual = set().union(*_RANKS["state"])
    return folded(state[0]) in usual or not any(folded(column) in usual for column in columns)


def _attribution(roles: Roles, columns: Sequence[str]) -> Roles:
    """Finds the roles of ChannelAttribution's table, whose rows count paths that converted and did not."""
    found = {role: (name,) for role, usual in _ATTRIBUTION.items() if (name := column_named(usual, columns))}
    worth = column_named("total_conversion_value", columns)
    own_reward = any(not isinstance(name, str) or name != worth for name in roles.get("reward", ()))
    if "conversions" not in found or own_reward or roles.keys() & {"state", "wide", "weight"}:
        return {}
    return {"reward": (), **found, **roles} if "path" in found or "path" in roles else {}


def _wide_columns(span: str, columns: Sequence[str]) -> tuple[str, ...]:
    """Lists the columns from FIRST to LAST, which may run from right to left."""
    for colon in (match.start() for match in re.finditer(":", span)):
        first, last = column_named(span[:colon], columns), column_named(span[colon + 1 :], columns)
        if first and last:
            start, stop = columns.index(first), columns.index(last)
            return tuple(columns[start : stop + 1] if start <= stop else columns[stop : start + 1][::-1])
    if span.count(":") != 1:
        raise UsageError(f"--wide takes FIRST:LAST, two column names, not {span!r}.")
    raise no_column(next(n for n in span.split(":") if not column_named(n, columns)), "--wide", columns)


def _check_layout(roles: Roles, columns: Sequence[str], options: LogOptions) -> None:
    layouts = [flag_name(role) for role in ("path", "wide") if role in roles]
    layouts += ["--one-step"] * options.layout.one_step
    excluded = (*_WITHIN_EPISODES, "state") if _has_episodes(roles) else _WITHIN_EPISODES
    clashes = layouts[1:] + [flag_name(role) for role in excluded if role in roles]
    if layouts and clashes:
        raise UsageError(f"{layouts[0]} makes each row an episode, so it does not go with {clashes[0]}.")
    if "probability" in roles:
        of_logs = ("episode", "order", "weight", "survey_weight", "propensity")
        if clashes := layouts + [flag_name(role) for role in of_logs if role in roles]:
            raise UsageError(f"--probability makes the rows a model, so it does not go with {clashes[0]}.")
        if "next_state" not in roles:
            raise DataError(
                f"--probability needs each row's next state. Name it with --next-state. {_known(columns)}"
            )
    if "state" not in roles and not _has_episodes(roles):
        raise DataError(
            f"No column has a usual name for the state. Name it with --state, --path or --wide. "
            f"{_known(columns)}"
        )


def no_column(name: str, flag: str, columns: Sequence[str]) -> DataError:
    """Makes the error for a name that is none of `columns`."""
    return DataError(f"{flag}: there is no column {name!r}.{did_you_mean(name, columns)} {_known(columns)}")


def _known(columns: Sequence[str]) -> str:
    more = f" and {len(columns) - 20:,} more" if len(columns) > 20 else ""
    return f"The columns are {', '.join(repr(column[:40]) for column in columns[:20])}{more}."


def _listed(names: Sequence[str]) -> str:
    return " and ".join(map(repr, names))
