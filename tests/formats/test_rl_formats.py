"""The RL formats as users meet them: found by content, and all giving the same values."""

import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe
from formats import rl_logs as logs
from rlpe_offline.testing import check_format
from rlpe_offline_formats import d3rlpy, d4rl, dsjson, minari, npz, rllib

SHARED = Path(__file__).parents[3] / "shared" / "logs"
GAMMA = 0.9
EPISODES = logs.walks(80)
ARRAYS = logs.flat(EPISODES)
COLUMNS = logs.rllib_columns(EPISODES)
COUNT = len(ARRAYS["rewards"])


def by_hand(steps, next_states=True):
    """V = r + γ P V. A cut step with no next state goes on as the other steps of its state and action do."""
    n, reward = np.zeros((2, logs.STATES))
    moves, lost = np.zeros((logs.STATES, 3, logs.STATES)), np.zeros((logs.STATES, 3, 1))
    for state, action, paid, terminated, truncated, following in steps:
        n[state] += 1
        reward[state] += paid
        if truncated and not next_states:
            lost[state, action] += 1
        elif not terminated:
            moves[state, action, following] += 1
    moves = (moves * (1 + lost / moves.sum(axis=2, keepdims=True).clip(1))).sum(axis=1)
    return np.linalg.solve(np.eye(logs.STATES) - GAMMA * moves / n.clip(1)[:, None], reward / n.clip(1))


def json_files(path):
    path.mkdir()
    batches = list(logs.rllib_batches(COLUMNS, pack=("obs", "new_obs")))
    for i in range(0, len(batches), 4):
        logs.write_lines(path / f"output-2024_worker-1_{i}.json", batches[i : i + 4])
    return path


def rows_in_files(path):
    logs.write_recording(path, logs.rllib_rows(EPISODES).iter_slices(97))
    return path / "*" / "*.parquet"


def in_two_files(path, write):
    path.mkdir()
    write(path / "a", EPISODES[:30])
    write(path / "b", EPISODES[30:])
    return path


def hdf5(arrays):
    return lambda path: logs.write_hdf5(path.with_suffix(".h5"), arrays)


def numpy_file(arrays):
    return lambda path: logs.write_npz(path.with_suffix(".npz"), arrays)


LIMITED = {"step_limit": logs.LIMIT}
WITH_NEXT_STATES = {
    "minari hdf5": (lambda path: logs.write_minari(path, EPISODES), {}),
    "minari arrow": (lambda path: logs.write_minari(path, EPISODES, "arrow"), {}),
    "minari parquet": (lambda path: logs.write_minari(path, EPISODES, "parquet"), {}),
    "minari glob": (lambda path: logs.write_minari(path, EPISODES, "parquet") / "data/*/*.parquet", {}),
    "two minari datasets": (lambda path: in_two_files(path, logs.write_minari), {}),
    "d4rl": (hdf5(ARRAYS), {}),
    "two d4rl files": (lambda path: in_two_files(path, lambda p, made: hdf5(logs.flat(made))(p)), {}),
    "d3rlpy 0": (hdf5(logs.d3rlpy_v0_arrays(EPISODES)), {}),
    "imitation": (numpy_file(logs.imitation_arrays(EPISODES)), LIMITED),
    "imitation folder": (lambda path: logs.write_imitation_folder(path, EPISODES), LIMITED),
    "plain npz": (numpy_file(ARRAYS), {}),
    "npz with dones": (
        numpy_file(logs.without(ARRAYS, "terminals") | {"dones": ARRAYS["terminals"] | ARRAYS["timeouts"]}),
        {},
    ),
    "npz with dones alone": (
        numpy_file(
            logs.without(ARRAYS, "terminals", "timeouts")
            | {"dones": ARRAYS["terminals"] | ARRAYS["timeouts"]}
        ),
        LIMITED,
    ),
    "replay buffer": (numpy_file(logs.replay_buffer_arrays([EPISODES], 1000, COUNT)), {}),
    "rllib json": (json_files, {}),
    "rllib rows": (lambda path: logs.write_recording(path, logs.rllib_rows(EPISODES).iter_slices(97)), {}),
    "rllib row files": (rows_in_files, {}),
    "rllib episodes": (
        lambda path: logs.write_recording(path, logs.rllib_items(EPISODES).iter_slices(7)),
        {},
    ),
}
WITHOUT_NEXT_STATES = {
    "d3rlpy 1": (hdf5(logs.d3rlpy_v1_arrays(EPISODES)), {}),
    "d3rlpy 2": (hdf5(logs.d3rlpy_arrays(EPISODES)), {}),
    "bare d4rl": (hdf5(logs.without(ARRAYS, "next_observations", "timeouts")), LIMITED),
    "bare npz": (numpy_file(logs.without(ARRAYS, "next_observations")), {}),
}


