"""Finds the totals row that a spreadsheet or a report puts at either end of a table."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import Column
from rlpe_offline.parsing.columns import ROW, numbered
from rlpe_offline.parsing.numbers import numbers
from rlpe_offline.sources.roles import Roles, folded
from rlpe_offline.sources.tables import Table

TOTAL = (
    r"(?i)^\W*((grand |sub-?)?totals?|total (general|général|geral)|totale|totaal|gesamt(summe|ergebnis)?"
    r"|summe|合计|合計|总计|итого)( \(.*\))?\W*$"
)
_PERHAPS_TOTAL = r"(?i)^\W*(all|sum|overall)\W*$"  # these are common labels too, so only a sum convicts
_MOST_COLUMNS = 50  # that are searched for a label, or added up


@dataclass(frozen=True)
class TotalsRow:
    number: int
    column: str  # one in which it holds the sum of the other rows


def find_totals(
    table: Table, roles: Roles, where: Column | None, labels: Collection[object]
) -> list[TotalsRow]:
    """Finds the end rows that hold the sum of the others. One that is only called a total is an error.

    A row is believed to be data if `where` speaks of its label's column, or its label is one of `labels`.
    """
    found = []
    for row, column in _suspects(table, roles):
        label = row[column] if column else None
        if column and (folded(column) in folded(str(where)) or label in labels or _recurs(table, row, label)):
            continue
        if summed := _summed_column(table, row):
            found.append(TotalsRow(row[ROW], summed))
        elif column in {table.columns[0], *_columns_of(table, roles, *roles)} and _matches(label, TOTAL):
            cells = ", ".join(str(row[name] or "") for name in table.columns[:8])
            condition = f"--where \"coalesce(\\\"{column}\\\", '') <> '{label}'\""
            raise DataError(
                f"{table.name}, row {row[ROW]}: This looks like a totals row ({cells}), but holds no sum of "
                f"the others. Delete it, or leave it out with {condition}. Any --where on {column!r} that "
                "keeps it says that it is data."
            )
    return found


def _suspects(table: Table, roles: Roles) -> Iterator[tuple[dict[str, Any], str | None]]:
    """Yields each end row that belongs to no episode, and the column that calls it a total if one does."""
    text = [
        name for name in table.columns if isinstance(table.schema[name], pl.String | pl.Categorical | pl.Enum)
    ]
    ids, sequence = _columns_of(table, roles, "episode"), _columns_of(table, roles, "path", "wide")
    if not text:
        return
    rows = numbered(table)
    ends = pl.concat([rows.head(1), rows.tail(1)]).collect()
    for row in ends.head(ends[ROW].n_unique()).iter_rows(named=True):
        cells = pl.Series([row[name] for name in text[:_MOST_COLUMNS]], dtype=pl.String)
        marked = [text[index] for index in cells.str.contains(f"{TOTAL}|{_PERHAPS_TOTAL}").arg_true()]
        blank = {name for name, cell in row.items() if cell is None or cell == ""}
        if marked and blank.union(marked).issuperset(ids):
            yield row, marked[0]
        elif (ids or sequence) and blank.issuperset(ids or sequence):
            yield row, None


def _columns_of(table: Table, roles: Roles, *wanted: str) -> list[str]:
    named = (column for role in wanted for column in roles.get(role, ()))
    return [column for column in named if isinstance(column, str) and column in table.schema]


def _matches(label: str | None, pattern: str) -> bool:
    return bool(pl.Series([label], dtype=pl.String).str.contains(pattern).item())


def _recurs(table: Table, row: dict[str, Any], label: Any) -> bool:
    """Tells whether another row has the label too, as a cell or as a state of its path."""
    text = (pl.selectors.string(include_categorical=True) | pl.selectors.enum()).as_expr().cast(pl.String)
    has_label = text.str.contains(rf"(^|[^\w\s]\s*){pl.escape_regex(label.strip())}(\s*[^\w\s]|$)")
    others = numbered(table).filter(pl.col(ROW) != row[ROW], pl.any_horizontal(has_label))
    return not others.head(1).collect().is_empty()


def _summed_column(table: Table, row: dict[str, Any]) -> str | None:
    """Finds a column in which the row holds the sum of the others, at least two of which are not 0."""
    filled = [name for name in table.columns if name != ROW and str(row[name]).strip("-0., ")]
    for name in [name for name in filled if any(map(str.isdigit, str(row[name])))][:_MOST_COLUMNS]:
        if table.schema[name] != pl.String and not table.schema[name].is_numeric():
            continue
        cells = numbered(table).select(pl.selectors.by_name(name), own=pl.col(ROW) == row[ROW]).collect()
        values = numbers(cells.to_series()).fill_nan(None)
        total, others = values.filter(cells["own"]).item(), values.filter(~cells["own"])
        if total and (others != 0).sum() > 1 and math.isclose(total, others.sum(), rel_tol=1e-4):
            return name
    return None
