"""Counts a store from the counts that it kept and the parts that came since.

    total = kept − steps(old rows of the episodes that go on) + steps(those rows and the new ones)

Wherever that is not sure to equal a count of everything, everything is counted.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from rlpe_offline.counting.partial import PartialCounts, merge_counts
from rlpe_offline.counting.routes import count_log
from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import Resources
from rlpe_offline.parsing.columns import SOURCE
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.sources.tables import POLARS_FAILURES
from rlpe_offline.steps.rules import Rules
from rlpe_offline.store.episode_index import Place, episode_index, narrowed, places
from rlpe_offline.store.kept_counts import KeptCounts, exchange_steps, read_counts, write_counts
from rlpe_offline.store.manifest import digest
from rlpe_offline.store.snapshot import Snapshot

logger = logging.getLogger(__name__)

WORTH_KEEPING = 200_000  # rows; fewer are counted about as fast as kept counts are read
_BYTES_IN_MEMORY = 20  # for each one on the disk, generously
_OF_NO_BEARING = {*Resources.names(), "states", "bad_rows", "format", "format_options"}


class Unsure(Exception):
    """Why everything has to be counted."""


def count_store(snapshot: Snapshot, plan: ReadPlan, rules: Rules) -> PartialCounts:
    """Count a store, and keep the counts for next time."""
    read_as = _fingerprints(plan)
    if snapshot.manifest.rows < WORTH_KEEPING or None in read_as:
        return _count_everything(snapshot, plan, rules)
    way = _way_of_counting(plan, rules)
    marks = {place: digest(place, read_as[place.source]) for place in places(snapshot.manifest.sources)}
    counted, kept = frozenset(marks.values()), read_counts(snapshot.cache, way)
    if kept and kept.parts == counted:
        return kept.counts
    try:
        if not (kept and kept.parts < counted):
            raise Unsure("no counts are kept of these rows under these options")
        old = [place for place, mark in marks.items() if mark in kept.parts]
        new = [place for place, mark in marks.items() if mark not in kept.parts]
        counts = _Update(snapshot, plan, rules, read_as).of(kept.counts, old, new)
    except (Unsure, DataError, *POLARS_FAILURES) as cause:  # a fault is then reported as for the files
        logger.debug("Counting all of %s: %s", snapshot.name, cause)
        counts = _count_everything(snapshot, plan, rules).pool()
    if _is_clean(counts):
        write_counts(snapshot.cache, way, KeptCounts(counts, counted))
    return counts


def _count_everything(snapshot: Snapshot, plan: ReadPlan, rules: Rules) -> PartialCounts:
    snapshot.check(snapshot.manifest.parts)
    return count_log(plan, rules)


def _is_clean(counts: PartialCounts) -> bool:
    return not (counts.account.problems or counts.account.rejects)


@dataclass(frozen=True)
class _Update:
    snapshot: Snapshot
    plan: ReadPlan
    rules: Rules
    read_as: list[str | None]

    def of(self, kept: PartialCounts, old: list[Place], new: list[Place]) -> PartialCounts:
        self.snapshot.check(place.part for place in new)
        earlier = {} if self.rules.row_is_episode else self._earlier_rows(old, new)
        into = self._count(earlier | {place: place.rows(self.snapshot.scan) for place in new})
        total = (
            exchange_steps(kept, self._count(earlier), into) if earlier else merge_counts([kept, into]).pool()
        )
        if total is None:
            raise Unsure("taking steps back would cost precision")
        return total

    def _earlier_rows(self, old: list[Place], new: list[Place]) -> dict[Place, pl.LazyFrame]:
        """Those of the episodes that go on."""
        if not (index := episode_index(self.snapshot, self.plan)):
            raise Unsure("no plain column holds the episodes' ids")
        if self.rules.scope == "file":
            old = [place for place in old if place.source in {other.source for other in new}]
        shared = index.shared(old, new)
        rows = sum(share * place.part.rows for place, (_, share) in shared.items())
        size = sum(share * place.part.bytes for place, (_, share) in shared.items())
        if (
            2 * rows > self.snapshot.manifest.rows
            or _BYTES_IN_MEMORY * size > self.plan.options.resources.memory
        ):
            raise Unsure("too many episodes go on")
        return {place: index.rows_of(place, keys).lazy() for place, (keys, _) in shared.items()}

    def _count(self, pieces: Mapping[Place, pl.LazyFrame]) -> PartialCounts:
        plan = narrowed(self.plan, pieces)
        plan = replace(plan, options=plan.options.updated(executor=None, scheduler=None))
        read_as = _fingerprints(plan)
        is_retyped = any(read_as[place.source] != self.read_as[place.source] for place in pieces)
        if is_retyped or plan.sample.schema != self.plan.sample.schema:
            raise Unsure("the new rows alone would be typed otherwise")
        if not _is_clean(counts := count_log(plan, self.rules)):
            raise Unsure("some rows are at fault")
        return counts


def _way_of_counting(plan: ReadPlan, rules: Rules) -> str:
    """A digest of all that decides which steps a row gives, for all sources alike."""
    given = {name: value for name, value in plan.options.given().items() if name not in _OF_NO_BEARING}
    schema = {name: dtype for name, dtype in plan.sample.schema.items() if name != SOURCE}
    style = plan.parser.numbers
    parser = replace(plan.parser, sources=[], numbers=replace(style, proven=frozenset()))
    return digest(given, schema, sorted(style.proven), parser, replace(rules, columns=(), sources=()))


def _fingerprints(plan: ReadPlan) -> list[str | None]:
    """That of each source. None if its cells depend on other rows, or on code."""
    return [selection.fingerprint for selection in plan.selections for _ in selection.tables]
