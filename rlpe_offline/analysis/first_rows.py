"""The first rows of a log as a log of their own, and what its columns hold."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.counting.log import Log
from rlpe_offline.parsing.columns import ROW, numbered
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.sources.tables import POLARS_FAILURES, Table, table_of, unreadable
from rlpe_offline.steps.arranging import are_distinct, begins
from rlpe_offline.steps.rules import Rules

FIRST_ROWS = 50_000
_MOST_CELLS, _FEWEST_ROWS = 10_000_000, 1_000  # very wide rows are fewer
_MOST_TABLES = 50
_EXAMPLES, _LONGEST_EXAMPLE = 3, 100
_COLUMNS = pl.Schema(
    {"column": pl.String, "type": pl.String, "distinct": pl.Int64, "empty": pl.Int64, "examples": pl.String}
)


def first_rows(log: Log) -> tuple[Log, list[int], bool]:
    """The shortened log, the height of each of its tables, and whether that is all of the log."""
    tables, heights = [], list[int]()
    width = sum(map(_cells_in, log.tables[0].schema.values()))
    for table in log.tables[:_MOST_TABLES]:
        room = min(FIRST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // max(1, width))) - sum(heights)
        try:
            rows = table.frame.head(room + 1).collect()
        except POLARS_FAILURES as error:
            raise unreadable(table.name, error) from error
        tables.append(replace(table, frame=rows.head(room).lazy()))
        heights.append(min(rows.height, room))
        if rows.height > room:
            return Log(tables, log.options), heights, False
    return Log(tables, log.options), heights, len(tables) == len(log.tables)


def _cells_in(dtype: Any) -> int:
    return math.prod(dtype.shape) if isinstance(dtype, pl.Array) else 1


def whole_episodes(head: Log, heights: list[int], rows: ReadPlan, rules: Rules) -> Log | None:
    """Without the episodes that may go on beyond these rows. None if they cannot be told from the rest.

    That is the last episode or, where they are interleaved, each with a row in the second half.
    """
    if not rules.ids:
        return head if rules.row_is_episode else None
    ids = pl.concat(selection.frame.select(rules.ids) for selection in rows.selections).collect()
    contiguous = are_distinct(ids.filter(begins(ids, rules.ids)))
    last_row = pl.col("position").max().over(rules.ids)
    is_over = ids.with_row_index("position").select(
        last_row < (ids.height - 1 if contiguous else ids.height // 2)
    )
    if not is_over.to_series().any():
        return None
    masks = np.split(is_over.to_series().to_numpy(), np.cumsum(heights)[:-1])
    return replace(
        head, tables=[_kept(*pair) for pair in zip(head.tables, map(pl.Series, masks), strict=True)]
    )


def _kept(table: Table, mask: pl.Series) -> Table:
    """Rows keep their numbers, for messages."""
    frame = numbered(table)
    return table_of(table.name, frame.filter(mask), table.hints)


def described_columns(table: Table) -> pl.DataFrame:
    columns = (cells for cells in table.frame.collect() if cells.name in table.columns and cells.name != ROW)
    rows = [
        _described_vector(cells[:1]) if cells.dtype.is_nested() else _described(cells) for cells in columns
    ]
    return pl.DataFrame(rows, _COLUMNS, orient="row")


def _described(cells: pl.Series) -> tuple[str, str, int, int, str]:
    filled = cells.drop_nulls()
    distinct = filled.unique(maintain_order=True)
    examples = ", ".join(map(_example, distinct[:_EXAMPLES].to_list()))
    return cells.name, _type_of(distinct), len(distinct), cells.null_count(), examples


def _described_vector(cells: pl.Series) -> tuple[str, str, None, None, str]:
    dtype = cells.dtype
    kind = f"vector of {dtype.size}" if isinstance(dtype, pl.Array) else str(dtype.base_type()).lower()
    return cells.name, kind, None, None, "".join(map(_example, cells.to_list()))


def _example(cell: object) -> str:
    if isinstance(cell, list):
        return f"[{', '.join(map(_example, cell[:20]))}]"[:_LONGEST_EXAMPLE]
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)[:_LONGEST_EXAMPLE]


def _type_of(cells: pl.Series) -> str:
    """Text that reads as numbers is called so, since that is how a CSV file holds them."""
    dtype = cells.dtype
    if dtype == pl.String and len(cells):
        readable = (
            kind for kind in (pl.Int64(), pl.Float64()) if not cells.cast(kind, strict=False).has_nulls()
        )
        dtype = next(readable, dtype)
    if dtype.is_numeric():
        return "whole" if dtype.is_integer() else "number"
    return "text" if dtype == pl.String else str(dtype.base_type()).lower()
