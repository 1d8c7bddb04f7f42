"""Steps from Minari's storages: one HDF5 group, or one folder of Arrow or Parquet, for each episode."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.minari.spaces import OTHER_STATE, is_under, name_parts
from rlpe_offline_formats.shared.arrays import Parts, check_width, group_by_size
from rlpe_offline_formats.shared.episodes import Episode, episode_tables

if TYPE_CHECKING:
    from rlpe_offline_formats.shared.hdf5 import Group


def episode_numbers(names: Iterable[str], prefix: str, declared: int) -> list[int]:
    tails = (name.removeprefix(prefix) for name in names if name.startswith(prefix))
    numbers = sorted(int(tail) for tail in tails if tail.isdecimal())
    if len(numbers) < declared:
        raise DataError(f"It declares {declared:,} episodes but holds {len(numbers):,}. Get a fresh copy.")
    return numbers


def hdf5_tables(file: Path, state: Sequence[str], declared: int) -> Iterator[pl.DataFrame]:
    from rlpe_offline_formats.shared.hdf5 import open_hdf5

    if not file.is_file():
        raise DataError(f"Its {file.name} is missing. Get a fresh copy.")
    with open_hdf5(str(file)) as root:
        numbers = episode_numbers(root.names(), "episode_", declared)
        episodes = (_read_episode(number, root.group(f"episode_{number}"), state) for number in numbers)
        yield from episode_tables(episodes, final_observation=True)


def _read_episode(number: int, group: "Group", state: Sequence[str]) -> Episode:
    # `truncations` would tell nothing: an episode that did not end was cut.
    return Episode(
        label=number,
        observations=_read_parts(group, state, OTHER_STATE),
        actions=_read_parts(group, ["actions"]),
        rewards=group.array("rewards").read(),
        terminated=group.array("terminations").read(),
    )


def _read_parts(group: "Group", paths: Sequence[str], remedy: str = "") -> Parts:
    leaves = {
        path + rest: array
        for path in paths
        for rest, array in group.leaves(_storage_path(group, path)).items()
    }
    return {name: array.narrow(remedy).read() for name, array in name_parts(leaves, paths).items()}


def _storage_path(group: "Group", path: str) -> str:
    """HDF5 storage calls a tuple's members `_index_0`, `_index_1` and so on."""
    parent, _, key = path.rpartition("/")
    if not parent:
        return path
    parent = _storage_path(group, parent)
    return f"{parent}/_index_{key}" if f"_index_{key}" in group.group(parent) else f"{parent}/{key}"


def arrow_tables(folders: Sequence[Path], state: Sequence[str]) -> Iterator[pl.DataFrame]:
    if not folders:
        return
    is_arrow = (folders[0] / "part-0.arrow").exists()
    files = [folder / ("part-0.arrow" if is_arrow else "part-0.parquet") for folder in folders]
    for group in group_by_size((file, _size(file)) for file in files):
        try:
            yield _make_steps(_scan_files(group), state).collect()
        except pl.exceptions.SchemaError:  # each episode has its own types, such as whole-number rewards
            rows = pl.concat([_scan_files([file]) for file in group], how="diagonal_relaxed")
            yield _make_steps(rows, state).collect()


def _scan_files(files: list[Path]) -> pl.LazyFrame:
    scan = pl.scan_ipc if files[0].suffix == ".arrow" else pl.scan_parquet
    return scan(files, glob=False, hive_partitioning=False, include_file_paths="file")


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        raise DataError(f"Episode {file.parent.name} lacks its {file.name}. Get a fresh copy.") from None


def _make_steps(rows: pl.LazyFrame, state: Sequence[str]) -> pl.LazyFrame:
    """An episode's last row holds its final observation, and padding in every other column."""
    schema = rows.collect_schema()
    file, row = pl.col("file"), pl.int_range(pl.len())
    rows = rows.select(
        episode=file.str.extract(r"(\d+)[/\\]part-0\.\w+$").cast(pl.Int64),
        step=row - pl.when(file.ne_missing(file.shift())).then(row).forward_fill(),
        state=_select_parts(schema, state),
        action=_select_parts(schema, ["actions"]),
        reward="rewards",
        terminated="terminations",
    )
    is_last = pl.col("step").shift(-2, fill_value=0) == 0
    steps = rows.with_columns(next_state=pl.col("state").shift(-1), truncated=is_last & ~pl.col("terminated"))
    return steps.filter(pl.col("step").shift(-1) > 0)


def _select_parts(schema: pl.Schema, paths: Sequence[str]) -> pl.Expr:
    every = dict(leaf for name, dtype in schema.items() for leaf in _leaves(name, pl.col(name), dtype))
    for path in paths:
        if not any(is_under(leaf, [path]) for leaf in every):
            raise DataError(f"It has no {path!r}. It holds: {', '.join(list(every)[:-1][:20])}.")
    parts = name_parts({leaf: found for leaf, found in every.items() if is_under(leaf, paths)}, paths)
    check_width(", ".join(paths), [sum(width for _, width in parts.values())], OTHER_STATE)
    if "" in parts:
        return parts[""][0]
    return pl.struct(
        values.alias(name) if width == 1 else values.arr.get(i).alias(f"{name}_{i}")
        for name, (values, width) in parts.items()
        for i in range(width)
    )


def _leaves(path: str, values: pl.Expr, dtype: object) -> Iterator[tuple[str, tuple[pl.Expr, int]]]:
    """Each leaf's path, with its values and how many numbers a step it has."""
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from _leaves(f"{path}/{field.name}", values.struct.field(field.name), field.dtype)
    elif isinstance(dtype, pl.Array):
        yield path, (values.arr.first() if dtype.size == 1 else values, dtype.size)
    else:
        yield path, (values, 1)
