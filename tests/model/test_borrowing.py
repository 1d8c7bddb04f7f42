"""Composite states borrow from the states that share their parts."""

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe

SIDE = 20
ROLES = {"state": ["x", "y"], "episode": "episode", "order": "step", "terminated": "done", "gamma": 1}


def walks(episodes=300, seed=0):
    """Each step pays y / 10 for action b, plus noise, and moves x on by one until it reaches the side."""
    rng = np.random.default_rng(seed)
    starts = pl.DataFrame({"x": rng.integers(SIDE, size=episodes), "y": rng.integers(SIDE, size=episodes)})
    log = starts.with_row_index("episode").with_columns(x=pl.int_ranges("x", SIDE)).explode("x")
    chosen = rng.random(log.height) < 0.5
    return log.with_columns(
        step="x",
        action=np.where(chosen, "b", "a"),
        reward=chosen * log["y"].to_numpy() / 10 + rng.normal(0, 2, log.height),
        done=pl.col("x") == SIDE - 1,
        survey=1 + pl.col("episode") % 3,
    )


def exact(states, chance=0.5, horizon=SIDE):
    return np.minimum(SIDE - states["x"].to_numpy(), horizon) * chance * states["y"].to_numpy() / 10


def rms(errors):
    return np.sqrt(np.mean(np.square(errors.to_numpy())))


MOSTLY_B = {(x, y): {"a": 0.3, "b": 0.7} for x in range(SIDE) for y in range(SIDE)}


@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({}, {}),
        ({"survey_weight": "survey"}, {}),
        ({"horizon": 4}, {"horizon": 4}),
        ({"policy": MOSTLY_B}, {"chance": 0.7}),
    ],
)
def test_parts_cut_the_error_and_the_intervals_hold(options, truth):
    result = rlpe.evaluate(walks(), **ROLES, **options)
    values = result.values
    right = exact(values, **truth)
    assert result.summary["prior"] == "parts"
    assert rms(values["value"] - right) < 0.75 * rms(values["value_raw"] - right)
    assert ((values["low"] <= pl.Series(right)) & (values["high"] >= pl.Series(right))).mean() > 0.9


@pytest.mark.parametrize("horizon", [None, 4])
def test_the_matrices_are_a_markov_chain_with_the_same_values(horizon):
    result = rlpe.evaluate(walks(), **ROLES | {"gamma": 0.9}, horizon=horizon)
    chain = result.model.matrices(gamma=0.9, horizon=horizon)
    P = chain.P.toarray() + np.outer(chain.P_hub, chain.hub)
    assert P.min() >= 0
    assert P.sum(axis=1).max() <= 1 + 1e-12
    values = np.zeros(len(P))
    for _ in range(horizon or 400):
        values = chain.r + 0.9 * P @ values
    assert result.summary["prior"] == "parts"
    assert values == pytest.approx(result.estimate.values[:-1], abs=1e-6)


def test_the_start_value_stays_the_mean_return():
    log = walks()
    assert rlpe.evaluate(log, **ROLES).start_value == pytest.approx(log["reward"].sum() / 300)


