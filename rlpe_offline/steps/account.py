"""The row account: what became of a log's rows. Accounts add up, as counts do."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

# What can become of a row. These add up to the rows that were read.
FATES = ("used", "filtered", "repeated", "after_terminal", "gap", "open", "weightless", "skipped")


@dataclass
class Account:
    """Filled in as a batch goes through the rules."""

    tally: Counter[str] = field(default_factory=Counter)
    # Messages by kind. A rule may fail only because it saw half an episode, so they wait for the whole log.
    problems: dict[str, str] = field(default_factory=dict)
    rejects: list[pl.DataFrame] = field(default_factory=list)  # the bad cells that were skipped

    def count(self, rows: pl.DataFrame, **amounts: pl.Expr) -> None:
        """Add the sum of each expression to the tally under its name."""
        sums = rows.select(**{name: amount.sum() for name, amount in amounts.items()})
        self.tally.update(sums.row(0, named=True))

    def add(self, other: "Account") -> None:
        self.tally.update(other.tally)
        self.problems = other.problems | self.problems
        self.rejects += other.rejects
