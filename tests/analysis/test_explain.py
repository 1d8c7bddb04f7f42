import math

import numpy as np
import polars as pl
import pytest

import rlpe_offline as rlpe
from analysis.episodes import CUT, MOSTLY_X, by_state, frame, logged_chain, path, said, sample
from known_answers import REAL_LOGS


def endings(explained):
    return {(state, how): chance for state, how, chance, _ in explained.endings.rows()}


@pytest.mark.parametrize(
    "options", [{}, {"gamma": 0.9, "smoothing": "laplace"}, {"horizon": 3}, {"policy": MOSTLY_X}]
)
def test_actions_and_successors_add_up_to_the_value(options):
    log = frame(sample(30, limit=lambda rng: 6))
    explained = rlpe.explain(log, "b", **options)
    value = by_state(rlpe.evaluate(log, **options).values, "value")["b"]
    assert explained.figures["value"] == pytest.approx(value)
    assert (explained.actions["probability"] * explained.actions["q"]).sum() == pytest.approx(value)
    assert explained.successors["contribution"].sum() == pytest.approx(value)
    for total in (
        explained.successors["probability"],
        explained.successors["share"],
        explained.endings["probability"],
    ):
        assert total.sum() == pytest.approx(1)


def test_a_small_log_by_hand():
    explained = rlpe.explain(
        frame([path("ab", 8), path("ab", 4), path("acb", 0), path("a", 1)]), "a", gamma=0.5, smoothing="none"
    )
    assert explained.successors.select("next_state", "kind", "probability", "contribution").rows() == [
        ("b", "step", 0.5, pytest.approx(1)),
        (None, "end", 0.25, pytest.approx(0.25)),
        ("c", "step", 0.25, pytest.approx(0.25)),
    ]
    assert endings(explained) == pytest.approx({("b", "leaving"): 0.75, ("a", "leaving"): 0.25})
    assert explained.figures["steps_left"] == pytest.approx(2)
    assert explained.actions.is_empty()


def test_terminals_are_reached_and_are_no_step():
    log = frame([path("abw", 1), path("aw", 1), path("al"), path("abl")] * 5).drop("terminated")
    explained = rlpe.explain(log, "a", terminal=["w", "l"])
    assert endings(explained) == pytest.approx({("w", "reaching"): 0.5, ("l", "reaching"): 0.5})
    assert explained.figures["steps_left"] == pytest.approx(1.5)
    within_one = rlpe.explain(log, "a", terminal=["w", "l"], horizon=1, smoothing="none")
    assert endings(within_one) == {
        ("w", "reaching"): 0.25,
        ("l", "reaching"): 0.25,
        (None, "past the horizon"): 0.5,
    }


@pytest.mark.parametrize("gamma", [1, 0.9])
@pytest.mark.filterwarnings("error")
def test_a_loop_without_an_exit_is_an_ending_of_its_own(gamma):
    episodes = [[*path("a" + "b" * 40), CUT]] * 10 + [path("ac")] * 30
    explained = rlpe.explain(frame(episodes).with_columns(reward=1), "a", gamma=gamma, smoothing="none")
    assert endings(explained) == pytest.approx({("c", "leaving"): 0.75, (None, "never"): 0.25})
    assert explained.figures["steps_left"] == math.inf
    assert said(explained, "pays for ever") == (gamma == 1)


def test_only_the_starved_states_ahead_are_listed():
    log = frame([path("ab", 1)] * 40 + [path("ar", 9)] * 10 + [path("zb", 1)] * 5)
    assert by_state(rlpe.explain(log, "a").depends_on, "visits") == pytest.approx({"r": 0.2}, abs=0.02)
    assert rlpe.explain(log, "b").depends_on.is_empty()


@pytest.mark.parametrize("options", [{}, {"gamma": 0.9}, {"horizon": 4}, {"gamma": 0.7, "horizon": 4}])
@pytest.mark.parametrize("on_entry", [False, True])
def test_removal_effects_match_solving_again_without_the_state(on_entry, options):
    episodes, log = sample(80), frame(sample(80))
    if on_entry:
        log = log.with_columns(pl.col("reward").shift(fill_value=0).over("episode"))
        episodes = [[*episode[:-1], (*episode[-1][:2], 0)] for episode in episodes]
    states, P, paid = logged_chain(episodes)

    def start_value(removed):
        kept = np.array([state != removed for state in states])
        reward, values = (paid * np.append(kept | (not on_entry), True)).sum(axis=1), np.zeros(3)
        for _ in range(options.get("horizon", 1000)):
            values = kept * (reward + options.get("gamma", 1) * P @ values)
        return values[0]

    explained = rlpe.explain(log, smoothing="none", reward_on="enter" if on_entry else "leave", **options)
    expected = {state: 1 - start_value(state) / start_value(None) for state in states}
    assert by_state(explained.states, "removal_effect") == pytest.approx(expected)


def test_visits_are_the_steps_per_episode_and_reach_is_the_chance_of_one():
    table = rlpe.explain(frame([path("abbb", 1), path("a", 1)]), smoothing="none").states
    assert by_state(table, "visits") == pytest.approx({"a": 1, "b": 1.5})
    assert by_state(table, "reach") == pytest.approx({"a": 1, "b": 0.5})