def test_parts_dealt_at_random_leave_the_hub_as_it_is():
    log = walks()
    code = np.random.default_rng(1).permutation(SIDE**2)[log["x"] * SIDE + log["y"]]
    log = log.with_columns(x=code // SIDE, y=code % SIDE, code=code)
    by_parts, whole = rlpe.evaluate(log, **ROLES), rlpe.evaluate(log, **ROLES | {"state": "code"})
    assert by_parts.summary["prior"] == "hub"
    assert by_parts.values["value"].to_numpy() == pytest.approx(whole.values["value"].to_numpy())


@pytest.mark.parametrize("smoothing", ["none", "laplace"])
def test_only_auto_borrows(smoothing):
    assert rlpe.evaluate(walks(), **ROLES, smoothing=smoothing).summary["prior"] == "hub"


def test_a_chance_stays_between_0_and_1():
    rng = np.random.default_rng(0)
    x, y = rng.integers(SIDE, size=(2, 1500))
    log = {"x": x, "y": y, "reward": 1.0 * (x + y + rng.normal(0, 2, 1500) > SIDE)}
    result = rlpe.evaluate(log, state=["x", "y"], one_step=True)
    assert result.summary["prior"] == "parts"
    assert result.values["value"].is_between(0, 1).all()


def test_the_prior_may_use_nearly_the_whole_range_of_the_logged_values():
    result = rlpe.evaluate(walks().with_columns(reward=pl.col("x") / 10 + pl.col("reward") / 4), **ROLES)
    chain, raw = result.estimate.chain, result.values["value_raw"]
    limits = chain.prior.hub_value(chain.next_values) + np.array(chain.prior.parts.limits)
    assert limits == pytest.approx([raw.min(), raw.max()], abs=0.02 * (raw.max() - raw.min()))


@pytest.mark.parametrize(("options", "share"), [({}, 1), ({"gamma": 0.5}, 0.5), ({"horizon": 1}, 0)])
def test_the_noise_counts_again_for_the_steps_that_lead_to_an_estimated_value(options, share):
    log = walks()
    means = rlpe.evaluate(log, **ROLES | options).estimate.chain.prior.parts.regression.means
    assert means.onward == pytest.approx(share * (1 - 300 / log.height))


def test_a_state_that_is_plainly_unlike_its_peers_keeps_its_own_mean():
    rng = np.random.default_rng(0)
    x, y = rng.integers(SIDE, size=(2, 20_000))
    broken = (x == 7) & (y == 11)
    log = {"x": x, "y": y, "reward": (x + y) / 10 - 1.5 * broken + rng.normal(size=len(x))}
    result = rlpe.evaluate(log, state=["x", "y"], one_step=True)
    odd = result.values.filter(x=7, y=11).row(0, named=True)
    assert result.summary["beta"] > 100
    assert odd["value_model"] == pytest.approx(odd["value_raw"], abs=0.1)
    assert odd["low"] < 1.8 - 1.5 < odd["high"]


def test_bins_and_history_are_parts_too():
    log = walks(seed=2).with_columns(pl.col("y") + 0.5)
    for options in ({"bins": 10}, {"history": 2, "edges": {"y": [4, 8, 12, 16]}}):
        result = rlpe.evaluate(log, **ROLES, **options)
        assert result.summary["prior"] == "parts"
        assert result.start_value == pytest.approx(log["reward"].sum() / 300)


def test_a_policy_differs_from_itself_by_nothing_and_from_another_within_the_interval():
    model = rlpe.fit(walks(), **ROLES)
    one, same, logged = (model.solve(policy=policy) for policy in (MOSTLY_B, MOSTLY_B, None))
    assert one.uncertainty.difference_half_widths(same.uncertainty) == pytest.approx(0, abs=1e-6)
    half = one.uncertainty.difference_half_widths(logged.uncertainty)[:-1]
    missed = (one.values["value"] - logged.values["value"]) - exact(one.values, chance=0.2)
    assert (missed.abs() <= half).mean() > 0.9


def chains(reward, seed=0):
    """Five walks along each of 40 rows. A row's end pays a prize of its own, which no part predicts well."""
    rng = np.random.default_rng(seed)
    episode, x = np.divmod(np.arange(200 * 10), 10)
    y = episode % 40
    log = pl.DataFrame({"episode": episode, "step": x, "x": x, "y": y, "done": x == 9})
    return log.with_columns(reward=np.where(x == 9, 100 * np.sin(y), reward(x, y, rng)))


def test_a_penalty_that_all_states_share_is_pooled():
    log = chains(lambda x, y, rng: -10.0 * (rng.random(len(x)) < 0.1))
    result = rlpe.evaluate(log, **ROLES)
    values = result.values
    right = 100 * np.sin(values["y"].to_numpy()) - (9 - values["x"].to_numpy())
    assert rms(values["value"] - right) < 0.4 * rms(values["value_raw"] - right)
    assert result.start_value == pytest.approx(log["reward"].sum() / 200)
    assert result.coverage["q"].sum() == pytest.approx(values["value"].sum())


def test_a_reward_that_the_next_value_cancels_is_not_pooled():
    """Each step is paid the ground that it gains, so every return from x is exactly 200 − x."""
    rng = np.random.default_rng(0)
    places = [np.unique(np.append(rng.integers(200, size=30), 200)) for _ in range(100)]
    log = pl.DataFrame({"x": [own[:-1] for own in places], "reward": [np.diff(own) for own in places]})
    log = log.with_row_index("episode").explode("x", "reward")
    log = log.with_columns(y=pl.col("episode") % 4, step="x", done=pl.col("x") + pl.col("reward") == 200)
    log = log.with_columns(reward=log["reward"] + rng.normal(0, 0.1, log.height))
    result = rlpe.evaluate(log, **ROLES)
    assert result.summary["prior"] == "parts"
    assert rms(result.values["value"] - (200 - result.values["x"])) < 0.2


def test_a_bias_that_one_part_shows_is_corrected_in_all_its_thin_states():
    """Visitors from x = 0 buy more than those from x = 1. The model forgets that, since both pass x = 2."""
    rng = np.random.default_rng(0)
    origin, y = rng.integers(2, size=600), rng.integers(100, size=600)
    bought = rng.random(600) < 0.1 + 0.3 * (origin == 0) + y / 200
    visits = pl.DataFrame({"y": y}).with_row_index("episode")
    first = visits.with_columns(x=origin, step=0, reward=0.0, done=False)
    log = pl.concat(
        [first, first.with_columns(x=pl.lit(2, pl.Int64), step=1, reward=1.0 * bought, done=True)]
    )
    result = rlpe.evaluate(log, **ROLES)
    values = result.values.filter(pl.col("x") < 2)
    right = 0.1 + 0.3 * (values["x"] == 0) + values["y"] / 200
    assert result.summary["correction"]["status"] == "applied"
    assert rms(values["value"] - right) < 0.5 * rms(values["value_model"] - right)
    assert ((values["low"] <= right) & (right <= values["high"])).mean() > 0.9
