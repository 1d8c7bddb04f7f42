"""The map: lays states out on a grid if their labels say how, and draws their values and the policy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

import altair as alt
import numpy as np
import polars as pl

from rlpe_offline.model.empirical import Codes, Floats, totals
from rlpe_offline.report import words
from rlpe_offline.report.charts import marks
from rlpe_offline.report.charts.marks import INK, MUTED, TIP, Row, as_given, chart_of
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
_ROOM_FOR_FIGURES, _ROOM_FOR_ARROWS = 44, 20  # pixels
_ARROW = "M0,-1.1L0.8,0.5L0,0.1L-0.8,0.5Z"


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


def map_chart(result: Evaluation, grid: Grid) -> alt.LayerChart:
    """Draws the values on the grid, with the policy's arrows."""
    visits = result.values["visits"].to_numpy()
    (row, down, tall), (column, across, wide) = _fit_side(grid.down, visits), _fit_side(grid.across, visits)
    width, height = size = _cell_size(grid, len(down), len(across))
    inside = np.flatnonzero((row >= 0) & (column >= 0))
    is_pooled = tall * wide > 1
    found = (
        _pooled_cells(result, inside, row, column) if is_pooled else _state_cells(result, inside, row, column)
    )
    rows = [cell | marks.cell_frame(cell["row"], cell["column"], size) for cell in found]
    base, scale = chart_of(rows), marks.value_scale(cell["value"] for cell in rows)
    legend = alt.Legend(title="Value", gradientLength=160, gradientThickness=10, offset=30, tickCount=4)
    has_values = any(marks.finite(cell["value"]) is not None for cell in rows)
    layers = [
        base.mark_rect(fill=marks.GREY, tooltip=TIP).encode(**marks.FRAME),
        base.mark_rect(tooltip=TIP).encode(
            fill=alt.Fill("value:Q", scale=scale, legend=legend if has_values else None), **marks.FRAME
        ),
        *marks.cell_headers(down, across, size),
        marks.cell_captions(words.label(grid.down.title), words.label(grid.across.title), height * len(down)),
        *_markings(base, width, height),
    ]
    has_arrows = grid.headings is not None and width >= _ROOM_FOR_ARROWS and not is_pooled
    if grid.headings is not None and has_arrows:
        layers.append(_arrows(rows, grid.headings, width))
    thin = "cells whose states are mostly" if is_pooled else "states that are"
    key = [
        "The bluer a cell, the more its state is worth; the redder, the more it costs.",
        "Arrows show where the policy heads: the larger, the more often." * has_arrows,
        f"A triangle marks {thin} starved of data." * any(cell["starved"] for cell in rows),
        "A state with no steps has no value, and is grey." * any(cell["value"] is None for cell in rows),
        f"Each cell is the mean of up to {tall * wide:,} neighbouring states, weighted by their steps."
        * is_pooled,
        f"Left out: {words.count(len(row) - len(inside), 'state')} in the quieter rows and columns."
        * (len(inside) < len(row)),
    ]
    return marks.titled_chart(
        layers, "The values on a map", key, width=width * len(across), height=height * len(down)
    )


