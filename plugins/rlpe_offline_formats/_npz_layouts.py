"""Steps from arrays that users named themselves, or took from a Stable-Baselines3 replay buffer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats._arrays import Stored, Values, check_rows
from rlpe_offline_formats._flat import Boundaries, d4rl_tables, flat_tables
from rlpe_offline_formats._npz_members import Member
from rlpe_offline_formats._npz_named import StepArrays, position
from rlpe_offline_formats._time_limits import parse_limit, refuse_pile_up


def named_tables(members: Mapping[str, Member], step_limit: object, pos: object) -> Iterator[pl.DataFrame]:
    arrays = StepArrays.among(members)
    is_full = "full" in members and members["full"].read().size == 1 and bool(members["full"].read().item())
    envs = _environments(arrays, has_position=pos is not None or "pos" in members)
    arrays.check_widths(axes=2 if envs else 1)
    next_row = position(members, arrays, pos)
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


def _environments(arrays: StepArrays, has_position: bool) -> int | None:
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
        ends = ends.limited(limit, roles.get("done", "terminated"))
    starts = np.ones(steps.count, bool)
    starts[firsts] = pos is not None and not is_full
    return flat_tables({**steps.without_flags(), "__start__": starts}, steps.count, ends)
