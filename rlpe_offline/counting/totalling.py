"""Adds up a log's batches. Most steps repeat a group that is known, and go straight into its sums."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from rlpe_offline.counting.grouping import KEY, added, key_of, measures_of, recoded, slimmed, united
from rlpe_offline.counting.lookup import Lookup
from rlpe_offline.counting.moments import moments_of, terms_of
from rlpe_offline.counting.workers import each_beside
from rlpe_offline.steps.codes import Codes
from rlpe_offline.steps.pairing import Steps

_FIRST_ROWS = 400_000
_PENDING_ROWS = 3_000_000
_PATIENCE = 3  # where steps seldom repeat, grouping them early saves little room
_MOST_KNOWN = 4_000_000  # groups, or labels


def total(parts: Iterable[Steps]) -> Steps:
    """The parts may be grouped or not."""
    running = _Total()
    each_beside(running.add, parts)
    return running.steps()


class _Total:
    """Steps that are not known wait, and are grouped so seldom that none is sorted often."""

    def __init__(self) -> None:
        self._known: _Known | None = None
        self._pending: list[Steps] = []
        self._room = _FIRST_ROWS

    def add(self, part: Steps) -> None:
        if self._room < 0:
            whole = self.steps()
            self._known, self._pending = (_Known(whole), []) if _will_repeat(whole) else (None, [whole])
            self._room = max(_PENDING_ROWS, whole.table.height) * (1 if self._known else _PATIENCE)
        left = slimmed(self._known.absorb(part)) if self._known else part
        self._pending.append(left)
        self._room -= left.table.height + left.starts.height

    def steps(self) -> Steps:
        return added([self._known.steps(), *self._pending] if self._known else self._pending)


def _will_repeat(steps: Steps) -> bool:
    """The share of the steps that occurred just once is the chance that the next is new (Good-Turing)."""
    n, states, actions = steps.table["n"], steps.states.height + 2, steps.actions.height + 1
    fits = max(len(n), states) <= _MOST_KNOWN and 3 * states**2 * actions < 2**63
    return fits and 2 * (n == 1).sum() < n.sum()


class _Known:
    """Running sums for a fixed set of groups. They grow in row order, whatever codes a batch has."""

    def __init__(self, grouped: Steps) -> None:
        self._grouped = grouped
        self._lookup = Lookup(self._key(grouped.table))
        # One more group takes the steps that are not known.
        measures = {name: np.append(values, 0) for name, values in measures_of(grouped.table).items()}
        self._pivots = measures["reward"]
        self._sums = terms_of(measures, self._pivots.copy())

    def absorb(self, part: Steps) -> Steps:
        """What is left of the part."""
        states = _codes_among(self._grouped.states, part.states)
        actions = _codes_among(self._grouped.actions, part.actions)
        group = self._lookup.find(self._key(recoded(part, states, actions).table))
        terms = terms_of(measures_of(part.table), self._pivots.take(group, mode="wrap"))
        for name, sums in self._sums.items():
            np.add.at(sums, group, terms.get(name, 1))
        left = np.flatnonzero(group == self._lookup.absent)
        return replace(part, table=pl.DataFrame({c.name: c.to_numpy().take(left) for c in part.table}))

    def steps(self) -> Steps:
        sums = {name: values[:-1] for name, values in self._sums.items()}
        moments = pl.DataFrame(moments_of(sums, self._pivots[:-1]))
        return replace(self._grouped, table=self._grouped.table.select(KEY).hstack(moments))

    def _key(self, table: pl.DataFrame) -> Codes:
        return key_of(table, self._grouped.states.height + 1, self._grouped.actions.height + 1)[0]


def _codes_among(known: pl.DataFrame, labels: pl.DataFrame) -> tuple[Codes, pl.DataFrame]:
    """All labels that are not known share the code after the last."""
    (old, both), (new, _) = united([known, labels])
    codes = np.full(both.height, known.height)
    codes[old] = np.arange(known.height)
    return codes[new], known