def evaluated(log, **options):
    return rlpe.evaluate(str(log), **{"gamma": GAMMA, "smoothing": "none", "intervals": False} | options)


def values_of(result):
    return dict(result.values.drop_nulls("value").select(pl.col("state").cast(pl.String), "value").rows())


@pytest.mark.parametrize("layout", [*WITH_NEXT_STATES, *WITHOUT_NEXT_STATES])
def test_the_same_episodes_give_the_same_values(tmp_path, layout):
    write, options = (WITH_NEXT_STATES | WITHOUT_NEXT_STATES)[layout]
    result = evaluated(write(tmp_path / "log"), **options)
    expected = by_hand(logs.expected_steps(EPISODES), layout in WITH_NEXT_STATES)
    assert values_of(result) == pytest.approx({str(s): expected[s] for s in range(1, logs.STATES)})
    assert result.start_value == pytest.approx(np.mean([expected[e.observations[0]] for e in EPISODES]))


def test_a_declared_state_that_was_never_visited_is_reported(tmp_path):
    values = evaluated(logs.write_minari(tmp_path / "log", EPISODES)).values
    assert values.filter(status="unseen")["state"].to_list() == [0]


def test_a_recording_that_begins_in_mid_episode_does_not_start_there(tmp_path):
    longest = max(EPISODES, key=len)
    late = {name: array[3:] for name, array in logs.rllib_columns([longest, *EPISODES]).items()}
    result = evaluated(logs.write_lines(tmp_path / "a.json", logs.rllib_batches(late)))
    expected = by_hand(logs.expected_steps([longest, *EPISODES])[3:])
    assert result.start_value == pytest.approx(np.mean([expected[e.observations[0]] for e in EPISODES]))


def test_a_full_ring_does_not_start_at_its_oldest_row(tmp_path):
    skipped = len(EPISODES[0]) + 1
    assert len(EPISODES[1]) > 1
    result = evaluated(
        numpy_file(logs.replay_buffer_arrays([EPISODES], COUNT - skipped, COUNT))(tmp_path / "a")
    )
    expected = by_hand(logs.expected_steps(EPISODES)[skipped:])
    assert result.start_value == pytest.approx(np.mean([expected[e.observations[0]] for e in EPISODES[2:]]))


def test_unmarked_cuts_are_not_bridged_where_next_observations_show_them(tmp_path):
    result = evaluated(hdf5(logs.without(ARRAYS, "timeouts"))(tmp_path / "a"))
    assert list(values_of(result).values()) == pytest.approx(by_hand(logs.expected_steps(EPISODES))[1:])


def test_bandit_values_are_weighted_mean_rewards_in_whichever_file_weights_appear(tmp_path):
    logs.write_lines(tmp_path / "a.json", [logs.decision("sun", cost=-1), logs.decision("rain", cost=-3)])
    thinned = [logs.decision("sun", cost=0, pdrop=0.75), logs.decision("sun", cost=-9, _skipLearn=True)]
    logs.write_lines(tmp_path / "b.json", thinned)
    assert values_of(evaluated(tmp_path)) == pytest.approx({"sun": 0.2, "rain": 3})


@pytest.mark.parametrize(
    "lines", [[logs.decision()], list(logs.rllib_batches(COLUMNS))], ids=["dsjson", "rllib"]
)
def test_a_cut_last_line_stops_the_run_or_is_skipped(tmp_path, lines):
    path = logs.write_lines(tmp_path / "a.json", lines)
    whole = evaluated(path)
    path.write_text(path.read_text() + json.dumps(lines[0])[:50])
    with pytest.raises(rlpe.DataError, match=f"{len(lines) + 1}.*not one whole JSON object"):
        evaluated(path)
    skipped = evaluated(path, on_error="skip", bad_rows=tmp_path / "bad.csv")
    assert values_of(skipped) == pytest.approx(values_of(whole))
    assert skipped.start_value == pytest.approx(whole.start_value)


@pytest.mark.parametrize(
    "line", [logs.decision(), next(logs.rllib_batches(COLUMNS))], ids=["dsjson", "rllib"]
)
def test_a_file_of_one_cut_line_names_that_line(tmp_path, line):
    (tmp_path / "a.json").write_text(json.dumps(line)[:-9])
    with pytest.raises(rlpe.DataError, match=r"line 1.*not one whole JSON object"):
        evaluated(tmp_path / "a.json")


