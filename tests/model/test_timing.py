"""Discounts, horizons and reward rates in time, against closed forms."""

import math
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.linalg import expm

import rlpe_offline as rlpe
from known_answers import REAL_LOGS
from timed_logs import events

DECAY = math.log(1.03)
YEARS = {"terminal": "dead", "time_unit": "years"}
QALYS = YEARS | {"reward_rate": {"well": 1, "ill": 0.6}}
LIFE = events(["well", "ill", "dead"], [[0], [4], [7]])


def annuity(years):
    return (1 - 1.03**-years) / DECAY


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 4 + 0.6 * 3 - 10),
        ({"discount": "3%/year"}, annuity(4) + 0.6 * (annuity(7) - annuity(4)) - 10 / 1.03**7),
        ({"horizon": "5y"}, 4.6),
        ({"horizon": "30mo"}, 2.5),
        ({"horizon": timedelta(days=7 * 365.25)}, 5.8 - 10),
        ({"horizon": "5y", "discount": "3%/year"}, annuity(4) + 0.6 * (annuity(5) - annuity(4))),
        ({"horizon": "5y", "gamma": 0.5}, 4.3),
        ({"horizon": 1, "discount": "3%/y"}, annuity(4)),
    ],
)
def test_a_rate_is_earned_along_the_wait_and_a_prize_at_its_end(options, expected):
    result = rlpe.evaluate(LIFE, **QALYS, reward_for={"dead": -10}, smoothing="none", **options)
    assert result.start_value == pytest.approx(expected)
    assert result.rewards["reward"].to_list() == pytest.approx(result.rewards["reward_raw"].to_list())


def test_a_horizon_counts_the_payments_of_a_loop_that_never_ends():
    log = pl.DataFrame({"episode": 1, "time": range(40), "state": "paying"})
    options = {"finished": False, "step_reward": 1, "time_unit": "months"}
    assert rlpe.evaluate(log, **options, horizon="1y").start_value == pytest.approx(12)
    assert rlpe.evaluate(log, **options, discount="1%/month").start_value == pytest.approx(100)


def patients(n):
    """Each year the well fall ill at the rate 0.5. The ill recover at 0.6 and die at 0.4."""
    rng = np.random.default_rng(3)
    states, times, now = [], [], np.zeros(n)
    for _ in range(25):
        ill = now + rng.exponential(2, n)
        after, dies = ill + rng.exponential(1, n), rng.random(n) < 0.4
        states += ["well", "ill", "dead"]
        times += [now, ill, np.where(dies, after, np.inf)]
        now = np.where(dies, np.inf, after)
    return events(states, times, 8)


@pytest.mark.parametrize(
    ("options", "decay", "years"), [({"discount": "3%/year"}, DECAY, 500), ({"horizon": "5y"}, 0, 5)]
)
def test_exponential_waits_give_the_values_of_constant_hazards(options, decay, years):
    generator = np.array([[-0.5, 0.5], [0.6, -1.0]]) - decay * np.eye(2)
    exact = np.linalg.solve(generator, (expm(generator * years) - np.eye(2)) @ [1, 0.6])
    result = rlpe.evaluate(patients(6000), **QALYS, finished=False, as_of=8, **options)
    found = result.values.filter(pl.col("state") != "dead").reverse()
    assert found["value"].to_numpy() == pytest.approx(exact, rel=0.03)
    assert (found["low"].to_numpy() < exact).all()
    assert (exact < found["high"].to_numpy()).all()
    assert not result.corrected.applied


@pytest.mark.parametrize("options", [{"discount": "3%/year"}, {"horizon": "5y"}])
def test_the_correction_follows_the_clock(options):
    """The frail stay ill for eight years, and the others for one. The state does not show it."""
    quick = np.arange(400) % 2 == 0
    times = [np.zeros(400), np.where(quick, 1, 3), np.where(quick, 9, 4)]
    log = events([np.where(quick, "frail", "well"), "ill", "dead"], times)
    result = rlpe.evaluate(log, **YEARS, reward_rate={"ill": 1}, **options)
    expected = annuity(9) - annuity(1) if "discount" in options else 4
    assert result.values.filter(state="frail")["value"].item() == pytest.approx(expected, rel=0.02)


def test_the_interval_allows_for_the_spread_of_the_discounts():
    wait = np.random.default_rng(0).exponential(10, 2000)
    log = events(["well", "ill", "dead"], [np.zeros(2000), wait, wait + 1])
    result = rlpe.evaluate(log, **YEARS, reward_for={"dead": 1}, discount="10%/year")
    returns = 1.1 ** -(wait + 1)
    assert result.start_value == pytest.approx(returns.mean(), rel=1e-3)
    assert result.start_high - result.start_low == pytest.approx(3.92 * returns.std() / 2000**0.5, rel=0.1)


