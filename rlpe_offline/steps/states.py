"""Continuous parts of the state: choosing their edges, and replacing values by bin numbers."""

from dataclasses import replace
from itertools import chain
from typing import TypeAlias

import numpy as np
import polars as pl

from rlpe_offline.errors import DataError, did_you_mean
from rlpe_offline.parsing.columns import key_columns
from rlpe_offline.parsing.numbers import NumberStyle, is_missing, numbers
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.sources.roles import column_named

Edges: TypeAlias = dict[int, tuple[float, ...]]  # by the part's position in the state

MOST_LEVELS = 50  # a numeric part with more values than this is no list of labels
_QUANTILE_CELLS = 20_000_000  # past this many values, quantiles come from evenly spaced rows


def part_names(rows: ReadPlan) -> list[str]:
    names = [rows.parser.names[column] for column in key_columns(rows.columns, "state")]
    return names or ["state"]


def with_numeric_parts(rows: ReadPlan, parts: list[int]) -> ReadPlan:
    columns = [f"state:{part}" for part in parts]
    columns += [f"next_{column}" for column in columns if f"next_{column}" in rows.columns]
    return replace(rows, parser=replace(rows.parser, numeric_parts=tuple(columns)))


def find_edges(rows: ReadPlan) -> Edges:
    names, shaping = part_names(rows), rows.options.shaping
    edges = {}
    for name, given in shaping.edges:
        if not (found := column_named(name, names)):
            known = ", ".join(map(repr, names[:20]))
            raise DataError(
                f"--edges: the state has no part {name!r}.{did_you_mean(name, names)} It has {known}."
            )
        edges[names.index(found)] = given
    if shaping.bins:
        kept = (rows.parser.parse(raw).rows for raw in chain([rows.sample], rows.raw_batches()))
        sample = next((batch for batch in kept if batch.height), pl.DataFrame())
        unset = [part for part in range(len(names)) if sample.height and part not in edges]
        parts = [part for part in unset if _is_numeric(sample[f"state:{part}"])]
        edges |= _quantile_edges(with_numeric_parts(rows, parts), parts, shaping.bins, alone=not edges)
    return dict(sorted(edges.items()))


def _is_numeric(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric()
    filled = cells.filter(~is_missing(cells))
    values = numbers(filled, NumberStyle(proven=frozenset(".")))
    # A few words among fractions are bad cells. Among a few whole numbers they are labels too.
    needs_bins = (values != values.floor()).any() or values.n_unique() > MOST_LEVELS
    return 2 * values.count() > len(filled) if needs_bins else not values.has_nulls()


def _quantile_edges(rows: ReadPlan, parts: list[int], bins: int, *, alone: bool) -> Edges:
    """Parts with fractions are continuous. If there is none, whole numbers with many levels are meant."""
    if not parts:
        return {}
    kept, stride = [], 1
    for raw in rows.raw_batches():
        kept.append(
            rows.parser.parse(raw).rows.select(f"state:{part}" for part in parts).gather_every(stride)
        )
        if sum(piece.height for piece in kept) * len(parts) > _QUANTILE_CELLS:
            kept, stride = [pl.concat(kept).gather_every(2)], 2 * stride
    columns = (cells.filter(cells.is_finite()) for cells in pl.concat(kept).iter_columns())
    values = dict(zip(parts, columns, strict=True))
    continuous = [part for part, cells in values.items() if (cells != cells.floor()).any()]
    if not continuous and alone:
        continuous = [part for part, cells in values.items() if cells.n_unique() > max(bins, MOST_LEVELS)]
    shares = np.arange(1, bins) / bins
    return {
        part: tuple(np.unique(np.quantile(values[part].to_numpy(), shares)).tolist()) for part in continuous
    }


def binned(rows: pl.DataFrame, edges: Edges) -> pl.DataFrame:
    """A value on an edge goes up."""
    columns = []
    for part, cuts in edges.items():
        for name in (f"state:{part}", f"next_state:{part}"):
            if name in rows.columns:
                values = rows[name].to_numpy()
                bins = pl.Series(
                    name, np.searchsorted(np.array(cuts, values.dtype), values, side="right"), pl.Int64
                )
                columns.append(bins.set(pl.Series(np.isnan(values)), None))
    return rows.with_columns(columns) if columns else rows
