"""Cuts each table down to the columns in use, under the names of their roles."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.options import LogOptions
from rlpe_offline.reading.cells import NumberStyle
from rlpe_offline.reading.expressions import Typist
from rlpe_offline.reading.picking import SOURCE, numbered, picked
from rlpe_offline.reading.roles import Roles, find_roles
from rlpe_offline.reading.selection import Selection
from rlpe_offline.reading.tables import POLARS_FAILURES, Table, unreadable
from rlpe_offline.reading.unifying import unified

_TABLES_AT_ONCE = 24  # the time of polars' streaming union grows with the square of this


def select(tables: Sequence[Table], options: LogOptions, style: NumberStyle, extra: Roles) -> list[Selection]:
    """All selections have the same columns and types."""
    selections = []
    for group in _groups(tables):
        members = [table for _, table in group]
        try:
            roles = {
                r: named for r, named in (find_roles(members[0].columns, options) | extra).items() if named
            }
            frame = pl.concat([_with_place(table, index, len(tables)) for index, table in group])
            typist = Typist(frame, members[0].schema, style, options.reading.time_format)
            frame, names = picked(typist, roles, options.shaping.where)
            selections.append(Selection(members, frame, roles, names))
        except DataError as error:
            raise DataError(f"{members[0].name}: {error}") from None
        except POLARS_FAILURES as error:
            raise blame(members, error) from error
    try:
        return unified(selections, style) if len(selections) > 1 else selections
    except POLARS_FAILURES as error:
        raise blame(tables, error) from error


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
        return item[0] // _TABLES_AT_ONCE, list(item[1].schema.items()), item[1].hints.get("foreign_numbers")

    return (list(group) for _, group in groupby(enumerate(tables), likeness))


def _with_place(table: Table, index: int, count: int) -> pl.LazyFrame:
    frame = numbered(table)
    return frame.with_columns(pl.lit(index, pl.UInt32).alias(SOURCE)) if count > 1 else frame
