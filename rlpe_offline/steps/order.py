"""Puts the rows of a batch in order: each episode's rows together, earliest first."""

import math
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.parsing.columns import SOURCE
from rlpe_offline.parsing.layouts import FIRST
from rlpe_offline.parsing.rows import BAD
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.codes import Codes, changes, differs, pack, stable_order
from rlpe_offline.steps.rules import Rules

is_first = pl.col(FIRST)
is_last = is_first.shift(-1, fill_value=True)

_WIDEST_TICKS = 2**40


def is_tied(orders: list[str]) -> pl.Expr:
    """True on a row that has the same order as the row above it in its episode."""
    return ~is_first & ~differs(orders)


def runs_backwards(orders: list[str]) -> pl.Expr:
    """True on a row that belongs before the row above it in its episode."""
    earlier = pl.lit(False)
    for order in map(pl.col, reversed(orders)):
        earlier = (order < order.shift()) | (earlier & (order == order.shift()))
    return ~is_first & earlier


def sort_into_episodes(
    rows: pl.DataFrame, rules: Rules, account: Account, *, interleaved: bool = False
) -> pl.DataFrame:
    """Sort the rows if they need it, and mark each episode's first. Ties go by the order of the file.

    `interleaved` spares the check when the episodes are known not to lie together.
    """
    if rules.one_step:
        return rows.with_columns(pl.lit(True).alias(FIRST))
    if rules.row_is_episode:
        return rows
    if not rules.ids:
        by_file = rules.scope == "file" and rules.has(SOURCE)
        return rows.with_columns(differs([SOURCE] if by_file else []).alias(FIRST))
    rows = rows.reverse() if rules.reverses_ties else rows
    first = None if interleaved else rows.select(differs(rules.ids)).to_series()
    if first is None or not are_distinct(rows.select(pl.col(rules.ids).filter(first))):
        rows = _group_by_id(rows, rules)
    else:
        rows = _sort_by_order(rows.with_columns(first.alias(FIRST)), rules.orders)
    if rules.orders:
        account.count(rows, tied=is_tied(rules.orders))
        if rules.unordered:
            _check_ties(rows, rules, account)
    if rules.scope is None and rules.has(SOURCE):
        _check_scope(rows, rules, account)
    return rows


def are_distinct(ids: pl.DataFrame) -> bool:
    """Whether no id comes back, given the ids of neighbouring runs of rows."""
    return (ids.width == 1 and ids.to_series().is_sorted()) or ids.n_unique() == ids.height


def hash_ids(ids: pl.DataFrame) -> pl.Series:
    """A hash of each row. It holds only within one version of polars."""
    return ids.to_series().hash() if ids.width == 1 else ids.hash_rows()


def _group_by_id(rows: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """Bring each id's rows together by sorting on an integer, which is quicker than sorting on text."""
    rows = rows.rechunk()
    room = 2 ** (63 - rows.height.bit_length())  # for a key, beside the positions
    keys = [_id_key(rows.select(rules.ids), room)]
    for order in rows.select(rules.orders):  # where there is room, the order spares a second sort
        if order.is_sorted() or _span(order) * math.prod(size for _, size in keys) > room:
            break
        keys.append(_ticks(order))
    positions, packed = stable_order(*pack(keys))
    first = changes(packed // math.prod(size for _, size in keys[1:]) if keys[1:] else packed)
    place = pl.Series(positions.astype(np.uint32))
    # Only the order columns are moved twice.
    places = pl.DataFrame({"place": place, FIRST: first} | {c: rows[c].gather(place) for c in rules.orders})
    places = _sort_by_order(places, rules.orders)
    grouped = rows.drop(rules.orders)[places["place"]].hstack(places.drop("place"))
    if grouped.select((differs(rules.ids) == is_first).all()).item():
        return grouped
    by_id = rows.sort(rules.ids, maintain_order=True)  # two ids share a hash
    return _sort_by_order(by_id.with_columns(differs(rules.ids).alias(FIRST)), rules.orders)


def _id_key(ids: pl.DataFrame, room: int) -> tuple[Codes, int]:
    """A number below `room` for each id, and its bound: the id itself if it fits, and else its hash."""
    if ids.width == 1 and _span(ids.to_series()) <= min(room, _WIDEST_TICKS):
        return _ticks(ids.to_series())
    return hash_ids(ids).to_numpy().view(np.int64) & (room - 1), room


def _span(values: pl.Series) -> float:
    """How many integers lie from the least value to the greatest; infinite unless all are integers."""
    if not values.dtype.is_integer() or values.has_nulls() or values.is_empty():
        return math.inf
    ends: Any = values.min(), values.max()
    return int(ends[1] - ends[0] + 1)


def _sort_by_order(rows: pl.DataFrame, orders: list[str]) -> pl.DataFrame:
    """Sort the rows within each episode."""
    episode = is_first.cum_sum()
    if any(rows[column].has_nulls() for column in orders):  # skipped rows keep their place in the file
        rows = rows.with_columns(pl.col(orders).forward_fill().backward_fill().over(episode).fill_null(0))
    if not rows.select(runs_backwards(orders).any()).item():
        return rows
    keys = [rows.select(episode).to_series(), *(rows[column] for column in orders)]
    order, _ = stable_order(*pack(map(_ticks, keys)))
    return rows.drop(FIRST).rechunk()[order].with_columns(rows[FIRST])


def _ticks(values: pl.Series, widest: int = _WIDEST_TICKS) -> tuple[Codes, int]:
    """Whole numbers from 0 that sort as the values do, and their bound."""
    if (span := _span(values)) > widest:
        values, span = values.rank("dense"), len(values)
    ticks = values.cast(pl.Int64, wrap_numerical=True).to_numpy()  # wrapping keeps the differences
    return ticks - ticks[values.arg_min()], int(span)


def ranks(times: pl.Series) -> Codes:
    """Each time's place among them all, from 0. Ties go in their own order."""
    times, places = times.to_physical().fill_null(strategy="max"), np.arange(len(times))
    if not times.is_sorted():
        places[stable_order(*_ticks(times, widest=2**63))[0]] = places.copy()
    return places


def _check_ties(rows: pl.DataFrame, rules: Rules, account: Account) -> None:
    """Rows that came in no fixed order may not tie. A skipped row only borrows its neighbour's order."""
    beside_bad = pl.col(BAD) | pl.col(BAD).shift(fill_value=False) if BAD in rows.columns else pl.lit(False)
    if (index := rules.find(rows, is_tied(rules.orders) & ~beside_bad)) is not None:
        account.problems["tie"] = (
            f"{rules.place(rows, index)}: Two rows tie in their order, and a database returns such rows in "
            "no fixed order. Give --order once for each column that orders them, as in --order time "
            "--order id, or pass --order '' to take all rows as they come."
        )


def _check_scope(rows: pl.DataFrame, rules: Rules, account: Account) -> None:
    """An id that is in two files, and whose order does not join them up, may be two episodes."""
    collides = is_tied(rules.orders) & differs([SOURCE])
    if (index := rules.find(rows, collides)) is not None:
        cause = "with the same order values" if rules.orders else "and no column gives their order"
        account.problems["scope"] = (
            f"{rules.place(rows, index)}: {rules.sources[rows[SOURCE][index - 1]]} has this id too, "
            f"{cause}. Pass --episode-scope file if ids start anew in each file, or --episode-scope all if "
            "they are one episode. If the exports overlap, pass --duplicates drop."
        )
