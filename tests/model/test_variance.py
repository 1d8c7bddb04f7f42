"""The intervals once more, from docs/method.md: a column of errors for each step, and one dense inverse."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from model.tiny_logs import END, counts_of
from rlpe_offline import fit

GAMMA, STATES = 0.9, 6  # state 5 is entered and never left
ENDING = STATES
REWARDS = np.array([0, 1, -2, 0.5, 3, 1, 9])  # for each outcome
STARTS = np.array([7, 3, 0, 0, 0, 0])


def random_log(seed):
    """Each step's state and outcome. Every outcome comes up, and the states are unequally logged."""
    rng = np.random.default_rng(seed)
    state = np.repeat(range(5), [20, 9, 4, 2, 1])
    return state, rng.permutation(np.append(range(7), rng.integers(7, size=len(state) - 7)))


def dense_half_widths(state, outcome, smoothing, beta):
    """The half-widths of the states that have steps, and of the start."""
    n = np.bincount(state, minlength=STATES)
    seen = n > 0
    mean = np.eye(STATES)[state].T / n.clip(1)[:, None]  # over each state's steps
    onward, reward = GAMMA * np.eye(STATES + 1)[outcome, :STATES], REWARDS[outcome]

    def solve(strength, laplace=False):
        w = np.where(seen, strength / (n.clip(1) + strength), 1)
        pool = n / (n.clip(1) + (0 if laplace else strength))
        pool /= pool.sum()
        hub = (GAMMA / 7, REWARDS.mean()) if laplace else (pool @ mean @ onward, pool @ mean @ reward)
        inverse = np.linalg.inv(np.eye(STATES) - (1 - w)[:, None] * mean @ onward - w[:, None] * hub[0])
        return w, pool, inverse, inverse @ ((1 - w) * (mean @ reward) + w * hub[1])

    w, pool, inverse, V = solve(7, laplace=True) if smoothing == "laplace" else solve(beta)
    moved, hub_value, in_hub = V - solve(0)[3], V[5], pool @ mean
    y = reward + onward @ V
    e = y - (mean @ y)[state]
    variance = in_hub @ (y - hub_value) ** 2
    u, J = variance + (hub_value - V) ** 2, in_hub @ e**4 / (in_hub @ e**2)
    imagined = ((1 - w) / n.clip(1)) ** 2 * (u + (J - (1 + beta) * u).clip(0))
    borrowed = w * (1 - w) * u / n.clip(1)

    z = stats.norm.ppf(0.975)
    widening = stats.t.ppf(0.975, len(state) - 1) / z
    of_steps = (1 - w)[:, None] * mean * e + np.outer(w, in_hub * (y - in_hub @ y))
    of_states = np.diag(np.sqrt(np.where(seen, imagined + borrowed, u / (1 + beta))))
    of_hub = w * np.sqrt(max(variance, J)) * (in_hub @ in_hub)
    of_beta = np.sqrt(2 / (5 - 1)) * moved * (smoothing == "auto")
    errors = np.column_stack([widening * inverse @ np.column_stack([of_steps, of_states, of_hub]), of_beta])
    slack, bias = widening * inverse @ (np.sqrt(u) * ~seen), moved * (smoothing == "laplace")

    start = STARTS / STARTS.sum()
    of_starts = widening**2 * start @ (V - start @ V) ** 2 / STARTS.sum()
    at_start = z * np.sqrt(((start @ errors) ** 2).sum() + of_starts) + start @ slack + abs(start @ bias)
    return (z * np.sqrt((errors**2).sum(axis=1)) + slack + abs(bias))[seen], at_start


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("smoothing", ["auto", "none", "laplace"])
def test_the_intervals_are_those_of_the_dense_formula(smoothing, seed):
    state, outcome = random_log(seed)
    steps = [
        (here, 0, REWARDS[after], END if after == ENDING else after)
        for here, after in zip(state.tolist(), outcome.tolist(), strict=True)
    ]
    result = fit(counts_of(steps, dict(enumerate(STARTS.tolist())))).solve(gamma=GAMMA, smoothing=smoothing)
    of_states, at_start = dense_half_widths(state, outcome, smoothing, result.summary["beta"])
    values = result.values.head(5)
    assert (values["high"] - values["value"]).to_numpy() == approx(of_states, rel=1e-6)
    assert result.start_high - result.start_value == approx(at_start, rel=1e-6)
