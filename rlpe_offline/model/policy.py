"""A policy as users give it (a mapping, a frame or a file), checked and laid over the log's pairs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.counting.chances import TOLERANCE
from rlpe_offline.errors import DataError, UsageError, did_you_mean
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import EmpiricalModel, Flags, Floats, totals
from rlpe_offline.parsing.labels import as_typed, find_labels, joined, trimmed
from rlpe_offline.parsing.numbers import numbers
from rlpe_offline.sources.tables import is_path, read_table
from rlpe_offline.spreadsheet import restored

SCHEMA = pl.Schema({"state": pl.String(), "action": pl.String(), "probability": pl.Float64()})
_PROBABILITY = ("probability", "probabilities", "prob", "p", "pi", "chance", "action_prob", "propensity")


@dataclass(frozen=True, eq=False)
class Policy:
    """The chance of each action in each state, and what stands in for actions that the log lacks."""

    chance: Floats  # of each logged pair
    missing: Floats  # for each state, the chance of an action that the log lacks there
    given: Flags  # the states whose chances were given, not estimated from the log
    mix: Floats  # `chance`, with the missing actions replaced by the state's logged mix
    uniform: bool = False
    table: pl.DataFrame | None = None  # state, action and probability as the user gave them
    absent: pl.DataFrame | None = None  # the table's pairs that the log lacks, with the state as a code
    notes: tuple[Finding, ...] = ()
    # For each state, the chance of a logged action in a case in which the logger never took it.
    withheld: Floats | float = 0.0
    rows: Floats | None = None  # the chance of each action at each sampled step, if it was given so
    fitted_rows: Floats | None = None  # the chances that values are fitted to, if they are: see `row_policy`
    straying: float = 0.0  # the chance that it leads to observations unlike any that were logged
    has_intervals: bool = True  # if not, a note says why

    @classmethod
    def complete(
        cls, empirical: EmpiricalModel, chance: Floats, missing: Floats, given: Flags, **rest: Any
    ) -> Policy:
        """The policy that keeps the logged chances in the states that are not `given`."""
        chance = np.where(given[empirical.pair_state], chance, empirical.frequency)
        missing = missing * given
        return cls(
            chance, missing, given, chance + missing[empirical.pair_state] * empirical.frequency, **rest
        )

    @property
    def unlogged(self) -> Floats:
        """For each state, the chance of a step that the log says nothing about."""
        return self.missing + self.withheld

    @cached_property
    def lacking(self) -> Floats:
        """For each state, a number that two policies share if they need the same missing actions alike."""
        never_alike = np.where(self.withheld, np.nan, 0.0)
        if self.absent is None:
            return never_alike - self.missing
        tags = (self.absent["action"].cast(pl.String).hash() % 2**40 + 1) * self.absent["probability"]
        states = self.absent["state"].to_numpy().astype(np.intp)
        return never_alike + totals(states, tags.to_numpy(), len(self.missing))


def resolve_policy(empirical: EmpiricalModel, source: Any) -> Policy:
    """Make the policy that `source` names: None (as logged), 'uniform', a mapping, a frame or a file."""
    if source is None:
        return Policy(
            empirical.frequency, np.zeros(empirical.size), np.zeros(empirical.size, bool), empirical.frequency
        )
    if empirical.counts.actions.is_null().all():
        raise DataError("The log has no actions, so it cannot judge another policy. Name them with --action.")
    if isinstance(source, str) and source.lower() == "uniform":
        return _uniform(empirical)
    return _from_table(empirical, policy_table(source, empirical.counts.parts))


def _uniform(empirical: EmpiricalModel) -> Policy:
    named = empirical.counts.actions.is_not_null().to_numpy()
    choices, present = named.sum(), named[empirical.pair_action]
    given = ~empirical.terminal
    given[empirical.unknown_state] = False
    return Policy.complete(
        empirical, present / choices, 1 - empirical.by_state(present) / choices, given, uniform=True
    )


def _from_table(empirical: EmpiricalModel, table: pl.DataFrame) -> Policy:
    labels, actions = empirical.counts.states["state"], empirical.counts.actions
    coded = table.with_columns(
        code=find_labels(labels, table["state"]), act=find_labels(actions, table["action"])
    )
    known = _normalised(coded).filter(pl.col("code").is_not_null())
    if known.is_empty():
        first = table["state"][0]
        raise DataError(
            f"None of the policy's states is in the log: it has {first!r}, and the log has labels such as "
            f"{labels[0]!r}.{did_you_mean(first, labels.head(10_000))} Write the states as the log does."
        )
    _refuse_misspelt("state", coded["state"], coded["code"], labels)
    _refuse_misspelt("action", known["action"], known["act"], actions)
    _refuse_foreign_actions(known, actions)
    used = known.filter((pl.col("probability") > 0) & ~pl.Series(empirical.terminal).gather(known["code"]))
    state, probability = used["code"].to_numpy().astype(np.intp), used["probability"].to_numpy()
    action = used["act"].fill_null(len(actions)).to_numpy()

    keys, wanted = (
        empirical.pair_state * (len(actions) + 1) + empirical.pair_action,
        state * (len(actions) + 1) + action,
    )
    pair = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    found = keys[pair] == wanted
    given = np.zeros(empirical.size, bool)
    given[state] = True
    return Policy.complete(
        empirical,
        totals(pair[found], probability[found], len(keys)),
        totals(state[~found], probability[~found], empirical.size),
        given,
        table=table,
        absent=_absent(used.filter(~found), actions),
        notes=_notes(empirical, coded, used, given),
    )


def _refuse_misspelt(role: str, written: pl.Series, codes: pl.Series, labels: pl.Series) -> None:
    """Refuse `Up` for the log's `up`, or 1.50 for 1.5, which would quietly leave the logged policy."""
    strange = written.filter(codes.is_null()).unique(maintain_order=True)
    if strange.is_empty():
        return
    text = pl.col("text")
    number = text.cast(pl.Float64, strict=False)
    loosely = pl.when(number.abs() < 2**53).then(number.cast(pl.String)).otherwise(text.str.to_lowercase())
    meant = labels.cast(pl.String)
    if role == "state":  # one that has its own row was not meant; an action is named again in each state
        meant = meant.scatter(codes.drop_nulls().unique(), None)
    theirs, ours = (side.to_frame("text").with_columns(key=loosely) for side in (strange, meant))
    alike = theirs.join(ours, on="key", maintain_order="left_right")
    if len(alike):
        raise DataError(
            f"The policy has the {role} {alike['text'][0]!r}, where the log has {alike['text_right'][0]!r}. "
            f"Write it as the log does. If it is another {role}, give it a name that differs more."
        )


