from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from pytest import approx

from model.naive import naive_values
from model.tiny_logs import CUT, END, by_state, counts_of, counts_of_episodes, lecture, random_steps
from rlpe_offline import DataError, UsageError, evaluate, fit

SEEDS = range(25)


def random_model(seed):
    steps = random_steps(np.random.default_rng(seed))
    return steps, fit(counts_of(steps, {"s0": 3}, terminals=["goal"]))


def test_the_lecture():
    result = fit(lecture()).solve()
    raw = {"A1": -7, "B1": -6, "B2": -5, "B3": -4, "A3": 46, "A2": -6, "C3": -101, "A4": 100, "C4": -100}
    assert by_state(result, "value_raw") == approx(raw | dict.fromkeys(["B4", "C1", "C2"]))
    assert result.start_value == approx(-7)
    assert result.values.filter(status="unseen")["state"].to_list() == ["B4", "C1", "C2"]
    assert result.transitions.filter(state="B3", next_state="A3")["p_raw"].item() == approx(2 / 3)
    assert result.transitions.filter(pl.col("p") == 1)["state"].to_list() == ["A4", "C4"]


def test_the_textbook_random_walk():
    steps = [
        (s, None, int(s + move == 6), s + move if 0 < s + move < 6 else END)
        for s in range(1, 6)
        for move in (-1, 1)
    ]
    assert fit(counts_of(steps)).solve(smoothing="none").values["value"].to_list() == approx(
        np.arange(1, 6) / 6
    )


def test_the_textbook_grid():
    def moved(cell, down, right):
        return 4 * np.clip(cell // 4 + down, 0, 3).item() + np.clip(cell % 4 + right, 0, 3).item()

    moves = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
    steps = [(cell, name, -1, moved(cell, *move)) for cell in range(1, 15) for name, move in moves.items()]
    values = fit(counts_of(steps, terminals=[0, 15])).solve(smoothing="none").values["value"]
    assert values[:4].to_list() == approx([0, -14, -20, -22])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("options", [{"gamma": 0.9}, {"gamma": 0}, {"gamma": 1, "horizon": 4}])
def test_values_agree_with_a_dense_solve(seed, options):
    steps, model = random_model(seed)
    policy = {"s0": {"a": 0.25, "b": 0.5, "new": 0.25}, "s1": {"c": 1}} if seed % 2 else None
    result = model.solve(policy=policy, **options)
    for column, beta in (("value", result.summary["beta"]), ("value_raw", 0)):
        expected = naive_values(steps, beta=beta, policy=policy, **options)
        assert {state: by_state(result, column)[state] for state in expected} == approx(expected)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("smoothing", ["auto", "none", "laplace:0.5"])
def test_probabilities_sum_to_one_and_q_averages_to_the_value(seed, smoothing):
    result = random_model(seed)[1].solve(smoothing=smoothing, gamma=0.9)
    sums = result.transitions.group_by("state", "action").agg(pl.col("p", "p_raw").sum())
    pairs = result.coverage.join(sums, on=["state", "action"], nulls_equal=True)
    assert len(pairs) == len(result.coverage)
    assert (pairs["p"] + pairs["p_other"]).to_numpy() == approx(1)
    assert pairs["p_raw"].to_numpy() == approx(1)
    means = dict(pairs.group_by("state").agg(pl.col("q").dot("probability")).iter_rows())
    assert means == approx({state: by_state(result)[state] for state in means})


@pytest.mark.parametrize("seed", SEEDS)
def test_the_start_value_is_the_mean_return_and_visits_are_as_logged(seed):
    rng = np.random.default_rng(seed)
    episodes = [
        [(rng.integers(8).item(), rng.integers(2).item(), rng.normal()) for _ in range(rng.integers(1, 9))]
        for _ in range(12)
    ]
    result = fit(counts_of_episodes(episodes)).solve()
    assert result.summary["beta"] > 0
    assert result.start_value == approx(sum(step[2] for episode in episodes for step in episode) / 12)
    assert result.values["visits"].to_numpy() == approx(result.values["n"].to_numpy() / 12)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([("A", "go", 1, after) for after in (END, END, END, "A", "A", CUT)], 2),
        # The state's other action lends its successor.
        ([("A", "x", 0, CUT), ("A", "y", 0, "B"), ("B", "x", 6, END)], 6),
        # A terminal takes none of a cut step, which is known to have gone on.
        ([("A", "x", 0, CUT), ("A", "x", 0, "B"), ("A", "x", 0, "goal"), ("B", "x", 6, END)], 4),
        # With nothing to follow, the step goes to the hub, which here is A itself.
        ([("A", "x", 1, CUT), ("A", "x", 1, END)], 2),
    ],
)
def test_a_cut_step_goes_on(steps, expected):
    assert by_state(fit(counts_of(steps, terminals=["goal"])).solve(smoothing="none"))["A"] == approx(
        expected
    )


