import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rlpe_offline as rlpe
from known_answers import values_of

LOG = {"episode": [1, 1, 2], "state": ["A", "B", "A"], "reward": [1.0, 2.0, 5.0]}
RIGHT = {"A": 4, "B": 2}


def mapping(**columns):
    return rlpe.load(pl.DataFrame(LOG | columns)).counts.provenance.to_json()["mapping"]


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table, pa.record_batch])
def test_frames(kind):
    assert values_of(kind(LOG)) == RIGHT


def test_a_pandas_index_and_mixed_cells_are_read():
    frame = pd.DataFrame(LOG | {"state": ["A", 7, "A"]}).set_index("episode")
    assert values_of(frame) == {"A": 4, "7": 2}


def test_usual_names_in_any_case_and_in_the_plural():
    assert (
        values_of(pl.DataFrame(LOG).rename({"episode": "Case ID", "state": "Activities", "reward": "REW"}))
        == RIGHT
    )


def test_a_roles_own_name_wins_and_the_first_listed_order():
    found = mapping(obs=[0, 0, 0], time=[3, 2, 1], t=[1, 2, 3])
    assert (found["state"], found["order"]) == (["state"], ["t"])


def test_two_candidates_are_both_named():
    with pytest.raises(rlpe.DataError, match="'a' and 'act' could each be the action.*--action"):
        mapping(a=[0, 0, 0], act=[0, 0, 0])


def test_a_weight_is_never_guessed():
    assert "weight" not in mapping(weight=[5, 5, 1])


def test_an_empty_name_switches_a_role_off():
    assert values_of(pl.DataFrame(LOG | {"t": [9, 1, 1]}), order="") == RIGHT


def test_a_next_state_is_not_guessed_for_a_state_defined_anew():
    frame = pl.DataFrame(LOG | {"next_state": ["B", "end", "end"], "zone": ["x", "y", "x"]})
    assert values_of(frame, state="zone") == {"x": 4, "y": 2}


@pytest.mark.parametrize("name", ["rewrd", "reward total"])
def test_a_misspelt_column_gets_the_nearest(name):
    with pytest.raises(rlpe.DataError, match="Did you mean 'reward'"):
        rlpe.evaluate(pl.DataFrame(LOG), reward=name)


def test_files_must_have_the_same_roles(tmp_path):
    pl.DataFrame(LOG).write_csv(tmp_path / "a.csv")
    pl.DataFrame(LOG).drop("reward").write_csv(tmp_path / "b.csv")
    with pytest.raises(rlpe.DataError, match="a.csv has 'reward' as its reward, and .*b.csv has nothing"):
        rlpe.evaluate(tmp_path)


@pytest.mark.parametrize("name", ["*", "^s.*$", "value", "a:b", "__x"])
def test_odd_column_names(name, write):
    log = write(f"episode,{name},side,reward\n1,A,x,3\n")
    assert values_of(log, state=name) == {"A": 3}
    assert values_of(log, state=[name, "side"]) == {"A|x": 3}


def test_a_config_file_repeats_a_run_from_anywhere(write):
    write("episode,zone,pay\n1,A,3\n1,B,4\n", "runs/log.csv")
    config = write('log = "log.csv"\nstate = "zone"\nreward = "pay"\ngamma = 0.5\n', "runs/run.toml")
    assert values_of(None, config=config) == {"A": 5, "B": 4}
    assert values_of(None, config=config, gamma=1) == {"A": 7, "B": 4}


def test_a_misspelt_config_key_is_named(write):
    with pytest.raises(rlpe.UsageError, match="run.toml.*'gama'.*'gamma'"):
        rlpe.evaluate("sample:lecture", config=write("gama = 1", "run.toml"))


def test_pandas_cells_that_arrow_has_no_type_for():
    frame = pd.DataFrame(LOG | {"state": [("a", 1), ("b", 2), ("a", 1)], "info": [{"x": 1}, {"x": "y"}, 3]})
    frame["t"], frame["long"] = pd.period_range("2024-01", periods=3, freq="M"), [2**70, 1, 2**70]
    frame["band"] = pd.cut([1, 7, 2], [0, 5, 10])
    assert values_of(frame) == {"a|1": 4, "b|2": 2}
    assert values_of(frame, state="band") == {"(0, 5]": 4, "(5, 10]": 2}
    assert values_of(frame, state="long") == {str(2**70): 4, "1": 2}


@pytest.mark.parametrize(
    "labels", [frozenset("B"), {"B": 0}.keys(), pl.Series(["B", "Z"]), pd.Series(["B"]).to_numpy()]
)
def test_terminals_in_any_collection(labels):
    assert rlpe.evaluate(pl.DataFrame(LOG), terminal=labels, finished=True).summary["terminal"] == 1


def test_a_type_that_does_not_fit_its_role_is_named():
    frame = pl.DataFrame(LOG).with_columns(took=pl.duration(seconds="episode"))
    with pytest.raises(rlpe.DataError, match="--reward cannot use 'took'"):
        rlpe.evaluate(frame, reward="took")
    assert values_of(frame, state="took", terminal="2s", finished=True) == {"1s": 3, "2s": 5}


@pytest.mark.parametrize("name", ["is_terminal", "is_done", "IsTerminated"])
def test_end_flags_that_begin_with_is(name):
    assert mapping(**{name: [False, True, True]})["terminated"] == [name]


@pytest.mark.parametrize(
    ("name", "cells", "flag"), [("timeout", [30, 30, 60], "--truncated"), ("t", list("xyz"), "--order")]
)
def test_a_refusal_names_the_guess_that_caused_it(name, cells, flag):
    frame = pl.DataFrame(LOG | {name: cells})
    with pytest.raises(rlpe.DataError, match=f"'{name}' was taken for {flag} by its name.*{flag} ''"):
        rlpe.evaluate(frame)
    with pytest.raises(rlpe.DataError) as refusal:
        rlpe.evaluate(frame, **{flag[2:]: name})
    assert "by its name" not in str(refusal.value)
