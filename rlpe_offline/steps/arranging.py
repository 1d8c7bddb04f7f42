"""Puts the rows of whole episodes in order. It checks first, and sorts only when it must."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from rlpe_offline.parsing.columns import SOURCE
from rlpe_offline.parsing.layouts import FIRST
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.codes import (
    Codes,
    Mask,
    changes,
    densified,
    encode,
    packed,
    stable_argsort,
    stable_order,
)
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.vocabulary import as_text, coded, vocabularies_for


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
        if values.dtype == pl.Int64 and not values.has_nulls():  # numpy does it in a third of the time
            first |= changes(values.to_numpy())
        else:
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
    rows, first, ids = _by_episode(rows, rules, mixed)
    tied = ~first
    if rules.orders:
        rows, tied = _by_order(rows, rules.orders, first)
        account.tally["tied"] += int(np.count_nonzero(tied))
    if rules.scope is None and rules.has(SOURCE):
        _check_scope(rows, tied & begins(rows, [SOURCE]), rules, account)
    return Arranged(rows, first, ids)


def _by_episode(rows: pl.DataFrame, rules: Rules, mixed: bool) -> tuple[pl.DataFrame, Mask, pl.DataFrame]:
    if not mixed:
        first = begins(rows, rules.ids)
        if are_distinct(ids := _ids_at(first, rows, rules)):
            return rows, first, ids
    rows = coded(rows, vocabularies_for(rules.ids))
    episode, count = _episode_numbers(rows.select(pl.col(rules.ids).to_physical()))
    ticks = _narrow_ticks(rows, rules.orders, room=2**63 // (count * rows.height + 1))
    order, _ = stable_order(*packed([(episode, count), *ticks]))
    rows, first = rows.rechunk()[order], changes(episode.take(order))
    return rows, first, as_text(_ids_at(first, rows, rules))


def _ids_at(first: Mask, rows: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    return pl.DataFrame([rows[column].filter(pl.Series(first)) for column in rules.ids])


def _episode_numbers(ids: pl.DataFrame) -> tuple[Codes, int]:
    """In the order of their last rows, which unlike a code is the same in every run."""
    codes, labels = encode(ids)
    last_row = np.full(labels.height, ids.height)
    last_row[codes] = np.arange(ids.height)
    numbers, used = densified(last_row, ids.height + 1)
    return numbers.take(codes), len(used)


def _narrow_ticks(rows: pl.DataFrame, orders: list[str], room: int) -> list[tuple[Codes, int]]:
    """The order from 0 and its bound, if one sort has room for it beside the episode."""
    if (
        len(orders) != 1
        or not rows.height
        or rows.schema[orders[0]].is_float()
        or rows[orders[0]].has_nulls()
    ):
        return []
    ticks = rows[orders[0]].to_numpy()
    low, high = int(ticks.min()), int(ticks.max())
    return [(ticks - low, high - low + 1)] if high - low < room else []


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
