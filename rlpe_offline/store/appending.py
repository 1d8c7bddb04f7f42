"""Counts a store from the counts that it kept and the parts that came since.

    total = kept − steps(old rows of the episodes that go on) + steps(those rows and the new ones)

Wherever that is not sure to equal a count of everything, everything is counted.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from rlpe_offline.counting.grouping import added
from rlpe_offline.counting.tallying import tallied
from rlpe_offline.errors import DataError
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.sources.tables import POLARS_FAILURES
from rlpe_offline.steps.pairing import Steps
from rlpe_offline.steps.rules import Rules
from rlpe_offline.store.episodes import episode_index
from rlpe_offline.store.exchanging import exchanged
from rlpe_offline.store.kept import Kept, keep, recalled
from rlpe_offline.store.manifest import digest
from rlpe_offline.store.narrowing import Place, narrowed, places
from rlpe_offline.store.readings import readings, way_of_counting
from rlpe_offline.store.snapshot import Snapshot

logger = logging.getLogger(__name__)

WORTH_KEEPING = 200_000  # rows; fewer are counted about as fast as kept counts are read
_BYTES_IN_MEMORY = 20  # for each one on the disk, generously


class Unsure(Exception):
    """Why everything has to be counted."""


def tallied_with_cache(snapshot: Snapshot, rows: ReadPlan, rules: Rules) -> Steps:
    way = way_of_counting(rows, rules) if snapshot.manifest.rows >= WORTH_KEEPING else None
    if way is None or None in (read_as := readings(rows)).values():
        return _count_everything(snapshot, rows, rules)
    marks = {place: digest(place, read_as[place.source]) for place in places(snapshot.manifest.sources)}
    counted, kept = set(marks.values()), recalled(snapshot.cache, way)
    if kept and kept.counted == counted:
        return kept.steps
    try:
        if not (kept and kept.counted < counted):
            raise Unsure("no counts are kept of these rows under these options")
        old = [place for place, mark in marks.items() if mark in kept.counted]
        new = [place for place, mark in marks.items() if mark not in kept.counted]
        steps = _Update(snapshot, rows, rules, read_as).of(kept.steps, old, new)
    except (Unsure, DataError, *POLARS_FAILURES) as cause:  # a fault is then reported as for the files
        logger.debug("Counting all of %s: %s", snapshot.name, cause)
        steps = _count_everything(snapshot, rows, rules)
    if _is_clean(steps):
        keep(snapshot.cache, way, Kept(steps, counted))
    return steps


def _count_everything(snapshot: Snapshot, rows: ReadPlan, rules: Rules) -> Steps:
    snapshot.check(snapshot.manifest.parts)
    return tallied(rows, rules)


def _is_clean(steps: Steps) -> bool:
    return not (steps.account.problems or steps.account.rejects)


@dataclass(frozen=True)
class _Update:
    snapshot: Snapshot
    rows: ReadPlan
    rules: Rules
    read_as: dict[int, str | None]

    def of(self, kept: Steps, old: list[Place], new: list[Place]) -> Steps:
        self.snapshot.check(place.part for place in new)
        earlier = {} if self.rules.row_is_episode else self._earlier_rows(old, new)
        into = self._tally(earlier | {place: place.rows(self.snapshot.scan) for place in new})
        total = exchanged(kept, self._tally(earlier), into) if earlier else added([kept, into])
        if total is None:
            raise Unsure("taking steps back would cost precision")
        return total

    def _earlier_rows(self, old: list[Place], new: list[Place]) -> dict[Place, pl.LazyFrame]:
        """Those of the episodes that go on."""
        if not (index := episode_index(self.snapshot, self.rows)):
            raise Unsure("no plain column holds the episodes' ids")
        if self.rules.scope == "file":
            old = [place for place in old if place.source in {other.source for other in new}]
        shared = index.shared(old, new)
        rows = sum(share * place.part.rows for place, (_, share) in shared.items())
        size = sum(share * place.part.bytes for place, (_, share) in shared.items())
        if (
            2 * rows > self.snapshot.manifest.rows
            or _BYTES_IN_MEMORY * size > self.rows.options.resources.memory
        ):
            raise Unsure("too many episodes go on")
        return {place: index.rows_of(place, keys).lazy() for place, (keys, _) in shared.items()}

    def _tally(self, pieces: Mapping[Place, pl.LazyFrame]) -> Steps:
        rows = narrowed(self.rows, pieces)
        rows = replace(rows, options=rows.options.updated(executor=None, scheduler=None))
        read_as = readings(rows, {place.source for place in pieces})
        if rows.sample.schema != self.rows.sample.schema or not read_as.items() <= self.read_as.items():
            raise Unsure("the new rows alone would be typed otherwise")
        if not _is_clean(steps := tallied(rows, self.rules)):
            raise Unsure("some rows are at fault")
        return steps
