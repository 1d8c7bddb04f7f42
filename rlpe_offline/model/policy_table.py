"""A policy as users give it (a mapping, a frame or a file) becomes one plain table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import polars as pl

from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.parsing.labels import as_typed, joined, trimmed
from rlpe_offline.parsing.numbers import numbers
from rlpe_offline.sources.tables import is_path, read_table

SCHEMA = pl.Schema({"state": pl.String(), "action": pl.String(), "probability": pl.Float64()})
_PROBABILITY = ("probability", "probabilities", "prob", "p", "pi", "chance", "action_prob", "propensity")


def policy_table(source: Any, parts: list[str]) -> pl.DataFrame:
    """State and action as text, and probability. `parts` may stand for a composite state."""
    if not (isinstance(source, Mapping | pl.LazyFrame) or is_path(source) or hasattr(source, "columns")):
        raise UsageError(
            "A policy is 'uniform', a file, a frame, or a mapping from state to action, "
            f"not a {type(source).__name__}."
        )
    frame = _from_mapping(source) if isinstance(source, Mapping) else read_table(source)
    frame = frame.filter(~pl.all_horizontal(pl.all().is_null()))
    if frame.is_empty():
        raise DataError("The policy is empty. Give it a row for each state: state, action and probability.")
    columns = _by_plain_name(frame)
    # A part that shares its name with a column of the counts, such as state, has had `_part` added.
    names = [name if name in columns else name.removesuffix("_part") for name in map(str.casefold, parts)]
    by_parts = columns.keys() >= set(names) and not SCHEMA.keys() >= set(names)
    if "action" not in columns or not (by_parts or "state" in columns):
        state = f"`state` (or {', '.join(parts)})" if parts else "`state`"
        raise DataError(
            f"A policy needs the columns {state} and `action`, and may have `probability`. "
            f"This one has {', '.join(map(repr, frame.columns))}."
        )
    chances = [name for name in _PROBABILITY if name in columns and not (by_parts and name in names)]
    written = columns[chances[0]] if chances else pl.ones(len(frame), eager=True)
    table = pl.DataFrame({"action": as_typed(columns["action"]), "probability": numbers(written)})
    if "state" in columns and not by_parts:
        state_label = trimmed(pl.lit(as_typed(columns["state"])))
    else:
        state_label = joined([trimmed(pl.lit(as_typed(columns[name]))) for name in names])
    table = table.select(state=state_label, action=trimmed(pl.col("action")), probability="probability")
    _refuse_bad_cells(table, written)
    return table


def _by_plain_name(frame: pl.DataFrame) -> dict[str, pl.Series]:
    columns: dict[str, pl.Series] = {}
    for column in frame:
        first = columns.setdefault(column.name.strip().casefold(), column)
        if first is not column:
            raise DataError(f"The policy has both the columns {first.name!r} and {column.name!r}. Keep one.")
    return columns


def _from_mapping(policy: Mapping[Any, Any]) -> pl.DataFrame:
    """{state: action} or {state: {action: probability}}."""
    choices = [
        (state, action, probability)
        for state, choice in policy.items()
        for action, probability in (
            (choice or {None: 0}).items() if isinstance(choice, Mapping) else [(choice, 1)]
        )
    ]
    return pl.DataFrame({name: as_typed(row[at] for row in choices) for at, name in enumerate(SCHEMA)})


def _refuse_bad_cells(table: pl.DataFrame, written: pl.Series) -> None:
    if table["state"].has_nulls():
        row = table["state"].is_null().arg_true()[0] + 1
        raise DataError(f"Row {row:,} of the policy has no state. Fill it in, or remove the row.")
    bad = (~table["probability"].is_between(0, 1 + 1e-6)).fill_null(True).arg_true()
    if len(bad):
        cell = "an empty probability" if written[bad[0]] is None else f"the probability {written[bad[0]]!r}"
        raise DataError(
            f"The policy gives state {table['state'][bad[0]]!r} {cell}. Write a number from 0 to 1."
        )
