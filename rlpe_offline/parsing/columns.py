"""Picks a table's cells under the names of their roles: `reward`, `state:0`, `state:1` and so on."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import Column
from rlpe_offline.parsing.expressions import Computed, ExpressionTyper
from rlpe_offline.parsing.labels import joined
from rlpe_offline.parsing.sql import split_alias
from rlpe_offline.sources.roles import Roles, column_named, has_final_rows, role_flag, start_column
from rlpe_offline.sources.tables import FAULT, LINE, RESERVED, START, Blocks, Table

SOURCE = "__source__"  # the table's position among the log's tables, if there are several
ROW = "__row__"  # the row's number in its table, from 1
KEEP = "__keep__"  # false on a row that --where leaves out
REPEAT = "__repeat__"  # under --duplicates drop, true on a row that repeats an earlier one
BEGINS = "__begins__"  # without ids, true on a row that begins an episode
FINAL = "__final__"  # true on a row that only shows where its episode's last step arrived

MOST_PARTS = 4096
_KEYS = ("state", "next_state", "episode", "order", "wide")  # roles with a column for each part
_JOINED = ("action", "segment", "group")  # roles whose parts make one label


@dataclass(frozen=True)
class Selection:
    """Neighbouring tables of one schema, as one frame of the cells in use."""

    tables: Sequence[Table]
    frame: pl.LazyFrame
    roles: Roles
    names: dict[str, str]  # what the user calls each selected column
    fingerprint: str | None
    """A digest of the roles, the typing of the expressions and the decimal style: with the same options and
    fingerprint, a row gives the same cells. None if other rows have a say, or any code may run."""
    blocks: Sequence[Blocks] = ()  # the same cells, table by table, if all can be read so


@dataclass(frozen=True)
class PickedColumns:
    """How the cells in use are made from a table's own."""

    stages: Sequence[Sequence[pl.Expr]]  # each adds or replaces columns
    cells: Sequence[pl.Expr]
    names: dict[str, str]  # what the user calls each column
    expressions: tuple[Computed, ...]
    is_plain: bool  # each cell is the column of that name as it stands, and no column serves twice

    def of(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return reduce(pl.LazyFrame.with_columns, self.stages, rows).select(self.cells)


def key_columns(columns: Sequence[str], role: str) -> list[str]:
    """Lists the columns that hold the parts of a role, such as `state:0` and `state:1`."""
    return [column for column in columns if column.startswith(f"{role}:")]


def numbered(table: Table) -> pl.LazyFrame:
    """Adds each row's number in its source. A table that is only some of a source's rows brings its own."""
    return table.frame if ROW in table.schema else table.frame.with_row_index(ROW, offset=1)


def row_digest(columns: Sequence[str], folder_columns: Sequence[str]) -> pl.Expr:
    """Hashes a row's own cells: not its place, its folder's name, or the row number that pandas and R add."""
    about_place = {ROW, SOURCE, *RESERVED, *folder_columns, "", "Unnamed: 0", "__index_level_0__"}
    own = pl.selectors.by_name([name for name in columns if name not in about_place])
    return pl.struct(own - pl.selectors.object()).hash()


def pick_columns(
    typer: ExpressionTyper, roles: Roles, where: Column | None, episode_columns: Sequence[str] = ()
) -> PickedColumns:
    """Selects the cells of each role, and what is known about each row.

    `episode_columns` hold what belongs to a whole episode, written on its last row.
    """
    picker = _Picker(typer, typer.frame, [pl.col(FAULT)] if FAULT in typer.schema else [])
    if where is not None:
        picker.mark_kept_rows(where)
    if REPEAT in picker.frame.collect_schema():
        is_kept = pl.lit(True) if where is None else pl.col(KEEP)
        picker.add_stage({KEEP: is_kept & ~pl.col(REPEAT)})
    if where is not None and episode_columns and "episode" in roles:
        picker.move_to_last_kept_row(episode_columns, roles["episode"])
    cells = {key: cell for role, columns in roles.items() for key, cell in picker.cells(role, columns)}
    about_rows = {FAULT: pl.coalesce(picker.faults)} if picker.faults else {}
    if has_final_rows(roles):
        about_rows[FINAL] = pl.lit(True)  # the parser narrows it down, once it has read the flags
    if first := start_column(roles, list(typer.schema)):
        if where is None and START not in typer.schema:
            cells[START] = _Cell(first, pl.col(first), None)
        if "episode" not in roles:
            cells[BEGINS] = _Cell(first, pl.col(first), None)
    places = pl.selectors.by_name(ROW, SOURCE, LINE, START, KEEP, REPEAT, require_all=False)
    values = _named({key: cell.value for key, cell in cells.items()} | about_rows)
    names = {key: cell.name for key, cell in cells.items()}
    distinct = {cell.name for cell in cells.values() if cell.is_column}
    is_plain = len(distinct) == len(cells) and not picker.stages
    return PickedColumns(picker.stages, [places, *values], names, tuple(picker.expressions), is_plain)


def _named(columns: Mapping[str, pl.Expr]) -> list[pl.Expr]:
    return [value.alias(name) for name, value in columns.items()]


@dataclass(frozen=True)
class _Cell:
    name: str  # as the user knows it
    value: pl.Expr
    dtype: Any

    @property
    def is_column(self) -> bool:
        return self.value.meta.eq(pl.selectors.by_name(self.name).as_expr())


@dataclass
class _Picker:
    """Finds the cells of one role after another, and gathers the faults that they may have."""

    typer: ExpressionTyper
    frame: pl.LazyFrame  # gains a column for each expression
    faults: list[pl.Expr]
    expressions: list[Computed] = field(default_factory=list)
    stages: list[list[pl.Expr]] = field(default_factory=list)

    def add_stage(self, columns: Mapping[str, pl.Expr]) -> None:
        self.stages.append(_named(columns))
        self.frame = self.frame.with_columns(self.stages[-1])

    def mark_kept_rows(self, where: Column) -> None:
        """Adds the column KEEP. A row that cannot be judged is kept, so that its fault is seen."""
        condition = self._cell("where", where)
        if condition.dtype.is_integer() and column_named(where, list(self.typer.schema)):
            cause = pl.lit(f"--where {where} needs a condition, or a column of 0 and 1")
            self.faults.append(pl.when(~condition.value.is_in([0, 1])).then(cause))
            condition = _Cell(condition.name, condition.value == 1, pl.Boolean)
        if condition.dtype != pl.Boolean:
            raise DataError(f"--where needs a condition, such as \"country = 'DE'\", not {str(where)!r}.")
        keep = pl.any_horizontal(condition.value.fill_null(False), *(f.is_not_null() for f in self.faults))
        self.add_stage({KEEP: keep})

    def move_to_last_kept_row(self, columns: Sequence[str], ids: tuple[Column, ...]) -> None:
        """Copies what an episode's last row holds in these columns to the last of its rows that is kept."""
        parts = (cell.value.alias(key) for key, cell in self.cells("episode", ids))
        episode = pl.struct(*parts, pl.selectors.by_name(SOURCE, require_all=False)).rle_id()
        is_last_kept = pl.col(KEEP) & pl.when(KEEP).then(episode).backward_fill().shift(-1).ne_missing(
            episode
        )

        def moved(cell: pl.Expr) -> pl.Expr:
            is_own = pl.when(cell.is_not_null()).then(episode).backward_fill() == episode
            return pl.when(is_last_kept & is_own).then(cell.backward_fill()).otherwise(cell)

        self.add_stage({name: moved(pl.col(name)) for name in columns})

    def cells(self, role: str, columns: tuple[Column, ...]) -> list[tuple[str, _Cell]]:
        """Lists a role's cells under their new names. A list or a struct is split into its parts."""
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
            raise DataError(f"The {role} has over {MOST_PARTS:,} parts. Pick some with {role_flag(role)}.")
        if role in _KEYS:
            return [(f"{role}:{index}", part) for index, part in enumerate(parts)]
        if len(parts) == 1:
            return [(role, parts[0])]
        if role not in _JOINED:
            raise DataError(f"{role_flag(role)} needs one value a row, and {whole[0].name!r} holds several.")
        return [(role, _Cell(whole[0].name, joined([part.value for part in parts]), pl.String))]

    def _cell(self, role: str, column: Column) -> _Cell:
        """Finds the column of that name, or else computes the expression."""
        schema = self.typer.schema
        is_aliased = isinstance(column, str) and not column_named(column, list(schema))
        source, alias = split_alias(str(column)) if is_aliased else (column, None)
        if (name := column_named(_unquoted(source), list(schema))) and role != "where":
            return _Cell(alias or name, pl.selectors.by_name(name).as_expr(), schema[name])
        held = self._add(self.typer.computed(column, role_flag(role)))
        name = column if isinstance(column, str) else column.meta.output_name(raise_if_undetermined=False)
        return _Cell(alias or name or role, pl.col(held), self.frame.collect_schema()[held])

    def _add(self, computed: Computed) -> str:
        """Adds the value as a column, and puts back the cells that were typed for it."""
        held = f"__computed_{len(self.expressions)}__"
        self.expressions.append(computed)
        self.faults += computed.faults
        value = computed.value
        if computed.is_windowed and KEEP in self.frame.collect_schema():
            value = value.over(KEEP)  # the kept rows see only each other
        own = [root for root in computed.inputs if root in self.typer.schema]
        self.add_stage({f"__was_{root}": pl.col(root) for root in own} | computed.inputs)
        self.add_stage({held: value})
        self.add_stage({root: pl.col(f"__was_{root}") for root in own})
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


def _unquoted(column: Column) -> Column:
    """Turns an expression that only names a column into that name, whose cells need no typing."""
    if isinstance(column, str):
        return column[1:-1] if re.fullmatch(r'"[^"]+"', column) else column
    return column.meta.output_name() if column.meta.is_column() else column


def _usable(role: str, cell: _Cell) -> _Cell:
    """Refuses a type that cannot play the role."""
    dtype, is_label = cell.dtype, role in (*_KEYS, *_JOINED, "path")
    if role == "duration" and dtype == pl.Duration:
        return cell
    unfit = (
        dtype == pl.Object,
        getattr(dtype, "fields", None) == [],
        dtype.is_temporal() and not is_label,
        role == "path" and dtype.is_nested() and (dtype == pl.Struct or dtype.inner.is_nested()),
    )
    if any(unfit):
        raise DataError(f"{role_flag(role)} cannot use {cell.name!r}, of type {dtype}. Give an expression.")
    if dtype == pl.Duration and role != "order":  # which polars does not cast to text
        return _Cell(cell.name, cell.value.dt.to_string("polars"), pl.String())
    return cell


def _as_path(cell: _Cell) -> _Cell:
    if isinstance(cell.dtype, pl.Array):
        return _Cell(cell.name, cell.value.arr.to_list(), None)
    return _Cell(cell.name, _plain(cell.value, cell.dtype), None)


def _plain(value: pl.Expr, dtype: Any) -> pl.Expr:
    """Casts the rarer types to text or to numbers."""
    if isinstance(dtype, pl.Categorical | pl.Enum | pl.Binary | pl.Null):
        return value.cast(pl.String)
    if dtype == pl.Decimal:
        return value.cast(pl.Float64 if dtype.scale else pl.Int128)
    return value
