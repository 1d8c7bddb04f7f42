"""d3rlpy's HDF5 dumps, from every version.

From 1.0 on, a dump lacks each episode's final observation, so a last step has no next state. Before 1.0 it
has that observation, with each reward one row later; both are read as d3rlpy reads them.

Options:
    step_limit: the environment's time limit, or `none`; `--step-limit` sets it too. It is asked for when no
        episode is marked as cut and yet lengths pile up at their maximum.

Limits: 2,048 numbers a step, so no images; 2 GiB an episode. Links, virtual datasets, external storage and
arrays that were reserved but not written are refused.
"""

from collections.abc import Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.shared.arrays import Parts, to_flags
from rlpe_offline_formats.shared.batches import concat_arrays
from rlpe_offline_formats.shared.episodes import (
    Boundaries,
    Episode,
    cut_at_limit,
    episode_tables,
    find_flagged_rows,
    flat_tables,
    parse_limit,
    step_count,
)
from rlpe_offline_formats.shared.files import is_hdf5

if TYPE_CHECKING:
    from rlpe_offline_formats.shared.hdf5 import Group

name = "d3rlpy"
extensions = (".h5", ".hdf5")
description = "d3rlpy's dataset dumps, versions 0 to 2"


def recognises(source: str) -> bool:
    if not is_hdf5(source):
        return False
    from rlpe_offline_formats.shared.hdf5 import open_hdf5

    with open_hdf5(source) as file:
        return any(key in file for key in ("num_episodes", "episode_terminals", "discrete_action"))


def hints(source: str) -> dict[str, Any]:
    return {"episode_scope": "file"}


def scan(source: str, *, scratch: Path, step_limit: object = None) -> pl.LazyFrame:
    from rlpe_offline_formats.shared.hdf5 import open_hdf5

    limit = parse_limit(step_limit)
    with open_hdf5(source) as file:
        if "num_episodes" in file:
            steps = concat_arrays(episode_tables(_episodes(file), final_observation=False), scratch)
        else:
            steps = concat_arrays(_flat_dump(file), scratch)
            if "discrete_action" in file and "version" not in file:
                steps = _with_outcomes_from_next_row(steps)
    # d3rlpy takes timeouts as an optional argument, and without it every `done` is saved as an ending.
    marks_cuts = steps.select(pl.col("truncated").sum() > pl.col("truncated").last()).collect().item()
    return steps if marks_cuts and limit is None else cut_at_limit(steps, limit, "terminals")


def _episodes(file: "Group") -> Iterator[Episode]:
    episodes = file.array("num_episodes").read()
    if episodes.shape or episodes.dtype.kind not in "iu":
        raise DataError("num_episodes is not one whole number. Dump the dataset again.")
    for i in range(int(episodes)):
        yield Episode(
            label=i,
            observations=_parts(file, f"observations_{i}"),
            actions=_parts(file, f"actions_{i}"),
            rewards=file.array(f"rewards_{i}").read(),
            terminated=to_flags(
                f"terminated_{i}", file.array(f"terminated_{i}").read().reshape(1, -1)
            ).item(),
        )


def _parts(file: "Group", key: str) -> Parts:
    """A tuple's members are numbered after the episode."""
    members = takewhile(lambda j: f"{key}_{j}" in file, count())
    paths = {str(j): f"{key}_{j}" for j in members} or {"": key}
    return {part: file.array(path).narrow().read() for part, path in paths.items()}


def _flat_dump(file: "Group") -> Iterator[pl.DataFrame]:
    paths = {"state": "observations", "action": "actions", "reward": "rewards"}
    arrays = {column: file.array(path).narrow() for column, path in paths.items()}
    rows = step_count("rewards", arrays["reward"])
    ended = stopped = find_flagged_rows("terminals", file.array("terminals"), rows)
    if "episode_terminals" in file:
        stopped = find_flagged_rows("episode_terminals", file.array("episode_terminals"), rows)
    return flat_tables(arrays, rows, Boundaries.at(rows, ended, stopped))


def _with_outcomes_from_next_row(rows: pl.LazyFrame) -> pl.LazyFrame:
    outcomes = pl.col("reward", "terminated", "truncated").shift(-1)
    steps = rows.with_columns(outcomes, next_state=pl.col("state").shift(-1))
    return steps.filter(pl.col("step").shift(-1) > 0)
