"""Other codes for the states and actions of a table, as when its labels join others or are sorted."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import polars as pl

from rlpe_offline.steps.codes import differs, encode, look_up

Recoding: TypeAlias = tuple[pl.Series, pl.DataFrame]  # the new code of each old one, and the new labels


def recoder(states: Recoding, actions: Recoding) -> Callable[[pl.DataFrame], pl.DataFrame]:
    """A function that gives a table the new codes of any `state`, `action` and `next_state` that it has."""
    new = {"state": states[0], "next_state": states[0], "action": actions[0]}
    new = {name: codes for name, codes in new.items() if not codes.equals(pl.arange(len(codes), eager=True))}

    def recode(table: pl.DataFrame) -> pl.DataFrame:
        own = {name: look_up(codes, pl.col(name)) for name, codes in new.items() if name in table}
        return table.with_columns(**own) if own else table

    return recode


def unite_labels(label_sets: list[pl.DataFrame]) -> list[Recoding]:
    """Code all the labels together. Most sets are a beginning of the longest, and need no look-up."""
    longest = max(label_sets, key=len)
    fits = [own.schema == longest.schema and own.equals(longest[: len(own)]) for own in label_sets]
    if all(fits):
        return [(pl.int_range(len(own), dtype=pl.UInt32, eager=True), longest) for own in label_sets]
    others = [own for own, fit in zip(label_sets, fits, strict=True) if not fit]
    codes, labels = encode(pl.concat([longest, *others], how="vertical_relaxed"))
    recodings, offset = [], len(longest)
    for own, fit in zip(label_sets, fits, strict=True):
        recodings.append((codes.slice(0 if fit else offset, len(own)), labels))
        offset += 0 if fit else len(own)
    return recodings


def sort_labels(labels: pl.DataFrame) -> Recoding:
    """Each label's rank, and the distinct ones in order. Numbers that are written as text sort as numbers."""
    keys = []
    for part in labels:
        as_number = part.cast(pl.Float64, strict=False) if part.dtype == pl.String else None
        keys += [as_number] if as_number is not None and as_number.count() else []
        keys.append(part)
    frame = pl.DataFrame({str(index): key for index, key in enumerate(keys)})
    order = frame.select(pl.arg_sort_by(frame.columns, nulls_last=True)).to_series().to_numpy()
    ordered, rank = labels[order], np.empty(labels.height, np.uint32)
    first = ordered.select(differs(ordered.columns)).to_series()
    rank[order] = first.cum_sum() - 1
    return pl.Series(rank), ordered.filter(first)


def sort_together(first: pl.DataFrame, second: pl.DataFrame) -> tuple[Recoding, Recoding]:
    """Code two sets of labels by their ranks among all."""
    ranks, labels = sort_labels(pl.concat([first, second], how="vertical_relaxed"))
    return (ranks[: first.height], labels), (ranks[first.height :], labels)
