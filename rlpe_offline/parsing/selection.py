"""Selects the columns in use from all of a log's tables, and gives them the same types."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import LogOptions
from rlpe_offline.parsing.columns import (
    REPEAT,
    ROW,
    SOURCE,
    PickedColumns,
    Selection,
    numbered,
    pick_columns,
    row_digest,
)
from rlpe_offline.parsing.expressions import ExpressionTyper
from rlpe_offline.parsing.labels import BOOLEANS, common_type
from rlpe_offline.parsing.numbers import NUMERIC_ROLES, NumberStyle, hinted_style, missing, proven_style
from rlpe_offline.sources.episode_rows import check_reward
from rlpe_offline.sources.roles import Roles, column_named, find_roles, folded
from rlpe_offline.sources.tables import (
    FAULT,
    POLARS_FAILURES,
    RESERVED,
    START,
    Blocks,
    Table,
    Types,
    unreadable,
)

SAMPLE_ROWS = 10_000
_TABLES_AT_ONCE = 24  # the time of polars' streaming union grows with the square of this


def select(tables: Sequence[Table], options: LogOptions, style: NumberStyle, extra: Roles) -> list[Selection]:
    """Selects the cells of each role, and of the `extra` ones. All selections have one schema."""
    frames = [_with_source(numbered(table), index, len(tables)) for index, table in enumerate(tables)]

    def select_from(members: Sequence[Table], frame: pl.LazyFrame) -> tuple[Selection, bool]:
        with blaming(members):
            try:
                return _select_from(members, frame, options, style, extra)
            except DataError as error:
                raise DataError(f"{members[0].name}: {error}") from None

    groups = [select_from(tables[group], pl.concat(frames[group])) for group in _groups(tables)]
    selections = [selection for selection, _ in groups]
    if len(selections) == 1:
        return selections
    for other in selections[1:]:
        _check_alike(selections[0], other)
    selections = [replace(selection, blocks=()) for selection in selections]
    with blaming(tables):
        if any(is_windowed for _, is_windowed in groups):  # a window must see the rows of every file
            return [select_from(tables, _stack(frames))[0]]
        return _unify_types(_unify_numbers(selections, style.decimal))


def blame(tables: Sequence[Table], error: BaseException) -> DataError:
    """Makes the error for a failed scan, naming the table that it stumbled on."""
    for table in tables if len(tables) > 1 else ():
        try:
            table.frame.select(pl.all().null_count()).collect()
        except POLARS_FAILURES as own_error:
            return unreadable(table.name, own_error)
    return unreadable(tables[0].name, error)


@contextmanager
def blaming(tables: Sequence[Table]) -> Iterator[None]:
    """Turns a failure of polars into an error that names the table."""
    try:
        yield
    except POLARS_FAILURES as error:
        raise blame(tables, error) from error


def _groups(tables: Sequence[Table]) -> Iterator[slice]:
    """Finds the runs of tables that can be read as one."""

    def likeness(index: int) -> object:
        table = tables[index]
        hints = [table.hints.get(name) for name in ("foreign_numbers", "episode_columns", "folder_columns")]
        return index // _TABLES_AT_ONCE, list(table.schema.items()), hints

    for _, run in groupby(range(len(tables)), likeness):
        indices = list(run)
        yield slice(indices[0], indices[-1] + 1)


def _select_from(
    tables: Sequence[Table], frame: pl.LazyFrame, options: LogOptions, style: NumberStyle, extra: Roles
) -> tuple[Selection, bool]:
    """Returns the selection, and whether a row's cells depend on other rows."""
    where = options.shaping.where
    schema = pl.Schema(item for item in frame.collect_schema().items() if item[0] not in (ROW, SOURCE))
    found = (
        find_roles([name for name in schema if name not in RESERVED], options, tables[0].folder_columns)
        | extra
    )
    roles = {role: columns for role, columns in found.items() if columns}
    if drops_repeats := options.reading.duplicates == "drop":
        by_file = [SOURCE] * (options.columns.episode_scope == "file" and SOURCE in frame.collect_schema())
        named = {name for columns in roles.values() for name in columns if isinstance(name, str)}
        digest = row_digest(list(schema), [name for name in tables[0].folder_columns if name not in named])
        frame = frame.with_columns((~pl.struct(digest, *by_file).is_first_distinct()).alias(REPEAT))
    typer = ExpressionTyper(frame, schema, style, options.reading.time_format)
    check_reward(list(schema), tables[0].hints.get("repeated_columns", ()), options)
    own = [name for name in tables[0].hints.get("episode_columns", ()) if name in schema]
    picked = pick_columns(typer, roles, where, own)
    is_windowed = drops_repeats or any(computed.is_windowed for computed in picked.expressions)
    may_run_code = any(
        isinstance(column, pl.Expr) for named in (*roles.values(), [where]) for column in named
    )
    fingerprint = None
    if not (is_windowed or may_run_code):
        typed = [value for each in picked.expressions for value in (each.value, *each.inputs.values())]
        marks = style.decimal, style.foreign
        fingerprint = _digest(roles, picked.names, schema, own, marks, [v.meta.serialize() for v in typed])
    cells, blocks = picked.of(frame), []
    offered = [table.own_blocks for table in tables]
    if fingerprint and not own and all(offered):  # no row's cells depend on another row
        for index, whole in enumerate(filter(None, offered)):
            scan = partial(_pick_from_block, whole, picked, index, len(tables))
            blocks.append(Blocks(cells, whole.cuts, scan))
    return Selection(tables, cells, roles, picked.names, fingerprint, blocks), is_windowed


