"""Types that pandas and Arrow have and polars lacks, in every way that they can arrive."""

import uuid
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, ipc, parquet

import rlpe_offline as rlpe
from rlpe_offline.sources.tables import read_table

STATES, REWARDS = ["pay", "home", "cart"], [1, 0, 0]  # home, cart, pay, but not in that order


@pytest.fixture(params=["parquet", "arrow", "stream", "table", "pandas"])
def carried(request, tmp_path):
    """Turns a pandas frame or an Arrow table into one kind of log."""

    def carry(frame):
        table, path = pa.table(frame) if isinstance(frame, pd.DataFrame) else frame, tmp_path / "log"
        if request.param == "parquet":
            parquet.write_table(table, path, row_group_size=2)
        elif request.param == "arrow":
            feather.write_feather(table, path, chunksize=2)
        elif request.param == "stream":
            with ipc.new_stream(path, table.schema) as out:
                out.write_table(table, max_chunksize=2)
        elif request.param == "table":
            return table
        else:
            return table.to_pandas() if frame is table else frame
        return path

    return carry


def start_value(log, **options):
    return rlpe.evaluate(log, gamma=0.5, smoothing="none", **options).start_value


def test_uuids_are_read_as_their_text(carried):
    ids = [uuid.UUID(int=1), uuid.UUID("c74d97b0-1eae-257e-44aa-9d5bade97baf"), None]
    table = pa.table({"id": pa.array([id and id.bytes for id in ids], pa.uuid())})
    assert read_table(carried(table))["id"].to_list() == [id and str(id) for id in ids]


def test_bytes_that_are_text_stay_text(carried):
    table = pa.table({"id": [b"sixteen letters!", "é€😀".encode(), b"\xff\x00", b"\xed\xa0\x80"]})
    assert read_table(carried(table))["id"].to_list() == ["sixteen letters!", "é€😀", "ff00", "eda080"]


def test_uuids_tell_episodes_apart(carried, tmp_path):
    ids = pa.array([uuid.UUID(int=2**127 + n).bytes for n in (1, 2, 1, 2)], pa.uuid())
    log = pa.table({"episode": ids, "step": [0, 0, 1, 1], "state": list("aabb"), "reward": [0, 0, 2, 6]})
    rlpe.ingest(carried(log), to=tmp_path / "store")
    assert [start_value(carried(log)), start_value(tmp_path / "store")] == pytest.approx([2, 2])


@pytest.mark.parametrize(("offset", "hour"), [("+05:30", 17), ("+02:00", 14), ("-03:30", 12)])
def test_an_offset_keeps_the_instant(carried, offset, hour):
    noon = datetime(2024, 7, 1, 12, tzinfo=UTC)
    times = read_table(carried(pa.table({"at": pa.array([noon], pa.timestamp("us", offset))})))["at"]
    assert (times.item(), times.dt.hour().item()) == (noon, hour)


def test_an_offset_inside_an_unused_column_is_no_obstacle(carried, capfd):
    kind = pa.list_(pa.struct({"at": pa.timestamp("ms", "+05:45")}))
    log = pa.table({"episode": [1], "state": ["a"], "reward": [3], "seen": pa.array([[{"at": 0}]], kind)})
    assert start_value(carried(log)) == pytest.approx(3)
    assert "panic" not in capfd.readouterr().err


@pytest.mark.parametrize("closed", ["left", "right", "both", "neither"])
@pytest.mark.parametrize("breaks", [[-1, 0, 5, 9], [0.0, 0.25, 1.5], pd.date_range("2024", periods=3)])
def test_intervals_are_labelled_as_pandas_prints_them(carried, closed, breaks):
    cells = pd.IntervalIndex.from_breaks(breaks, closed)
    assert read_table(carried(pd.DataFrame({"x": cells})))["x"].to_list() == list(map(str, cells))


@pytest.mark.parametrize("carried", ["arrow", "table", "pandas"], indirect=True)  # Parquet cannot hold them
def test_the_bins_of_cut_keep_their_order(carried, request):
    log = carried(pd.DataFrame({"x": pd.cut([50, 1, 7, -1], [0, 5, 10, 100])}))
    if isinstance(log, Path):  # pandas cannot read it back, nor can pyarrow with pandas' type registered
        request.addfinalizer(partial(pa.register_extension_type, pa.array(pd.interval_range(0, 1)).type))
        pa.unregister_extension_type("pandas.interval")
    assert read_table(log)["x"].sort().to_list() == [None, "(0, 5]", "(5, 10]", "(10, 100]"]


