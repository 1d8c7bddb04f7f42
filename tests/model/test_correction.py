import random

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import rlpe_offline as rlpe
from analysis.episodes import CUT, frame, path, sample, total, two_kinds, visit_returns
from model.tiny_logs import by_state
from rlpe_offline.model.correction import correct
from rlpe_offline.model.episodes import Returns, StepArrays
from rlpe_offline.model.estimate import estimate
from rlpe_offline.model.gaps import Evidence
from rlpe_offline.report import words


def visitors(count, seed=0):
    """Keen visitors start at `a`, come back to `m` often and mostly buy. The others start at `b`."""
    rng, episodes = random.Random(seed), []
    for _ in range(count):
        keen = rng.random() < 0.4
        states = "a" + "m" * rng.randint(3, 6) if keen else "b" + "m" * rng.randint(1, 2)
        paid = rng.random() < (0.9 if keen else 0.1)
        episodes.append([(state, rng.choice("xy"), reward) for state, _, reward in path(states, paid)])
    return episodes


def earned(episodes, state, **options):
    return np.concatenate(list(visit_returns(episodes, state, **options).values())).mean()


def interval(result, state):
    return result.values.filter(state=state).select("low", "high").row(0)


@pytest.mark.parametrize("options", [{}, {"gamma": 0.8}, {"horizon": 5}])
def test_values_are_the_mean_returns_over_all_visits(options):
    episodes = visitors(3000)
    result = rlpe.evaluate(frame(episodes), **options)
    assert by_state(result) == approx({s: earned(episodes, s, **options) for s in "abm"}, abs=0.01)
    assert result.start_value == approx(np.mean([total(each, **options) for each in episodes]), abs=0.005)
    assert abs(by_state(result, "value_model")["b"] - earned(episodes, "b", **options)) > 0.1
    assert by_state(result, "value_model") == approx(by_state(result, "value_raw"), abs=0.005)


def test_the_intervals_hold_what_visitors_earn():
    truth = {"a": 0.9, "b": 0.1, "m": (0.4 * 4.5 * 0.9 + 0.6 * 1.5 * 0.1) / (0.4 * 4.5 + 0.6 * 1.5)}
    results = [rlpe.evaluate(frame(visitors(200, seed))) for seed in range(20)]
    held = [
        low <= truth[s] <= high for result in results for s in truth for low, high in [interval(result, s)]
    ]
    assert np.mean(held) >= 0.9


def test_a_markov_log_keeps_the_models_values():
    result = rlpe.evaluate(frame(sample(1000)))
    assert by_state(result) == by_state(result, "value_model")
    assert (result.summary["correction"]["status"], words.correction(result.summary)) == ("not needed", "")


@pytest.mark.parametrize("smoothing", ["none", "laplace"])
def test_a_textbook_rule_is_never_corrected(smoothing):
    result = rlpe.evaluate(frame(two_kinds(400)), smoothing=smoothing)
    assert by_state(result)["a"] == by_state(result, "value_model")["a"] == approx(0.5, abs=0.1)


def test_values_do_not_depend_on_the_intervals():
    result = rlpe.evaluate(frame(visitors(100)))
    for options in ({"intervals": False}, {"confidence": 0.5}, {"value_range": (0, 1)}):
        assert by_state(rlpe.evaluate(result, **options)) == by_state(result)


def test_smoothing_does_not_add_up_along_thin_states():
    rng = np.random.default_rng(0)
    episodes = [
        path(
            [start, *(f"{start}{layer}-{number}" for layer, number in enumerate(numbers))],
            rng.random() < chance,
        )
        for start, chance in (("good", 0.8), ("bad", 0.2))
        for numbers in rng.integers(1000, size=(2000, 3))
    ]
    result = rlpe.evaluate(frame(episodes))
    low, high = interval(result, "good")
    assert by_state(result, "value_model")["good"] < 0.76
    assert by_state(result)["good"] == approx(earned(episodes, "good"), abs=0.01)
    assert 0.75 < low < 0.8 < high < 0.85


def test_a_needless_correction_brings_in_little_of_the_returns_noise():
    rng = np.random.default_rng(0)
    episodes = [path([f"s{number % 200}", "hall"], int(rng.random() < 0.5)) for number in range(4000)]
    model = rlpe.evaluate(frame(episodes)).estimate
    correction = correct(Evidence(Returns(StepArrays(model.empirical.sample, model.empirical), model)))
    assert correction.shift.std() < 0.25 * np.sqrt(0.25 / 20)  # of a mean of 20 tosses


def test_q_is_what_followed_the_action_and_averages_to_the_value():
    keen, other = [("m", "x", 0), ("n", "x", 1)], [("m", "y", 0), ("n", "x", 0)]
    log = frame([[("a", "x", 0), *keen], [("b", "x", 0), *other]] * 200)
    result = rlpe.evaluate(log)
    assert dict(result.coverage.filter(state="m")["action", "q"].rows()) == approx({"x": 1, "y": 0}, abs=0.01)
    means = result.coverage.group_by("state").agg((pl.col("q") * pl.col("probability")).sum())
    assert dict(means.rows()) == approx(by_state(result))
    annotated = result.annotate(log.head(2))
    assert annotated["value", "advantage"].rows() == [approx((1, 0), abs=0.01), approx((0.5, 0.5), abs=0.01)]


