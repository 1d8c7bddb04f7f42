"""Expressions in place of a column. Cells that arrive as text get the type that the expression needs."""

from dataclasses import dataclass
from itertools import islice, product

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.options import Column
from rlpe_offline.reading import times
from rlpe_offline.reading.cells import NumberStyle, missing
from rlpe_offline.reading.labels import trimmed
from rlpe_offline.reading.roles import column_named, no_column

_SAMPLE_ROWS = 10_000
_MOST_READINGS = 256


@dataclass(frozen=True)
class Reading:
    """One way to type a column."""

    value: pl.Expr
    needs: str | None = None  # what a cell must be for it


@dataclass(frozen=True)
class Computed:
    """`value` and `faults` can be selected once `inputs` are in place."""

    inputs: dict[str, pl.Expr]
    value: pl.Expr
    faults: list[pl.Expr]  # on the table as it is: the cause, on a row with a cell that cannot be typed


@dataclass(frozen=True)
class Typist:
    frame: pl.LazyFrame
    schema: pl.Schema
    style: NumberStyle
    time_format: str | None

    def computed(self, column: Column, flag: str) -> Computed:
        """Under the first reading of its columns with which the expression runs."""
        value, roots = self._parsed(column, flag)
        sample = self.frame.head(100).select(*set(roots.values()), __any__=pl.int_range(pl.len())).collect()
        errors = []
        for readings in islice(product(*map(self._readings, roots.values())), _MOST_READINGS):
            inputs = {root: reading.value for root, reading in zip(roots, readings, strict=True)}
            try:
                sample.with_columns(**inputs).with_columns(__value__=value)
            except pl.exceptions.PolarsError as error:
                errors.append(str(error).partition("\n")[0])
                continue
            typed = zip(roots.values(), readings, strict=True)
            return Computed(inputs, value, [_fault(name, r, flag) for name, r in typed if r.needs])
        raise DataError(f"{flag}: {str(column)!r} cannot be worked out: {errors[0]}.")

    def _parsed(self, column: Column, flag: str) -> tuple[pl.Expr, dict[str, str]]:
        columns = [name for name in self.schema if not name.startswith("__")]
        try:
            # The brackets keep a second word from passing as an alias.
            value = pl.sql_expr(f"({column})") if isinstance(column, str) else column
        except pl.exceptions.PolarsError as error:
            reason = str(error).partition("\n")[0]
            raise DataError(f"{no_column(str(column), flag, columns)} Nor is it SQL: {reason}.") from None
        roots = {}
        for root in value.meta.root_names():
            if not (found := column_named(root, columns)):
                raise no_column(root, flag, columns)
            roots[root] = found
        return value, roots

    def _readings(self, name: str) -> list[Reading]:
        """The likeliest first."""
        cell, dtype = pl.col(name), self.schema[name]
        if dtype.is_temporal() or isinstance(dtype, pl.Categorical | pl.Enum):
            return [Reading(cell), Reading(cell.cast(pl.String))]
        if dtype != pl.String:
            return [Reading(cell.fill_nan(None) if dtype.is_float() else cell)]
        text = Reading(trimmed(cell))
        filled = self.frame.select(text.value).filter(~missing(cell))
        sample = filled.head(_SAMPLE_ROWS).collect().to_series()
        number = self.style.shown(sample).number(cell)
        if sample.is_empty() or sample.to_frame().select(number.is_not_null().mean()).item() >= 0.5:
            whole = cell.cast(pl.Int64, strict=False).is_not_null().all()
            if all(cells.select(whole).collect().item() for cells in (sample.to_frame().lazy(), filled)):
                number = text.value.cast(pl.Int64, strict=False)
            readings = [Reading(number, "a number"), text]
            return readings[::-1] if self._are_codes(sample) else readings
        if sample.str.to_lowercase().is_in(["true", "false"]).all():
            truth = text.value.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
            return [Reading(truth, "true or false"), text]
        if times.looks_like_dates(sample):
            time = times.time_style(filled, sample, self.time_format).expression(text.value)
            return [Reading(time, "a time"), Reading(time.cast(pl.String), "a time")]
        return [text]

    @staticmethod
    def _are_codes(sample: pl.Series) -> bool:
        """Padded to one width, as postcodes are: they sort alike as text, and only so keep their zeros."""
        return bool(sample.str.contains(r"^0\d").any()) and sample.str.len_bytes().n_unique() == 1


def _fault(name: str, reading: Reading, flag: str) -> pl.Expr:
    cell = pl.col(name)
    cell = pl.when(reading.value.is_null()).then(cell)  # so that the text work is done on few cells
    cause = pl.concat_str(
        pl.lit(f"column {name!r} holds '"), cell, pl.lit(f"' where {flag} needs {reading.needs}")
    )
    return pl.when(~missing(cell)).then(cause)
