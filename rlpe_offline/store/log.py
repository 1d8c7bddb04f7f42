"""A store as a `Log`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.log import Log
from rlpe_offline.counting.partial import PartialCounts
from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import Column, LogOptions, flag_name
from rlpe_offline.parsing.labels import as_typed
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.sources.roles import find_roles
from rlpe_offline.sources.tables import Table
from rlpe_offline.steps.codes import matching
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.states import present
from rlpe_offline.store.detection import warn_of_foreign_files
from rlpe_offline.store.incremental import count_store
from rlpe_offline.store.remembered_options import merge_options
from rlpe_offline.store.snapshot import Snapshot, open_snapshot, read_consistently

_STATE_ROLES = ("state", "path", "wide")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StoreLog(Log):
    snapshot: Snapshot
    given: Mapping[str, Any]  # the options of this run, without the remembered ones
    redefined: bool  # whether its state is another than the store's

    def reread(self, options: Mapping[str, Any]) -> Log:
        given = {**self.given, **options}
        return read_consistently(self.snapshot, partial(_log_of, given=given, keeps_alive=self.keeps_alive))

    def count(self, by: Column | None = None) -> Counts:
        def read(snapshot: Snapshot) -> Counts:
            try:
                return Log.count(self._on(snapshot), by)
            except DataError:
                snapshot.check(snapshot.manifest.parts)  # a damaged part may be the real cause
                raise

        return read_consistently(self.snapshot, read)

    def _on(self, snapshot: Snapshot) -> "StoreLog":
        if snapshot is self.snapshot:
            return self
        return replace(_log_of(snapshot, self.given, self.keeps_alive), needs_waits=self.needs_waits)

    def _count_rows(self, plan: ReadPlan, rules: Rules) -> PartialCounts:
        counts = count_store(self.snapshot, plan, rules)
        # A remembered label that a new state does not have would quietly end nothing, or pay nothing.
        paid = [label for label, _ in rules.rewards.reward_for]
        rated = [label for label, _ in rules.rewards.reward_rate]
        for option, labels in (
            ("terminal", rules.endings.terminal),
            ("reward_for", paid),
            ("reward_rate", rated),
        ):
            is_inherited = self.redefined and labels and option not in self.given
            if is_inherited and not matching(present(counts.states), labels, rules.encoder.names).any():
                raise DataError(
                    f"{self.snapshot.name} remembers {flag_name(option)} {as_typed(labels)[0]}, and the "
                    f"state as it is defined now has no such label. Pass {flag_name(option)} anew, with "
                    "labels of this state."
                )
        return counts


def open_store(folder: Path, given: Mapping[str, Any], keeps_alive: object = None) -> Log:
    snapshot = open_snapshot(folder)
    warn_of_foreign_files(folder)
    return read_consistently(snapshot, partial(_log_of, given=given, keeps_alive=keeps_alive))


def _log_of(snapshot: Snapshot, given: Mapping[str, Any], keeps_alive: object) -> StoreLog:
    if not snapshot.manifest.sources:
        raise DataError(f"{snapshot.name}: The store is empty. Add a log to it with `rlpe ingest`.")
    snapshot.check_changed_parts()
    remembered = snapshot.manifest.options
    options = LogOptions().updated(**merge_options(remembered, given))
    tables = snapshot.tables(portable=bool(options.resources.executor or options.resources.scheduler))
    redefined = bool(given.keys() & _STATE_ROLES) and _is_redefined(tables[0], remembered, options)
    if not redefined:  # naming the store's own state displaces nothing
        stated = {name: value for name, value in given.items() if name in _STATE_ROLES}
        options = LogOptions().updated(**merge_options({**remembered, **stated}, given))
    return StoreLog(tables, options, keeps_alive, snapshot=snapshot, given=given, redefined=redefined)


def _is_redefined(table: Table, remembered: Mapping[str, Any], options: LogOptions) -> bool:
    def state(options: LogOptions) -> str:
        hinted = {role: table.hints[role] for role in _STATE_ROLES if role in table.hints}
        roles = find_roles(
            table.columns, LogOptions().updated(**hinted | options.given()), table.folder_columns
        )
        return str([roles.get(role) for role in _STATE_ROLES])

    with suppress(DataError):  # a store that never had a state has none to redefine
        return state(LogOptions().updated(**remembered)) != state(options)
    return bool(remembered.keys() & _STATE_ROLES)
