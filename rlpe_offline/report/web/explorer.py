"""The states that the page holds and, for each, its ways in and out and its actions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from rlpe_offline.model.empirical import Flags
from rlpe_offline.report import words
from rlpe_offline.report.states import busiest, busiest_with, plain_values, prize_text, with_prizes
from rlpe_offline.report.units import Unit
from rlpe_offline.report.web import tables
from rlpe_offline.report.web.tables import LONGEST_LABEL, LONGEST_NAME, Column, Plot, Row, Table

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation

MOST_STATES, MOST_MOVES = 2_500, 7_000
_ROOM_FOR_LABELS = 600_000  # bytes
_RANKED_UP_TO = 40  # states; more are listed by their visits
_ALL_UP_TO, _ELSE_FIRST = 16, 10  # states in the table, until the reader asks for more
_FIRST_MOVES = 40

_WAYS = {
    "end": "The episode ends",
    "cut": "Cut, with no next state logged",
    "start": "The start of an episode",
    "other": "Moves that this page has no room for",
    "smoothing": "Smoothing",
    "correction": "Smoothing and the correction",
}


@dataclass(frozen=True)
class Explorer:
    """`held` has the rows of `with_prizes` for the page's states, with a `key` that names each in a URL."""

    result: Evaluation
    unit: Unit
    held: pl.DataFrame

    @classmethod
    def of(cls, result: Evaluation, unit: Unit, mentioned: Sequence[pl.Series]) -> Explorer:
        """Holds the states that the page mentions, and then the most visited for which there is room."""
        values, wanted = (
            plain_values(result),
            pl.concat(mentioned).unique(maintain_order=True).to_frame("state"),
        )
        first = wanted.join(values, on="state", maintain_order="left").select(values.columns)
        chosen = pl.concat([first, busiest_with(first, values, MOST_STATES)])["code"]
        held = with_prizes(
            result, chosen.unique(maintain_order=True)[:MOST_STATES].to_numpy().astype(np.intp)
        )
        label = pl.col("state").cast(pl.String)
        held = held.with_columns(name=pl.Series(words.distinct_labels(held["name"], LONGEST_NAME)))
        held = held.with_columns(
            key=pl.when(label.str.len_chars() <= LONGEST_LABEL).then(label).otherwise("name")
        )
        sizes = [tables.size_of(tables.to_json(pair)) for pair in held.select("key", "name").rows()]
        return cls(result, unit, held.filter(np.cumsum(sizes) <= _ROOM_FOR_LABELS))

    @cached_property
    def places(self) -> dict[str, int]:
        """Each state's row in `held`, by its label."""
        return {label: place for place, label in enumerate(self.held["state"].cast(pl.String))}

    def states(self, *, beside_a_map: bool) -> Table:
        """Every state. A few are ranked by value, the well-logged first, and many by their visits."""
        result, unit, summary = self.result, self.unit, self.result.summary
        is_short = summary["states"] <= _RANKED_UP_TO
        rows = busiest(self.held, MOST_STATES)
        if is_short:
            rank = pl.col("status").replace_strict({"ok": 0, "starved": 1, "unseen": 3}, default=2)
            rows = rows.sort(rank, -pl.col("value").fill_nan(None), nulls_last=True, maintain_order=True)
        model = result.values.select("value_model", "value_raw")[rows["code"]]
        data = rows.hstack(model).select(
            "state", "value", *model.columns, "low", "high", "n", "status", "exposure", "visits", "prize"
        )
        value, interval = tables.estimates(unit.title, "value", unit, data, summary["confidence"])
        assert value
        has_visits = result.estimate.has_start and not result.options.has_time_horizon
        counted = (
            " within the horizon" * bool(result.options.horizon)
            + ", discounted" * result.options.is_discounted
        )
        is_over = (data["status"] == "terminal") & (data["value"] == 0)
        is_over_all_visits = result.corrected.applied and result.estimate.has_start
        return Table(
            "values",
            "",
            data,
            [
                tables.states(),
                replace(value, write=lambda row: "0" if _is_over(row) else value.write(row)),
                interval,
                self._steps,
                Column("Visits", "visits", _visits) if has_visits else None,
                Column("Exposure", "exposure", lambda row: words.percent(row["exposure"]), "detail"),
                Column("Model alone", "value_model", self._model_value, "detail")
                if result.corrected.applied
                else None,
            ],
            key=[
                "Starved states are ranked last." * (is_short and bool(summary["starved"])),
                "States are listed by their visits." * (not is_short),
                "A value is the mean over all visits to its state, late ones too. So the start value may "
                "differ from that of the state in which things begin." * is_over_all_visits,
                f"Visits: how often {unit.an_episode} comes by, on average{counted}." * has_visits,
                f"Starved: under {words.count(result.options.min_count, 'step')} to go by."
                * bool(summary["starved"]),
                "A terminal state is worth 0 because nothing follows it: what reaching it pays counts in the "
                "states before it." * is_over.any(),
            ],
            plot=Plot("value", "dot", unit),
            tag=_state_tag,
            first=_ALL_UP_TO if data.height <= _ALL_UP_TO and not beside_a_map else _ELSE_FIRST,
            total=summary["states"],
        )

    @property
    def _steps(self) -> Column | None:
        """A model of known chances has none."""
        return None if self.result.model.counts.provenance.is_model else tables.counts("Steps", "n")

    def _model_value(self, row: Row) -> str:
        return self.unit.number(row["value_model"], row["low"], row["high"])

    def ways_out(self) -> Table:
        """Splits each value by the next step: V(s) = Σ chance × (reward + γ V(s')) + what is left."""
        result, unit, options = self.result, self.unit, self.result.options
        live = self.held.filter((pl.col("status") != "terminal") | (pl.col("value") != 0))
        moves = self._with_room(
            self._moves.join(live.select(state="code"), on="state", how="semi"), "next_state"
        )
        rest = (
            moves.group_by("state")
            .agg(pl.sum("adds"))
            .join(live.select("value", state="code"), on="state")
            .select(
                "state",
                "value",
                kind=pl.lit("correction" if result.corrected.applied else "smoothing"),
                adds=pl.col("value") - pl.col("adds"),
            )
            .filter(pl.col("adds").is_finite(), pl.col("adds").abs() > 1e-9 * pl.col("value").abs() + 1e-12)
        )
        data = pl.concat([moves, rest.drop("value")], how="diagonal")
        data = data.select("state", "next_state", "kind", "probability", "n", "reward", "next_value", "adds")
        has_rewards = (data["reward"] != 0).any() and not options.has_time_horizon
        discounted = "discounted " * options.is_discounted
        return Table(
            "ways-out",
            "Where it leads",
            self._labelled(data, "state", "next_state"),
            [
                Column("Next", "next_state", _way, "state"),
                tables.shares("Chance", "probability"),
                self._steps,
                Column("Reward", "reward", _reward) if has_rewards else None,
                None if options.horizon else self._part("Value there", "next_value", unit),
                self._part("Adds", "adds", unit),
            ],
            key=[
                f"Each adds its chance × (its reward + the {discounted}value of what follows).",
                "Together they make up the state's value.",
                "Chances are the judged policy's, and steps are the log's." * (options.policy is not None),
                "Chances allow for those that are still waiting." * result.model.counts.has_ages,
            ],
            tag=lambda row: "ends" * (row["kind"] == "end" and row["next_state"] is not None),
            first=_FIRST_MOVES,
        )

    def ways_in(self) -> Table:
        """The moves into each state, and the episodes that start there."""
        empirical, held = self.result.model.empirical, self.held.select(state="code")
        moves = (
            self._moves.group_by(previous_state="state", state="next_state")
            .agg(pl.sum("probability", "n"), kind=pl.lit("step"))
            .join(held, on="state", how="semi")
        )
        started = empirical.starts[held["state"]]
        starts = held.with_columns(
            kind=pl.lit("start"),
            probability=started / (empirical.starts.sum() or 1),
            n=pl.when(not empirical.weighted).then(pl.Series(started).round().cast(pl.Int64)),
        ).filter(started > 0)
        moves = self._with_room(moves, "previous_state").sort("n", descending=True, maintain_order=True)
        data = pl.concat([starts, moves], how="diagonal").select(
            "state", "previous_state", "kind", pl.when(pl.col("kind") != "other").then("probability"), "n"
        )
        return Table(
            "ways-in",
            "Where it is reached from",
            self._labelled(data, "state", "previous_state"),
            [
                Column("From", "previous_state", _way, "state"),
                tables.shares("Chance from there", "probability"),
                self._steps,
            ],
            first=_FIRST_MOVES,
        )

    def actions(self) -> Table | None:
        """Each state's actions, the likeliest first."""
        if not self.result.summary["actions"]:
            return None
        pairs = self.result.coverage.filter(pl.col("status") != "terminal")
        data = (
            pairs.join(self.held.select("state", "visits"), on="state", maintain_order="left")
            .sort("visits", "state", "probability", descending=True, maintain_order=True)
            .select(
                "state", "action", "probability", "n", "status", "q", adds=pl.col("probability") * pl.col("q")
            )
        )
        return Table(
            "actions",
            "Its actions",
            data.fill_nan(None),
            [
                tables.labels("Action", "action"),
                tables.shares("Chance", "probability"),
                self._steps,
                self._part("Value", "q", self.unit),
                self._part("Adds", "adds", self.unit),
            ],
            key=["An action's value is that of taking it once, and then going on as usual."],
            tag=tables.thin_tag,
            first=_FIRST_MOVES,
            total=pairs.height,
        )

    def _part(self, title: str, field: str, unit: Unit) -> Column:
        """A column with the decimal places of its state's value."""
        places = [words.decimals(*row) for row in self.held.select("value", "low", "high").rows()]
        return Column(
            title,
            field,
            lambda row: "" if row[field] is None else unit.fixed(row[field], places[row["state"]]),
        )

    @cached_property
    def _is_held(self) -> Flags:
        flags = np.zeros(self.result.model.empirical.size, bool)
        flags[self.held["code"]] = True
        return flags

    @cached_property
    def _moves(self) -> pl.DataFrame:
        """The moves from or to a held state, with the policy's unsmoothed chances. States are codes."""
        result, estimate = self.result, self.result.estimate
        empirical, rows = estimate.empirical, estimate.empirical.transitions
        at = np.flatnonzero(
            self._is_held[empirical.pair_state][empirical.pair] | self._is_held[rows.next_state]
        )
        ahead = estimate.chain.next_values if result.options.step_horizon else result.corrected.finite_values
        ahead = np.where(estimate.loops.endless, estimate.values, ahead)
        with np.errstate(invalid="ignore"):  # endless states may bring inf − inf
            after, following = (
                own.values_after(ahead)[at] for own in (estimate.successors, estimate.discounted)
            )
        chance, reward = pl.col("probability"), pl.col("reward")
        kind = pl.when("ends").then(pl.lit("end")).when(pl.col("next_state").is_null()).then(pl.lit("cut"))
        taken = chance > 0
        return (
            empirical.steps[at]
            .with_columns(
                kind=kind.otherwise(pl.lit("step")),
                probability=estimate.policy.mix[empirical.pair[at]] * empirical.probability[at],
                reward=rows.reward[at],
                next_value=after,
                following=following,
            )
            .group_by("state", "next_state", "kind")
            .agg(
                pl.sum("probability", "n"),
                reward=pl.when(taken.any()).then((chance * reward).sum() / chance.sum()),
                next_value=pl.when(~pl.col("ends").first()).then(pl.col("next_value").first()),
                adds=(chance * (reward + pl.col("following"))).filter(taken).sum(),
            )
        )

    def _with_room(self, moves: pl.DataFrame, other: str) -> pl.DataFrame:
        """Keeps each state's likeliest moves between held states, and pools its others in one last row."""
        moves = moves.sort("probability", "n", "state", other, "kind", descending=True)
        is_known = pl.lit(pl.Series(self._is_held)).gather(other).fill_null(True)
        turn = is_known.cum_sum().over("state")
        moves = moves.with_columns(turn=pl.when(is_known).then(turn))
        is_kept = (pl.col("turn").rank("ordinal") <= MOST_MOVES).fill_null(False)
        sums = pl.selectors.by_name("probability", "n", "adds", require_all=False).sum()
        pooled = moves.filter(~is_kept).group_by("state", maintain_order=True).agg(sums, kind=pl.lit("other"))
        return pl.concat([moves.filter(is_kept).drop("turn"), pooled], how="diagonal")

    def _labelled(self, data: pl.DataFrame, *fields: str) -> pl.DataFrame:
        labels = self.result.model.counts.states["state"]
        return data.with_columns(labels.gather(data[field]).alias(field) for field in fields)


def _is_over(state: Row) -> bool:
    return bool(state["status"] == "terminal" and state["value"] == 0)


def _state_tag(state: Row) -> str:
    return ", ".join(filter(None, [tables.thin_tag(state), prize_text(state) * _is_over(state)]))


def _visits(state: Row) -> str:
    visits = state["visits"]
    return "<0.01" if 1e-12 < visits < 0.01 else words.fixed(visits, 2 * (visits < 100))


def _way(move: Row) -> str:
    return _WAYS[move["kind"]] if move.get("next_state", move.get("previous_state")) is None else ""


def _reward(move: Row) -> str:
    return words.number(float(f"{move['reward']:.3g}")) if move["reward"] is not None else ""
