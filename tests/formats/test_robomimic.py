import numpy as np
import pytest

import rlpe_offline as rlpe
from formats.rl_logs import write_hdf5
from rlpe_offline.testing import check_format
from rlpe_offline_formats import robomimic
from table_reading import cells


def write(path, *dones, next_obs=True):
    """Each demonstration walks along a line, and is paid 1 on each step that is done."""
    arrays = {"mask/valid": np.array(["demo_1"], "S")}
    for number, done in enumerate(dones):
        places = np.arange(len(done) + 1.0)[:, None]
        demo = {"actions": np.ones((len(done), 2)), "rewards": np.array(done, float), "dones": done}
        for group, rows in {"obs": places[:-1], **({"next_obs": places[1:]} if next_obs else {})}.items():
            demo |= {f"{group}/place": rows, f"{group}/grip": 0 * rows}
            demo[f"{group}/image"] = np.zeros((len(done), 32, 32, 3), "u1")
        arrays |= {f"data/demo_{number}/{name}": array for name, array in demo.items()}
    return write_hdf5(path / "low_dim.hdf5", arrays)


def start_value(log, **options):
    return rlpe.evaluate(log, gamma=0.5, smoothing="none", **options).start_value


@pytest.mark.parametrize("next_obs", [True, False])
def test_demonstrations_are_episodes_without_their_images(tmp_path, next_obs):
    path = write(tmp_path, [0, 1], [1], next_obs=next_obs)
    check_format(robomimic, path, rows=3)
    assert start_value(path) == pytest.approx((0.5 + 1) / 2)


def test_a_mask_and_keys_choose_what_is_read(tmp_path):
    table = cells(write(tmp_path, [1], [0, 0]), mask="valid", state="place")
    assert table["state"] == [{"place": 0}, {"place": 1}]
    assert table["next_state"] == [{"place": 1}, {"place": 2}]
    assert table["truncated"] == [False, True]


def test_dones_that_stay_on_after_success_are_a_question(tmp_path):
    path = write(tmp_path, [0, 1, 1, 1])
    with pytest.raises(rlpe.DataError, match="More rows follow an end flag"):
        start_value(path)
    assert start_value(path, after_terminal="drop") == pytest.approx(0.5)


def test_dones_at_a_time_limit_are_a_question(tmp_path):
    with pytest.raises(rlpe.DataError, match="stop at exactly 3 steps"):
        start_value(write(tmp_path, *[[0, 0, 1]] * 4))
