"""A log that has been opened, and is read when its counts or steps are asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline.counting.batches import counted
from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.describing import account_of
from rlpe_offline.counting.naming import check_discrete
from rlpe_offline.counting.rejects import check_rejects_file, write_rejects
from rlpe_offline.counting.settling import Settled, settled
from rlpe_offline.counting.tallying import tallied
from rlpe_offline.counting.trajectories import Trajectories, single_steps
from rlpe_offline.errors import UsageError
from rlpe_offline.options.groups import Column, LogOptions
from rlpe_offline.parsing.plan import ReadPlan, plan_reading
from rlpe_offline.sources.roles import Roles
from rlpe_offline.sources.tables import Table
from rlpe_offline.steps.pairing import Steps
from rlpe_offline.steps.rules import Rules, check_rewards, rules_for
from rlpe_offline.steps.states import find_edges, with_numeric_parts


@dataclass(frozen=True, eq=False)
class Log:
    tables: Sequence[Table]
    options: LogOptions
    keeps_alive: object = field(default=None, repr=False)  # whatever the tables read from
    tally: Callable[[ReadPlan, Rules], Steps] = field(
        default=tallied, repr=False
    )  # a store may know a shortcut

    def __repr__(self) -> str:
        more = f" and {len(self.tables) - 1:,} more" if len(self.tables) > 1 else ""
        return f"<Log {self.tables[0].name}{more}>"

    def reread(self, options: Mapping[str, Any]) -> "Log":
        """The same tables under other log options."""
        if opened := options.keys() & {"format", "format_options"}:
            raise UsageError(f"This log is already open. Pass {opened.pop()} to load().")
        return replace(self, options=self.options.updated(**options))

    def plan(self, extra: Roles | None = None) -> tuple[ReadPlan, Rules]:
        rows = plan_reading(self.tables, self.options, extra)
        edges = find_edges(rows)
        return with_numeric_parts(rows, list(edges)), rules_for(rows, edges)

    @cached_property
    def counting_plan(self) -> tuple[ReadPlan, Rules]:
        return self._checked_plan({"propensity": ()})

    @cached_property
    def counts(self) -> Counts:
        rows, rules = self.counting_plan
        return self._finished(self.tally(rows, rules), rows, rules)[0]

    def trajectories(self, by: Column | None = None) -> Trajectories:
        """`by` names the column, or expression, that gives each episode's segment."""
        rows, rules = self._checked_plan({} if by is None else {"segment": (by,)})
        return Trajectories(*self._finished(single_steps(rows, rules), rows, rules), rows.has_clock)

    def _checked_plan(self, extra: Roles) -> tuple[ReadPlan, Rules]:
        """Refuses what can be refused before the long read."""
        rows, rules = self.plan(extra)
        check_rewards(rules)
        if self.options.reading.bad_rows:
            check_rejects_file(Path(self.options.reading.bad_rows))
        if not rows.is_small and rows.options.shaping.bins != 0:
            check_discrete(counted(rows.parser.parse(rows.sample), rules), rules)
        return rows, rules

    def _finished(self, steps: Steps, rows: ReadPlan, rules: Rules) -> tuple[Counts, Settled]:
        if self.options.reading.bad_rows:
            write_rejects(steps.account.rejects, self.tables, Path(self.options.reading.bad_rows))
        whole = settled(steps, rules, rows.options.shaping)
        state, action = rows.options.columns.state, rows.options.columns.action
        expressions: dict[str, Any] = {"action": action} if isinstance(action, pl.Expr) else {}
        expressions |= {"state": state} if any(isinstance(part, pl.Expr) for part in state) else {}
        return replace(whole.counts(), account=account_of(whole, rows, rules), expressions=expressions), whole
