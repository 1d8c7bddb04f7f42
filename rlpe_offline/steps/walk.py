"""Rows in order with their states as codes: what the rules for endings and rewards work on."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.parsing.columns import key_columns
from rlpe_offline.parsing.labels import as_typed, common_type, label_text, spelling, trimmed
from rlpe_offline.parsing.rows import BAD
from rlpe_offline.steps.codes import NONE, Codes, Mask, encode, following, looked_up
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.states import binned


@dataclass(frozen=True)
class Walk:
    rows: pl.DataFrame
    first: Mask
    state: Codes  # NONE in a gap
    given_next: Codes | None  # from a next-state column
    labels: pl.DataFrame  # the parts of each code
    terminal: Mask  # for each code
    _flags: dict[str, Mask] = field(default_factory=dict, init=False)  # those unpacked so far

    @cached_property
    def last(self) -> Mask:
        return following(self.first, True)

    @cached_property
    def at_terminal(self) -> Mask:
        return self.is_terminal(self.state)

    def is_terminal(self, codes: Codes) -> Mask:
        return looked_up(self.terminal, codes, False) if self.terminal.any() else np.zeros(len(codes), bool)

    def flag(self, column: str) -> Mask:
        if column not in self.rows.columns:
            return np.zeros(len(self.first), bool)
        if column not in self._flags:
            self._flags[column] = self.rows[column].to_numpy()
        return self._flags[column]

    @cached_property
    def chains(self) -> Mask:
        """Whether the next row is in the state that this row gives as its next one, be it as 4 or 4.0."""
        assert self.given_next is not None
        ahead = following(self.state, NONE)
        texts = self.labels.select(pl.selectors.string()).iter_columns()
        if not any(text.str.ends_with(".0").any() for text in texts):
            return np.equal(self.given_next, ahead)  # type: ignore[no-any-return]
        alike, _ = encode(self.labels.with_columns(spelling(pl.col(pl.String))))
        return np.equal(looked_up(alike, self.given_next, NONE), looked_up(alike, ahead, NONE))  # type: ignore[no-any-return]

    def split_at(self, starts: Mask) -> "Walk":
        return replace(self, first=self.first | starts)

    def only(self, keep: Mask) -> "Walk":
        given_next = None if self.given_next is None else self.given_next[keep]
        rows = self.rows.filter(pl.Series(keep))
        return Walk(rows, self.first[keep], self.state[keep], given_next, self.labels, self.terminal)


def walk_of(rows: pl.DataFrame, first: Mask, rules: Rules) -> Walk:
    rows = binned(rows, rules.edges)
    own, ahead = key_columns(rows.columns, "state"), key_columns(rows.columns, "next_state")
    parts = pl.DataFrame([rows[column] for column in own])
    if ahead:
        types = {a: common_type({rows.schema[a], rows.schema[b]}) for a, b in zip(own, ahead, strict=True)}
        others = rows.select(ahead).rename(dict(zip(ahead, own, strict=True)))
        parts = pl.concat([parts.cast(types), others.cast(types)])  # type: ignore[arg-type]
    codes, labels = label_codes(parts)
    if all(part.has_nulls() for part in labels):
        empty = labels.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
        codes = np.where(empty[codes], NONE, codes)
    state = codes[: rows.height]
    terminal = matching(labels, rules.endings.terminal)
    if BAD in rows.columns:  # a bad row that shows a terminal still ends its episode
        state = np.where(rows[BAD].to_numpy() & ~looked_up(terminal, state, False), NONE, state)
    return Walk(rows, first, state, codes[rows.height :] if ahead else None, labels, terminal)


def label_codes(parts: pl.DataFrame) -> tuple[Codes, pl.DataFrame]:
    """Codes of trimmed labels. Only the distinct ones are trimmed, not every cell."""
    codes, labels = encode(parts)
    if not any(dtype == pl.String or dtype.is_float() for dtype in labels.dtypes):
        return codes, labels
    tidy = labels.with_columns(trimmed(pl.col(pl.String)), pl.selectors.float().fill_nan(None))
    if tidy.equals(labels):
        return codes, labels
    merged, labels = encode(tidy)
    return merged[codes], labels


def matching(labels: pl.DataFrame, wanted: Iterable[Any]) -> Mask:
    """Which labels are among those that the user typed."""
    typed = as_typed(wanted)
    if typed.is_empty():
        return np.zeros(labels.height, bool)
    typed = pl.select(spelling(pl.lit(typed))).to_series()
    text = spelling(label_text(labels.columns))
    return labels.select(text.is_in(typed.implode()).fill_null(False)).to_series().to_numpy()
