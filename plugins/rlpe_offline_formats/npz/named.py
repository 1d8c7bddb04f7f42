"""Steps from arrays that users named themselves, or took from a Stable-Baselines3 replay buffer."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np
import polars as pl

from rlpe_offline import DataError, UsageError
from rlpe_offline_formats.npz.members import Member
from rlpe_offline_formats.shared.arrays import MAX_WIDTH, Stored, Values, check_rows, check_width, row_slices
from rlpe_offline_formats.shared.episodes import (
    Boundaries,
    d4rl_tables,
    find_flagged_rows,
    flat_tables,
    parse_limit,
    refuse_pile_up,
    stays_on,
    step_count,
)

_USUAL_NAMES = {
    "state": "state|s|obs|observation",
    "next_state": "next_state|s'|s2|next_obs|new_obs|next_observation",
    "action": "action|a|act",
    "reward": "reward|r|rew",
    "episode": "episode|ep|episode_id|eps_id|trajectory|trajectory_id|session_id|case_id",
    "terminated": "terminated|termination",
    "done": "done|terminal",  # may be set at a time limit too
    "truncated": "truncated|truncation|timeout",
}
_FINAL_STATES = ("final_obs", "final_observation", "final_observations", "terminal_observation")
_FLAGS = ("terminated", "done", "truncated")
_ROLE_OF = {
    name + plural: role
    for role, names in _USUAL_NAMES.items()
    for name in names.split("|")
    for plural in ("", "s")
}


def find_roles(members: Mapping[str, Member]) -> dict[str, str]:
    """For each role, the first array that has one of its usual names."""
    found = {_ROLE_OF.get(name.lower()): name for name in reversed(list(members))}
    return {role: found[role] for role in _USUAL_NAMES if role in found}


@dataclass(frozen=True)
class StepArrays:
    """Arrays of one length by name, and the name of each role that one of them plays."""

    named: Mapping[str, Stored]
    roles: Mapping[str, str]
    count: int

    @classmethod
    def among(cls, members: Mapping[str, Member]) -> Self:
        """Arrays of other lengths are metadata, unless their names say otherwise."""
        roles = find_roles(members)
        lengths = Counter(member.shape[0] for member in members.values() if member.shape and member.shape[0])
        if not lengths:
            raise DataError("It holds no steps. Save them as numpy.savez(file, state=..., reward=...).")
        reward = roles.get("reward")
        count = step_count(reward, members[reward]) if reward else lengths.most_common(1)[0][0]
        for name in roles.values():
            check_rows(name, members[name].shape, count)
        extras = (name for name, member in members.items() if _is_column(member, count) and name != "full")
        return cls({name: members[name] for name in [*roles.values(), *extras]}, roles, count)

    def check_widths(self, axes: int) -> None:
        for name in self.roles.values():
            remedy = f"Leave it out with -O skip={name}, and name another array with --state."
            check_width(name, self.named[name].shape[axes:], remedy)

    def flagged(self, role: str) -> Values:
        name = self.roles.get(role)
        return find_flagged_rows(name, self.named[name], self.count) if name else np.zeros(0, np.int64)

    def without_flags(self) -> dict[str, Stored]:
        replaced = [self.roles.get(role) for role in _FLAGS]
        return {name: array for name, array in self.named.items() if name not in replaced}


def _is_column(member: Member, count: int) -> bool:
    is_plain = member.dtype.kind in "biufSUM" and member.dtype.itemsize > 0
    return is_plain and member.shape[:1] == (count,) and 0 < prod(member.shape[1:]) <= MAX_WIDTH


def find_position(members: Mapping[str, Member], arrays: StepArrays, pos: object) -> int | None:
    """The row that a buffer would have written next, if that is known."""
    if pos is not None:
        if not (str(pos).isdecimal() and int(str(pos)) <= arrays.count):
            raise UsageError(f"-O pos takes a number of rows up to {arrays.count}, not {pos!r}.")
        return int(str(pos))
    if "pos" not in members or "pos" in arrays.named or prod(members["pos"].shape) != 1:
        _refuse_unwritten_rows(arrays)
        return None
    saved = members["pos"].read().item()
    if not isinstance(saved, int | float) or not 0 <= saved <= arrays.count:
        raise DataError(f"pos is {saved!r}, outside its {arrays.count:,} rows. Give the right one: -O pos=N.")
    if "full" not in members and not _blank_rows(arrays)[int(saved) :].all():
        raise DataError("It has a buffer's `pos`, and steps past it. Save the buffer's `full` too.")
    return int(saved)


def _refuse_unwritten_rows(arrays: StepArrays) -> None:
    """A zero row may be a true step, but a run longer than any other, at the very end, is padding."""
    smallest_first = sorted(arrays.named.values(), key=lambda array: prod(array.shape) * array.dtype.itemsize)
    if any(any(array[arrays.count - 1 :].tobytes()) for array in smallest_first):
        return
    runs = np.diff(np.flatnonzero(~_blank_rows(arrays)), prepend=-1, append=arrays.count) - 1
    if runs[-1] > runs[:-1].max(initial=0):
        raise DataError(
            f"Its last {runs[-1]:,} rows are all zeros, like the unused part of a buffer. Pass "
            f"-O pos={arrays.count - runs[-1]} to leave them out, or -O pos={arrays.count} if they are steps."
        )


def _blank_rows(arrays: StepArrays) -> Values:
    """Which rows are zero in every array."""
    blank = np.ones(arrays.count, bool)
    for array in arrays.named.values():
        for rows in row_slices(arrays.count, [array]):
            values = array[rows].reshape(rows.stop - rows.start, -1)
            blank[rows] &= (values == np.zeros((), array.dtype)).all(axis=1)
    return blank


def named_tables(members: Mapping[str, Member], step_limit: object, pos: object) -> Iterator[pl.DataFrame]:
    """Yield tables of steps, with the true next state wherever the final observations were saved apart.

    With same-step autoreset, Gymnasium returns the next episode's first observation from an episode's last
    step, and the episode's own last one in `final_obs`.
    """
    roles = find_roles(members)
    for steps in _read_steps(members, step_limit, pos):
        flags = [name for name in steps.columns if _ROLE_OF.get(name.lower()) in _FLAGS]
        final = next((name for name in _FINAL_STATES if name in steps.columns), None)
        if flags and final and "next_state" in roles:
            at_end = pl.when(pl.any_horizontal(pl.col(flags).cast(pl.Boolean)))
            next_state = at_end.then(final).otherwise(roles["next_state"])
            steps = steps.with_columns(next_state.alias(roles["next_state"]))
        yield steps


def _read_steps(members: Mapping[str, Member], step_limit: object, pos: object) -> Iterator[pl.DataFrame]:
    arrays = StepArrays.among(members)
    is_full = "full" in members and members["full"].read().size == 1 and bool(members["full"].read().item())
    envs = _count_environments(arrays, has_position=pos is not None or "pos" in members)
    arrays.check_widths(axes=2 if envs else 1)
    next_row = find_position(members, arrays, pos)
    if next_row == 0 and not is_full:
        raise DataError("Its buffer is empty. Save it once it holds steps.")
    if envs:
        return _buffer_tables(members, arrays, envs, next_row, is_full, parse_limit(step_limit))
    if is_full and next_row:
        rolled = {name: np.roll(members[name].read(), -next_row, axis=0) for name in arrays.named}
        arrays = replace(arrays, named={**rolled, "__start__": np.arange(arrays.count) > 0})
    elif next_row:
        heads = {name: _Head(a, (next_row, *a.shape[1:]), a.dtype) for name, a in arrays.named.items()}
        arrays = replace(arrays, named=heads, count=next_row)
    return _plain_tables(arrays, step_limit)


def _count_environments(arrays: StepArrays, has_position: bool) -> int | None:
    """`n_envs`, if the arrays are shaped as a buffer's."""
    shape = arrays.named[arrays.roles["reward"]].shape if "reward" in arrays.roles else ()
    if len(shape) != 2:
        return None
    alike = all(arrays.named[name].shape[1:2] == shape[1:] for name in arrays.roles.values())
    return shape[1] if shape[1] > 1 or (alike and has_position) else None


