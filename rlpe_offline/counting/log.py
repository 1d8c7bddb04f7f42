"""A log that has been opened, and is read when its counts are asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rlpe_offline.counting.counter import count_steps
from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.evidence import find_doubt
from rlpe_offline.counting.labels import check_discrete
from rlpe_offline.counting.learning import learn_states
from rlpe_offline.counting.partial import PartialCounts
from rlpe_offline.counting.rejects import check_rejects_file, write_rejects
from rlpe_offline.counting.routes import count_log
from rlpe_offline.counting.whole_log import finish_counts
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.options.groups import Column, LogOptions
from rlpe_offline.parsing.plan import ReadPlan, plan_reading
from rlpe_offline.sources.tables import Table
from rlpe_offline.steps.actions import fit_action_bins, with_numeric_action
from rlpe_offline.steps.rules import Rules, check_rewards, make_rules
from rlpe_offline.steps.states import fit_encoder, needs_learning, with_numeric_parts
from rlpe_offline.steps.transitions import make_steps


@dataclass(frozen=True, eq=False)
class Log:
    """Tables, and the options that say which steps they hold."""

    tables: Sequence[Table]
    options: LogOptions
    keeps_alive: object = field(default=None, repr=False)  # whatever the tables read from
    needs_waits: bool = False  # the model's options go by time

    def __repr__(self) -> str:
        more = f" and {len(self.tables) - 1:,} more" if len(self.tables) > 1 else ""
        return f"<Log {self.tables[0].name}{more}>"

    @cached_property
    def counts(self) -> Counts:
        """The log's steps, grouped by (state, action, next state). The log is read the first time."""
        return self.count()

    def count(self, by: Column | None = None) -> Counts:
        """Read the log. With `by`, a column or an expression, each of its segments is counted too."""
        plan, rules = self.counting_plan if by is None else self._checked_plan(by)
        counts = self._count_rows(plan, rules)
        counts = replace(counts, sample=counts.sample.trim())  # so that it is the same on every route
        if self.options.reading.bad_rows:
            write_rejects(counts.account.rejects, self.tables, Path(self.options.reading.bad_rows))
        if (doubt := find_doubt(counts, plan, rules)) is None:
            return finish_counts(counts, plan, rules)
        if not doubt.settled:
            raise DataError(doubt.text)
        del counts  # to make room for the second reading
        again = self.reread(doubt.settled).count(by)
        notes = (Finding("reading", doubt.text), *again.provenance.notes)
        settled = {**doubt.settled, **again.settled_options}
        return replace(again, provenance=replace(again.provenance, notes=notes), settled_options=settled)

    def reread(self, options: Mapping[str, Any]) -> "Log":
        """The same tables under other log options."""
        if opened := options.keys() & {"format", "format_options"}:
            raise UsageError(f"This log is already open. Pass {opened.pop()} to load().")
        return replace(self, options=self.options.updated(**options))

    def plan(self, by: Column | None = None) -> tuple[ReadPlan, Rules]:
        """Settle how cells are read, and how rows become steps."""
        plan = plan_reading(self.tables, self.options, None if by is None else {"segment": (by,)})
        if needs_learning(plan):
            return replace(self, options=self.options.updated(bins="auto")).plan(by)
        encoder = fit_encoder(plan)
        plan = with_numeric_action(with_numeric_parts(plan, encoder.numeric))
        rules = make_rules(
            plan, replace(encoder, actions=fit_action_bins(plan)), needs_waits=self.needs_waits
        )
        return plan, learn_states(plan, rules) if encoder.tree else rules

    @cached_property
    def counting_plan(self) -> tuple[ReadPlan, Rules]:
        """The plan of `counts`."""
        return self._checked_plan(None)

    def _checked_plan(self, by: Column | None) -> tuple[ReadPlan, Rules]:
        """Plan, and refuse what can be refused before the long read."""
        plan, rules = self.plan(by)
        check_rewards(rules)
        if self.options.reading.bad_rows:
            check_rejects_file(Path(self.options.reading.bad_rows))
        if not plan.is_small:
            first_steps = make_steps(plan.parser.parse(plan.sample), rules)
            check_discrete(count_steps(first_steps, rules), rules, plan.options.shaping)
        return plan, rules

    def _count_rows(self, plan: ReadPlan, rules: Rules) -> PartialCounts:
        return count_log(plan, rules)
