"""Joins a result onto the user's own rows."""

from typing import Any

import polars as pl

from rlpe_offline.analysis.observations import find_states, parse_states, reading_options, select_cells
from rlpe_offline.model.result import Evaluation
from rlpe_offline.options.groups import LogOptions
from rlpe_offline.parsing.labels import find_labels
from rlpe_offline.sources.frames import lazy_frame
from rlpe_offline.sources.roles import chosen_roles, column_named


def annotate(result: Evaluation, frame: Any) -> pl.LazyFrame | pl.DataFrame:
    """Each row gains its state's value, n and status, and its action's advantage, Q − V.

    A lazy frame stays lazy. A name that the frame already uses gets the suffix `_rlpe`.
    """
    rows, counts = lazy_frame(frame), result.model.counts
    schema = rows.collect_schema()
    options = reading_options(counts, list(schema))
    pairs = result.coverage.select(
        state=find_labels(counts.states["state"], result.coverage["state"]),
        action=find_labels(counts.actions, result.coverage["action"]),
        q="q",
    )

    def extended(batch: pl.DataFrame) -> pl.DataFrame:
        codes = _codes(result, batch, options)
        found = result.values.select(pl.col("value", "n", "status").gather(codes["state"]))
        q = codes.join(pairs, on=["state", "action"], how="left", maintain_order="left")["q"]
        found = found.with_columns(advantage=q - found["value"])
        return batch.hstack(found.rename({name: f"{name}_rlpe" for name in found.columns if name in schema}))

    if not isinstance(frame, pl.LazyFrame):
        return extended(rows.collect())
    # An expression may look at other rows, so only plain columns are read batch by batch.
    plain = all(
        column_named(name, list(schema)) for names in chosen_roles(options).values() for name in names
    )
    return rows.map_batches(
        extended,
        schema=extended(pl.DataFrame(schema=schema)).schema,
        streamable=plain,
        predicate_pushdown=False,
        projection_pushdown=False,
        slice_pushdown=False,
    )


def _codes(result: Evaluation, rows: pl.DataFrame, options: LogOptions) -> pl.DataFrame:
    """Each row's state and action, read as the log's were."""
    if rows.is_empty():
        return pl.DataFrame(schema={"state": pl.UInt32, "action": pl.UInt32})
    counts = result.model.counts
    cells = parse_states(counts, select_cells(rows, options))
    action = find_labels(counts.actions, cells["action"]) if "action" in cells.columns else None
    return find_states(counts, cells).to_frame("state").with_columns(action=pl.lit(action, pl.UInt32))
