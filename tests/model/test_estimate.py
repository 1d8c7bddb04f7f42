"""A discount for each transition, and a prior that differs by state, against dense solves."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from model.tiny_logs import CUT, END, counts_of, random_steps
from rlpe_offline import fit
from rlpe_offline.model.chain import solve_chain
from rlpe_offline.model.estimate import estimate
from rlpe_offline.model.intervals import Uncertainty


def dense_values(counts, discounts, beta, shift=0.0, horizon=None):
    """Under the logged policy. The last entry is the place where a cut step goes if nothing stands in."""
    rows = [row | {"discount": d} for row, d in zip(counts.steps.to_dicts(), discounts, strict=True)]
    terminal = np.append(counts.states["terminal"], False)
    size = len(terminal)
    onward = [row for row in rows if not row["ends"] and row["next_state"] is not None]
    n, r, P = np.zeros(size), np.zeros(size), np.zeros((size, size))
    for row in rows:
        state, targets = row["state"], [] if row["ends"] else [row]
        n[state] += row["n"]
        r[state] += row["n"] * row["reward"]
        if targets and row["next_state"] is None:
            of_state = [o for o in onward if o["state"] == state and not terminal[o["next_state"]]]
            of_pair = [o for o in of_state if o["action"] == row["action"]]
            targets = of_pair or of_state or [{"next_state": -1, "n": 1}]
        for target in targets:
            share = target["n"] / sum(other["n"] for other in targets)
            P[state, target["next_state"]] += row["n"] * row["discount"] * share
    w = np.where(n > 0, beta / (n.clip(1) + beta), 1) * ~terminal
    pool = n / (n.clip(1) + beta) * ~terminal
    smoothing = (np.diag(1 - w) + np.outer(w, pool / pool.sum())) / n.clip(1)
    r, P = smoothing @ r + w * shift, smoothing @ P
    if horizon:
        return sum(np.linalg.matrix_power(P, power) @ r for power in range(horizon))
    return np.linalg.solve(np.eye(size) - P, r)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("options", [{}, {"smoothing": "none"}, {"horizon": 4}])
def test_unequal_discounts_give_the_dense_values(options, seed):
    rng = np.random.default_rng(seed)
    model = fit(counts_of(random_steps(rng), terminals=["goal"]), **options)
    discounts = rng.uniform(0.2, 0.95, model.counts.steps.height)
    found, left = estimate(model.solve().process, model.options, discounts), model.empirical.n > 0
    for values, beta in ((found.values, found.chain.prior.beta), (found.raw_values, 0)):
        expected = dense_values(model.counts, discounts, beta, horizon=model.options.horizon)
        assert values[left] == approx(expected[left])
    assert model.empirical.by_state(found.policy.mix * found.q)[left] == approx(found.values[left])


@pytest.mark.parametrize("smoothing", ["auto", "laplace"])
def test_equal_discounts_give_the_intervals_of_one_gamma(smoothing):
    steps = [("A", 0, 1, "B"), ("A", 0, 0, "A"), ("A", 0, 2, CUT), ("B", 0, 5, END), ("B", 1, 0, CUT)] * 3
    model = fit(counts_of(steps, {"A": 3}), smoothing=smoothing)
    found = estimate(model.solve().process, model.options, np.full(5, 0.7))
    assert Uncertainty(found).start_interval == approx(model.solve(gamma=0.7).uncertainty.start_interval)


def test_a_loop_is_endless_only_if_none_of_its_steps_is_discounted():
    model = fit(counts_of([("A", 0, 1, "B"), ("B", 0, 1, "A"), ("C", 0, 1, "C")]), smoothing="none")
    found = estimate(model.solve().process, model.options, np.array([1, 0.5, 1]))
    assert found.values[:3] == approx([4, 3, np.inf])


@pytest.mark.parametrize("seed", range(4))
def test_a_prior_may_have_a_value_of_its_own_for_each_state(seed):
    rng = np.random.default_rng(seed)
    model = fit(counts_of(random_steps(rng), terminals=["goal"]))
    found, left = model.solve(gamma=0.8).estimate, model.empirical.n > 0
    prior = replace(found.chain.prior, shift=rng.normal(size=model.empirical.size))
    found = replace(found, chain=solve_chain(prior, found.policy, found.matrix, found.loops, None))
    expected = dense_values(model.counts, [0.8] * model.counts.steps.height, prior.beta, prior.shift)
    assert found.values[left] == approx(expected[left])
    assert model.empirical.by_state(found.policy.mix * found.q)[left] == approx(expected[left])
