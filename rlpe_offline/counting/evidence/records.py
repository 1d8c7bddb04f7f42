"""What the checks look at, and what they find."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from rlpe_offline.counting.partial import PartialCounts
from rlpe_offline.parsing.columns import ROW, SOURCE, numbered, row_digest
from rlpe_offline.parsing.labels import spelling
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.parsing.selection import blaming
from rlpe_offline.sources.tables import POLARS_FAILURES, Table
from rlpe_offline.steps.codes import encode, look_up
from rlpe_offline.steps.order import is_first
from rlpe_offline.steps.rules import ROWS_A_SOURCE, Rules
from rlpe_offline.steps.states import present

position, order, episode = pl.col("position"), pl.col("order"), pl.col("episode")
source = position // ROWS_A_SOURCE

FIRST_ROWS, _MOST_BYTES, _MOST_TABLES = 50_000, 16_000_000, 20


@dataclass(frozen=True)
class Doubt:
    """What speaks against a reading. If only one other fits, `settled` has the options that give it."""

    text: str
    settled: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Evidence:
    """A counted log. Its views are made only when a check needs them."""

    counts: PartialCounts
    plan: ReadPlan
    rules: Rules

    @property
    def tally(self) -> Counter[str]:
        return self.counts.account.tally

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The sampled rows, with a number for their `episode`. Episodes come in no fixed order."""
        return self.counts.sample.rows.with_columns(episode=is_first.cum_sum())

    @cached_property
    def plain_states(self) -> pl.Series:
        """For each state a code that is blind to its history, and to whether 4 is written as 4.0."""
        return encode(present(self.counts.states).with_columns(spelling(pl.col(pl.String))))[0]

    @cached_property
    def steps(self) -> pl.DataFrame:
        """`rows` with plain states. An ending that is still undecided is none."""
        plain = (look_up(self.plain_states, pl.col(side)).alias(side) for side in ("state", "next_state"))
        return self.rows.with_columns(*plain, pl.col("ends").fill_null(False))

    @cached_property
    def first_cells(self) -> pl.DataFrame:
        """The log's first rows with all their columns, used or not. Their `position` is in ROW."""
        first = self.plan.tables[0]
        alike = [
            item for item in enumerate(self.plan.tables[:_MOST_TABLES]) if item[1].schema == first.schema
        ]
        frames = [_placed(table, index) for index, table in alike]
        pieces = [pl.DataFrame(schema=frames[0].collect_schema())]
        with suppress(*POLARS_FAILURES):  # a column that is not used need not be readable
            room = min(
                FIRST_ROWS, _MOST_BYTES * 100 // (1 + int(frames[0].head(100).collect().estimated_size()))
            )
            for frame in frames:
                pieces.append(frame.head(room).collect())
                room -= pieces[-1].height
        return pl.concat(pieces)

    @property
    def plain_ids(self) -> list[str]:
        """The columns that the ids are, or nothing if some are computed."""
        names = self.plan.selections[0].roles.get("episode", ())
        plain = [name for name in names if isinstance(name, str) and name in self.plan.tables[0].schema]
        return plain + [SOURCE] * (SOURCE in self.rules.ids) if plain and len(plain) == len(names) else []

    def digests(self, positions: pl.Series) -> pl.Series:
        """Read the rows at these positions anew, and hash all the cells of each."""
        found = []
        for index in (positions // ROWS_A_SOURCE).unique():
            table, own = self.plan.tables[index], positions.filter(positions // ROWS_A_SOURCE == index)
            rows = _placed(table, index).head(own.to_numpy().max() % ROWS_A_SOURCE)
            digest = row_digest(sorted(table.columns), table.folder_columns)
            with blaming([table]):
                found.append(rows.filter(pl.col(ROW).is_in(own.implode())).select(digest.alias("")).collect())
        return pl.concat(found).to_series()

    def place(self, at: int) -> str:
        """Where a position is, for a message."""
        index, row = divmod(at, ROWS_A_SOURCE)
        return f"{self.rules.sources[index]}, row {row}"

    def name(self, column: str) -> str:
        """What the user calls a selected column."""
        return self.plan.parser.names[column]


def _placed(table: Table, index: int) -> pl.LazyFrame:
    at = pl.col(ROW).cast(pl.Int64) + index * ROWS_A_SOURCE
    return numbered(table).with_columns(at, pl.lit(index).alias(SOURCE))
