import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe

COLUMNS = ["state", "action", "next_state", "p", "reward"]
ROWS = [
    ("a", "stay", "a", 0.9, 1.0),
    ("a", "stay", "b", 0.1, 0.0),
    ("b", "stay", "a", 1 / 3, 2.0),
    ("b", "stay", "a", 1 / 3, 2.0),
    ("b", "stay", "end", 1 / 3, 5.0),
    ("b", "stay", "b", 0.0, 9.0),
    ("a", "leave", "end", 1.0, 3.0),
]
MODEL = pl.DataFrame(ROWS, COLUMNS, orient="row")
STAYING = np.array([[0.9, 0.1], [2 / 3, 0]]), np.array([0.9, 3.0])


def exact(gamma=1.0, leaves=0.0):
    P, reward = STAYING
    stays = np.array([1 - leaves, 1])
    return np.linalg.solve(np.eye(2) - gamma * stays[:, None] * P, stays * reward + (1 - stays) * 3)


@pytest.mark.parametrize("endings", [{}, {"terminal": "end"}, {"terminated": "next_state = 'end'"}])
def test_known_chances_are_solved_as_they_are(endings):
    result = rlpe.evaluate(MODEL.filter(action="stay"), probability="p", start="a", **endings)
    values = result.values.head(2)
    assert values["value"].to_numpy() == pytest.approx(exact())
    assert values["status"].to_list() == ["ok", "ok"]
    assert (result.start_value, result.start_low) == (pytest.approx(exact()[0]), None)
    assert values["low"].is_null().all()


def test_rows_that_happen_to_chain_are_no_episode():
    table = pl.DataFrame(
        {"state": ["a", "b"], "next_state": ["b", "end"], "p": 1, "reward": 1, "time": [2, 1]}
    )
    result = rlpe.evaluate(table, probability="p")
    assert (result.start_value, result.values["value"].to_list()) == (None, [2, 1, 0])


def test_a_saved_model_is_solved_again_for_any_policy(tmp_path):
    result = rlpe.evaluate(MODEL, probability="p", start="a")
    assert result.start_value == pytest.approx(exact(leaves=0.5)[0])
    again = rlpe.solve(result.save(tmp_path / "saved"), gamma=0.9, policy={"a": "stay"}, smoothing="auto")
    assert (again.start_value, again.start_low) == (pytest.approx(exact(0.9)[0]), None)


def test_the_analyses_that_need_only_a_model_take_one(tmp_path):
    model = rlpe.fit(MODEL, probability="p", start="a")
    staying = {"a": "stay"}
    gain = rlpe.compare(model, policy=staying).differences["difference"][0]
    assert gain == pytest.approx(exact()[0] - exact(leaves=0.5)[0])
    assert rlpe.forecast(model, 2, policy=staying).total == pytest.approx(0.9 + 0.9 * 0.9 + 0.1 * 3)
    assert rlpe.explain(model, policy=staying).value == pytest.approx(exact()[0])
    assert "with the known chances" in rlpe.write_report(model, tmp_path / "page.html").read_text(
        encoding="utf-8"
    )


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (MODEL[1:], {}, "'a' under the action 'stay' sum to 0.1, not to 1"),
        (MODEL.drop("action"), {}, "'a' sum to 2, not to 1"),
        (MODEL.with_columns(pl.col("p") * 100), {}, "sum to 100, not to 1. Nor do those of 2 more"),
        (MODEL.with_columns(-pl.col("p")), {}, "negative"),
        (MODEL.filter(state="a"), {"terminal": "end"}, "'b' is reached, but has no chances"),
        (MODEL.with_columns(pl.col("next_state").replace("end", None), done=False), {}, "does not end"),
        (MODEL.drop("next_state"), {}, "needs each row's next state"),
        (MODEL, {"weight": "1"}, "does not go with --weight"),
        (MODEL, {"smoothing": "laplace"}, "take no --smoothing"),
        (MODEL, {"probability": None, "weight": "p"}, "known chances go in --probability"),
        (MODEL, {"probability": None}, "'p' sums to 1"),
    ],
)
def test_what_is_no_model_is_refused(table, options, message):
    with pytest.raises(rlpe.RlpeError, match=message):
        rlpe.evaluate(table, **{"probability": "p"} | options)


@pytest.mark.parametrize(
    ("analysis", "options"),
    [("check", {}), ("improve", {}), ("credit", {"by": "action"}), ("compare", {"by": "action"})],
)
def test_what_needs_logged_steps_refuses_a_model(analysis, options):
    with pytest.raises(rlpe.UsageError, match="needs logged steps"):
        getattr(rlpe, analysis)(MODEL, probability="p", start="a", **options)


def test_a_table_may_be_read_as_a_log_on_request():
    assert rlpe.evaluate(MODEL, probability="", duplicates="keep").summary["model_options"]["intervals"]


def test_a_model_can_be_inspected_and_stored(tmp_path):
    MODEL.write_csv(file := tmp_path / "model.csv")
    assert rlpe.inspect(file, probability="p").summary["problems"] == []
    rlpe.ingest(file, to=tmp_path / "store", probability="p")
    assert rlpe.evaluate(tmp_path / "store", start="a").start_value == pytest.approx(exact(leaves=0.5)[0])