def test_weights_count_as_that_many_episodes():
    episodes, times = visitors(100), [1 + number % 4 for number in range(100)]
    repeated = [episode for episode, n in zip(episodes, times, strict=True) for _ in range(n)]
    weighted = rlpe.evaluate(frame(episodes, w=times), weight="w", gamma=0.9)
    assert weighted.corrected.applied
    assert_frame_equal(weighted.values, rlpe.evaluate(frame(repeated), gamma=0.9).values)


def test_survey_weights_move_the_correction_whatever_their_scale():
    episodes = [path("am", 1), path("am"), path("bm")] * 300
    small, large = (
        rlpe.evaluate(frame(episodes, w=[3 * k, k, 4 * k] * 300), survey_weight="w") for k in (0.1, 50.0)
    )
    assert by_state(small)["a"] == approx(0.75, abs=0.01)
    assert_frame_equal(small.values, large.values)


def test_episodes_that_went_on_stand_in_for_cut_ones():
    rng = random.Random(1)
    episodes = [[*steps[:2], CUT] if rng.random() < 0.5 else steps for steps in two_kinds(2000)]
    values = by_state(rlpe.evaluate(frame(episodes)))
    assert (values["a"], values["b"]) == approx((1, 0), abs=0.04)


def test_one_long_episode_is_corrected():
    states = list("amxbmy") * 2000
    log = pl.DataFrame({"episode": 0, "state": states}).with_columns(reward=1.0 * (pl.col("state") == "x"))
    assert by_state(rlpe.evaluate(log, gamma=0.5))["a"] == approx(0.25 / (1 - 0.5**6), abs=0.002)


def test_a_share_of_the_log_corrects_all_of_it(monkeypatch):
    monkeypatch.setattr("rlpe_offline.counting.sample.MOST_ROWS", 4000)
    episodes = visitors(5000)
    result = rlpe.evaluate(frame(episodes))
    assert result.model.counts.sampled_share < 0.3
    for state in "abm":
        low, high = interval(result, state)
        assert low < earned(episodes, state) < high < low + 0.15
    assert result.start_value == approx(np.mean(list(map(total, episodes))))
    assert result.start_high - result.start_low < 0.035


def test_returns_take_the_discount_of_each_transition():
    model = rlpe.fit(frame([path("abc", 8), path("ac", 8)]), smoothing="none")
    to_b = model.empirical.steps["next_state"].fill_null(0).to_numpy() == 1
    found = estimate(model.solve().process, model.options, np.where(to_b, 0.25, 0.5))
    returns = Returns(StepArrays(model.counts.sample, model.empirical), found)
    assert returns.following(np.arange(5)) == approx([1, 4, 8, 4, 8])


def test_another_policy_is_not_corrected_and_its_interval_allows_for_the_gap():
    log = frame(visitors(2000))
    result = rlpe.evaluate(log, policy="uniform")
    assert by_state(result) == by_state(result, "value_model")
    assert interval(result, "a")[1] > 0.9
    assert "another policy" in words.correction(result.summary)
    # The actions do nothing, so no difference is clear, although only one side is corrected.
    compared = rlpe.compare(log, policy="uniform", gamma=0.8)
    assert not compared.differences["clear"].append(compared.state_differences["clear"]).any()
    assert compared.sides["start_value"][0] == rlpe.evaluate(log, gamma=0.8).start_value


def test_loose_steps_say_that_they_are_not_corrected():
    steps = {"state": ["a", "a", "b", "b"] * 50, "next_state": ["b", "b", "a", "end"] * 50, "reward": 1}
    assert "loose steps" in words.correction(rlpe.evaluate(pl.DataFrame(steps)).summary)


def test_each_segment_is_corrected_by_its_own_episodes():
    first, second = [path("am", 1), path("bm")] * 200, [path("am"), path("bm", 1)] * 100
    compared = rlpe.compare(frame(first + second, arm=["one"] * 400 + ["two"] * 200), by="arm")
    row = compared.state_differences.filter(state="a")["value", "baseline_value", "clear"].row(0)
    assert row == (approx(0, abs=0.01), approx(1, abs=0.01), True)


def test_an_explanation_agrees_with_the_corrected_value():
    log = frame([path("amw"), path("bml"), path("aml"), *[path("amw"), path("bml")] * 3] * 100).drop("reward")
    why = rlpe.explain(log, "a", terminal=["w", "l"], reward_for={"w": 1})
    assert why.value == by_state(why.result)["a"] == approx(0.8, abs=0.01)
    assert why.successors["contribution"].sum() == approx(why.value)
    assert dict(why.endings["state", "probability"].rows()) == approx({"w": 0.8, "l": 0.2}, abs=0.01)
    assert why.steps_left == approx(2, abs=0.01)


def test_the_gaps_do_not_depend_on_how_many_steps_are_measured_at_once(monkeypatch):
    log = frame(visitors(400))
    whole = rlpe.evaluate(log, gamma=0.9).values
    assert (whole["value"] != whole["value_model"]).any()
    monkeypatch.setattr("rlpe_offline.model.gaps._STEPS_AT_ONCE", 50)
    assert_frame_equal(rlpe.evaluate(log, gamma=0.9).values, whole, rel_tol=1e-9)
