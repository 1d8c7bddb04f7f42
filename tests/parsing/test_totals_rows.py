import polars as pl
import pytest

import rlpe_offline as rlpe

PATHS, STEPS = "path,reward\na > b,10\na,20\nb,30\n", "episode,state,reward\n1,a,10\n2,a,20\n3,b,30\n"
WIDE = "id,w1,w2,reward\nx,1,2,10\ny,1,,20\nz,2,2,30\n"


def evaluate(log, **options):
    return rlpe.evaluate(log, smoothing="none", **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (PATHS + "Total,60\n", {"path": "path"}),
        (PATHS + "All,60.00\n", {"path": "path"}),
        (PATHS + ",60\n", {"path": "path"}),
        (PATHS.replace("\n", "\nGrand Total,60\n", 1), {"path": "path"}),
        (STEPS + "TOTAL:,,60\n", {}),
        (STEPS + ",Total,60\n", {}),
        (STEPS + ",,60\n", {}),
        (WIDE + "Total,4,4,60\n", {"wide": "w1:w2"}),
        ("state,reward\na,$10\na,$20\nb,$30\nSumme,$60\n", {"one_step": True}),
        ("state,reward,done\na,10,1\na,20,1\nb,30,1\nTotal,60,3\n", {}),
    ],
)
def test_a_row_that_holds_the_sum_is_no_data(text, options, write):
    result = evaluate(write(text), **options)
    assert (result.start_value, result.summary["episodes"]) == (pytest.approx(20), 3)
    assert "It holds the total of" in str(result.summary["notes"])


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Categorical("paths"), pl.Enum(["a", "b", "Total"])])
def test_a_total_is_seen_among_categories(dtype):
    log = pl.DataFrame({"path": ["a", "b", "Total"], "reward": [10, 30, 40]}).cast({"path": dtype})
    assert evaluate(log, path="path").start_value == pytest.approx(20)


def test_each_file_may_have_its_own(write, tmp_path):
    for name in ("a.csv", "b.csv"):
        write(PATHS.replace("a > b", name) + "Total,60\n", name)
    assert evaluate(tmp_path, path="path").start_value == pytest.approx(20)


def test_a_total_that_is_no_sum_is_shown(write):
    log = write(PATHS + "Total,40\n")
    with pytest.raises(rlpe.DataError, match=r"row 4: This looks like a totals row \(Total, 40\)"):
        evaluate(log, path="path")
    assert evaluate(log, path="path", where="path <> 'Total'").start_value == pytest.approx(20)
    assert evaluate(log, path="path", where="path IS NOT NULL").start_value == pytest.approx(25)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (STEPS + "4,total,60\n", {}),
        (PATHS.replace("a > b", "a > total") + "total,60\n", {"path": "path"}),
        (PATHS + "c,60\n", {"path": "path"}),
        (PATHS + "Total Recall,60\n", {"path": "path"}),
        (PATHS.replace("10", "0") + "all,70\n", {"path": "path"}),
        (PATHS + "total,60\n", {"path": "path", "reward_for": {"total": 0}}),
    ],
)
def test_sound_rows_stay(text, options, write):
    assert evaluate(write(text), **options).start_value == pytest.approx(30)
