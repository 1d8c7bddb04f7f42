import polars as pl
import pytest

import rlpe_offline as rlpe
from rlpe_offline.report.units import find_unit, say_start_value

# Two of the four cases are won. They take 3, 3, 1 and 1 days.
CASES = pl.DataFrame(
    {
        "case_id": [1, 1, 2, 2, 2, 3, 3, 4, 4],
        "state": ["new", "won", "new", "call", "won", "new", "lost", "new", "lost"],
        "days": [0, 3, 0, 1, 3, 0, 1, 0, 1],
        "fee": [10, 0, 10, 20, 0, 0, 0, 0, 0],
    }
)
WON = {"reward_for": {"won": 1}}


def said(log, **options):
    result = rlpe.evaluate(log, smoothing="none", intervals=False, **options)
    return say_start_value(find_unit(result), result.summary)


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        (WON, "50% of cases reach won"),
        (WON | {"start": "call"}, "From “call”, 100% of cases reach won"),
        (WON | {"horizon": 1}, "25% of cases reach won within 1 step"),
        (WON | {"gamma": 0.5}, "A case is worth 0.375 on average"),
        ({"reward_for": {"won": 2}}, "A case is worth 1 on average"),
        ({"reward_for": {"call": 1, "won": 1}}, "A case is worth 0.75 on average"),
        ({"elapsed_reward": "raw"}, "A case lasts 2 days on average"),
        ({"elapsed_reward": "raw", "gamma": 0.5}, "A case is worth 1.75 discounted days on average"),
        ({"step_reward": 1}, "A case lasts 1.25 steps on average"),
        ({"reward": "fee"}, "A case is worth 10 in fee on average"),
    ],
)
def test_the_start_value_is_said_in_the_units_of_the_rewards(options, sentence):
    assert said(CASES, order="days", terminal=["won", "lost"], **options) == sentence


def test_only_rewards_of_0_and_1_are_a_chance():
    log = pl.DataFrame({"state": "a", "click": [0, 0, 0, 1], "score": [0.0, 0.5, 0.25, 0.25]})
    assert said(log, one_step=True, reward="click") == "25% of episodes end with click = 1"
    assert said(log, one_step=True, reward="score") == "An episode is worth 0.25 in score on average"


def test_an_episode_that_starts_in_the_goal_is_not_said_to_miss_it():
    log = pl.DataFrame({"episode": [1, 1, 2], "state": ["new", "won", "won"]})
    assert said(log, terminal="won", **WON) == "50% of episodes end with a reward of 1"


def test_open_episodes_make_it_an_expectation():
    options = {"order": "days", "terminal": ["won", "lost"], "finished": False, "as_of": "last-row"}
    assert said(CASES.head(-1), **options, **WON) == "66.67% of cases are expected to reach won"
