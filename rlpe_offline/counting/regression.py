"""A regression on observations that also predicts each point without the point's own episode.

It is a smooth part, which is ridge regression on random waves, and a forest of extra-trees on what that
leaves. Episodes that were held out choose how far each part is shrunk, so nothing needs tuning.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.counting.batches import map_in_threads
from rlpe_offline.steps.codes import Codes
from rlpe_offline.steps.tree import Feature, level_names

Floats: TypeAlias = NDArray[np.float64]
Points: TypeAlias = NDArray[np.float32]  # a row for each observation, and a column for each feature

_RANKS, _MOST_LEVELS = 1000, 30
_WAVES, _FOLDS = 400, 5
_FREQUENCY = 3.0
_PENALTIES = np.geomspace(1e-6, 1, 7)
_SHRINKAGES = np.array([0, 3, 10, 30, 100, 1000, 1e9])
_LEAF = 3
_SHUFFLED = 4000
_IRRELEVANT = 0.02
_BEYOND_CHANCE = 24  # χ² with 7 degrees of freedom passes it once in 1,000
_CELLS_A_TREE = 200_000
_ROWS_AT_ONCE = 50_000


@dataclass(frozen=True)
class Scale:
    """Turns observations into ranks and points, so that units do not matter, and outliers hardly."""

    features: tuple[Feature, ...]
    edges: tuple[tuple[float, ...], ...]  # of each feature

    @classmethod
    def fit(cls, observations: pl.DataFrame, numeric: Sequence[int]) -> Self:
        """A numeric part is one feature. Any other has one for each of its commonest labels."""
        edges: dict[Feature, tuple[float, ...]] = {}
        for part, cells in enumerate(observations):
            if part in numeric:
                numbers = Feature(part).of(cells)
                has_empty = bool(np.isneginf(numbers).any())
                edges[Feature(part, None, has_empty)] = _round_quantiles(numbers[np.isfinite(numbers)])
            else:
                counted = level_names(cells).drop_nulls().rename("level").value_counts()
                commonest = counted.sort("count", "level", descending=[True, False]).head(_MOST_LEVELS)
                edges |= {Feature(part, level): (1.0,) for level in commonest["level"]}
        return cls(tuple(edges), tuple(edges.values()))

    def ranks(self, observations: pl.DataFrame) -> Points:
        """For each feature, how many of its edges lie at or below it."""
        ranks = np.empty((observations.height, len(self.features)), np.float32)
        for at, (feature, edges) in enumerate(zip(self.features, self.edges, strict=True)):
            ranks[:, at] = np.searchsorted(edges, feature.of(observations[:, feature.part]), side="right")
        return ranks

    def points(self, observations: pl.DataFrame) -> Points:
        """Each rank, plus how far along the range its edge lies. Ranks alone squeeze the thin tails."""
        points = self.ranks(observations)
        for ranks, edges in zip(points.T, self.edges, strict=True):
            if edges:
                along = np.interp((edges[0], *edges), (edges[0], edges[-1]), (0, len(edges) - 1))
                ranks += along[ranks.astype(np.intp)]
        return points


def _round_quantiles(numbers: Floats) -> tuple[float, ...]:
    """Quantiles with only the digits that tell them from their neighbours, since rules show them."""
    if not len(numbers):
        return ()
    quantiles = np.unique(np.sort(numbers)[np.linspace(0, len(numbers) - 1, _RANKS).astype(int)])
    gaps = np.diff(quantiles, prepend=quantiles[0] - np.abs(quantiles).max() - 1)
    digits = np.ceil(-np.log10(gaps / 2)).astype(int).tolist()
    return tuple(
        sorted({round(edge, own) + 0.0 for edge, own in zip(quantiles.tolist(), digits, strict=True)})
    )


@dataclass(frozen=True, eq=False)
class Cases:
    """Points, of which the first ones have a target and a weight. The others are only predicted."""

    points: Points
    weight: Floats
    piece: Codes  # for each point, its episode or its part of a long one

    @property
    def size(self) -> int:
        return len(self.weight)

    def best(self, predictions: NDArray[Any], target: Floats) -> int:
        """The column of held-out predictions that comes closest."""
        return int(np.argmin(self.weight @ (predictions[: self.size] - target[:, None]) ** 2))


@dataclass(frozen=True, eq=False)
class Forest:
    """Extra-trees, with a value for each node."""

    trees: Sequence[Any]
    values: Sequence[Floats]

    @classmethod
    def fit(
        cls,
        cases: Cases,
        target: Floats,
        pairs: int,
        random: np.random.Generator,
        endings: Iterable[Points] = (),
    ) -> tuple[Self, Floats]:
        """Grow each pair of trees on two random halves of the episodes.

        Also gives a row of held-out predictions for the points, and one for each of `endings`, which takes
        the place of every point's last features.
        """
        from sklearn.tree import ExtraTreeRegressor

        unit, most = target.std() or 1.0, max(_CELLS_A_TREE // cases.points.shape[1], 5000)

        def grow(job: tuple[NDArray[np.bool_], int]) -> tuple[Any, Floats, Codes, list[Codes]]:
            is_held_out, seed = job
            own, held = np.flatnonzero(~is_held_out[: cases.size]), np.flatnonzero(is_held_out)
            own = np.random.default_rng(seed).permutation(own)[:most] if len(own) else np.arange(cases.size)
            tree = ExtraTreeRegressor(min_samples_leaf=_LEAF, random_state=seed)
            tree.fit(cases.points[own], target[own] / unit, cases.weight[own], check_input=False)
            leaves = [tree.apply(points := cases.points[held], check_input=False)]
            for ending in endings:
                points[:, -len(ending) :] = ending
                leaves.append(tree.apply(points, check_input=False))
            return tree, unit * _shrunk_values(tree.tree_), held, leaves

        halves = [(random.permutation(cases.piece.max() + 1) % 2 == 0)[cases.piece] for _ in range(pairs)]
        jobs = [(side, int(random.integers(2**31))) for half in halves for side in (half, ~half)]
        grown = list(map_in_threads(grow, jobs))
        tried = np.zeros((len(cases.points), len(_SHRINKAGES)))
        for _, values, held, leaves in grown:
            tried[held] += values[leaves[0]] / pairs
        best, predictions = cases.best(tried, target), np.zeros((len(grown[0][3]), len(cases.points)))
        for _, values, held, leaves in grown:
            predictions[:, held] += values[:, best][leaves] / pairs
        return cls([tree for tree, *_ in grown], [own[1][:, best].copy() for own in grown]), predictions

    def predict(self, points: Points) -> Floats:
        each = zip(self.trees, self.values, strict=True)
        return np.asarray(
            sum(own[tree.apply(points, check_input=False)] / len(self.trees) for tree, own in each)
        )


def _shrunk_values(tree: Any) -> Floats:
    """Each node's value under each shrinkage k:

    value = its parent's + (its mean − its parent's) / (1 + k / its parent's rows)
    """
    means, low, high, rows = tree.value[:, 0, 0], tree.children_left, tree.children_right, tree.n_node_samples
    values, level = np.full((len(means), len(_SHRINKAGES)), means[0]), np.zeros(1, np.intp)
    while len(level := level[low[level] > 0]):
        parents, level = np.tile(level, 2), np.append(low[level], high[level])
        change = (means[level] - means[parents])[:, None]
        values[level] = values[parents] + change / (1 + _SHRINKAGES / rows[parents, None])
    return values


def find_relevance(cases: Cases, target: Floats, random: np.random.Generator) -> Floats:
    """For each feature, how much the error on other episodes grows when it is shuffled. The most is 1."""
    piece, target = cases.piece[: cases.size], target - target.mean()
    own, other = np.flatnonzero(piece % 3 > 0), np.flatnonzero(piece % 3 == 0)
    if not len(own):
        return np.ones(cases.points.shape[1])
    forest, _ = Forest.fit(Cases(cases.points[own], cases.weight[own], piece[own]), target[own], 4, random)
    other = random.permutation(other)[:_SHUFFLED]
    points, errors = cases.points[other], []

    def error() -> float:
        return float(cases.weight[other] @ (forest.predict(points) - target[other]) ** 2)

    for column in points.T:
        kept, column[:] = column.copy(), random.permutation(column)
        errors.append(error())
        column[:] = kept
    growth = (np.array(errors) - error()).clip(0)
    shares: Floats = growth / (growth.max() or 1)
    return np.where(shares < _IRRELEVANT, 0.0, shares**0.7)


def explain(cases: Cases, target: Floats) -> NDArray[np.bool_]:
    """For each feature, whether the target's means in eight ranges of it differ beyond chance."""
    target = cases.weight * (target - np.average(target, weights=cases.weight))
    chi_squares = []
    for column in cases.points[: cases.size].T:
        ranges = (8 * column / (column.max() + 1)).astype(np.intp)
        squares = np.bincount(ranges, target**2)
        chi_squares.append(np.sum(np.bincount(ranges, target)[squares > 0] ** 2 / squares[squares > 0]))
    return np.array(chi_squares) > _BEYOND_CHANCE


@dataclass(frozen=True, eq=False)
class Waves:
    """Ridge regression on cos(w·x + b), for random w and b. It is made once, for many targets."""

    cases: Cases
    frequencies: Points
    phases: Points

    @classmethod
    def draw(cls, cases: Cases, relevance: Floats, random: np.random.Generator) -> Self:
        """The waves are shorter along the features of more `relevance`."""
        lengths = _FREQUENCY * random.random(_WAVES) * np.sqrt(relevance)[:, None]
        frequencies = lengths * random.normal(size=lengths.shape) / cases.points.std(0).clip(0.5)[:, None]
        return cls(
            cases, frequencies.astype(np.float32), random.uniform(0, 2 * np.pi, _WAVES).astype(np.float32)
        )

    def at(self, points: Points) -> Points:
        return np.cos(points @ self.frequencies + self.phases)

    def fit(self, target: Floats) -> tuple[Floats, Floats]:
        """The waves' amplitudes, and the held-out predictions. `target` has a mean of 0."""
        cases, weighted = self.cases, np.zeros(len(self.cases.points), np.float32)
        weighted[: cases.size] = cases.weight * target / (unit := target.std() or 1.0)
        sums = [weighted[rows] @ waves for rows, waves, _ in self._folds]
        tried, amplitudes = np.zeros((len(weighted), len(_PENALTIES))), []
        for (rows, waves, (sizes, axes)), own in zip(self._folds, sums, strict=True):
            along = axes.T @ (np.sum(sums, 0) - own)
            amplitudes.append(axes @ (along[:, None] / (sizes[:, None] + _PENALTIES * cases.weight.sum())))
            tried[rows] = unit * (waves @ amplitudes[-1].astype(np.float32))
        best = cases.best(tried, target)
        return unit * np.mean(amplitudes, 0)[:, best], tried[:, best]

    @cached_property
    def _folds(self) -> list[tuple[Codes, Points, tuple[Floats, Floats]]]:
        """For each fold its points, their waves, and the eigensystem of the other folds' products."""
        cases = self.cases
        weight = np.append(cases.weight, np.zeros(len(cases.points) - cases.size))
        rows = [np.flatnonzero(cases.piece % _FOLDS == fold) for fold in range(_FOLDS)]
        waves = [self.at(cases.points[own]) for own in rows]
        scaled = (np.sqrt(weight[own, None]) * at for own, at in zip(rows, waves, strict=True))
        products = [own.T @ own for own in scaled]
        total = np.sum(products, 0)
        return list(zip(rows, waves, (np.linalg.eigh(total - own) for own in products), strict=True))


@dataclass(frozen=True, eq=False)
class Regression:
    """A target as its mean, plus waves, plus a forest."""

    mean: float
    waves: Waves
    amplitudes: Floats
    forest: Forest
    held_out: Floats  # for each of the cases' points

    @classmethod
    def fit(cls, waves: Waves, target: Floats, pairs: int, random: np.random.Generator) -> Self:
        cases = waves.cases
        mean = float(np.average(target, weights=cases.weight))
        amplitudes, smooth = waves.fit(target - mean)
        forest, (rest,) = Forest.fit(cases, target - mean - smooth[: cases.size], pairs, random)
        return cls(mean, waves, amplitudes, forest, mean + smooth + rest)

    def predict(self, points: Points) -> Floats:
        blocks = np.array_split(points, 1 + len(points) // _ROWS_AT_ONCE)
        smooth = np.concatenate([self.waves.at(block) @ self.amplitudes for block in blocks])
        return self.mean + smooth + self.forest.predict(points)
