"""A store means what its files mean, under the options that it remembers or is given."""

import multiprocessing
import shutil
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rlpe_offline as rlpe
from known_answers import CASES, REAL_LOGS, as_keywords, runs_in
from rlpe_offline import DataError, UsageError
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.store import parts

VISITS = """user,t,page,device,goes_to,pay
1,0,home,phone,cart,0
1,1,cart,phone,bought,5
2,0,home,desk,cart,0
2,1,cart,desk,home,0
2,2,home,desk,left,1
"""
COLUMNS = {"episode": "user", "state": "page", "reward": "pay"}


def assert_same_counts(store, files, **options):
    found, expected = rlpe.load(store).counts, rlpe.load(files, **options).counts
    assert_frame_equal(found.states, expected.states)
    assert_frame_equal(found.steps, expected.steps)
    for name in ("rows", "sources", "mapping", "assumptions", "notes"):
        assert found.provenance.to_json()[name] == expected.provenance.to_json()[name]


def states(store, **options):
    return rlpe.load(store, **options).counts.states["state"].to_list()


KNOWN = [(folder / run["log"], run["args"]) for folder in (CASES, REAL_LOGS) for run in runs_in(folder)]
KNOWN = [(log, arguments) for log, arguments in KNOWN if log.is_dir() or log.stat().st_size < 2**20]


@pytest.mark.parametrize(("log", "arguments"), KNOWN, ids=[log.name for log, _ in KNOWN])
def test_known_logs(log, arguments, store):
    options = {key: value for key, value in as_keywords(arguments).items() if key not in ModelOptions.names()}
    rlpe.ingest(log, to=store, **options)
    assert_same_counts(store, log, **options)


@pytest.mark.parametrize("sample", ["sample:lecture", "sample:grid", "sample:shop"])
def test_samples_bring_their_options_and_parts_change_nothing(sample, store, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 1000)
    rlpe.ingest(sample, to=store)
    assert_same_counts(store, sample)
    assert_frame_equal(rlpe.evaluate(store).values, rlpe.evaluate(sample).values)


def test_an_episode_goes_on_in_the_next_file(write, store):
    rlpe.ingest(write("episode,step,state,reward\n7,0,a,1\n", "monday.csv"), to=store)
    rlpe.ingest(write("episode,step,state,reward\n7,1,b,2\n", "tuesday.csv"), to=store)
    assert rlpe.evaluate(store, smoothing="none").values["value"].to_list() == [3, 2]


def test_frames_keep_their_types_and_columns(store):
    frame = pl.DataFrame(
        {"episode": [1, 1], "state": [[1, 2], [3, 4]], "reward": [1.0, 2.0], "on": date(2024, 1, 1)},
    ).with_columns(kind=pl.lit("x", pl.Categorical), nothing=None, raw=b"\xff")
    rlpe.ingest(frame.lazy(), to=store)
    assert_frame_equal(pl.read_parquet(store / "*.parquet"), frame)
    assert rlpe.ingest(frame, to=store)["outcome"].item() == "unchanged"


def test_a_formats_hints_are_kept(tmp_path, store):
    for number in (1, 2):
        arrays = {"observations": [0, 1, 2], "rewards": [0.0, 1.0, number], "terminals": [False, False, True]}
        np.savez(tmp_path / f"run{number}.npz", **arrays, actions=[0, 1, 0], timeouts=[False] * 3)
        rlpe.ingest(tmp_path / f"run{number}.npz", to=store)
    assert_same_counts(store, str(tmp_path / "*.npz"))


def test_messages_name_the_original_file_and_row(write, store):
    rlpe.ingest([write(VISITS, "a.csv"), write(VISITS.replace("left,1", "left,x"), "b.csv")], to=store)
    with pytest.raises(DataError, match=r"b\.csv, row 5 \(line 6\), column 'pay'"):
        rlpe.evaluate(store, **COLUMNS)


def test_options_given_beat_the_config_which_beats_the_store(write, store):
    rlpe.ingest(write(VISITS), to=store, **COLUMNS)
    config = write('state = "device"', "rlpe.toml")
    assert states(store) == ["cart", "home"]
    assert states(store, config=config) == ["desk", "phone"]
    assert states(store, config=config, state="t") == ["0", "1", "2"]


def test_a_later_run_can_filter_and_segment(write, store):
    rlpe.ingest(write(VISITS), to=store, where="device = 'desk'", **COLUMNS)
    assert rlpe.evaluate(store).start_value == pytest.approx(1)
    assert rlpe.evaluate(store, where=pl.col("device") == "phone").start_value == pytest.approx(5)
    assert rlpe.evaluate(store, where="").start_value == pytest.approx(3)
    assert rlpe.load(store, where="").count(by="device").episodes == 2