@pytest.mark.parametrize("options", [{"discount": "3%/year"}, {"horizon": "5y"}])
def test_policies_and_analyses_go_by_time(options, tmp_path):
    treated = np.arange(200) % 2 == 0
    log = events(["well", "dead"], [np.zeros(200), np.where(treated, 9, 2)])
    log = log.with_columns(
        action=pl.when(pl.col("episode") % 2 == 0).then(pl.lit("drug")).otherwise(pl.lit("none"))
    )
    result = rlpe.evaluate(log, **YEARS, elapsed_reward="years", policy={"well": "drug"}, **options)
    assert result.start_value == pytest.approx(annuity(9) if "discount" in options else 5, rel=1e-3)
    successors = rlpe.explain(result, of="well").successors
    assert successors["contribution"].sum() == pytest.approx(result.start_value * ("discount" in options))
    assert not any(
        "differ" in finding for finding in rlpe.check(result).findings if finding.kind == "monte_carlo"
    )
    rlpe.write_report(result, tmp_path / "page.html")
    assert next(iter(options.values())) in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"discount": "3%/year"}, "time.unit"),
        ({"discount": "3%"}, "3%/year"),
        ({"horizon": "2.5"}, "whole number of steps"),
        ({"discount": "3%/year", "gamma": 0.9, "time_unit": "years"}, "takes the place"),
        ({"discount": "3%/year", "order": ""}, "time of each row"),
        ({"reward_rate": {"wel": 1}}, "Did you mean 'well'"),
    ],
)
def test_time_that_is_not_clear_is_refused(options, cause):
    with pytest.raises((rlpe.DataError, rlpe.UsageError), match=cause):
        rlpe.evaluate(LIFE, terminal="dead", step_reward=1, **options)


ONC3P = REAL_LOGS / "more/onc3p.rda"


@pytest.mark.skipif(not ONC3P.exists(), reason="needs the shared logs")
def test_five_year_survival_on_onc3p_is_kaplan_and_meiers():
    log = rlpe.load(ONC3P, episode="patient_id", terminal="Death", finished=False, time_unit="years")
    rows = log.tables[0].frame.collect()
    lives = (
        rows.group_by("patient_id")
        .agg(pl.col("time").max(), died=pl.col("state").last() == "Death")
        .sort("time")
    )
    alive = np.cumprod(1 - lives["died"].to_numpy() / np.arange(lives.height, 0, -1))
    expected = np.diff(lives["time"].clip(0, 5), prepend=0) @ np.append(1, alive[:-1])
    model = rlpe.fit(log, elapsed_reward="years")
    assert model.solve(horizon="5y").start_value == pytest.approx(expected, rel=0.01)
    assert model.solve().start_value == pytest.approx(15.52, abs=0.005)


def test_a_far_horizon_gives_the_values_without_one_where_steps_were_cut():
    rng = np.random.default_rng(0)
    log = pl.DataFrame({"episode": np.arange(600) // 4, "time": rng.integers(1, 4, 600).cumsum()})
    log = log.with_columns(state=rng.integers(30, size=600), action=rng.integers(3, size=600))
    is_last = pl.int_range(600) % 4 == 3
    ends = is_last & (pl.col("episode") % 3 > 0)
    log = log.with_columns(reward=rng.random(600), terminated=ends, truncated=is_last & ~ends)
    options = {"time_unit": "days", "duration": "1 + state % 3", "smoothing": "none"}
    within, endless = (rlpe.evaluate(log, **options, horizon=far).values["value"] for far in ("400d", None))
    assert within.to_numpy() == pytest.approx(endless.to_numpy(), rel=1e-6)


@pytest.mark.parametrize("options", [{}, {"discount": "3%/year"}, {"horizon": "5y"}], ids=str)
def test_ranges_of_states_give_what_all_states_at_once_do(options, monkeypatch):
    rng = np.random.default_rng(0)
    visits = [*rng.choice(list("abcdefgh"), (5, 900)), "dead"]
    log = events(visits, rng.uniform(0, 10, 900) + rng.exponential(1, (6, 900)).cumsum(axis=0), until=13)
    options = YEARS | {"finished": False, "as_of": 13, "reward_rate": {"a": 1, "f": 2}} | options
    whole = rlpe.evaluate(log, **options)
    assert whole.model.counts.has_ages
    monkeypatch.setattr("rlpe_offline.counting.waits._ROWS_A_RANGE", 100)
    monkeypatch.setattr("rlpe_offline.model.pricing._STEPS_AT_ONCE", 100)
    assert_frame_equal(rlpe.evaluate(log, **options).values, whole.values, rel_tol=1e-6)
