"""robomimic's HDF5 files: a group `data/demo_N` for each episode.

Options:
    state: the keys of `obs` that make the state, separated by commas.
    mask: the filter key, such as `train`, whose demonstrations to read.
    step_limit: the environment's time limit, or `none`; `--step-limit` sets it too.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.shared.batches import concat_arrays
from rlpe_offline_formats.shared.choice import add_note, find_part
from rlpe_offline_formats.shared.episodes import Episode, cut_at_limit, episode_tables, parse_limit
from rlpe_offline_formats.shared.files import is_hdf5

if TYPE_CHECKING:
    from rlpe_offline_formats.shared.hdf5 import Group

name = "robomimic"
extensions = (".hdf5", ".h5")
description = "robomimic's demonstrations, without their images"

# What robomimic itself trains on, unless it is told otherwise.
_USUAL_KEYS = ["robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos", "object"]


def recognises(source: str) -> bool:
    if not is_hdf5(source):
        return False
    from rlpe_offline_formats.shared.hdf5 import open_hdf5

    with open_hdf5(source) as file:
        return "data" in file and any(key.startswith("demo_") for key in file.group("data").names())


def hints(source: str) -> dict[str, Any]:
    return {"episode_scope": "file"}


def scan(
    source: str,
    *,
    scratch: Path,
    hints: dict[str, Any] | None = None,
    step_limit: object = None,
    state: str | None = None,
    mask: str | None = None,
) -> pl.LazyFrame:
    from rlpe_offline_formats.shared.hdf5 import open_hdf5

    with open_hdf5(source) as file:
        data, labels = file.group("data"), _demo_labels(file, mask)
        first = data.group(labels[0])
        if not all(key in first for key in ("obs", "rewards", "dones")):
            raise DataError(
                f"{labels[0]} lacks obs, rewards or dones. Add them with dataset_states_to_obs.py."
            )
        keys, has_next = _state_keys(first.group("obs"), state, hints), "next_obs" in first
        episodes = (_read_demo(label, data.group(label), keys, has_next) for label in labels)
        steps = concat_arrays(episode_tables(episodes, final_observation=has_next), scratch)
    # Two of robomimic's three done modes also flag each last step, whatever ended it.
    return cut_at_limit(steps, parse_limit(step_limit), "dones")


def _demo_labels(file: "Group", mask: str | None) -> list[str]:
    if mask is None:
        labels = [key for key in file.group("data").names() if key.startswith("demo_")]
    else:
        masks = file.group("mask")
        labels = masks.array(find_part(mask, masks.names(), "mask")).read().astype(str).tolist()
    if not labels:
        raise DataError("It holds no demonstrations. Check what wrote it.")
    return sorted(labels, key=lambda label: (len(label), label))


def _state_keys(observations: "Group", asked: str | None, hints: dict[str, Any] | None) -> list[str]:
    names = observations.names()
    if asked is not None:
        return [find_part(key, names, "state") for key in asked.split(",")]
    vectors = [key for key in names if len(observations.array(key).shape) <= 2]
    if not vectors:
        raise DataError("Its observations are all images. Save a few features of each step beside them.")
    has_one_arm = set(_USUAL_KEYS) <= set(vectors) and "robot1_eef_pos" not in vectors
    keys = _USUAL_KEYS if has_one_arm else vectors
    if len(keys) < len(names):
        add_note(
            hints, f"The state is made of {', '.join(map(repr, keys))}. Choose others with -O state=A,B."
        )
    return keys


def _read_demo(label: str, demo: "Group", keys: list[str], has_next: bool) -> Episode:
    def observed(key: str) -> Any:
        values = demo.array(f"obs/{key}").narrow().read()
        return np.concatenate([values, demo.array(f"next_obs/{key}").read()[-1:]]) if has_next else values

    return Episode(
        label=label,
        observations={key: observed(key) for key in keys},
        actions={"": demo.array("actions").narrow().read()},
        rewards=demo.array("rewards").read(),
        terminated=demo.array("dones").read(),
    )
