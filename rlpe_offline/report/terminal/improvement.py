"""What improve prints: the answer, the changes behind it, and then how the log was read."""

from rlpe_offline.analysis.records import Improvement
from rlpe_offline.report.states import with_readable_states
from rlpe_offline.report.terminal.account import draw_size, draw_understanding
from rlpe_offline.report.terminal.page import Page, counts, labels, numbers, shares, some_of


def draw_improvement(page: Page, improvement: Improvement, top: int) -> None:
    answer, *others = improvement.findings
    page.heading(answer)
    for finding in others:
        page.fact("-", finding, margin=2)
    changes = improvement.changes
    if len(rows := with_readable_states(improvement.result, changes.head(min(top, changes.height)))):
        page.heading(f"What to change ({some_of(rows, changes.height, 'state')})")
        page.table(
            labels(rows["state"]),
            labels(rows["action"], "take"),
            labels(rows["instead_of"], "instead of"),
            shares(rows["logged"]),
            shares(rows["probability"], "new"),
            counts(rows["n"]),
            numbers(rows["worth"]),
        )
        page.legend(
            "logged, new: how often the action is taken.",
            "n: its logged steps.",
            "worth: the state's part of the gain, which is far less sure than the whole.",
        )
    page.gap()
    draw_size(page, improvement.result.summary)
    draw_understanding(page, improvement.result.summary)
