import h5py
import numpy as np
import pytest

import rlpe_offline as rlpe
from formats.rl_logs import (
    LIMIT,
    expected_steps,
    flat,
    lengths_of,
    read,
    steps_of,
    walks,
    without,
    write_hdf5,
    write_npz,
)
from rlpe_offline import DataError, UsageError
from rlpe_offline_formats import d3rlpy, d4rl, minari

EPISODES = walks(vectors=True)
ARRAYS = flat(EPISODES)


@pytest.mark.parametrize("batch_bytes", [1, 500, 1 << 20])
def test_steps_and_episodes_are_those_written(tmp_path, monkeypatch, batch_bytes):
    monkeypatch.setattr("rlpe_offline_formats.shared.arrays.BATCH_BYTES", batch_bytes)
    steps = read(d4rl, write_hdf5(tmp_path / "a.hdf5", flat(EPISODES[:12]), compression="gzip"))
    assert steps_of(steps) == expected_steps(EPISODES[:12])
    assert steps.select("episode", "step").rows() == [
        (i, t) for i in range(12) for t in range(len(EPISODES[i]))
    ]


def test_only_this_format_claims_it(tmp_path):
    path = str(write_hdf5(tmp_path / "a.h5", ARRAYS))
    assert [plugin.recognises(path) for plugin in (d4rl, d3rlpy, minari)] == [True, False, False]


def test_columns_of_floats_in_any_byte_order_and_precision_are_read(tmp_path):
    odd = {name: ARRAYS[name].astype(">f4")[:, None] for name in ("rewards", "terminals", "timeouts")}
    odd |= {"observations": ARRAYS["observations"].astype("f2"), "actions": ARRAYS["actions"].astype(">i2")}
    assert steps_of(read(d4rl, write_hdf5(tmp_path / "a.h5", ARRAYS | odd))) == expected_steps(EPISODES)


def test_without_next_observations_there_is_no_next_state(tmp_path):
    steps = read(d4rl, write_hdf5(tmp_path / "a.h5", without(ARRAYS, "next_observations")))
    assert steps_of(steps) == expected_steps(EPISODES, next_state=False)


def test_an_unflagged_last_row_was_cut_and_terminated_wins_over_a_timeout(tmp_path):
    arrays = {"observations": [1, 2, 3], "actions": [0] * 3, "rewards": [0] * 3}
    steps = read(
        d4rl, write_hdf5(tmp_path / "a.h5", arrays | {"terminals": [1, 0, 0], "timeouts": [1, 0, 0]})
    )
    assert steps.select("terminated", "truncated").rows() == [(True, False), (False, False), (False, True)]


