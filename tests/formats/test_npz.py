import io
import zipfile

import numpy as np
import pytest

from formats.rl_logs import (
    LIMIT,
    expected_steps,
    flat,
    imitation_arrays,
    lengths_of,
    read,
    replay_buffer_arrays,
    steps_of,
    walks,
    without,
    write_imitation_folder,
    write_npz,
)
from rlpe_offline import DataError, UsageError
from rlpe_offline_formats import npz

EPISODES = walks(vectors=True)
ARRAYS = flat(EPISODES)
COUNT = len(ARRAYS["rewards"])
NAMES = {"state": "observations", "action": "actions", "reward": "rewards", "next_state": "next_observations"}
STREAMS = [walks(seed=seed, vectors=True) for seed in (1, 2, 3)]


def saved(folder, arrays, **options):
    return read(npz, write_npz(folder / "a.npz", arrays), **options)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("batch_bytes", [1, 700, 1 << 20])
def test_imitation_steps_are_those_written(tmp_path, monkeypatch, save, batch_bytes):
    monkeypatch.setattr("rlpe_offline_formats.shared.arrays.BATCH_BYTES", batch_bytes)
    path = write_npz(tmp_path / "a.npz", imitation_arrays(EPISODES[:12]), save)
    steps = read(npz, path, step_limit=LIMIT)
    assert steps_of(steps) == expected_steps(EPISODES[:12])
    assert lengths_of(steps) == [len(episode) for episode in EPISODES[:12]]
    assert npz.recognises(str(path))


@pytest.mark.parametrize("vectors", [False, True])
def test_imitation_folder_steps_are_those_written(tmp_path, vectors):
    episodes = walks(vectors=vectors)
    folder = write_imitation_folder(tmp_path / "rollouts", episodes)
    steps = read(npz, folder, step_limit=LIMIT)
    assert steps_of(steps) == expected_steps(episodes)
    assert lengths_of(steps) == [len(episode) for episode in episodes]
    assert npz.recognises(str(folder))
    assert not npz.recognises(str(tmp_path))


def test_imitation_terminal_is_questioned_only_where_lengths_pile_up(tmp_path):
    cut = sum(not episode.ended for episode in EPISODES)
    with pytest.raises(DataError, match=f"{cut} of 60 .* exactly {LIMIT} steps.*--step-limit {LIMIT}"):
        saved(tmp_path, imitation_arrays(EPISODES))
    assert saved(tmp_path, imitation_arrays(EPISODES), step_limit="none")["terminated"].sum() == 60
    ended = [episode for episode in EPISODES if episode.ended]
    assert steps_of(saved(tmp_path, imitation_arrays(ended))) == expected_steps(ended)


def test_one_imitation_episode_without_rewards_is_read(tmp_path):
    steps = saved(tmp_path, without(imitation_arrays(EPISODES[:1]), "rews"))
    assert steps["next_state"].to_list() == EPISODES[0].observations[1:].tolist()
    assert "reward" not in steps.columns


@pytest.mark.parametrize("indices", [[5, 2], [-1, 4], [3, 10**6], [[1], [2]], [1.5, np.nan]])
def test_imitation_indices_must_split_the_steps(tmp_path, indices):
    with pytest.raises(DataError, match="`indices` must"):
        saved(tmp_path, imitation_arrays(EPISODES[:3]) | {"indices": indices})


def test_plain_arrays_keep_their_names_and_metadata_is_left_out(tmp_path):
    arrays = {"zone": ["007", "7"], "r": [1.5, 2], "seen": np.array(["2024-01-01", "2024-01-02"], "M8[D]")}
    arrays |= {"xy": np.asfortranarray([[1, 2, 3], [4, 5, 6]]), "code": [b"a", b"b"]}
    arrays |= {"seed": 3, "bounds": [0, 1, 2], "infos": [{}, {}], "pixels": np.zeros((2, 64, 64))}
    steps = saved(tmp_path, arrays)
    assert steps.drop("seen").to_dict(as_series=False) == {
        "r": [1.5, 2],
        "zone": ["007", "7"],
        "xy": [[1, 2, 3], [4, 5, 6]],
        "code": ["a", "b"],
    }
    assert steps["seen"].dt.day().to_list() == [1, 2]


