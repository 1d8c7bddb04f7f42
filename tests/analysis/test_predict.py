"""`predict` values any observation, logged or not."""

import itertools

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe

LIFT = {"phone": 0, "tablet": 3, "desk": 6}
NEVER = [(4, "desk", True), (7, "phone", False)]


@pytest.fixture(scope="module")
def log():
    """Three steps from each state. Each pays size + the device's lift + 2 for a member, and noise."""
    states = [state for state in itertools.product(range(12), LIFT, (False, True)) if state not in NEVER]
    rows = pl.DataFrame(states * 3, ["size", "device", "member"], orient="row")
    pay = pl.col("size") + pl.col("device").replace_strict(LIFT) + 2 * pl.col("member")
    return rows.with_columns(reward=pay + np.random.default_rng(0).normal(size=rows.height))


@pytest.fixture(scope="module")
def result(log):
    return rlpe.evaluate(log, state=["size", "device", "member"], one_step=True)


def test_a_logged_state_gets_its_value(result, log):
    expected = log.join(result.values, on=["size", "device", "member"], maintain_order="left")["value"]
    for observations in (log, log.lazy(), log.to_pandas(), log.to_arrow(), log.drop("reward").rows()):
        assert result.predict(observations).tolist() == expected.to_list()


def test_a_combination_that_was_never_logged_is_valued_by_its_parts(result):
    assert result.predict([*NEVER, (2.5, "tablet", False)]) == pytest.approx([12, 7, 5.5], abs=0.5)


def test_a_reopened_result_predicts_the_same(result, log, tmp_path):
    observations = [*NEVER, *log.drop("reward").head().rows()]
    reopened = rlpe.read_result(result.save(tmp_path / "saved"))
    assert reopened.predict(observations) == pytest.approx(result.predict(observations))


def test_an_array_of_floats_finds_whole_numbers_and_flags(log):
    result = rlpe.evaluate(log, state=["size", "member"], one_step=True)
    observations = result.values.select("size", "member").to_numpy().astype(float)
    assert result.predict(observations).tolist() == result.values["value"].to_list()


def test_parts_are_found_however_a_file_spelled_them(log, tmp_path):
    log.with_columns(pl.col("size").cast(str).str.zfill(3)).to_pandas().to_csv(tmp_path / "log.csv")
    result = rlpe.evaluate(tmp_path / "log.csv", state=["size", "member"], one_step=True)
    expected = result.values.filter(state="007|True")["value"].to_list()
    for observations in ({"size": [7], "member": [True]}, [["007", "true"]], np.array([[7.0, 1.0]])):
        assert result.predict(observations).tolist() == expected


def test_raw_numbers_go_through_the_bins(log):
    result = rlpe.evaluate(log, state=["size", "device"], edges={"size": [3, 6, 9]}, one_step=True)
    expected = result.values.filter(device="desk")["value"].to_list()
    assert result.predict({"size": [-50, 3, 8.9, 1e6], "device": ["desk"] * 4}).tolist() == expected


def test_a_plain_state_that_was_never_logged_gets_the_hub_and_an_empty_one_nan(log):
    result = rlpe.evaluate(log.filter(pl.col("size").is_in([0, 1])), state="device", one_step=True)
    watch, nothing = result.predict([["watch"], [None]])
    assert watch == pytest.approx(log.filter(pl.col("size") < 2)["reward"].mean())
    assert np.isnan(nothing)
    assert result.predict(np.zeros((0, 1))).shape == (0,)


@pytest.mark.parametrize(
    ("observations", "message"),
    [([4, "desk", True], r"pass \[observation\]"), ([[4, "desk"]], "2 parts"), ({"size": [4]}, "device")],
)
def test_observations_of_another_shape_are_refused(result, observations, message):
    with pytest.raises(rlpe.RlpeError, match=message):
        result.predict(observations)
