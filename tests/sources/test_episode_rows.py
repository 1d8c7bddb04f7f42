"""Tables with an episode in each row, and the folders of Hugging Face and LeRobot."""

import json

import polars as pl
import pytest

import rlpe_offline as rlpe
from rlpe_offline.testing import check_format
from rlpe_offline_formats import huggingface, lerobot
from table_reading import written

# At γ = 0.5 the first episode returns 2, and the second 6.
STATES, REWARDS, VALUE = [["a", "b"], ["c"]], [[0, 4], [6]], 4
STEPS = [[{"state": "a", "reward": 0}, {"state": "b", "reward": 4}], [{"state": "c", "reward": 6}]]
FLAT = pl.DataFrame({"episode": [1, 1, 2], "state": ["a", "b", "c"], "reward": [0, 4, 6]})
LAYOUTS = {
    "lists": {"states": STATES, "rewards": REWARDS, "tags": [["x"], ["y", "z"]], "timestamp": [5, 5]},
    "one more state": {"obs": [["a", "b", "end"], ["c", "end"]], "rewards": REWARDS, "terminated": [1, 1]},
    "vectors": {"obs": [[[0, 0], [0, 1]], [[1, 1]]], "rewards": REWARDS, "episode_id": ["p", "q"]},
    "one reward": {"states": STATES, "dones": [[False, True], [True]], "reward": [4, 6]},
    "steps": {"run": ["p", "q", "empty"], "steps": [*STEPS, []]},
    "a record of lists": {"steps": [{"state": s, "reward": r} for s, r in zip(STATES, REWARDS, strict=True)]},
    "events": {"episode_id": ["p", "q"], "timestamp": [5, 5], "events": STEPS},
    "steps and a region": {"state": ["CA", "NY"], "steps": STEPS},
    "steps and a total": {"reward": [4, 6], "steps": STEPS},
}


def start_value(log, **options):
    return rlpe.evaluate(log, gamma=0.5, smoothing="none", **options).start_value


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["parquet", "ipc", "ndjson", "frame"])
def test_an_episode_in_a_row_gives_its_steps(tmp_path, layout, kind):
    log = pl.DataFrame(LAYOUTS[layout])
    if kind != "frame":
        getattr(log, f"write_{kind}")(log := tmp_path / "log")
    assert start_value(log) == pytest.approx(VALUE)


def test_named_columns_and_expressions_find_their_lists():
    log = pl.DataFrame({"page": STATES, "paid": REWARDS})
    assert start_value(log, state="page", reward="2 * paid") == pytest.approx(2 * VALUE)


def test_the_episodes_of_two_files_stay_apart_in_a_store_too(tmp_path):
    for row in (0, 1):
        pl.DataFrame(LAYOUTS["lists"])[row].drop("timestamp").write_parquet(tmp_path / f"{row}.parquet")
    rlpe.ingest(logs := f"{tmp_path}/*.parquet", to=tmp_path / "store")
    assert [start_value(logs), start_value(tmp_path / "store")] == pytest.approx([VALUE, VALUE])


def test_a_store_never_pays_an_episodes_column_on_every_step(tmp_path):
    pl.DataFrame({"score": [4, 6], "steps": STEPS}).write_parquet(log := tmp_path / "log.parquet")
    rlpe.ingest(log, to=tmp_path / "named", reward="score")
    assert start_value(tmp_path / "named") == pytest.approx(VALUE)
    rlpe.ingest(log, to=tmp_path / "unnamed")
    with pytest.raises(rlpe.DataError, match="'score' belongs to a whole episode"):
        start_value(tmp_path / "unnamed", reward="score")


@pytest.mark.parametrize("rewards", [[0, 4, 1], [0], None])
def test_lists_that_do_not_fit_are_a_bad_row(rewards):
    log = pl.DataFrame({"states": [*STATES, *STATES, ["a", "b"]], "rewards": [*REWARDS, *REWARDS, rewards]})
    with pytest.raises(rlpe.DataError, match="'states' and 'rewards' do not fit"):
        start_value(log)


def test_a_steps_vector_and_basket_are_no_episodes():
    log = FLAT.with_columns(state=pl.Series([[0, 0], [0, 1], [1, 1]]), basket=pl.Series([*STEPS, []]))
    assert start_value(log) == pytest.approx(VALUE)


@pytest.mark.parametrize("beside", [{"done": [0, 1]}, {"episode": [1, 1]}, {"t": [0, 1]}, {"action": [0, 1]}])
def test_a_step_with_several_rewards_is_no_episode(beside):
    with pytest.raises(rlpe.DataError, match="reward"):
        start_value(pl.DataFrame({"obs": [[0, 1], [1, 1]], "reward": [[1, 2], [3, 4]], **beside}))


def save_to_disk(folder, *shards):
    """Lays out a folder as datasets 5.2 does, with a cache file such as `map` leaves."""
    names = [f"data-{number:05}-of-{len(shards):05}.arrow" for number in range(len(shards))]
    written(folder / "state.json", json.dumps({"_data_files": [{"filename": name} for name in names]}))
    written(folder / "dataset_info.json", '{"features": {}}')
    for name, shard in zip([*names, "cache-1f.arrow"], [*shards, shards[0]], strict=True):
        shard.write_ipc_stream(folder / name)
    return folder


def test_a_hugging_face_dataset_is_its_listed_shards(tmp_path):
    check_format(huggingface, save_to_disk(tmp_path / "steps", FLAT[:1], FLAT[1:]), rows=3)
    assert start_value(tmp_path / "steps") == pytest.approx(VALUE)
    assert start_value(save_to_disk(tmp_path / "rows", pl.DataFrame(LAYOUTS["lists"]))) == pytest.approx(
        VALUE
    )


def test_one_of_several_splits_must_be_named(tmp_path):
    written(tmp_path / "dataset_dict.json", '{"splits": ["train", "test"]}')
    save_to_disk(tmp_path / "train", FLAT[:2])
    save_to_disk(tmp_path / "test", FLAT[2:])
    with pytest.raises(rlpe.DataError, match="'train' or 'test'"):
        start_value(tmp_path)
    assert start_value(tmp_path, format_options={"split": "test"}) == pytest.approx(6)


@pytest.mark.parametrize("file", ["episode_{episode_index:06d}", "file-{file_index:03d}"])
def test_a_lerobot_dataset_is_read_whole_or_not_at_all(tmp_path, file):
    frames = pl.DataFrame(
        {
            "observation.state": [[0.0, 0.0], [0.0, 1.0], [1.0, 1.0]],
            "episode_index": [0, 0, 1],
            "frame_index": [0, 1, 0],
            "next.reward": [0.0, 4, 6],
            "next.done": [False, True, True],
        }
    )
    info = {
        "codebase_version": "v3.0" if file.startswith("file") else "v2.1",
        "data_path": f"data/chunk-000/{file}.parquet",
        "total_frames": 3,
        "features": {name: {"dtype": str(dtype).lower()} for name, dtype in frames.schema.items()},
    }
    written(tmp_path / "set/meta/info.json", json.dumps(info))
    for number, episode in enumerate(frames.partition_by("episode_index")):
        path = tmp_path / "set" / info["data_path"].format(episode_index=number, file_index=number)
        episode.write_parquet(written(path, b""))
    check_format(lerobot, tmp_path / "set", rows=3)
    assert start_value(tmp_path / "set") == pytest.approx(VALUE)
    path.unlink()
    with pytest.raises(rlpe.DataError, match="hold 2 frames.*lists 3"):
        start_value(tmp_path / "set")
