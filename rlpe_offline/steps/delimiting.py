"""Where episodes begin beyond what their ids say, and what becomes of rows that follow an ending."""

import numpy as np

from rlpe_offline.parsing.columns import SOURCE
from rlpe_offline.parsing.rows import BAD
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.arranging import begins
from rlpe_offline.steps.codes import NONE, Mask, following, previous
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.walk import Walk


def reaches_terminal(walk: Walk) -> Mask:
    """The row with which a terminal ends its episode: the terminal's own row, if it has one."""
    if walk.given_next is None or not walk.terminal.any():
        return walk.at_terminal
    return walk.at_terminal | (walk.is_terminal(walk.given_next) & (walk.last | ~walk.chains))


def end_flags(walk: Walk) -> Mask:
    """A flag right before a terminal's own row leaves the ending to that row."""
    flagged = walk.flag("terminated") | walk.flag("truncated")
    if walk.terminal.any():
        flagged &= walk.last | walk.at_terminal | ~following(walk.at_terminal, False)
    return flagged


def positions(first: Mask) -> np.typing.NDArray[np.intp]:
    """Each row's number within its episode, from 0."""
    rows = np.arange(len(first))
    return rows - np.maximum.accumulate(np.where(first, rows, 0))


def delimited(walk: Walk, rules: Rules, account: Account) -> tuple[Walk, Mask | None]:
    """The walk with all beginnings marked; and, without ids, the rows at which next states do not chain."""
    if rules.session_gap is not None:
        times = walk.rows["order:0"].fill_null(strategy="forward").to_numpy()
        walk = walk.split_at(np.diff(times, prepend=times[:1]) >= rules.session_gap * (1 - 1e-12))
    if not rules.undelimited:
        return walk, None
    stops = end_flags(walk)
    if walk.given_next is not None or rules.endings.after_terminal == "restart":
        stops |= reaches_terminal(walk)
    walk = walk.split_at(previous(stops, False))
    broken = None
    if walk.given_next is not None:
        broken = ~walk.last & (~walk.chains | following(begins(walk.rows, _weights(rules)), False))
        walk = walk.split_at(previous(broken | (walk.given_next == NONE), False))
        broken &= (walk.given_next != NONE) & (walk.state != NONE) & (following(walk.state, NONE) != NONE)
    if limit := rules.row_limit:
        full = positions(walk.first) % limit == limit - 1
        walk = walk.split_at(previous(full, False) & ~walk.at_terminal)
        broken = None if broken is None else broken & ~full
    if walk.given_next is None and rules.scope is None and rules.has(SOURCE):
        _check_file_ends(walk, rules, account)
    return walk, broken


def _weights(rules: Rules) -> list[str]:
    return ["weight"] if rules.has("weight") else []


def _check_file_ends(walk: Walk, rules: Rules, account: Account) -> None:
    crossing = begins(walk.rows, [SOURCE]) & ~walk.first
    if crossing.any():
        account.problems["scope"] = (
            f"{rules.place(walk.rows, int(crossing.argmax()) - 1)}: The file ends within an episode. Pass "
            "--episode-scope all if the next file goes on with it, or --episode-scope file if it was cut."
        )


def without_late_rows(walk: Walk, rules: Rules, account: Account) -> Walk:
    """Rows after a terminal or an end flag are dropped, start anew, or are a problem."""
    if not (rules.flagged or walk.terminal.any()):
        return walk
    reached = reaches_terminal(walk)
    flags_count = rules.flagged and rules.endings.finished is None
    stops = (reached | end_flags(walk) if flags_count else reached) & ~walk.last
    if not stops.any():
        return walk
    if rules.endings.after_terminal == "restart":
        return walk.split_at(previous(stops, False))
    since_stop = positions(previous(stops, True))
    late = since_stop < positions(walk.first)
    unexplained = stops & ~reached & ~late & ~following(walk.flag(BAD), False)
    if rules.endings.after_terminal is None and unexplained.any():
        account.problems["after flag"] = (
            f"{rules.place(walk.rows, int(unexplained.argmax()))}: More rows follow an end flag. Pass "
            "--after-terminal drop or restart; or --episode-scope file if ids start anew in each file; or "
            "--finished COLUMN if the flag describes the whole episode."
        )
    skipped = int(np.count_nonzero(late & walk.flag(BAD)))
    account.tally.update(after_terminal=int(np.count_nonzero(late)) - skipped, skipped=skipped)
    return walk.only(~late)
