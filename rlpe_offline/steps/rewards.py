"""The reward of each row's step. See "Rewards" in docs/meaning.md."""

import polars as pl

from rlpe_offline.steps.codes import look_up, matching
from rlpe_offline.steps.endings import has_no_successor, next_state
from rlpe_offline.steps.order import is_last
from rlpe_offline.steps.rules import Rules

reward = pl.col("reward")
time_to_next_row = pl.when(is_last).then(0).otherwise(pl.col("order:0").diff().shift(-1))


def pay_rewards(rows: pl.DataFrame, labels: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """Set each step's `reward`. The part that depends on where it arrives, if any, is also in `arrival`."""
    pays_on = rules.rewards.reward_on if "reward" in rows.columns else None
    leaving = reward if pays_on == "leave" else pl.lit(0.0)
    arriving = [reward.shift(-1, fill_value=0.0)] if pays_on == "enter" else []
    if rules.rewards.reward_for or rules.rewards.step_reward is not None:
        arriving.append(look_up(_prizes(labels, rules), next_state))
    if rules.elapsed_unit:
        arriving.append(time_to_next_row / rules.elapsed_unit)
    if not arriving:
        return rows.with_columns(reward=leaving)
    arrival = pl.when(has_no_successor).then(0.0).otherwise(pl.sum_horizontal(arriving))
    return rows.with_columns(arrival=arrival).with_columns(reward=leaving + pl.col("arrival"))


def _prizes(labels: pl.DataFrame, rules: Rules) -> pl.Series:
    """What a move into each state pays."""
    prizes = pl.repeat(rules.rewards.step_reward or 0.0, labels.height, dtype=pl.Float64, eager=True)
    for label, amount in rules.rewards.reward_for:
        prizes += matching(labels, [label]).cast(pl.Float64) * amount
    return prizes
