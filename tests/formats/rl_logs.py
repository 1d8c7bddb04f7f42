"""The same episodes in the on-disk layout of each RL library, written without those libraries."""

import base64
import json
import pickle
from dataclasses import dataclass

import h5py
import lz4.frame
import msgspec
import numpy as np
import polars as pl

LIMIT = 12
STATES = 6


@dataclass
class Episode:
    observations: np.ndarray  # one more than there are steps
    actions: np.ndarray
    rewards: np.ndarray
    ended: bool

    def __len__(self):
        return len(self.rewards)

    def flags(self):
        last = np.arange(len(self)) == len(self) - 1
        return last & self.ended, last & (not self.ended)


def walks(count=60, seed=0, vectors=False):
    """Random walks that may end on any step, and are cut at LIMIT steps."""
    rng = np.random.default_rng(seed)
    episodes = []
    for _ in range(count):
        steps = min(int(rng.geometric(0.1)), LIMIT)
        states = rng.integers(1, STATES, steps + 1)
        observations = np.stack([states, states % 2, -states], 1).astype("f4") if vectors else states
        rewards = rng.integers(-2, 5, steps) / 2
        episodes.append(Episode(observations, rng.integers(0, 3, steps), rewards, steps < LIMIT))
    return episodes


def expected_steps(episodes, next_state=True):
    """(state, action, reward, terminated, truncated[, next state]) for each step, by a plain loop."""
    steps = []
    for episode in episodes:
        for t in range(len(episode)):
            last = t == len(episode) - 1
            step = [episode.observations[t].tolist(), episode.actions[t].tolist(), episode.rewards[t]]
            step += [last and episode.ended, last and not episode.ended]
            steps.append((*step, episode.observations[t + 1].tolist()) if next_state else tuple(step))
    return steps


def steps_of(frame, **names):
    columns = ["state", "action", "reward", "terminated", "truncated", "next_state"]
    return frame.select(names.get(c, c) for c in columns if names.get(c, c) in frame.columns).rows()


def lengths_of(frame):
    return frame.group_by("episode", maintain_order=True).len()["len"].to_list()


def read(plugin, path, **options):
    return plugin.scan(str(path), scratch=path.parent, **options).collect()


def flat(episodes):
    """Under D4RL's names."""
    return {
        "observations": np.concatenate([e.observations[:-1] for e in episodes]),
        "next_observations": np.concatenate([e.observations[1:] for e in episodes]),
        "actions": np.concatenate([e.actions for e in episodes]),
        "rewards": np.concatenate([e.rewards for e in episodes]),
        "terminals": np.concatenate([e.flags()[0] for e in episodes]),
        "timeouts": np.concatenate([e.flags()[1] for e in episodes]),
    }


def without(arrays, *names):
    return {name: array for name, array in arrays.items() if name not in names}


def write_hdf5(path, arrays, **settings):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **settings)
    return path


def discrete(n, start=0):
    return {"type": "Discrete", "dtype": "int64", "start": start, "n": n}


def write_minari(folder, episodes, storage="hdf5", space=None, split=lambda observations: observations):
    """`split` makes a tuple or dict of arrays from an episode's observations."""
    data = folder / "data"
    data.mkdir(parents=True)
    shape = list(episodes[0].observations.shape[1:])
    space = space or ({"type": "Box", "dtype": "float32", "shape": shape} if shape else discrete(STATES))
    metadata = {
        "total_episodes": len(episodes),
        "total_steps": sum(map(len, episodes)),
        "data_format": storage,
    }
    (data / "metadata.json").write_text(json.dumps(metadata | {"observation_space": json.dumps(space)}))
    arrays = {}
    for i, episode in enumerate(episodes):
        per_step = {"actions": episode.actions, "rewards": episode.rewards}
        per_step |= dict(zip(("terminations", "truncations"), episode.flags(), strict=True))
        whole = {"observations": split(episode.observations)}
        whole["infos"] = {"clock": np.arange(len(episode) + 1)}
        if storage == "hdf5":
            arrays |= _by_path(f"episode_{i}", whole | per_step)
            continue
        padded = {name: np.concatenate([array, np.zeros_like(array[:1])]) for name, array in per_step.items()}
        rows = pl.DataFrame([_nested(name, values) for name, values in (whole | padded).items()])
        (data / str(i)).mkdir()
        (rows.write_ipc if storage == "arrow" else rows.write_parquet)(data / str(i) / f"part-0.{storage}")
    if storage == "hdf5":
        write_hdf5(data / "main_data.hdf5", arrays, chunks=True)
    return folder


