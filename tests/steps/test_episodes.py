import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rlpe_offline as rlpe
from known_answers import CASES, values_of


def refused(log, message, **options):
    with pytest.raises(rlpe.DataError, match=message):
        rlpe.evaluate(log, **options)


def test_an_episode_that_reaches_no_terminal_asks():
    refused(
        CASES / "shoppers-who-left.csv", "episode '2'.*--finished true", terminal="buy", reward_for="buy=1"
    )


def test_rows_after_a_flag_ask(write):
    log = write("episode,state,reward,done\n1,A,1,1\n1,B,2,1\n")
    refused(log, "--after-terminal.*--episode-scope.*--finished")
    assert values_of(log, after_terminal="drop") == {"A": 1}
    assert values_of(log, after_terminal="restart") == {"A": 1, "B": 2}
    assert values_of(log, finished="done") == {"A": 3, "B": 2}


@pytest.mark.parametrize("order", ["step", "other"])
def test_an_id_in_two_files_asks_if_its_order_collides_or_it_has_none(order, write, tmp_path):
    write(f"episode,{order},state,reward\n1,0,A,1\n", "a.csv")
    write(f"episode,{order},state,reward\n1,0,B,2\n", "b.csv")
    refused(tmp_path, "--episode-scope")
    assert values_of(tmp_path, episode_scope="file") == {"A": 1, "B": 2}
    assert values_of(tmp_path, episode_scope="all") == {"A": 3, "B": 2}


def test_a_file_that_ends_within_an_episode_asks(write, tmp_path):
    write("state,reward,done\nA,1,0\n", "a.csv")
    write("state,reward,done\nB,2,1\n", "b.csv")
    refused(tmp_path, "a.csv, row 1.*--episode-scope")
    assert values_of(tmp_path, episode_scope="all") == {"A": 3, "B": 2}


def test_nothing_that_delimits_episodes_asks(write):
    log = write("state,reward\nA,1\nB,2\n")
    refused(log, "--episode")
    assert values_of(log, episode="1") == {"A": 3, "B": 2}
    assert values_of(log, one_step=True) == {"A": 1, "B": 2}


def test_ties_keep_file_order_and_are_counted(write):
    result = rlpe.evaluate(
        write("episode,t,state,reward\n1,5,B,2\n2,0,C,0\n1,5,C,4\n1,1,A,1\n"), smoothing="none", ties="file"
    )
    assert result.transitions.drop_nulls("next_state").select("state", "next_state").rows() == [
        ("A", "B"),
        ("B", "C"),
    ]
    assert result.summary["rows"]["tied"] == 1


def test_without_ids_rows_follow_one_clock_or_are_refused(write):
    assert values_of(write("t,state,reward,done\n3,C,4,1\n2,B,2,0\n1,A,1,0\n")) == {"A": 7, "B": 6, "C": 4}
    refused(write("t,state,reward,done\n0,A,1,0\n1,B,1,0\n0,A,1,1\n"), "not in order.*--episode")


def test_rows_that_chain_are_episodes_and_others_are_loose(write):
    header, rows = "state,reward,next_state\n", ["A,1,B\n", "B,2,end\n", "A,3,end\n"]
    assert rlpe.evaluate(write(header + "".join(rows))).start_value == pytest.approx(3)
    loose = write(header + "".join(rows[i] for i in (1, 0, 2)))
    assert rlpe.evaluate(loose).start_value is None
    assert rlpe.evaluate(loose, start="A", smoothing="none").start_value == pytest.approx(3)
    refused(loose, "--history needs episodes", history=2)


def test_a_step_limit_delimits_unflagged_rows(write):
    result = rlpe.evaluate(
        write("state,reward,done\n" + "A,1,0\n" * 4 + "A,1,1\n"), step_limit=2, smoothing="none"
    )
    assert (result.summary["episodes"], result.start_value) == (3, pytest.approx(5))


def test_an_episode_past_the_step_limit_is_refused(write):
    refused(write("episode,state,reward\n" + "1,A,1\n" * 3), "3 rows", step_limit=2)


def test_first_rewards_stay_out_of_the_values(write):
    result = rlpe.evaluate(write("episode,state,reward\n1,A,10\n1,T,3\n"), reward_on="enter", terminal="T")
    assert (result.start_value, result.summary["first_row_reward"]) == (pytest.approx(3), 10)


def test_rewards_near_a_billion_keep_their_variance():
    rewards = 1e9 + np.random.default_rng(0).normal(size=30_000)
    frame = pl.DataFrame({"state": "A", "reward": rewards})
    found = rlpe.evaluate(frame, one_step=True, memory="1MB").rewards["reward_sd"].item()
    assert found == pytest.approx(rewards.std(), rel=1e-4)


