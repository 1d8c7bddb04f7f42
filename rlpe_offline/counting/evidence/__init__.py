"""Holds a reading of a log against the log's own evidence. See "Evidence" in docs/meaning.md.

A check looks only at what is the same on every route: the tallies, the groups, the sample and the first rows.
"""

from rlpe_offline.counting.evidence import endings, order, resets, rows
from rlpe_offline.counting.evidence.records import Doubt, Evidence
from rlpe_offline.counting.partial import PartialCounts
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.steps.rules import Rules

# Each check takes for granted what those before it have let pass.
_OF_ROWS = (
    rows.check_unused_chances,
    rows.check_missing_ids,
    rows.check_missing_states,
    order.check_guessed_time,
    rows.check_repeats,
    order.check_unused_times,
    order.check_ties,
    order.check_rival_moves,
)
_OF_ENDINGS = (
    endings.check_done,
    endings.check_lasting_flag,
    resets.check_turns,
    resets.check_turns_without_next_states,
    resets.check_autoreset,
    endings.check_lengths,
    endings.check_last_date,
)


def find_doubt(counts: PartialCounts, plan: ReadPlan, rules: Rules, *, complete: bool = True) -> Doubt | None:
    """Find the first thing in a log that speaks against the way it was read.

    `complete` is false if these are first rows, whose episodes may go on later.
    """
    if counts.sample.rows.is_empty() or rules.has("probability"):
        return None
    evidence = Evidence(counts, plan, rules)
    has_endings = complete and not (counts.account.problems or rules.one_step)
    doubts = (check(evidence) for check in _OF_ROWS + _OF_ENDINGS * has_endings)
    return next(filter(None, doubts), None)
