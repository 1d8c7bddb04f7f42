"""Each row's successor, and whether its step ends the episode. The first rule that applies wins."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rlpe_offline.steps.account import Account
from rlpe_offline.steps.codes import NONE, Codes, Mask, following
from rlpe_offline.steps.delimiting import reaches_terminal
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.walk import Walk

GOES_ON, ENDS, ENDS_IF_NEVER_LEFT = 0, 1, 2  # the third is known only once the whole log is read


@dataclass(frozen=True)
class Outcomes:
    next_state: Codes
    ends: NDArray[np.int8]
    open_rows: Codes  # the positions of last rows that give no step


def outcomes_of(walk: Walk, rules: Rules, account: Account) -> Outcomes:
    lasts = np.flatnonzero(walk.last)
    ends = np.zeros(len(walk.state), np.int8)
    if walk.given_next is None:
        next_state = following(walk.state, NONE)
        next_state[lasts] = NONE
    else:
        next_state = np.where(walk.at_terminal, NONE, walk.given_next)
        if not rules.marks_endings:
            ends[:] = ENDS_IF_NEVER_LEFT
            before_gap = ~walk.last & (following(walk.state, NONE) == NONE)
            ends[next_state == NONE] = ENDS
            ends[before_gap] = GOES_ON
    ends[lasts], still_open = _last_rows(walk, lasts, next_state[lasts] == NONE, rules, account)
    return Outcomes(next_state, ends, lasts[still_open])


def _last_rows(
    walk: Walk, lasts: Codes, no_successor: Mask, rules: Rules, account: Account
) -> tuple[NDArray[np.int8], Mask]:
    """For each episode: how its last row ends, and whether that row is left open."""
    endings, lengths = rules.endings, np.diff(lasts, prepend=-1)
    reached = reaches_terminal(walk)[lasts]
    limited = ~reached & (lengths >= (rules.row_limit or np.inf))
    unsettled = ~reached & ~limited & (walk.state[lasts] != NONE)
    still_open = np.zeros(len(lasts), bool)
    if rules.one_step:
        ends = np.full(len(lasts), ENDS)
    elif endings.finished is not None:
        ends = walk.flag("finished")[lasts] | (endings.finished is True)
        still_open = unsettled & ~ends & no_successor
    elif rules.flagged:
        ends = walk.flag("terminated")[lasts] if rules.has("terminated") else ~walk.flag("truncated")[lasts]
    else:
        ends = np.where(no_successor, ENDS, GOES_ON if endings.terminal else ENDS_IF_NEVER_LEFT)
        if endings.terminal and unsettled.any():
            account.problems["unsettled"] = _unsettled(rules.place(walk.rows, int(lasts[unsettled][0])))
    ends = np.where(unsettled, ends, walk.at_terminal[lasts]).astype(np.int8)
    if rules.elapsed_unit:  # the time that a step took is known only from the row after it
        still_open |= (unsettled | limited) & (ends == GOES_ON) & ~no_successor
    if rules.rewards.reward_on == "enter":  # the last row only shows where the last step arrived
        still_open |= limited
    if limited.any() and lengths[limited].max() > rules.row_limit:
        longest = int(np.where(limited, lengths, 0).argmax())
        account.problems["step limit"] = (
            f"{rules.place(walk.rows, int(lasts[longest]))}: It has {lengths[longest]:,} rows, so "
            f"--step-limit {endings.step_limit} cannot be the limit."
        )
    times = walk.rows["weight"].to_numpy()[lasts - lengths + 1] if "weight" in walk.rows.columns else None
    _note_endings(account, lengths, unsettled & (ends != GOES_ON), reached, times)
    return ends, still_open


def _note_endings(account: Account, lengths: Codes, ended: Mask, reached: Mask, times: Codes | None) -> None:
    distinct, counts = np.unique(lengths[ended], return_counts=True)
    account.lengths.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
    for name, which in {"at_terminal": reached, "ended": ended, "cut": ~reached & ~ended}.items():
        account.tally[name] += int(np.count_nonzero(which) if times is None else times[which].sum())


def _unsettled(place: str) -> str:
    return (
        f"{place}: It reaches no terminal state, and may or may not be over. Pass --finished true if "
        "such episodes are (a shopper who left), --finished false if they go on (a patient who is alive), "
        "or --finished COLUMN."
    )
