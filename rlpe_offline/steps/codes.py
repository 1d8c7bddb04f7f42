"""Small integer codes for labels, and sorting by them. Two labels share a code only if they are equal."""

import math
from collections.abc import Iterable, Sequence
from threading import Lock
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.parsing.labels import as_typed, label_text, may_be_untidy, normalized, spelling
from rlpe_offline.sources.roles import column_named

Codes: TypeAlias = NDArray[np.signedinteger[Any]]
Mask: TypeAlias = NDArray[np.bool_]

_FEWEST_SLOTS, _SLOTS_A_LABEL, _MOST_SLOTS = 2**16, 256, 2**22
_GLANCE, _LONG_RUN = 2000, 16
_CACHED = 2**15  # numbers that are worked on at once


class Vocabulary:
    """Turns the text of a log's labels into polars' categorical codes, which are smaller and move faster."""

    def __init__(self, columns: Iterable[str]) -> None:
        own = {column: _Categories() for column in columns}
        self._categories = {column: own[column.removeprefix("next_")] for column in own}  # sides share them

    def apply(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with the text of its columns, or any other categories, as its own categories."""
        columns = (cells for cells in rows if cells.name in self._categories)
        texts = (cells for cells in columns if isinstance(cells.dtype, pl.String | pl.Categorical))
        return with_series(rows, (self._categories[text.name].apply(text) for text in texts))


def new_categories() -> pl.Categorical:
    """A type with categories of its own. The default ones belong to the whole process."""
    return pl.Categorical(pl.Categories.random())


class _Categories:
    """The categories of one column. Threads may share them.

    Among many labels, polars takes several times longer to find a code than to confirm one. So each cell's
    code is guessed from a text that had the same hash, and polars is asked only where the guess is wrong.
    """

    def __init__(self) -> None:
        self._dtype = new_categories()
        self._user = pl.Series([], dtype=self._dtype)  # polars forgets categories that no column uses
        self._lock = Lock()
        self._guesses = np.zeros(_FEWEST_SLOTS, np.uint32)
        self._texts = pl.Series([], dtype=pl.String)  # of each code

    def apply(self, text: pl.Series) -> pl.Series:
        if isinstance(text.dtype, pl.Categorical):
            codes, labels = _encode_column(text)
            return self.apply(labels).gather(codes)
        hashes, guesses = text.hash().to_numpy().view(np.int64), self._guesses
        codes = pl.Series(text.name, guesses.take(hashes & (len(guesses) - 1)))
        is_right = self._texts.gather(codes, null_on_oob=True) == text
        if is_right.sum() < len(text):
            wrong = is_right.ne_missing(True).arg_true()
            found = self._learn(text.gather(wrong))
            guesses = self._guesses
            guesses[hashes.take(wrong) & (len(guesses) - 1)] = found.fill_null(0).to_numpy()
            codes = codes.scatter(wrong, found)
        return codes.cat.to(self._dtype)

    def _learn(self, text: pl.Series) -> pl.Series:
        with self._lock:  # so that no lower code is still waiting for its text when these are read
            codes = text.cast(self._dtype).to_physical()
            highest: Any = codes.max()
            if highest is not None and highest >= len(self._texts):
                new = pl.int_range(len(self._texts), highest + 1, dtype=pl.UInt32, eager=True)
                self._texts = pl.concat([self._texts, new.cat.to(self._dtype).cast(pl.String)], rechunk=True)
            if len(self._guesses) < min(_MOST_SLOTS, _SLOTS_A_LABEL * len(self._texts)):
                slots = 1 << (_SLOTS_A_LABEL * len(self._texts)).bit_length()
                self._guesses = np.zeros(min(slots, _MOST_SLOTS), np.uint32)
        return codes


def with_series(frame: pl.DataFrame, columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Like `with_columns`, which would copy all the other columns if their pieces differ from these."""
    return pl.DataFrame(frame.to_dict() | {column.name: column for column in columns})


def as_whole_numbers(text: pl.Series) -> pl.Series:
    """The cells as integers if each is one, written plainly: 7, and not 007 or +7. Otherwise as they are."""
    whole = text.cast(pl.Int64, strict=False)
    if whole.is_empty() or whole.has_nulls():
        return text
    numbers = whole.to_numpy()
    places = range(1, len(str(numbers.max())))
    digits = len(numbers) + sum(np.count_nonzero(numbers >= 10**place) for place in places)
    return whole if digits == text.str.len_bytes().sum() else text


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame with its categories as text again."""
    return frame.with_columns(pl.selectors.categorical().cast(pl.String))


def encode(parts: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
    """Give each row a code, and return those with the label of each code. Some labels may be unused."""
    if parts.width == 1:
        codes, labels = _encode_column(parts.to_series())
        return codes, labels.to_frame()
    encoded = map(_encode_column, parts.iter_columns())
    dense, examples = densify(*pack((codes.to_numpy(), len(labels)) for codes, labels in encoded))
    return pl.Series(dense.view(np.uint32)), as_text(parts[examples])


def _encode_column(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    if column.dtype == pl.String:
        column = column.cast(new_categories())
    values: Any = column if column.dtype.is_numeric() else column.to_physical()
    low, high = values.min(), values.max()
    if values.dtype.is_integer() and low is not None and high - low < 2 * len(column) and abs(low) < 2**62:
        low = 0 if low >= 0 and high < 2 * len(column) else low  # then all batches have the same codes
        codes = values.cast(pl.Int64) - low if low else values
        labels = pl.int_range(low, high + 1, eager=True).cast(values.dtype)
    else:
        labels = values.drop_nulls().unique().sort()
        codes = values.replace_strict(labels, pl.int_range(len(labels), eager=True), return_dtype=pl.UInt32)
    if isinstance(column.dtype, pl.Categorical):
        labels = labels.cat.to(column.dtype).cast(pl.String)
    else:
        labels = labels.cast(column.dtype)
    codes = codes.cast(pl.UInt32, wrap_numerical=True)
    if codes.has_nulls():
        codes, labels = codes.fill_null(len(labels)), labels.extend_constant(None, 1)
    return codes, labels.alias(column.name)


def encode_labels(parts: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
    """Encode labels in their normal form. Only the distinct ones are normalized, not every cell."""
    codes, labels = encode(parts)
    texts = labels.select(pl.selectors.string())
    if not any(dtype.is_float() for dtype in labels.dtypes) and not any(map(may_be_untidy, texts)):
        return codes, labels
    tidy = labels.with_columns(normalized(pl.col(pl.String)), pl.selectors.float().fill_nan(None))
    if tidy.equals(labels):
        return codes, labels
    merged, labels = encode(tidy)
    return merged.gather(codes), labels


def named_part(text: str | None, parts: Sequence[str]) -> tuple[int, str] | None:
    """The position of the part that a text such as `event=purchase` names, and the label that it gives it."""
    text = text or ""
    for at in (at for at, letter in enumerate(text) if letter == "="):
        if name := column_named(text[:at].strip(), parts):
            return parts.index(name), text[at + 1 :]
    return None


def matching(labels: pl.DataFrame, wanted: Iterable[Any], parts: Sequence[str] = ()) -> pl.Series:
    """Which labels are among those that the user typed, whole or as PART=LABEL. `parts` names the columns."""
    typed = as_typed(wanted)
    if typed.is_empty():
        return pl.repeat(False, labels.height, eager=True)
    by_part = filter(None, (named_part(text, parts) for text in typed)) if parts else ()
    found = [matching(labels[:, [at]], [label]) for at, label in by_part]
    typed = pl.select(spelling(pl.lit(typed))).to_series()
    whole = spelling(label_text(labels.columns)).is_in(typed.implode()).fill_null(False)
    return labels.select(pl.any_horizontal(whole, *found)).to_series()


def look_up(of_labels: pl.Series, codes: pl.Expr) -> pl.Expr:
    """The entry of `of_labels` for each code, and null for no code."""
    return pl.lit(of_labels).gather(codes)


def pack(columns: Iterable[tuple[Codes, int]]) -> tuple[Codes, int]:
    """Combine codes, each with its bound, into one key that sorts as they do. Returns it with its bound."""
    (first, size), *others = columns
    narrow = size * math.prod(bound for _, bound in others) < 2**31
    key: Codes = first.astype(np.int32 if narrow else np.int64)
    for codes, bound in others:
        if size * bound >= 2**63:
            dense, examples = densify(key, size)
            key, size = dense.astype(np.int64), len(examples)
        key *= bound
        np.add(key, codes, out=key, dtype=key.dtype, casting="unsafe")
        size *= bound
    return key, size


def stable_order(key: Codes, size: int) -> tuple[Codes, Codes]:
    """The positions that sort a key below `size`, with ties in their own order; and the sorted key.

    numpy sorts plain integers several times faster than it, or polars, finds an order. So each position
    rides in the low bits of its key, and a key that leaves no room for that is sorted in two halves.
    """
    bits = (len(key) - 1).bit_length()
    if size << bits > 2**64:
        order, _ = stable_order(key & (2**32 - 1), 2**32)
        order = order.take(stable_order(key.take(order) >> 32, 2**32)[0])
        return order, key.take(order)
    both = np.left_shift(key, bits, dtype=np.int64)
    both |= np.arange(len(key), dtype=np.uint32)
    unsigned = both.view(np.uint64)
    unsigned.sort()
    order = both & (2**bits - 1)
    unsigned >>= np.uint64(bits)
    return order, both


def densify(key: Codes, size: int) -> tuple[Codes, Codes]:
    """Number a key's values from 0, in their order. Returns the numbers, and a position that has each."""
    if (key[1:] >= key[:-1]).all():
        begins = changes(key)
        return np.cumsum(begins, dtype=np.int32) - 1, np.flatnonzero(begins)
    if size <= 4 * len(key):
        example = np.full(size, -1)
        example[key] = np.arange(len(key))
        used = example >= 0
        return (np.cumsum(used, dtype=np.int32) - 1)[key], example[used]
    order, ordered = stable_order(key, size)
    begins = changes(ordered)
    codes = np.empty(len(key), np.int32)
    heads = np.flatnonzero(begins)
    begins[:1] = False
    codes[order] = np.cumsum(begins, dtype=np.int32)
    return codes, order.take(heads)


def find_sorted(known: Codes, wanted: Codes) -> Codes:
    """Where each wanted key is among the sorted, known ones. Searching in order spares most cache misses."""
    order, ordered = stable_order(wanted, 1 + int(wanted.max(initial=0)))
    places = np.empty(len(wanted), np.intp)
    places[order] = np.searchsorted(known, ordered)
    return places


def changes(values: NDArray[Any]) -> Mask:
    """True where a run of equal values begins."""
    begins = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=begins[1:])
    return begins


