import polars as pl
import pytest

import rlpe_offline as rlpe
from known_answers import CASES, REAL_LOGS, as_keywords, runs_in
from rlpe_offline_samples import GRID_VALUES


def by_state(frame, column):
    return dict(zip(frame["state"].cast(pl.String), frame[column], strict=True))


@pytest.mark.parametrize("case", runs_in(CASES), ids=lambda case: case["log"])
def test_small_case(case):
    result = rlpe.evaluate(CASES / case["log"], smoothing="none", **as_keywords(case["args"]))
    expected = {state: value and float(value) for state, value in case["values"].items()}
    assert by_state(result.values, "value") == pytest.approx(expected), case["why"]


@pytest.mark.parametrize("run", runs_in(REAL_LOGS), ids=lambda run: run["log"])
def test_real_log(run):
    values = rlpe.evaluate(REAL_LOGS / run["log"], smoothing="none", **as_keywords(run["args"])).values
    values = values.filter(pl.col("n") > 0, pl.col("status") != "terminal")
    expected = pl.read_csv(REAL_LOGS / run["expected"], schema_overrides={"state": pl.String})
    assert by_state(values, "value") == pytest.approx(by_state(expected, "value"), abs=1e-6)
    if not run.get("values_only"):
        assert by_state(values, "n") == by_state(expected, "n")


def test_lecture():
    result = rlpe.evaluate("sample:lecture")
    move = result.transitions.filter(state="B3", action="U", next_state="A3")
    assert move["p_raw"].item() == pytest.approx(2 / 3)
    assert result.transitions.filter(~pl.col("state").is_in(["A4", "C4"]))["p"].max() < 1
    assert result.start_value == pytest.approx(-7)
    assert result.values.filter(status="unseen")["state"].to_list() == ["B4", "C1", "C2"]


def test_the_grid_sample_holds_its_exact_values():
    values = rlpe.evaluate("sample:grid").values.filter(pl.col("n") > 0)
    both = values.join(pl.read_csv(GRID_VALUES), on="state", suffix="_exact")
    assert both.height >= 15
    assert both.select(pl.col("value_exact").is_between("low", "high").mean()).item() >= 0.9
