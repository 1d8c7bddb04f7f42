"""LeRobot datasets of versions 2 and 3: a row for each frame, without the images."""

import json
import re
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline import DataError

name = "lerobot"
extensions = ()
description = "LeRobot datasets"

_STATES = ("observation.state", "observation.environment_state")
# LeRobot sets `next.done` at a time limit too, so it is no more than a `done`.
_USUAL_NAMES = {
    "episode_index": "episode",
    "frame_index": "step",
    "next.reward": "reward",
    "next.done": "done",
    "next.truncated": "truncated",
}


def recognises(source: str) -> bool:
    return Path(source, "meta/info.json").is_file() and {"codebase_version", "data_path"} <= set(
        _info(source)
    )


def hints(source: str) -> dict[str, Any]:
    states = [name for name in _STATES if name in _info(source)["features"]]
    return {"episode_scope": "file"} | ({"state": states} if states else {})


def scan(source: str) -> pl.LazyFrame:
    info = _info(source)
    files = sorted(Path(source).glob(re.sub(r"\{.*?\}", "*", info["data_path"])))
    frame = pl.scan_parquet(files, glob=False, hive_partitioning=False) if files else pl.LazyFrame()
    if (frames := frame.select(pl.len()).collect().item()) != info["total_frames"]:
        raise DataError(
            f"Its data files hold {frames:,} frames, and meta/info.json lists {info['total_frames']:,}. "
            "Download the whole dataset again."
        )
    images = [name for name, feature in info["features"].items() if feature["dtype"] == "image"]
    columns = frame.collect_schema()
    names = {own: usual for own, usual in _USUAL_NAMES.items() if own in columns and usual not in columns}
    return frame.drop(images, strict=False).rename(names)


def _info(source: str) -> Any:
    return json.loads(Path(source, "meta/info.json").read_bytes())
