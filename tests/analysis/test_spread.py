import numpy as np
import pytest

import rlpe_offline as rlpe
from analysis.episodes import (
    CUT,
    MOSTLY_X,
    by_state,
    frame,
    path,
    said,
    sample,
    total,
    two_kinds,
    visit_returns,
)
from known_answers import REAL_LOGS


def figures(returns):
    ordered = np.sort(returns)
    points = np.quantile(ordered, [0.05, 0.5, 0.95], method="inverted_cdf")
    return (*points, np.repeat(ordered, 20)[: len(ordered)].mean())


def spread(*arguments, **options):
    return rlpe.explain(*arguments, **options).spread.row(0)[:4]


@pytest.mark.parametrize("options", [{}, {"gamma": 0.8}, {"horizon": 3}])
def test_the_spread_is_that_of_the_logged_returns(options):
    episodes = sample(301)
    assert spread(frame(episodes), **options) == pytest.approx(
        figures([total(e, **options) for e in episodes])
    )
    visits = np.concatenate(list(visit_returns(episodes, "b", **options).values()))
    assert spread(frame(episodes), "b", **options) == pytest.approx(figures(visits))


def test_the_spread_goes_by_weight():
    log = frame([path("a", -10), path("a", 0), path("a", 5)], times=[1, 39, 60])
    assert spread(log, weight="times") == pytest.approx((0, 5, 5, -2))


@pytest.mark.parametrize("cut", [True, False], ids=["cut episodes", "another policy"])
def test_walks_give_the_returns_that_the_log_does_not_show(cut):
    log = frame(sample(4000, limit=lambda rng: rng.choice([2, 50]) if cut else 10**9))
    policy = {} if cut else {"policy": MOSTLY_X}
    truth = figures([total(episode, 0.9) for episode in sample(10_000, 1, **policy)])
    explained = rlpe.explain(log, gamma=0.9, **policy)
    assert explained.spread.row(0)[:4] == pytest.approx(truth, abs=0.4)
    assert said(explained, "simulated")


def test_there_is_no_spread_where_nothing_shows_what_follows():
    explained = rlpe.explain(frame([[*path("ab"), CUT], path("c", 1)]))
    assert explained.spread.is_empty()
    assert said(explained, "spread of the return is not given")


def test_the_logged_figures_stand_beside_the_models():
    log = frame(two_kinds(200))
    assert by_state(rlpe.explain(log, "a").endings, "logged")["w"] == pytest.approx(1)
    explained = rlpe.explain(frame([path("ababab", 1), path("a"), path("a"), path("a")]), smoothing="none")
    assert by_state(explained.states, "reach")["b"] == pytest.approx(0.5)
    assert by_state(explained.states, "logged_reach") == pytest.approx({"a": 1, "b": 0.25})
    assert by_state(explained.endings, "logged") == pytest.approx({"a": 0.75, "b": 0.25})
    assert said(explained, "The model has 50% reaching 'b', where the logged episodes show 25%")


@pytest.mark.parametrize("options", [{"gamma": 0.5}, {"horizon": 2}, {"terminal": "c", "finished": True}])
def test_on_a_tree_the_logged_reach_is_the_models(options):
    log = frame([path("abcd", 1), path("ab"), path("ae")]).drop("terminated")
    states = rlpe.explain(log, smoothing="none", **options).states
    assert by_state(states, "logged_reach") == pytest.approx(by_state(states, "reach"))


def test_the_log_shows_nothing_of_another_policy():
    explained = rlpe.explain(frame(sample(50)), policy=MOSTLY_X)
    assert explained.states["logged_reach"].count() == explained.endings["logged"].count() == 0


SEPSIS = next(REAL_LOGS.glob("*/sepsis.rda"), None)


@pytest.mark.skipif(SEPSIS is None, reason="needs the real logs")
def test_more_sepsis_patients_got_antibiotics_than_the_model_says():
    states = rlpe.explain(SEPSIS, on_error="skip", elapsed_reward="days").states
    assert by_state(states, "reach")["IV Antibiotics"] == pytest.approx(0.51, abs=0.01)
    assert by_state(states, "logged_reach")["IV Antibiotics"] == pytest.approx(0.78, abs=0.01)