@dataclass(frozen=True)
class _Head:
    """An array's first rows."""

    array: Stored
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: slice) -> Values:
        return self.array[rows]


def _plain_tables(arrays: StepArrays, step_limit: object) -> Iterator[pl.DataFrame]:
    roles = arrays.roles
    flag = roles.get("terminated", roles.get("done", "done"))
    if "truncated" in roles and "episode" not in roles and not flag.lower().startswith("done"):
        at_goal = find_flagged_rows(flag, arrays.named[flag], arrays.count)
        if stays_on(at_goal, arrays.flagged("truncated"), arrays.count):
            timeouts = arrays.named[roles["truncated"]]
            return d4rl_tables(arrays.without_flags(), arrays.named[flag], timeouts, step_limit)
    if "done" not in roles or "terminated" in roles:
        return flat_tables(arrays.named, arrays.count, None)
    if roles["done"] == "terminals" and not {"episode", "truncated", "next_state"} & set(roles):
        return d4rl_tables(arrays.without_flags(), arrays.named["terminals"], None, step_limit)
    ended = arrays.flagged("done")
    if not {"truncated", "episode"} & set(roles) and parse_limit(step_limit) is None:
        refuse_pile_up(np.diff(ended, prepend=-1), roles["done"])
    terminated = np.zeros(arrays.count, bool)
    terminated[ended] = True
    if roles["done"].lower().startswith("done"):  # which means terminated or truncated
        terminated[arrays.flagged("truncated")] = False
    return flat_tables({**arrays.named, "terminated": terminated}, arrays.count, None)


