"""The final labels of states and actions: cleaned, sorted, and checked against what the user typed."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.counting.grouping import compacted, recoded
from rlpe_offline.errors import DataError, did_you_mean, nearest
from rlpe_offline.parsing.columns import key_columns
from rlpe_offline.parsing.labels import as_typed, cleaned, common_type, joined, label_text
from rlpe_offline.parsing.numbers import NumberStyle, numbers
from rlpe_offline.sources.tables import is_path, read_lines
from rlpe_offline.steps.arranging import begins
from rlpe_offline.steps.codes import NONE, Codes
from rlpe_offline.steps.pairing import Steps
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.states import MOST_LEVELS
from rlpe_offline.steps.walk import matching

_SUGGEST_AMONG = 20_000


def with_final_labels(steps: Steps, rules: Rules, declared: pl.DataFrame | None = None) -> Steps:
    steps = compacted(steps)
    states = pl.DataFrame([_cleaned_part(part, steps, rules) for part in steps.states])
    if declared is not None:
        types = {name: common_type({dtype, declared.schema[name]}) for name, dtype in states.schema.items()}
        states = pl.concat(frame.cast(pl.Schema(types)) for frame in (states, declared))
    codes, labels = sorted_labels(states)
    actions = sorted_labels(cleaned(steps.actions.to_series()).to_frame())
    return recoded(steps, (codes[: steps.states.height], labels), actions)


def _cleaned_part(part: pl.Series, steps: Steps, rules: Rules) -> pl.Series:
    """The state and the next state are two columns, and only one of them may be whole numbers with `.0`."""
    part = cleaned(part)
    if not (rules.has("next_state") and part.dtype == pl.String and part.str.ends_with(".0").any()):
        return part
    own, ahead = (np.setdiff1d(steps.table[side].to_numpy(), NONE) for side in ("state", "next_state"))
    for side, other in ((own, ahead), (ahead, own)):
        if not part.gather(other).str.ends_with(".0").any():
            return part.clone().scatter(side, cleaned(part.gather(side)))
    return part


def sorted_labels(labels: pl.DataFrame) -> tuple[Codes, pl.DataFrame]:
    """Each label's rank, and the distinct ones in order. Numbers that are written as text sort as numbers."""
    keys = []
    for part in labels:
        as_number = part.cast(pl.Float64, strict=False) if part.dtype == pl.String else None
        keys += [as_number] if as_number is not None and as_number.count() else []
        keys.append(part)
    frame = pl.DataFrame({str(index): key for index, key in enumerate(keys)})
    order = frame.select(pl.arg_sort_by(frame.columns, nulls_last=True)).to_series().to_numpy()
    ordered, rank = labels[order], np.empty(labels.height, np.int32)
    first = begins(ordered, ordered.columns)
    rank[order] = np.cumsum(first) - 1
    return rank, ordered.filter(pl.Series(first))


def present(states: pl.DataFrame) -> pl.DataFrame:
    """The parts of the state itself, without its history."""
    return states.select(key_columns(states.columns, "state"))


def named_states(states: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """The label, and for a composite state its parts under the names that the user knows."""
    if states.width == 1:
        return states.select(state=pl.first())
    taken, parts = {"state", "terminal", "starts"}, {}
    for column in states.columns:
        *lag, _, position = column.split(":")
        name = "_".join([rules.parts[int(position)], *lag])
        while name in taken:
            name += "_part"
        taken.add(name)
        parts[name] = pl.col(column)
    return states.select(state=joined(list(parts.values()))).hstack(states.select(**parts))


def declared_states(given: Any, like: pl.DataFrame) -> pl.DataFrame:
    """The parts of the labels in --states, typed as the log's own where they fit."""
    text = as_typed(read_lines(given) if is_path(given) else given).str.strip_chars()
    text = text.filter(text != "")
    parts = [text]
    if like.width > 1:
        pieces = (text + "|").str.extract_all(r"(\\.|[^|\\])*\|")
        if len(odd := text.filter(pieces.list.len() != like.width)):
            raise DataError(f"--states: {odd[0]!r} does not have {like.width} parts joined by '|'.")
        cells = (pieces.list.get(index).str.strip_suffix("|") for index in range(like.width))
        parts = [cell.str.replace_all(r"\\(.)", "${1}") for cell in cells]
    typed = []
    for part, own in zip(map(cleaned, parts), like, strict=True):
        dtype = cleaned(own).dtype
        cast = part.str.to_lowercase() == "true" if dtype == pl.Boolean else part
        cast = part.cast(dtype, strict=False) if dtype.is_numeric() else cast
        typed.append((cast if cast.count() == part.count() else part).alias(own.name))
    return pl.DataFrame(typed)


def check_discrete(steps: Steps, rules: Rules) -> None:
    """A part with fractions is continuous if it has many values, or if most of them occur just once."""
    table = steps.table
    for position, part in enumerate(present(steps.states)):
        if part.dtype == pl.String and part.head(1000).str.contains(r"\d[.,]\d|\d[eE]-").any():
            values = numbers(part, NumberStyle(proven=frozenset(".")))
            part = values if 2 * values.count() > part.count() else part
        if position in rules.edges or not part.dtype.is_float() or (part == part.floor()).all():
            continue
        visits = pl.DataFrame({"value": part.gather(table["state"]), "n": table["n"]}).group_by("value").sum()
        if visits.height > MOST_LEVELS or 2 * (visits["n"] == 1).sum() > visits.height > 3:
            name = rules.parts[position]
            raise DataError(
                f"{rules.sources[0]}: The state's {name!r} is continuous, so hardly two rows share a state. "
                f"Group it with --bins N or --edges {name}=a,b,c. If its values are labels, pass --bins 0."
            )


def check_typed(states: pl.DataFrame, typed: Iterable[Any], flag: str) -> list[str]:
    """A misspelt state is an error. For one that is merely absent there is a note."""
    typed = list(typed)
    notes: list[str] = []
    if not typed:
        return notes
    states = present(states).unique(maintain_order=True)
    labels = states.select(label_text(states.columns)).to_series()
    others = labels.filter(~matching(states, typed)).head(_SUGGEST_AMONG).to_list()
    for label, text in zip(typed, as_typed(typed), strict=True):
        found = labels.filter(matching(states, [label]))
        if len(found) > 1:
            raise DataError(
                f"{flag} {text} could mean {found[0]!r} or {found[1]!r}. Spell them alike in the log."
            )
        if len(found):
            continue
        if states.width > 1 and text.count("|") < states.width - 1:
            raise DataError(f"{flag} {text}: A state here has {states.width} parts, as in {labels[0]!r}.")
        if (near := nearest(text, others, cutoff=0.5)) and _is_misspelling(text, near):
            raise DataError(
                f"{flag} {text}: The log has no such state. Did you mean {near!r}? "
                "If not, list it in --states."
            )
        notes.append(f"{flag} {text}: No step of this log reaches that state.{did_you_mean(text, others)}")
    return notes


def _is_misspelling(typed: str, label: str) -> bool:
    """`level_3` beside `level_4`, or `unpaid` beside `paid`, is another state and no slip."""
    typed, label = typed.casefold(), label.casefold()
    if re.findall(r"\d+", typed) != re.findall(r"\d+", label):
        return False
    if sorted(typed) == sorted(label):
        return True
    one_letter_apart = min(len(word.split()[-1].split("_")[-1]) for word in (typed, label)) == 1
    return (
        abs(len(typed) - len(label)) < 2
        and not one_letter_apart
        and SequenceMatcher(None, typed, label).ratio() >= 0.8
    )
