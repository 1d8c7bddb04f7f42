"""Folders that Hugging Face's `save_to_disk` wrote: a dataset, or a dict of splits."""

import json
from pathlib import Path
from typing import Any

from rlpe_offline_formats import npz
from rlpe_offline_formats.shared.choice import choose_part

name = "huggingface"
extensions = ()
description = "Hugging Face datasets, as save_to_disk writes them"

_SPLITS, _STATE, _INFO = "dataset_dict.json", "state.json", "dataset_info.json"


def recognises(source: str) -> bool:
    is_dataset = Path(source, _STATE).is_file() and Path(source, _INFO).is_file()
    # imitation saves its rollouts this way, and its own format knows what their `terminal` means.
    return Path(source, _SPLITS).is_file() or (is_dataset and not npz.recognises(source))


def scan(source: str, *, split: str | None = None) -> Any:
    from pyarrow import RecordBatchReader, ipc

    folder = Path(source)
    if (folder / _SPLITS).is_file():
        splits = json.loads((folder / _SPLITS).read_bytes())["splits"]
        folder /= Path(choose_part(splits, split, "split", lambda name: 0)).name
    # Only the listed shards hold the dataset. `map` and `filter` leave cache files beside them.
    listed = json.loads((folder / _STATE).read_bytes())["_data_files"]
    shards = [str(folder / Path(shard["filename"]).name) for shard in listed]
    batches = (batch for shard in shards for batch in ipc.open_stream(shard))
    return RecordBatchReader.from_batches(ipc.open_stream(shards[0]).schema, batches)
