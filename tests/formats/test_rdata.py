import datetime as dt
import gzip
import sys
from pathlib import Path

import pytest

import rlpe_offline as rlpe
from rlpe_offline import DataError
from table_reading import cells, read, written

FILES = Path(__file__).with_name("r_files")  # written by R itself
VISITS = {
    "episode": [1, 2, 3],
    "state": ["well", None, "ill"],
    "reward": [0.5, None, 2.0],
    "label": ["007", "NA", None],
    "accent": ["café", "thé", ""],
    "flag": [True, None, False],
    "day": [dt.date(2024, 3, 4), None, dt.date(1969, 12, 31)],
    "time": [
        dt.datetime(2024, 3, 4, 9, tzinfo=dt.UTC),
        None,
        dt.datetime(2024, 7, 4, 8, 0, 0, 500_000, dt.UTC),
    ],
    "stay": [dt.timedelta(hours=1.5), None, dt.timedelta(hours=2)],
    "text": ["1", "2", "3"],
    "path": [["a", "b"], [], ["c"]],
}


@pytest.mark.parametrize("file", ["visits.rds", "visits_ascii.rds", "one_log.rda"])
def test_each_type_of_column_is_kept(file):
    assert cells(FILES / file) == VISITS


def test_two_logs_in_a_workspace_are_a_question():
    with pytest.raises(DataError, match=r"'visits' or 'results\$log'.*-O object"):
        read(FILES / "workspace.RData")
    assert cells(FILES / "workspace.RData", object="results$log") == {"state": ["a", "b"], "reward": [1, 2]}


def test_a_matrix_is_a_table():
    assert cells(FILES / "workspace.RData", object="grid") == {"May": ["a", "b"], "June": ["c", "d"]}


def test_a_file_without_a_table_is_refused():
    with pytest.raises(DataError, match="no data frame, matrix or list"):
        read(FILES / "vector.rds")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    whole = gzip.decompress((FILES / "visits.rds").read_bytes())
    for size in range(0, len(whole), 13):
        with pytest.raises(DataError):
            read(written(tmp_path / "cut.rds", whole[:size]))


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdata.parser", None)
    with pytest.raises(DataError, match=r'pip install "\.\[r\]"'):
        read(FILES / "visits.rds")


def test_times_keep_their_fractions_zones_and_order():
    times = read(FILES / "times.rds")
    assert times.row(2) == (None,) * 6
    assert times["day"].to_list()[:2] == [dt.datetime(2024, 3, 4, 6), dt.datetime(2024, 3, 4, 18)]
    assert times["clock"].dt.to_string("%T%.f%z").to_list()[:2] == ["02:45:00+0200", "02:15:30.500+0100"]
    assert times["overrun"].dt.date().to_list()[:2] == [dt.date(2025, 1, 1), dt.date(2024, 3, 2)]
    assert times["local"].dt.month().to_list()[:2] == [3, 4]
    assert times["odd_zone"][1] == dt.datetime(1970, 1, 1, 0, 1, tzinfo=dt.UTC)
    assert times["stage"].drop_nulls().sort().to_list() == ["low", "high"]


def test_a_list_holds_sequences_unless_it_is_named_as_columns():
    lists = FILES / "lists.RData"
    assert cells(lists, object="clicks") == {"episode": [1, 1, 1, 3], "state": [1, 2, 2, 3]}
    assert cells(lists, object="named") == {
        "episode": [1, 1, 2, 2],
        "state": list("xyyz"),
        "name": list("aass"),
    }
    assert cells(lists, object="columns") == {"state": ["a", "b"], "reward": [1, 2]}
    with pytest.raises(DataError, match="mixes numbers"):
        read(lists, object="mixed")


def test_the_object_that_was_picked_is_named():
    assert (
        "The object 'visits' was read, not 'codes'" in rlpe.inspect(FILES / "one_log.rda").summary["notes"][0]
    )
    assert "was read" not in str(
        rlpe.inspect(FILES / "one_log.rda", format_options={"object": "visits"}).summary
    )
