from xml.etree import ElementTree

import polars as pl
import pytest

import rlpe_offline as rlpe
from rlpe_offline import DataError, UsageError


def rows_of(chart, *fields):
    """The rows of the chart's data that have these fields."""
    tables = chart.to_dict(validate=False)["datasets"].values()
    return next((rows for rows in tables if rows and {*fields} <= rows[0].keys()), [])


def saved_texts(chart, path):
    chart.save(path)
    return ["".join(element.itertext()) for element in ElementTree.parse(path).findall(".//{*}text")]


def test_every_chart_is_valid_and_saves(tmp_path):
    check, compared = rlpe.check("sample:grid"), rlpe.compare("sample:grid", policy="uniform")
    plot = check.result.plot
    expected = [
        (plot.values(), "n = 658"),
        (plot.map(), "pays -1"),
        (plot.graph(), "Start"),
        (plot.coverage(), "left"),
        (plot.monte_carlo(check), "D1"),
        (plot.learning_curve(check), "400"),
        (plot.comparison(compared), "uniform"),
        (plot.differences(compared), "uniform − logged"),
    ]
    for chart, text in expected:
        assert text in saved_texts(chart, tmp_path / "chart.svg")
    plot.graph().save(tmp_path / "graph.png")
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")


def test_labels_stay_text_in_an_svg(tmp_path, hostile_labels):
    log = pl.DataFrame({"state": [*hostile_labels, "a\x00b"], "episode": 1, "reward": 1})
    assert {*hostile_labels, "a\\x00b"} <= {
        *saved_texts(rlpe.evaluate(log).plot.values(), tmp_path / "a.svg")
    }


def test_values_are_the_results_and_starved_states_have_their_own_shape():
    result = rlpe.evaluate("sample:shop")
    rows = rows_of(result.plot.values(), "shape")
    table = result.values.filter(pl.col("state") != "purchase").sort("value", descending=True)
    assert [(r["name"], r["value"], r["low"], r["high"]) for r in rows] == table[
        "state", "value", "low", "high"
    ].rows()
    assert {row["name"] for row in rows if row["shape"] != "circle"} == {"gift card", "help", "payment error"}


def test_coverage_tells_starved_from_lacking(write):
    log = write("state,action,reward\n" + "a,x,1\n" * 30 + "a,y,1\n" * 2 + "b,x,1\n")
    cells = rows_of(rlpe.evaluate(log, one_step=True, policy="uniform").plot.coverage(), "figure")
    assert {
        (cell["tip"]["State"], cell["tip"]["Action"]): (cell["figure"], cell["starved"]) for cell in cells
    } == {
        ("a", "x"): ("30", False),
        ("a", "y"): ("2", True),
        ("b", "x"): ("1", True),
        ("b", "y"): ("none", False),
    }


def places(chart):
    return {cell["tip"]["State"]: (cell["row"], cell["column"]) for cell in rows_of(chart, "column")}


def test_the_map_shows_cells_and_the_policys_arrows():
    chart = rlpe.evaluate("sample:lecture").plot.map()
    assert {name: places(chart)[name] for name in ("A1", "B3", "C4")} == {
        "A1": (0, 0),
        "B3": (1, 2),
        "C4": (2, 3),
    }
    cells, headings = rows_of(chart, "column"), {}
    for arrow in rows_of(chart, "angle"):
        cell = next(
            c for c in cells if c["left"] < arrow["x"] < c["right"] and c["top"] < arrow["y"] < c["bottom"]
        )
        headings[cell["tip"]["State"]] = "URDL"[arrow["angle"] // 90]
    assert headings == {"A1": "D", "A2": "D", "A3": "R", "B1": "R", "B2": "R", "B3": "U", "C3": "U"}


def test_the_map_is_turned_so_that_up_is_up():
    """Here the first part grows to the right, and the second grows upward."""
    log = pl.DataFrame(
        {"p": [9, 10, 10], "q": [0, 0, 1], "action": ["Right", "Up", None], "episode": 1, "reward": 1}
    )
    assert places(rlpe.evaluate(log, state=["p", "q"]).plot.map()) == {
        "9|0": (1, 0),
        "10|0": (1, 1),
        "10|1": (0, 1),
    }


def test_letters_that_move_nothing_get_no_arrows():
    log = pl.DataFrame({"state": ["A1", "A2", "B1", "B2"] * 8, "action": [*"NS"] * 16, "reward": 1})
    stays = log.with_columns(next_state="state", done=True)
    assert rows_of(rlpe.evaluate(stays).plot.map(), "angle") == []


def visiting(states):
    return rlpe.evaluate(pl.DataFrame({"state": states, "episode": 1, "reward": 1}))


def test_numbered_cells_need_their_columns():
    assert places(visiting([0, 1, 5]).plot.map(columns=4)) == {"0": (0, 0), "1": (0, 1), "5": (1, 1)}
    assert places(visiting(["(0, 0)", "(0, 1)", "(1, 1)"]).plot.map())["(1, 1)"] == (1, 1)


@pytest.mark.parametrize(
    "states", [[0, 1, 2, 3], ["S1", "S2", "S3"], ["A1", "B2", "C3"], ["A1", "A2", "B1", "end"]]
)
def test_no_grid_is_guessed(states):
    with pytest.raises(DataError, match="A map needs"):
        visiting(states).plot.map()


def test_a_large_map_pools_neighbours():
    number = pl.int_range(200)
    log = pl.select(row=number % 2, col=number // 2, reward=number // 2)
    result = rlpe.evaluate(log, state=["row", "col"], one_step=True, smoothing="none")
    cells = rows_of(result.plot.map(), "column")
    assert [cell["value"] for cell in cells if cell["row"] == 0] == [2 * block + 0.5 for block in range(50)]


def test_what_cannot_be_drawn_is_refused():
    check = rlpe.check("sample:lecture")
    with pytest.raises(DataError, match="no learning_curve"):
        check.result.plot.learning_curve(check)
    with pytest.raises(UsageError, match="whole number from 1 to 60"):
        check.result.plot.graph(top=5000)
