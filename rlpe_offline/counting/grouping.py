"""The one group-by: steps, or groups of steps, by (state, action, next_state, ends)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.counting.workers import mapped
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.codes import NONE, Codes, changes, encode, looked_up, packed, stable_order
from rlpe_offline.steps.pairing import Arrays, Steps

KEY = ("state", "action", "next_state", "ends")
_LONG_TABLE, _PORTIONS, _MANY_GROUPS = 1_500_000, 8, 100_000
_MEASURES = ("n", "mass", "mass2", "reward", "spread", "arrival")


def grouped(steps: Steps) -> Steps:
    """Sorted by key. Sums run in row order, so the same rows give the same bits."""
    states, actions = steps.states.height, steps.actions.height

    def pooled(table: pl.DataFrame) -> pl.DataFrame:
        key = [
            (table["state"].to_numpy(), states),
            (table["action"].to_numpy(), actions),
            (table["next_state"].to_numpy() + 1, states + 1),
            (table["ends"].to_numpy(), 3),
        ]
        return _pooled(table, KEY, key)

    table = pl.concat(mapped(pooled, _portions(steps.table, states)), rechunk=True)
    starts = _pooled(steps.starts, KEY[:1], [(steps.starts["state"].to_numpy() + 1, states + 1)])
    return replace(steps, table=table, starts=starts)


def _portions(table: pl.DataFrame, states: int) -> Iterator[pl.DataFrame]:
    """A long table by ranges of states, since sorting takes several times its room."""
    if table.height < _LONG_TABLE:
        yield table
        return
    for low, high in pairwise(np.linspace(0, states, _PORTIONS + 1, dtype=int).tolist()):
        yield table.filter((table["state"] >= low) & (table["state"] < high))


def _pooled(table: pl.DataFrame, names: Sequence[str], key: list[tuple[Codes, int]]) -> pl.DataFrame:
    order, ordered = stable_order(*packed(key))
    begins = changes(ordered)
    heads, group = np.flatnonzero(begins), np.cumsum(begins, out=ordered)
    group -= 1
    sizes, examples = np.diff(heads, append=len(order)), order[heads]
    groups = {name: table[name].to_numpy().take(examples) for name in names} | {"n": sizes}
    terms = {name: table[name].to_numpy().take(order) for name in _MEASURES if name in table.columns}
    pivots = terms["reward"][heads] if "reward" in terms else None
    if pivots is not None:
        # Measured from one reward of the same group, rewards near 1e9 keep their variance.
        terms["reward"] -= pivots.take(group)
        _weigh(terms)
    groups |= _sums(group, heads, terms)
    if pivots is not None:
        _to_moments(groups, pivots)
    result = pl.DataFrame(groups)
    return result if groups["n"].all() else result.filter(pl.col("n") != 0)  # its steps were all taken back


def _weigh(terms: Arrays) -> None:
    """Makes each row's terms such that they add up."""
    mass, offset = terms.get("mass", terms.get("n")), terms["reward"]
    if mass is not None:
        terms |= {name: mass * terms[name] for name in ("reward", "arrival") if name in terms}
    squares = terms["reward"] * offset
    terms["spread"] = squares + terms["spread"] if "spread" in terms else squares


def _sums(group: Codes, heads: Codes, terms: Arrays) -> Arrays:
    # A group-by pays for each group. So a batch's single steps, which reach it later as weighted rows, and
    # tables with very many groups are just added up run by run.
    if "n" not in terms:
        return {name: np.bincount(group, term) for name, term in terms.items()}
    if len(heads) > _MANY_GROUPS:
        return {name: np.add.reduceat(term, heads) for name, term in terms.items()}
    rows = pl.LazyFrame({"key": group, **terms}).set_sorted("key")
    # The streaming engine adds in an order that differs from run to run.
    sums = rows.group_by("key", maintain_order=True).sum().collect(engine="in-memory")
    return {name: sums[name].to_numpy() for name in terms}


def _to_moments(groups: Arrays, pivots: NDArray[np.float64]) -> None:
    mass = groups.get("mass", groups["n"])
    mass = np.where(groups["n"] == 0, 1, mass)
    offset = groups["reward"] / mass
    groups["spread"] = (groups["spread"] - groups["reward"] * offset).clip(0)
    groups["reward"] = pivots + offset
    if "arrival" in groups:
        groups["arrival"] = groups["arrival"] / mass


def recoded(steps: Steps, states: tuple[Codes, pl.DataFrame], actions: tuple[Codes, pl.DataFrame]) -> Steps:
    """Each pair is the new code of every old one, and the new labels."""

    maps = {"state": states[0], "next_state": states[0], "action": actions[0]}
    maps = {name: new for name, new in maps.items() if (new != np.arange(len(new))).any()}

    def moved(table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(
            pl.Series(name, looked_up(new.astype(np.int32), table[name].to_numpy(), NONE))
            for name, new in maps.items()
            if name in table.columns
        )

    breaks = states[0][steps.breaks]
    return Steps(states[1], actions[1], moved(steps.table), moved(steps.starts), breaks, steps.account)


def compacted(steps: Steps) -> Steps:
    """Without the labels that nothing refers to."""

    def used(labels: pl.DataFrame, *references: Codes) -> tuple[Codes, pl.DataFrame]:
        keep = np.zeros(labels.height + 1, bool)  # the last place takes NONE
        for codes in references:
            keep[codes] = True
        return np.cumsum(keep[:-1]) - 1, labels.filter(pl.Series(keep[:-1]))

    columns = (steps.table["state"], steps.table["next_state"], steps.starts["state"])
    states = used(steps.states, *(column.to_numpy() for column in columns), steps.breaks)
    return recoded(steps, states, used(steps.actions, steps.table["action"].to_numpy()))


def added(parts: Sequence[Steps]) -> Steps:
    """The grouped steps of all the parts together. Each part must be grouped."""
    if len(parts) == 1:
        return parts[0]
    states, actions = _united([part.states for part in parts]), _united([part.actions for part in parts])
    parts = [recoded(*both) for both in zip(parts, states, actions, strict=True)]
    account = Account()
    for part in parts:
        account.add(part.account)
    table = pl.concat(part.table.select(parts[0].table.columns) for part in parts)
    starts = pl.concat(part.starts for part in parts)
    breaks = np.unique(np.concatenate([part.breaks for part in parts]))
    return grouped(Steps(parts[0].states, parts[0].actions, table, starts, breaks, account))


def _united(vocabularies: list[pl.DataFrame]) -> list[tuple[Codes, pl.DataFrame]]:
    codes, labels = encode(pl.concat(vocabularies, how="vertical_relaxed"))
    bounds = np.cumsum([vocabulary.height for vocabulary in vocabularies])[:-1]
    return [(own, labels) for own in np.split(codes, bounds)]
