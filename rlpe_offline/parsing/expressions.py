"""Types the columns of an expression: cells that arrive as text get the type that it needs."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import Column
from rlpe_offline.parsing import times
from rlpe_offline.parsing.labels import trimmed
from rlpe_offline.parsing.numbers import NumberStyle, missing
from rlpe_offline.parsing.sql import count_blanks_as_zero, parse_sql, split_alias
from rlpe_offline.sources.roles import column_named, no_column

_SAMPLE_ROWS = 10_000
_MOST_TYPINGS = 256
_LABEL_FLAGS = ("--state", "--next-state", "--episode", "--action", "--by", "--path")
_QUOTED = r"'[^']*'|\"[^\"]*\""
_ITEM_ZERO = r"(?i)(?<!\barray)(?<=[\w)\]])\[\s*0\s*\]"  # polars gives null for it, and no error
_RANKS = r"[<>]|between|greatest|least|max|min|sort|rank|order by"


@dataclass(frozen=True)
class Computed:
    """A typed expression. `value` can be selected once `inputs` have replaced the columns that it names."""

    inputs: dict[str, pl.Expr]
    value: pl.Expr
    faults: list[pl.Expr]  # on the table as it is: the cause, on a row with a cell that cannot be typed
    is_windowed: bool  # it looks beyond its own row


@dataclass(frozen=True)
class _Typing:
    """One way to type a column."""

    value: pl.Expr
    needs: str | None = None  # what a cell must be for it


@dataclass(frozen=True)
class _Use:
    """What an expression does with its columns, where text would run as well and give another answer."""

    ranks: bool
    adds: bool
    labels: bool


@dataclass(frozen=True)
class ExpressionTyper:
    """Types expressions on one table."""

    frame: pl.LazyFrame
    schema: pl.Schema
    style: NumberStyle
    time_format: str | None

    def computed(self, column: Column, flag: str) -> Computed:
        """Returns the expression under the first typing of its columns with which it runs."""
        values, roots = self._parse(column, flag)
        code = re.sub(_QUOTED, "", split_alias(str(column))[0].lower())
        use = _Use(bool(re.search(_RANKS, code)), bool(re.search(r"\+|sum", code)), flag in _LABEL_FLAGS)
        sample = self.frame.head(100).select(*set(roots.values()), __any__=pl.int_range(pl.len())).collect()
        choices = product(*(self._typings(name, use) for name in roots.values()))
        errors = []
        for typings, value in product(islice(choices, _MOST_TYPINGS), values):
            inputs = {root: typing.value for root, typing in zip(roots, typings, strict=True)}
            try:
                typed = sample.with_columns(**inputs)
                dtype = typed.with_columns(__value__=value).schema["__value__"]
            except pl.exceptions.PolarsError as error:
                errors.append(str(error).partition("\n")[0])
                continue
            is_windowed = not value.meta.is_row_separable(schema=typed.schema)
            if flag == "--reward" and dtype.is_numeric() and re.search(r"[+-]", code):
                with suppress(pl.exceptions.ComputeError):  # JSON cannot hold every polars expression
                    value = count_blanks_as_zero(value, typed.schema)
            named = zip(roots.values(), typings, strict=True)
            faults = [_fault(name, typing, flag) for name, typing in named if typing.needs]
            return Computed(inputs, value, faults, is_windowed)
        raise DataError(f"{flag}: {str(column)!r} cannot be worked out: {errors[0]}.")

    def _parse(self, column: Column, flag: str) -> tuple[list[pl.Expr], dict[str, str]]:
        """Returns the ways to parse an expression, and the column that each of its names means."""
        columns = [name for name in self.schema if not name.startswith("__")]
        if isinstance(column, str):
            _refuse_slips(column, flag, columns)
        try:
            values = list(parse_sql(split_alias(column)[0])) if isinstance(column, str) else [column]
        except pl.exceptions.PolarsError as error:
            reason = str(error).partition("\n")[0]
            raise DataError(f"{no_column(str(column), flag, columns)} Nor is it SQL: {reason}.") from None
        roots = {}
        for root in values[0].meta.root_names():
            if not (found := column_named(root, columns)):
                raise no_column(root, flag, columns)
            roots[root] = found
        return values, roots

    def _typings(self, name: str, use: _Use) -> list[_Typing]:
        """Lists the ways to type a column, the likeliest first."""
        cell, dtype = pl.col(name), self.schema[name]
        if dtype.is_integer():  # or a difference of unsigned ones would wrap around
            return [_Typing(cell.cast(pl.Int128 if dtype in (pl.UInt64, pl.Int128) else pl.Int64))]
        if dtype.is_temporal() or isinstance(dtype, pl.Categorical | pl.Enum):
            local = [_Typing(cell.dt.replace_time_zone(None))] if getattr(dtype, "time_zone", None) else []
            return [_Typing(cell), *local, _Typing(cell.cast(pl.String))]
        if dtype != pl.String:
            return [_Typing(cell.fill_nan(None) if dtype.is_float() else cell)]
        text = _Typing(trimmed(cell))
        filled = self.frame.select(text.value).filter(~missing(cell))
        sample = filled.head(_SAMPLE_ROWS).collect().to_series()
        if numeric := self._as_number(name, sample, filled, use):
            return numeric
        if sample.str.to_lowercase().is_in(["true", "false"]).all():
            truth = text.value.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
            return [_Typing(truth, "true or false"), text]
        style = times.time_style(filled, sample, self.time_format) if times.may_be_times(sample) else None
        if style is None or not style.patterns:
            return [text]
        time = _Typing(style.expression(text.value), "a time")
        sorts_as_text = all(pattern.startswith("%Y-") for pattern in style.patterns)
        return [time, text] if sorts_as_text or not use.ranks else [time]

    def _as_number(self, name: str, sample: pl.Series, filled: pl.LazyFrame, use: _Use) -> list[_Typing]:
        """Lists the typings of a column of text that mostly holds numbers, and none for any other."""
        cell = pl.col(name)
        number = self.style.shown(sample).number(cell)
        if len(sample) and sample.to_frame().select(number.is_not_null().mean()).item() < 0.5:
            return []
        whole = cell.cast(pl.Int64, strict=False).is_not_null().all()
        if all(cells.select(whole).collect().item() for cells in (sample.to_frame().lazy(), filled)):
            number = trimmed(cell).cast(pl.Int64, strict=False)
        if use.labels and sample.str.contains(r"^0\d|^\d{16}").any():  # codes, which a number would merge
            as_written = [_Typing(trimmed(cell)), _Typing(number, "a number")]
            return as_written[::-1] if use.adds else as_written
        typings = [_Typing(number, "a number"), _Typing(pl.when(~missing(cell)).then(trimmed(cell)))]
        return typings[::-1] if use.labels and not (use.ranks or use.adds) else typings


def _refuse_slips(sql: str, flag: str, columns: list[str]) -> None:
    """Refuses what is written as in Python, and means something else in SQL."""
    code = re.sub(_QUOTED, "_", sql)
    if re.search(_ITEM_ZERO, code):
        raise DataError(
            f"{flag}: {sql!r} takes item 0 of a list, but in SQL lists count from 1. Add 1 to each index."
        )
    for name in re.findall(r"[^\W\d]\w*(?:\.\w+)+", code):
        if name in columns and not column_named(name.partition(".")[0], columns):
            raise DataError(f'{flag}: In an expression, the column {name!r} needs double quotes: "{name}".')


def _fault(name: str, typing: _Typing, flag: str) -> pl.Expr:
    cell = pl.when(typing.value.is_null()).then(pl.col(name))  # so that the text work is done on few cells
    holds, needs = f"column {name!r} holds '", f"' where {flag} needs {typing.needs}"
    return pl.when(~missing(cell)).then(pl.concat_str(pl.lit(holds), cell, pl.lit(needs)))