def samples(folder):
    few = EPISODES[:4]
    logs.rllib_items(few).write_parquet(folder / "items.parquet")
    logs.rllib_rows(logs.walks(3, vectors=True)).write_parquet(folder / "rows.parquet")
    batches = logs.rllib_batches(logs.rllib_columns(few), pack=["obs"])
    return [
        (minari, logs.write_minari(folder / "minari", few) / "data" / "main_data.hdf5"),
        (d4rl, logs.write_hdf5(folder / "d4rl.hdf5", logs.flat(few))),
        (d3rlpy, logs.write_hdf5(folder / "d3rlpy.h5", logs.d3rlpy_arrays(few))),
        (npz, logs.write_npz(folder / "plain.npz", logs.flat(few))),
        (rllib, logs.write_lines(folder / "rllib.json", batches)),
        (rllib, folder / "items.parquet"),
        (rllib, folder / "rows.parquet"),
        (dsjson, logs.write_lines(folder / "vw.json", [logs.decision(), logs.decision("rain", 1)])),
    ]


def test_each_plugin_conforms(tmp_path):
    for plugin, sample in samples(tmp_path):
        check_format(plugin, sample)


def test_a_plain_parquet_log_imports_no_other_formats_libraries(tmp_path):
    pl.DataFrame({"state": [1]}).write_parquet(tmp_path / "a.parquet")
    code = """
import sys
from rlpe_offline_formats import minari, rllib
assert not any(plugin.recognises(sys.argv[1]) for plugin in (minari, rllib))
print(*sorted({"h5py", "lz4", "msgspec", "numpy", "pyarrow"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.parquet"]).strip() == b""


UNDER_A_CAP = """
import resource, sys
import rlpe_offline as rlpe
resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20, 1500 << 20))
for log in sys.argv[1:]:
    try:
        rlpe.load(log).counts
    except rlpe.DataError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_files_that_claim_or_expand_to_gigabytes_are_refused_under_a_memory_cap(tmp_path):
    with h5py.File(tmp_path / "claims.h5", "w") as file:
        for name in ARRAYS:
            file.create_dataset(name, (10**12,), "f8", chunks=(1000,))
    one = logs.d3rlpy_arrays(EPISODES[:1])
    with h5py.File(logs.write_hdf5(tmp_path / "episode.h5", logs.without(one, "rewards_0")), "a") as file:
        file.create_dataset("rewards_0", (250_000_000,), "f8")
    batch = next(logs.rllib_batches(COLUMNS))
    logs.write_lines(tmp_path / "bomb.json", [batch | {"obs": logs.packed_zeros(2 << 30)}])
    logs.write_lines(tmp_path / "texts.json", [batch | {"actions": ["x" * 100_000] + [0] * 100_000}])
    with (tmp_path / "line.json").open("w") as file:
        file.write('{"type": "SampleBatch", "obs": [' + "0," * 10_000_000)
        file.truncate(4 << 30)
    expected = {
        "claims.h5": "does not hold that much",
        "episode.h5": "does not hold that much",
        "bomb.json": "expands past 256 MiB",
        "texts.json": "actions is not a list of numbers",
        "line.json": "Line 1 is over 256 MiB",
    }
    command = [sys.executable, "-c", UNDER_A_CAP, *(tmp_path / name for name in expected)]
    messages = subprocess.check_output(command, text=True, timeout=60).splitlines()
    for cause, message in zip(expected.values(), messages, strict=True):
        assert cause in message


@pytest.mark.skipif(not SHARED.exists(), reason="the real logs are absent")
@pytest.mark.parametrize("name", ["frozenlake/hdf5-v0", "cartpole/final.npz"])
def test_real_logs_give_the_independent_answers(name):
    edges = {"state_0": [-2, -1.5, -1, -0.5], "state_1": [-0.5, 0, 0.5]}
    edges |= {"state_2": [-0.03, 0, 0.03], "state_3": [-0.3, 0, 0.3]}
    options = {"step_limit": 500, "edges": edges} if "cartpole" in name else {}
    values = evaluated(SHARED / name, gamma=0.99, **options).values.filter(pl.col("n") > 0)
    expected = pl.read_csv((SHARED / name).parent / "expected.csv", schema_overrides={"state": pl.String})
    values, expected = (
        t.with_columns(pl.col("state").cast(pl.String)).sort("state") for t in (values, expected)
    )
    assert values.select("state", "n").rows() == expected.select("state", "n").rows()
    assert values["value"].to_list() == pytest.approx(expected["value"].to_list(), abs=1e-6)
