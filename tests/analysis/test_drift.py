from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe
from analysis.episodes import MOSTLY_X, frame, path, said, sample, total


def test_the_halves_and_the_growing_parts_are_evaluated_as_logs_of_their_own():
    episodes = sample(200)
    checked = rlpe.check(frame(episodes), gamma=0.9)
    parts = [episodes[:100], episodes[100:], *(episodes[:count] for count in (12, 25, 50, 100, 200))]
    columns = ["episodes", "steps", "start_value", "low", "high"]
    rows = checked.drift.select(columns).rows() + checked.learning_curve.select(columns).rows()
    for row, part in zip(rows, parts, strict=True):
        alone = rlpe.evaluate(frame(part), gamma=0.9)
        expected = (len(part), sum(map(len, part)), alone.start_value, alone.start_low, alone.start_high)
        assert row == pytest.approx(expected, rel=1e-4)


def test_a_changed_policy_is_drift():
    checked = rlpe.check(frame(sample(150) + sample(150, 1, MOSTLY_X)))
    assert checked.figures["drift_p"] < 0.01
    assert said(checked, "differ by more than chance")


def test_changed_rewards_alone_are_drift():
    log = frame(sample(300)).with_columns(pl.col("reward") + 0.5 * (pl.col("episode") >= 150))
    assert rlpe.check(log).figures["drift_p"] < 0.01


def test_episodes_of_different_kinds_are_not_drift():
    def drift_p(seed):
        kinds = np.random.default_rng(seed).choice(["ab", "ac"], 60)
        return rlpe.check(frame([path(kind * 10, 1) for kind in kinds])).figures["drift_p"]

    assert sum(drift_p(seed) <= 0.05 for seed in range(10)) <= 2


def test_the_clock_orders_the_episodes_whatever_the_file_does():
    episodes = [path("a", number % 2) for number in range(100)]
    times = [datetime(2024, 1 + number % 2, 1) + timedelta(hours=number) for number in range(100)]
    assert rlpe.check(frame(episodes)).figures["drift_p"] > 0.5
    assert rlpe.check(frame(episodes, time=times)).drift["start_value"].to_list() == pytest.approx([0, 1])


def test_aggregated_rows_have_no_halves_but_do_have_random_parts():
    episodes = [path("ab", 1), path("a", 0)]
    checked = rlpe.check(frame(episodes, w=[3000, 1000]), weight="w")
    assert checked.figures["drift_p"] is None
    assert said(checked, "No drift test")
    assert checked.learning_curve["start_value"].to_list() == pytest.approx([0.75] * 6, abs=0.1)
    assert checked.learning_curve["episodes"].to_list() == pytest.approx(
        [125, 250, 500, 1000, 2000, 4000], rel=0.2
    )


def test_aggregated_rows_with_a_clock_have_halves():
    days = [datetime(2024, 1, 1) + timedelta(days=number // 2) for number in range(80)]
    times = [90, 10] * 20 + [70, 30] * 20
    checked = rlpe.check(frame([path("a", 0), path("a", 1)] * 40, w=times, time=days), weight="w")
    assert checked.drift["start_value"].to_list() == pytest.approx([0.1, 0.3])
    assert checked.drift["episodes"].to_list() == [2000, 2000]


def test_one_episode_is_divided_by_its_steps():
    states = np.random.default_rng(0).integers(0, 2, 4000)
    log = pl.DataFrame({"episode": 0, "state": states, "reward": np.repeat([1, 3], 2000)})
    checked = rlpe.check(log, gamma=0.5, finished=False)
    assert checked.drift["start_value"].to_list() == pytest.approx([2, 6], abs=0.01)
    assert checked.figures["drift_p"] < 0.01


def test_the_whole_of_the_curve_is_the_mean_return():
    episodes = sample(80)
    assert rlpe.check(frame(episodes)).learning_curve["start_value"][-1] == pytest.approx(
        np.mean([total(e) for e in episodes])
    )


def test_drift_is_told_by_the_values_that_changed():
    def checked(*halves):
        return rlpe.check(frame([path(*episode) for half in halves for episode in half * 50]))

    assert said(checked([("a", 1), ("a", 3)], [("a", 5), ("a", 7)]), "start value goes from 2")
    # The start is worth 4 in both halves. Of six steps that both have, two are in b and one is in c.
    swapped = checked([("abb", 2), ("ac", 6), ("a", 4)], [("abb", 5), ("acc", 3), ("a", 4)])
    assert said(swapped, "change by 1.5 on average. The largest part of that is in 'b'")
    assert said(swapped, "goes from 2 to 5.")
    assert not said(swapped, "start value goes")