def test_ids_restart_in_each_file_unless_the_user_saved_them(tmp_path):
    assert npz.hints(str(write_npz(tmp_path / "a.npz", ARRAYS))) == {"episode_scope": "file"}
    assert npz.hints(str(write_npz(tmp_path / "a.npz", {"episode": [1], "state": [1]}))) == {}


def test_done_at_a_timeout_is_no_ending(tmp_path):
    merged = without(ARRAYS, "terminals") | {"dones": ARRAYS["terminals"] | ARRAYS["timeouts"]}
    assert steps_of(saved(tmp_path, merged), **NAMES, truncated="timeouts") == expected_steps(EPISODES)
    with pytest.raises(DataError, match=f"'dones' does not tell.*--step-limit {LIMIT}"):
        saved(tmp_path, without(merged, "timeouts"))


def test_d4rl_arrays_without_timeouts_need_the_limit_here_too(tmp_path):
    arrays = without(ARRAYS, "timeouts", "next_observations")
    with pytest.raises(DataError, match="--step-limit N"):
        saved(tmp_path, arrays)
    assert steps_of(saved(tmp_path, arrays, step_limit=LIMIT), **NAMES) == expected_steps(EPISODES, False)


def test_trailing_zeros_are_questioned(tmp_path):
    padded = {name: np.concatenate([array, np.zeros_like(array[:40])]) for name, array in ARRAYS.items()}
    with pytest.raises(DataError, match=f"last 40 rows are all zeros.*-O pos={COUNT} "):
        saved(tmp_path, padded)
    steps = saved(tmp_path, padded, pos=str(COUNT))
    assert steps_of(steps, **NAMES, truncated="timeouts") == expected_steps(EPISODES)
    assert len(saved(tmp_path, padded | {"pos": COUNT})) == COUNT
    with pytest.raises(UsageError, match="-O pos takes"):
        saved(tmp_path, padded, pos="99999")


def test_a_zero_step_at_the_end_passes_where_others_are_like_it(tmp_path):
    assert len(saved(tmp_path, {"state": [0, 0, 1, 0], "reward": [0, 0, 1, 0], "done": [0, 0, 1, 0]})) == 4


def test_a_flat_ring_is_read_from_its_oldest_row(tmp_path):
    ring = {name: np.roll(array, 9, axis=0) for name, array in ARRAYS.items()} | {"pos": 9}
    steps = saved(tmp_path, ring | {"full": True})
    assert steps_of(steps, **NAMES, truncated="timeouts") == expected_steps(EPISODES)
    with pytest.raises(DataError, match="`full` too"):
        saved(tmp_path, ring)


def window(episodes, start, stop, next_state=True):
    """One environment's steps, the last of which was cut unless it ended."""
    *steps, last = expected_steps(episodes, next_state)[start:stop]
    return [*steps, (*last[:4], not last[3], *last[5:])]


@pytest.mark.parametrize("envs", [1, 3])
@pytest.mark.parametrize("added", [70, 100, 235])
def test_a_replay_buffer_is_read_by_environment_from_its_oldest_row(tmp_path, envs, added):
    steps = saved(tmp_path, replay_buffer_arrays(STREAMS[:envs], 100, added))
    oldest = max(added - 100, 0)
    assert steps_of(steps, **NAMES) == [step for s in STREAMS[:envs] for step in window(s, oldest, added)]
    assert (~steps["__start__"]).sum() == (envs if added >= 100 else 0)


def test_a_buffer_without_pos_must_not_end_in_zeros(tmp_path):
    arrays = without(replay_buffer_arrays(STREAMS, 100, 70), "pos", "full")
    with pytest.raises(DataError, match="-O pos=70 "):
        saved(tmp_path, arrays)
    assert len(saved(tmp_path, arrays, pos=70)) == 210


