"""The final labels of states and actions: cleaned, sorted, and checked against what the user typed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

import polars as pl

from rlpe_offline.counting.group_by import with_implied
from rlpe_offline.counting.partial import PartialCounts
from rlpe_offline.counting.recoding import sort_labels
from rlpe_offline.errors import DataError, did_you_mean, nearest
from rlpe_offline.findings import Finding
from rlpe_offline.options.groups import Shaping
from rlpe_offline.parsing.labels import as_typed, cleaned, common_type, label_text
from rlpe_offline.sources.tables import is_path, read_lines
from rlpe_offline.steps.codes import matching, named_part
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.states import MOST_LEVELS, StateEncoder, fractions, present

_LOOKS = "case, letter forms, a final period or invisible characters"
_SUGGEST_AMONG = 20_000
_MAY_HAVE_TWIN = r"[^!-@\[-~]|\.(\||$)"  # a capital, a space, anything beyond ASCII or a final period


def with_final_labels(
    counts: PartialCounts, rules: Rules, declared: pl.DataFrame | None = None
) -> PartialCounts:
    """Clean and sort the labels that are in use, beside any states that were declared."""
    (state_codes, states), (action_codes, actions) = counts.used_states(), counts.used_actions()
    states = pl.DataFrame([_clean_part(part, state_codes, counts.groups, rules) for part in states])
    if declared is not None:
        types = {name: common_type({dtype, declared.schema[name]}) for name, dtype in states.schema.items()}
        states = pl.concat(frame.cast(pl.Schema(types)) for frame in (states, declared))
    state_ranks, states = sort_labels(states)
    action_ranks, actions = sort_labels(cleaned(actions.to_series()).to_frame())
    return counts.recode(
        (state_ranks.gather(state_codes), states), (action_ranks.gather(action_codes), actions)
    )


def _clean_part(part: pl.Series, places: pl.Series, groups: pl.DataFrame, rules: Rules) -> pl.Series:
    """The state and the next state are two columns, and only one of them may be whole numbers with `.0`.

    `places` says where in `part` each code of `groups` has its label.
    """
    part = cleaned(part)
    if not (rules.has("next_state") and part.dtype == pl.String and part.str.ends_with(".0").any()):
        return part
    own, ahead = (
        places.gather(groups[side].drop_nulls().unique().sort()) for side in ("state", "next_state")
    )
    for side, other in ((own, ahead), (ahead, own)):
        if not part.gather(other).str.ends_with(".0").any():
            return part.clone().scatter(side, cleaned(part.gather(side)))
    return part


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


def check_discrete(counts: PartialCounts, rules: Rules, shaping: Shaping) -> None:
    """Refuse a continuous action, or a continuous part of the state that nothing groups."""
    groups, encoder = counts.groups, rules.encoder
    for position, part in enumerate(present(counts.states) if shaping.bins != 0 else ()):
        if position not in encoder.numeric and _is_continuous(part, groups, "state"):
            name = encoder.parts[position].name
            raise DataError(
                f"{rules.sources[0]}: The state's {name!r} is continuous, so hardly two rows share a state. "
                f"Group it with --bins N or --edges {name}=a,b,c. If its values are labels, pass --bins 0."
            )
    actions = counts.actions.to_series()
    parts = [actions]
    if actions.dtype == pl.String and actions.str.contains("|", literal=True).any():
        parts = actions.str.split_exact("|", actions.drop_nulls()[0].count("|")).struct.unnest().get_columns()
    if shaping.action_bins is None and any(_is_continuous(own, groups, "action") for own in parts):
        raise DataError(
            f"{rules.sources[0]}: The action is continuous, so hardly two rows share one. Group it with "
            "--action-bins N, or pass --action '' if only the logged policy matters. If its values are "
            "labels, pass --action-bins 0."
        )


def _is_continuous(labels: pl.Series, groups: pl.DataFrame, column: str) -> bool:
    """Whether the labels of this column have fractions, and are many or mostly occur once."""
    if (values := fractions(labels)) is None:
        return False
    visits = (
        pl.DataFrame({"value": values.gather(groups[column]), "n": with_implied(groups)["n"]})
        .group_by("value")
        .sum()
    )
    return visits.height > MOST_LEVELS or 2 * (visits["n"] == 1).sum() > visits.height > 3


def check_typed(
    states: pl.DataFrame, typed: Iterable[Any], flag: str, encoder: StateEncoder
) -> list[Finding]:
    """Refuse a misspelt state or part of one, and give a note for each that is merely absent."""
    texts = as_typed(typed)
    if texts.is_empty():
        return []
    states, notes = present(states).unique(maintain_order=True), []
    for text in texts:
        part = named_part(text, encoder.names)
        if part is None or matching(states, [text]).any():
            notes += _check_label(states, text, texts, f"{flag} {text}", encoder.names)
        elif part[0] in encoder.numeric:
            raise DataError(
                f"{flag} {text}: That part is binned. Add a part that says it, such as "
                '--state "age >= 65 AS senior", and name that.'
            )
        else:
            cells = states[:, [part[0]]].drop_nulls().unique(maintain_order=True)
            named = filter(None, (named_part(other, encoder.names) for other in texts))
            others = [label for at, label in named if at == part[0]]
            notes += _check_label(cells, part[1], others, f"{flag} {text}", encoder.names)
    return notes


def _check_label(
    states: pl.DataFrame, text: str, typed: Iterable[str], option: str, parts: Sequence[str]
) -> list[Finding]:
    """Look for one of the `typed` labels among these distinct ones."""
    labels = states.select(label_text(states.columns)).to_series()
    found = labels.filter(matching(states, [text]))
    if len(found) > 1:
        raise DataError(f"{option} could mean {found[0]!r} or {found[1]!r}. Spell them alike in the log.")
    if len(found):
        return []
    if text.count("|") < states.width - 1:
        raise DataError(
            f"{option}: A state here has {states.width} parts, as in {labels[0]!r}. Give them all, or name "
            f"one, as in {f'{parts[0]}={states[0, 0]}'!r}."
        )
    others = labels.filter(~matching(states, typed)).head(_SUGGEST_AMONG).to_list()
    if (near := nearest(text, others, cutoff=0.5)) and _is_misspelling(text, near):
        raise DataError(
            f"{option}: The log has no such state. Did you mean {near!r}? If not, list it in --states."
        )
    return [
        Finding("reading", f"{option}: No step of this log reaches that state.{did_you_mean(text, others)}")
    ]


def check_twins(
    labels: pl.DataFrame, noun: str, named: Mapping[str, Sequence[Any]], parts: Sequence[str] = ()
) -> list[Finding]:
    """Point out labels that read the same, as `Paid` and `paid` do, or refuse if an option parts them.

    `named` has the labels that each option names, and `parts` the names of the columns.
    """
    for flag, typed in named.items() if labels.width > 1 else ():
        for at in {part[0] for text in as_typed(typed) if (part := named_part(text, parts))}:
            check_twins(labels[:, [at]], noun, {flag: typed}, [parts[at]])
    if pl.String not in labels.dtypes:
        return []
    text = label_text(labels.columns)
    if not labels.select(text.str.contains(_MAY_HAVE_TWIN).any()).item():
        return []
    look = text.str.normalize("NFKC").str.to_lowercase()
    look = look.str.replace_all(r"[\p{Cf}\p{Cc}\x{FE0F}]", "").str.replace_all(r"\s+", " ")
    look = look.str.strip_chars().str.replace_all(r"(\w)\.(\||$)", "${1}${2}")
    twins = labels.unique(maintain_order=True).with_columns(look=look)
    twins = twins.filter(pl.col("look").is_duplicated()).with_columns(text=text)
    if twins.is_empty():
        return []
    for flag, typed in named.items():
        is_named = matching(twins.select(labels.columns), typed, parts)
        parted = twins.filter(is_named).join(twins.filter(~is_named), on="look", maintain_order="left_right")
        for one, other in parted.select("text", "text_right").head(1).rows():
            raise DataError(
                f"{flag} names {one!r}, and the log also has {other!r}, which differs only in {_LOOKS}. "
                f"Name both with {flag}, or spell them alike, as with "
                '--state "lower(COLUMN)". If they are two states, list them in --states.'
            )
    example = " and ".join(map(repr, twins.filter(pl.col("look") == pl.col("look").first())["text"][:2]))
    said = f"{twins.height:,} {noun} differ from another only in {_LOOKS}"
    return [Finding("reading", f"{said}, as {example} do. They are kept apart.")]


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
