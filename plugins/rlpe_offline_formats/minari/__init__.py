"""Minari datasets in any storage (hdf5, arrow, parquet). Name the dataset's folder, its `data` folder, or
`main_data.hdf5`.

A declared discrete observation space of up to 100,000 states is taken as the full state space, so that
states never visited are reported. The parts of a Dict space are in alphabetical order.

Options:
    state: what to take as the state in place of all `observations`, such as `observations/direction` or
        `infos/position`; separate several by commas. It is the way to read a dataset of images.

Limits: 2,048 numbers a step, and no images; 2 GiB an episode; spaces nest 16 deep. HDF5 links, virtual
datasets and external storage are refused.
"""

import re
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.shared.files import is_hdf5, read_head

name = "minari"
extensions = (".hdf5", ".h5", ".arrow", ".parquet")
description = "Minari datasets (hdf5, arrow, parquet): the dataset's folder, or main_data.hdf5"

_MAIN_FILE = "main_data.hdf5"


def recognises(source: str) -> bool:
    if _data_folder(Path(source)):
        return True
    if not is_hdf5(source):
        return False
    from rlpe_offline_formats.shared.hdf5 import open_hdf5

    with open_hdf5(source) as file:
        return "episode_0" in file and "terminations" in file.group("episode_0")


def hints(source: str, *, state: str = "observations") -> dict[str, Any]:
    from rlpe_offline_formats.minari.spaces import Declaration

    states = Declaration.read(_data_folder(Path(source))).states(_paths(state))
    return {"episode_scope": "file"} | ({"states": states} if states else {})


def scan(source: str, *, scratch: Path, state: str = "observations") -> pl.LazyFrame:
    from rlpe_offline_formats.minari import storage
    from rlpe_offline_formats.minari.spaces import Declaration
    from rlpe_offline_formats.shared.batches import concat_arrays

    path, paths = Path(source), _paths(state)
    data = _data_folder(path)
    declared = Declaration.read(data)
    declared.refuse_images(paths)
    if data and _episode_folder(path):
        tables = storage.arrow_tables([_episode_folder(path) or path], paths)
    elif path.is_file():
        tables = storage.hdf5_tables(path, paths, declared.episodes)
    elif data is None:
        raise DataError("It has no data/metadata.json. Name a dataset's folder, such as door/human-v2.")
    elif declared.storage == "hdf5":
        tables = storage.hdf5_tables(data / _MAIN_FILE, paths, declared.episodes)
    else:
        numbers = storage.episode_numbers((entry.name for entry in data.iterdir()), "", declared.episodes)
        tables = storage.arrow_tables([data / str(number) for number in numbers], paths)
    return concat_arrays(tables, scratch)


def _paths(state: str) -> list[str]:
    return list(dict.fromkeys(path.strip().strip("/").replace("/_index_", "/") for path in state.split(",")))


def _episode_folder(path: Path) -> Path | None:
    """A glob can name single episodes, whose padded last row would pass for a step in a plain table."""
    folder = (
        path.absolute().parent if re.fullmatch(r"part-0\.(arrow|parquet)", path.name) else path.absolute()
    )
    return folder if folder.name.isdecimal() and _describes_a_dataset(folder.parent) else None


def _data_folder(path: Path) -> Path | None:
    if episode := _episode_folder(path):
        return episode.parent
    places = [path.parent] if path.name == _MAIN_FILE else [path, path / "data"]
    return next(filter(_describes_a_dataset, places), None)


def _describes_a_dataset(folder: Path) -> bool:
    text = read_head(str(folder / "metadata.json"))
    return b'"total_episodes"' in text and b'"total_steps"' in text and b'_space"' in text
