"""NumPy's npz files, in three layouts, and the dataset folders that imitation now saves.

- imitation's: `obs`, `acts`, `rews`, `indices` and `terminal`.
- Plain arrays with a row for each step, which become columns under their own names. Arrays of other lengths,
  pickled ones and images are left out, unless they have a role's usual name.
- A Stable-Baselines3 replay buffer's arrays, of shape (steps, n_envs, ...), with `pos` and `full` if saved.

`done` and `terminal` are often set at a time limit too. Where nothing else marks cuts and lengths pile up at
their maximum, reading stops and asks.

Options:
    step_limit: the environment's time limit, or `none`; `--step-limit` sets it too.
    pos: how many rows of a buffer were filled. It is asked for when a file ends in rows of zeros.
    skip: arrays to leave out, such as images called `obs`, separated by commas.

Limits: 2,048 numbers a step and 2,048 arrays. A buffer's arrays, and those in Fortran order, are read whole,
up to 2 GiB each. A header may claim no more than its file holds. Pickles are never loaded.
"""

import json
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline_formats.npz import imitation
from rlpe_offline_formats.shared.files import read_head

name = "npz"
extensions = (".npz",)
description = "NumPy arrays: plain named ones, imitation's trajectories, or a Stable-Baselines3 buffer's"


def recognises(source: str) -> bool:
    if Path(source).is_dir():
        features = read_head(str(Path(source, "dataset_info.json")))
        return all(key in features for key in (b'"obs"', b'"acts"', b'"terminal"'))
    start = read_head(source, 512)
    return start.startswith(b"PK\x03\x04") and b".npy" in start


def hints(source: str, *, step_limit: object = None) -> dict[str, Any]:
    from rlpe_offline_formats.npz.members import open_arrays
    from rlpe_offline_formats.npz.named import find_roles
    from rlpe_offline_formats.shared.episodes import parse_limit

    limit = parse_limit(step_limit)
    hinted: dict[str, Any] = {"step_limit": limit} if limit else {}
    if Path(source).is_file():
        with open_arrays(source) as members:
            if "episode" in find_roles(members):  # the user's own ids may go on in another file
                return hinted
    return hinted | {"episode_scope": "file"}


def scan(
    source: str, *, scratch: Path, step_limit: object = None, pos: object = None, skip: str = ""
) -> pl.LazyFrame:
    from rlpe_offline_formats.npz.members import open_arrays
    from rlpe_offline_formats.npz.named import named_tables
    from rlpe_offline_formats.shared.batches import concat_arrays
    from rlpe_offline_formats.shared.episodes import cut_at_limit, parse_limit

    limit = parse_limit(step_limit)
    if Path(source).is_dir():
        shards = [
            entry["filename"] for entry in json.loads(Path(source, "state.json").read_bytes())["_data_files"]
        ]
        steps = concat_arrays(imitation.folder_tables(Path(source), shards), scratch)
        return cut_at_limit(steps, limit, "terminal")
    with open_arrays(source) as members:
        if {"obs", "acts", "indices", "terminal"} <= set(members):
            return concat_arrays(imitation.npz_tables(members, limit), scratch)
        skipped = [name.strip() for name in skip.split(",")]
        kept = {name: member for name, member in members.items() if name not in skipped}
        return concat_arrays(named_tables(kept, step_limit, pos), scratch)
