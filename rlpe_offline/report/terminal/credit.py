"""What credit prints: the answer, the table behind it, and then how the log was read."""

import polars as pl

from rlpe_offline.analysis.records import Credit
from rlpe_offline.report.terminal.account import draw_size, draw_understanding
from rlpe_offline.report.terminal.page import Page, counts, estimates, labels, numbers, shares, some_of


def draw_credit(page: Page, credit: Credit, top: int) -> None:
    of_groups, table = credit.credited == "groups", credit.credits
    page.heading("Who added the value" if of_groups else "Where the credit goes")
    for finding in credit.findings:
        page.fact("-", finding, margin=2)
    if top and table.height:
        (_draw_groups if of_groups else _draw_states)(page, credit, min(top, table.height))
    page.gap()
    draw_size(page, credit.result.summary)
    draw_understanding(page, credit.result.summary)


def _draw_groups(page: Page, credit: Credit, top: int) -> None:
    table, lowest = credit.credits, top // 3
    rows = pl.concat([table.head(top - lowest), table.tail(lowest)])
    page.heading(f"Value added ({some_of(rows, table.height, 'group')})")
    page.table(
        labels(rows["group"]),
        *estimates(rows, "added", credit.result.options.confidence),
        counts(rows["n"], "steps"),
        skips=[top - lowest] * (top < table.height),
    )
    page.legend("added: reward + the next state's discounted value - this state's value, over its steps.")


def _draw_states(page: Page, credit: Credit, top: int) -> None:
    rows = credit.credits.head(top)
    page.heading(f"Shares ({some_of(rows, credit.credits.height, 'state')})")
    page.table(
        labels(rows["state"]),
        shares(rows["share"]),
        numbers(rows["earned"]),
        shares(rows["removal_effect"], "removal effect"),
    )
