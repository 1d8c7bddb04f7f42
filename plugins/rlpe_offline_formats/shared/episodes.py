"""Turns the arrays of RL datasets into tables of steps, and tells endings from time limits.

A dataset keeps each episode's arrays apart (`Episode`), or lays them end to end with flags (`Boundaries`).
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rlpe_offline import DataError, UsageError
from rlpe_offline_formats.shared.arrays import (
    Parts,
    Stored,
    Values,
    arrays_to_frame,
    check_rows,
    group_by_size,
    row_slices,
    stack_parts,
    to_flags,
)

NO_LIMIT = 0
ASK_FOR_LIMIT = (
    "Pass --step-limit {} if the environment cut episodes there, or -O step_limit=none if it has no limit."
)


@dataclass(frozen=True)
class Episode:
    label: int | str
    observations: Parts
    actions: Parts
    rewards: Values
    terminated: Values | bool
    """For each step, or for the last."""
    first_step: int = 0
    whole: bool = True
    """False for a piece of an episode that may go on elsewhere."""
    log_propensities: Values | None = None


def episode_tables(episodes: Iterable[Episode], *, final_observation: bool) -> Iterator[pl.DataFrame]:
    """Tables of steps. With `final_observation`, T steps come with T + 1 observations."""
    sized = ((episode, _checked_size(episode, final_observation)) for episode in episodes)
    for group in group_by_size((episode, size) for episode, size in sized if len(episode.rewards)):
        yield _make_steps(group, final_observation)


def _checked_size(episode: Episode, final_observation: bool) -> int:
    if not (episode.observations and episode.actions and episode.rewards.ndim):
        raise DataError(f"Episode {episode.label} lacks observations, actions or rewards. Save it again.")
    steps, size = len(episode.rewards), 0
    if not isinstance(episode.terminated, bool):
        check_rows(f"The end flag of episode {episode.label}", episode.terminated.shape, steps)
    for parts, name, rows in (
        (episode.observations, "observation", steps + final_observation),
        (episode.actions, "action", steps),
    ):
        for part in parts.values():
            check_rows(f"The {name} of episode {episode.label}", part.shape, rows)
            size += part.nbytes
    return size + 32 * steps


def _make_steps(episodes: Sequence[Episode], final_observation: bool) -> pl.DataFrame:
    lengths = np.array([len(episode.rewards) for episode in episodes])
    stops = np.cumsum(lengths)
    number = np.repeat(np.arange(len(episodes)), lengths)
    rows = np.arange(stops[-1])
    terminated, truncated = np.zeros((2, len(rows)), bool)
    if isinstance(episodes[0].terminated, bool):
        terminated[stops - 1] = [episode.terminated for episode in episodes]
    else:
        terminated = to_flags("The end flag", np.concatenate([episode.terminated for episode in episodes]))
    truncated[stops - 1] = [episode.whole for episode in episodes]
    observations = stack_parts("observation", [episode.observations for episode in episodes])
    columns: dict[str, Values | Parts] = {
        "step": rows - (stops - lengths - [episode.first_step for episode in episodes])[number],
        "state": observations,
        "action": stack_parts("action", [episode.actions for episode in episodes]),
        "reward": stack_parts("reward", [{"": episode.rewards} for episode in episodes]),
    }
    logs = [episode.log_propensities for episode in episodes if episode.log_propensities is not None]
    if len(logs) == len(episodes) and sum(map(len, logs)) == len(rows):
        columns["log_propensity"] = stack_parts("propensity", [{"": values} for values in logs])
    if final_observation:
        for name, at in ("state", rows + number), ("next_state", rows + number + 1):
            columns[name] = {key: part.take(at, axis=0) for key, part in observations.items()}
    steps = arrays_to_frame(columns | {"terminated": terminated, "truncated": truncated & ~terminated})
    return steps.insert_column(
        0, pl.Series("episode", [episode.label for episode in episodes]).gather(number)
    )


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

    def cut_at(self, limit: int | None, flag: str) -> "Boundaries":
        """For a flag that is also set at a time limit: episodes of that length were cut."""
        if limit is None:
            refuse_pile_up(self.lengths[self.ended], flag)
        elif limit and self.lengths.max() == limit + 1:
            raise DataError(
                f"Some episodes have {limit + 1:,} rows, one more than the limit. Gymnasium's vector "
                f"environments log the reset as a step: leave out the row after each {flag!r}, or correct "
                "the limit."
            )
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


def find_flagged_rows(name: str, array: Stored, count: int) -> Values:
    check_rows(name, array.shape, count)
    found = [np.flatnonzero(to_flags(name, array[rows])) + rows.start for rows in row_slices(count, [array])]
    return np.concatenate([np.zeros(0, np.int64), *found])


def step_count(name: str, array: Stored) -> int:
    if not array.shape or not array.shape[0]:
        raise DataError(f"{name} is empty, so there are no steps. Check what wrote the file.")
    return array.shape[0]


def flat_tables(arrays: Mapping[str, Stored], count: int, ends: Boundaries | None) -> Iterator[pl.DataFrame]:
    """Tables of these arrays' rows, with episodes and flags if `ends` is given."""
    for name, array in arrays.items():
        check_rows(f"The {name} array", array.shape, count)
    for rows in row_slices(count, arrays.values()):
        columns = {name: array[rows] for name, array in arrays.items()}
        yield arrays_to_frame({**columns, **ends.columns(rows)} if ends else columns)


