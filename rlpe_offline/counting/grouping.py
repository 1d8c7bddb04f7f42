"""The one group-by: steps, or groups of steps, by (state, action, next_state, ends)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from rlpe_offline.counting.moments import MEASURES, moments_of, terms_of
from rlpe_offline.counting.workers import mapped
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.codes import NONE, Codes, changes, encode, looked_up, packed, stable_order
from rlpe_offline.steps.pairing import Arrays, Steps

KEY = ("state", "action", "next_state", "ends")
_LONG_TABLE, _PORTIONS, _MANY_ROWS = 1_500_000, 8, 100_000


def grouped(steps: Steps) -> Steps:
    """Sorted by key. Sums run in row order, so the same rows give the same bits."""
    states, actions = steps.states.height, steps.actions.height
    if _is_grouped(steps):
        return with_starts_grouped(steps)

    def pooled(portion: pl.DataFrame) -> pl.DataFrame:
        return _pooled(portion, KEY, *key_of(portion, states, actions), among=steps.table.height)

    table = pl.concat(mapped(pooled, _portions(steps.table, states)), rechunk=True)
    return with_starts_grouped(replace(steps, table=table))


def _is_grouped(steps: Steps) -> bool:
    table = steps.table
    if "reward_m2" not in table.columns or not table["state"].is_sorted() or (table["n"] == 0).any():
        return False
    key, _ = key_of(table, steps.states.height, steps.actions.height)
    return bool((key[1:] > key[:-1]).all())


def with_starts_grouped(steps: Steps) -> Steps:
    starts, key = steps.starts, steps.starts["state"].to_numpy() + 1
    return replace(steps, starts=_pooled(starts, KEY[:1], key, steps.states.height + 1, among=starts.height))


def key_of(table: pl.DataFrame, states: int, actions: int) -> tuple[Codes, int]:
    """One integer for each row's group, and its bound."""
    state, action, next_state, ends = (table[name].to_numpy() for name in KEY)
    return packed([(state, states), (action, actions), (next_state + 1, states + 1), (ends, 3)])


def measures_of(table: pl.DataFrame) -> Arrays:
    return {name: table[name].to_numpy() for name in MEASURES if name in table.columns}


def _portions(table: pl.DataFrame, states: int) -> Iterator[pl.DataFrame]:
    """A long table by ranges of states, since sorting takes several times its room."""
    if table.height < _LONG_TABLE:
        yield table
        return
    for low, high in pairwise(np.linspace(0, states, _PORTIONS + 1, dtype=int).tolist()):
        yield table.filter((table["state"] >= low) & (table["state"] < high))


def _pooled(table: pl.DataFrame, names: Sequence[str], key: Codes, size: int, among: int) -> pl.DataFrame:
    """`among` is the height of the whole table. It chooses how to add, since a portion's depends on codes."""
    order, ordered = stable_order(key, size)
    begins = changes(ordered)
    heads, group = np.flatnonzero(begins), np.cumsum(begins, out=ordered)
    group -= 1
    sizes, examples = {"n": np.diff(heads, append=len(order))}, order[heads]
    rows = {name: values.take(order) for name, values in measures_of(table).items()}
    pivots = rows["reward"][heads] if "reward" in rows else None
    sums = sizes | _sums(group, heads, rows if pivots is None else terms_of(rows, pivots.take(group)), among)
    measures = sums if pivots is None else moments_of(sums, pivots)
    result = pl.DataFrame({name: table[name].to_numpy().take(examples) for name in names} | measures)
    return result if measures["n"].all() else result.filter(pl.col("n") != 0)  # its steps were all taken back


def _sums(group: Codes, heads: Codes, terms: Arrays, among: int) -> Arrays:
    # A group-by pays for each group. So single steps, and long tables, are just added up run by run.
    if "n" not in terms:
        return {name: np.bincount(group, term) for name, term in terms.items()}
    if among > _MANY_ROWS:
        return {name: np.add.reduceat(term, heads) for name, term in terms.items()}
    rows = pl.LazyFrame({"key": group, **terms}).set_sorted("key")
    # The streaming engine adds in an order that differs from run to run.
    sums = rows.group_by("key", maintain_order=True).sum().collect(engine="in-memory")
    return {name: sums[name].to_numpy() for name in terms}


def recoded(steps: Steps, states: tuple[Codes, pl.DataFrame], actions: tuple[Codes, pl.DataFrame]) -> Steps:
    """Each pair is the new code of every old one, and the new labels."""

    maps = {"state": states[0], "next_state": states[0], "action": actions[0]}
    maps = {name: new.astype(np.int32) for name, new in maps.items() if (new != np.arange(len(new))).any()}

    def moved(table: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame(
            {
                old.name: looked_up(maps[old.name], old.to_numpy(), NONE) if old.name in maps else old
                for old in table
            }
        )

    breaks = states[0][steps.breaks]
    return Steps(states[1], actions[1], moved(steps.table), moved(steps.starts), breaks, steps.account)


def slimmed(steps: Steps) -> Steps:
    """Its labels take little more room than its rows."""
    return compacted(steps) if steps.states.height > steps.table.height + steps.starts.height else steps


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
    """The grouped steps of all the parts together."""
    if len(parts) == 1:
        return grouped(parts[0])
    states, actions = united([part.states for part in parts]), united([part.actions for part in parts])
    parts = [recoded(*both) for both in zip(parts, states, actions, strict=True)]
    account = Account()
    for part in parts:
        account.add(part.account)
    table, starts = _stacked([part.table for part in parts]), _stacked([part.starts for part in parts])
    breaks = np.unique(np.concatenate([part.breaks for part in parts]))
    return grouped(Steps(parts[0].states, parts[0].actions, table, starts, breaks, account))


def _stacked(tables: list[pl.DataFrame]) -> pl.DataFrame:
    """Beside groups, a single step is a group of one."""
    names = list(dict.fromkeys(name for table in tables for name in table.columns))
    implied = {"n": pl.lit(1, pl.Int64).alias("n"), "reward_m2": pl.lit(0.0).alias("reward_m2")}
    return pl.concat(
        table.select(name if name in table.columns else implied[name] for name in names) for table in tables
    )


def united(vocabularies: list[pl.DataFrame]) -> list[tuple[Codes, pl.DataFrame]]:
    """For each, the codes of its labels among all the labels."""
    longest = max(vocabularies, key=len)
    if all(own.schema == longest.schema and own.equals(longest[: len(own)]) for own in vocabularies):
        return [(np.arange(len(own)), longest) for own in vocabularies]
    codes, labels = encode(pl.concat(vocabularies, how="vertical_relaxed"))
    bounds = np.cumsum([vocabulary.height for vocabulary in vocabularies])[:-1]
    return [(own, labels) for own in np.split(codes, bounds)]
