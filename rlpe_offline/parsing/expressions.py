"""Expressions in place of a column. Cells that arrive as text get the type that the expression needs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import Column
from rlpe_offline.parsing import times
from rlpe_offline.parsing.labels import trimmed
from rlpe_offline.parsing.numbers import NumberStyle, missing
from rlpe_offline.sources.roles import column_named, no_column

_SAMPLE_ROWS = 10_000
_MOST_READINGS = 256
_LABEL_FLAGS = ("--state", "--next-state", "--episode", "--action", "--segment", "--path")
_QUOTED = r"'[^']*'|\"[^\"]*\""
_RANKS = r"[<>]|between|greatest|least|max|min|sort|rank|order by"
_TIME_LITERAL = (
    r"(?i)(\b(?:date|timestamp|time)\s*)?'(\d{4}-\d\d-\d\d(?:[ T]\d\d?:[\d:.]+)?|\d\d?:\d\d[\d:.]*)'"
)


@dataclass(frozen=True)
class Reading:
    """One way to type a column."""

    value: pl.Expr
    needs: str | None = None  # what a cell must be for it


@dataclass(frozen=True)
class Computed:
    """`value` can be selected once `inputs` are in place."""

    inputs: dict[str, pl.Expr]
    value: pl.Expr
    faults: list[pl.Expr]  # on the table as it is: the cause, on a row with a cell that cannot be typed


@dataclass(frozen=True)
class _Use:
    """What an expression does with its columns, where text would run as well and give another answer."""

    ranks: bool
    adds: bool
    labels: bool


@dataclass(frozen=True)
class ExpressionTyper:
    frame: pl.LazyFrame
    schema: pl.Schema
    style: NumberStyle
    time_format: str | None

    def computed(self, column: Column, flag: str) -> Computed:
        """Under the first reading of its columns with which the expression runs."""
        values, roots = self._parsed(column, flag)
        code = re.sub(_QUOTED, "", str(column).lower())
        use = _Use(bool(re.search(_RANKS, code)), bool(re.search(r"\+|sum", code)), flag in _LABEL_FLAGS)
        sample = self.frame.head(100).select(*set(roots.values()), __any__=pl.int_range(pl.len())).collect()
        choices = product(*(self._readings(name, use) for name in roots.values()))
        errors = []
        for readings, value in product(islice(choices, _MOST_READINGS), values):
            inputs = {root: reading.value for root, reading in zip(roots, readings, strict=True)}
            try:
                sample.with_columns(**inputs).with_columns(__value__=value)
            except pl.exceptions.PolarsError as error:
                errors.append(str(error).partition("\n")[0])
                continue
            typed = zip(roots.values(), readings, strict=True)
            return Computed(inputs, value, [_fault(name, r, flag) for name, r in typed if r.needs])
        raise DataError(f"{flag}: {str(column)!r} cannot be worked out: {errors[0]}.")

    def _parsed(self, column: Column, flag: str) -> tuple[list[pl.Expr], dict[str, str]]:
        columns = [name for name in self.schema if not name.startswith("__")]
        try:
            values = list(_sql(column)) if isinstance(column, str) else [column]
        except pl.exceptions.PolarsError as error:
            reason = str(error).partition("\n")[0]
            raise DataError(f"{no_column(str(column), flag, columns)} Nor is it SQL: {reason}.") from None
        roots = {}
        for root in values[0].meta.root_names():
            if not (found := column_named(root, columns)):
                raise no_column(root, flag, columns)
            roots[root] = found
        return values, roots

    def _readings(self, name: str, use: _Use) -> list[Reading]:
        """The likeliest first."""
        cell, dtype = pl.col(name), self.schema[name]
        if dtype.is_integer():  # or a difference of unsigned ones would wrap around
            return [Reading(cell.cast(pl.Int128 if dtype in (pl.UInt64, pl.Int128) else pl.Int64))]
        if dtype.is_temporal() or isinstance(dtype, pl.Categorical | pl.Enum):
            local = [Reading(cell.dt.replace_time_zone(None))] if getattr(dtype, "time_zone", None) else []
            return [Reading(cell), *local, Reading(cell.cast(pl.String))]
        if dtype != pl.String:
            return [Reading(cell.fill_nan(None) if dtype.is_float() else cell)]
        text = Reading(trimmed(cell))
        filled = self.frame.select(text.value).filter(~missing(cell))
        sample = filled.head(_SAMPLE_ROWS).collect().to_series()
        if numeric := self._as_number(name, sample, filled, use):
            return numeric
        if sample.str.to_lowercase().is_in(["true", "false"]).all():
            truth = text.value.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
            return [Reading(truth, "true or false"), text]
        if (
            times.may_be_times(sample)
            and (style := times.time_style(filled, sample, self.time_format)).patterns
        ):
            sorts_as_text = all(pattern.startswith("%Y-") for pattern in style.patterns)
            return [
                Reading(style.expression(text.value), "a time"),
                *[text] * (sorts_as_text or not use.ranks),
            ]
        return [text]

    def _as_number(self, name: str, sample: pl.Series, filled: pl.LazyFrame, use: _Use) -> list[Reading]:
        cell = pl.col(name)
        number = self.style.shown(sample).number(cell)
        if len(sample) and sample.to_frame().select(number.is_not_null().mean()).item() < 0.5:
            return []
        whole = cell.cast(pl.Int64, strict=False).is_not_null().all()
        if all(cells.select(whole).collect().item() for cells in (sample.to_frame().lazy(), filled)):
            number = trimmed(cell).cast(pl.Int64, strict=False)
        if use.labels and sample.str.contains(r"^0\d|^\d{16}").any():  # codes, which a number would merge
            as_written = [Reading(trimmed(cell)), Reading(number, "a number")]
            return as_written[::-1] if use.adds else as_written
        readings = [Reading(number, "a number"), Reading(pl.when(~missing(cell)).then(trimmed(cell)))]
        return readings[::-1] if use.labels and not (use.ranks or use.adds) else readings


def _sql(text: str) -> Iterator[pl.Expr]:
    """As written, and with its dates as times, which polars does not do by itself."""

    def as_time(match: re.Match[str]) -> str:
        if match[1]:
            return match[0]
        day, _, clock = (
            match[2].replace("T", " ").partition(" ") if "-" in match[2] else ("1970-01-01", "", match[2])
        )
        hour, minute, second = [*(clock or "0:00").split(":"), "00"][:3]
        return f"TIMESTAMP '{day} {hour:0>2}:{minute}:{second}'"

    # The brackets keep a second word from passing as an alias.
    yield pl.sql_expr(f"({text})")
    if (timed := re.sub(_TIME_LITERAL, as_time, text)) != text:
        with suppress(pl.exceptions.PolarsError):
            yield pl.sql_expr(f"({timed})")


def _fault(name: str, reading: Reading, flag: str) -> pl.Expr:
    cell = pl.when(reading.value.is_null()).then(pl.col(name))  # so that the text work is done on few cells
    holds, needs = f"column {name!r} holds '", f"' where {flag} needs {reading.needs}"
    return pl.when(~missing(cell)).then(pl.concat_str(pl.lit(holds), cell, pl.lit(needs)))
