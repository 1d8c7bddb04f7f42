"""Steps from the trajectories that imitation saves: an npz file, or a Hugging Face dataset folder."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.shared.arrays import (
    Stored,
    Values,
    arrays_to_frame,
    check_rows,
    check_width,
    row_slices,
    to_flags,
)
from rlpe_offline_formats.shared.episodes import NO_LIMIT, Boundaries, step_count


def npz_tables(arrays: Mapping[str, Stored], limit: int | None) -> Iterator[pl.DataFrame]:
    """`indices` splits the steps into episodes, and `obs` has one more row for each episode."""
    count, indices = step_count("acts", arrays["acts"]), arrays["indices"]
    if (
        len(indices.shape) != 1
        or indices.shape[0] >= count
        or (indices.shape[0] and indices.dtype.kind not in "iu")
    ):
        raise DataError("`indices` must list where each episode but the first starts. Save it again.")
    stops = np.append(np.asarray(indices[:] if indices.shape[0] else [], np.int64), np.int64(count))
    check_rows("terminal", arrays["terminal"].shape, len(stops))
    ends = Boundaries(stops, to_flags("terminal", arrays["terminal"][:]))
    if (ends.lengths <= 0).any():
        raise DataError(f"`indices` must rise from 1 to under {count:,}, the number of steps. Save it again.")
    ends, observations = ends.cut_at(limit, "terminal"), arrays["obs"]
    check_rows("obs", observations.shape, count + len(stops))
    check_width("obs", observations.shape[1:])
    per_step = {
        role: arrays[name] for name, role in (("acts", "action"), ("rews", "reward")) if name in arrays
    }
    for role, array in per_step.items():
        check_rows(f"The {role} array", array.shape, count)
    held, read = observations[:0], 0
    for rows in row_slices(count, [observations, observations, *per_step.values()]):
        columns = ends.columns(rows)
        at = np.arange(rows.start, rows.stop) + columns["episode"]
        # The last row is held over because a compressed array can only be read forwards.
        held, read = np.concatenate([held[-1:], observations[read : at[-1] + 2]]), at[-1] + 2
        at -= read - len(held)
        columns |= {"state": held.take(at, axis=0), "next_state": held.take(at + 1, axis=0)}
        yield arrays_to_frame(columns | {role: array[rows] for role, array in per_step.items()})


def folder_tables(folder: Path, shards: list[str]) -> Iterator[pl.DataFrame]:
    """One row for each episode, whose arrays are nested lists."""
    from pyarrow import ipc

    episodes = 0
    for shard in shards:
        with (folder / Path(shard).name).open("rb") as file:
            for batch in ipc.open_stream(file):
                rows = pl.DataFrame(batch.drop_columns(["infos"] if "infos" in batch.schema.names else []))
                arrays = {
                    name: _flatten_lists(rows[name]) for name in ("obs", "acts", "rews") if name in rows
                }
                arrays["indices"] = rows["acts"].list.len().to_numpy().cumsum()[:-1]
                arrays["terminal"] = rows["terminal"].to_numpy()
                yield from (
                    steps.with_columns(pl.col("episode") + episodes) for steps in npz_tables(arrays, NO_LIMIT)
                )
                episodes += len(rows)


def _flatten_lists(lists: pl.Series) -> Values:
    values = lists.explode()
    rows = len(values)
    while values.dtype == pl.List:
        if values.list.len().n_unique() > 1:
            raise DataError(f"{lists.name} changes its shape from step to step. Save it again.")
        values = values.explode()
    if values.dtype.is_nested():
        raise DataError(f"{lists.name} holds records. Save it as one array of numbers.")
    return values.to_numpy().reshape(rows, -1)
