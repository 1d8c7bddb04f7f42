"""Lays states out on a grid if their labels say how, and fills its cells for a map."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from rlpe_offline.model.empirical import Codes, Floats, totals
from rlpe_offline.report import words
from rlpe_offline.report.states import plain_values, with_prizes

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation

# As (down, across), in the order of the columns of `headings`.
DIRECTIONS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
_WORDS = ("up north u n ↑", "right east r e →", "down south d s ↓", "left west l w ←")
_DIRECTION_OF = {word: direction for direction, names in enumerate(_WORDS) for word in names.split()}
_LEAST_AGREEMENT = 0.15  # of moves with their actions; below it, N and S are taken for mere letters
_CELLS = (r"^([A-Z])(\d{1,3})$", r"^([a-z])(\d{1,3})$", r"^[(\[]?(-?\d+)\s*[,|]\s*(-?\d+)[)\]]?$")

_MOST_LEVELS, _MOST_NAMED = 50, 24  # along one side
FAINTEST_ARROW = 0.05


@dataclass(frozen=True)
class Side:
    """The rows of a grid, or its columns."""

    title: str
    names: pl.Series  # of the rows or columns, in order
    place: Codes  # of each state
    is_ordered: bool

    def flipped(self) -> Side:
        return replace(self, names=self.names.reverse(), place=len(self.names) - 1 - self.place)


@dataclass(frozen=True)
class Grid:
    """Where each state stands on the map."""

    down: Side
    across: Side
    headings: Floats | None = None  # for each state, the policy's chance of each direction

    @property
    def is_a_place(self) -> bool:
        """Whether neighbouring cells are near each other, so that cells are best drawn square."""
        return self.headings is not None or (self.down.is_ordered and self.across.is_ordered)


@dataclass(frozen=True)
class Cells:
    """A grid that is cut to the size of a map.

    `table` has each cell's `row`, `column`, `value`, `n` and whether it is `starved`. A single state's has
    the columns of `with_prizes`. A pooled one has its `first` state, their number of `states`, and the share
    of them that is `thin`.
    """

    table: pl.DataFrame
    down: tuple[str, ...]
    across: tuple[str, ...]
    pooled: int  # the most states in a cell
    left_out: int  # states

    def key(self, has_arrows: bool) -> list[str]:
        """How to read the map, and what it leaves out."""
        thin = "cells whose states are mostly" if self.pooled > 1 else "states that are"
        return [
            "The bluer a cell, the more its state is worth.",
            "Red is below zero." * bool((self.table["value"] < 0).any()),
            "Arrows show where the policy heads: the larger, the more often." * has_arrows,
            f"A triangle marks {thin} starved of data." * self.table["starved"].any(),
            "A state with no steps has no value, and is grey." * self.table["value"].has_nulls(),
            f"Each cell is the mean of up to {self.pooled:,} neighbouring states, weighted by their steps."
            * (self.pooled > 1),
            f"Left out: {words.count(self.left_out, 'state')} in the quieter rows and columns."
            * bool(self.left_out),
        ]


def find_grid(result: Evaluation, columns: int | None = None) -> Grid | None:
    """Lays the states out, or gives None if their labels name no cells.

    With `columns`, the labels are whole numbers that count the cells row by row.
    """
    parts = _coordinates(result, columns)
    if not parts:
        return None
    edges = result.summary.get("edges", {})
    down, across = (_side(part, edges.get(part.name)) for part in parts)
    if down.title.lower() in ("x", "col", "column") or across.title.lower() in ("y", "row"):
        down, across = across, down
    grid = Grid(down.flipped() if down.title.lower() == "y" or down.title in edges else down, across)
    return _with_headings(grid, result)


def _coordinates(result: Evaluation, columns: int | None) -> list[pl.Series]:
    """Each state's row and column, or nothing if the labels do not give them."""
    counts = result.model.counts
    labels = counts.states["state"].cast(pl.String).alias("")
    if columns:
        numbers = labels.cast(pl.Int64, strict=False)
        one_each = numbers.drop_nulls().n_unique() == len(labels)
        return [numbers // columns, numbers % columns] if one_each else []
    if counts.parts:
        return [counts.states[name] for name in counts.parts] if len(counts.parts) == 2 else []
    for pattern in _CELLS:
        if labels.head(100).str.contains(pattern).all() and labels.str.contains(pattern).all():
            parts = [labels.str.extract(pattern, group) for group in (1, 2)]
            sizes = [part.n_unique() for part in parts]
            distinct = pl.DataFrame({"down": parts[0], "across": parts[1]}).n_unique() == len(labels)
            # Names such as Q1, Q2 and S7 fill too little of a grid to be one.
            return parts if distinct and min(sizes) > 1 and 2 * len(labels) > sizes[0] * sizes[1] else []
    return []


def _side(part: pl.Series, edges: list[float] | None) -> Side:
    levels = part.unique().sort(nulls_last=True)
    numbers = levels.cast(pl.String).cast(pl.Float64, strict=False)
    is_numeric = numbers.null_count() == levels.null_count()
    levels = levels.gather(numbers.arg_sort(nulls_last=True)) if is_numeric else levels
    place = part.to_frame("level").join(
        levels.to_frame("level").with_row_index(), on="level", nulls_equal=True, maintain_order="left"
    )
    names = levels
    if edges:
        cuts = [words.number(edge) for edge in edges]
        spans = [f"< {cuts[0]}", *map("{} to {}".format, cuts, cuts[1:]), f"≥ {cuts[-1]}"]
        names = pl.Series(spans).gather(levels.cast(pl.Int64))
    is_ordered = (is_numeric or part.dtype.is_temporal()) and not levels.has_nulls()
    return Side(part.name, names, place["index"].to_numpy().astype(np.intp), is_ordered)


def _with_headings(grid: Grid, result: Evaluation) -> Grid:
    """Adds the policy's directions, and turns the grid so that 'up' in the log is up on the page."""
    empirical, policy = result.estimate.empirical, result.estimate.policy
    direction = _directions(empirical.counts.actions)[empirical.pair_action]
    if 2 * empirical.pair_weight[direction >= 0].sum() <= empirical.pair_weight[direction < 0].sum():
        return grid
    steps = empirical.steps.filter(pl.col("next_state").is_not_null())
    way = _directions(empirical.counts.actions)[steps["action"].to_numpy()]
    intended = DIRECTIONS[way] * (steps["weight_sum"].to_numpy() * (way >= 0))[:, None]
    source, target = steps["state"].to_numpy(), steps["next_state"].to_numpy()

    def agreement(sides: tuple[Side, ...]) -> float:
        moved = np.column_stack([np.sign(side.place[target] - side.place[source]) for side in sides])
        return float((moved * intended).sum())

    ways = [(side, side.flipped()) for side in (grid.down, grid.across)]
    down, across = max([*product(*ways), *product(*reversed(ways))], key=agreement)
    if agreement((down, across)) < _LEAST_AGREEMENT * np.abs(intended).sum():
        return grid
    chances = [empirical.by_state(policy.chance * (direction == way)) for way in range(4)]
    headings = np.column_stack(chances) + _unlogged_headings(result)
    return Grid(down, across, headings[:-1])


def _directions(actions: pl.Series) -> Codes:
    text = actions.cast(pl.String).str.to_lowercase()
    return text.replace_strict(_DIRECTION_OF, default=-1, return_dtype=pl.Int64).fill_null(-1).to_numpy()


def _unlogged_headings(result: Evaluation) -> Floats:
    """Where the policy heads with actions that the log lacks."""
    empirical, policy = result.estimate.empirical, result.estimate.policy
    absent = result.coverage.filter(status="unseen") if policy.missing.any() else None
    if absent is None:
        return np.zeros((empirical.size, 4))
    codes = empirical.counts.states.select("state").with_row_index("code")
    absent = absent.join(codes, on="state")
    direction, chance = _directions(absent["action"]), absent["probability"].to_numpy()
    state = absent["code"].to_numpy().astype(np.intp)
    return np.column_stack([totals(state, chance * (direction == way), empirical.size) for way in range(4)])


def fill_cells(result: Evaluation, grid: Grid) -> Cells:
    """Gives each cell its state or, along a side with too many levels, its neighbouring states."""
    visits = result.values["visits"].to_numpy()
    (row, down, tall), (column, across, wide) = _fit_side(grid.down, visits), _fit_side(grid.across, visits)
    inside = np.flatnonzero((row >= 0) & (column >= 0))
    places = {"row": row[inside], "column": column[inside]}
    if tall * wide > 1:
        table = _pool(plain_values(result)[inside].with_columns(**places))
    else:
        table = with_prizes(result, inside).with_columns(**places, starved=pl.col("status") == "starved")
    return Cells(table, tuple(down), tuple(across), tall * wide, len(row) - len(inside))


def _fit_side(side: Side, visits: Floats) -> tuple[Codes, list[str], int]:
    """Each state's row or column (-1 for none), their names, and how many levels share one."""
    levels = len(side.names)
    if side.is_ordered or levels <= _MOST_NAMED:
        share = -(-levels // _MOST_LEVELS)
        return side.place // share, words.distinct_labels(side.names.gather_every(share), 28), share
    kept = np.sort(np.argsort(-totals(side.place, visits, levels), kind="stable")[:_MOST_NAMED])
    place = np.full(levels, -1)
    place[kept] = np.arange(len(kept))
    return place[side.place], words.distinct_labels(side.names.gather(kept), 28), 1


def _pool(states: pl.DataFrame) -> pl.DataFrame:
    weight = pl.col("n") * pl.col("value").is_finite()
    mean = (pl.col("value") * weight).filter(weight > 0).sum() / weight.sum()
    blocks = states.group_by("row", "column").agg(
        value=mean.fill_nan(None).round_sig_figs(6),
        first=pl.col("state").first(),
        states=pl.len(),
        n=pl.col("n").sum(),
        thin=pl.col("status").is_in(["starved", "unseen"]).mean(),
    )
    return blocks.with_columns(starved=pl.col("thin") > 0.5).sort("row", "column")
