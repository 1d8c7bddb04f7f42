"""Each row's next state, and whether its step ends the episode. See "Endings" in docs/meaning.md."""

import polars as pl

from rlpe_offline.parsing.columns import FINAL
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.episodes import (
    at_terminal,
    finished,
    logged_next,
    of_first_row,
    reaches_terminal,
    rows_since,
    state,
    terminated,
    truncated,
)
from rlpe_offline.steps.order import is_first, is_last
from rlpe_offline.steps.rules import Rules

# The columns that `mark_endings` adds.
next_state = pl.col("next_state")  # null where it was not logged
ends = pl.col("ends")  # null stands for "if its next state is never left", which only the whole log shows
is_open = pl.col("open")  # a last row that gives no step
at_limit = pl.col("at_limit")  # the last row of an episode that --step-limit cut

ends_if_never_left = pl.lit(None, pl.Boolean)
has_no_successor = next_state.is_null()
# A last row whose ending neither a terminal, nor the step limit, nor a gap decides.
is_undecided = is_last & ~reaches_terminal & ~at_limit & state.is_not_null()


def mark_endings(rows: pl.DataFrame, rules: Rules, account: Account) -> pl.DataFrame:
    """Add each row's `next_state`, whether it `ends` its episode, and whether it is left `open`."""
    rows = rows.with_columns(next_state=_next_state(rules), at_limit=_at_limit(rules))
    otherwise = (is_last & at_terminal) | (~is_last & _earlier_row_ends(rules))
    rows = rows.with_columns(ends=(is_undecided & _last_row_ends(rules)) | (~is_undecided & otherwise))
    rows = rows.with_columns(open=_left_open(rules))
    _check_endings(rows, rules, account)
    _count_endings(rows, account)
    if rules.cut_wins:
        account.count(rows, cut_and_done=truncated & terminated, cut_not_done=truncated & ~terminated)
    return rows


def _next_state(rules: Rules) -> pl.Expr:
    if rules.has_next_state:
        return pl.when(~at_terminal).then(logged_next)
    return pl.when(~is_last).then(state.shift(-1))


def _at_limit(rules: Rules) -> pl.Expr:
    if not rules.row_limit:
        return pl.lit(False)
    return is_last & ~reaches_terminal & (rows_since(is_first) + 1 >= rules.row_limit)


def _last_row_ends(rules: Rules) -> pl.Expr:
    """The first rule that applies wins."""
    if rules.one_step:
        return pl.lit(True)
    if rules.endings.finished is not None:
        return finished | (rules.endings.finished is True)
    if rules.cut_wins:
        return terminated & ~truncated
    if rules.flagged:
        return terminated if rules.has("terminated") else ~truncated
    if rules.encoder.tree:  # a continuous next state is never left, though its leaf is
        return pl.lit(True)
    return has_no_successor | (pl.lit(False) if rules.endings.terminal else ends_if_never_left)


def _earlier_row_ends(rules: Rules) -> pl.Expr:
    """Where nothing marks endings, a next state that is empty or never left is the end, but not a gap."""
    if not rules.has_next_state or rules.marks_endings:
        return pl.lit(False)
    return state.shift(-1).is_not_null() & (has_no_successor | ends_if_never_left)


def _left_open(rules: Rules) -> pl.Expr:
    goes_on = ends.eq_missing(False)
    left_open = pl.lit(False)
    if rules.endings.finished is not None and not rules.one_step:
        left_open |= is_undecided & goes_on & has_no_successor
    if rules.pays_until_next_row:
        left_open |= (is_undecided | at_limit) & goes_on & ~has_no_successor
    if rules.rewards.reward_on == "enter":  # the last row only shows where the last step arrived
        left_open |= at_limit
    if rules.has(FINAL):  # and so does the last row of a cut RLDS episode
        left_open |= is_last & pl.col(FINAL)
    return left_open


def _check_endings(rows: pl.DataFrame, rules: Rules, account: Account) -> None:
    endings, length = rules.endings, rows_since(is_first) + 1
    only_terminals = endings.terminal and endings.finished is None and not (rules.flagged or rules.one_step)
    if only_terminals and (index := rules.find(rows, is_undecided)) is not None:
        account.problems["unsettled"] = (
            f"{rules.place(rows, index)}: It reaches no terminal state, and may or may not be over. Pass "
            "--finished true if such episodes are (a shopper who left), --finished false if they go on "
            "(a patient who is alive), or --finished COLUMN."
        )
    untimed = is_last & (reaches_terminal | ends.fill_null(False)) & ~has_no_successor
    needs_row_below = rules.clock and rules.has_next_state and not rules.has("duration")
    if needs_row_below and (index := rules.find(rows, untimed)) is not None:
        account.problems["last wait"] = (
            f"{rules.place(rows, index)}: No later row shows how long its last step took, and a row's time "
            "may be when its step began or when it ended. Give each step's length with --duration. For "
            "arrival times from 0, that is 't - coalesce(lag(t) OVER (PARTITION BY id ORDER BY t), 0)'."
        )
    if rules.row_limit and (index := rules.find(rows, at_limit & (length > rules.row_limit))) is not None:
        account.problems["step limit"] = (
            f"{rules.place(rows, index)}: It has {rows.select(length.get(index)).item():,} rows, so "
            f"--step-limit {endings.step_limit} cannot be the limit."
        )


def _count_endings(rows: pl.DataFrame, account: Account) -> None:
    ended = is_undecided & ends.fill_null(True)
    ways = {"at_terminal": is_last & reaches_terminal, "ended": ended}
    ways["cut"] = is_last & ~reaches_terminal & ~ended
    if "weight" in rows.columns:
        rows = rows.with_columns(of_first_row(pl.col("weight")))
        ways = {name: pl.col("weight") * way for name, way in ways.items()}
    account.count(rows, **ways)
