"""A decision tree as plain data. Its leaves are learned states, and each reads as a rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.parsing.labels import spelling


@dataclass(frozen=True)
class Feature:
    """A number that trees split on: a part of the state or, with `level`, whether the part has that label."""

    part: int
    level: str | None = None
    has_empty: bool = False  # an empty cell counts as lower than any number

    def of(self, cells: pl.Series) -> NDArray[np.float64]:
        if self.level is not None:
            return (level_names(cells) == self.level).fill_null(False).to_numpy().astype(float)
        numbers = cells.cast(pl.Float64).to_numpy()
        return np.where(np.isnan(numbers), -np.inf, numbers)

    def in_words(self, name: str, low: float | None, high: float | None) -> str:
        if self.level is not None:
            return f"{name} {'not ' * (low is None)}{self.level}"
        return f"{name} {range_in_words(low, high)}{' or empty' * (self.has_empty and low is None)}"


def level_names(cells: pl.Series) -> pl.Series:
    """Labels as text, however they were typed."""
    text = cells.cast(pl.String)
    distinct = text.unique()
    return text.replace(distinct, pl.select(spelling(pl.lit(distinct))).to_series())


def range_in_words(low: object, high: object) -> str:
    if low is None:
        return "any" if high is None else f"below {high}"
    return f"from {low}" if high is None else f"{low} to {high}"


@dataclass(frozen=True)
class Split:
    """A row goes on to the node `high` if its feature is at least the threshold, and else to `low`."""

    feature: Feature
    threshold: float
    low: int
    high: int


@dataclass(frozen=True)
class Tree:
    """Each node is a split, or None for a leaf. The root is node 0."""

    nodes: tuple[Split | None, ...] = (None,)

    @classmethod
    def from_json(cls, nodes: Sequence[Mapping[str, Any] | None]) -> Self:
        """Read back the nodes that `dataclasses.asdict` gave."""
        return cls(tuple(Split(**{**n, "feature": Feature(**n["feature"])}) if n else None for n in nodes))

    def leaves(self, parts: pl.DataFrame) -> pl.Series:
        """The number of the leaf that each row falls in."""
        columns = {own: own.of(parts[:, own.part]) for own in {node.feature for node in self.nodes if node}}
        leaves, waiting = np.zeros(parts.height, np.int64), [(0, np.arange(parts.height))]
        while waiting:
            at, rows = waiting.pop()
            if split := self.nodes[at]:
                is_high = columns[split.feature][rows] >= split.threshold
                waiting += [(split.low, rows[~is_high]), (split.high, rows[is_high])]
            else:
                leaves[rows] = at
        return pl.Series(leaves)

    def rules(self, names: Sequence[str]) -> pl.Series:
        """Each node's rule, such as `angle 0.02 to 0.05, speed below 1`, given the names of the parts."""
        paths: dict[int, dict[Feature, tuple[float | None, float | None]]] = {0: {}}
        for at, split in enumerate(self.nodes):  # a node comes before its children
            if split:
                low, high = paths[at].get(split.feature, (None, None))
                paths[split.low] = paths[at] | {split.feature: (low, split.threshold)}
                paths[split.high] = paths[at] | {split.feature: (split.threshold, high)}
        return pl.Series([_rule(paths[at], names) for at in range(len(self.nodes))])


def _rule(path: Mapping[Feature, tuple[float | None, float | None]], names: Sequence[str]) -> str:
    """A part that has one label need not say which others it lacks."""
    settled = {own.part for own, (low, _) in path.items() if own.level is not None and low is not None}
    conditions = [
        own.in_words(names[own.part], low, high)
        for own, (low, high) in path.items()
        if low is not None or own.part not in settled
    ]
    return ", ".join(conditions) or "any"
