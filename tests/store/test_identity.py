"""Each row counts once, whatever its file is called."""

import gzip
import io
import sqlite3
import sys
from contextlib import closing

import polars as pl
import pytest

import rlpe_offline as rlpe
from rlpe_offline import DataError, UsageError


def test_the_same_file_counts_once_under_any_name_or_packing(day, write, ingest, held):
    text = day([1, 2]).read_bytes()
    copies = [write(gzip.compress(text), "a.csv.gz"), write(text.replace(b"\n", b"\r\n"), "b.csv")]
    assert ingest([day([1, 2]), write(text, "c.csv")]) == ["added", "unchanged"]
    assert ingest(copies) == ingest(copies, add=True) == ["unchanged"] * 2
    assert held() == (2, 3)


@pytest.mark.parametrize("flags", [{}, {"add": True}, {"replace": True}])
def test_a_file_that_gained_rows_replaces_its_earlier_version(day, ingest, held, store, flags):
    ingest(day([1, 2]))
    report = rlpe.ingest(day([1, 2, 3]), to=store, **flags)
    assert report["outcome", "rows", "new_rows"].row(0) == ("grown", 6, 2)
    assert held() == (3, 6)


def test_a_rotated_log_and_an_old_backup_are_recognised(day, ingest, held):
    ingest(day(range(20), "app.csv"))
    assert ingest(day(range(30), "app.1.csv")) == ["grown"]
    assert ingest(day(range(12), "backup.csv")) == ["unchanged"]
    assert held() == (30, sum(range(30)))


def test_a_few_equal_rows_under_another_name_may_be_chance(day, ingest, held):
    ingest(day([1], "a.csv"), episode_scope="file")
    with pytest.raises(DataError, match=r"same 2 rows as .*a\.csv.*--replace.*--add"):
        ingest(day([1, 2], "b.csv"))
    assert ingest(day([1, 2], "b.csv"), add=True) == ["added"]
    assert held() == (3, 4)
    ingest(day([5], "c.csv"))
    assert ingest(day([1, 6], "c.csv"), replace=True) == ["replaced"]
    assert held() == (5, 11)


def test_a_last_row_that_was_half_written_is_made_whole(write, ingest, held):
    ingest(write("episode,state,reward\n1,a,1"))
    assert ingest(write("episode,state,reward\n1,a,12\n2,a,3\n")) == ["grown"]
    assert held() == (2, 15)


LONG = "state,done,reward\n" + "".join(f"s,1,{reward}\n" for reward in range(100, 150))
LINES = "".join(f'{{"state": "s", "done": 1, "reward": {reward}}}\n' for reward in range(100, 150))


@pytest.mark.parametrize(("whole", "kind"), [(LONG, "csv"), (LINES, "jsonl")], ids=["csv", "jsonl"])
@pytest.mark.parametrize("rotated_first", [False, True])
def test_a_half_written_file_is_known_after_rotation(write, ingest, held, whole, kind, rotated_first):
    files = [write(whole[: whole.index("129") + 2], f"live.{kind}"), write(whole, f"live.1.{kind}")]
    outcomes = [ingest(file, on_error="skip") for file in files[:: -1 if rotated_first else 1]]
    assert outcomes[1] == ["unchanged" if rotated_first else "grown"]
    assert held() == (50, sum(range(100, 150)))


def test_a_short_half_written_file_may_be_like_another_by_chance(write, ingest):
    ingest(write(LONG[: LONG.index("103") + 2], "live.csv"))
    with pytest.raises(DataError, match="--replace.*--add"):
        ingest(write(LONG, "other.csv"))
    assert ingest(write(LONG, "other.csv"), add=True) == ["added"]


def test_types_may_widen_as_a_file_grows(tmp_path, ingest, held):
    for rewards in ([1, 2], [1.0, 2.0, 0.5, 0.5]):
        frame = pl.DataFrame({"episode": range(len(rewards)), "state": "a", "reward": rewards})
        frame.write_parquet(tmp_path / "log.parquet")
        outcome = ingest(tmp_path / "log.parquet")
    assert (outcome, held()) == (["grown"], (4, 4))


@pytest.mark.parametrize("changed", [[30, 31], [*range(25), 99, 26, 27], range(22)])
def test_any_other_change_under_a_known_name_asks(day, ingest, held, changed):
    ingest(day(range(27)))
    with pytest.raises(DataError, match=r"export\.csv was ingested before.*--add.*--replace"):
        ingest(day(changed))
    assert held() == (27, sum(range(27)))
    assert ingest(day(changed), replace=True) == ["replaced"]
    assert held() == (len(changed), sum(changed))


