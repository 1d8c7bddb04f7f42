"""What became of a log's rows. Accounts add up, as counts do."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl


@dataclass
class Account:
    tally: Counter[str] = field(default_factory=Counter)
    lengths: Counter[int] = field(default_factory=Counter)  # of the episodes that were read as ended
    # Messages by kind. They wait until it is certain that the rows were whole episodes.
    problems: dict[str, str] = field(default_factory=dict)
    rejects: list[pl.DataFrame] = field(default_factory=list)

    def add(self, other: "Account") -> None:
        self.tally.update(other.tally)
        self.lengths.update(other.lengths)
        self.problems = other.problems | self.problems
        self.rejects += other.rejects
