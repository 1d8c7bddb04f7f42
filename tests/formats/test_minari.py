import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

from formats.rl_logs import (
    STATES,
    Episode,
    discrete,
    expected_steps,
    lengths_of,
    read,
    steps_of,
    walks,
    write_minari,
)
from rlpe_offline import DataError
from rlpe_offline_formats import minari

MORE = Path(__file__).parents[3] / "shared" / "logs" / "more"
each_storage = pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])


@each_storage
@pytest.mark.parametrize("vectors", [False, True])
def test_steps_are_those_written_without_padding(tmp_path, storage, vectors):
    episodes = walks(15, vectors=vectors)
    steps = read(minari, write_minari(tmp_path / "walk-v0", episodes, storage))
    assert steps_of(steps) == expected_steps(episodes)
    assert steps.select("episode", "step").rows() == [
        (i, t) for i, e in enumerate(episodes) for t in range(len(e))
    ]


@each_storage
def test_small_batches_and_scratch_files_give_the_same_steps(tmp_path, storage, monkeypatch):
    monkeypatch.setattr("rlpe_offline_formats.shared.arrays.BATCH_BYTES", 8000)
    monkeypatch.setattr("rlpe_offline_formats.shared.batches.IN_MEMORY_BYTES", 1000)
    episodes = walks(15)
    assert steps_of(read(minari, write_minari(tmp_path / "d", episodes, storage))) == expected_steps(episodes)
    assert list(tmp_path.glob("*.arrow"))


@pytest.mark.parametrize("part", ["", "data", "data/main_data.hdf5"])
def test_folder_data_folder_and_file_are_the_same_log(tmp_path, part):
    episodes = walks(4)
    source = write_minari(tmp_path / "d", episodes) / part
    assert minari.recognises(str(source))
    assert steps_of(read(minari, source)) == expected_steps(episodes)
    assert minari.hints(str(source)) == {"episode_scope": "file", "states": list(range(STATES))}


def test_a_main_file_on_its_own_is_read(tmp_path):
    episodes = walks(4)
    alone = Path(
        shutil.copy(write_minari(tmp_path / "d", episodes) / "data/main_data.hdf5", tmp_path / "x.h5")
    )
    assert minari.recognises(str(alone))
    assert steps_of(read(minari, alone)) == expected_steps(episodes)


@pytest.mark.parametrize("part", ["data/2", "data/2/part-0.parquet"])
def test_one_episode_named_by_a_glob_loses_its_padding_too(tmp_path, part):
    episodes = walks(4)
    source = write_minari(tmp_path / "d", episodes, "parquet") / part
    assert minari.recognises(str(source))
    assert steps_of(read(minari, source)) == expected_steps(episodes[2:3])


def test_other_folders_and_parquet_files_are_not_claimed(tmp_path):
    (tmp_path / "7").mkdir()
    (tmp_path / "metadata.json").write_text('{"rows": 1}')
    pl.DataFrame({"state": [1]}).write_parquet(tmp_path / "7" / "part-0.parquet")
    assert not any(minari.recognises(str(tmp_path / part)) for part in ("", "7", "7/part-0.parquet"))


@each_storage
def test_a_tuple_keeps_its_order_past_ten_parts(tmp_path, storage):
    episodes = walks(2)
    folder = write_minari(tmp_path / "d", episodes, storage, {}, lambda o: tuple(o + i for i in range(12)))
    first = episodes[0].observations[0]
    assert list(read(minari, folder)["state"][0].items()) == [(str(i), first + i) for i in range(12)]
    assert read(minari, folder, state="observations/11")["state"][0] == first + 11


@each_storage
def test_nested_spaces_become_flat_parts_in_the_order_of_the_declared_states(tmp_path, storage):
    pair = {"type": "MultiDiscrete", "nvec": [2, 3], "start": [0, 0]}
    inner = {"type": "Tuple", "subspaces": [pair]}
    space = {"type": "Dict", "subspaces": {"z": discrete(5, start=1), "a": inner}}
    episodes = walks(5)
    folder = write_minari(
        tmp_path / "d", episodes, storage, space, lambda o: {"z": o, "a": (np.stack([o % 2, o % 3], 1),)}
    )
    states = read(minari, folder)["state"].to_list()
    assert states == [{"a_0_0": s % 2, "a_0_1": s % 3, "z": s} for s, *_ in expected_steps(episodes)]
    assert list(states[0]) == ["a_0_0", "a_0_1", "z"]
    declared = [f"{a}|{b}|{z}" for a in range(2) for b in range(3) for z in range(1, 6)]
    assert minari.hints(str(folder))["states"] == declared


