import math
from collections import Counter

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe
from analysis.episodes import MOSTLY_X, WORLD, frame, said, sample, total, true_values


def estimates(log, policy=MOSTLY_X, **options):
    options |= {"propensity": "chance"} if "chance" in log.columns else {}
    return {row["method"]: row for row in rlpe.check(log, policy=policy, **options).off_policy.to_dicts()}


def with_propensity(episodes):
    return frame(episodes).with_columns(chance=0.5)


@pytest.mark.parametrize("options", [{}, {"gamma": 0.9}, {"horizon": 3}])
@pytest.mark.parametrize("known", [True, False], ids=["propensities", "frequencies"])
def test_importance_sampling_is_the_weighted_mean_return(known, options):
    episodes = sample(200)
    taken = Counter(step[:2] for episode in episodes for step in episode)

    def ratio(state, action, _):
        return MOSTLY_X[state][action] / (
            0.5 if known else taken[state, action] / (taken[state, "x"] + taken[state, "y"])
        )

    weights = np.array(
        [math.prod(ratio(*step) for step in episode[: options.get("horizon")]) for episode in episodes]
    )
    found = estimates(with_propensity(episodes) if known else frame(episodes), **options)[
        "importance sampling"
    ]
    assert found["start_value"] == pytest.approx(
        np.average([total(e, **options) for e in episodes], weights=weights)
    )
    assert found["effective_episodes"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


def test_doubly_robust_adds_the_weighted_surprises_to_the_model():
    episodes, gamma = sample(100), 0.9
    model = rlpe.evaluate(frame(episodes), policy=MOSTLY_X, gamma=gamma)
    value = dict(model.values.select("state", "value").rows())
    q = {(state, action): q for state, action, q in model.coverage.select("state", "action", "q").rows()}
    expected, weights = value["a"], np.ones(len(episodes))
    for lag in range(max(map(len, episodes))):
        surprises = np.zeros(len(episodes))
        for number, episode in enumerate(episodes):
            if lag < len(episode):
                state, action, reward = episode[lag]
                weights[number] *= MOSTLY_X[state][action] / 0.5
                ahead = value[episode[lag + 1][0]] if lag + 1 < len(episode) else 0
                surprises[number] = reward + gamma * ahead - q[state, action]
        expected += gamma**lag * np.average(surprises, weights=weights)
    assert estimates(with_propensity(episodes), gamma=gamma)["doubly robust"]["start_value"] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("options", [{}, {"horizon": 4}, {"start": "b", "gamma": 0.8}])
def test_both_hold_the_true_value_on_a_cut_log(options):
    log = with_propensity(sample(5000, limit=lambda rng: rng.randint(1, 8)))
    truth = true_values(MOSTLY_X, options.get("gamma", 1), options.get("horizon", 500))[
        options.get("start", "a")
    ]
    for found in estimates(log, **options).values():
        assert abs(found["start_value"] - truth) < 0.75 * (found["high"] - found["low"]) < 0.6


def test_reweighting_catches_a_model_that_is_wrong():
    # `m` pays after `x`, which the state does not show.
    episodes = [[("a", "x", 0), ("m", "x", 1)], [("a", "y", 0), ("m", "x", 0)]] * 100
    checked = rlpe.check(frame(episodes), policy={"a": "x"})
    assert checked.off_policy["start_value"].to_list() == pytest.approx([0.5, 1, 1])
    assert said(checked, "disagree with the model")


def test_no_number_is_given_when_no_episode_follows_the_policy():
    episodes = [[("a", "x", 1), ("b", "y", 1)], [("a", "y", 1), ("b", "x", 1)]] * 50
    found = estimates(frame(episodes), {"a": "x", "b": "x"})
    assert found["importance sampling"]["start_value"] is None
    assert found["doubly robust"]["start_value"] is None


def test_an_empty_propensity_is_named():
    log = frame(sample(50)).with_columns(chance=pl.when(pl.int_range(pl.len()) > 0).then(0.5))
    checked = rlpe.check(log, policy="uniform", propensity="chance")
    assert checked.off_policy.is_empty()
    assert said(checked, "propensity is empty or 0 on 1 step")


def test_the_other_checks_stay_with_the_logged_policy():
    log = frame(sample(100))
    assert rlpe.check(log, policy=dict.fromkeys(WORLD, "x")).monte_carlo.equals(rlpe.check(log).monte_carlo)
    assert rlpe.check(log).off_policy.is_empty()


def test_no_interval_is_given_where_the_log_lacks_the_policys_long_episodes():
    """A careful step ends one time in 85. The log is rash one time in 12, and that always ends it."""
    rng = np.random.default_rng(2)
    lengths = rng.geometric(1 - 11 / 12 * 84 / 85, 10_000)
    last = rng.choice(["careful", "rash"], len(lengths), p=[11 / 96, 85 / 96]).tolist()
    episodes = [
        [("up", "careful", 1)] * (length - 1) + [("up", action, 1)]
        for length, action in zip(lengths, last, strict=True)
    ]
    found = estimates(frame(episodes), {"up": "careful"})
    assert found["model"]["low"] < 85 < found["model"]["high"]
    assert found["importance sampling"]["effective_episodes"] > 30
    assert found["importance sampling"]["start_value"] < 60
    assert found["importance sampling"]["low"] is None
