"""The orders in which states and pairs can be listed."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import polars as pl


class Order(NamedTuple):
    column: str | None  # None keeps the table's own order
    descending: bool
    words: str


STATE_ORDERS = {
    "visits": Order("visits", True, "the most visited first"),
    "value": Order("value", True, "the highest value first"),
    "lowest": Order("value", False, "the lowest value first"),
    "n": Order("n", True, "the most logged first"),
    "exposure": Order("exposure", True, "the most exposed first"),
    "state": Order(None, False, "by label"),
}
PAIR_ORDERS = {
    "doubt": Order(None, True, "those that matter most first"),
    "traffic": Order("traffic", True, "the busiest first"),
    "needed": Order("needed", True, "the furthest short first"),
    "state": Order("state", False, "by label"),
}


def in_order(table: pl.DataFrame, order: Order, top: int | None = None) -> pl.DataFrame:
    """Ties keep the table's order, and rows without a number come last."""
    import polars as pl

    rows = table.lazy()
    if order.column:
        key = pl.col(order.column)
        key = key.fill_nan(None) if table.schema[order.column].is_float() else key
        rows = rows.sort(key, descending=order.descending, nulls_last=True, maintain_order=True)
    return (rows if top is None else rows.head(min(top, table.height))).collect(engine="in-memory")