def test_a_name_is_known_however_it_is_typed(day, ingest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ingest(day([1]).name)
    with pytest.raises(DataError, match="ingested before"):
        ingest(day([2]))
    monkeypatch.chdir(day([3], "tomorrow/export.csv").parent)
    with pytest.raises(DataError, match="ingested before"):
        ingest("export.csv")


def test_daily_exports_are_added_listed_corrected_and_removed(day, ingest, held, store):
    name = str(day([1]))
    for ids in ([1], [2], [2], [3]):
        ingest(day(ids), add=True)
    ingest(day([4]), replace=True)
    assert rlpe.store_sources(store)["source"].to_list() == [name, f"{name} (2)", f"{name} (3)"]
    assert held() == (3, 7)
    assert rlpe.remove_source(store, f"{name} (2)")["rows"].item() == 2
    assert (held(), len(list(store.glob("*.parquet")))) == ((2, 5), 2)
    with pytest.raises(DataError, match=r"holds no source.*Did you mean"):
        rlpe.remove_source(store, f"{name} (2)")


def test_a_store_whose_sources_are_all_removed_says_so(day, ingest, store):
    ingest(day([1]))
    rlpe.remove_source(store, day([1]))
    with pytest.raises(DataError, match="The store is empty"):
        rlpe.evaluate(store)
    assert ingest(day([2])) == ["added"]


def test_frames_and_standard_input_are_known_by_content_alone(day, ingest, held, monkeypatch):
    def piped(ids):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(day(ids).read_bytes())))
        return ingest("-")

    assert piped([1]) + piped([2]) + piped([1]) == ["added", "added", "unchanged"]
    frames = [pl.read_csv(day(ids)) for ids in ([3], [4], [3])]
    assert [ingest(frame)[0] for frame in frames] == ["added", "added", "unchanged"]
    with pytest.raises(UsageError, match="which source the frame should replace"):
        ingest(pl.read_csv(day([5])), replace=True)
    assert held() == (4, 10)


def test_each_query_of_a_database_is_a_source(tmp_path, ingest, held):
    def run(sql):
        with closing(sqlite3.connect(tmp_path / "log.db")) as database:
            database.executescript(sql)

    def ingest_day(number):
        query = f"SELECT * FROM log WHERE day = {number} ORDER BY rowid"
        return ingest(f"sqlite:///{tmp_path / 'log.db'}", format_options={"query": query})[0]

    run("CREATE TABLE log (day, episode, state, reward); INSERT INTO log VALUES (1,1,'a',1), (2,2,'a',2)")
    assert [ingest_day(1), ingest_day(2), ingest_day(1)] == ["added", "added", "unchanged"]
    run("INSERT INTO log VALUES (2,3,'a',3); UPDATE log SET reward = 9 WHERE day = 1")
    assert ingest_day(2) == "grown"
    with pytest.raises(DataError, match="ingested before"):
        ingest_day(1)
    assert held() == (3, 6)


def test_rows_that_a_database_gives_in_another_order_are_the_same_rows(tmp_path, ingest, held):
    def fetched(ids):
        frame = pl.DataFrame({"episode": ids, "step": 0, "state": "a", "reward": ids, "note": None})
        frame.with_columns(__unordered__=True).write_parquet(tmp_path / "query.parquet")
        return ingest(tmp_path / "query.parquet", add=True)[0]

    assert [fetched(ids) for ids in ([1, 2], [2, 1], [3, 2, 1], [4])] == [
        "added",
        "unchanged",
        "grown",
        "added",
    ]
    assert held() == (4, 10)


def test_equal_files_in_two_partitions_are_two_sources(write, ingest, tmp_path):
    for date in (1, 2):
        write("state,reward\na,1\n", f"logs/date={date}/part.csv")
    assert ingest(tmp_path / "logs", one_step=True) == ["added", "added"]


def test_a_store_inside_the_folder_of_logs_is_not_ingested(day, ingest, held, tmp_path):
    day([1], "a.csv")
    ingest(tmp_path)
    day([2], "b.csv")
    assert (ingest(tmp_path), held()) == (["unchanged", "added"], (2, 3))
    with pytest.raises(UsageError, match="belongs to a store"):
        rlpe.ingest(tmp_path / "store", to=tmp_path / "second")
