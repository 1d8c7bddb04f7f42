"""Quantile bins for continuous actions."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.parsing.labels import joined
from rlpe_offline.parsing.numbers import is_missing
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.steps.states import Part, quantile_edges, spaced_rows


def with_numeric_action(plan: ReadPlan) -> ReadPlan:
    """The plan with an action that is to be binned read as a number, unless it is a vector."""
    if not plan.options.shaping.action_bins:
        return plan
    if "action" not in plan.columns:
        raise UsageError("--action-bins needs actions. Name their column with --action.")
    if _is_vector(plan.sample["action"]):
        return plan
    return replace(plan, parser=replace(plan.parser, numeric_parts=(*plan.parser.numeric_parts, "action")))


def fit_action_bins(plan: ReadPlan) -> tuple[Part, ...]:
    """Find the edges of each part of the action. It takes a pass over the log."""
    if not (bins := plan.options.shaping.action_bins):
        return ()
    parts = spaced_rows(plan, lambda rows: action_numbers(rows["action"]))
    return tuple(Part(cells.name, quantile_edges(cells, bins)) for cells in parts)


def bin_actions(actions: pl.Series, parts: Sequence[Part]) -> pl.Series:
    """The label of each action's bin. Without `parts`, actions are their own labels."""
    if not parts:
        return actions
    bins = [part.bin(cells) for part, cells in zip(parts, action_numbers(actions, len(parts)), strict=True)]
    if len(bins) == 1:
        return bins[0].alias("action")
    has_any = pl.any_horizontal(pl.all().is_not_null())
    label = joined([pl.col(own.name) for own in bins])
    return pl.DataFrame(bins).select(action=pl.when(has_any).then(label)).to_series()


def action_numbers(actions: pl.Series, width: int | None = None) -> pl.DataFrame:
    """A column of numbers for each part of the action. A vector comes as its parts joined by `|`."""
    if actions.dtype != pl.String:
        return actions.cast(pl.Float64).to_frame("action")
    lists = actions.str.split("|")
    columns = []
    for index in range(width or int(lists.list.len().fill_null(1).to_numpy().max(initial=1))):
        cells = lists.list.get(index, null_on_oob=True).str.strip_chars()
        columns.append(cells.cast(pl.Float64, strict=False).alias(f"action_{index}"))
        if len(bad := actions.filter(columns[-1].is_null() & ~is_missing(cells))):
            raise DataError(f"--action-bins needs actions that are numbers, and one is {bad[0]!r}.")
    return pl.DataFrame(columns)


def _is_vector(actions: pl.Series) -> bool:
    return actions.dtype == pl.String and actions.str.contains("|", literal=True).any()
