"""Times each RL format on a small and a large log, beside its usual reader.

    python benchmarks/formats_rl.py [FORMAT ...]

Both sides go from the file to all of its steps in memory, with imports already done. Ours is collected by
polars' in-memory engine.

The usual reader is the real library where `minari` or `ray[rllib]` is installed. Otherwise, and for libraries
that need torch or MuJoCo, it is the plain loop that the library's loader runs. Peak memory is that of a new
process which scans the log and sums its rewards, less that of the same process on the small log. Up to 64 MB
of steps stay in memory, and the rest go to scratch files.
"""

import argparse
import base64
import json
import pickle
import subprocess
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
import psutil
import pyarrow.dataset
import pyarrow.parquet

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from formats import rl_logs as logs

HAS_MINARI, HAS_RAY = find_spec("minari") is not None, find_spec("ray") is not None
SMALL = 2_000
SCAN_AND_SUM = """
import sys, importlib, pathlib, polars
plugin = importlib.import_module("rlpe_offline_formats." + sys.argv[1])
plugin.scan(sys.argv[2], scratch=pathlib.Path(sys.argv[3])).select(polars.col("^rewards?$").sum()).collect()
"""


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


def rllib_json_library(path):
    reader = import_module("ray.rllib.offline.json_reader")
    return [reader.from_json_data(json.loads(line), None) for line in path.read_bytes().splitlines()]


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
    large: int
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
    Case(
        "RLlib JSON",
        "rllib",
        300_000,
        write_rllib_json,
        *(("RLlib", rllib_json_library) if HAS_RAY else ("json loop", rllib_json_loop)),
    ),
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


def best_seconds(plugin, peer, path, repeats):
    """Ours and the peer's, taken in turns, so that a busy spell slows both."""
    ours, theirs = [], []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            count = len(plugin.scan(str(path), scratch=Path(scratch)).collect(engine="in-memory"))
            ours.append(time.perf_counter() - start)
        start = time.perf_counter()
        peer(path)
        theirs.append(time.perf_counter() - start)
    return count, min(ours), min(theirs)


def peak_megabytes(case, path):
    with tempfile.TemporaryDirectory() as scratch:
        child = psutil.Popen([sys.executable, "-c", SCAN_AND_SUM, case.plugin, str(path), scratch])
        peak = 0
        while child.poll() is None:
            peak = max(peak, child.memory_info().rss)
            time.sleep(0.005)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, case.title)
    return peak / 1e6


def measure(case):
    plugin = import_module(f"rlpe_offline_formats.{case.plugin}")
    peaks = []
    for steps, repeats in (SMALL, 50), (case.large, 3):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "log")
            case.write(path, steps)
            size = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
            count, mine, theirs = best_seconds(plugin, case.read, path, repeats)
            peaks.append(peak_megabytes(case, path))
        memory = f"{peaks[1] - peaks[0]:+.0f}" if peaks[1:] else ""
        cells = [case.title, f"{count:,}", f"{size / 1e6:.1f}", f"{mine * 1e3:,.2f}", case.peer]
        print(
            "|",
            " | ".join([*cells, f"{theirs * 1e3:,.2f}", f"{theirs / mine:.2f}×", memory]),
            "|",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help="parts of the formats' titles; default: all")
    wanted = parser.parse_args().formats or [""]
    print("| Format | Steps | MB | Ours, ms | Usual reader | Its ms | Speed-up | Peak MB over small |")
    print("|---|--:|--:|--:|---|--:|--:|--:|")
    for case in CASES:
        if any(word.lower() in case.title.lower() for word in wanted):
            measure(case)


if __name__ == "__main__":
    main()
