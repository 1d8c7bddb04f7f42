import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import splu

import rlpe_offline as rlpe
from analysis.episodes import by_state, said


def walk(successors, episodes, length=20):
    """Episodes of equal length that start anywhere. Row s of `successors` has what may follow s."""
    random = np.random.default_rng(0)
    states = [random.integers(len(successors), size=episodes)]
    for _ in range(length - 1):
        states.append(successors[states[-1], random.integers(successors.shape[1], size=episodes)])
    state = np.stack(states, axis=1).ravel()
    rows = {"episode": np.arange(episodes).repeat(length), "state": state}
    return pl.DataFrame(rows | {"reward": random.exponential(1 + state % 3)})


def grid(width, height):
    x, y = np.divmod(np.arange(width * height)[:, None], height)
    across, up = np.array([[0, 0, 1, -1], [1, -1, 0, 0]])
    return (x + across).clip(0, width - 1) * height + (y + up).clip(0, height - 1)


def at_random(states, skew=0.0, width=8):
    popularity = np.arange(1.0, states + 1) ** -skew
    return np.random.default_rng(1).choice(states, (states, width), p=popularity / popularity.sum())


def in_groups(states):
    """Groups of five states, each of which also leads on to the next group."""
    state = np.arange(states)[:, None]
    return np.hstack([state // 5 * 5 + np.arange(5), (state + 5).clip(max=states - 1)])


def loss_without(log, state, on_entry):
    """Solve the plain counts again with the steps into one state taken out."""
    size = log["state"].max() + 1
    after = log.select(pl.col("state", "reward").shift(-1).over("episode"))
    steps = log.with_columns(to=after["state"], paid=after["reward"] if on_entry else "reward")
    steps = steps.with_columns(chance=1 / pl.len().over("state")).with_columns(
        pl.col("to").fill_null(-1), pl.col("paid").fill_null(0)
    )
    source, target, paid, chance = (steps[name].to_numpy() for name in ("state", "to", "paid", "chance"))
    start = np.bincount(log.unique("episode", keep="first")["state"], minlength=size)
    values = []
    for removed in (None, state):
        kept = (source != removed) & (target != removed) & (target >= 0)
        P = csr_array((chance[kept], (source[kept], target[kept])), shape=(size, size))
        reward = np.bincount(source, chance * paid * (kept if on_entry else source != removed), size)
        values.append(start @ splu((eye_array(size) - P).tocsc()).solve(reward))
    return 1 - values[1] / values[0]


@pytest.mark.parametrize("reward_on", ["leave", "enter"])
@pytest.mark.parametrize(
    "successors", [grid(6000, 1), grid(70, 70), in_groups(6000)], ids=["chain", "grid", "groups"]
)
def test_narrow_components_are_exact(successors, reward_on):
    log = walk(successors, 3000)
    credits = rlpe.credit(log, smoothing="none", reward_on=reward_on, finished=True).credits
    assert credits.height > 4000
    assert credits["error"].max() == 0
    for state, effect in credits.select("state", "removal_effect").gather_every(700).rows():
        assert effect == pytest.approx(loss_without(log, state, reward_on == "enter"), rel=1e-5)


@pytest.mark.parametrize(("skew", "reward_on"), [(0, "leave"), (0.8, "enter")])
def test_walks_agree_with_exact_solves_within_their_errors(skew, reward_on):
    result = rlpe.evaluate(walk(at_random(12_000, skew), 10_000), reward_on=reward_on, finished=True)
    credit = rlpe.credit(result)
    exact = rlpe.explain(result).states.drop_nulls("loss").select("state", exact="removal_effect")
    both = credit.credits.join(exact, on="state")
    off = (both["removal_effect"] - both["exact"]).abs() / credit.credits["removal_effect"].sum()
    assert both.height > 50
    assert said(credit, "counted by walks")
    assert (off <= both["error"]).mean() > 0.9
    assert (both["error"] < 0.01 * both["share"]).all()
    assert off.sum() < 0.002 * both["share"].sum()


def test_smoothing_and_rewards_on_entry_match_a_solve_for_each_state():
    result = rlpe.evaluate(
        walk(grid(40, 40), 300), reward_on="enter", smoothing="laplace:0.001", finished=True
    )
    exact = by_state(rlpe.explain(result).states.drop_nulls("loss"), "removal_effect")
    found = by_state(rlpe.credit(result).credits, "removal_effect")
    assert {state: found[state] for state in exact} == pytest.approx(exact)


def test_shares_that_walks_cannot_pin_down_are_refused():
    """Tight groups, with a few far jumps that join them into one wide component."""
    successors = np.hstack([np.tile(in_groups(20_000)[:, :5], 20), at_random(20_000, width=3)])
    with pytest.raises(rlpe.DataError, match=r"could be .*% off"):
        rlpe.credit(walk(successors, 5000, 200), smoothing="none", finished=True)
