import random

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe
from analysis.episodes import CUT, MOSTLY_X, by_state, frame, logged_chain, path, said, sample, two_kinds


def change(log, what_if, **options):
    return rlpe.compare(log, what_if=what_if, **options).differences.row(0, named=True)


def start_value(moves, paid, gamma, horizon):
    values = np.zeros(len(moves))
    for _ in range(horizon or 2000):
        values = paid.sum(axis=1) + gamma * moves @ values
    return values[0]


@pytest.mark.parametrize(("gamma", "horizon"), [(1, None), (0.8, None), (1, 4)])
@pytest.mark.parametrize(
    ("what_if", "new"),
    [
        ("b>c=+10%", {2: lambda p: 1.1 * p}),
        ({("b", "c"): 0.6}, {2: lambda p: 0.6}),
        (["b > a = 0", "b>(end)=-50%"], {0: lambda p: 0, 3: lambda p: p / 2}),
    ],
)
def test_a_what_if_equals_a_solve_of_the_edited_model(what_if, new, gamma, horizon):
    episodes = sample(200)
    _, moves, paid = logged_chain(episodes)
    before = start_value(moves, paid, gamma, horizon)
    old = np.append(moves[1], 1 - moves[1].sum())
    chances = {to: edit(old[to]) for to, edit in new.items()}
    rest = (1 - sum(chances.values())) / (1 - old[list(new)].sum())
    factors = np.array([chances[to] / old[to] if to in new else rest for to in range(4)])
    moves[1] *= factors[:-1]
    paid[1] *= factors
    compared = rlpe.compare(frame(episodes), what_if=what_if, gamma=gamma, horizon=horizon, smoothing="none")
    after = start_value(moves, paid, gamma, horizon)
    assert compared.sides["start_value"].to_list() == pytest.approx([before, after])
    assert compared.differences["difference"][0] == pytest.approx(after - before)
    assert said(compared, "All else is assumed to stay as logged")


@pytest.mark.parametrize("options", [{}, {"policy": MOSTLY_X, "gamma": 0.9}, {"smoothing": "laplace"}])
def test_no_change_changes_nothing_even_with_cut_steps(options):
    found = change(frame(sample(100, limit=lambda rng: 3)), "a>b=+0%", **options)
    assert (found["difference"], found["high"]) == pytest.approx((0, 0), abs=1e-6)


def test_cut_steps_follow_the_edited_chances():
    log = frame([path("ab", 1), path("ac"), [*path("a"), CUT]])
    assert change(log, "a>b=0", smoothing="none")["difference"] == pytest.approx(-0.5)


def test_weights_and_a_discount_in_time_carry_over():
    """From a, 1 in 4 wait two days for b, which pays 8. The others wait one day for c, which pays nothing."""
    rows = [(0, "a", 0, 0, 1), (0, "b", 2, 8, 1), (1, "a", 0, 0, 3), (1, "c", 1, 0, 3)]
    log = pl.DataFrame(rows, ["episode", "state", "time", "reward", "times"], orient="row")
    result = rlpe.evaluate(log, weight="times", time_unit="days", discount="100%/day", smoothing="none")
    explained = rlpe.explain(result)
    assert change(result, "a>b=0.5")["difference"] == pytest.approx(0.25 * 2)
    assert explained.levers["gain"].to_list() == pytest.approx([0.025 * 2])
    assert explained.spread["p95"][0] == pytest.approx(2)
    assert by_state(explained.states, "logged_reach")["b"] == pytest.approx(0.25 / 4)
    with pytest.raises(rlpe.UsageError, match="horizon in time"):
        change(result, "a>b=0.5", horizon="3d")


def test_the_change_is_added_to_the_corrected_value():
    compared = rlpe.compare(frame(two_kinds(300)), what_if="n>w=+10%", start="a")
    assert compared.result.corrected.applied
    assert compared.sides["start_value"][0] == compared.result.start_value == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("what_if", "truth"), [("a>b=+50%", 0.2 * 0.4), ("a>b=0.8", 0.4 * 0.4)])
def test_the_interval_covers_without_being_idle(what_if, truth):
    def episode(rng):
        return path("ab", rng.random() < 0.5) if rng.random() < 0.4 else path("ac", rng.random() < 0.1)

    found = pl.DataFrame(
        change(frame([episode(rng) for _ in range(300)]), what_if) for rng in map(random.Random, range(40))
    )
    assert ((found["low"] <= truth) & (truth <= found["high"])).mean() >= 0.9
    assert (found["high"] - found["low"]).mean() < 1.5 * 3.92 * found["difference"].std()


def test_a_state_may_hold_the_signs_of_the_syntax():
    log = frame([path([">5", "x=1"], 1), path([">5", "y"])])
    assert change(log, ">5>x=1=1", smoothing="none")["difference"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("what_if", "words"),
    [
        ("a>b", "cannot read"),
        ("a>b=10%", "signed percentage"),
        ("a>b=+0.1", "signed percentage"),
        ("a>z=0.1", "no state"),
        ("b>c=0.1", "never makes"),
        ("a>b=+200%", "over 1"),
        ("c>(end)=-10%", "take the rest"),
        (["a>b=0.1", "a>b=0.2"], "twice"),
        ("a>a=1", "never end"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused(what_if, words):
    with pytest.raises(rlpe.RlpeError, match=words):
        change(frame([path("ab", 1), path("ab"), path("aac")]), what_if)


@pytest.mark.parametrize("options", [{}, {"gamma": 0.5}])
def test_levers_are_the_what_ifs_of_a_funnel(options):
    result = rlpe.evaluate(
        frame([path("abc", 1)] * 19 + [path("ab")] + [path("a")] * 30), smoothing="none", **options
    )
    explained = rlpe.explain(result)
    gains = {
        move: change(result, {move: to})["difference"] for move, to in ((("a", "b"), "+10%"), (("b", "c"), 1))
    }
    assert explained.levers.select("state", "next_state").rows() == list(gains)
    assert by_state(explained.levers, "gain") == pytest.approx({a: gain for (a, _), gain in gains.items()})
    assert '"name": "a > b"' in result.plot.levers(explained).to_json()
