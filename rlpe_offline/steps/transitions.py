"""Turns a batch of whole episodes into steps (s, a, s', r), by applying the rules in their order."""

from dataclasses import dataclass

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.parsing.columns import KEEP, ROW, SOURCE
from rlpe_offline.parsing.labels import MISSING_WORDS, trimmed
from rlpe_offline.parsing.layouts import FIRST
from rlpe_offline.parsing.rows import Batch
from rlpe_offline.sources.tables import START
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.actions import bin_actions
from rlpe_offline.steps.codes import encode_labels, matching
from rlpe_offline.steps.endings import is_open, mark_endings
from rlpe_offline.steps.episodes import (
    code_states,
    drop_blank_ends,
    drop_resets,
    is_bad,
    keep_rows,
    logged_next,
    of_first_row,
    settle_late_rows,
    split_episodes,
    state,
)
from rlpe_offline.steps.order import is_first, runs_backwards, sort_into_episodes
from rlpe_offline.steps.rewards import pay_rewards, reward
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.states import with_history
from rlpe_offline.steps.waits import find_open_rows, latest_time, time_rows

MOST_SEGMENTS = 30
WEIGHTS = ("n", "weight_sum", "weight_sq_sum")


@dataclass(frozen=True)
class Steps:
    """The steps of one batch. A code is a row number of `states` or `actions`.

    `rows` has the batch's rows in order, each episode's together:
        is_step      false for a gap, an open last row and a row without weight
        state, action, next_state   codes; `next_state` is null where it was not logged
        ends         nothing follows this step; null if that depends on whether its next state is ever left
        reward
    and where the log has them:
        arrival      the part of the reward that depends on the next state
        n            how many times the step happened
        weight_sum, weight_sq_sum   the sum of the survey weights of those times, and of their squares
        waited, wait, bin, since, rate   see `time_rows` and `pay_rewards`
        observation, next_observation   the cells behind a binned or learned state, as a struct
        segment      that of its episode; `own_segment` is the row's own, for steps that may turn out loose

    `episodes` has a row for each episode: its start `state` (null if unknown), its `size` in rows, and its
    first row's ids, place, weights and segment.
    """

    states: pl.DataFrame
    actions: pl.DataFrame
    rows: pl.DataFrame
    episodes: pl.DataFrame
    breaks: pl.DataFrame  # without ids: each next `state` that the row below did not go on from
    open_rows: pl.DataFrame  # see `find_open_rows`
    latest: float | None  # see `latest_time`
    account: Account


def make_steps(batch: Batch, rules: Rules, *, interleaved: bool = False) -> Steps:
    """Make the steps of a batch that holds whole episodes. Every route through a log comes here."""
    account = Account(batch.tally.copy(), rejects=list(batch.rejects))
    rows = sort_into_episodes(batch.rows, rules, account, interleaved=interleaved)
    rows, states = code_states(rows, rules)
    rows = split_episodes(rows, rules, account)
    breaks = _find_breaks(rows, rules, account)
    if KEEP in rows.columns:  # flagged rows that --where left out have now done their work
        rows = keep_rows(rows, pl.col(KEEP))
    latest = latest_time(rows, rules)
    for rule in (drop_blank_ends, settle_late_rows, drop_resets, mark_endings):
        rows = rule(rows, rules, account)
    rows = _mark_steps(_with_weights(rows), account)
    if "observation" in rows.columns and not rules.has_next_state:
        rows = rows.with_columns(next_observation=pl.col("observation").shift(-1))
    if rules.rewards.reward_on == "enter" and "reward" in rows.columns:
        weight = pl.coalesce(pl.selectors.by_name("weight_sum", "n", require_all=False), 1)
        account.count(rows, first_rewards=(reward * weight).filter(is_first))
    if rules.rewards.reward_on == "leave" and rules.has("reward") and rules.may_be_open:
        account.count(rows, open_reward=reward.abs().filter(is_open), all_reward=reward.abs())
    rows = pay_rewards(time_rows(rows, rules, account), states, rules)
    if (length := rules.encoder.history) > 1:
        terminal = matching(states, rules.endings.terminal, rules.encoder.names)
        rows, states = with_history(rows, states, terminal, length, is_first)
    rows, actions = _code_actions(rows, rules)
    rows = _with_segments(rows, rules, account) if "segment" in rows.columns else rows
    episodes = _episodes(rows)
    if episodes.schema.get("episode:0") == pl.String and not rules.has("episode:1"):
        ids = episodes["episode:0"]
        account.tally.update(f"id {word}" for word in ids.filter(ids.is_in(MISSING_WORDS)))
    open_rows = find_open_rows(rows if account.tally["cut"] else rows.clear(), rules)
    return Steps(states, actions, rows, episodes, breaks, open_rows, latest, account)