def _by_path(path, values):
    if isinstance(values, np.ndarray):
        return {path: values}
    items = values.items() if isinstance(values, dict) else [(f"_index_{i}", v) for i, v in enumerate(values)]
    return {leaf: array for key, inner in items for leaf, array in _by_path(f"{path}/{key}", inner).items()}


def _nested(name, values):
    if isinstance(values, np.ndarray):
        return pl.Series(name, values.reshape(len(values), -1) if values.ndim > 1 else values)
    items = values.items() if isinstance(values, dict) else enumerate(values)
    return pl.DataFrame([_nested(str(key), inner) for key, inner in items]).to_struct(name)


def d3rlpy_arrays(episodes):
    arrays = {"num_episodes": len(episodes), "version": "2.1"}
    arrays["columns"] = ["observations", "actions", "rewards", "terminated"]
    for i, episode in enumerate(episodes):
        arrays[f"observations_{i}"] = episode.observations[:-1].reshape(len(episode), -1).astype("f4")
        arrays[f"actions_{i}"] = episode.actions.reshape(len(episode), -1)
        arrays[f"rewards_{i}"] = episode.rewards.reshape(-1, 1).astype("f4")
        arrays[f"terminated_{i}"] = episode.ended
    return arrays


def d3rlpy_v1_arrays(episodes):
    arrays = flat(episodes)
    arrays["episode_terminals"] = (arrays["terminals"] | arrays["timeouts"]).astype("f4")
    return without(arrays, "next_observations", "timeouts") | {"discrete_action": True, "version": "1.0"}


def d3rlpy_v0_arrays(episodes):
    """A row for each observation, with the reward and flags of arriving there."""
    return {
        "observations": np.concatenate([e.observations for e in episodes]),
        "actions": np.concatenate([np.append(e.actions, 0) for e in episodes]),
        "rewards": np.concatenate([np.append(0, e.rewards) for e in episodes]),
        "terminals": np.concatenate([np.append(0, e.flags()[0]) for e in episodes]),
        "episode_terminals": np.concatenate([np.append(np.zeros(len(e)), 1) for e in episodes]),
        "discrete_action": True,
    }


def imitation_arrays(episodes):
    """Its `terminal` is true at a time limit too."""
    return {
        "obs": np.concatenate([e.observations for e in episodes]),
        "acts": np.concatenate([e.actions for e in episodes]),
        "rews": np.concatenate([e.rewards for e in episodes]),
        "infos": np.array([{} for e in episodes for _ in range(len(e))]),
        "terminal": np.ones(len(episodes), bool),
        "indices": np.cumsum([len(e) for e in episodes])[:-1],
    }


def write_imitation_folder(folder, episodes):
    folder.mkdir()
    rows = [
        {
            "obs": e.observations.tolist(),
            "acts": e.actions.tolist(),
            "rews": e.rewards.tolist(),
            "terminal": True,
        }
        for e in episodes
    ]
    shards = [f"data-0000{i}-of-00002.arrow" for i in range(2)]
    for shard, part in zip(shards, (rows[:7], rows[7:]), strict=True):
        pl.DataFrame(part).write_ipc_stream(folder / shard)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in shards]}))
    (folder / "dataset_info.json").write_text(json.dumps({"features": dict.fromkeys(rows[0])}))
    return folder


def replay_buffer_arrays(by_environment, size, steps):
    """A Stable-Baselines3 ring of `size` rows after `steps` steps of each environment's episodes."""
    streams = [flat(episodes) for episodes in by_environment]
    for stream in streams:
        stream["dones"] = (stream.pop("terminals") | stream["timeouts"]).astype("f4")
        stream["actions"] = stream["actions"][:, None]
    ring = {name: np.zeros((size, len(streams), *a.shape[1:]), a.dtype) for name, a in streams[0].items()}
    for t in range(steps):
        for name, rows in ring.items():
            rows[t % size] = [stream[name][t] for stream in streams]
    return ring | {"pos": steps % size, "full": steps >= size}


