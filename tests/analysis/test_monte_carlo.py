import random

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe
from analysis.episodes import (
    CUT,
    by_state,
    frame,
    path,
    said,
    sample,
    true_values,
    two_kinds,
    visit_returns,
)


def averages(log, **options):
    return rlpe.check(log, **options).monte_carlo


@pytest.mark.parametrize(
    "options", [{}, {"gamma": 0.9}, {"gamma": 0}, {"horizon": 3}, {"gamma": 0.8, "horizon": 2}]
)
def test_finished_episodes_give_plain_averages_over_all_visits(options):
    episodes = sample(60)
    for row in averages(frame(episodes), **options).iter_rows(named=True):
        returns = list(visit_returns(episodes, row["state"], **options).values())
        mean, visits = np.concatenate(returns).mean(), sum(map(len, returns))
        excess = [sum(each) - mean * len(each) for each in returns]
        assert row["monte_carlo"] == pytest.approx(mean)
        assert row["standard_error"] == pytest.approx(np.std(excess, ddof=1) * len(returns) ** 0.5 / visits)
        assert (row["episodes"], row["cut"], row["model_share"]) == (len(returns), 0, 0)


def test_a_weight_counts_as_that_many_episodes():
    episodes, times = sample(20), [1 + number % 4 for number in range(20)]
    repeated = [episode for episode, n in zip(episodes, times, strict=True) for _ in range(n)]
    weighted, plain = averages(frame(episodes, w=times), weight="w"), averages(frame(repeated))
    for column in ("monte_carlo", "standard_error", "episodes"):
        assert by_state(weighted, column) == pytest.approx(by_state(plain, column))


def test_survey_weights_move_the_average_and_their_scale_does_not_shrink_its_error():
    episodes, weights = sample(50), np.random.default_rng(0).uniform(0.2, 3, 50)
    small, large = (averages(frame(episodes, w=(weights * k).tolist()), survey_weight="w") for k in (1, 1000))
    returns = visit_returns(episodes, "b")
    of_visits = np.repeat(weights[list(returns)], list(map(len, returns.values())))
    expected = np.average(np.concatenate(list(returns.values())), weights=of_visits)
    assert by_state(small, "monte_carlo")["b"] == pytest.approx(expected)
    assert by_state(small, "standard_error") == pytest.approx(by_state(large, "standard_error"))


@pytest.mark.parametrize(
    "limit", [lambda rng: 3, lambda rng: rng.randint(1, 8)], ids=["time limit", "at random"]
)
@pytest.mark.parametrize("options", [{}, {"gamma": 0.9}, {"horizon": 5}])
def test_cut_episodes_do_not_bias_the_averages(limit, options):
    checked = rlpe.check(frame(sample(6000, limit=limit)), **options)
    truth = true_values(**options)
    for state, found, error in checked.monte_carlo.select("state", "monte_carlo", "standard_error").rows():
        assert abs(found - truth[state]) < 3 * error < 0.45
    assert checked.monte_carlo["cut"].min() > 0
    assert checked.figures["clear_gaps"] == 0


def test_episodes_that_went_on_stand_in_for_cut_ones_where_the_model_is_wrong():
    rng = random.Random(1)
    episodes = [[*steps[:2], CUT] if rng.random() < 0.5 else steps for steps in two_kinds(400)]
    table = averages(frame(episodes))
    assert by_state(table, "value_model")["a"] == pytest.approx(0.5, abs=0.1)
    assert [by_state(table, "monte_carlo")[state] for state in "ab"] == pytest.approx([1, 0], abs=0.05)
    assert by_state(table, "model_share")["a"] == 0


def test_what_no_episode_shows_is_said_to_come_from_the_model():
    checked = rlpe.check(frame([[*path("ab" * 2), CUT]] * 40).with_columns(reward=1), gamma=0.5)
    shares = {"a": (0.5**4 + 0.5**2) / 2, "b": (0.5**3 + 0.5) / 2}
    assert by_state(checked.monte_carlo, "model_share") == pytest.approx(shares)
    assert by_state(checked.monte_carlo, "monte_carlo") == pytest.approx({"a": 2, "b": 2})
    assert said(checked, "comes from the model")


def test_no_return_runs_across_a_gap():
    episodes = [path("ab", 1)] * 40 + [path(["a", None, "z"], 100)] * 40
    assert by_state(averages(frame(episodes), smoothing="none"), "monte_carlo")["a"] == pytest.approx(1)


def test_no_return_runs_across_missing_rows():
    rows = [(e, *step) for e in range(40) for step in [("a", "b", 1, False), ("z", "end", 100, True)]]
    rows += [(40 + e, "b", "end", 2, True) for e in range(40)]
    log = pl.DataFrame(rows, ["episode", "state", "next_state", "reward", "terminated"], orient="row")
    assert by_state(averages(log, smoothing="none"), "monte_carlo")["a"] == pytest.approx(3)


def test_a_terminal_pays_even_where_its_own_row_is_missing():
    rows = [(0, "a", "win", 0), (0, "win", None, 6), (1, "a", "win", 0)]
    log = pl.DataFrame(rows, ["episode", "state", "next_state", "reward"], orient="row")
    assert averages(log, terminal="win").select("state", "monte_carlo", "cut").rows() == [("a", 6, 0)]


def test_the_largest_gaps_come_first_and_rare_states_last():
    table = averages(frame([*two_kinds(200), path("rm", 3)]), smoothing="none")
    assert set(table["state"].head(2)) == {"a", "b"}
    assert set(table.filter("clear")["state"]) == {"a", "b"}
    assert table["state"][-1] == "r"


def test_one_long_episode_is_read_in_pieces():
    states = np.random.default_rng(0).integers(0, 3, 20_000)
    checked = rlpe.check(pl.DataFrame({"episode": 0, "state": states, "reward": states}), gamma=0.5)
    assert by_state(checked.monte_carlo, "monte_carlo") == pytest.approx({0: 1, 1: 2, 2: 3}, abs=0.05)
    assert checked.monte_carlo["episodes"].min() > 900
    assert said(checked, "each 20 steps count as one")
    assert checked.drift.height == checked.history.height == 2
