import json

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
    assert values_of(write(LOG), reward="price / 2 - cost") == {"A": 2.5, "B": 3.5, "C": 50}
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


def start_value(log, **options):
    return rlpe.evaluate(log, smoothing="none", **options).start_value


@pytest.mark.parametrize(
    "days", [("2024-01-13", "2024-01-14"), ("13 Jan 2024", "14 Jan 2024"), ("13.01.24", "14.01.24")]
)
@pytest.mark.parametrize(
    ("where", "mean"),
    [
        ("day BETWEEN '2024-01-13' AND '2024-01-14'", 2),
        ("day <= '2024-01-14'", 2),
        ("day > '2024-01-13'", 3),
        ("day = '2024-01-13'", 1),
        ("day != '2024-01-14'", 1),
        ("day NOT IN ('2024-01-13')", 3),
    ],
)
def test_dates_compare_as_dates_at_the_boundary(days, where, mean, write):
    assert (
        start_value(write("episode,day,state,reward\n1,{},a,1\n2,{},a,3\n".format(*days)), where=where)
        == mean
    )


def test_clock_times_compare_as_times_and_like_sees_the_text(write):
    log = write(
        "episode,at,stamp,state,reward\n1,9:30,2024-01-02T00:30:00+02:00,a,1\n2,13:00,2024-01-03T09:00:00Z,a,3\n"
    )
    assert start_value(log, where="at >= '12:00'") == 3
    assert start_value(log, where="stamp LIKE '2024-01-02%'") == 1


def test_small_and_unsigned_integers_do_not_wrap():
    frame = pl.DataFrame(
        {"state": ["a"], "cost": pl.Series([3], dtype=pl.UInt32), "p": pl.Series([100], dtype=pl.Int8)}
    )
    assert [start_value(frame, one_step=True, reward=r) for r in ("-cost", "p * p")] == [-3, 10_000]


@pytest.mark.parametrize(
    "state",
    ["COALESCE(code, 'none')", '"code"', pl.col("code"), "CASE WHEN reward > 0 THEN code END"],
    ids=str,
)
def test_an_expression_merges_no_labels(state, write):
    assert values_of(write("episode,code,reward\n1,007,1\n2,7,5\n"), state=state) == {"007": 1, "7": 5}


def test_padded_numbers_add_as_numbers(write):
    assert start_value(write("episode,state,x,y\n1,a,05,10\n2,a,10,05\n"), reward="x + y") == 15


def test_a_filtered_row_still_parts_episodes(write):
    result = rlpe.evaluate(write("state,reward,done\na,1,0\nx,oops,1\nb,10,0\nc,0,1\n"), where="state != 'x'")
    assert result.transitions.filter(state="a")["next_state"].to_list() == [None]
    assert (result.summary["episodes"], result.summary["rows"]["filtered"], result.summary["steps"]) == (
        2,
        1,
        3,
    )


def test_a_column_of_0_and_1_is_a_condition(write):
    assert start_value(write("episode,state,reward,ok\n1,a,1,0\n2,a,3,1\n"), where="ok") == 3


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        ("revenue - cost", [-2, 10, 0, 9]),
        ("(revenue - cost) / 2", [-1, 5, 0, 4.5]),
        ("2 * revenue + 1", [1, 21, 1, 21]),
        ("revenue / cost - 1", [-1, -1, -1, 9]),
        ("greatest(revenue - cost, 0)", [0, 10, 0, 9]),
        ("revenue - coalesce(cost, 5)", [-2, 5, -5, 9]),
        ("coalesce(revenue - cost, 7)", [7, 7, 7, 9]),
        ("revenue * cost", [0, 0, 0, 10]),
        (pl.col("revenue") - pl.col("cost"), [-2, 10, 0, 9]),
    ],
    ids=str,
)
@pytest.mark.parametrize("typed", [False, True])
def test_a_blank_term_counts_as_0(reward, expected, typed, write):
    log = write("episode,state,revenue,cost\n1,a,,2\n2,b,10,NA\n3,c,,\n4,d,10,1\n")
    log = pl.read_csv(log, null_values="NA") if typed else log
    assert values_of(log, reward=reward) == dict(zip("abcd", expected, strict=True))


def test_blanks_alone_are_an_empty_reward(write):
    log = write("episode,state,x,y\n1,a,,\n2,a,1,1\n3,a,,1\n")
    assert rlpe.evaluate(log, reward="x - y").summary["rows"]["empty_rewards"] == 1


WAIT = "lead(time) over (partition by episode order by time) - time"
VISITS = ["1,1,well,visit\n", "1,2,well,phone\n", "1,5,ill,visit\n", "1,6,ill,phone\n", "1,9,dead,visit\n"]


def test_a_window_sees_only_the_kept_rows(write):
    log = write("episode,time,state,kind\n" + "".join(VISITS))
    assert values_of(log, reward=WAIT, where="kind = 'visit'") == {"well": 8, "ill": 4, "dead": 0}


