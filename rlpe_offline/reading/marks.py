"""Settles a log's decimal mark once, so that no batch reads 1,234 by what happens to stand beside it."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from rlpe_offline.reading.cells import NumberStyle, decimal_marks
from rlpe_offline.reading.tables import Table

NUMERIC_ROLES = ("reward", "weight", "survey_weight", "propensity", "conversions", "nulls")
_ENOUGH_CELLS = 10_000


def hinted_style(tables: Sequence[Table], decimal: str | None) -> NumberStyle:
    return NumberStyle(decimal, foreign=any(table.hints.get("foreign_numbers") for table in tables))


def proven_style(
    style: NumberStyle, tables: Sequence[Table], cells: pl.LazyFrame, sample: pl.DataFrame
) -> NumberStyle:
    """`cells` are the columns of numbers, and `sample` their first rows. Those mostly settle it."""
    text = [name for name, dtype in sample.schema.items() if dtype == pl.String]
    if style.decimal or not text:
        return style
    marks = _marks(sample.select(text))
    if not marks and (style.foreign or any(table.hints.get("commas_in_cells") for table in tables)):
        marked = pl.any_horizontal(pl.col(text).str.contains_any([".", ","]))
        marks = _marks(cells.select(text).filter(marked).head(_ENOUGH_CELLS).collect())
    if not marks and style.foreign:  # in other columns only a comma is proof: 2.1 may be a version
        marks = _marks(tables[0].frame.head(100).select(pl.selectors.string()).collect()) - {"."}
    return replace(style, proven=marks)


def _marks(text: pl.DataFrame) -> frozenset[str]:
    return decimal_marks(pl.concat(text.iter_columns())) if text.width else frozenset()