def _refuse_foreign_actions(known: pl.DataFrame, actions: pl.Series) -> None:
    """Refuse several actions of which the log has none, or a list for each state. One action may be new."""
    named = known.drop_nulls("action")
    written = named["action"]
    if named["act"].count() == 0 and (
        written.n_unique() > 1 or written.str.contains("|", literal=True).any()
    ):
        raise DataError(
            f"None of the policy's actions is in the log: it has {written[0]!r}, and the log has actions "
            f"such as {actions.drop_nulls()[0]!r}. Name each action as the log does, with its probability."
        )


def _normalised(coded: pl.DataFrame) -> pl.DataFrame:
    unknown_label = pl.when(pl.col("code").is_null()).then("state")
    summed = coded.with_columns(total=pl.col("probability").sum().over("code", unknown_label))
    wrong = summed.filter((pl.col("total") - 1).abs() > TOLERANCE)
    if len(wrong):
        raise DataError(
            f"The policy's probabilities for state {wrong['state'][0]!r} sum to {wrong['total'][0]:g}, "
            "not 1. Give each state one row, or a `probability` column that sums to 1 over its rows."
        )
    return summed.with_columns(pl.col("probability") / pl.col("total"))


def _absent(rows: pl.DataFrame, actions: pl.Series) -> pl.DataFrame:
    """List the pairs that the log lacks. An action keeps the log's label and type if it can."""
    labels = actions.gather(rows["act"])
    new = rows["act"].is_null() & rows["action"].is_not_null()
    if new.any():
        labels = rows["action"].zip_with(new, labels.cast(pl.String))
        whole = labels.cast(actions.dtype, strict=False) if actions.dtype.is_integer() else labels
        labels = whole if whole.cast(pl.String).equals(labels) else labels
    absent = rows.select(state="code", action=labels, probability="probability")
    return absent.group_by("state", "action", maintain_order=True).sum()


def _notes(
    empirical: EmpiricalModel, coded: pl.DataFrame, used: pl.DataFrame, given: Flags
) -> tuple[Finding, ...]:
    strange_states = coded.filter(pl.col("code").is_null())["state"].unique(maintain_order=True)
    strange_actions = used.filter(pl.col("act").is_null())["action"].unique(maintain_order=True)
    omitted = empirical.counts.states["state"].filter((~given & (empirical.n > 0) & ~empirical.terminal)[:-1])
    findings = (
        ("The policy names states that the log lacks, and they are ignored", strange_states),
        ("The policy takes actions that the log has nowhere; the logged mix stands in", strange_actions),
        ("The policy omits states, which keep their logged actions", omitted),
    )
    return tuple(
        Finding("policy", f"{text} ({len(found):,}, such as {found[0]!r}).")
        for text, found in findings
        if len(found)
    )


def policy_table(source: Any, parts: list[str]) -> pl.DataFrame:
    """Read a policy as a table of `SCHEMA`. Columns named like `parts` may stand for a composite state."""
    if not (isinstance(source, Mapping | pl.LazyFrame) or is_path(source) or hasattr(source, "columns")):
        raise UsageError(
            "A policy is 'uniform', a file, a frame, a function, or a mapping from state to action, "
            f"not a {type(source).__name__}."
        )
    frame = _from_mapping(source) if isinstance(source, Mapping) else read_table(source)
    if is_path(source) and str(source).lower().endswith(".csv"):
        frame = frame.with_columns(restored(pl.col(pl.String)))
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
    """Read {state: action} or {state: {action: probability}}."""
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
