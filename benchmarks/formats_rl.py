"""Times each RL format beside its usual reader: python benchmarks/formats_rl.py [FORMAT ...]

Both sides go from the file to all of its steps in memory, with imports already done. The usual reader is
Minari where that is installed, and otherwise the plain loop that each library's loader runs.
"""

import argparse
import base64
import json
import pickle
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import h5py
import lz4.frame
import numpy as np
import pandas as pd
import pyarrow.dataset
import pyarrow.parquet

from formats_tables import HEADER, report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from formats import rl_logs as logs

HAS_MINARI = find_spec("minari") is not None


def episodes(steps, mean_length=50, width=8):
    rng = np.random.default_rng(0)
    lengths = rng.integers(mean_length // 2, mean_length * 3 // 2, steps // mean_length)
    return [
        logs.Episode(rng.random((n + 1, width), "f4"), rng.integers(0, 4, n), rng.random(n), i % 5 > 0)
        for i, n in enumerate(lengths)
    ]


def write_minari(storage):
    def write(path, steps):
        space = {"type": "Box", "dtype": "float32", "shape": [8], "low": [0] * 8, "high": [1] * 8}
        data = logs.write_minari(path, episodes(steps), storage, space) / "data"
        more = {
            "action_space": json.dumps(logs.discrete(4)),
            "dataset_id": "walk-v0",
            "minari_version": "0.6.0",
        }
        (data / "metadata.json").write_text(
            json.dumps(json.loads((data / "metadata.json").read_text()) | more)
        )

    return write


def minari_library(path):
    return list(import_module("minari").MinariDataset(path / "data").iterate_episodes())


def minari_hdf5_loop(path):
    names = "observations", "actions", "rewards", "terminations", "truncations", "infos/clock"
    with h5py.File(path / "data" / "main_data.hdf5") as file:
        return [[group[name][()] for name in names] for group in file.values()]


def minari_arrow_loop(path):
    storage = json.loads((path / "data" / "metadata.json").read_text())["data_format"]
    tables = (
        pyarrow.dataset.dataset(f, format=storage).to_table(use_threads=False) for f in path.glob("*/*/part*")
    )
    return [[column.to_numpy() for column in table.columns] for table in tables]


def write_d4rl(path, steps):
    logs.write_hdf5(path, logs.flat(episodes(steps, 500)), compression="gzip")


def d4rl_loop(path):
    """`get_dataset`, then the row loop of `qlearning_dataset`."""
    with h5py.File(path) as file:
        data = {name: file[name][:] for name in file}
    rows = [
        (data["observations"][i], data["observations"][i + 1], data["actions"][i], data["rewards"][i], ended)
        for i, ended in enumerate(data["terminals"][:-1])
        if not data["timeouts"][i]
    ]
    return [np.array(column) for column in zip(*rows, strict=True)]


def d3rlpy_loop(path):
    with h5py.File(path) as file:
        keys = [key.decode() for key in file["columns"][()]]
        paths = ([f"{key}_{i}" for key in keys] for i in range(file["num_episodes"][()]))
        return [[file[name][()] for name in names if name in file] for names in paths]


def write_imitation(path, steps):
    made = episodes(steps, 500)
    made.append(episodes(2000, 2000)[0])  # so that lengths do not pile up at their maximum
    with path.open("wb") as file:
        np.savez_compressed(file, **logs.imitation_arrays(made))


def imitation_loop(path):
    """`serialize.load`, then `flatten_trajectories`."""
    data = np.load(path, allow_pickle=True)
    indices = data["indices"]
    observations = np.split(data["obs"], indices + np.arange(len(indices)) + 1)
    others = [np.concatenate(np.split(data[name], indices)) for name in ("acts", "rews", "infos")]
    return (
        np.concatenate([o[:-1] for o in observations]),
        np.concatenate([o[1:] for o in observations]),
        others,
    )


def write_plain_npz(save):
    def write(path, steps):
        with path.open("wb") as file:
            save(file, **logs.flat(episodes(steps, 500)))

    return write


def numpy_to_pandas(path):
    columns = {name: array.reshape(len(array), -1) for name, array in np.load(path).items()}
    return pd.DataFrame({f"{name}_{i}": v for name, array in columns.items() for i, v in enumerate(array.T)})


def write_rllib_json(path, steps):
    columns = logs.rllib_columns(episodes(steps))
    rng, count = np.random.default_rng(0), len(columns["t"])
    columns |= {name: rng.random(count) for name in ("vf_preds", "advantages", "value_targets")}
    columns["action_dist_inputs"] = rng.random((count, 4))
    logs.write_lines(path, logs.rllib_batches(columns, 200, pack=("obs", "new_obs")))


def unpack(text):
    return pickle.loads(lz4.frame.decompress(base64.b64decode(text)))


def rllib_json_loop(path):
    batches = map(json.loads, path.read_bytes().splitlines())
    return [{k: unpack(v) if "obs" in k else np.array(v) for k, v in batch.items()} for batch in batches]


def rllib_rows_loop(path):
    rows = pyarrow.parquet.read_table(path).to_pydict()
    return rows | {name: np.stack([unpack(text) for text in rows[name]]) for name in ("obs", "new_obs")}


def rllib_episodes_loop(path):
    def decode(found):
        if b"nd" not in found:
            return found
        if found[b"nd"]:
            return np.ndarray(found[b"shape"], found[b"type"], found[b"data"])
        return np.frombuffer(found[b"data"], found[b"type"])[0]

    items = pyarrow.parquet.read_table(path)["item"].to_pylist()
    return [import_module("msgpack").unpackb(item, object_hook=decode) for item in items]


def write_dsjson(path, steps):
    features = {"type": "hot", "origin": "kenya", "organic": "yes", "roast": "dark"}
    offered = [{"_tag": name, "i": {"constant": 1, "id": name}, "j": [features]} for name in "abcd"]
    contexts = (
        {"FromUrl": [{"hour": i % 24, "user": f"u{i % 997}"}], "_multi": offered} for i in range(steps)
    )
    logs.write_lines(path, (logs.decision(chosen=i % 4, cost=-(i % 2), c=c) for i, c in enumerate(contexts)))


def dsjson_loop(path):
    with path.open("rb") as file:
        return pd.DataFrame(
            event["c"]["FromUrl"][0]
            | {"action": event["c"]["_multi"][event["_labelIndex"]]["_tag"], "reward": -event["_label_cost"]}
            | {"propensity": event["_label_probability"]}
            for event in map(json.loads, file)
        )


@dataclass
class Case:
    title: str
    plugin: str
    steps: int
    write: Callable
    peer: str
    read: Callable


def minari_case(storage, peer, loop):
    reader = ("Minari", minari_library) if HAS_MINARI else (peer, loop)
    return Case(f"Minari {storage}", "minari", 50_000, write_minari(storage), *reader)


def writing(to_file, arrange):
    return lambda path, steps: to_file(path, arrange(episodes(steps)))


def to_parquet(path, rows):
    rows.write_parquet(path)


CASES = [
    minari_case("hdf5", "h5py loop", minari_hdf5_loop),
    minari_case("arrow", "pyarrow loop", minari_arrow_loop),
    minari_case("parquet", "pyarrow loop", minari_arrow_loop),
    Case("D4RL", "d4rl", 1_000_000, write_d4rl, "h5py, row loop", d4rl_loop),
    Case("d3rlpy", "d3rlpy", 100_000, writing(logs.write_hdf5, logs.d3rlpy_arrays), "h5py loop", d3rlpy_loop),
    Case("npz, imitation", "npz", 1_000_000, write_imitation, "numpy loop", imitation_loop),
    Case("npz, plain", "npz", 2_000_000, write_plain_npz(np.savez), "numpy, pandas", numpy_to_pandas),
    Case(
        "npz, compressed",
        "npz",
        1_000_000,
        write_plain_npz(np.savez_compressed),
        "numpy, pandas",
        numpy_to_pandas,
    ),
    Case("RLlib JSON", "rllib", 300_000, write_rllib_json, "json loop", rllib_json_loop),
    Case(
        "RLlib rows",
        "rllib",
        50_000,
        writing(to_parquet, logs.rllib_rows),
        "pyarrow, pickle loop",
        rllib_rows_loop,
    ),
    Case(
        "RLlib episodes",
        "rllib",
        200_000,
        writing(to_parquet, lambda made: logs.rllib_items(made, 200)),
        "pyarrow, msgpack loop",
        rllib_episodes_loop,
    ),
    Case("dsjson", "dsjson", 100_000, write_dsjson, "json loop, pandas", dsjson_loop),
]


def measure(case):
    """The best of two runs on each side, taken in turns, so that a busy spell slows both."""
    plugin = import_module(f"rlpe_offline_formats.{case.plugin}")
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        case.write(path := Path(folder, "log"), case.steps)
        for _ in range(2):
            start = time.perf_counter()
            rows = len(plugin.scan(str(path), scratch=Path(tempfile.mkdtemp(dir=folder))).collect())
            middle = time.perf_counter()
            case.read(path)
            ours.append(middle - start)
            theirs.append(time.perf_counter() - middle)
    report(case.title, rows, min(ours), case.peer, min(theirs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help="parts of the formats' titles; default: all")
    wanted = parser.parse_args().formats or [""]
    print(HEADER)
    for case in CASES:
        if any(word.lower() in case.title.lower() for word in wanted):
            measure(case)


if __name__ == "__main__":
    main()
