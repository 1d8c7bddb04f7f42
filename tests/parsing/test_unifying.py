"""Files of unlike programs in one log."""

from datetime import datetime

import polars as pl
import pytest

import rlpe_offline as rlpe
from known_answers import values_of


@pytest.mark.parametrize("other", ["b.parquet", "b.csv"])
@pytest.mark.parametrize(("written", "meant"), [("2,5", 2.5), ("1.000,5", 1000.5)])
def test_each_file_has_its_own_decimal_mark(other, written, meant, write, tmp_path):
    write(f"episode;state;reward\n2;a;{written}\n", "a.csv")
    frame = pl.DataFrame({"episode": [1], "state": "b", "reward": 1.125})
    frame.write_csv(tmp_path / other) if other == "b.csv" else frame.write_parquet(tmp_path / other)
    assert values_of(tmp_path) == {"a": meant, "b": 1.125}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pl.Series([1.0]), pl.Series(["1"])),
        (pl.Series([True]), pl.Series(["True"])),
        (pl.Series([0.1], dtype=pl.Float32), pl.Series([0.1])),
        (pl.Series([datetime(2024, 1, 1)], dtype=pl.Datetime("ns")), pl.Series([datetime(2024, 1, 1)])),
    ],
)
def test_one_label_in_two_types_is_one_state(one, other):
    frames = [pl.DataFrame({"state": state, "reward": reward}) for state, reward in ((one, 1), (other, 3))]
    assert list(values_of(frames, one_step=True).values()) == [2]


def test_long_ids_stay_apart_beside_float_ones():
    frames = [
        pl.DataFrame({"episode": ids, "state": "a", "reward": 1}) for ids in ([2**60, 2**60 + 1], [1.0])
    ]
    assert rlpe.evaluate(frames).summary["episodes"] == 3


def test_files_must_be_ordered_by_the_same_column():
    frames = [
        pl.DataFrame({"episode": [1], order: 5, "state": "a", "reward": 1}) for order in ("step", "time")
    ]
    with pytest.raises(rlpe.DataError, match="ordered by 'step'.*by 'time'"):
        rlpe.evaluate(frames)