def test_a_window_sees_the_rows_of_unlike_files(write, tmp_path):
    write("episode,time,state,kind\n" + "".join(VISITS[:2]), "a.csv")
    later = pl.read_csv(("Episode,Time,state,kind\n" + "".join(VISITS[2:])).encode())
    later.with_columns(more=1).write_parquet(tmp_path / "b.parquet")
    assert values_of(tmp_path, reward=WAIT, where="kind = 'visit'") == {"well": 8, "ill": 4, "dead": 0}


def test_a_window_sees_the_rows_of_many_files(write, tmp_path):
    for day in range(30):
        write(f"episode,time,state\n1,{day},s{day}\n", f"{day:02}.csv")
    assert start_value(tmp_path, reward=WAIT) == 29


def test_a_window_in_where_sees_all_rows(write):
    log = write("episode,t,state,reward\n1,1,a,1\n1,2,a,2\n1,3,b,4\n")
    where = "coalesce(lag(state) over (partition by episode order by t), '') <> state"
    assert start_value(log, where=where) == 5


@pytest.mark.parametrize(
    ("period", "labels"),
    [
        ("month", ["2024-01-01", "2024-02-01"]),
        ("QUARTER", ["2024-01-01"]),
        ("week", ["2024-01-15", "2024-02-12"]),
    ],
)
def test_date_trunc(period, labels, write):
    log = write("episode,at,reward\n1,2024-01-17 10:00,1\n2,2024-02-13 09:00,1\n")
    assert sorted(map(str, values_of(log, state=f"date_trunc('{period}', at)"))) == labels


def test_segments_by_month(write):
    rows = "".join(f"{n},2024-0{1 + n % 2}-1{n},a,{n % 2}\n" for n in range(10))
    log = write("episode,timestamp,state,reward\n" + rows)
    assert "2024-02-01" in str(rlpe.compare(log, by="date_trunc('month', timestamp)"))
    with pytest.raises(rlpe.DataError, match="--by: there is no column 'stamp'"):
        rlpe.compare(log, by="date_trunc('month', stamp)")


def test_as_names_an_expression(write):
    parts = ["CAST(price AS INT) > 9 AS dear", 'zip as "post code"']
    values = rlpe.evaluate(write(LOG), state=parts, reward="price - 1 AS net", smoothing="none").values
    assert values.select("dear", "post code", "value").sort("value").rows() == [
        (False, "007", 8),
        (True, "120", 9),
        (True, "007", 99),
    ]


def test_lists_count_from_1_and_dotted_names_are_quoted():
    frame = pl.DataFrame({"obs": [[7, 8]], "info.pay": [3]})
    assert values_of(frame, state="obs[1]", reward='2 * "info.pay"', one_step=True) == {7: 6}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"state": ["obs[0]", "obs[1]"]}, "count from 1"),
        ({"reward": '"obs"[0] + obs[1]'}, "count from 1"),
        ({"where": "info.pay > 1"}, 'needs double quotes: "info.pay"'),
    ],
)
def test_item_0_and_a_bare_dotted_name_are_refused(options, said):
    frame = pl.DataFrame({"obs": [[7, 8]], "info.pay": [3], "reward": [1]})
    with pytest.raises(rlpe.DataError, match=said):
        rlpe.evaluate(frame, one_step=True, **options)


def test_a_name_or_a_text_may_hold_a_0_in_brackets():
    frame = pl.DataFrame({"x[0]": [4], "state": ["a[0]"]})
    assert values_of(frame, reward='"x[0]" * 2', where="state = 'a[0]'", one_step=True) == {"a[0]": 8}


@pytest.mark.parametrize("reward", ["reward", "reward - cost"])
def test_an_episodes_own_reward_and_flag_outlive_its_last_row(reward, write):
    def step(name):
        return {"role": "tool" if name else "user", "state": name, "cost": 0}

    records = [
        {"reward": 3, "is_done": True, "steps": [step("a"), step("b"), step(None), step(None)]},
        {"reward": None, "is_done": True, "steps": [step("c"), step(None)]},
        {"reward": 9, "is_done": True, "steps": [step(None)]},
        {"reward": 5, "is_done": True, "steps": [step(None), step("d")]},
    ]
    log = write("\n".join(map(json.dumps, records)), "log.jsonl")
    assert values_of(log, reward=reward, where="role = 'tool'") == {"a": 3, "b": 3, "c": 0, "d": 5}
    assert rlpe.evaluate(log, where="role = 'tool'").summary["rows"]["used"] == 4


def test_a_blank_time_is_not_1970(write):
    log = write("episode,state,begun,ended\n1,a,2024-01-01,2024-01-02\n2,b,,2024-01-02\n")
    reward = "extract(epoch from ended) - extract(epoch from begun) + 1"
    assert values_of(log, reward=reward) == {"a": 86_401, "b": 1}


def test_a_sum_with_an_infinite_bound(write):
    reward = pl.col("x").clip(0, float("inf")) - 1
    assert values_of(write("episode,state,x\n1,a,2.5\n"), reward=reward) == {"a": 1.5}