def _cell_size(grid: Grid, rows: int, columns: int) -> tuple[int, int]:
    """A cell's width and height: square if the grid is a place, and otherwise wide enough for figures."""
    width, height = (min(max(620 // count, 12), 92) for count in (columns, rows))
    if grid.headings is not None or (grid.down.is_ordered and grid.across.is_ordered):
        return min(width, height), min(width, height)
    return width, min(width, height)


def _fit_side(side: Side, visits: Floats) -> tuple[Codes, list[str], int]:
    """Each state's row or column (-1 for none), their names, and how many levels share one."""
    levels = len(side.names)
    if side.is_ordered or levels <= _MOST_NAMED:
        share = -(-levels // _MOST_LEVELS)
        return side.place // share, [words.label(name, 28) for name in side.names.gather_every(share)], share
    kept = np.sort(np.argsort(-totals(side.place, visits, levels), kind="stable")[:_MOST_NAMED])
    place = np.full(levels, -1)
    place[kept] = np.arange(len(kept))
    return place[side.place], [words.label(name, 28) for name in side.names.gather(kept)], 1


def _state_cells(result: Evaluation, inside: Codes, row: Codes, column: Codes) -> list[Row]:
    def figures(state: Row) -> tuple[str, str]:
        if state["status"] == "terminal":
            return "end", marks.prize_text(state)
        if state["status"] == "unseen":
            return "?", "unseen"
        return marks.value_text(state), f"n = {words.count(state['n'])}"

    return [
        {
            **{"code": state["code"], "row": int(row[state["code"]]), "column": int(column[state["code"]])},
            **dict(zip(("figure", "note"), figures(state), strict=True)),
            "value": state["value"],
            "starved": state["status"] == "starved",
            "terminal": state["status"] == "terminal",
            "tip": marks.state_tip(state),
            **marks.outline(state["status"]),
        }
        for state in with_prizes(result, inside).iter_rows(named=True)
    ]


def _pooled_cells(result: Evaluation, inside: Codes, row: Codes, column: Codes) -> list[Row]:
    weight = pl.col("n") * pl.col("value").is_finite()
    mean = (pl.col("value") * weight).filter(weight > 0).sum() / weight.sum()
    blocks = (
        plain_values(result)
        .with_columns(row=row, column=column)[inside]
        .group_by("row", "column")
        .agg(
            value=mean.fill_nan(None).round_sig_figs(6),
            first=pl.col("state").first(),
            states=pl.len(),
            steps=pl.col("n").sum(),
            thin=pl.col("status").is_in(["starved", "unseen"]).mean(),
        )
        .sort("row", "column")
    )
    return [
        {name: block[name] for name in ("row", "column", "value")}
        | {
            "starved": block["thin"] > 0.5,
            "terminal": False,
            **marks.outline("ok"),
            "figure": words.number(block["value"]),
            "note": "",
            "tip": {
                "States": f"{block['states']:,}, from {words.label(block['first'], 30)}",
                "Mean value": words.number(block["value"]),
                "Steps logged": words.count(block["steps"]),
                "Starved or unseen": words.percent(block["thin"]),
            },
        }
        for block in blocks.iter_rows(named=True)
    ]


def _markings(base: alt.Chart, width: int, height: int) -> list[Any]:
    if width < _ROOM_FOR_FIGURES or height < 20:
        terminals = base.transform_filter("datum.terminal").mark_rect(filled=False, stroke=INK)
        return [
            terminals.encode(**marks.FRAME),
            marks.warning_signs(base, min(width, height) // 4 + 1, min(width, height)),
        ]
    text = base.encode(**marks.MIDDLE)
    fit: Row = {"limit": width - 6, "tooltip": TIP}
    is_roomy = min(width, height) > 60
    figure = text.mark_text(dy=-6 * is_roomy, fontSize=14 if is_roomy else 11, fontWeight="bold", **fit)
    note = text.mark_text(dy=9, fontSize=11, **fit)
    return [
        base.mark_rect(**marks.OUTLINED).encode(**marks.FRAME),
        marks.warning_signs(base, 9, 60),
        figure.encode(text="figure:N"),
        *[note.encode(text="note:N")] * is_roomy,
    ]


def _arrows(rows: list[Row], headings: Floats, side: float) -> Any:
    reach = side * (0.36 if side >= _ROOM_FOR_FIGURES else 0.18)
    arrows = [
        {"x": cell["x"] + across * reach, "y": cell["y"] + down * reach, "angle": 90 * way}
        | {"size": round(chance * max(side, 50) ** 2 / 16, 1), "colour": INK if chance >= 0.5 else MUTED}
        for cell in rows
        for way, ((down, across), chance) in enumerate(
            zip(DIRECTIONS.tolist(), headings[cell["code"]].tolist(), strict=True)
        )
        if chance >= 0.05 and not cell["terminal"]
    ]
    mark = chart_of(arrows).mark_point(shape=_ARROW, strokeWidth=0, opacity=1)
    return mark.encode(**as_given(x="x", y="y", angle="angle", size="size", fill="colour"))
