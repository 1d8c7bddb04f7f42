"""Some of a store's rows, read exactly as they are when all of them are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from rlpe_offline.parsing.columns import ROW
from rlpe_offline.parsing.numbers import NumberStyle
from rlpe_offline.parsing.plan import SAMPLE_ROWS, ReadPlan
from rlpe_offline.parsing.selection import select
from rlpe_offline.sources.tables import Table
from rlpe_offline.store.manifest import Part, StoredSource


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


def narrowed(rows: ReadPlan, pieces: Mapping[Place, pl.LazyFrame]) -> ReadPlan:
    """Every table stays, if only as an empty one, so that sources keep their numbers."""
    by_source: dict[int, list[pl.LazyFrame]] = {}
    for place in sorted(pieces, key=lambda place: (place.source, place.first_row)):
        by_source.setdefault(place.source, []).append(pieces[place])
    tables = [_with_rows(table, by_source.get(source)) for source, table in enumerate(rows.tables)]
    roles = rows.selections[0].roles
    selections = select(tables, rows.options, unproven(rows), {"propensity": roles.get("propensity", ())})
    sample = pl.concat(selection.frame for selection in selections).head(SAMPLE_ROWS).collect()
    return replace(rows, selections=selections, sample=sample)


def unproven(rows: ReadPlan) -> NumberStyle:
    """The style that columns are selected with, before the first rows have had their say."""
    return replace(rows.parser.numbers, proven=frozenset())


def _with_rows(table: Table, frames: list[pl.LazyFrame] | None) -> Table:
    schema = pl.Schema({ROW: pl.get_index_type(), **table.schema})
    return replace(table, frame=pl.concat(frames) if frames else pl.LazyFrame(schema=schema), schema=schema)