def d4rl_tables(
    arrays: Mapping[str, Stored], terminals: Stored, timeouts: Stored | None, step_limit: object
) -> Iterator[pl.DataFrame]:
    """By D4RL's convention, under which a time limit may leave no mark at all."""
    count, limit = step_count("terminals", terminals), parse_limit(step_limit)
    ended = find_flagged_rows("terminals", terminals, count)
    cut = ended[:0] if timeouts is None else find_flagged_rows("timeouts", timeouts, count)
    resets = np.arange(limit - 1, count, limit) if limit and timeouts is None else cut
    if stays_on(ended, resets, count, logged=timeouts is not None):
        return _tables_past_the_goal(arrays, count, ended, resets)
    ends = Boundaries.at(count, ended, cut)
    if limit and timeouts is None:
        ends = ends.split(limit)
    if limit or not len(cut):
        ends = ends.cut_at(limit, "terminals")
    if timeouts is not None or limit is not None:
        return flat_tables(arrays, count, ends)
    if "next_state" not in arrays:
        raise DataError(
            "It has neither timeouts nor next observations, so a time limit would join the end of one "
            f"episode to the start of the next. {ASK_FOR_LIMIT.format('N')}"
        )
    # Each row is a true step, but only their chaining can show where the episodes start.
    return (steps.drop("episode", "step") for steps in flat_tables(arrays, count, ends))


def stays_on(ended: Values, timeouts: Values, count: int, *, logged: bool = True) -> bool:
    """Whether the end flag only says "at the goal", while the episode runs on to its time limit.

    A reset restarts the clock, so no timeout would come right after a true ending. Where one does, the flag
    stays on if each run of it lasts until a timeout, or if most flagged rows follow another. That last sign
    counts only if the timeouts were `logged`, and not worked out from a limit.
    """
    timeouts = timeouts[timeouts < count - 1]  # the last row is often marked, wherever it falls
    if len(ended) == count or not np.isin(timeouts - 1, np.setdiff1d(ended, timeouts)).any():
        return False
    run_ends = ended[np.diff(ended, append=count + 1) > 1]
    return bool(
        np.isin(run_ends, [*timeouts, count - 1]).all() or (logged and 2 * len(run_ends) <= len(ended))
    )


def _tables_past_the_goal(
    arrays: Mapping[str, Stored], count: int, ended: Values, timeouts: Values
) -> Iterator[pl.DataFrame]:
    """Only timeouts part the episodes, and the user says with --after-terminal what the later rows are."""
    at_goal = np.zeros(count, bool)
    at_goal[ended] = True
    for steps in flat_tables(
        {**arrays, "__goal__": at_goal}, count, Boundaries.at(count, ended[:0], timeouts)
    ):
        goal = pl.col("__goal__")
        yield steps.with_columns(terminated=goal, truncated=pl.col("truncated") & ~goal).drop("__goal__")


def parse_limit(step_limit: object) -> int | None:
    """A number of steps, `NO_LIMIT`, or None where the user has not said."""
    if step_limit is None:
        return None
    text = str(step_limit).strip().lower()
    if text == "none":
        return NO_LIMIT
    if not (text.isdecimal() and len(text) < 19 and int(text) > 0):
        raise UsageError(f"-O step_limit takes a whole number from 1, or none, not {step_limit!r}.")
    return int(text)


def refuse_pile_up(lengths: Values, flag: str) -> None:
    """Stops if the lengths of the episodes that are flagged as ended betray a time limit."""
    longest = int(lengths.max(initial=0))
    at_longest, *just_below = (int(np.count_nonzero(lengths == longest - i)) for i in range(4))
    # Two short episodes often tie by chance; two long ones hardly ever do.
    if longest > 1 and at_longest >= (2 if longest >= 50 else 3) and at_longest > 2 * max(just_below):
        raise DataError(
            f"{at_longest:,} of {len(lengths):,} finished episodes stop at exactly {longest:,} steps, and "
            f"{flag!r} does not tell an ending from a time limit. {ASK_FOR_LIMIT.format(longest)}"
        )


def cut_at_limit(steps: pl.LazyFrame, limit: int | None, flag: str, step: str = "step") -> pl.LazyFrame:
    """Marks the endings at the limit as cuts. With no word on a limit, stops if there seems to be one."""
    if limit is None:
        last_steps = steps.filter("terminated").select(step).drop_nulls().collect().to_series()
        refuse_pile_up(last_steps.to_numpy() + 1, flag)
    if not limit:
        return steps
    cut = pl.col("terminated") & (pl.col(step) == limit - 1)
    return steps.with_columns(terminated=pl.col("terminated") & ~cut, truncated=pl.col("truncated") | cut)
