"""What the analyses hand back. A table that could not be made has its columns and no rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from rlpe_offline.findings import Finding

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation

SUMMARY_ROWS = 20
Verdict = Literal["doubtful", "passed", "unchecked"]


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """What the records share. Each adds its own figures and tables as fields."""

    result: Evaluation  # what `evaluate` gives for the same log
    findings: tuple[Finding, ...]  # the answer in plain sentences, with what could not be done and why

    @property
    def figures(self) -> dict[str, Any]:
        """The single numbers and names. One that could not be had is None."""
        others = ("result", "results", "findings", *self.tables)
        return {name: value for name, value in self._fields().items() if name not in others}

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """The tables, by name."""
        return {name: table for name, table in self._fields().items() if isinstance(table, pl.DataFrame)}

    @property
    def summary(self) -> dict[str, Any]:
        """What --json prints: the figures, the findings, each table's first rows, the result's summary."""
        heads = {name: self._head(name, table).to_dicts() for name, table in self.tables.items()}
        return {
            **self.figures,
            "findings": [finding.text for finding in self.findings],
            "finding_kinds": [finding.kind for finding in self.findings],
            **heads,
            "evaluation": self.result.summary,
        }

    def _fields(self) -> dict[str, Any]:
        return {declared.name: getattr(self, declared.name) for declared in fields(self)}

    def _head(self, name: str, table: pl.DataFrame) -> pl.DataFrame:
        return table.head(SUMMARY_ROWS)

    def __repr__(self) -> str:
        return "\n  ".join([f"{type(self).__name__}({', '.join(self.tables)})", *self.findings])


@dataclass(frozen=True, eq=False, repr=False)
class Check(Analysis):
    """Whether the model should be believed.

    monte_carlo     state, value and value_model (under the logged policy), monte_carlo (the mean return
                    over all visits), standard_error, gap (monte_carlo − value), episodes, cut (how many of
                    them), model_share (the part of the returns that no episode shows), clear (the gap is
                    beyond chance), matters (it is also large). Clear gaps come first, then the states
                    with enough episodes, each by the size of the gap
    markov          state, steps, information (bits that the previous state adds), p (allowing for the
                    number of states), fails. The strongest evidence comes first
    history         history (1 and 2), states, error (root mean square, on held-out returns)
    drift           half ('first' and 'second'), episodes, steps, start_value, low, high
    learning_curve  share (of the log), episodes, steps, start_value, low, high
    off_policy      method ('model', 'importance sampling', 'doubly robust'), start_value, low, high,
                    standard_error, effective_episodes, model_share. Only for another policy
    """

    verdict: Verdict
    markov_p: float | None  # small if the previous state tells more about what follows than chance would
    drift_p: float | None  # small if the halves of the log differ by more than chance
    history_gain: float | None  # the share of the prediction error that one more step of history removes
    clear_gaps: int | None  # states whose value misses the logged returns by more than chance
    monte_carlo: pl.DataFrame
    markov: pl.DataFrame
    history: pl.DataFrame
    drift: pl.DataFrame
    learning_curve: pl.DataFrame
    off_policy: pl.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Analysis):
    """Policies, segments or scenarios side by side. `result` is the first policy's, or the whole log's.

    sides              name, start_value, low, high, episodes, steps
    differences        name, baseline, difference (name − baseline), low, high, clear (the interval
                       leaves out 0, and the leader was not picked from this log): the start values
                       of every two sides
    state_differences  state, name, baseline, value, baseline_value, difference, low, high, clear: each
                       side against the baseline. Clear differences come first, the largest leading
    results            each side's own `Result`, by name. A what-if has none
    """

    compared: Literal["policies", "segments", "scenarios"]
    baseline: str  # the name of the first policy, or of the largest segment
    best: str | None  # the side with the highest start value
    sides: pl.DataFrame
    differences: pl.DataFrame
    state_differences: pl.DataFrame
    results: Mapping[str, Evaluation]

    def _head(self, name: str, table: pl.DataFrame) -> pl.DataFrame:
        return super()._head(name, table) if name == "state_differences" else table


@dataclass(frozen=True, eq=False, repr=False)
class Improvement(Analysis):
    """What to do differently. `result` is the logged policy's.

    changes  state, action (to take more often), instead_of (the commonest action that gives way), logged and
             probability (the action's chance before and after), n (its steps), worth (these add up to the
             gain, or are 0 if there is none). The largest worth comes first
    policy   state, action, probability, for the states that change. All others stay as logged
    """

    gain: float  # in start value, on episodes that had no part in the choice; 0 if nothing changes
    gain_low: float | None
    gain_high: float | None
    clear: bool | None  # the interval lies above 0
    changes: pl.DataFrame
    policy: pl.DataFrame

    def _head(self, name: str, table: pl.DataFrame) -> pl.DataFrame:
        return table if name == "policy" else super()._head(name, table)


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Analysis):
    """Where a state's value comes from or, with no state named, the start value.

    endings     state, how ('reaching' it, 'leaving' it as the last state, 'never' or 'past the horizon'),
                probability, logged (the share of the logged episodes)
    spread      one row: p5, median and p95 of a single return, worst_mean (of the lowest 5%), simulated (the
                share of the returns that the log does not show whole)
    levers      state, next_state (null for an ending without one), probability, gain (if that chance rose by
                a tenth, to first order). The 1,000 largest gains
    depends_on  state, n, status, visits, variance_share: the starved and unseen states ahead

    For a state only:
    actions     action, probability, n, status, q, advantage (q − value)
    successors  next_state, kind ('step', 'end', 'cut', 'smoothing' or 'correction'), probability, reward,
                next_value, contribution (these add up to the value), share. The chances are the logged ones

    For the start only:
    states      state, visits, value, reach (the discounted chance of getting there), loss (of start value,
                if episodes stopped there), removal_effect (loss / start value). The last three are null
                beyond the main states. logged_reach is the reach of the logged episodes. The largest
                losses come first
    """

    of: Any  # the state, or None for the start
    value: float | None
    low: float | None
    high: float | None
    steps_left: float | None  # expected, until the episode ends
    actions: pl.DataFrame
    successors: pl.DataFrame
    endings: pl.DataFrame
    depends_on: pl.DataFrame
    states: pl.DataFrame
    spread: pl.DataFrame
    levers: pl.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Credit(Analysis):
    """Who or what added the value. The largest credits come first.

    credits, of groups   group, added (the sum of r + γV(s') − V(s) over its own rows), low, high, n (steps)
    credits, of states   state, share (these sum to 1), earned (share × total), removal_effect, error
    """

    credited: Literal["groups", "states"]
    total: float  # of `added`, or of `earned`
    credits: pl.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Analysis):
    """Where episodes will be and what they will earn. Step k is the end of period k, and step 0 is now.

    states   step, state, ended, expected (episodes), low, high. A terminal keeps those that reach it. `state`
             is null for those that ended elsewhere, or whose next state was not logged. No row expects 0
    rewards  step, reward (within the period), total (up to its end), and each one's interval: reward_low,
             reward_high, total_low, total_high
    """

    steps: int
    every: str | None  # the length of a period, or None if it is one step
    episodes: float  # how many are followed
    is_new: bool  # it is one new episode, and not the log's open ones
    still_open: float  # how many are expected to be open after the last period
    total: float  # expected in all the periods
    low: float | None
    high: float | None
    states: pl.DataFrame
    rewards: pl.DataFrame

    def _head(self, name: str, table: pl.DataFrame) -> pl.DataFrame:
        if name == "rewards":
            return table
        main = pl.col("expected").rank("ordinal", descending=True).over("step") <= SUMMARY_ROWS
        return table.filter(main)
