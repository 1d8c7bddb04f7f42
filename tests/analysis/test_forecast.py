import time
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.linalg import expm

import rlpe_offline as rlpe
from rlpe_offline.analysis.forecast import moves, outlook
from rlpe_offline.counting import waits

NAMES = np.array(["a", "b", "end"])
CHANCES = np.array([[0.6, 0.3, 0.1], [0.4, 0.3, 0.3]])
OPEN = {"terminal": "end", "finished": False}


def chains(episodes=300, seed=0):
    """Episodes of up to six rows. A step from a pays 1 on average, and one from b pays 3."""
    random, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        state = 0
        for _ in range(6):
            rows.append((episode, NAMES[state], random.normal(1 + 2 * state) * (state < 2)))
            if state == 2:
                break
            state = random.choice(3, p=CHANCES[state])
    return pl.DataFrame(rows, ["episode", "state", "reward"], orient="row")


def plain_counts(log):
    code = pl.col("state").replace_strict(list(NAMES), range(3))
    rows = log.select(code, "reward", after=code.shift(-1).over("episode"))
    state, reward, after = (column.to_numpy() for column in rows.drop_nulls())
    counts = np.zeros((3, 3))
    np.add.at(counts, (state, after), 1)
    counts[2, 2] = 1
    last = np.bincount(rows.filter(pl.col("after").is_null())["state"], minlength=3) * [1, 1, 0]
    return counts / counts.sum(1, keepdims=True), np.bincount(state, reward, 3) / counts.sum(1), last


def by_step(forecast, column="expected"):
    table = np.zeros((forecast.steps + 1, 3))
    for step, state, figure in forecast.states.select("step", "state", column).rows():
        table[step, list(NAMES).index(state)] = figure
    return table


@pytest.mark.parametrize("gamma", [1, 0.9])
def test_the_open_episodes_follow_matrix_powers(gamma):
    log = chains()
    T, reward, now = plain_counts(log)
    found = rlpe.forecast(log, 5, gamma=gamma, **OPEN)
    expected = np.array([now @ np.linalg.matrix_power(T, k) for k in range(6)])
    assert by_step(found) == pytest.approx(expected)
    earned = [0, *(expected[:-1] @ reward * gamma ** np.arange(5))]
    assert found.rewards["reward"].to_list() == pytest.approx(earned)
    assert (found.episodes, found.total) == pytest.approx((now.sum(), sum(earned)))
    assert found.still_open == pytest.approx(expected[-1, :2].sum())
    assert found.low < found.total < found.high
    assert (by_step(found, "low")[0] == now).all()


@pytest.mark.parametrize("options", [{}, {"policy": "uniform"}, {"gamma": 0.9}])
def test_the_total_comes_to_the_plain_value(options):
    result = rlpe.evaluate("sample:grid", start="A1", smoothing="none", **options)
    found = rlpe.forecast(result, 3000, intervals=False)
    assert found.total == pytest.approx(result.start_value)
    assert found.states.group_by("step").agg(pl.col("expected").sum())[
        "expected"
    ].to_numpy() == pytest.approx(1)
    assert found.low is None


def test_cut_steps_follow_those_that_stand_in_for_them():
    log = pl.DataFrame(
        {
            "episode": [1, 1, 2, 3, 3, 4],
            "state": ["a", "b", "a", "a", "b", "a"],
            "action": ["x", "x", "x", "x", "x", "y"],
            "reward": [1.0, 8, 4, 1, 8, 6],
            "terminated": [False, True, False, False, True, False],
            "truncated": [False, False, True, False, False, True],
        }
    )
    found = rlpe.forecast(log, 2, start="a")
    assert found.rewards["reward"].to_list() == pytest.approx([0, 3, 8])
    assert found.states.select("state", "ended").rows() == [("a", False), ("b", False), (None, True)]


def test_a_state_that_was_never_left_keeps_its_episodes_and_gets_no_interval():
    found = rlpe.forecast(chains(), 4, finished=False)
    assert found.low is None
    assert "never leaves ('end')" in " ".join(found.findings)
    assert found.still_open == pytest.approx(300)


