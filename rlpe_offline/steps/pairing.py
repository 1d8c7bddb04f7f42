"""From the rows of whole episodes to their steps."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.parsing.columns import KEEP
from rlpe_offline.parsing.rows import BAD
from rlpe_offline.sources.tables import START
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.arranging import Arranged, compare_order
from rlpe_offline.steps.codes import NONE, Codes, Mask, previous
from rlpe_offline.steps.delimiting import delimited, without_late_rows
from rlpe_offline.steps.endings import outcomes_of
from rlpe_offline.steps.history import with_history
from rlpe_offline.steps.rewards import arrival_rewards, leaving_rewards
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.walk import Walk, label_codes, walk_of

Arrays: TypeAlias = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Steps:
    """Steps as codes: one row each, or grouped. A weighted step and a group of steps look alike.

    `table` has state, action, next_state (or NONE), ends (see `endings`) and reward; and, where needed:
        n            how many steps; 1 if absent
        mass, mass2  the sum of their survey weights, and of the squares; n if absent
        spread       the weighted sum of squared deviations of their rewards; 0 if absent
        arrival      the part of the reward that depends on the next state
    `starts` has state (NONE if unknown), and n, mass and mass2 likewise, for the episodes.
    """

    states: pl.DataFrame
    actions: pl.DataFrame
    table: pl.DataFrame
    starts: pl.DataFrame
    breaks: Codes  # next states that the following row did not go on from, in a log without episode ids
    account: Account


def steps_of(episodes: Arranged, rules: Rules, account: Account, carry: list[str] | None = None) -> Steps:
    """With `carry`, both tables also have those columns of the rows, and an episode number."""
    walk, broken = delimited(walk_of(episodes.rows, episodes.first, rules), rules, account)
    breaks = np.zeros(0, np.int32) if broken is None else walk.given_next[broken]  # type: ignore[index]
    if rules.undelimited and rules.orders and walk.given_next is None:
        account.tally["out_of_order"] += int(compare_order(walk.rows, rules.orders, walk.first)[0].sum())
    if KEEP in walk.rows.columns:  # what is left of the filtered rows
        walk = walk.only(walk.flag(KEEP))
    walk = without_late_rows(walk, rules, account)
    outcomes = outcomes_of(walk, rules, account)
    state, next_state, labels = walk.state, outcomes.next_state, walk.labels
    if rules.history > 1:
        account.tally["breaks_in_history"] += len(breaks)
        breaks = breaks[:0]
        state, next_state, labels = with_history(walk, next_state, rules.history)
    action, actions = _actions(walk)
    table: Arrays = {"state": state, "action": action, "next_state": next_state, "ends": outcomes.ends}
    table["reward"] = leaving_rewards(walk, rules)
    if (arrival := arrival_rewards(walk, outcomes.next_state, rules)) is not None:
        table |= {"reward": table["reward"] + arrival, "arrival": arrival}
    weights = _weights(walk)
    is_step = _account_for_rows(walk, outcomes.open_rows, weights, account)
    extra = _details(walk, is_step, carry) if carry is not None else pl.DataFrame()
    steps = pl.DataFrame(table | weights).hstack(extra)
    steps = steps if is_step.all() else steps.filter(pl.Series(is_step))
    starts = _starts(walk, state, weights, extra, rules, account)
    return Steps(labels, actions, steps, starts, np.unique(breaks), account)


def _actions(walk: Walk) -> tuple[Codes, pl.DataFrame]:
    if "action" in walk.rows.columns:
        return label_codes(walk.rows["action"].to_frame())
    return np.zeros(len(walk.state), np.int32), pl.DataFrame({"action": [None]}, {"action": pl.String})


def _weights(walk: Walk) -> Arrays:
    weights = {"n": walk.rows["weight"].to_numpy()} if "weight" in walk.rows.columns else {}
    if "survey_weight" in walk.rows.columns:
        each = walk.rows["survey_weight"].to_numpy()
        weights |= {"weight_sum": weights.get("n", 1) * each, "weight_sq_sum": weights.get("n", 1) * each**2}
    return weights


def _account_for_rows(walk: Walk, open_rows: Codes, weights: Arrays, account: Account) -> Mask:
    """Which rows give a step. Each other row is counted under its cause."""
    is_step: Mask = (walk.state != NONE) & ~walk.flag(BAD)
    skipped, labelled = int(np.count_nonzero(walk.flag(BAD))), int(np.count_nonzero(is_step))
    open_rows = open_rows[is_step[open_rows]]
    is_step[open_rows] = False
    for weight in weights.values():
        is_step &= weight > 0
    used = int(np.count_nonzero(is_step))
    account.tally.update(
        used=used, skipped=skipped, gap=len(is_step) - labelled - skipped, open=len(open_rows)
    )
    account.tally["weightless"] += labelled - len(open_rows) - used
    return is_step


def _details(walk: Walk, is_step: Mask, carry: list[str]) -> pl.DataFrame:
    numbering = {
        "episode": np.cumsum(walk.first, dtype=np.uint32) - 1,
        "first": walk.first,
        "linked": ~walk.first & previous(is_step, False),
    }
    return pl.DataFrame(numbering).hstack(walk.rows.select(carry))


def _starts(
    walk: Walk, state: Codes, weights: Arrays, extra: pl.DataFrame, rules: Rules, account: Account
) -> pl.DataFrame:
    firsts = np.flatnonzero(walk.first)
    for weight in weights.values():
        firsts = firsts[weight[firsts] > 0]
    starts = {"state": state[firsts]} | {name: weight[firsts] for name, weight in weights.items()}
    if START in walk.rows.columns:  # the format knows that these episodes began before their first row
        starts["state"] = np.where(walk.rows[START].fill_null(True).to_numpy()[firsts], starts["state"], NONE)
    if rules.rewards.reward_on == "enter" and "reward" in walk.rows.columns:
        earned = walk.rows["reward"].to_numpy()[firsts] * starts.get("weight_sum", starts.get("n", 1))
        account.tally["first_rewards"] += earned.sum().item()
    return pl.DataFrame(starts).hstack(extra[firsts] if extra.width else [])