def test_what_describes_the_old_state_gives_way_to_a_new_one(write, store):
    declared = write("home\ncart\nbought\nleft\nhelp\n", "states.txt")
    rlpe.ingest(write(VISITS), to=store, next_state="goes_to", states=declared, **COLUMNS)
    declared.unlink()
    assert states(store) == states(store, state="PAGE") == ["bought", "cart", "help", "home", "left"]
    assert states(store, state="device") == ["desk", "phone"]
    assert rlpe.fit(rlpe.load(store), state="device").solve().values["state"].to_list() == ["desk", "phone"]
    assert "help" not in str(states(store, history=2))


def test_remembered_labels_must_exist_in_a_new_state(store):
    rlpe.ingest("sample:shop", to=store)
    start = rlpe.evaluate(store).start_value
    with pytest.raises(DataError, match="remembers --terminal purchase"):
        rlpe.evaluate(store, state="channel")
    with pytest.raises(DataError, match="remembers --reward-for purchase"):
        rlpe.evaluate(store, state="channel", terminal="")
    coarse = "CASE WHEN page = 'purchase' THEN page ELSE channel END"
    assert rlpe.evaluate(store, state=coarse).start_value == pytest.approx(start)


def test_new_rows_cannot_change_what_the_old_ones_mean(write, ingest, store):
    first, second = write(VISITS, "a.csv"), write(VISITS.replace("\n1,", "\n3,").replace("\n2,", "\n4,"))
    ingest(first, **COLUMNS)
    with pytest.raises(DataError, match="has --reward pay"):
        ingest(second, reward="t")
    with pytest.raises(DataError, match="has no --where"):
        ingest(second, where="t = 0")
    assert ingest(second, **COLUMNS, step_reward=1) == ["added"]
    assert rlpe.evaluate(store).start_value == pytest.approx(3 + 1.5)
    assert ingest(first, reward="t") == ["unchanged"]
    assert rlpe.evaluate(store).start_value == pytest.approx(2 + 1.5)


def test_format_options_are_remembered_for_their_format(write, ingest, held):
    ingest(write("1,0,a,5\n", "a.csv"), format_options={"header": "episode,step,state,reward"})
    ingest(write("2,0,a,6\n", "b.csv"))
    ingest(write('{"episode": 3, "step": 0, "state": "a", "reward": 7}\n', "c.jsonl"))
    assert held() == (3, 18)


def test_a_polars_expression_is_not_remembered(write, store):
    with pytest.raises(UsageError, match="Write it as SQL"):
        rlpe.ingest(write(VISITS), to=store, state=pl.col("page"))
    assert not store.exists()


def test_no_password_reaches_the_manifest(tmp_path, store):
    with closing(sqlite3.connect(tmp_path / "log.db")) as database:
        database.executescript("CREATE TABLE log AS SELECT 1 episode, 'a' state, 2 reward")
    query = "SELECT * FROM log WHERE 'password=hunter2' != ''"
    rlpe.ingest(
        f"sqlite:///{tmp_path / 'log.db'}?password=hunter2", to=store, format_options={"query": query}
    )
    assert not any(b"hunter2" in path.read_bytes() for path in store.iterdir())


def test_duckdb_and_pandas_read_exactly_the_rows_that_count(day, ingest, store):
    ingest([day([1, 2]), day([3], "other.csv")])
    ingest(day([4, 5]), replace=True)
    ingest(day([4, 5, 6]))
    query = "SELECT count(*), sum(reward::INT) FROM read_parquet(?)"
    assert duckdb.connect().execute(query, [str(store / "*.parquet")]).fetchone() == (8, 18)
    assert sorted(pd.read_parquet(store)["episode"].unique()) == ["3", "4", "5", "6"]


def test_other_processes_can_count_a_store(day, ingest, store, tmp_path):
    ingest(day(range(5)))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert rlpe.evaluate(rlpe.load(store), executor=executor, scratch=tmp_path).start_value == 2


def test_a_store_is_never_read_as_plain_parquet(day, ingest, store, tmp_path):
    other = day([9], "other.csv")
    ingest(day([1, 2]), step_reward=10)
    for logs in ([store, other], tmp_path, str(store / "*.parquet"), next(store.glob("*.parquet"))):
        with pytest.raises(UsageError, match="store is a store"):
            rlpe.load(logs)
    packed = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "store")
    assert rlpe.evaluate(packed).start_value == pytest.approx(11.5)


def test_a_store_of_version_1_still_opens_and_grows(day, store):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "store-v1", store)
    assert rlpe.store_sources(store)["source", "rows"].rows() == [("monday.csv", 5), ("tuesday.parquet", 2)]
    values = rlpe.evaluate(store, smoothing="none").values
    assert dict(values["state", "value"].rows()) == pytest.approx({"007": 4.5, "7": 5, "end": 0})
    monday = "id;step;state;reward\n1;0;007;0,5\n1;1;end;0\n2;0;007;1,5\n2;1;7;3\n3;0;007;1,5\n"
    (store.parent / "again.csv").write_text(monday)
    assert rlpe.ingest(store.parent / "again.csv", to=store)["outcome"].item() == "unchanged"
