from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from formats.rl_logs import (
    LIMIT,
    d3rlpy_arrays,
    d3rlpy_v0_arrays,
    d3rlpy_v1_arrays,
    expected_steps,
    lengths_of,
    read,
    steps_of,
    walks,
    without,
    write_hdf5,
)
from rlpe_offline import DataError
from rlpe_offline_formats import d3rlpy, d4rl, minari

FROZENLAKE = Path(__file__).parents[3] / "shared" / "logs" / "frozenlake"
EPISODES = walks(40)
each_version = pytest.mark.parametrize("arrays_of", [d3rlpy_arrays, d3rlpy_v1_arrays, d3rlpy_v0_arrays])


@each_version
@pytest.mark.parametrize("vectors", [False, True])
def test_steps_are_those_written(tmp_path, arrays_of, vectors):
    episodes = walks(15, vectors=vectors)
    path = write_hdf5(tmp_path / "a.h5", arrays_of(episodes))
    steps = read(d3rlpy, path)
    assert steps_of(steps) == expected_steps(episodes, next_state=arrays_of is d3rlpy_v0_arrays)
    assert lengths_of(steps) == [len(episode) for episode in episodes]
    assert [plugin.recognises(str(path)) for plugin in (d3rlpy, d4rl, minari)] == [True, False, False]


@each_version
def test_a_dump_made_without_timeouts_is_questioned(tmp_path, arrays_of):
    path = write_hdf5(tmp_path / "a.h5", arrays_of([replace(episode, ended=True) for episode in EPISODES]))
    with pytest.raises(DataError, match=f"--step-limit {LIMIT}"):
        read(d3rlpy, path)
    assert read(d3rlpy, path, step_limit=LIMIT)["terminated"].sum() == sum(e.ended for e in EPISODES)
    assert read(d3rlpy, path, step_limit="none")["terminated"].sum() == len(EPISODES)


def test_tuple_observations_become_parts(tmp_path):
    arrays = without(d3rlpy_arrays(EPISODES[:1]), "observations_0")
    rows = np.arange(len(EPISODES[0]))
    arrays |= {"observations_0_0": rows[:, None], "observations_0_1": np.stack([rows + 1, rows + 2], 1)}
    states = read(d3rlpy, write_hdf5(tmp_path / "a.h5", arrays))["state"].to_list()
    assert states == [{"0": i, "1_0": i + 1, "1_1": i + 2} for i in rows]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_episodes": 10**15}, "has no 'observations_3'"),
        ({"num_episodes": np.nan}, "not one whole number"),
        ({"num_episodes": 0}, "no steps"),
        ({"observations_1": np.zeros((len(EPISODES[1]), 2))}, "changes its shape"),
        ({"observations_1": np.zeros((len(EPISODES[1]), 1, 84, 84), "u1")}, "1 × 84 × 84 numbers"),
        ({"actions_2": np.zeros((99, 1))}, "action of episode 2 has 99 rows"),
        ({"terminated_0": [0, 1]}, "one flag"),
    ],
)
def test_a_dump_that_makes_no_sense_is_refused(tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        read(d3rlpy, write_hdf5(tmp_path / "a.h5", d3rlpy_arrays(EPISODES[:3]) | change))


@pytest.mark.skipif(not FROZENLAKE.exists(), reason="the real logs are absent")
def test_a_dump_written_by_d3rlpy_has_the_steps_of_the_minari_dataset_it_was_made_from(tmp_path):
    dumped = d3rlpy.scan(str(FROZENLAKE / "d3rlpy.h5"), scratch=tmp_path).collect()
    original = minari.scan(str(FROZENLAKE / "hdf5-v0"), scratch=tmp_path).collect()
    assert len(dumped) == 7119
    assert steps_of(dumped) == steps_of(original.drop("next_state"))