def test_without_timeouts_the_limit_is_asked_for_and_then_splits_episodes(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", without(ARRAYS, "timeouts", "next_observations"))
    with pytest.raises(DataError, match="--step-limit N"):
        read(d4rl, path)
    steps = read(d4rl, path, step_limit=str(LIMIT))
    assert steps_of(steps) == expected_steps(EPISODES, next_state=False)
    assert lengths_of(steps) == [len(episode) for episode in EPISODES]
    assert read(d4rl, path, step_limit="none")["truncated"][:-1].sum() == 0


def test_with_next_observations_but_no_timeouts_no_episodes_are_made_up(tmp_path):
    steps = read(d4rl, write_hdf5(tmp_path / "a.h5", without(ARRAYS, "timeouts")))
    assert "episode" not in steps.columns
    assert steps["next_state"].to_list() == ARRAYS["next_observations"].tolist()


@pytest.mark.parametrize("unused", [{}, {"timeouts": np.zeros_like(ARRAYS["timeouts"])}])
def test_terminals_that_pile_up_at_one_length_are_questioned(tmp_path, unused):
    merged = without(ARRAYS, "timeouts") | unused | {"terminals": ARRAYS["terminals"] | ARRAYS["timeouts"]}
    path = write_hdf5(tmp_path / "a.h5", merged)
    with pytest.raises(DataError, match=f"--step-limit {LIMIT}"):
        read(d4rl, path)
    assert steps_of(read(d4rl, path, step_limit=LIMIT)) == expected_steps(EPISODES)


@pytest.mark.parametrize("limit", ["0", "-3", "1.5", "soon", "9" * 30])
def test_a_senseless_limit_is_a_usage_error(tmp_path, limit):
    with pytest.raises(UsageError, match="step_limit takes"):
        read(d4rl, write_hdf5(tmp_path / "a.h5", ARRAYS), step_limit=limit)


def test_images_are_refused_and_other_arrays_can_be_chosen(tmp_path):
    rows = np.arange(len(ARRAYS["rewards"]))
    images = np.zeros((len(rows), 32, 32, 3), "u1")
    more = {"observations": images, "next_observations": images, "infos/cell": rows, "infos/goal": -rows}
    path = write_hdf5(tmp_path / "a.h5", ARRAYS | more)
    with pytest.raises(DataError, match=r"32 × 32 × 3 numbers.*-O state="):
        read(d4rl, path)
    steps = read(d4rl, path, state="infos/cell", keep="infos/goal")
    assert steps.select("state", "infos/goal").rows() == [(i, -i) for i in rows]
    assert "next_state" not in steps.columns


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": ARRAYS["rewards"][1:]}, "reward array has .* rows where"),
        ({"terminals": ARRAYS["terminals"] * 0.99}, "only 0 and 1, but it holds 0.99"),
        ({"timeouts": np.where(ARRAYS["timeouts"], np.nan, 0)}, "it holds nan"),
        ({"terminals": np.zeros(0)}, "no steps"),
        ({"actions": 3}, "action array has no rows"),
        ({"actions": np.zeros(len(ARRAYS["rewards"]), "i4,i4")}, "neither numbers nor text"),
        ({"observations": np.zeros((len(ARRAYS["rewards"]), 0))}, "not numbers or text"),
    ],
)
def test_arrays_that_make_no_sense_are_named(tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        read(d4rl, write_hdf5(tmp_path / "a.h5", ARRAYS | change))


@pytest.mark.parametrize("way", ["external link", "link to a link", "virtual", "external storage"])
def test_other_files_are_never_read(tmp_path, way):
    rewards = ARRAYS["rewards"]
    other = str(write_hdf5(tmp_path / "other.h5", {"rewards": rewards}))
    with h5py.File(write_hdf5(tmp_path / "a.h5", without(ARRAYS, "rewards")), "a") as file:
        if way == "external link":
            file["rewards"] = h5py.ExternalLink(other, "rewards")
        elif way == "link to a link":
            file["there"], file["rewards"] = h5py.ExternalLink(other, "/"), h5py.SoftLink("/there/rewards")
        elif way == "virtual":
            layout = h5py.VirtualLayout(rewards.shape, rewards.dtype)
            layout[:] = h5py.VirtualSource(other, "rewards", rewards.shape)
            file.create_virtual_dataset("rewards", layout)
        else:
            file.create_dataset("rewards", rewards.shape, "f8", external=[(other, 0, rewards.nbytes)])
    with pytest.raises(DataError, match="rewards is a link, or keeps its data in other files"):
        read(d4rl, tmp_path / "a.h5")


@pytest.mark.parametrize("rows", [1000, 100_000])
def test_rows_that_were_reserved_but_never_written_are_refused(tmp_path, rows):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, array in ARRAYS.items():
            shape = array.shape[1:]
            file.create_dataset(name, (rows, *shape), array.dtype, chunks=(100, *shape))[: len(array)] = array
    with pytest.raises(DataError, match="never filled"):
        read(d4rl, tmp_path / "a.h5")


def maze(*episodes):
    """The flag is on, and the reward 1, wherever the state is 9. Each episode runs to its time limit."""
    states = np.concatenate(episodes)
    timeouts = np.concatenate([np.arange(len(episode)) == len(episode) - 1 for episode in episodes])
    goal = states == 9
    return {
        "observations": states,
        "actions": 0 * states,
        "rewards": 1.0 * goal,
        "terminals": goal,
        "timeouts": timeouts,
    }


@pytest.mark.parametrize("write", [write_hdf5, write_npz])
@pytest.mark.parametrize("first", [[0, 1, 9, 9, 9, 9], [0, 1, 9, 9, 1, 9, 9, 9]], ids=["stays", "strays"])
def test_a_flag_that_stays_on_at_the_goal_starts_no_episodes(tmp_path, write, first):
    path = write(tmp_path / ("a.npz" if write is write_npz else "a.h5"), maze(first, [0, 1, 9, 9, 9, 9]))
    with pytest.raises(DataError, match="--after-terminal"):
        rlpe.evaluate(path)
    result = rlpe.evaluate(path, gamma=0.5, after_terminal="drop", smoothing="none")
    assert (result.summary["episodes"], result.start_value) == (2, pytest.approx(0.25))


def test_the_limit_shows_a_flag_that_stays_on_without_timeouts(tmp_path):
    arrays = without(maze([0, 1, 9, 9], [0, 1, 1, 9], [0, 9, 9, 9]), "timeouts")
    assert lengths_of(read(d4rl, write_hdf5(tmp_path / "a.h5", arrays), step_limit=4)) == [4, 4, 4]


@pytest.mark.parametrize("limit", [{}, {"step_limit": 3}])
def test_episodes_of_one_step_are_no_flag_that_stays_on(tmp_path, limit):
    arrays = maze([9, 9, 9, 9, 0, 1, 1], [9, 9, 0, 9, 9])
    path = write_hdf5(tmp_path / "a.h5", without(arrays, "timeouts") if limit else arrays)
    assert lengths_of(read(d4rl, path, **limit)) == [1, 1, 1, 1, 3, 1, 1, 2, 1]