def _find_breaks(rows: pl.DataFrame, rules: Rules, account: Account) -> pl.DataFrame:
    """Gather the signs that rows without ids are not one episode after another."""
    if rules.undelimited and rules.orders and not rules.has_next_state:
        account.count(rows, out_of_order=runs_backwards(rules.orders))
    if "broken" in rows.columns:
        if rules.encoder.history == 1:
            return rows.select(state=logged_next.filter("broken").unique())
        account.count(rows, breaks_in_history=pl.col("broken"))
    return pl.DataFrame(schema={"state": pl.UInt32})


def _with_weights(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.rename({"weight": "n", "probability": "survey_weight"}, strict=False)
    if "survey_weight" not in rows.columns:
        return rows
    each, times = pl.col("survey_weight"), pl.col("n") if "n" in rows.columns else 1
    return rows.with_columns(weight_sum=each * times, weight_sq_sum=each**2 * times)


def has_weight(columns: list[str]) -> pl.Expr:
    """True on the rows of a table with these columns that count for something."""
    return pl.all_horizontal(True, *(pl.col(name) > 0 for name in WEIGHTS if name in columns))


def _mark_steps(rows: pl.DataFrame, account: Account) -> pl.DataFrame:
    """Add `is_step`, and count each other row under its cause."""
    labelled, weighs = state.is_not_null() & ~is_bad, has_weight(rows.columns)
    rows = rows.with_columns(is_step=labelled & ~is_open & weighs)
    account.count(
        rows,
        used=pl.col("is_step"),
        skipped=is_bad,
        gap=state.is_null() & ~is_bad,
        open=labelled & is_open,
        weightless=labelled & ~is_open & ~weighs,
    )
    return rows


def _code_actions(rows: pl.DataFrame, rules: Rules) -> tuple[pl.DataFrame, pl.DataFrame]:
    if "action" not in rows.columns:
        only = pl.DataFrame({"action": [None]}, {"action": pl.String})
        return rows.with_columns(action=pl.lit(0, pl.UInt32)), only
    codes, labels = encode_labels(bin_actions(rows["action"], rules.encoder.actions).to_frame())
    return rows.with_columns(action=codes), labels


def _with_segments(rows: pl.DataFrame, rules: Rules, account: Account) -> pl.DataFrame:
    """Put each row in the segment of its episode's first row."""
    own, segment = pl.col("own_segment"), pl.col("segment")
    tidy = trimmed(segment) if rows.schema["segment"] == pl.String else segment
    rows = rows.with_columns(own_segment=tidy).with_columns(segment=of_first_row(own))
    check_segments(rows["segment"].n_unique())
    moved = own.is_not_null() & own.ne_missing(segment) & pl.col("is_step")
    account.tally["segment_changes"] += rows.select(is_first.cum_sum().filter(moved).n_unique()).item()
    return rows if rules.undelimited and rules.has_next_state else rows.drop("own_segment")


def check_segments(found: int) -> None:
    """Refuse more segments than can be compared."""
    if found > MOST_SEGMENTS:
        raise DataError(
            f"--by gives over {MOST_SEGMENTS} segments, and from 2 to {MOST_SEGMENTS} can be compared. "
            'Each episode goes by its first row. Name another column, or an expression such as "age >= 65".'
        )


def _episodes(rows: pl.DataFrame) -> pl.DataFrame:
    firsts = rows[FIRST].arg_true()
    about = pl.selectors.by_name("state", SOURCE, ROW, START, "segment", *WEIGHTS, require_all=False)
    episodes = rows.select(about | pl.selectors.starts_with("episode:")).filter(rows[FIRST])
    if START in rows.columns:  # the format knows that these episodes began before their first row
        episodes = episodes.with_columns(pl.when(pl.col(START).fill_null(True)).then(state)).drop(START)
    return episodes.with_columns(size=firsts.shift(-1, fill_value=rows.height) - firsts)
