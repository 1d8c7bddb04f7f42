"""Steps from formats that keep each episode's arrays apart."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats._arrays import Parts, Values, check_rows, flags, in_groups, stacked, table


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
    for group in in_groups((episode, size) for episode, size in sized if len(episode.rewards)):
        yield _steps(group, final_observation)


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


def _steps(episodes: Sequence[Episode], final_observation: bool) -> pl.DataFrame:
    lengths = np.array([len(episode.rewards) for episode in episodes])
    stops = np.cumsum(lengths)
    number = np.repeat(np.arange(len(episodes)), lengths)
    rows = np.arange(stops[-1])
    terminated, truncated = np.zeros((2, len(rows)), bool)
    if isinstance(episodes[0].terminated, bool):
        terminated[stops - 1] = [episode.terminated for episode in episodes]
    else:
        terminated = flags("The end flag", np.concatenate([episode.terminated for episode in episodes]))
    truncated[stops - 1] = [episode.whole for episode in episodes]
    observations = stacked("observation", [episode.observations for episode in episodes])
    columns: dict[str, Values | Parts] = {
        "step": rows - (stops - lengths - [episode.first_step for episode in episodes])[number],
        "state": observations,
        "action": stacked("action", [episode.actions for episode in episodes]),
        "reward": stacked("reward", [{"": episode.rewards} for episode in episodes]),
    }
    logs = [episode.log_propensities for episode in episodes if episode.log_propensities is not None]
    if len(logs) == len(episodes) and sum(map(len, logs)) == len(rows):
        columns["log_propensity"] = stacked("propensity", [{"": values} for values in logs])
    if final_observation:
        for name, at in ("state", rows + number), ("next_state", rows + number + 1):
            columns[name] = {key: part.take(at, axis=0) for key, part in observations.items()}
    steps = table(columns | {"terminated": terminated, "truncated": truncated & ~terminated})
    return steps.insert_column(
        0, pl.Series("episode", [episode.label for episode in episodes]).gather(number)
    )
