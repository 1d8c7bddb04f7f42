import polars as pl
import pytest

import rlpe_offline as rlpe
from known_answers import values_of


def log(*cells):
    return pl.DataFrame(
        {"episode": range(len(cells)), "state": list("abcdef"[: len(cells)]), "reward": cells}
    )


@pytest.mark.parametrize(
    "meaning",
    [
        {"$5.00": 5, "$1,200.00": 1200, "-$3": -3, "($1,000.50)": -1000.5, " $ -  ": 0, "7": 7},
        {"1.200,50 €": 1200.5, "-3,00\xa0€": -3, "1 000 €": 1000, "1.200 €": 1200},
        {"USD 5": 5, "6.5 USD": 6.5},
        {"R$ 2,50": 2.5, "R$ -1,00": -1},
        {"12.5%": 0.125, "-50 %": -0.5, "(25%)": -0.25, "0.5": 0.5},
        {"12,5 %": 0.125},
    ],
    ids=str,
)
@pytest.mark.parametrize("reward", ["reward", "1 * reward"])
def test_currency_and_percent(meaning, reward):
    assert values_of(log(*meaning), reward=reward) == dict(zip("abcdef", meaning.values(), strict=False))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("$5", "€5"), r"row 2.*'€5' is in €, and the first amounts are in \$"),
        (("$1,200", "$5"), "--decimal"),
        (("€1.200", "€5"), "--decimal"),
        (("$5", "5$6"), "is not a number"),
        (("5", "5 PCS"), "is not a number"),
    ],
)
def test_amounts_in_doubt_are_refused(cells, message):
    with pytest.raises(rlpe.DataError, match=message):
        rlpe.evaluate(log(*cells))


def test_where_keeps_one_currency():
    assert values_of(log("$5", "€6"), where="reward LIKE '€%'") == {"b": 6}


def test_currencies_of_unlike_files_do_not_mix(write, tmp_path):
    write("episode,state,reward\n1,a,$5.50\n", "a.csv")
    write("episode;state;reward\n2;a;5,50 €\n", "b.csv")
    with pytest.raises(rlpe.DataError, match="b.csv.*another currency"):
        rlpe.evaluate(tmp_path)


def test_the_first_amount_may_be_far_down():
    frame = pl.DataFrame({"state": "a", "reward": ["0"] * 19_999 + ["$20,000.00"]})
    assert values_of(frame, one_step=True) == {"a": pytest.approx(1)}


def test_prices_stay_labels():
    assert values_of(log("1", "2").with_columns(state=pl.Series(["$5", "5%"]))) == {"$5": 1, "5%": 2}
