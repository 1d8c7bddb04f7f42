"""Cuts each table down to the columns in use, under the names of their roles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import polars as pl
from polars.datatypes import DataType

from rlpe_offline.errors import DataError
from rlpe_offline.options import LogOptions
from rlpe_offline.reading.cells import NumberStyle
from rlpe_offline.reading.expressions import Typist
from rlpe_offline.reading.picking import ROW, SOURCE, picked
from rlpe_offline.reading.roles import Roles, find_roles
from rlpe_offline.reading.tables import POLARS_FAILURES, Table, unreadable

__all__ = ["ROW", "SOURCE", "Selection", "blame", "common_type", "key_columns", "select"]

_TABLES_AT_ONCE = 256


@dataclass(frozen=True)
class Selection:
    """Neighbouring tables of one schema, as one frame."""

    tables: Sequence[Table]
    frame: pl.LazyFrame
    roles: Roles
    names: dict[str, str]  # what the user calls each selected column


def key_columns(columns: Sequence[str], role: str) -> list[str]:
    return [column for column in columns if column.startswith(f"{role}:")]


def select(tables: Sequence[Table], options: LogOptions, style: NumberStyle, extra: Roles) -> list[Selection]:
    """All selections have the same columns and types."""
    selections = []
    for group in _groups(tables):
        members = [table for _, table in group]
        try:
            roles = {
                r: named for r, named in (find_roles(members[0].columns, options) | extra).items() if named
            }
            frame = pl.concat([_numbered(table, index, len(tables)) for index, table in group])
            typist = Typist(frame, members[0].schema, style, options.reading.time_format)
            frame, names = picked(typist, roles, options.shaping.where)
            selections.append(Selection(members, frame, roles, names))
        except DataError as error:
            raise DataError(f"{members[0].name}: {error}") from None
        except POLARS_FAILURES as error:
            raise blame(members, error) from error
    return _unified(selections) if len(selections) > 1 else selections


def blame(tables: Sequence[Table], error: BaseException) -> DataError:
    """Names the table that a failed scan stumbled on."""
    for table in tables if len(tables) > 1 else ():
        try:
            table.frame.select(pl.all().null_count()).collect()
        except POLARS_FAILURES as own_error:
            return unreadable(table.name, own_error)
    return unreadable(tables[0].name, error)


def _groups(tables: Sequence[Table]) -> Iterator[list[tuple[int, Table]]]:
    def likeness(item: tuple[int, Table]) -> object:
        return item[0] // _TABLES_AT_ONCE, list(item[1].schema.items())

    return (list(group) for _, group in groupby(enumerate(tables), likeness))


def _numbered(table: Table, index: int, count: int) -> pl.LazyFrame:
    frame = table.frame if ROW in table.schema else table.frame.with_row_index(ROW, offset=1)
    return frame.with_columns(pl.lit(index, pl.UInt32).alias(SOURCE)) if count > 1 else frame


def common_type(dtypes: set[DataType]) -> DataType:
    """One type for labels or cells that come in several: a number if all are, else text."""
    if len(dtypes) == 1:
        return next(iter(dtypes))
    if all(dtype.is_integer() for dtype in dtypes):
        return pl.Int128() if dtypes & {pl.UInt64(), pl.Int128()} else pl.Int64()
    if all(dtype.is_numeric() for dtype in dtypes):
        return pl.Float64()
    return pl.String()


def _unified(selections: list[Selection]) -> list[Selection]:
    first = selections[0]
    for other in selections[1:]:
        if odd := sorted(first.names.keys() ^ other.names.keys()):
            has, lacks = (first, other) if odd[0] in first.names else (other, first)
            raise DataError(
                f"{has.tables[0].name} has {has.names[odd[0]]!r} as its {odd[0].partition(':')[0]}, and "
                f"{lacks.tables[0].name} has nothing for it. Give files with the same columns."
            )
    schemas = [selection.frame.collect_schema() for selection in selections]
    columns = dict.fromkeys(column for schema in schemas for column in schema)
    types = {column: common_type({s[column] for s in schemas if column in s}) for column in columns}
    result = []
    for selection, schema in zip(selections, schemas, strict=True):
        cells = ((pl.col(c) if c in schema else pl.lit(None)).cast(types[c]).alias(c) for c in columns)
        result.append(
            Selection(selection.tables, selection.frame.select(cells), selection.roles, selection.names)
        )
    return result