def _pick_from_block(
    blocks: Blocks, picked: PickedColumns, index: int, tables: int, start: int, stop: int, types: Types
) -> pl.LazyFrame:
    own = {picked.names[cell]: dtype for cell, dtype in types.items()} if picked.is_plain else {}
    rows = blocks.scan(start, stop, own).with_row_index(ROW, offset=1 + start)
    return picked.of(_with_source(rows, index, tables))


def _with_source(rows: pl.LazyFrame, index: int, tables: int) -> pl.LazyFrame:
    return rows.with_columns(pl.lit(index, pl.UInt32).alias(SOURCE)) if tables > 1 else rows


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _check_alike(first: Selection, other: Selection) -> None:
    """Refuses tables that lack a role of the others, or are ordered by another column."""
    if odd := sorted((first.names.keys() ^ other.names.keys()) - {START}):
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


def _stack(frames: list[pl.LazyFrame]) -> pl.LazyFrame:
    """Joins unlike tables end to end, under the first one's names."""
    names = frames[0].collect_schema().names()
    frames = [
        frame.rename(
            {column_named(name, frame.collect_schema().names()) or name: name for name in names}, strict=False
        )
        for frame in frames
    ]
    if odd := set(names).difference(set.intersection(*(set(f.collect_schema()) for f in frames)), RESERVED):
        frames = [frame.drop(odd, strict=False) for frame in frames]  # so that to use one is an error
    return pl.concat(_with_common_types(frames))


def _unify_numbers(selections: list[Selection], decimal: str | None) -> list[Selection]:
    """Reads the numbers of each selection now, if the files are of programs that write them differently."""
    schemas = [selection.frame.collect_schema() for selection in selections]
    styles = [hinted_style(selection.tables, decimal) for selection in selections]
    texts = [[role for role in NUMERIC_ROLES if schema.get(role) == pl.String] for schema in schemas]
    if len({(*text, style.foreign) for text, style in zip(texts, styles, strict=True)}) == 1:
        return selections
    unified, currency = [], None
    for selection, text, hinted in zip(selections, texts, styles, strict=True):
        sample = selection.frame.select(text).head(SAMPLE_ROWS).collect()
        style = proven_style(replace(hinted, currency=currency), selection.tables, selection.frame, sample)
        unified.append(_read_numbers(selection, text, style) if text else selection)
        currency = style.currency
    return unified


def _read_numbers(selection: Selection, roles: Sequence[str], style: NumberStyle) -> Selection:
    faults = [pl.col(FAULT)] if FAULT in selection.frame.collect_schema() else []
    for role in roles:
        unread = pl.when(style.number(pl.col(role)).is_null()).then(role)
        holds = pl.lit(f"column {selection.names[role]!r}: '")
        cause = pl.lit("' is not a number, is in another currency, or needs --decimal")
        faults.append(pl.when(~missing(unread)).then(pl.concat_str(holds, unread, cause)))
    numbers = (style.number(pl.col(role)).alias(role) for role in roles)
    facts = selection.fingerprint, style.foreign, style.currency, sorted(style.proven)
    return replace(
        selection,
        frame=selection.frame.with_columns(*numbers, pl.coalesce(faults).alias(FAULT)),
        fingerprint=selection.fingerprint and _digest(*facts),
    )


def _unify_types(selections: list[Selection]) -> list[Selection]:
    frames = _with_common_types([selection.frame for selection in selections])
    return [replace(selection, frame=frame) for selection, frame in zip(selections, frames, strict=True)]


def _with_common_types(frames: list[pl.LazyFrame]) -> list[pl.LazyFrame]:
    """Gives each frame the columns of all, in one order and with one type each."""
    schemas = [frame.collect_schema() for frame in frames]
    columns = dict.fromkeys(column for schema in schemas for column in schema)
    dtypes = {column: {schema[column] for schema in schemas if column in schema} for column in columns}
    return [
        frame.select(_cast(column, schema.get(column), dtypes[column]) for column in columns)
        for frame, schema in zip(frames, schemas, strict=True)
    ]


def _cast(column: str, own: Any, dtypes: set[Any]) -> pl.Expr:
    """Casts a column of the type `own` to the type that can hold all of `dtypes`."""
    cell, dtype = pl.selectors.by_name(column).as_expr(), common_type(dtypes)
    if own is None:
        return pl.lit(None, dtype).alias(column)
    if len(dtypes) == 1 or dtype.is_integer():
        return cell.cast(dtype)
    is_amount = column in NUMERIC_ROLES or column.startswith("order:")
    if is_amount and all(other.is_numeric() or other == pl.Boolean for other in dtypes):
        return cell.cast(pl.Float64)
    if own.is_float():  # as text, since a float holds neither every id nor another float's 0.1
        return pl.coalesce(
            pl.when(cell == cell.floor()).then(cell.cast(pl.Int64, strict=False)).cast(pl.String),
            cell.fill_nan(None).cast(pl.String),
        )
    if isinstance(own, pl.Datetime):
        return cell.dt.to_string("%F %T%.f%:z" if own.time_zone else "%F %T%.f")
    return cell.cast(pl.String).replace(BOOLEANS) if pl.Boolean in dtypes else cell.cast(pl.String)
