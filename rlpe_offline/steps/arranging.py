"""Puts the rows of whole episodes in order. It checks first, and sorts only when it must."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from rlpe_offline.reading.layouts import FIRST
from rlpe_offline.reading.picking import SOURCE
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.codes import Codes, Mask, changes, encode, stable_argsort, stable_order
from rlpe_offline.steps.rules import Rules


@dataclass(frozen=True)
class Arranged:
    rows: pl.DataFrame
    first: Mask  # an episode begins here
    ids: pl.DataFrame | None = None  # of each episode


def begins(rows: pl.DataFrame, ids: list[str]) -> Mask:
    """True where the id differs from the row before."""
    first = np.zeros(rows.height, bool)
    for column in ids:
        values = rows[column]
        first |= values.ne_missing(values.shift()).to_numpy()
    first[:1] = True
    return first


def are_distinct(ids: pl.DataFrame) -> bool:
    """For the ids of neighbouring runs, which differ from one to the next."""
    return (ids.width == 1 and ids.to_series().is_sorted()) or ids.n_unique() == ids.height


def compare_order(rows: pl.DataFrame, orders: list[str], first: Mask) -> tuple[Mask, Mask]:
    """Which rows come before the row above them in their episode, and which tie with it."""
    back, tied = np.zeros(rows.height, bool), ~first
    for column in orders:
        values = rows[column].to_numpy()
        back[1:] |= tied[1:] & (values[1:] < values[:-1])
        tied[1:] &= values[1:] == values[:-1]
    return back, tied


def arranged(rows: pl.DataFrame, rules: Rules, account: Account, *, mixed: bool = False) -> Arranged:
    """`mixed` spares the check when the episodes are known to be interleaved."""
    if rules.one_step:
        return Arranged(rows, np.ones(rows.height, bool))
    if rules.row_is_episode:
        return Arranged(rows, rows[FIRST].to_numpy())
    if not rules.ids:
        return Arranged(rows, begins(rows, [SOURCE] if rules.scope == "file" and rules.has(SOURCE) else []))
    rows, first, ids = _by_episode(rows, rules.ids, mixed)
    tied = ~first
    if rules.orders:
        rows, tied = _by_order(rows, rules.orders, first)
        account.tally["tied"] += int(np.count_nonzero(tied))
    if rules.scope is None and rules.has(SOURCE):
        _check_scope(rows, tied & begins(rows, [SOURCE]), rules, account)
    return Arranged(rows, first, ids)


def _by_episode(
    rows: pl.DataFrame, columns: list[str], mixed: bool
) -> tuple[pl.DataFrame, Mask, pl.DataFrame]:
    if not mixed:
        first = begins(rows, columns)
        ids = rows.select(columns).rechunk()[np.flatnonzero(first)]
        if are_distinct(ids):
            return rows, first, ids
    rows = rows.rechunk()
    codes, labels = encode(rows.select(pl.col(columns).to_physical()))
    last_row = np.empty(labels.height, np.int32)  # unlike a code, it is the same in every run
    last_row[codes] = np.arange(rows.height, dtype=np.int32)
    order, ordered = stable_order(last_row.take(codes), rows.height)
    first = changes(ordered)
    return rows[order], first, rows.select(columns)[ordered[first]]


def _by_order(rows: pl.DataFrame, orders: list[str], first: Mask) -> tuple[pl.DataFrame, Mask]:
    if any(rows[column].has_nulls() for column in orders):  # skipped rows keep their place in the file
        neighbour = pl.col(orders).forward_fill().backward_fill().over(pl.Series(np.cumsum(first)))
        rows = rows.with_columns(neighbour.fill_null(0))
    back, tied = compare_order(rows, orders, first)
    if back.any():
        order: Codes = np.arange(rows.height)
        for values in [*(rows[column].to_numpy() for column in reversed(orders)), np.cumsum(first)]:
            order = order.take(stable_argsort(values.take(order)))
        rows = rows.rechunk()[order]
        _, tied = compare_order(rows, orders, first)
    return rows, tied


def _check_scope(rows: pl.DataFrame, collides: Mask, rules: Rules, account: Account) -> None:
    if collides.any():
        index = int(collides.argmax())
        cause = "with the same order values" if rules.orders else "and no column gives their order"
        account.problems["scope"] = (
            f"{rules.place(rows, index)}: {rules.sources[rows[SOURCE][index - 1]]} has this id too, "
            f"{cause}. Pass --episode-scope file if ids start anew in each file, or --episode-scope all if "
            "they are one episode."
        )
