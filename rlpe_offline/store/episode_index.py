"""Finds the rows of some episodes in a store, and reads them exactly as they are read among all."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.parsing.columns import ROW, key_columns
from rlpe_offline.parsing.numbers import NumberStyle, hinted_style
from rlpe_offline.parsing.plan import SAMPLE_ROWS, ReadPlan
from rlpe_offline.parsing.rows import Parser
from rlpe_offline.parsing.selection import select
from rlpe_offline.sources.tables import Table
from rlpe_offline.steps.codes import changes, differs
from rlpe_offline.store.manifest import Part, StoredSource
from rlpe_offline.store.snapshot import Snapshot


@dataclass(frozen=True)
class Place:
    part: Part
    source: int
    first_row: int

    def rows(self, scan: Callable[[Sequence[Part]], pl.LazyFrame]) -> pl.LazyFrame:
        """Numbered as they are in their source."""
        return scan([self.part]).with_row_index(ROW, offset=self.first_row)


def places(sources: Sequence[StoredSource]) -> Iterator[Place]:
    for source, entry in enumerate(sources):
        first_row = 1
        for part in entry.parts:
            yield Place(part, source, first_row)
            first_row += part.rows


def narrowed(plan: ReadPlan, pieces: Mapping[Place, pl.LazyFrame]) -> ReadPlan:
    """Every table stays, if only as an empty one, so that sources keep their numbers."""
    by_source: dict[int, list[pl.LazyFrame]] = {}
    for place in sorted(pieces, key=lambda place: (place.source, place.first_row)):
        by_source.setdefault(place.source, []).append(pieces[place])
    tables = [_with_rows(table, by_source.get(source)) for source, table in enumerate(plan.tables)]
    roles = plan.selections[0].roles
    selections = select(
        tables,
        plan.options,
        hinted_style(tables, plan.options.reading.decimal),
        {"segment": roles.get("segment", ())},
    )
    sample = pl.concat(selection.frame for selection in selections).head(SAMPLE_ROWS).collect()
    return replace(plan, selections=selections, sample=sample)


def _with_rows(table: Table, frames: list[pl.LazyFrame] | None) -> Table:
    schema = pl.Schema({ROW: pl.get_index_type(), **table.schema})
    return replace(table, frame=pl.concat(frames) if frames else pl.LazyFrame(schema=schema), schema=schema)


Keys: TypeAlias = NDArray[np.int64]


@dataclass(frozen=True)
class EpisodeIndex:
    """The rows of one episode have one key. Two episodes that share a key are merely both counted again."""

    snapshot: Snapshot
    columns: list[list[str]]  # those of the id, in each source
    dtypes: dict[str, pl.DataType]  # that they are read as, under the names of their roles
    parser: Parser

    def prepare(self, parts: Collection[Part]) -> None:
        for place in places(self.snapshot.manifest.sources):
            if place.part in parts:
                self._keys(place)

    def shared(self, old: Sequence[Place], new: Sequence[Place]) -> dict[Place, tuple[Keys, float]]:
        """For each old part that has episodes of the new ones: their keys, and their share of its own."""
        wanted = _distinct(np.concatenate([self._keys(place) for place in new]))
        found = {}
        for place in old:
            keys = self._keys(place)
            near = wanted[wanted.searchsorted(keys[0]) : wanted.searchsorted(keys[-1], "right")]
            if len(both := near[keys[keys.searchsorted(near)] == near]):
                found[place] = both, len(both) / len(keys)
        return found

    def rows_of(self, place: Place, keys: Keys) -> pl.DataFrame:
        if self._are_keys:  # Parquet's statistics then spare most of the part
            self.snapshot.check([place.part])
            key = pl.selectors.by_name(self.columns[place.source]).cast(pl.Int64)
            is_wanted = key.is_between(keys[0], keys[-1]) & key.is_in(pl.Series(keys).implode())
            return place.rows(self.snapshot.scan).filter(is_wanted).collect()
        return self._rows_by_runs(place, keys)

    @property
    def _are_keys(self) -> bool:
        return list(self.dtypes.values()) == [pl.Int64]

    def _rows_by_runs(self, place: Place, keys: Keys) -> pl.DataFrame:
        starts, own = self._runs(place)
        is_wanted = pl.Series(own).is_in(pl.Series(keys).implode()).to_numpy()
        positions = np.flatnonzero(np.repeat(is_wanted, np.diff(starts, append=place.part.rows)))
        first, last = int(positions[0]), int(positions[-1])
        numbers = pl.Series(positions + place.first_row, dtype=pl.get_index_type())
        stretch = place.rows(self.snapshot.scan).slice(first, last + 1 - first)
        return stretch.filter(pl.col(ROW).is_in(numbers.implode())).collect()

    def _keys(self, place: Place) -> Keys:
        kind, about = (
            "episodes",
            (place.part, self.columns[place.source], self.dtypes, self.parser, _hashing()),
        )
        if (cached := self.snapshot.cache.get(kind, about)) is not None:
            return np.frombuffer(cached, "<i8")
        keys = _distinct(self._runs(place)[1])
        self.snapshot.cache.put(kind, about, keys.astype("<i8").tobytes())
        return keys

    def _runs(self, place: Place) -> tuple[NDArray[np.intp], Keys]:
        """Where each run of rows with one id starts, and its key. Ids are tidied as in a count."""
        self.snapshot.check([place.part])
        named = zip(self.dtypes.items(), self.columns[place.source], strict=True)
        cells = {role: pl.selectors.by_name(name).cast(dtype) for (role, dtype), name in named}
        ids = self.snapshot.scan([place.part]).select(**cells).collect()
        starts = np.flatnonzero(ids.select(differs(ids.columns)).to_series())
        ids = self.parser.parse(ids[starts].with_row_index(ROW)).rows.select(ids.columns)
        if self._are_keys:
            return starts, ids.to_series().fill_null(0).to_numpy()
        return starts, ids.hash_rows().to_numpy().view(np.int64)


def episode_index(snapshot: Snapshot, plan: ReadPlan) -> EpisodeIndex | None:
    """None unless plain columns tell the episodes apart."""
    columns = []
    for selection in plan.selections:
        named: list[Any] = list(selection.roles.get("episode", ()))
        schema = selection.tables[0].schema
        if not (named and all(isinstance(name, str) and _is_plain(schema.get(name)) for name in named)):
            return None
        columns += [named] * len(selection.tables)
    dtypes = {role: plan.sample.schema[role] for role in key_columns(plan.columns, "episode")}
    of_other_roles: dict[str, Any] = {
        "names": {},
        "numbers": NumberStyle(),
        "orders": {},
        "numeric_parts": (),
    }
    parser = replace(plan.parser, sources=[], skip=True, **of_other_roles)
    return EpisodeIndex(snapshot, columns, dtypes, parser)


@cache
def _hashing() -> list[int]:
    """Tells this machine's hashes from those of another that shares the store."""
    probe = pl.DataFrame({"text": ["episode"], "number": [1]})
    return [*probe.hash_rows(), *probe.select("text").hash_rows()]


def _is_plain(dtype: pl.DataType | None) -> bool:
    return dtype is not None and not (dtype.is_nested() or dtype.is_decimal())


def _distinct(keys: Keys) -> Keys:
    keys = np.sort(keys)
    return keys[changes(keys)]