def _buffer_tables(
    members: Mapping[str, Member],
    arrays: StepArrays,
    envs: int,
    pos: int | None,
    is_full: bool,
    limit: int | None,
) -> Iterator[pl.DataFrame]:
    """Arrays of shape (steps, n_envs, ...), laid out one environment after another, oldest row first."""
    roles = arrays.roles
    if pos is None and not {"next_observations", "dones", "timeouts"} <= set(members):
        raise DataError(
            f"{roles['reward']} has the shape ({arrays.count}, {envs}). If that is steps by environments, "
            f"pass -O pos={arrays.count}. Otherwise save one row a step, with an `episode` array."
        )
    if not {"done", "terminated"} & set(roles):
        raise DataError("It is shaped as a replay buffer, but nothing marks the endings. Save `dones` too.")
    for name in roles.values():
        check_rows(f"Each step of {name}", members[name].shape[1:], envs)
    rows = np.arange(arrays.count if is_full or pos is None else pos)
    if is_full and pos is not None:
        # Without next observations, row `pos` has been overwritten by the newest row's next one.
        rows = np.roll(rows, -pos)["next_state" not in roles :]
    count = envs * len(rows)
    if not count:
        raise DataError("Its buffer is empty. Save it once it holds steps.")
    named = {
        name: members[name].read().swapaxes(0, 1).take(rows, axis=1).reshape(count, *array.shape[2:])
        for name, array in arrays.named.items()
        if array.shape[1:2] == (envs,)
    }
    steps = StepArrays(named, roles, count)
    cut, firsts = steps.flagged("truncated"), np.arange(envs) * len(rows)
    ended = steps.flagged("terminated") if "terminated" in roles else np.setdiff1d(steps.flagged("done"), cut)
    ends = Boundaries.at(steps.count, ended, np.append(cut, firsts + len(rows) - 1))
    if limit or not (len(cut) or "terminated" in roles):
        ends = ends.cut_at(limit, roles.get("done", "terminated"))
    starts = np.ones(steps.count, bool)
    starts[firsts] = pos is not None and not is_full
    return flat_tables({**steps.without_flags(), "__start__": starts}, steps.count, ends)
