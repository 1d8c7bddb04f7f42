import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe
from known_answers import values_of


def each_alone(states, **columns):
    return pl.DataFrame(
        {"episode": range(len(states)), "state": states, "reward": range(len(states)), **columns}
    )


def test_labels_stay_as_written_but_for_spaces():
    assert values_of(each_alone(["007", "7", "NA", " 7 "])) == {"007": 0, "7": 2, "NA": 2}


def test_whole_numbers_lose_their_point_zero():
    assert values_of(each_alone(["1.0", "1", "2.0"])) == {"1": 0.5, "2": 2}
    assert rlpe.evaluate(each_alone([1.0, 2.0])).values["state"].to_list() == [1, 2]


@pytest.mark.parametrize("first", ["0", "start"])
def test_a_next_state_column_with_blanks_chains(first, write):
    result = rlpe.evaluate(write(f"state,reward,next_state,done\n{first},1,1.0,0\n1,2,,1\n"))
    assert (result.start_value, result.summary["states"]) == (pytest.approx(3), 2)


def test_typed_labels_keep_their_type_and_numbers_sort_as_numbers():
    assert rlpe.evaluate(each_alone([2**60 + 1, 2**60, -3])).values["state"].to_list() == [
        -3,
        2**60,
        2**60 + 1,
    ]
    assert rlpe.evaluate(each_alone(["10", "9", "x"])).values["state"].to_list() == ["9", "10", "x"]


def test_two_tuples_never_merge():
    values = rlpe.evaluate(each_alone(["a|b", "a"], side=["c", "b|c"]), state=["state", "side"]).values
    assert values.select("state", "side").rows() == [(r"a|b\|c", "b|c"), (r"a\|b|c", "c")]


def test_a_state_is_a_gap_only_if_every_part_is_empty():
    result = rlpe.evaluate(each_alone(["a", None, None], side=[None, "x", " "]), state=["state", "side"])
    assert (set(result.values["state"]), result.summary["rows"]["gap"]) == ({"a|", "|x"}, 1)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_continuous_state_is_grouped(as_text):
    frame = each_alone(np.arange(100) + 0.5).cast({"state": pl.String if as_text else pl.Float64})
    assert 1 < rlpe.evaluate(frame).summary["states"] <= 3
    result = rlpe.evaluate(frame, bins=4)
    assert result.values.select("state", "n").rows() == [(0, 25), (1, 25), (2, 25), (3, 25)]
    assert result.summary["edges"] == {"state": [25.25, 50, 74.75]}
    assert rlpe.evaluate(frame, bins=0).summary["states"] == 100


def test_a_value_on_an_edge_goes_up_and_whole_parts_are_not_binned():
    frame = each_alone(pl.Series([[0.5, 3], [1.0, 3], [1.5, 4]], dtype=pl.Array(pl.Float32, 2)))
    assert values_of(frame, edges={"state_0": [1]}) == {"0|3": 0, "1|3": 1, "1|4": 2}
    assert values_of(frame, bins=2) == {"0|3": 0, "1|3": 1, "1|4": 2}


def test_declared_states_are_unseen(write):
    frame = each_alone([1, 2], side=["a", "a"])
    values = rlpe.evaluate(
        frame, state=["state", "side"], states=write("1|a\r\n2|a\r\n\r\n3|b, c\r\n", "s.txt")
    ).values
    assert values.filter(status="unseen").select("state", "side").rows() == [("3|b, c", "b, c")]


def test_history_tells_states_apart_by_their_past():
    frame = pl.DataFrame({"episode": [1, 1, 1, 2, 2, 2], "state": ["A", "M", "win", "B", "M", "lose"]})
    options = {"terminal": ["win", "lose"], "reward_for": {"win": 1}}
    assert values_of(frame, **options)["A"] == 0.5
    assert values_of(frame, history=2, **options) == {
        "|A": 1,
        "|B": 0,
        "A|M": 1,
        "B|M": 0,
        "|win": 0,
        "|lose": 0,
    }


SHOP = pl.DataFrame({"episode": [1, 1, 2], "state": ["level_1", "purchase", "unpaid"], "reward": 1})


@pytest.mark.parametrize("typed", ["purchse", "Purchase", "purhcase"])
def test_a_misspelt_terminal_gets_the_nearest(typed):
    with pytest.raises(rlpe.DataError, match="Did you mean 'purchase'"):
        rlpe.evaluate(SHOP, terminal=typed, finished=True)


@pytest.mark.parametrize("typed", ["refund", "level_2", "paid"])
def test_a_terminal_that_is_absent_today_is_a_note(typed):
    notes = rlpe.evaluate(SHOP, terminal=typed, finished=True).summary["notes"]
    assert any(typed in note for note in notes)


def test_bins_go_by_the_rows_that_are_kept(write):
    log = write("state,reward\n" + "".join(f"{i % 1000},{i}\n" for i in range(12_000)))
    assert len(values_of(log, one_step=True, bins=4, where="reward >= 11000")) == 4


def test_bins_leave_a_part_of_labels_alone():
    frame = each_alone([0.1, 0.2, 0.3, 0.4], side=["1", "2", "3", "X"])
    assert list(values_of(frame, state=["state", "side"], bins=2)) == ["0|1", "0|2", "1|3", "1|X"]


def test_a_single_precision_value_on_an_edge_goes_up():
    assert values_of(each_alone(pl.Series([0.7], dtype=pl.Float32)), edges="state=0.7") == {1: 0}


def test_a_version_is_not_a_number_with_a_point_zero():
    result = rlpe.evaluate(each_alone(["1.0.2", "1.2"]), terminal="1.2", finished=True, bins=0)
    assert result.values.filter(status="terminal")["state"].to_list() == ["1.2"]
