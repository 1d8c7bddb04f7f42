"""An ingest refuses what could never be evaluated, and then leaves no trace."""

import polars as pl
import pytest

import rlpe_offline as rlpe
from rlpe_offline import DataError, UsageError

HEADER = "episode,step,state,reward\n"
BAD_CELL = HEADER + "".join(f"{id},0,a,1\n" for id in range(100, 20_100)) + "5,0,a,lots\n"
BAD = {
    "a bad cell": (BAD_CELL, r"bad\.csv, row 20001 \(line 20002\), column 'reward'"),
    "too many cells": (HEADER + "5,0,a,1,extra\n", "row 1.*too many cells"),
    "a missing column": ("episode,step,state\n5,0,a\n", "it lacks 'reward'"),
    "a renamed column": ("episode,step,state,pay\n5,0,a,1\n", "lacks 'reward'; and it also has 'pay'"),
    "a further column": (HEADER[:-1] + ",note\n5,0,a,1,x\n", "it also has 'note'"),
    "another kind of order": (HEADER + "5,2024-01-01,a,1\n", "column 'step'.*not a number"),
    "nothing": ("", "empty"),
}


def files_of(store):
    return {path.name: path.read_bytes() for path in store.iterdir()}


@pytest.mark.parametrize(("text", "message"), BAD.values(), ids=BAD)
def test_one_bad_file_stops_the_whole_ingest(day, write, ingest, store, text, message):
    ingest(day([1]))
    before = files_of(store)
    with pytest.raises(DataError, match=message):
        ingest([day([2], "good.csv"), write(text, "bad.csv")])
    assert files_of(store) == before


@pytest.mark.parametrize(
    ("text", "options"),
    [(BAD_CELL, {}), (HEADER, {}), (HEADER + "1,0,a,1\n", {"state": "stat"}), ("page,reward\na,x\n", {})],
    ids=["bad cell", "no rows", "misspelt column", "bad cell and no state"],
)
def test_a_first_ingest_that_fails_leaves_no_folder(write, tmp_path, text, options):
    with pytest.raises(DataError):
        rlpe.ingest(write(text), to=tmp_path / "new" / "store", **options)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("text", "first", "later"),
    [
        ("episode,state\n1,a\n1,b\n", {}, {"step_reward": 1}),
        ("episode,state,reward\n1,a,1\n2,end,1\n", {"terminal": "end"}, {"finished": True}),
        ("visit,page,reward\n1,a,1\n", {}, {"state": "page", "episode": "visit"}),
        ("episode,s,obs,reward\n1,a,b,1\n", {}, {"state": "obs"}),
    ],
    ids=["no reward", "open episodes", "no usual names", "rival names"],
)
def test_what_a_later_option_settles_is_no_reason(write, store, text, first, later):
    rlpe.ingest(write(text), to=store, **first)
    assert rlpe.evaluate(store, **later).start_value == pytest.approx(1)


def test_add_admits_other_columns_but_not_other_roles(write, ingest, held):
    ingest(write("episode,t,state,reward\n1,0,a,1\n", "a.csv"))
    assert ingest(write("reward,state,t,episode,note\n2,a,0,2,x\n", "b.csv"), add=True) == ["added"]
    with pytest.raises(DataError, match="its state would be 'obs'"):
        ingest(write("episode,t,obs,reward\n3,0,a,1\n", "c.csv"), add=True)
    with pytest.raises(DataError, match="has 'reward' as its reward"):
        ingest(write("episode,t,state\n3,0,a\n", "c.csv"), add=True)
    assert held() == (2, 3)


def test_a_new_option_is_tried_on_the_old_rows_too(day, ingest):
    ingest(day([-1]))
    with pytest.raises(DataError, match=r"export\.csv, row 2.*negative weight"):
        ingest(day([2], "b.csv"), weight="reward")


def test_skipped_rows_are_kept_and_listed(write, store, tmp_path):
    rlpe.ingest(write(BAD_CELL), to=store, on_error="skip", bad_rows=tmp_path / "skipped.csv")
    assert pl.read_csv(tmp_path / "skipped.csv")["bad_row", "bad_value"].rows() == [(20_001, "lots")]
    (tmp_path / "skipped.csv").unlink()
    assert rlpe.load(store).counts.provenance.rows["skipped"] == 1
    assert not (tmp_path / "skipped.csv").exists()


def test_a_file_without_rows_replaces_nothing(day, ingest, held):
    ingest(day([1]))
    assert ingest([day([]), day([2], "b.csv")], replace=True) == ["empty", "added"]
    assert held() == (2, 3)


def test_a_folder_of_other_files_is_not_taken_over(day, tmp_path):
    with pytest.raises(DataError, match=r"no store, and holds other files such as export\.csv"):
        rlpe.ingest(day([1]), to=tmp_path)
    with pytest.raises(DataError, match="there is a file at"):
        rlpe.ingest(day([1]), to=day([1]))
    with pytest.raises(DataError, match="no store here"):
        rlpe.remove_source(tmp_path, "export.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["export.csv"]


@pytest.mark.parametrize("wrong", [{"to": None}, {"to": "s3://bucket/store"}, {"add": True, "replace": True}])
def test_wrong_usage(day, store, wrong):
    with pytest.raises(UsageError):
        rlpe.ingest(day([1]), **{"to": store} | wrong)


def test_python_objects_are_named(store):
    with pytest.raises(DataError, match="objects in 'thing'"):
        rlpe.ingest(pl.DataFrame({"state": ["a"], "thing": pl.Series([object()], dtype=pl.Object)}), to=store)
