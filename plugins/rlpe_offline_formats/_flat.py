"""Steps from formats that lay all episodes end to end, with flags between them."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from operator import itemgetter
from typing import Self

import numpy as np
import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats._arrays import Stored, Values, check_rows, flags, row_slices, table
from rlpe_offline_formats._time_limits import ASK_FOR_LIMIT, parse_limit, refuse_pile_up

_ROWS_WORTH_THREADS = 20_000


@dataclass(frozen=True)
class Boundaries:
    """For each episode, the row after its last, and whether it ended there or was cut."""

    stops: Values
    ended: Values

    @classmethod
    def at(cls, count: int, terminated: Values, truncated: Values) -> Self:
        """From the numbers of the flagged rows. Terminated wins, and an unflagged last row was cut."""
        last_rows = np.unique(np.concatenate([terminated, truncated, [count - 1]])).astype(np.int64)
        return cls(last_rows + 1, np.isin(last_rows, terminated))

    @property
    def lengths(self) -> Values:
        return np.diff(self.stops, prepend=0)

    def limited(self, limit: int | None, flag: str) -> "Boundaries":
        """For a flag that is also set at a time limit: episodes of that length were cut."""
        if limit is None:
            refuse_pile_up(self.lengths[self.ended], flag)
        return Boundaries(self.stops, self.ended & (self.lengths != limit))

    def split(self, limit: int) -> "Boundaries":
        """For a log that does not mark its time limit: a new episode starts every `limit` steps."""
        pieces = -(-self.lengths // limit)
        whole = np.repeat(np.arange(len(pieces)), pieces)
        nth = np.arange(len(whole)) - (np.cumsum(pieces) - pieces)[whole] + 1
        stops = np.minimum((self.stops - self.lengths)[whole] + nth * limit, self.stops[whole])
        return Boundaries(stops, self.ended[whole] & (stops == self.stops[whole]))

    def columns(self, rows: slice) -> dict[str, Values]:
        """The episode, step and flags of these rows."""
        first, last = np.searchsorted(self.stops, [rows.start, rows.stop - 1], side="right")
        stops = self.stops[first : last + 1]
        starts = np.append(self.stops[first - 1] if first else 0, stops[:-1])
        counts = np.minimum(stops, rows.stop) - np.maximum(starts, rows.start)
        closed = stops[stops <= rows.stop] - 1 - rows.start
        terminated, truncated = np.zeros((2, rows.stop - rows.start), bool)
        terminated[closed] = self.ended[first : first + len(closed)]
        truncated[closed] = ~terminated[closed]
        return {
            "episode": np.repeat(np.arange(first, last + 1), counts),
            "step": np.arange(rows.start, rows.stop) - np.repeat(starts, counts),
            "terminated": terminated,
            "truncated": truncated,
        }


def flagged_rows(name: str, array: Stored, count: int) -> Values:
    check_rows(name, array.shape, count)
    found = [np.flatnonzero(flags(name, array[rows])) + rows.start for rows in row_slices(count, [array])]
    return np.concatenate([np.zeros(0, np.int64), *found])


def step_count(name: str, array: Stored) -> int:
    if not array.shape or not array.shape[0]:
        raise DataError(f"{name} is empty, so there are no steps. Check what wrote the file.")
    return array.shape[0]


def flat_tables(arrays: Mapping[str, Stored], count: int, ends: Boundaries | None) -> Iterator[pl.DataFrame]:
    """Tables of these arrays' rows, with episodes and flags if `ends` is given."""
    for name, array in arrays.items():
        check_rows(f"The {name} array", array.shape, count)
    with ThreadPoolExecutor(4) if count > _ROWS_WORTH_THREADS else nullcontext() as pool:
        each = pool.map if pool else map  # inflating lets other threads run
        for rows in row_slices(count, arrays.values()):
            columns = dict(zip(arrays, each(itemgetter(rows), arrays.values()), strict=True))
            yield table({**columns, **ends.columns(rows)} if ends else columns)


def d4rl_tables(
    arrays: Mapping[str, Stored], terminals: Stored, timeouts: Stored | None, step_limit: object
) -> Iterator[pl.DataFrame]:
    """By D4RL's convention, under which a time limit may leave no mark at all."""
    count, limit = step_count("terminals", terminals), parse_limit(step_limit)
    ended = flagged_rows("terminals", terminals, count)
    cut = ended[:0] if timeouts is None else flagged_rows("timeouts", timeouts, count)
    ends = Boundaries.at(count, ended, cut)
    if limit and timeouts is None:
        ends = ends.split(limit)
    if limit or not len(cut):
        ends = ends.limited(limit, "terminals")
    if timeouts is not None or limit is not None:
        return flat_tables(arrays, count, ends)
    if "next_state" not in arrays:
        raise DataError(
            "It has neither timeouts nor next observations, so a time limit would join the end of one "
            f"episode to the start of the next. {ASK_FOR_LIMIT.format('N')}"
        )
    # Each row is a true step, but only their chaining can show where the episodes start.
    return (steps.drop("episode", "step") for steps in flat_tables(arrays, count, ends))
