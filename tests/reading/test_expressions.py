import polars as pl
import pytest

import rlpe_offline as rlpe
from known_answers import values_of

LOG = """episode,state,price,cost,zip,on_1b,day,vip
1,A,9,2,007,,25/01/2024,true
2,B,10,"1,5",120,x,02/02/2024,FALSE
3,C,100,NA,007, ,03/03/2024,false
"""


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("price > 9", "BC"),
        ("PRICE > cost", "AB"),
        ("zip = '007' AND price < 50", "A"),
        ("zip > 100", "B"),
        ("on_1b IS NOT NULL", "B"),
        ("state IN ('A', 'C')", "AC"),
        ("day >= '2024-02-01'", "BC"),
        ("day < DATE '2024-02-01'", "A"),
        ("vip", "A"),
        ("NOT vip", "BC"),
        (pl.col("price") > 9, "BC"),
        (pl.col("zip").str.starts_with("0"), "AC"),
    ],
    ids=str,
)
def test_where_on_text_cells(where, kept, write):
    result = rlpe.evaluate(write(LOG), reward="price", where=where)
    assert "".join(result.values["state"]) == kept
    assert result.summary["rows"]["filtered"] == 3 - len(kept)


def test_arithmetic(write):
    assert values_of(write(LOG), reward="price / 2 - cost") == {"A": 2.5, "B": 3.5, "C": 0}
    assert values_of(write(LOG), reward="-price") == {"A": -9, "B": -10, "C": -100}


def test_a_column_keeps_its_text_beside_an_expression_on_it(write):
    assert values_of(write(LOG), state="zip", reward="zip + 0") == {"007": 7, "120": 120}


def test_a_computed_state(write):
    assert values_of(write(LOG), state=["on_1b IS NOT NULL", "zip"], reward="1") == {
        "false|007": 1,
        "true|120": 1,
    }


def test_a_cell_that_is_no_number_is_not_compared_as_text(write):
    with pytest.raises(rlpe.DataError, match="row 3.*'price' holds 'lots' where --where needs a number"):
        rlpe.evaluate(write(LOG.replace("100", "lots")), reward="1", where="price > cost")


def test_filtered_rows_need_not_be_valid(write):
    assert values_of(write(LOG.replace("100", "lots")), reward="price", where="state <> 'C'") == {
        "A": 9,
        "B": 10,
    }


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("price", "needs a condition"),
        ("prize > 1", "Did you mean 'price'"),
        ("price >", "Nor is it SQL"),
        ("price < 0", "No row gives a step"),
    ],
)
def test_refusals(where, message, write):
    with pytest.raises(rlpe.DataError, match=message):
        rlpe.evaluate(write(LOG), reward="1", where=where)
