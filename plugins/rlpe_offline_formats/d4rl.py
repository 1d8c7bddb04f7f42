"""D4RL's HDF5 files: flat `observations`, `actions`, `rewards` and `terminals`, and optionally `timeouts`
and `next_observations`.

Options:
    step_limit: the environment's time limit, or `none`; `--step-limit` sets it too. It is needed where the
        file has neither `timeouts` nor `next_observations`, since nothing then marks a cut.
    state: the array to take as the state, such as `infos/qpos`, in place of `observations`.
    keep: other arrays to read as columns, such as `infos/goal`, separated by commas.

Limits: 2,048 numbers a step, so no images. Links, virtual datasets, external storage and arrays that were
reserved but not written are refused.
"""

from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline_formats.shared.batches import concat_arrays
from rlpe_offline_formats.shared.episodes import d4rl_tables
from rlpe_offline_formats.shared.files import is_hdf5

name = "d4rl"
extensions = (".hdf5", ".h5")
description = "D4RL's flat HDF5 arrays; without timeouts or next_observations it needs --step-limit"


def recognises(source: str) -> bool:
    if not is_hdf5(source):
        return False
    from rlpe_offline_formats.shared.hdf5 import open_hdf5

    with open_hdf5(source) as file:
        return "observations" in file and not ("episode_terminals" in file or "discrete_action" in file)


def hints(source: str) -> dict[str, Any]:
    return {"episode_scope": "file"}


def scan(
    source: str, *, scratch: Path, step_limit: object = None, state: str = "observations", keep: str = ""
) -> pl.LazyFrame:
    from rlpe_offline_formats.shared.hdf5 import open_hdf5

    with open_hdf5(source) as file:
        paths = {path.strip(): path.strip() for path in keep.split(",") if path.strip()}
        paths |= {"action": "actions", "reward": "rewards"}
        if f"next_{state.partition('/')[0]}" in file:
            paths["next_state"] = f"next_{state}"
        arrays = {"state": file.array(state).narrow("Choose another array with -O state=infos/NAME.")}
        arrays |= {column: file.array(path).narrow() for column, path in paths.items()}
        timeouts = file.array("timeouts") if "timeouts" in file else None
        return concat_arrays(d4rl_tables(arrays, file.array("terminals"), timeouts, step_limit), scratch)
