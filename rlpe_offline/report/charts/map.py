"""Values on a grid, with the policy's arrows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import altair as alt
import numpy as np
import polars as pl

from rlpe_offline.model.empirical import Codes, Floats, totals
from rlpe_offline.report import words
from rlpe_offline.report.charts import cells, parts
from rlpe_offline.report.charts.parts import INK, MUTED, TIP, Row, as_given, chart_of
from rlpe_offline.report.grid import DIRECTIONS, Grid, Side
from rlpe_offline.report.states import plain_values, with_prizes

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation

_MOST_LEVELS, _MOST_NAMED = 50, 24  # along one side
_ROOM_FOR_FIGURES, _ROOM_FOR_ARROWS = 44, 20  # pixels
_ARROW = "M0,-1.1L0.8,0.5L0,0.1L-0.8,0.5Z"


def map_chart(result: Evaluation, grid: Grid) -> alt.LayerChart:
    visits = result.values["visits"].to_numpy()
    (row, down, tall), (column, across, wide) = _fitted(grid.down, visits), _fitted(grid.across, visits)
    width, height = size = _cell_size(grid, len(down), len(across))
    inside = np.flatnonzero((row >= 0) & (column >= 0))
    is_pooled = tall * wide > 1
    found = _pooled(result, inside, row, column) if is_pooled else _single(result, inside, row, column)
    rows = [cell | cells.placed(cell["row"], cell["column"], size) for cell in found]
    base, scale = chart_of(rows), parts.value_scale(cell["value"] for cell in rows)
    legend = alt.Legend(title="Value", gradientLength=160, gradientThickness=10, offset=30, tickCount=4)
    has_values = any(parts.finite(cell["value"]) is not None for cell in rows)
    layers = [
        base.mark_rect(fill=parts.GREY, tooltip=TIP).encode(**cells.FRAME),
        base.mark_rect(tooltip=TIP).encode(
            fill=alt.Fill("value:Q", scale=scale, legend=legend if has_values else None), **cells.FRAME
        ),
        *cells.headers(down, across, size),
        cells.captions(words.label(grid.down.title), words.label(grid.across.title), height * len(down)),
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
    return parts.finished(
        layers, "The values on a map", key, width=width * len(across), height=height * len(down)
    )


def _cell_size(grid: Grid, rows: int, columns: int) -> tuple[int, int]:
    """Square if the grid is a place. Otherwise as wide as there is room, so that figures fit."""
    width, height = (min(max(620 // count, 12), 92) for count in (columns, rows))
    if grid.headings is not None or (grid.down.is_ordered and grid.across.is_ordered):
        return min(width, height), min(width, height)
    return width, min(width, height)


def _fitted(side: Side, visits: Floats) -> tuple[Codes, list[str], int]:
    """Each state's row or column (-1 for none), their names, and how many levels share one."""
    levels = len(side.names)
    if side.is_ordered or levels <= _MOST_NAMED:
        share = -(-levels // _MOST_LEVELS)
        return side.place // share, [words.label(name, 28) for name in side.names.gather_every(share)], share
    kept = np.sort(np.argsort(-totals(side.place, visits, levels), kind="stable")[:_MOST_NAMED])
    place = np.full(levels, -1)
    place[kept] = np.arange(len(kept))
    return place[side.place], [words.label(name, 28) for name in side.names.gather(kept)], 1


def _single(result: Evaluation, inside: Codes, row: Codes, column: Codes) -> list[Row]:
    def figures(state: Row) -> tuple[str, str]:
        if state["status"] == "terminal":
            return "end", parts.prize_text(state)
        if state["status"] == "unseen":
            return "?", "unseen"
        return parts.value_text(state), f"n = {words.count(state['n'])}"

    return [
        {
            **{"code": state["code"], "row": int(row[state["code"]]), "column": int(column[state["code"]])},
            **dict(zip(("figure", "note"), figures(state), strict=True)),
            "value": state["value"],
            "starved": state["status"] == "starved",
            "terminal": state["status"] == "terminal",
            "tip": parts.state_tip(state),
            **parts.outline(state["status"]),
        }
        for state in with_prizes(result, inside).iter_rows(named=True)
    ]


def _pooled(result: Evaluation, inside: Codes, row: Codes, column: Codes) -> list[Row]:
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
            **parts.outline("ok"),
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
            terminals.encode(**cells.FRAME),
            cells.warning_signs(base, min(width, height) // 4 + 1, min(width, height)),
        ]
    text = base.encode(**cells.MIDDLE)
    fit: Row = {"limit": width - 6, "tooltip": TIP}
    is_roomy = min(width, height) > 60
    figure = text.mark_text(dy=-6 * is_roomy, fontSize=14 if is_roomy else 11, fontWeight="bold", **fit)
    note = text.mark_text(dy=9, fontSize=11, **fit)
    return [
        base.mark_rect(**parts.OUTLINED).encode(**cells.FRAME),
        cells.warning_signs(base, 9, 60),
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
