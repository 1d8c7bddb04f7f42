"""Cuts each table down to the columns in use, under the names of their roles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import polars as pl
from polars.datatypes import DataType

from rlpe_offline.errors import DataError
from rlpe_offline.options import Column, LogOptions, flag_name
from rlpe_offline.reading.cells import NumberStyle
from rlpe_offline.reading.expressions import Typist
from rlpe_offline.reading.labels import joined
from rlpe_offline.reading.roles import Roles, column_named, find_roles
from rlpe_offline.reading.tables import FAULT, LINE, POLARS_FAILURES, START, Table, unreadable

MOST_PARTS = 4096
SOURCE, ROW, KEEP = "__source__", "__row__", "__keep__"
_KEYS = ("state", "next_state", "episode", "order", "wide")  # roles with several columns: `state:0` …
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
            selections.append(Selection(members, *_selected(typist, roles, options.shaping.where)))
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


def _selected(
    typist: Typist, roles: Roles, where: Column | None
) -> tuple[pl.LazyFrame, Roles, dict[str, str]]:
    frame, schema = typist.frame, typist.schema
    picked: dict[str, list[tuple[str, pl.Expr, DataType]]] = {}
    faults = {"always": [pl.col(FAULT)] if FAULT in schema else [], "if kept": []}
    for role, columns in (roles | ({"where": (where,)} if where is not None else {})).items():
        for position, column in enumerate(columns):
            if name := column_named(column, list(schema)):
                if role != "where" or schema[name] == pl.Boolean:
                    cell = pl.nth(list(schema).index(name) + (ROW not in schema))
                    picked.setdefault(role, []).append((name, cell, schema[name]))
                    continue
            computed = typist.computed(column, flag_name(role))
            held = f"__{role}_{position}__"
            frame = _with_computed(frame, held, computed.inputs, computed.value)
            faults["always" if role == "where" else "if kept"] += computed.faults
            label = (
                column if isinstance(column, str) else column.meta.output_name(raise_if_undetermined=False)
            )
            picked.setdefault(role, []).append((label or role, pl.col(held), frame.collect_schema()[held]))
    cells, names = {}, {}
    for role, found in picked.items():
        for key, (name, cell) in _cells(role, found, frame, faults["if kept"]).items():
            cells[key], names[key] = cell, name
    if "where" in cells:
        if picked["where"][0][2] != pl.Boolean:
            raise DataError(f"--where needs a condition, such as \"country = 'DE'\", not {str(where)!r}.")
        cells[KEEP] = cells.pop("where").fill_null(False)
        if faults["always"]:
            cells[KEEP] |= pl.coalesce(faults["always"]).is_not_null()
    if any(faults.values()):
        cells[FAULT] = pl.coalesce(*faults["always"], *faults["if kept"])
    return (
        frame.select(pl.selectors.by_name(ROW, SOURCE, LINE, START, require_all=False), **cells),
        roles,
        names,
    )


def _with_computed(
    frame: pl.LazyFrame, name: str, inputs: dict[str, pl.Expr], value: pl.Expr
) -> pl.LazyFrame:
    """Adds the value, and puts back the cells that were typed for it."""
    present = frame.collect_schema()
    kept = {f"__kept_{root}": pl.col(root) for root in inputs if root in present}
    restored = {root: pl.col(f"__kept_{root}") for root in inputs if root in present}
    frame = frame.with_columns(**kept, **inputs).with_columns(value.alias(name)).with_columns(**restored)
    return frame.drop(*kept, *(root for root in inputs if root not in present))


def _cells(
    role: str, found: list[tuple[str, pl.Expr, DataType]], frame: pl.LazyFrame, faults: list[pl.Expr]
) -> dict[str, tuple[str, pl.Expr]]:
    """The columns of one role. A vector is split into its parts."""
    if role == "path":
        name, cell, dtype = found[0]
        return {role: (name, cell.arr.to_list() if isinstance(dtype, pl.Array) else _plain(cell, dtype))}
    parts = []
    for name, cell, dtype in found:
        split = _split(cell, dtype, frame, faults)
        stem = name if len(found) > 1 else "state"
        parts += [(name if len(split) == 1 else f"{stem}_{i}", part) for i, part in enumerate(split)]
    if len(parts) > MOST_PARTS and role != "wide":
        raise DataError(f"The {role} has over {MOST_PARTS:,} parts. Pick some with {flag_name(role)}.")
    if role in _KEYS:
        return {f"{role}:{index}": part for index, part in enumerate(parts)}
    if len(parts) > 1 and role not in ("action", "segment"):
        raise DataError(f"{flag_name(role)} needs one value a row, and {found[0][0]!r} holds several.")
    return {role: (found[0][0], joined([cell for _, cell in parts]) if len(parts) > 1 else parts[0][1])}


def _split(cell: pl.Expr, dtype: DataType, frame: pl.LazyFrame, faults: list[pl.Expr]) -> list[pl.Expr]:
    items: Iterator[tuple[pl.Expr, object]]
    if isinstance(dtype, pl.Struct):
        items = ((cell.struct[index], field.dtype) for index, field in enumerate(dtype.fields))
    elif isinstance(dtype, pl.Array):
        items = ((cell.arr.get(index), dtype.inner) for index in range(dtype.size))
    elif isinstance(dtype, pl.List):
        length = cell.list.len()
        lengths = frame.select(length).filter(pl.first() > 0).head(1).collect().to_series()
        size = lengths[0] if len(lengths) else 1
        faults.append(pl.when(~length.is_in([0, size])).then(pl.lit(f"a list does not have {size} items")))
        items = ((cell.list.get(index, null_on_oob=True), dtype.inner) for index in range(size))
    else:
        return [_plain(cell, dtype)]
    parts: list[pl.Expr] = []
    for item, inner in items:
        parts += _split(item, inner, frame, faults)  # type: ignore[arg-type]
        if len(parts) > MOST_PARTS:
            break
    return parts


def _plain(cell: pl.Expr, dtype: DataType) -> pl.Expr:
    if dtype in (pl.Categorical, pl.Enum, pl.Binary, pl.Null):
        return cell.cast(pl.String)
    if dtype == pl.Decimal:
        return cell.cast(pl.Float64) if dtype.scale else cell.cast(pl.Int128)  # type: ignore[attr-defined]
    return cell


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