def test_a_destination_is_unseen_unless_every_step_into_it_ended():
    result = fit(counts_of([("A", "go", 1, "B"), ("A", "go", 3, ("pit", END))])).solve(gamma=0.9)
    assert by_state(result) == approx({"A": 2 / 0.55, "B": None, "pit": 0})
    assert by_state(result, "status") == {"A": "starved", "B": "unseen", "pit": "terminal"}


def test_laplace_adds_one_to_every_successor():
    row = fit(lecture()).solve(smoothing="laplace").transitions.filter(state="B3", next_state="A3")
    assert row["p"].item() == approx((2 + 1) / (3 + 12))


def test_a_smoothed_reward_leans_to_the_pooled_reward_for_the_same_outcome():
    result = fit(counts_of([("A", None, 0, END), ("B", None, 9, END)])).solve(smoothing="laplace:3")
    # Of 1 + 3 imagined endings, 3 pay the pooled 4.5.
    assert result.rewards["reward"].to_list() == approx([3 * 4.5 / 4, (9 + 3 * 4.5) / 4])


def test_huge_rewards_keep_their_spread():
    result = fit(counts_of([("A", None, 1e9 + extra, END) for extra in (0, 1, 2)], {"A": 3})).solve()
    small = fit(counts_of([("A", None, extra, END) for extra in (0, 1, 2)], {"A": 3})).solve()
    assert result.rewards["reward_sd"].item() == approx(1)
    assert result.start_high - result.start_low == approx(small.start_high - small.start_low, rel=1e-5)


def test_states_that_differ_are_hardly_smoothed_and_states_alike_are_pooled():
    rng = np.random.default_rng(0)
    alike = [(state, None, rng.normal(), END) for state in range(50) for _ in range(4)]
    apart = [(state, None, reward + 10 * state, END) for state, _, reward, _ in alike]
    assert fit(counts_of(alike)).solve().summary["beta"] > 10
    assert fit(counts_of(apart)).solve().summary["beta"] == approx(0.01)


def test_survey_weights_move_the_estimate_while_n_is_the_effective_size():
    steps = [("A", None, 0, END), ("A", None, 4, END), ("B", None, 1, "A")]
    result, scaled = (fit(counts_of(steps, weights=[size, 3 * size, size])).solve() for size in (1, 1000))
    assert by_state(result, "value_raw") == approx({"A": 3, "B": 4})
    assert by_state(result, "n") == approx({"A": 16 / 10, "B": 1})
    for column in ("value", "low", "n"):
        assert by_state(scaled, column) == approx(by_state(result, column))
    assert fit(counts_of(steps)).solve().values["n"].dtype == pl.Int64


def test_loose_steps_have_a_start_value_only_with_start():
    model = fit(counts_of([(1, None, 2, 2), (2, None, 3, END), (2, None, 3, END), (3, None, 0, 4)]))
    assert (model.solve().start_value, model.solve().start_low) == (None, None)
    assert by_state(model.solve(), "visits") == approx({1: 0.25, 2: 0.5, 3: 0.25, 4: 0})
    assert model.solve(start="1", smoothing="none").start_value == approx(5)
    with pytest.raises(DataError, match="no step from 4"):
        model.solve(start=4)


