"""Joins a result onto the user's own rows."""

from typing import Any

import polars as pl

from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.model.result import Evaluation
from rlpe_offline.options.groups import LogOptions
from rlpe_offline.parsing.columns import key_columns
from rlpe_offline.parsing.labels import find_labels
from rlpe_offline.parsing.numbers import NumberStyle, numbers
from rlpe_offline.parsing.selection import select
from rlpe_offline.sources.frames import lazy_frame
from rlpe_offline.sources.roles import USUAL_NAMES, chosen_roles, column_named
from rlpe_offline.sources.tables import make_table


def annotate(result: Evaluation, frame: Any) -> pl.LazyFrame | pl.DataFrame:
    """Each row gains its state's value, n and status, and its action's advantage, Q − V.

    A lazy frame stays lazy. A name that the frame already uses gets the suffix `_rlpe`.
    """
    rows, counts = lazy_frame(frame), result.model.counts
    schema = rows.collect_schema()
    options = _reading_options(result, list(schema))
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


def _reading_options(result: Evaluation, columns: list[str]) -> LogOptions:
    counts = result.model.counts
    mapping, given = counts.provenance.mapping, counts.provenance.log_options
    if "state" not in mapping or counts.encoder.history > 1:
        raise UsageError("annotate needs a state that one row shows: not a path, a wide table or --history.")
    action = mapping.get("action", [""])[0]
    if isinstance(action, str) and action.isidentifier() and not column_named(action, columns):
        action = ""  # the frame has states only, and gets no advantage
    roles = dict.fromkeys(USUAL_NAMES, "") | {"state": mapping["state"], "action": action}
    spelling = {name: given.get(name) for name in ("decimal", "time_format")}
    return LogOptions().updated(**roles, **spelling)


def _codes(result: Evaluation, rows: pl.DataFrame, options: LogOptions) -> pl.DataFrame:
    """Each row's state and action, read as the log's were."""
    counts, style = result.model.counts, NumberStyle(options.reading.decimal)
    if rows.is_empty():
        return pl.DataFrame(schema={"state": pl.UInt32, "action": pl.UInt32})
    (selection,) = select([make_table("the frame", rows.lazy())], options, style, {})
    cells = selection.frame.collect().fill_nan(None)
    parts = key_columns(cells.columns, "state")
    if len(parts) != max(1, len(counts.parts)):
        raise DataError(f"The frame's state has {len(parts)} parts, unlike the log's.")
    binned = (parts[position] for position in counts.encoder.numeric)
    label = counts.encoder.label(
        cells.with_columns(_numbers(cells[part], options).alias(part) for part in binned)
    )
    action = find_labels(counts.actions, cells["action"]) if "action" in cells.columns else None
    state = find_labels(counts.states["state"], label)
    return state.to_frame("state").with_columns(action=pl.lit(action, pl.UInt32))


def _numbers(cells: pl.Series, options: LogOptions) -> pl.Series:
    decimal = options.reading.decimal
    return cells if cells.dtype.is_float() else numbers(cells, NumberStyle(decimal) if decimal else None)
