"""Which arrays of an npz file hold steps, what their names say, and how many of their rows were written."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from rlpe_offline import DataError, UsageError
from rlpe_offline_formats._arrays import MAX_WIDTH, Stored, Values, check_rows, check_width, row_slices
from rlpe_offline_formats._flat import flagged_rows, step_count
from rlpe_offline_formats._npz_members import Member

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
_ROLE_OF = {
    name + plural: role
    for role, names in _USUAL_NAMES.items()
    for name in names.split("|")
    for plural in ("", "s")
}


def roles_of(members: Mapping[str, Member]) -> dict[str, str]:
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
        roles = roles_of(members)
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
        return flagged_rows(name, self.named[name], self.count) if name else np.zeros(0, np.int64)

    def without_flags(self) -> dict[str, Stored]:
        replaced = [self.roles.get(role) for role in ("terminated", "done", "truncated")]
        return {name: array for name, array in self.named.items() if name not in replaced}


def _is_column(member: Member, count: int) -> bool:
    is_plain = member.dtype.kind in "biufSUM" and member.dtype.itemsize > 0
    return is_plain and member.shape[:1] == (count,) and 0 < prod(member.shape[1:]) <= MAX_WIDTH


def position(members: Mapping[str, Member], arrays: StepArrays, pos: object) -> int | None:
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
