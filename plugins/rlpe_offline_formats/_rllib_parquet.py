"""Steps from RLlib's Parquet files, whose rows are episodes, steps or batches."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats._arrays import check_width, column
from rlpe_offline_formats._episodes import episode_tables
from rlpe_offline_formats._packed import PACKED_START, Unpacker
from rlpe_offline_formats._rllib_batches import batch_tables
from rlpe_offline_formats._rllib_columns import as_steps
from rlpe_offline_formats._rllib_episodes import episode_of
from rlpe_offline_formats._spool import spooled
from rlpe_offline_formats._time_limits import cut_at_limit

_STEPS_AT_ONCE = 1 << 14
_EPISODES_AT_ONCE = 1 << 8


def parquet_steps(files: list[Path], scratch: Path, limit: int | None, policy: str | None) -> pl.LazyFrame:
    rows = _scan(files)
    names = rows.collect_schema().names()
    if "item" in names:
        items = (item for part in _parts(rows, _EPISODES_AT_ONCE) for item in part["item"])
        steps = spooled(episode_tables(filter(None, map(episode_of, items)), final_observation=True), scratch)
        logs = pl.col("log_propensity") if "log_propensity" in steps.collect_schema() else pl.lit(None)
        steps = steps.with_columns(__start__=pl.col("step") == 0, propensity=logs.cast(pl.Float64).exp())
        steps = steps.drop("log_propensity", strict=False)
        return cut_at_limit(steps, limit, "is_terminated") if limit else steps
    if "type" in names:
        batches = (batch for part in _parts(rows, _EPISODES_AT_ONCE) for batch in part.iter_rows(named=True))
        return as_steps(spooled(batch_tables(enumerate(batches, 1), policy), scratch), limit)
    rows = rows.drop("action_dist_inputs", "infos", strict=False).with_columns(
        pl.col(name).ext.storage() for name, dtype in rows.collect_schema().items() if _is_tensor(name, dtype)
    )
    first = rows.head(1).collect()
    packed = [
        name
        for name, dtype in first.schema.items()
        if dtype == pl.String and first[name].str.starts_with(PACKED_START).any()
    ]
    if packed:
        unpacker = Unpacker()
        rows = spooled((_unpacked(part, packed, unpacker) for part in _parts(rows, _STEPS_AT_ONCE)), scratch)
    elif len(first) and isinstance(first["obs"].dtype, pl.List | pl.Array):
        check_width("obs", [len(first["obs"][0])])
    return as_steps(rows, limit)


def recorded_files(folder: Path) -> list[Path]:
    """The files of a recording, without the runs that a later one repeats.

    Unless `output_max_rows_per_file` is set, a worker never empties its buffer, so that each of its runs
    starts with all the rows of the one before.
    """
    runs = sorted(folder.glob("run-*"), key=lambda run: [int(number) for number in run.name.split("-")[1:]])
    files: list[Path] = []
    for _, of_worker in groupby(runs, key=lambda run: run.name.split("-")[1]):
        kept: list[list[Path]] = []
        for run in filter(None, (sorted(run.glob("*.parquet")) for run in reversed(list(of_worker)))):
            if not (kept and _starts_with(_scan(kept[-1]), _scan(run))):
                kept.append(run)
        files += [file for run in reversed(kept) for file in run]
    return files


def _starts_with(later: pl.LazyFrame, earlier: pl.LazyFrame) -> bool:
    key = "item" if "item" in earlier.collect_schema() else "eps_id"
    if not earlier.select(key).head(1).collect().equals(later.select(key).head(1).collect()):
        return False
    rows = earlier.collect()
    return rows.equals(later.head(len(rows)).collect())


def _scan(files: list[Path]) -> pl.LazyFrame:
    return pl.scan_parquet(files, glob=False, hive_partitioning=False)


def _parts(rows: pl.LazyFrame, size: int) -> Iterator[pl.DataFrame]:
    return (part for part in rows.collect_batches(chunk_size=size) if len(part))


def _is_tensor(name: str, dtype: pl.DataType) -> bool:
    """Ray Data wraps arrays, and anything that Arrow has no type for, in extension types."""
    if not isinstance(dtype, pl.BaseExtension) or name in ("action_dist_inputs", "infos"):
        return False
    if "pickled" in dtype.ext_name() and name in ("obs", "new_obs", "actions"):
        raise DataError(
            f"{name} holds pickles, and loading one can run code. Record it as arrays of numbers."
        )
    return True


def _unpacked(rows: pl.DataFrame, names: list[str], unpacker: Unpacker) -> pl.DataFrame:
    # An observation is packed twice, as one step's `new_obs` and the next one's `obs`.
    observations = [name for name in names if name in ("obs", "new_obs")]
    for alike in filter(None, [observations, *([name] for name in names if name not in observations)]):
        distinct = pl.concat([rows[name] for name in alike]).unique(maintain_order=True)
        values = column(alike[0], unpacker.rows(alike[0], distinct.to_list()))
        position = pl.col(alike).replace_strict(distinct, pl.int_range(len(distinct), eager=True))
        rows = rows.with_columns(values.gather(at).alias(at.name) for at in rows.select(position))
    return rows
