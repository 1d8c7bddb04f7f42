"""Small integer codes for labels, and sorting by them. Two labels share a code only if they are equal."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.steps.vocabulary import Vocabulary, as_text

Codes: TypeAlias = NDArray[np.signedinteger[Any]]
Mask: TypeAlias = NDArray[np.bool_]

NONE = -1  # no state: a gap, an ending, or a successor that was not logged


def encode(parts: pl.DataFrame) -> tuple[Codes, pl.DataFrame]:
    """Each row's code, and the label of each code. Some labels may be unused."""
    if parts.width == 1:
        codes, labels = _encode_column(parts.to_series())
        return codes, labels.to_frame()
    encoded = map(_encode_column, parts.iter_columns())
    key, size = packed((codes, len(labels)) for codes, labels in encoded)
    codes, examples = densified(key, size)
    return codes, as_text(parts[examples])


def _encode_column(column: pl.Series) -> tuple[Codes, pl.Series]:
    if column.dtype == pl.String:
        column = Vocabulary().coded(column)
    values: Any = column if column.dtype.is_numeric() else column.to_physical()
    low, high = values.min(), values.max()
    if (
        isinstance(low, int)
        and values.dtype.is_integer()
        and high - low < 2 * len(column)
        and abs(low) < 2**62
    ):
        codes = values.cast(pl.Int64) - low if low else values
        labels = pl.Series(np.arange(low, high + 1)).cast(values.dtype)
    else:
        labels = values.drop_nulls().unique().sort()
        codes = values.replace_strict(labels, pl.int_range(len(labels), eager=True), return_dtype=pl.Int64)
    if isinstance(column.dtype, pl.Categorical):
        labels = labels.cat.to(column.dtype).cast(pl.String)
    else:
        labels = labels.cast(column.dtype)
    if codes.has_nulls():
        codes, labels = codes.cast(pl.Int64).fill_null(len(labels)), labels.extend_constant(None, 1)
    return codes.cast(pl.Int32, wrap_numerical=True).to_numpy(), labels.alias(column.name)


def packed(columns: Iterable[tuple[Codes, int]]) -> tuple[Codes, int]:
    """One key that sorts as the columns do, and its bound. Each column comes with its own bound."""
    (first, size), *others = columns
    narrow = size * math.prod(bound for _, bound in others) < 2**31
    key: Codes = first.astype(np.int32 if narrow else np.int64)
    for codes, bound in others:
        if size * bound >= 2**63:
            dense, examples = densified(key, size)
            key, size = dense.astype(np.int64), len(examples)
        key *= bound
        key += codes
        size *= bound
    return key, size


def stable_order(key: Codes, size: int) -> tuple[Codes, Codes]:
    """The positions that sort `key`, ties in their own order; and the sorted key."""
    bits = (len(key) - 1).bit_length()
    if size << bits > 2**64 or size >= 2**63:
        order = np.argsort(key, kind="stable")
        return order, key[order].astype(np.int64)
    # Sorting plain integers is several times quicker than any argsort.
    both = np.left_shift(key, bits, dtype=np.int64)
    both |= np.arange(len(key))
    unsigned = both.view(np.uint64)
    unsigned.sort()
    order = both & (2**bits - 1)
    unsigned >>= np.uint64(bits)
    return order, both


def stable_argsort(values: NDArray[Any]) -> Codes:
    if values.dtype.kind == "i" and (span := int(values.max()) - int(values.min())) < 2**62:
        return stable_order(values.astype(np.int64) - values.min(), span + 1)[0]
    return np.argsort(values, kind="stable")


def changes(values: NDArray[Any]) -> Mask:
    """True where a run of equal values begins."""
    begins = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=begins[1:])
    return begins


def densified(key: Codes, size: int) -> tuple[Codes, Codes]:
    """Codes from 0 without holes, in the key's order; and a position at which each occurs."""
    if size <= 4 * len(key):
        example = np.full(size, NONE)
        example[key] = np.arange(len(key))
        used = example != NONE
        return (np.cumsum(used, dtype=np.int32) - 1)[key], example[used]
    order, ordered = stable_order(key, size)
    begins = changes(ordered)
    codes = np.empty(len(key), np.int32)
    codes[order] = np.cumsum(begins, dtype=np.int32) - 1
    return codes, order[begins]


def looked_up(table: NDArray[Any], codes: Codes, none: Any) -> NDArray[Any]:
    """`table[codes]`, with `none` for NONE."""
    return np.append(table, np.array(none, table.dtype)).take(codes)


def labels_at(labels: pl.DataFrame, codes: Codes) -> pl.DataFrame:
    return labels.select(pl.all().gather(nullable(codes)))


def nullable(codes: Codes) -> pl.Series:
    return pl.Series(codes).cast(pl.UInt32, strict=False)  # NONE does not fit, and so turns null


def previous(values: NDArray[Any], fill: Any) -> NDArray[Any]:
    return np.concatenate(([fill], values[:-1]), dtype=values.dtype)[: len(values)]


def following(values: NDArray[Any], fill: Any) -> NDArray[Any]:
    return np.concatenate((values[1:], [fill]), dtype=values.dtype)[: len(values)]
