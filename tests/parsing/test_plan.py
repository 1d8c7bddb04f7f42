import polars as pl
import pytest

from rlpe_offline.options.groups import LogOptions
from rlpe_offline.parsing.columns import FINAL
from rlpe_offline.parsing.plan import plan_reading
from rlpe_offline.sources.tables import START, make_table


def plan(columns, **options):
    frame = pl.DataFrame({"episode": 1, "state": "a"} | columns)
    return plan_reading([make_table("log", frame.lazy())], LogOptions().updated(**options))


def fingerprint(cells, **options):
    return plan({"x": cells}, **options).selections[0].fingerprint


def test_a_fingerprint_changes_with_the_reading_and_not_with_the_rows():
    usual = fingerprint(["1", "2"], reward="x + 1")
    assert usual == fingerprint(["3"], reward="x + 1")
    assert usual != fingerprint(["1", "2"], reward="x + 2")
    assert usual != fingerprint(["1", "2.5"], reward="x + 1")
    assert usual != fingerprint(["1", "2"], reward="x + 1", decimal=",")


@pytest.mark.parametrize("options", [{"reward": "x - avg(x)"}, {"where": "x = max(x)"}])
def test_an_expression_that_sees_other_rows_has_no_fingerprint(options):
    assert fingerprint([1, 2], **options) is None


def test_the_plan_says_what_it_guessed():
    rows = plan({"timeout": [0], "r": [1]}, reward="r", state="state")
    assert rows.guessed == {"episode", "truncated"}
    assert rows.describe_guesses("reward", "terminated") == ""
    assert "'timeout'" in (sentence := rows.describe_guesses("reward", "truncated"))
    assert "--truncated ''" in sentence


RLDS = {"is_first": list("1010"), "is_last": list("0101"), "is_terminal": list("0100")}


def parsed(columns, **options):
    rows = plan(columns, **options)
    return rows.parser.parse(rows.sample).rows


def test_rlds_marks_the_last_row_of_a_cut_episode_as_final():
    rows = parsed(RLDS)
    assert rows[FINAL].to_list() == [False, False, False, True]
    assert rows[START].to_list() == [True, False, True, False]


def test_a_row_with_its_next_state_is_never_final():
    rows = parsed(RLDS | {"next_state": "b"})
    assert FINAL not in rows.columns
    assert rows["truncated"].to_list() == [False, True, False, True]


def test_is_last_alone_is_no_flag():
    assert not {FINAL, START, "truncated"} & set(parsed({"is_first": [True], "is_last": [True]}).columns)