def write_npz(path, arrays, save=np.savez):
    save(path, **arrays)
    return path


def packed(value, protocol=5):
    return packed_bytes(pickle.dumps(value, protocol))


def packed_bytes(blob):
    return base64.b64encode(lz4.frame.compress(blob)).decode()


def packed_zeros(size):
    """An lz4 frame of one block of zeros, over and over."""
    block = 4 << 20
    frame = lz4.frame.compress(bytes(block), block_size=lz4.frame.BLOCKSIZE_MAX4MB, store_size=False)
    return base64.b64encode(frame[:7] + frame[7:-4] * (size // block) + frame[-4:]).decode()


def rllib_columns(episodes):
    names = {"observations": "obs", "next_observations": "new_obs"}
    names |= {"terminals": "terminateds", "timeouts": "truncateds"}
    columns = {names.get(name, name): array for name, array in flat(episodes).items()}
    columns["eps_id"] = np.repeat(1000 + np.arange(len(episodes)), [len(e) for e in episodes])
    columns["t"] = np.concatenate([np.arange(len(e)) for e in episodes])
    return columns | {"action_logp": np.full(len(columns["t"]), np.log(0.25))}


def rllib_batches(columns, size=25, pack=()):
    """Batches that cut across episodes."""
    for start in range(0, len(columns["rewards"]), size):
        rows = {name: array[start : start + size] for name, array in columns.items()}
        yield {"type": "SampleBatch"} | {n: packed(a) if n in pack else a.tolist() for n, a in rows.items()}


def write_lines(path, objects):
    path.write_text("".join(json.dumps(line) + "\n" for line in objects))
    return path


def rllib_rows(episodes):
    """The new stack's row for each step: no step number, and arrays packed one by one."""
    columns = without(rllib_columns(episodes), "t")
    for name in ("obs", "new_obs"):
        if columns[name].ndim > 1:
            columns[name] = [packed(row) for row in columns[name]]
    return pl.DataFrame(columns).with_columns(pl.col("eps_id").cast(pl.String), agent_id=None, module_id=None)


def rllib_items(episodes, piece=5, split=lambda observation: observation):
    """The new stack's msgpack episodes, in pieces that repeat one step of the piece before."""
    items = []
    for i, episode in enumerate(episodes):
        for start in range(0, len(episode), piece):
            stop, back = min(start + piece, len(episode)), min(start, 1)
            rows = slice(start - back, stop)
            data = {
                "observations": list(map(split, episode.observations[start - back : stop + 1])),
                "actions": list(episode.actions[rows]),
                "rewards": episode.rewards[rows].tolist(),
                "infos": [{}] * (stop - start + back + 1),
            }
            state = {name: {"data": values, "lookback": back} for name, values in data.items()}
            logp = {"data": [np.float32(np.log(0.25))] * len(data["actions"]), "lookback": back}
            state |= {"id_": f"id{i}", "t_started": start, "extra_model_outputs": {"action_logp": logp}}
            state["is_terminated"] = stop == len(episode) and episode.ended
            state["is_truncated"] = stop == len(episode) and not episode.ended
            items.append(msgspec.msgpack.encode(state, enc_hook=msgpack_numpy))
    return pl.DataFrame({"item": items})


def msgpack_numpy(value):
    encoded = {b"nd": isinstance(value, np.ndarray), b"type": value.dtype.str, b"data": value.tobytes()}
    return encoded | ({b"kind": b"", b"shape": value.shape} if encoded[b"nd"] else {})


def write_recording(folder, runs, worker=1):
    for number, rows in enumerate(runs, 1):
        run = folder / f"run-{worker:06}-{number:05}"
        run.mkdir(parents=True)
        rows.write_parquet(run / "0_000000_000000.parquet")
    return folder


def decision(weather="sun", chosen=0, cost=-1.0, **more):
    """One line of dsjson."""
    offered = [{"_tag": name, "i": {"constant": 1}} for name in ("tea", "coffee", "juice")]
    labels = {
        "_label_cost": cost,
        "_label_probability": 0.5,
        "_label_Action": chosen + 1,
        "_labelIndex": chosen,
    }
    context = {"FromUrl": [{"weather": weather}], "_multi": offered}
    return labels | {"EventId": "e", "a": [chosen + 1], "c": context, "p": [0.5]} | more
