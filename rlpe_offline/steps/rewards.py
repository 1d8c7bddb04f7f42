"""The reward of each row's step. See "Rewards" in docs/meaning.md."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from rlpe_offline.steps.codes import look_up, matching
from rlpe_offline.steps.endings import has_no_successor, is_open, next_state
from rlpe_offline.steps.episodes import state
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.waits import waited

reward = pl.col("reward")


def pay_rewards(rows: pl.DataFrame, labels: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """Set each step's `reward`. The part that depends on where it arrives, if any, is also in `arrival`.

    Where waits are kept, `rate` is what the step earns in each unit of its wait.
    """
    rewards = rules.rewards
    pays_on = rewards.reward_on if "reward" in rows.columns else None
    leaving = reward if pays_on == "leave" else pl.lit(0.0)
    arriving = [reward.shift(-1, fill_value=0.0)] if pays_on == "enter" else []
    if rewards.reward_for or rewards.step_reward is not None:
        arriving.append(
            look_up(_amounts(labels, rewards.reward_for, rules) + (rewards.step_reward or 0.0), next_state)
        )
    if rules.clock and rules.clock.keeps_waits:
        rows = rows.with_columns(rate=_earned_in(pl.lit(rules.clock.ticks), labels, rules))
    if rules.pays_until_next_row:
        arriving.append(_earned_in(waited, labels, rules))
    elif rules.pays_for_time:
        leaving += pl.when(is_open).then(0.0).otherwise(_earned_in(waited, labels, rules))
    if not arriving:
        return rows.with_columns(reward=leaving)
    arrival = pl.when(has_no_successor).then(0.0).otherwise(pl.sum_horizontal(arriving))
    return rows.with_columns(arrival=arrival).with_columns(reward=leaving + pl.col("arrival"))


def _earned_in(ticks: pl.Expr, labels: pl.DataFrame, rules: Rules) -> pl.Expr:
    """What so long a stay in each row's state pays."""
    assert rules.clock
    earned = ticks / rules.clock.elapsed_unit if rules.clock.elapsed_unit else pl.lit(0.0)
    if rules.clock.rate_unit:
        rates = _amounts(labels, rules.rewards.reward_rate, rules)
        earned += look_up(rates, state) * ticks / rules.clock.rate_unit
    return earned


def _amounts(labels: pl.DataFrame, given: Iterable[tuple[Any, float]], rules: Rules) -> pl.Series:
    """The sum of the amounts that name each state."""
    amounts = pl.repeat(0.0, labels.height, dtype=pl.Float64, eager=True)
    for label, amount in given:
        amounts += matching(labels, [label], rules.encoder.names).cast(pl.Float64) * amount
    return amounts
