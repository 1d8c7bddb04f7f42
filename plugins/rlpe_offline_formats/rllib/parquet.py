"""Steps from RLlib's Parquet files, whose rows are episodes, steps or batches."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.rllib.batches import MAX_DEPTH, batch_tables, rename_to_steps, to_parts
from rlpe_offline_formats.rllib.packed import PACKED_START, Unpacker, numeric_type
from rlpe_offline_formats.shared.arrays import Values, array_to_series, check_width, shape_error
from rlpe_offline_formats.shared.batches import concat_arrays
from rlpe_offline_formats.shared.episodes import Episode, cut_at_limit, episode_tables

_STEPS_AT_ONCE = 1 << 14
_EPISODES_AT_ONCE = 1 << 8


def parquet_steps(files: list[Path], scratch: Path, limit: int | None, policy: str | None) -> pl.LazyFrame:
    rows = _scan(files)
    names = rows.collect_schema().names()
    if "item" in names:
        items = (item for part in _read_batches(rows, _EPISODES_AT_ONCE) for item in part["item"])
        steps = concat_arrays(
            episode_tables(filter(None, map(decode_episode, items)), final_observation=True), scratch
        )
        logs = pl.col("log_propensity") if "log_propensity" in steps.collect_schema() else pl.lit(None)
        steps = steps.with_columns(__start__=pl.col("step") == 0, propensity=logs.cast(pl.Float64).exp())
        steps = steps.drop("log_propensity", strict=False)
        return cut_at_limit(steps, limit, "is_terminated") if limit else steps
    if "type" in names:
        batches = (
            batch for part in _read_batches(rows, _EPISODES_AT_ONCE) for batch in part.iter_rows(named=True)
        )
        return rename_to_steps(concat_arrays(batch_tables(enumerate(batches, 1), policy), scratch), limit)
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
        rows = concat_arrays(
            (_unpack_columns(part, packed, unpacker) for part in _read_batches(rows, _STEPS_AT_ONCE)), scratch
        )
    elif len(first) and isinstance(first["obs"].dtype, pl.List | pl.Array):
        check_width("obs", [len(first["obs"][0])])
    return rename_to_steps(rows, limit)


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


def _read_batches(rows: pl.LazyFrame, size: int) -> Iterator[pl.DataFrame]:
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


def _unpack_columns(rows: pl.DataFrame, names: list[str], unpacker: Unpacker) -> pl.DataFrame:
    # An observation is packed twice, as one step's `new_obs` and the next one's `obs`.
    observations = [name for name in names if name in ("obs", "new_obs")]
    for alike in filter(None, [observations, *([name] for name in names if name not in observations)]):
        distinct = pl.concat([rows[name] for name in alike]).unique(maintain_order=True)
        values = array_to_series(alike[0], unpacker.rows(alike[0], distinct.to_list()))
        position = pl.col(alike).replace_strict(distinct, pl.int_range(len(distinct), eager=True))
        rows = rows.with_columns(values.gather(at).alias(at.name) for at in rows.select(position))
    return rows


class _Buffer(msgspec.Struct):
    data: Any
    lookback: int = 0
    """How many of the first items repeat the end of the episode's previous piece."""


class _Outputs(msgspec.Struct):
    action_logp: _Buffer | None = None


class _State(msgspec.Struct):
    id_: str | int
    observations: _Buffer
    actions: _Buffer
    rewards: _Buffer
    is_terminated: bool
    is_truncated: bool
    t_started: int = 0
    extra_model_outputs: _Outputs | None = None


_DECODER = msgspec.msgpack.Decoder(_State)


def decode_episode(item: bytes) -> Episode | None:
    """None for a piece that holds no step."""
    try:
        state = _DECODER.decode(item)
        rewards = _read_buffer("rewards", state.rewards)[""] if state.rewards.data != [] else np.zeros(0)
        if not len(rewards):
            return None
        episode = Episode(
            label=str(state.id_),
            observations=_read_buffer("observations", state.observations),
            actions=_read_buffer("actions", state.actions),
            rewards=rewards,
            terminated=state.is_terminated,
            first_step=state.t_started,
            whole=state.is_truncated,
        )
        logp = state.extra_model_outputs and state.extra_model_outputs.action_logp
        return replace(episode, log_propensities=_read_buffer("action_logp", logp)[""]) if logp else episode
    except (msgspec.DecodeError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise DataError(f"An item is no RLlib episode ({str(error)[:200]}). Get a fresh copy.") from None


def _read_buffer(name: str, buffer: _Buffer) -> dict[str, Values]:
    if buffer.lookback < 0:
        raise ValueError("negative lookback")
    parts = _by_step(name, buffer.data) if isinstance(buffer.data, list) else _by_part(name, buffer.data)
    return {key: part[buffer.lookback :] for key, part in parts.items()}


def _by_step(name: str, items: list[Any], depth: int = 0) -> dict[str, Values]:
    """A list with an item for each step, as the recorder writes it."""
    first = items[0]
    if isinstance(first, dict) and b"nd" in first:
        kind, shape = first[b"type"], first.get(b"shape", [])
        if all(isinstance(i, dict) and i[b"type"] == kind and i.get(b"shape", []) == shape for i in items):
            check_width(name, shape)
            numbers = np.frombuffer(b"".join([item[b"data"] for item in items]), numeric_type(kind))
            return {"": numbers.reshape(len(items), *shape)}
    elif isinstance(first, dict | list) and first and depth < MAX_DEPTH:
        if any(len(item) != len(first) for item in items):
            raise shape_error(name)
        keys = sorted(first) if isinstance(first, dict) else range(len(first))
        return _join_parts({key: _by_step(name, [item[key] for item in items], depth + 1) for key in keys})
    return to_parts(name, [_array(item).tolist() if isinstance(item, dict) else item for item in items])


def _by_part(name: str, data: dict[Any, Any], depth: int = 0) -> dict[str, Values]:
    """Arrays over all steps, as `to_numpy()` leaves them."""
    if b"nd" in data or depth >= MAX_DEPTH:
        return {"": _array(data)}
    return _join_parts({key: _by_part(name, data[key], depth + 1) for key in sorted(data)})


def _array(packed: dict[bytes, Any]) -> Values:
    return np.frombuffer(packed[b"data"], numeric_type(packed[b"type"])).reshape(packed.get(b"shape", ()))


def _join_parts(inner: dict[Any, dict[str, Values]]) -> dict[str, Values]:
    return {f"{key}_{rest}" if rest else str(key): part for key in inner for rest, part in inner[key].items()}