def test_a_misspelt_start_is_named():
    with pytest.raises(DataError, match=r"--start names 'a1'.*Did you mean 'A1'"):
        fit(lecture()).solve(start="a1")


def test_a_horizon_counts_steps_of_a_log_that_never_ends():
    model = fit(counts_of([("A", None, 1, "B"), ("B", None, 10, "A")]))
    assert by_state(model.solve(horizon=3, smoothing="none")) == {"A": 12, "B": 21}
    assert by_state(model.solve(horizon=10**7, gamma=0.5)) == approx(by_state(model.solve(gamma=0.5)))
    with pytest.raises(UsageError, match="--horizon 10,000,000 is too long"):
        model.solve(horizon=10**7)


def test_parts_stand_beside_the_state_even_when_named_like_a_result():
    counts = counts_of([("x|1", None, 5, END)])
    states = counts.states.with_columns(zone=pl.lit("x"), value=1, state_value=2)
    values = fit(replace(counts, states=states)).solve().values
    assert values.row(0)[:5] == ("x|1", "x", 1, 2, approx(5))
    assert values.columns[:5] == ["state", "zone", "state_state_value", "state_value", "value"]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_matrices_give_the_same_values(seed):
    model = random_model(seed)[1]
    result, m = model.solve(gamma=0.8, policy="uniform"), model.matrices(gamma=0.8, policy="uniform")
    V = np.linalg.solve(np.eye(len(m.states)) - 0.8 * (m.P.toarray() + np.outer(m.P_hub, m.hub)), m.r)
    known = {state: value for state, value in by_state(result).items() if value is not None}
    assert {state: V[m.states.index_of(state)] for state in known} == approx(known)
    q = m.pairs.join(result.coverage, on=["state", "action"], nulls_equal=True, maintain_order="left")["q"]
    assert q.to_numpy() == approx(m.R + 0.8 * (m.T @ V + m.T_hub * (m.hub @ V)))


def test_a_large_model_gives_the_same_tables_in_any_order_of_asking():
    rng = np.random.default_rng(0)
    afters = [[*rng.integers(max(0, state - 4), min(600, state + 6), 3).tolist()] for state in range(600)]
    steps = [(state, after % 2, 1.0, after) for state in range(600) for after in afters[state]]
    model = fit(counts_of([*steps, *((state, 0, 0.0, END) for state in range(0, 600, 20))], {0: 1}))
    first, second = model.solve(min_count=4), model.solve(min_count=4)
    assert len(second.coverage) > 600
    assert first.values.equals(second.values)
    exact = naive_values(steps + [(state, 0, 0.0, END) for state in range(0, 600, 20)], 0.99)
    assert by_state(model.solve(gamma=0.99), "value_raw") == approx(exact)


def test_a_result_shows_itself_briefly_and_escapes_labels():
    result = fit(counts_of([("<script>", None, 1, "<script>")], {"<script>": 1})).solve()
    assert repr(result) == "Result(start_value=inf, gamma=1, steps=1, states=1, starved=0, unseen=0)"
    assert "<script>" not in result._repr_html_()
    assert result._repr_html_().count("&lt;script&gt;") == 2


def test_a_long_log_gives_the_same_values_however_its_states_are_named():
    rng, size = np.random.default_rng(0), 3000
    state = rng.integers(size, size=50_000)
    after = np.where(rng.random(len(state)) < 0.5, (state + 1) % size, rng.integers(size, size=len(state)))
    reward, results = rng.normal(size=len(state)), []
    for names in (np.arange(size), rng.permutation(size)):
        log = pl.DataFrame({"state": names[state], "next_state": names[after], "reward": reward})
        results.append(evaluate(log, gamma=0.5, intervals=False).values["value"].to_numpy()[names])
    assert results[0] == approx(results[1], abs=1e-8)


def test_the_largest_laplace_count_leaves_only_the_hub():
    counts = counts_of([("A", None, 1, END), ("B", None, 3, END)])
    assert by_state(fit(counts).solve(smoothing="laplace:1e308", gamma=0)) == approx({"A": 2, "B": 2})
