"""Joins a result onto the user's own rows."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from rlpe_offline.analysis.added import StepValuer, why_no_added
from rlpe_offline.analysis.observations import (
    are_outside,
    find_states,
    parse_states,
    reading_options,
    select_cells,
)
from rlpe_offline.counting.log import Log
from rlpe_offline.counting.second_pass import read_steps, with_final_codes
from rlpe_offline.errors import DataError
from rlpe_offline.model.result import Evaluation
from rlpe_offline.options.groups import LogOptions
from rlpe_offline.parsing.columns import ROW
from rlpe_offline.parsing.labels import find_labels
from rlpe_offline.sources.frames import lazy_frame
from rlpe_offline.sources.roles import USUAL_NAMES, chosen_roles, column_named
from rlpe_offline.sources.tables import make_table
from rlpe_offline.steps.actions import bin_actions
from rlpe_offline.steps.transitions import Steps

_OF_STEPS = pl.Schema({"next_value": pl.Float64, "added": pl.Float64})
_OF_FILES = ("format", "format_options", "states")


def annotate(result: Evaluation, frame: Any) -> pl.LazyFrame | pl.DataFrame:
    """Each row gains its state's value, n and status, its action's advantage, Q − V, and its step's
    next_value and added.

    A lazy frame stays lazy. A name that the frame already uses gets the suffix `_rlpe`.
    """
    rows, counts = lazy_frame(frame), result.model.counts
    schema = rows.collect_schema()
    options = reading_options(counts, list(schema))
    as_log = _log_options(result, list(schema))
    pairs = result.coverage.select(
        state=find_labels(counts.states["state"], result.coverage["state"]),
        action=find_labels(counts.actions, result.coverage["action"]),
        q="q",
    )

    def extended(batch: pl.DataFrame) -> pl.DataFrame:
        codes = _codes(result, batch, options)
        found = result.values.select(pl.col("value", "n", "status").gather(codes["state"]))
        q = codes.join(pairs, on=["state", "action"], how="left", maintain_order="left")["q"]
        status = pl.when(codes["outside"]).then(pl.lit("outside")).otherwise("status")
        found = found.with_columns(status=status, advantage=q - found["value"])
        found = found.hstack(_step_figures(result, batch, as_log))
        return batch.hstack(found.rename({name: f"{name}_rlpe" for name in found.columns if name in schema}))

    if not isinstance(frame, pl.LazyFrame):
        return extended(rows.collect())
    # A step needs the row after it, and an expression may look at any, so neither is read batch by batch.
    plain = as_log is None and all(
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
    """Each row's state and action, read as the log's were, and whether it lies outside what was logged."""
    if rows.is_empty():
        return pl.DataFrame(schema={"state": pl.UInt32, "action": pl.UInt32, "outside": pl.Boolean})
    counts = result.model.counts
    cells = parse_states(counts, select_cells(rows, options))
    action = None
    if "action" in cells.columns:
        action = find_labels(counts.actions, bin_actions(cells["action"], counts.encoder.actions))
    return (
        find_states(counts, cells)
        .to_frame("state")
        .with_columns(action=pl.lit(action, pl.UInt32), outside=are_outside(counts, cells))
    )


def _log_options(result: Evaluation, columns: list[str]) -> LogOptions | None:
    """The options that read a frame as the log was read. None if it lacks a column, or steps add no value."""
    provenance = result.model.counts.provenance
    roles = {role: names for role, names in provenance.mapping.items() if role in USUAL_NAMES}
    names = (
        name for names in roles.values() for name in names if isinstance(name, str) and name.isidentifier()
    )
    given = {name: value for name, value in provenance.log_options.items() if name not in _OF_FILES}
    by_file = given.get("episode_scope") == "file"  # a frame does not say which file a row came from
    if by_file or why_no_added(result) or not all(column_named(name, columns) for name in names):
        return None
    named = {role: names if len(names) > 1 else names[0] for role, names in roles.items() if names}
    return LogOptions().updated(**dict.fromkeys(USUAL_NAMES, "") | named | given)


def _step_figures(result: Evaluation, rows: pl.DataFrame, options: LogOptions | None) -> pl.DataFrame:
    """Each row's `next_value` and `added`. They are null if `evaluate` would not read the rows as a log."""
    unknown = _OF_STEPS.to_frame().clear(rows.height)
    if options is None or rows.is_empty():
        return unknown
    counts, valuer = result.model.counts, StepValuer(result)

    def use(steps: Steps) -> pl.DataFrame:
        if steps.account.problems:
            raise DataError(next(iter(steps.account.problems.values())))
        return valuer.figures(with_final_codes(steps, counts).rows).with_columns(steps.rows[ROW])

    def add_up(batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
        found = pl.concat(batches)
        return pl.DataFrame([own.scatter(found[ROW] - 1, found[own.name]) for own in unknown])

    try:
        return read_steps(Log([make_table("the frame", rows.lazy())], options), counts, {}, use, add_up)
    except DataError:
        return unknown
