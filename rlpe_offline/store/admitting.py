"""Decides by its content whether an arrival is new to a store, held already, or a later version."""

from dataclasses import dataclass
from itertools import count

import polars as pl
from msgspec.structs import replace

from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.sources.tables import LINE, UNORDERED
from rlpe_offline.store.arrivals import HEAD_ROWS, Arrival, first_rows, head_digest
from rlpe_offline.store.changing import Change
from rlpe_offline.store.manifest import Entry

BEYOND_CHANCE = 20  # two logs of different names do not begin with this many equal rows by accident


@dataclass(frozen=True)
class Outcome:
    source: str
    outcome: str  # added, grown, replaced, unchanged or empty
    stored_as: str | None
    rows: int
    new_rows: int


@dataclass
class Admission:
    change: Change
    sources: list[Entry]  # as they will be after the commit
    add: bool
    replace: bool

    def admit(self, arrival: Arrival) -> Outcome:
        for held in self.sources:
            if arrival.original and arrival.original == held.original:
                return self._unchanged(arrival, held, held.rows)
        new = arrival.copied(self.change)
        if not new.rows:
            return Outcome(new.name, "empty", None, 0, 0)
        namesakes = self._namesakes(arrival)
        akin = self._akin(new, namesakes)
        if akin and akin.rows == new.rows:
            return self._unchanged(arrival, akin, new.rows)
        if akin and (akin in namesakes or self._is_no_accident(new, akin, namesakes)):
            if akin.rows < new.rows:
                return self._grown(akin, new)
            if self.add or akin not in namesakes:  # an earlier version, all of whose rows are here
                return self._unchanged(arrival, akin, new.rows)
        # Its last row was caught half written, and is whole now.
        if torn := next((held for held in namesakes if arrival.extends(held.original)), None):
            return self._put(torn, new, "grown", new.rows - torn.rows)
        return self._as_told(new, namesakes)

    def _namesakes(self, arrival: Arrival) -> list[Entry]:
        return [held for held in self.sources if set(held.known_as) & set(arrival.known_as)]

    def _akin(self, new: Entry, namesakes: list[Entry]) -> Entry | None:
        """The source that shares most rows with the new one, where one of the two begins with the other."""
        head = first_rows(self.change.scan(new.parts))
        lengths = {min(held.rows, HEAD_ROWS) for held in self.sources}
        heads = {head_digest(head[:length]) for length in lengths}

        def is_likely(held: Entry) -> bool:
            if new.rows < HEAD_ROWS:
                return held.heads[0] == new.heads[0]
            return held.heads[1] in heads

        likely = [held for held in self.sources if is_likely(held) or held in namesakes[-1:]]
        likely.sort(key=lambda held: (min(held.rows, new.rows), -held.rows, held in namesakes), reverse=True)
        for held in likely:
            short, long = sorted((held, new), key=lambda entry: entry.rows)
            if _begins(self.change.scan(short.parts), self.change.scan(long.parts), short.rows):
                return held
        return None

    def _is_no_accident(self, new: Entry, akin: Entry, namesakes: list[Entry]) -> bool:
        if min(new.rows, akin.rows) >= BEYOND_CHANCE or (self.replace and not namesakes):
            return True
        if self.add or self.replace:
            return False
        raise DataError(
            f"{new.name} begins with the same {min(new.rows, akin.rows)} rows as {akin.name}, which the "
            "store holds. Pass --replace if they are versions of one log, or --add if the likeness is chance."
        )

    def _as_told(self, new: Entry, namesakes: list[Entry]) -> Outcome:
        if namesakes and self.replace:
            return self._put(namesakes[-1], new, "replaced", new.rows)
        if namesakes and not self.add:
            raise DataError(
                f"{new.name} was ingested before, and has changed other than by gaining rows. Pass --add if "
                f"these are new rows, or --replace if they take the place of {namesakes[-1].name!r} "
                f"({namesakes[-1].rows:,} rows, ingested {namesakes[-1].ingested})."
            )
        if self.replace and not new.known_as and self.change.manifest.sources:
            raise UsageError(
                f"Nothing says which source {new.name} should replace. Remove that source from the store, "
                "and ingest without --replace."
            )
        taken = {held.name for held in self.sources}
        names = (new.name if number == 1 else f"{new.name} ({number})" for number in count(1))
        self.sources.append(replace(new, name=next(name for name in names if name not in taken)))
        return Outcome(new.name, "added", self.sources[-1].name, new.rows, new.rows)

    def _grown(self, held: Entry, new: Entry) -> Outcome:
        """The parts that the store has stay, and with them whatever was counted of them."""
        old, whole = self.change.scan(held.parts), self.change.scan(new.parts)
        if (schema := old.collect_schema()) == whole.collect_schema() and UNORDERED not in schema:
            new = replace(new, parts=held.parts + self.change.stage(whole.slice(held.rows)))
        return self._put(held, new, "grown", new.rows - held.rows)

    def _put(self, held: Entry, new: Entry, outcome: str, new_rows: int) -> Outcome:
        known_as = tuple(dict.fromkeys(held.known_as + new.known_as))
        self.sources[self.sources.index(held)] = replace(new, name=held.name, known_as=known_as)
        return Outcome(new.name, outcome, held.name, new.rows, new_rows)

    def _unchanged(self, arrival: Arrival, held: Entry, rows: int) -> Outcome:
        """It answers to the new name too, so that a later change under that name is noticed."""
        known_as = tuple(dict.fromkeys(held.known_as + arrival.known_as))
        self.sources[self.sources.index(held)] = replace(held, known_as=known_as)
        return Outcome(arrival.name, "unchanged", held.name, rows, 0)


def _begins(short: pl.LazyFrame, long: pl.LazyFrame, rows: int) -> bool:
    """Whether `long` begins with the rows of `short`; or has them anywhere, if their order means nothing."""
    try:
        # A format that infers types may widen them, or find new keys, as a file grows.
        types = pl.concat([short.clear(), long.clear()], how="diagonal_relaxed")
        short, long = (
            pl.concat([types, frame], how="diagonal_relaxed").select(row=pl.struct(pl.exclude(LINE)))
            for frame in (short, long)
        )
        if UNORDERED in types.collect_schema():
            signed = pl.concat([short.with_columns(lack=1), long.with_columns(lack=-1)])
            odd = signed.group_by("row").sum().filter(pl.col("lack") > 0)
        else:
            pairs = pl.concat([short, long.head(rows).select(other="row")], how="horizontal")
            odd = pairs.filter(pl.col("row").ne_missing(pl.col("other")))
        return odd.head(1).collect().is_empty()
    except pl.exceptions.PolarsError:  # no type holds the cells of both
        return False