class Runs:
    """Some codes, with each run of equal ones taken as one if the first runs are long.

    numpy adds up a long run several times faster than it adds each amount to one place in turn.
    """

    def __init__(self, codes: Codes) -> None:
        are_long = len(codes) > 10 * _GLANCE and _LONG_RUN * changes(codes[:_GLANCE]).sum() < _GLANCE
        self._shape, self._heads = codes.shape, np.flatnonzero(changes(codes)) if are_long else None
        self.codes: Codes = codes if self._heads is None else codes.take(self._heads)

    def sums(self, amounts: Any) -> Any:
        """The amount that goes with each of `codes`."""
        if self._heads is None:
            return amounts
        return np.add.reduceat(np.broadcast_to(amounts, self._shape), self._heads)


def differs(columns: Sequence[str]) -> pl.Expr:
    """True on the first row, and on each that differs from the row above in one of these columns."""
    changed = [pl.col(name).ne_missing(pl.col(name).shift()) for name in columns]
    top = pl.repeat(False, pl.len()).shift(fill_value=True)
    return pl.any_horizontal(top, *changed)


def linear_recurrence(
    amounts: NDArray[np.float64], factors: NDArray[np.float64], *, backwards: bool = False
) -> NDArray[np.float64]:
    """x[i] = amounts[i] + factors[i] × x[i − 1]; or backwards, x[i] = amounts[i] + factors[i + 1] × x[i + 1].

    It is a triangular system with one band, which BLAS solves in a single pass.
    """
    from scipy.linalg.blas import dtbsv

    x = np.array(amounts, float)
    bands = np.empty((2, min(len(x), _CACHED + 1)), order="F")
    starts = range(0, len(x) - 1, _CACHED)
    for start in reversed(starts) if backwards else starts:
        part = slice(start, start + _CACHED + 1)  # with one number that the part before has settled
        own = bands[:, : len(x[part])]
        np.negative(factors[part], out=own[0])
        x[part] = dtbsv(1, own, x[part], trans=int(not backwards), diag=1)
    return x
