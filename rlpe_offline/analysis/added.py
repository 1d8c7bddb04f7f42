"""The value that each logged step added: r + γV(s') − V(s). See docs/credit.md."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from rlpe_offline.model.empirical import Flags, Floats
from rlpe_offline.model.result import Evaluation
from rlpe_offline.model.timing import Timing

FIGURES = ("value", "next_value", "added")


def why_no_added(result: Evaluation) -> str | None:
    """Says why single steps have no value added under this result, if they have none."""
    if result.options.horizon is not None:
        return (
            "Under --horizon a state's value also falls as time runs out, which is no step's doing. For the "
            "value that steps added, use --gamma or --discount instead."
        )
    if result.estimate.loops.endless.any():
        return (
            "Some states lead into a loop that pays for ever. For the value that steps added, pass --gamma."
        )
    return None


@dataclass(frozen=True, eq=False)
class StepValuer:
    """Sets the corrected values against single steps."""

    result: Evaluation

    def __post_init__(self) -> None:
        _ = self._values, self._ends_unmarked_steps  # before threads ask for them

    def figures(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Gives each row's `value`, `next_value` and `added`, and the `discount` on what follows it.

        `rows` are those of `Steps`, with the codes of the whole log. The discount is 0 at an ending. `added`
        is null on a row that is no step, and on a cut step, whose outcome was not logged.
        """
        options, next_state = self.result.options, rows["next_state"]
        ends, reward, factor = rows["ends"], rows["reward"], pl.lit(options.gamma)
        if ends.has_nulls():
            ends = ends.fill_null(self._ends_unmarked_steps.gather(next_state)).fill_null(False)
        if options.discount:
            timing = Timing.of(options)
            reward = pl.Series(timing.earned(rows, math.inf))
            factor = pl.lit(pl.Series(timing.factors(rows["wait"].to_numpy())))
        ahead = pl.when(ends).then(0.0).otherwise(self._values.gather(next_state))
        figures = pl.select(
            value=self._values.gather(rows["state"]),
            next_value=pl.when(rows["is_step"]).then(ahead),
            discount=pl.when(ends).then(0.0).otherwise(factor),
        )
        return figures.with_columns(
            added=pl.lit(reward) + pl.col("discount") * pl.col("next_value") - pl.col("value")
        )

    @cached_property
    def _values(self) -> pl.Series:
        values: Floats = self.result.corrected.finite_values
        return pl.Series(values)

    @cached_property
    def _ends_unmarked_steps(self) -> pl.Series:
        """The states that are never left, where a step ends although no flag or terminal says so."""
        empirical = self.result.model.empirical
        rows = empirical.transitions
        ended: Flags = np.bincount(rows.next_state[rows.ends], minlength=empirical.size) > 0
        return pl.Series(ended & (empirical.n == 0))