def cases(waits, episodes, seed=0, watched=60.0):
    """Cases that go from a to b to the end, begin at any time, and are watched until one day."""
    random = np.random.default_rng(seed)
    times = np.cumsum([random.uniform(0, watched, episodes), *waits(random, episodes)], axis=0)
    log = pl.DataFrame(
        {"episode": np.tile(np.arange(episodes), 3), "state": NAMES.repeat(episodes), "time": times.ravel()}
    )
    return log.filter(pl.col("time") <= watched).sort("episode", "time"), times - watched


TIMED = OPEN | {"order": "time", "time_unit": "days", "as_of": 60, "reward_rate": {"a": 1, "b": 2}}
TIMED |= {"reward_for": {"end": 10}}


def exponential(random, n):
    return random.exponential(40, n), random.exponential(10, n)


@pytest.mark.parametrize("yearly", [0, 500])
def test_exponential_waits_follow_the_matrix_exponential(yearly):
    log, _ = cases(exponential, 40_000)
    found = rlpe.forecast(log, 6, "10d", discount=f"{yearly}%/year", intervals=False, **TIMED)
    Q, now = np.array([[-1 / 40, 1 / 40, 0], [0, -0.1, 0.1], [0, 0, 0]]), by_step(found)[0]
    assert by_step(found) == pytest.approx(np.array([now @ expm(Q * 10 * k) for k in range(7)]), rel=0.05)
    days = np.arange(0.05, 60, 0.1)
    flow = [
        now @ expm(Q * day) @ [1, 2 + 10 * 0.1, 0] * (1 + yearly / 100) ** (-day / 365.25) for day in days
    ]
    assert found.rewards["reward"][1:].to_numpy() == pytest.approx(
        0.1 * np.reshape(flow, (6, -1)).sum(1), rel=0.05
    )


def test_fixed_waits_end_when_each_cases_age_says():
    log, times = cases(lambda _, n: (np.full(n, 30.0), np.full(n, 7.0)), 5000)
    found = rlpe.forecast(log, 6, "7d", **TIMED)
    times = times[:, times[2] > 0]
    really = [np.bincount((times[1:] <= 7 * k).sum(0), minlength=3) for k in range(7)]
    assert by_step(found) == pytest.approx(np.array(really), abs=0.005 * times.shape[1])
    stays = np.diff(times.clip(0), axis=0).sum(1)
    assert found.total == pytest.approx(stays @ [1, 2] + 10 * times.shape[1], rel=0.002)


@pytest.mark.parametrize("policy", [None, "uniform"])
def test_waits_far_shorter_than_a_period_all_fall_in_the_first(policy):
    log = chains(60).with_row_index("time").with_columns(action=pl.col("time") % 3 == 0)
    options = {"terminal": "end", "finished": True, "time_unit": "seconds", "smoothing": "none"}
    result = rlpe.evaluate(log, policy=policy, **options)
    found = rlpe.forecast(result, 2, "1y")
    assert found.rewards["reward"].to_list() == pytest.approx([0, result.start_value, 0], abs=1e-6)
    assert found.low < found.total < found.high


def test_an_open_cases_next_step_is_one_that_takes_longer_than_its_age():
    spells = [("a", "b", 2)] * 50 + [("a", "end", 30)] * 50 + [("a", None, 20)] * 10
    log = pl.DataFrame(spells, ["state", "next_state", "days"], orient="row").with_row_index("episode")
    options = {"terminal": ["b", "end"], "finished": False, "duration": "days", "elapsed_reward": "raw"}
    found = rlpe.forecast(log, 1, **options)
    assert by_step(found)[1] == pytest.approx([0, 0, 10])
    assert found.total == pytest.approx(10 * (30 - 20))


def test_monthly_rows_take_one_step_a_month_however_long_it_is():
    months = pl.Series([date(2026, month, 1) for month in range(1, 7)])
    log = chains().with_columns(time=pl.lit(months).gather(pl.int_range(pl.len()).over("episode")))
    by_time, by_steps = rlpe.forecast(log, 12, "1mo", **OPEN), rlpe.forecast(log, 12, **OPEN)
    assert by_step(by_time) == pytest.approx(by_step(by_steps))
    assert by_time.rewards["total"].to_list() == pytest.approx(by_steps.rewards["total"].to_list())
    assert by_time.high - by_time.low == pytest.approx(by_steps.high - by_steps.low, rel=0.25)


