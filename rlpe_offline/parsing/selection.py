"""Cuts each table down to the columns in use, under the names of their roles."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import LogOptions
from rlpe_offline.parsing.columns import SOURCE, Selection, numbered, picked
from rlpe_offline.parsing.expressions import ExpressionTyper
from rlpe_offline.parsing.labels import BOOLEANS, common_type
from rlpe_offline.parsing.numbers import NUMERIC_ROLES, NumberStyle, hinted_style, missing, proven_style
from rlpe_offline.sources.roles import Roles, find_roles, folded
from rlpe_offline.sources.tables import FAULT, POLARS_FAILURES, Table, unreadable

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
            typist = ExpressionTyper(frame, members[0].schema, style, options.reading.time_format)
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


def unified(selections: list[Selection], style: NumberStyle) -> list[Selection]:
    for other in selections[1:]:
        _check_alike(selections[0], other)
    schemas = [selection.frame.collect_schema() for selection in selections]
    foreign = [hinted_style(selection.tables, None).foreign for selection in selections]
    numeric = [role for role in NUMERIC_ROLES if role in schemas[0]]
    if any(
        len({(s[role] == pl.String, f) for s, f in zip(schemas, foreign, strict=True)}) > 1
        for role in numeric
    ):
        selections = [_with_own_numbers(selection, numeric, style.decimal) for selection in selections]
        schemas = [selection.frame.collect_schema() for selection in selections]
    columns = dict.fromkeys(column for schema in schemas for column in schema)
    dtypes = {column: {schema[column] for schema in schemas if column in schema} for column in columns}
    return [
        replace(selection, frame=selection.frame.select(_cast(c, schema.get(c), dtypes[c]) for c in columns))
        for selection, schema in zip(selections, schemas, strict=True)
    ]


def _check_alike(first: Selection, other: Selection) -> None:
    if odd := sorted(first.names.keys() ^ other.names.keys()):
        has, lacks = (first, other) if odd[0] in first.names else (other, first)
        raise DataError(
            f"{has.tables[0].name} has {has.names[odd[0]]!r} as its {odd[0].partition(':')[0]}, and "
            f"{lacks.tables[0].name} has nothing for it. Give files with the same columns."
        )
    ours, theirs = (selection.names.get("order:0", "") for selection in (first, other))
    if folded(ours) != folded(theirs):
        raise DataError(
            f"{first.tables[0].name} is ordered by {ours!r}, and {other.tables[0].name} by {theirs!r}. "
            "Name a column that both have with --order."
        )


def _with_own_numbers(selection: Selection, roles: Sequence[str], decimal: str | None) -> Selection:
    """Files of unlike programs need not share a decimal mark."""
    frame, schema = selection.frame, selection.frame.collect_schema()
    text = [role for role in roles if schema[role] == pl.String]
    if not text:
        return selection
    sample = frame.select(text).head(10_000).collect()
    style = proven_style(hinted_style(selection.tables, decimal), selection.tables, frame, sample)
    faults = [pl.col(FAULT)] if FAULT in schema else []
    for role in text:
        unread = pl.when(style.number(pl.col(role)).is_null()).then(role)
        cause = pl.lit("' is not a number, or needs --decimal")
        faults.append(
            pl.when(~missing(unread)).then(
                pl.concat_str(pl.lit(f"column {selection.names[role]!r}: '"), unread, cause)
            )
        )
    numbers = (style.number(pl.col(role)).alias(role) for role in text)
    return replace(selection, frame=frame.with_columns(*numbers, pl.coalesce(faults).alias(FAULT)))


def _cast(column: str, own: Any, dtypes: set[Any]) -> pl.Expr:
    cell, dtype = pl.col(column), common_type(dtypes)
    if own is None:
        return pl.lit(None, dtype).alias(column)
    if len(dtypes) == 1 or dtype.is_integer():
        return cell.cast(dtype)
    if column in NUMERIC_ROLES or (column.startswith("order:") and dtype.is_numeric()):
        return cell.cast(pl.Float64)
    if own.is_float():  # as text, since a float holds neither every id nor another float's 0.1
        return pl.coalesce(
            pl.when(cell == cell.floor()).then(cell.cast(pl.Int64, strict=False)).cast(pl.String),
            cell.fill_nan(None).cast(pl.String),
        )
    if isinstance(own, pl.Datetime):
        return cell.dt.to_string("%F %T%.f%:z" if own.time_zone else "%F %T%.f")
    return cell.cast(pl.String).replace(BOOLEANS) if pl.Boolean in dtypes else cell.cast(pl.String)
