"""What check, compare and explain hand back. A table that could not be made has its columns and no rows."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import polars as pl

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation

SUMMARY_ROWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    result: Evaluation  # what `evaluate` gives for the same log
    findings: tuple[str, ...]  # the answer in plain sentences, with what could not be done and why
    figures: dict[str, Any]  # the single numbers; None for one that could not be had

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        held = {declared.name: getattr(self, declared.name) for declared in fields(self)}
        return {name: table for name, table in held.items() if isinstance(table, pl.DataFrame)}

    @property
    def summary(self) -> dict[str, Any]:
        """The figures, the findings, each table's first rows, and under `evaluation` the result's summary."""
        heads = {name: self._head(name, table).to_dicts() for name, table in self.tables.items()}
        return {**self.figures, "findings": list(self.findings), **heads, "evaluation": self.result.summary}

    def _head(self, name: str, table: pl.DataFrame) -> pl.DataFrame:
        return table.head(SUMMARY_ROWS)

    def __repr__(self) -> str:
        return "\n  ".join([f"{type(self).__name__}({', '.join(self.tables)})", *self.findings])


@dataclass(frozen=True, eq=False, repr=False)
class Check(Analysis):
    """Whether the model should be believed.

    figures         verdict ('doubtful', 'passed' or 'unchecked'), markov_p, drift_p, history_gain, clear_gaps
    monte_carlo     state, value (the model's, under the logged policy), monte_carlo, standard_error,
                    gap (monte_carlo − value), episodes, cut (how many of them), model_share (the part of
                    the returns that no episode shows), clear (the gap is beyond chance).
                    States with enough episodes come first, by the size of their gap
    markov          state, steps, information (bits that the previous state adds), p (allowing for the
                    number of states), fails. The strongest evidence comes first
    history         history (1 and 2), states, error (root mean square, on held-out returns)
    drift           half ('first' and 'second'), episodes, steps, start_value, low, high
    learning_curve  share (of the log), episodes, steps, start_value, low, high
    off_policy      method ('model', 'importance sampling', 'doubly robust'), start_value, low, high,
                    standard_error, effective_episodes, model_share. Only for another policy
    """

    monte_carlo: pl.DataFrame
    markov: pl.DataFrame
    history: pl.DataFrame
    drift: pl.DataFrame
    learning_curve: pl.DataFrame
    off_policy: pl.DataFrame

    @property
    def markov_p(self) -> float | None:
        """Small if the previous state tells more about what follows than chance would."""
        p: float | None = self.figures["markov_p"]
        return p


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Analysis):
    """Policies or segments side by side. `result` is the first policy's, or the whole log's.

    figures            compared ('policies' or 'segments'), baseline (the first name), best
    sides              name, start_value, low, high, episodes, steps
    differences        name, baseline, difference (name − baseline), low, high, clear (the interval
                       leaves out 0): the start values of every two sides
    state_differences  state, name, baseline, value, baseline_value, difference, low, high, clear: each
                       side against the first. Clear differences come first, the largest leading
    results            each side's own `Result`, by name
    """

    sides: pl.DataFrame
    differences: pl.DataFrame
    state_differences: pl.DataFrame
    results: dict[str, Evaluation]

    def _head(self, name: str, table: pl.DataFrame) -> pl.DataFrame:
        return super()._head(name, table) if name == "state_differences" else table


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Analysis):
    """Where a state's value comes from or, with no state named, the start value.

    figures     of (the state, or None), value, low, high, steps_left
    endings     state, how ('reaching' it, 'leaving' it as the last state, 'never' or 'past the horizon'),
                probability
    depends_on  state, n, status, visits, variance_share: the starved and unseen states ahead

    For a state only:
    actions     action, probability, n, status, q, advantage (q − value)
    successors  next_state, kind ('step', 'end', 'cut' or 'smoothing'), probability, reward, next_value,
                contribution (these add up to the value), share

    For the start only:
    states      state, visits, value, reach (the discounted chance of getting there), loss (of start value,
                if episodes stopped there), removal_effect (loss / start value). The last three are null
                beyond the main states. The largest losses come first
    """

    actions: pl.DataFrame
    successors: pl.DataFrame
    endings: pl.DataFrame
    depends_on: pl.DataFrame
    states: pl.DataFrame
