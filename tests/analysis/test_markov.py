import math
import random

import polars as pl
import pytest

import rlpe_offline as rlpe
from analysis.episodes import CUT, by_state, frame, path, said, sample, two_kinds
from rlpe_offline.analysis.check import markov
from rlpe_offline.model.episodes import StepArrays


def markov_p(log, **options):
    counts = rlpe.load(log, **options).counts
    return markov.markov_test(StepArrays(counts.sample, rlpe.fit(counts).empirical)).figure


def test_the_state_that_hides_something_is_named():
    checked = rlpe.check(frame([path("amw", 1), path("bml")] * 50))
    assert checked.markov_p == checked.summary["markov_p"] <= 0.001
    assert checked.markov.filter("fails")["state"].to_list() == ["m"]
    assert by_state(checked.markov, "information")["m"] == pytest.approx(1, abs=0.02)


def test_a_difference_in_the_reward_alone_is_caught():
    assert markov_p(frame([path("am", 1), path("bm", 0)] * 30)) <= 0.001


def test_the_p_value_is_that_of_fishers_exact_test():
    episodes = [path("amw")] * 9 + [path("aml")] * 3 + [path("bmw")] * 3 + [path("bml")] * 9
    exact = 2 * sum(math.comb(12, k) * math.comb(12, 12 - k) for k in range(9, 13)) / math.comb(24, 12)
    assert markov_p(frame(episodes)) == pytest.approx(exact, abs=0.015)


@pytest.mark.parametrize("limit", [10**9, 2], ids=["finished", "cut"])
def test_a_markov_log_seldom_fails(limit):
    found = [markov_p(frame(sample(150, seed, limit=lambda rng: limit))) for seed in range(20)]
    assert sum(p <= 0.05 for p in found) <= 3
    assert 0.35 < sum(found) / len(found) < 0.8


def test_a_policy_that_looks_back_does_not_fail_a_markov_state():
    after_a, after_b = (
        [("a", "x", 0), ("m", "x", 0), ("w", "x", 1)],
        [("b", "x", 0), ("m", "y", 0), ("l", "x", 0)],
    )
    assert rlpe.check(frame([after_a, after_b] * 50)).markov_p is None


def test_weights_count_as_repeats():
    episodes = [path("amw"), path("aml"), path("bmw"), path("bml")]
    assert markov_p(frame(episodes, w=[60, 40, 40, 60]), weight="w") < 0.02
    assert markov_p(frame(episodes, w=[12, 8, 8, 12]), weight="w") > 0.2


def test_a_long_log_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(markov, "MOST_STEPS", 2000)
    episodes = [path("amw"), path("aml"), path("bmw"), path("bml")]
    checked = rlpe.check(frame(episodes, w=[6 * 10**9, 4 * 10**9, 4 * 10**9, 6 * 10**9]), weight="w")
    assert checked.markov["steps"].sum() == pytest.approx(2000, rel=0.1)
    assert checked.markov_p <= 0.001
    assert said(checked, "took a sample")


def test_history_is_credited_with_what_it_predicts():
    rng = random.Random(0)
    episodes = [rng.choice([path("amw", 1), path("bml")]) for _ in range(400)]
    checked = rlpe.check(frame(episodes))
    # Without history, even the corrected value of one step in three is off by a half.
    assert checked.history["error"].to_list() == pytest.approx([(1 / 3 / 4) ** 0.5, 0], abs=0.01)
    assert checked.history["states"].to_list() == [
        5,
        rlpe.evaluate(frame(episodes), history=2).summary["states"],
    ]
    assert said(checked, "--history 2 would cut")
    assert rlpe.check(frame(episodes), history=2).figures["clear_gaps"] == 0


def test_a_log_read_with_history_is_offered_one_step_more():
    assert said(rlpe.check(frame(two_kinds(400)), history=2), "--history 3 would cut")


def test_history_gains_nothing_on_a_markov_log():
    checked = rlpe.check(frame(sample(500)))
    assert checked.figures["history_gain"] < 0.002
    assert said(checked, "would not clearly help")


def test_the_step_after_a_gap_has_no_previous_state():
    episodes = [path(["a", None, "m", "w"]), path(["b", None, "m", "l"]), [*path("am"), CUT]] * 30
    assert rlpe.check(frame(episodes).with_columns(reward=pl.lit(1))).markov_p is None