def test_a_memory_saving_buffer_loses_its_overwritten_row_and_asks_for_the_limit(tmp_path):
    arrays = replay_buffer_arrays(STREAMS, 100, 235)
    arrays["observations"][35] = arrays.pop("next_observations")[34]
    arrays["timeouts"][:] = 0
    with pytest.raises(DataError, match=f"--step-limit {LIMIT}"):
        saved(tmp_path, arrays)
    steps = steps_of(saved(tmp_path, arrays, step_limit=LIMIT), **NAMES)
    expected = [step for stream in STREAMS for step in window(stream, 136, 235, False)]
    assert [step[:3] for step in steps] == [step[:3] for step in expected]


def test_rewards_in_two_dimensions_are_not_guessed_at(tmp_path):
    with pytest.raises(DataError, match=r"shape \(4, 3\). If that is steps by environments"):
        saved(tmp_path, {"obs": np.ones((4, 3)), "rewards": np.ones((4, 3)), "dones": np.ones((4, 3))})


def test_images_can_be_skipped(tmp_path):
    arrays = {"obs": np.ones((2, 84, 84), "u1"), "cell": [1, 2], "reward": [0, 1]}
    with pytest.raises(DataError, match=r"84 × 84 .*-O skip=obs"):
        saved(tmp_path, arrays)
    assert saved(tmp_path, arrays, skip="obs").columns == ["reward", "cell"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"obs": np.array([{"x": 1}]), "reward": [1]}, "obs is a pickle"),
        ({"obs": [1, 2, 3], "reward": [1, 2]}, "obs has 3 rows where 2"),
        ({"obs": [1j], "reward": [1]}, "not numbers or text"),
        ({"obs": np.ones((1, 2, 0)), "reward": [[1, 2]], "done": [[0, 1]], "pos": 1}, "not numbers or text"),
        ({"seed": 1}, "no steps"),
        ({"obs": [1, 2], "reward": [1, 2], "pos": 7}, "pos is 7"),
    ],
)
def test_arrays_that_make_no_sense_are_named(tmp_path, arrays, message):
    with pytest.raises(DataError, match=message):
        saved(tmp_path, arrays)


@pytest.mark.parametrize("shape", [(10**12,), (-1,)])
def test_a_header_may_claim_no_more_than_the_file_holds(tmp_path, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("reward.npy", header.getvalue() + bytes(80))
    with pytest.raises(DataError, match="claims the shape"):
        read(npz, tmp_path / "a.npz")


def test_an_altered_byte_is_noticed(tmp_path):
    path = write_npz(tmp_path / "a.npz", {"state": np.arange(5000), "reward": np.full(5000, 2.0)})
    path.write_bytes(path.read_bytes().replace(np.int64(4000).tobytes(), bytes(8), 1))
    with pytest.raises(zipfile.BadZipFile, match="CRC"):
        read(npz, path)


@pytest.mark.parametrize("envs", [(), (2,)])
def test_final_observations_undo_a_same_step_autoreset(tmp_path, envs):
    arrays = {
        "obs": [[0, 0], [1, 1]] * 2,
        "next_obs": [[1, 1], [0, 0]] * 2,
        "final_obs": [[0, 0], [2, 2]] * 2,
    }
    arrays |= {"reward": [1] * 4, "terminated": [0] * 4, "truncated": [0, 1] * 2}
    if envs:
        arrays = {name: np.stack([array] * 2, axis=1) for name, array in arrays.items()}
    steps = saved(tmp_path, arrays, pos=4)
    assert steps["next_obs"].to_list() == [[1, 1], [2, 2]] * (len(steps) // 2)


def test_a_next_step_autoreset_does_not_hide_the_time_limit(tmp_path):
    done = np.array([0, 0, 1] + [0, 0, 0, 1] * 3)
    arrays = {"obs": np.arange(15), "reward": np.ones(15), "done": done}
    with pytest.raises(DataError, match="log the reset as a step"):
        saved(
            tmp_path,
            {name: np.stack([array] * 2, axis=1) for name, array in arrays.items()},
            pos=15,
            step_limit=3,
        )
