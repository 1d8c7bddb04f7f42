"""What a composite state's parts say about it, as the columns of a regression.

See docs/method.md#borrowing-between-states.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl
from scipy.sparse import block_diag, csr_array

from rlpe_offline.model.empirical import Codes, Floats, Matrix
from rlpe_offline.parsing.labels import find_labels

_KNOTS, _PAIR_KNOTS, _FINE_KNOTS = (2, 3, 5, 9), (3, 5), 9
_GRID = 128  # a number's place among its part's numbers is rounded to this many steps
_MOST_LEVELS = 150  # of one part; the rarer ones get no column of their own
_MOST_PAIR_COLUMNS = 100
_MOST_COLUMNS = 600
_MOST_WITH_FINE_PAIRS = 400  # columns, since these gain less for what they cost
_MOST_TERMS = 28  # seven parts and all their pairs


@dataclass(frozen=True, eq=False)
class Levels:
    """The values that one part takes."""

    labels: pl.Series  # those with a column of their own
    numbers: Floats  # those that are numbers, sorted; empty if the part is no scale

    @classmethod
    def of(cls, cells: pl.Series) -> Levels:
        counted = cells.alias("label").value_counts().sort("count", "label", descending=[True, False])
        numbers = np.unique(_as_numbers(counted["label"]))
        numbers = numbers[np.isfinite(numbers)]
        is_scale = len(numbers) > max(2, counted.height / 2)
        return cls(counted["label"].head(_MOST_LEVELS), numbers if is_scale else numbers[:0])

    def keys(self, cells: pl.Series) -> Codes:
        """Pack each cell's level and its place on the scale into one number. A cell may lack either."""
        level = find_labels(self.labels, cells).fill_null(len(self.labels)).to_numpy().astype(np.intp)
        place = np.full(len(cells), np.nan)
        if len(self.numbers):  # by rank, so that a few huge numbers do not squeeze the rest together
            place = np.interp(_as_numbers(cells), self.numbers, np.linspace(0, _GRID, len(self.numbers)))
        keys: Codes = level * (_GRID + 2) + np.nan_to_num(place, nan=_GRID + 1).round().astype(np.intp)
        return keys

    def basis(self, keys: Codes, knots: int | None) -> Floats:
        """Hat functions at this many even knots or, without knots, a column for each level."""
        level, place = np.divmod(keys[:, None], _GRID + 2)
        if knots is None:
            return np.equal(level, np.arange(len(self.labels))).astype(float)
        hats: Floats = (1 - np.abs(place / _GRID * (knots - 1) - np.arange(knots))).clip(0)
        return hats * (place <= _GRID)

    def coarsened(self, knots: int) -> int | None:
        """These knots, if the part is a scale with more values than that."""
        return knots if len(self.numbers) > knots else None


def _as_numbers(cells: pl.Series) -> Floats:
    plain = cells.to_physical() if cells.dtype.is_temporal() else cells
    if not plain.dtype.is_numeric():
        plain = plain.cast(pl.String).str.strip_chars()
    return plain.cast(pl.Float64, strict=False).to_numpy()


@dataclass(frozen=True)
class Term:
    """The effect of one part, or the joint effect of two. Each block of columns is a product of bases."""

    parts: tuple[int, ...]
    blocks: tuple[tuple[int | None, ...], ...]  # for each block, the knots of each part


@dataclass(frozen=True, eq=False)
class Design:
    """The features of some states, F = cells × columns. The two factors are far smaller than F."""

    cells: Matrix  # for each state, a 1 at the values that it has in each term
    columns: Matrix  # the features of those values

    def times(self, coefficients: Floats) -> Floats:
        """F θ."""
        return np.asarray(self.cells @ (self.columns @ coefficients))

    def matrix(self) -> Matrix:
        """F itself."""
        return csr_array(self.cells @ self.columns)


@dataclass(frozen=True, eq=False)
class Features:
    """The columns that describe a composite state. The first, which is block 0, is the intercept."""

    levels: tuple[Levels, ...]
    terms: tuple[Term, ...]
    block: Codes  # of each column

    @classmethod
    def of(cls, states: pl.DataFrame) -> Features:
        """Choose features for states with these parts: each part's own, then pairs while there is room."""
        levels = tuple(map(Levels.of, states.iter_columns()))
        terms: list[Term] = []
        widths = [1]
        for term, room in _candidates(levels):
            own = [_width(levels, term.parts, block) for block in term.blocks]
            if own and sum(widths) + sum(own) <= room:
                terms.append(term)
                widths += own
            if len(terms) == _MOST_TERMS:
                break
        return cls(levels, tuple(terms), np.repeat(np.arange(len(widths)), widths))

    def design(self, states: pl.DataFrame) -> Design:
        """Work out the features of any states, logged or not."""
        used = {part for term in self.terms for part in term.parts}
        keys = {part: self.levels[part].keys(states.to_series(part)) for part in used}
        cell = np.zeros((states.height, 1 + len(self.terms)), np.int32)
        columns, count = [csr_array([[1.0]])], 1
        for at, term in enumerate(self.terms, 1):
            shape = ((_MOST_LEVELS + 1) * (_GRID + 2),) * len(term.parts)
            packed = np.ravel_multi_index([keys[part] for part in term.parts], shape)
            distinct, which = np.unique(packed, return_inverse=True)
            columns.append(csr_array(self._columns(term, np.unravel_index(distinct, shape))))
            cell[:, at] = count + which
            count += len(distinct)
        offsets = np.arange(0, cell.size + 1, cell.shape[1], dtype=np.int32)
        cells = csr_array((np.ones(cell.size), cell.ravel(), offsets), shape=(states.height, count))
        return Design(cells, csr_array(block_diag(columns)))

    def _columns(self, term: Term, keys: tuple[Codes, ...]) -> Floats:
        blocks = []
        for block in term.blocks:
            product = np.ones((len(keys[0]), 1))
            for part, own, knots in zip(term.parts, keys, block, strict=True):
                basis = self.levels[part].basis(own, knots)
                product = (product[:, :, None] * basis[:, None, :]).reshape(len(own), -1)
            blocks.append(product)
        return np.hstack(blocks)


def _candidates(levels: tuple[Levels, ...]) -> Iterator[tuple[Term, int]]:
    """The terms, most useful first, each with the number of columns that it may bring the whole to."""
    varying = [part for part, own in enumerate(levels) if len(own.labels) > 1]
    for part in varying:
        knots = dict.fromkeys([*map(levels[part].coarsened, _KNOTS), None])
        yield Term((part,), tuple((own,) for own in knots)), _MOST_COLUMNS
    pairs = list(combinations(varying[:_MOST_TERMS], 2))
    for pair in pairs:
        yield _joint_term(levels, pair, _PAIR_KNOTS), _MOST_COLUMNS
    for pair in pairs:
        if any(levels[part].coarsened(max(_PAIR_KNOTS)) for part in pair):
            yield _joint_term(levels, pair, (_FINE_KNOTS,)), _MOST_WITH_FINE_PAIRS


def _joint_term(levels: tuple[Levels, ...], pair: tuple[int, ...], knots: tuple[int, ...]) -> Term:
    blocks = dict.fromkeys(tuple(levels[part].coarsened(own) for part in pair) for own in knots)
    return Term(pair, tuple(own for own in blocks if _width(levels, pair, own) <= _MOST_PAIR_COLUMNS))


def _width(levels: tuple[Levels, ...], parts: tuple[int, ...], block: tuple[int | None, ...]) -> int:
    return int(np.prod([knots or len(levels[part].labels) for part, knots in zip(parts, block, strict=True)]))
