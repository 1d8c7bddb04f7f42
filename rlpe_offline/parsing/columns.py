"""Tables cut down to the columns in use, under the names of their roles."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import Column, flag_name
from rlpe_offline.parsing.expressions import Computed, ExpressionTyper
from rlpe_offline.parsing.labels import joined
from rlpe_offline.sources.roles import Roles, column_named
from rlpe_offline.sources.tables import FAULT, LINE, START, Table


@dataclass(frozen=True)
class Selection:
    """Neighbouring tables of one schema, as one frame."""

    tables: Sequence[Table]
    frame: pl.LazyFrame
    roles: Roles
    names: dict[str, str]  # what the user calls each selected column


def key_columns(columns: Sequence[str], role: str) -> list[str]:
    return [column for column in columns if column.startswith(f"{role}:")]


MOST_PARTS = 4096
SOURCE, ROW, KEEP = "__source__", "__row__", "__keep__"
_KEYS = ("state", "next_state", "episode", "order", "wide")  # roles with several columns: `state:0` …
_JOINED = ("action", "segment")  # roles whose parts make one label


@dataclass(frozen=True)
class _Cell:
    name: str  # as the user knows it
    value: pl.Expr
    dtype: Any


def numbered(table: Table) -> pl.LazyFrame:
    """With each row's number in its source. A table that is only some of a source's rows brings its own."""
    return table.frame if ROW in table.schema else table.frame.with_row_index(ROW, offset=1)


def picked(
    typist: ExpressionTyper, roles: Roles, where: Column | None
) -> tuple[pl.LazyFrame, dict[str, str]]:
    """The cells under the names of their roles, and what the user calls each."""
    picker = _Picker(typist, typist.frame, [pl.col(FAULT)] if FAULT in typist.schema else [])
    about_rows = {} if where is None else {KEEP: picker.keep(where)}
    cells = {key: cell for role, columns in roles.items() for key, cell in picker.cells(role, columns)}
    about_rows |= {FAULT: pl.coalesce(picker.faults)} if picker.faults else {}
    frame = picker.frame.select(
        pl.selectors.by_name(ROW, SOURCE, LINE, START, require_all=False),
        **{key: cell.value for key, cell in cells.items()},
        **about_rows,
    )
    return frame, {key: cell.name for key, cell in cells.items()}


@dataclass
class _Picker:
    typist: ExpressionTyper
    frame: pl.LazyFrame  # gains a column for each expression
    faults: list[pl.Expr]
    computed: list[str] = field(default_factory=list)

    def keep(self, where: Column) -> pl.Expr:
        """A row that cannot be judged is kept, so that its fault is seen."""
        condition = self._cell("where", where)
        if condition.dtype.is_integer() and column_named(where, list(self.typist.schema)):
            cause = pl.lit(f"--where {where} needs a condition, or a column of 0 and 1")
            self.faults.append(pl.when(~condition.value.is_in([0, 1])).then(cause))
            condition = _Cell(condition.name, condition.value == 1, pl.Boolean)
        if condition.dtype != pl.Boolean:
            raise DataError(f"--where needs a condition, such as \"country = 'DE'\", not {str(where)!r}.")
        return pl.any_horizontal(condition.value.fill_null(False), *(f.is_not_null() for f in self.faults))

    def cells(self, role: str, columns: tuple[Column, ...]) -> list[tuple[str, _Cell]]:
        whole = [_usable(role, self._cell(role, column)) for column in columns]
        if role == "order" and all(isinstance(cell.dtype, pl.Enum) for cell in whole):  # they have an order
            return [(f"order:{index}", cell) for index, cell in enumerate(whole)]
        if role == "path":
            return [(role, _as_path(whole[0]))]
        parts = []
        for cell in whole:
            values, stem = self._split(cell.value, cell.dtype), cell.name if len(whole) > 1 else "state"
            names = [cell.name] if len(values) == 1 else [f"{stem}_{index}" for index in range(len(values))]
            parts += [_Cell(name, value, None) for name, value in zip(names, values, strict=True)]
        if len(parts) > MOST_PARTS and role != "wide":
            raise DataError(f"The {role} has over {MOST_PARTS:,} parts. Pick some with {flag_name(role)}.")
        if role in _KEYS:
            return [(f"{role}:{index}", part) for index, part in enumerate(parts)]
        if len(parts) == 1:
            return [(role, parts[0])]
        if role not in _JOINED:
            raise DataError(f"{flag_name(role)} needs one value a row, and {whole[0].name!r} holds several.")
        return [(role, _Cell(whole[0].name, joined([part.value for part in parts]), pl.String))]

    def _cell(self, role: str, column: Column) -> _Cell:
        schema = self.typist.schema
        if (name := column_named(_bare(column), list(schema))) and role != "where":
            return _Cell(name, pl.selectors.by_name(name).as_expr(), schema[name])
        held = self._add(self.typist.computed(column, flag_name(role)))
        name = column if isinstance(column, str) else column.meta.output_name(raise_if_undetermined=False)
        return _Cell(name or role, pl.col(held), self.frame.collect_schema()[held])

    def _add(self, computed: Computed) -> str:
        """Adds the value as a column, and puts back the cells that were typed for it."""
        self.computed.append(held := f"__computed_{len(self.computed)}__")
        self.faults += computed.faults
        own = [root for root in computed.inputs if root in self.typist.schema]
        self.frame = (
            self.frame.with_columns(**{f"__was_{root}": pl.col(root) for root in own}, **computed.inputs)
            .with_columns(computed.value.alias(held))
            .with_columns(**{root: pl.col(f"__was_{root}") for root in own})
        )
        return held

    def _split(self, value: pl.Expr, dtype: Any) -> list[pl.Expr]:
        if not dtype.is_nested():
            return [_plain(value, dtype)]
        parts: list[pl.Expr] = []
        for item, inner in self._items(value, dtype):
            parts += self._split(item, inner)
            if len(parts) > MOST_PARTS:
                break
        return parts

    def _items(self, value: pl.Expr, dtype: Any) -> Iterator[tuple[pl.Expr, Any]]:
        if isinstance(dtype, pl.Struct):
            return ((value.struct[index], item.dtype) for index, item in enumerate(dtype.fields))
        if isinstance(dtype, pl.Array):
            return ((value.arr.get(index), dtype.inner) for index in range(dtype.size))
        length = value.list.len()
        lengths = self.frame.select(length).filter(pl.first() > 0).head(1).collect().to_series()
        size = lengths[0] if len(lengths) else 1
        cause = f"a list does not have {size} items as the first did (for a list of states, pass --path)"
        self.faults.append(pl.when(~length.is_in([0, size])).then(pl.lit(cause)))
        return ((value.list.get(index, null_on_oob=True), dtype.inner) for index in range(size))


def _bare(column: Column) -> Column:
    """An expression that only names a column is that name, whose cells need no typing."""
    if isinstance(column, str):
        return column[1:-1] if re.fullmatch(r'"[^"]+"', column) else column
    return column.meta.output_name() if column.meta.is_column() else column


def _usable(role: str, cell: _Cell) -> _Cell:
    dtype, is_label = cell.dtype, role in (*_KEYS, *_JOINED, "path")
    unfit = (
        dtype == pl.Object,
        getattr(dtype, "fields", None) == [],
        dtype.is_temporal() and not is_label,
        role == "path" and dtype.is_nested() and (dtype == pl.Struct or dtype.inner.is_nested()),
    )
    if any(unfit):
        raise DataError(f"{flag_name(role)} cannot use {cell.name!r}, of type {dtype}. Give an expression.")
    if dtype == pl.Duration and role != "order":  # which polars does not cast to text
        return _Cell(cell.name, cell.value.dt.to_string("polars"), pl.String())
    return cell


def _as_path(cell: _Cell) -> _Cell:
    if isinstance(cell.dtype, pl.Array):
        return _Cell(cell.name, cell.value.arr.to_list(), None)
    return _Cell(cell.name, _plain(cell.value, cell.dtype), None)


def _plain(value: pl.Expr, dtype: Any) -> pl.Expr:
    if isinstance(dtype, pl.Categorical | pl.Enum | pl.Binary | pl.Null):
        return value.cast(pl.String)
    if dtype == pl.Decimal:
        return value.cast(pl.Float64 if dtype.scale else pl.Int128)
    return value