def test_a_start_value_of_zero_has_losses_but_no_shares_of_it():
    table = rlpe.explain(frame([path("ab", 1), path("ac", -1)]), smoothing="none").states
    assert by_state(table, "loss") == pytest.approx({"a": 0, "b": 0.5, "c": -0.5})
    assert table["removal_effect"].is_null().all()


def test_beyond_the_main_states_there_are_visits_only():
    explained = rlpe.explain(frame([path(["a", str(number)], 1) for number in range(600)]))
    assert (explained.states.height, explained.states["loss"].count()) == (601, 500)
    assert said(explained, "500 most visited")


def test_a_state_that_has_no_value_is_refused():
    log = pl.DataFrame({"state": ["home"], "next_state": ["cart"], "reward": 1, "terminated": False})
    with pytest.raises(rlpe.DataError, match=r"--of names 'hme'.*Did you mean 'home'"):
        rlpe.explain(log, "hme", gamma=0.9)
    with pytest.raises(rlpe.DataError, match="no step from 'cart'"):
        rlpe.explain(log, "cart", gamma=0.9)


@pytest.mark.skipif(not REAL_LOGS.exists(), reason="the real logs are not here")
@pytest.mark.parametrize("smoothing", ["none", "auto"])
def test_the_channels_removal_effects(smoothing):
    table = rlpe.explain(REAL_LOGS / "channels" / "Data.csv", smoothing=smoothing).states.head(3)
    assert by_state(table, "removal_effect") == pytest.approx(
        {"alpha": 0.558399, "iota": 0.405835, "eta": 0.349026}, abs=1e-6
    )


@pytest.mark.parametrize("gamma", [1, 0.5])
def test_reach_counts_the_last_step_within_a_horizon(gamma):
    log = frame([path("abcd", 1), path("ax"), path("acd", 1), path("ax")])
    table = rlpe.explain(log, horizon=2, gamma=gamma, smoothing="none").states
    after_one, after_two = gamma / 4, gamma**2 / 4
    expected = {"a": 1, "b": after_one, "x": 2 * after_one, "c": after_one + after_two, "d": after_two}
    assert by_state(table, "reach") == pytest.approx(expected)


def test_episodes_that_start_in_a_terminal_are_pointed_out():
    log = frame([path("aw"), path("w"), path("al"), path("w")]).drop("reward")
    options = {"terminal": ["w", "l"], "reward_for": {"w": 1}, "smoothing": "none"}
    explained = rlpe.explain(log, **options)
    assert explained.value == pytest.approx(1 / 4)
    assert said(explained, "50% of the episodes start in a terminal state (state 'w'), and count as 0")
    assert explained.findings[1] in explained.result.summary["notes"]
    from_a = rlpe.explain(log, start="a", **options)
    assert from_a.value == pytest.approx(1 / 2)
    assert not said(from_a, "start in a terminal")


@pytest.mark.parametrize(("second", "interval"), [("aw", (1, 1)), ("w", (0, 1))])
def test_intervals_are_said_to_have_no_width_only_if_they_have_none(second, interval):
    """`a` always pays 1, but it may be chance that an episode starts there."""
    log = frame([path("aw"), path(second)]).drop("reward")
    result = rlpe.explain(log, terminal="w", reward_for={"w": 1}).result
    assert (result.start_low, result.start_high) == pytest.approx(interval, abs=0.05)
    (note,) = (note for note in result.notes if note.kind == "intervals")
    assert ("no width" in note) == (second == "aw")


def test_endings_stay_the_states_own_where_values_borrow_from_parts():
    random = np.random.default_rng(0)
    x, y = random.integers(6, size=(2, 7200))
    log = pl.DataFrame({"x": x, "y": y, "reward": x + y + random.normal(size=7200), "terminated": True})
    log = log.with_columns(to=pl.col("x") + 10, then=pl.col("y"))
    explained = rlpe.explain(log, "2|3", state=["x", "y"], next_state=["to", "then"])
    assert explained.result.summary["prior"] == "parts"
    assert endings(explained)["12|3", "reaching"] > 0.95


def test_a_composite_state_shows_its_logged_chances_and_the_interval_of_evaluate():
    rng = np.random.default_rng(0)
    x, y = rng.integers(20, size=(2, 3000))
    ends = rng.random(3000) < 0.3
    log = pl.DataFrame({"x": x, "y": y, "x2": (x + 1) % 20, "y2": y, "terminated": ends})
    log = log.with_columns(reward=ends * (x + y + rng.normal(0, 10, 3000)))
    options = {"state": ["x", "y"], "next_state": ["x2", "y2"], "gamma": 1}
    result, explained = rlpe.evaluate(log, **options), rlpe.explain(log, "3|4", **options)
    row, table = result.values.filter(x=3, y=4).row(0, named=True), explained.successors
    assert result.summary["prior"] == "parts"
    assert (explained.value, explained.low, explained.high) == pytest.approx(
        (row["value"], row["low"], row["high"])
    )
    went_on = 1 - log.filter(x=3, y=4)["terminated"].mean()
    assert table.filter(kind="step")["probability"].to_list() == pytest.approx([went_on])
    assert table.filter(kind="smoothing")["probability"].to_list() == [None]
    assert table["contribution"].sum() == pytest.approx(row["value"])