def test_the_same_input_gives_the_same_twelve_digits():
    random = np.random.default_rng(0)
    labels = {
        name: random.integers(size, size=100_000).astype(str)
        for name, size in (("episode", 9000), ("state", 9))
    }
    frame = pl.DataFrame({**labels, "reward": random.normal(size=100_000)})
    first, second = (rlpe.evaluate(frame, memory="50MB") for _ in range(2))
    assert_frame_equal(first.values, second.values, rel_tol=1e-12, abs_tol=1e-14)
    assert_frame_equal(first.rewards, second.rewards, rel_tol=1e-12, abs_tol=1e-14)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ("abc,1", {}, "row 2.*'reward': 'abc' is not a number"),
        ("inf,1", {}, "row 2.*'reward': 'inf' is infinite"),
        ("-1e999,1", {}, "is infinite"),
        ("1,-2", {"weight": "w"}, "row 2.*'w': '-2' is a negative weight"),
        ("1,0.5", {"weight": "w"}, "--survey-weight"),
        ("1,", {"survey_weight": "w"}, "is empty"),
        ("1,maybe", {"terminated": "w"}, "'maybe' is not a flag"),
        ("1,2", {"terminated": "w"}, "'2' is not a flag"),
        ("1,", {"episode": "w"}, "names no episode"),
        ("1,NA", {"episode": "w"}, "'NA' names no episode"),
        ("1,1", {"reward": ""}, "no reward.*--reward-for"),
    ],
)
def test_bad_cells_are_placed(cells, options, message, write):
    refused(write(f"episode,state,reward,w\n1,A,1,1\n2,A,{cells}\n"), message, **options)


def test_empty_rewards_are_zero_and_counted_unless_all_are(write):
    result = rlpe.evaluate(write("episode,state,reward\n1,A,\n2,A,NaN\n3,A,NA\n4,A,4\n"))
    assert (result.start_value, result.summary["rows"]["empty_rewards"]) == (pytest.approx(1), 3)
    refused(write("episode,state,reward\n1,A,\n"), "Every reward is empty")


def test_skipped_rows_are_gaps_counted_by_cause_and_written_out(write, tmp_path):
    good = "episode,step,state,reward\n1,0,A,1\n{}\n1,2,C,4\n2,0,A,1\n2,1,B,0\n"
    with_gap = values_of(write(good.format("1,1,,0")))
    for row in ("1,1,B,=oops", "1,x,B,0", ",1,B,0", "1,1,B,0,9"):
        options = {"on_error": "skip", "bad_rows": tmp_path / "bad.csv"}
        assert values_of(write(good.format(row)), **options) == with_gap
        summary = rlpe.evaluate(tmp_path / "log.csv", **options).summary
        assert summary["rows"]["skipped"] == sum(summary["skipped_by_cause"].values()) == 1
        assert pl.read_csv(tmp_path / "bad.csv").select("bad_row", "bad_line", "state").rows() == [
            (2, 3, "B")
        ]
    refused(tmp_path / "log.csv", "is no list of bad rows", on_error="skip", bad_rows=tmp_path / "log.csv")


def test_a_path_that_reaches_no_terminal_asks(write):
    refused(
        write("path,n\na>buy,1\na>b,1\n"),
        "row 2.*--finished",
        path="path",
        terminal="buy",
        reward_for="buy=1",
    )


def test_a_past_that_is_never_left_is_no_ending(write):
    result = rlpe.evaluate(write("episode,state,next_state,reward\n1,a,b,1\n2,b,c,10\n"), history=2)
    assert result.values.filter(state="a|b")["status"].item() == "unseen"


def test_a_last_step_of_unknown_length_does_not_take_no_time(write):
    log = write("episode,t,state,next_state\n1,0,a,b\n1,10,b,a\n2,0,b,a\n2,10,a,z\n")
    refused(log, "--finished", elapsed_reward="raw")
    rewards = rlpe.evaluate(log, elapsed_reward="raw", finished=False).rewards
    assert rewards["reward_raw"].to_list() == [10, 10]


def test_a_last_move_into_a_terminal_does_not_take_no_time(write):
    log = write("episode,t,state,next_state\n1,30,a,b\n1,34,b,z\n2,8,b,z\n")
    options = {"terminal": "z", "elapsed_reward": "raw", "smoothing": "none"}
    refused(log, "--duration", **options)
    lasted = "t - coalesce(lag(t) OVER (PARTITION BY episode ORDER BY t), 0)"
    assert rlpe.evaluate(log, duration=lasted, **options).start_value == pytest.approx((34 + 8) / 2)


def test_a_skipped_row_without_an_id_is_a_gap_at_any_batch_size(write):
    log = write("episode,state,reward\n" + "".join(f"{e},a,1\n,b,1\n{e},c,1\n" for e in range(500)))
    result = rlpe.evaluate(log, on_error="skip", memory="1MB")
    assert result.transitions["next_state"].null_count() == 2
    assert [result.summary["rows"][fate] for fate in ("read", "used", "skipped")] == [1500, 1000, 500]


def test_a_skipped_terminal_row_still_ends_its_episode(write):
    log = write("episode,state,reward\n1,a,0\n1,buy,oops\n1,a,100\n2,a,0\n2,buy,1\n")
    assert values_of(log, terminal="buy", on_error="skip") == {"a": 1, "buy": 1}


def test_an_id_with_every_part_empty_is_refused(write):
    refused(write("u,v,state,reward\n1,,a,1\n,,a,1\n"), "row 2.*names no episode", episode=["u", "v"])