@pytest.mark.parametrize("every", [None, "10d"])
@pytest.mark.parametrize("wide_bins", [False, True])
def test_working_through_the_moves_in_parts_changes_no_figure(every, wide_bins, monkeypatch):
    log, _ = cases(exponential, 400)
    monkeypatch.setattr(outlook, "_MOST_DRAWS", 10)
    if wide_bins:
        monkeypatch.setattr(moves, "_MANY_WAITS", 0)
    whole = rlpe.forecast(log, 3, every, **TIMED)
    assert whole.low < whole.high
    monkeypatch.setattr(waits, "_ROWS_A_RANGE", 10)
    monkeypatch.setattr(moves, "_DRAWN_AT_ONCE", 1)
    monkeypatch.setattr(outlook, "_ROWS_AT_ONCE", 3)
    parted = rlpe.forecast(log, 3, every, **TIMED)
    assert len(parted.result.process.successors.empirical.wait_ranges) > 1
    assert_frame_equal(parted.states, whole.states, rel_tol=1e-6)
    assert_frame_equal(parted.rewards, whole.rewards, rel_tol=1e-6)


def test_a_forecast_that_is_interrupted_begins_no_further_work(monkeypatch):
    begun = []

    def interrupted(*_):
        begun.append("projection")
        time.sleep(0.05)
        raise KeyboardInterrupt

    monkeypatch.setattr(outlook, "_BATCH", 1)
    monkeypatch.setattr(outlook, "project_by_steps", interrupted)
    monkeypatch.setattr("rlpe_offline.model.result.estimate", lambda *_: begun.append("solve"))
    with pytest.raises(KeyboardInterrupt):
        rlpe.forecast(chains(), **OPEN)
    assert set(begun) == {"projection"}


@pytest.mark.parametrize("at_a_time", [1, 10**6])
def test_the_interval_of_a_share_is_the_binomial_one(at_a_time, monkeypatch):
    monkeypatch.setattr(outlook, "_BATCH", at_a_time)
    log = pl.DataFrame({"state": "a", "next_state": ["b"] * 300 + ["end"] * 700})
    found = rlpe.forecast(log.with_row_index("episode"), 1, reward_for={"b": 1})
    assert (found.high - found.low) / 2 == pytest.approx(1.96 * (0.3 * 0.7 / 1000) ** 0.5, rel=0.15)
    assert (by_step(found, "low")[1, 1], by_step(found, "high")[1, 1]) == pytest.approx(
        (found.low, found.high), abs=0.001
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "whole number"),
        ({"every": "3"}, "such as 7d"),
        ({"every": "1d"}, "needs the time of each row"),
        ({"every": "1d", "gamma": 0.9}, "in place of"),
        ({"discount": "3%/year"}, "Give the periods a length"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(rlpe.RlpeError, match=message):
        rlpe.forecast(chains(5), **OPEN, **options)


def test_a_table_that_would_be_too_long_is_refused():
    log = pl.DataFrame({"episode": 1, "state": range(4000), "reward": 1.0})
    with pytest.raises(rlpe.DataError, match=r"at most 4,99\d periods"):
        rlpe.forecast(log, 10_000)


def test_the_charts_hold_the_forecast():
    found = rlpe.forecast(chains(), 5, **OPEN)
    for chart, figure in ((rlpe.Plots.forecast, by_step(found)[5, 0]), (rlpe.Plots.earnings, found.total)):
        assert repr(float(figure)) in chart(found).to_json()


def test_a_log_with_very_many_waits_gets_the_interval_of_its_renewals():
    """Steps come at a rate of 1 a day and pay 1. In 20 days, n waits give 20 with an error of 20 / √n."""
    random, steps = np.random.default_rng(0), 400_000
    log = pl.DataFrame(
        {"state": random.integers(100, size=steps), "time": random.exponential(size=steps).cumsum()}
    )
    options = {"episode": "1", "order": "time", "time_unit": "days", "step_reward": 1, "finished": False}
    found = rlpe.forecast(log, 4, "5d", start=0, as_of="last-row", discount="0.001%/year", **options)
    assert found.result.model.counts.waits.height > 250_000
    assert found.total == pytest.approx(20, rel=0.01)
    assert 0.5 < (found.high - found.total) / (20 / steps**0.5) < 10  # four draws tell only its order