@pytest.mark.parametrize("space", [discrete(10**18), {"type": "Box", "shape": [1]}])
def test_huge_and_continuous_spaces_declare_no_states(tmp_path, space):
    assert "states" not in minari.hints(str(write_minari(tmp_path / "d", walks(1), space=space)))


@each_storage
def test_images_are_refused_and_another_array_can_be_the_state(tmp_path, storage):
    image = {"type": "Box", "dtype": "uint8", "shape": [32, 32]}
    space = {"type": "Dict", "subspaces": {"image": image, "cell": discrete(STATES)}}
    episodes = walks(3)
    folder = write_minari(
        tmp_path / "d",
        episodes,
        storage,
        space,
        lambda o: {"image": np.zeros((len(o), 340), "u1"), "cell": o},
    )
    with pytest.raises(DataError, match=r"observations/image holds 32 × 32 .* -O state="):
        read(minari, folder)
    assert steps_of(read(minari, folder, state="observations/cell")) == expected_steps(episodes)
    assert minari.hints(str(folder), state="observations/cell")["states"] == list(range(STATES))
    both = "observations/cell, infos/clock"
    assert read(minari, folder, state=both)["next_state"][0] == {
        "infos_clock": 1,
        "cell": episodes[0].observations[1],
    }
    assert "states" not in minari.hints(str(folder), state=both)
    with pytest.raises(DataError, match=r"has no .*infos/clok.*clock"):
        read(minari, folder, state="infos/clok")


def test_text_observations_and_rewards_in_a_column_are_read(tmp_path):
    words = np.array(["007", "é", "7"], h5py.string_dtype())
    folder = write_minari(tmp_path / "d", [Episode(words, np.array([0, 1]), np.array([[1.0], [2.0]]), True)])
    assert read(minari, folder).select("state", "reward", "next_state").rows() == [
        ("007", 1, "é"),
        ("é", 2, "7"),
    ]


def test_whole_number_rewards_may_be_followed_by_fractions(tmp_path):
    episodes = [Episode(np.arange(2), np.zeros(1, int), np.array([r]), True) for r in (1, 0.5)]
    for storage in "hdf5", "arrow", "parquet":
        assert read(minari, write_minari(tmp_path / storage, episodes, storage))["reward"].to_list() == [
            1,
            0.5,
        ]


@each_storage
def test_a_missing_episode_is_an_error(tmp_path, storage):
    data = write_minari(tmp_path / "d", walks(3), storage) / "data"
    if storage == "hdf5":
        with h5py.File(data / "main_data.hdf5", "a") as file:
            del file["episode_1"]
    else:
        shutil.rmtree(data / "1")
    with pytest.raises(DataError, match="declares 3 episodes but holds 2"):
        read(minari, data)


def test_an_episode_without_its_final_observation_is_an_error(tmp_path):
    folder = write_minari(tmp_path / "d", walks(3), split=lambda observations: observations[:-1])
    with pytest.raises(DataError, match="observation of episode 0 has"):
        read(minari, folder)


def test_a_group_that_contains_itself_is_refused(tmp_path):
    folder = write_minari(tmp_path / "d", walks(1), space={}, split=lambda o: {"x": o})
    with h5py.File(folder / "data/main_data.hdf5", "a") as file:
        file["episode_0/observations/again"] = file["episode_0/observations"]
    with pytest.raises(DataError, match="nests over 16 deep"):
        read(minari, folder)


@pytest.mark.parametrize(
    "space",
    [
        "[" * 100_000,
        "3",
        '{"subspaces": 3}',
        '{"shape": [null]}',
        '{"type": "Discrete", "n": "x"}',
        '{"subspaces": [' * 40 + "]}" * 40,
    ],
)
def test_a_damaged_declaration_is_named(tmp_path, space):
    folder = write_minari(tmp_path / "d", walks(1))
    metadata = {"total_episodes": 1, "total_steps": 1, "observation_space": space}
    (folder / "data/metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(DataError, match=r"metadata\.json is damaged"):
        read(minari, folder)


@pytest.mark.skipif(not MORE.exists(), reason="the real logs are absent")
@pytest.mark.parametrize(("name", "count"), [("blackjack", 18), ("cartpole", 316)])
def test_datasets_written_by_minari_agree_in_every_storage(tmp_path, name, count):
    hdf5, arrow, parquet = (
        minari.scan(str(MORE / name / f"{storage}-v0"), scratch=tmp_path).collect()
        for storage in ("hdf5", "arrow", "parquet")
    )
    assert (len(hdf5), len(lengths_of(hdf5))) == (count, 12)
    assert steps_of(hdf5) == steps_of(arrow) == steps_of(parquet)
