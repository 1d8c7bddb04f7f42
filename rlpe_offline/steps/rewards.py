"""The reward of each row's step."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rlpe_offline.steps.codes import NONE, Codes, following, looked_up
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.walk import Walk, matching

Amounts: TypeAlias = NDArray[np.float64]


def leaving_rewards(walk: Walk, rules: Rules) -> Amounts:
    if "reward" in walk.rows.columns and rules.rewards.reward_on == "leave":
        return walk.rows["reward"].to_numpy()
    return np.zeros(len(walk.state))


def arrival_rewards(walk: Walk, next_state: Codes, rules: Rules) -> Amounts | None:
    """What depends on where a step arrives. It is 0 where that was not logged."""
    rewards, amounts = rules.rewards, []
    if "reward" in walk.rows.columns and rewards.reward_on == "enter":
        amounts.append(following(walk.rows["reward"].to_numpy(), 0.0))
    if rewards.reward_for or rewards.step_reward is not None:
        worth = np.full(walk.labels.height, rewards.step_reward or 0.0)
        for label, amount in rewards.reward_for:
            worth[matching(walk.labels, [label])] += amount
        amounts.append(looked_up(worth, next_state, 0.0))
    if rules.elapsed_unit:
        times = walk.rows["order:0"].to_numpy()
        amounts.append(np.where(walk.last, 0.0, (following(times, 0) - times) / rules.elapsed_unit))
    return np.where(next_state == NONE, 0.0, sum(amounts)) if amounts else None