@pytest.mark.parametrize("freq", ["Y", "Y-JUN", "Q", "Q-MAR", "2M", "W", "W-WED", "D", "h", "min", "s", "ms"])
def test_periods_are_the_times_at_which_they_start(carried, freq):
    cells = pd.PeriodIndex(["1969-03-04 05:06:07", "2024-11-30 23:59:58", None], freq=freq)
    times = read_table(carried(pd.DataFrame({"x": cells})))["x"].to_list()
    assert times == [*cells[:2].to_timestamp(), None]


def test_ordered_categories_order_the_rows(carried):
    stage = pd.Categorical(["high", "low", "mid"], ["low", "unused", "mid", "high"], ordered=True)
    log = pd.DataFrame({"episode": 1, "step": stage, "state": STATES, "reward": REWARDS})
    assert start_value(carried(log)) == pytest.approx(0.25)


@pytest.mark.parametrize("carried", ["arrow", "table", "pandas"], indirect=True)  # Parquet keeps only text's
def test_ordered_numbers_may_count_down(carried):
    log = pd.DataFrame({"episode": 1, "state": STATES, "reward": REWARDS})
    assert start_value(carried(log.assign(step=pd.Categorical([1, 3, 2], [3, 2, 1], True)))) == 0.25


def test_categories_without_an_order_give_none(carried):
    stage = pd.Categorical(["high", "low", "mid"], ["low", "mid", "high"])
    with pytest.raises(rlpe.DataError, match="step"):
        start_value(carried(pd.DataFrame({"episode": 1, "step": stage, "state": STATES, "reward": REWARDS})))


def test_chunks_that_disagree_on_the_order_keep_their_labels():
    chunks = [pa.array(pd.Categorical(order, order, ordered=True)) for order in (["a", "b"], ["b", "a"])]
    cells = read_table(pa.table({"x": pa.chunked_array(chunks)}))["x"]
    assert (cells.dtype, cells.to_list()) == (pl.String, ["a", "b", "b", "a"])


def test_a_long_stream_keeps_its_rows_in_order(tmp_path):
    table = pa.table({"n": np.arange(9_000_000)})
    with ipc.new_stream(tmp_path / "log", table.schema) as out:
        out.write_table(table, max_chunksize=10_000)
    assert read_table(tmp_path / "log").equals(pl.DataFrame(table))


def test_a_polars_frame_may_hold_the_types_of_pandas(tmp_path):
    months = pd.PeriodIndex(["2024-03", "2024-01", "2024-02"], freq="M")
    pd.DataFrame({"episode": 1, "t": months, "state": STATES, "reward": REWARDS}).to_parquet(tmp_path / "log")
    assert start_value(pl.read_parquet(tmp_path / "log")) == pytest.approx(0.25)


@pytest.mark.parametrize(
    "states",
    [
        np.array([0, 1, 0, 1]),
        ["a", 7, "a", 7],
        [("a", 1), ("a", 2)] * 2,
        np.array([[0, 0], [0, 1]] * 2),
        np.arange(8).reshape(2, 2, 2)[[0, 1, 0, 1]],
        list(np.eye(2, dtype=int)[[0, 1, 0, 1]]),
        {"x": np.zeros(4, int), "y": pd.Series([0, 1, 0, 1])},
    ],
)
def test_a_dict_of_arrays_is_a_log(states):
    log = {"observations": states, "rewards": [0, 2, 0, 6.0], "terminated": np.array([0, 1, 0, 1], bool)}
    assert start_value(log) == pytest.approx(2)


@pytest.mark.parametrize(
    ("rewards", "message"), [([1, 2], "'state' has 3 rows, and 'reward' has 2"), (1, "'reward' is one value")]
)
def test_arrays_of_unlike_lengths_are_refused(rewards, message):
    with pytest.raises(rlpe.DataError, match=message):
        rlpe.evaluate({"state": STATES, "reward": rewards})
