"""A policy laid over the log's pairs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.errors import DataError, did_you_mean
from rlpe_offline.model.empirical import EmpiricalModel, Flags, Floats, totals
from rlpe_offline.model.policy_table import policy_table
from rlpe_offline.parsing.labels import find_labels

_TOLERANCE = 0.002  # 0.333 three times passes, and 0.33 does not


@dataclass(frozen=True, eq=False)
class Policy:
    chance: Floats  # of each logged pair
    missing: Floats  # for each state, the chance of an action that the log lacks there
    given: Flags  # the states whose chances were given, not estimated from the log
    mix: Floats  # `chance`, with the missing actions replaced by the state's logged mix
    uniform: bool = False
    table: pl.DataFrame | None = None  # state, action and probability as the user gave them
    absent: pl.DataFrame | None = None  # the table's pairs that the log lacks, with the state as a code
    notes: tuple[str, ...] = ()

    @cached_property
    def lacking(self) -> Floats:
        """For each state, a number that two policies share if they need the same missing actions alike."""
        if self.absent is None:
            return -self.missing
        tags = (self.absent["action"].cast(pl.String).hash() % 2**40 + 1) * self.absent["probability"]
        return totals(self.absent["state"].to_numpy().astype(np.intp), tags.to_numpy(), len(self.missing))


def resolve_policy(logged: EmpiricalModel, source: Any) -> Policy:
    """`source` is None for the logged policy, 'uniform', a mapping, a frame or a file."""
    if source is None:
        return Policy(logged.frequency, np.zeros(logged.size), np.zeros(logged.size, bool), logged.frequency)
    if logged.counts.actions.is_null().all():
        raise DataError("The log has no actions, so it cannot judge another policy. Name them with --action.")
    if isinstance(source, str) and source.lower() == "uniform":
        return _uniform(logged)
    return _from_table(logged, policy_table(source, logged.counts.parts))


def _laid_over(logged: EmpiricalModel, chance: Floats, missing: Floats, given: Flags, **rest: Any) -> Policy:
    chance = np.where(given[logged.pair_state], chance, logged.frequency)
    missing = missing * given
    return Policy(chance, missing, given, chance + missing[logged.pair_state] * logged.frequency, **rest)


def _uniform(logged: EmpiricalModel) -> Policy:
    named = logged.counts.actions.is_not_null().to_numpy()
    choices, present = named.sum(), named[logged.pair_action]
    given = ~logged.terminal
    given[logged.somewhere] = False
    return _laid_over(logged, present / choices, 1 - logged.by_state(present) / choices, given, uniform=True)


def _from_table(logged: EmpiricalModel, table: pl.DataFrame) -> Policy:
    labels, actions = logged.counts.states["state"], logged.counts.actions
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
    used = known.filter((pl.col("probability") > 0) & ~pl.Series(logged.terminal).gather(known["code"]))
    state, probability = used["code"].to_numpy().astype(np.intp), used["probability"].to_numpy()
    action = used["act"].fill_null(len(actions)).to_numpy()

    keys, wanted = (
        logged.pair_state * (len(actions) + 1) + logged.pair_action,
        state * (len(actions) + 1) + action,
    )
    pair = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    found = keys[pair] == wanted
    given = np.zeros(logged.size, bool)
    given[state] = True
    return _laid_over(
        logged,
        totals(pair[found], probability[found], len(keys)),
        totals(state[~found], probability[~found], logged.size),
        given,
        table=table,
        absent=_absent(used.filter(~found), actions),
        notes=_notes(logged, coded, used, given),
    )


def _refuse_misspelt(role: str, written: pl.Series, codes: pl.Series, labels: pl.Series) -> None:
    """`Up` for the log's `up`, or 1.50 for 1.5, would quietly leave the logged policy in its place."""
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
    """One action may be new. Several with none in the log, or a list for each state, are another code."""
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
    wrong = summed.filter((pl.col("total") - 1).abs() > _TOLERANCE)
    if len(wrong):
        raise DataError(
            f"The policy's probabilities for state {wrong['state'][0]!r} sum to {wrong['total'][0]:g}, "
            "not 1. Give each state one row, or a `probability` column that sums to 1 over its rows."
        )
    return summed.with_columns(pl.col("probability") / pl.col("total"))


def _absent(rows: pl.DataFrame, actions: pl.Series) -> pl.DataFrame:
    """An action keeps the log's label and type if it can."""
    labels = actions.gather(rows["act"])
    new = rows["act"].is_null() & rows["action"].is_not_null()
    if new.any():
        labels = rows["action"].zip_with(new, labels.cast(pl.String))
        whole = labels.cast(actions.dtype, strict=False) if actions.dtype.is_integer() else labels
        labels = whole if whole.cast(pl.String).equals(labels) else labels
    absent = rows.select(state="code", action=labels, probability="probability")
    return absent.group_by("state", "action", maintain_order=True).sum()


def _notes(logged: EmpiricalModel, coded: pl.DataFrame, used: pl.DataFrame, given: Flags) -> tuple[str, ...]:
    strange_states = coded.filter(pl.col("code").is_null())["state"].unique(maintain_order=True)
    strange_actions = used.filter(pl.col("act").is_null())["action"].unique(maintain_order=True)
    omitted = logged.counts.states["state"].filter((~given & (logged.n > 0) & ~logged.terminal)[:-1])
    findings = (
        ("The policy names states that the log lacks, and they are ignored", strange_states),
        ("The policy takes actions that the log has nowhere; the logged mix stands in", strange_actions),
        ("The policy omits states, which keep their logged actions", omitted),
    )
    return tuple(f"{text} ({len(found):,}, such as {found[0]!r})." for text, found in findings if len(found))
