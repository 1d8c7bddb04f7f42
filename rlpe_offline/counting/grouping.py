"""The one group-by: steps, or groups of steps, by (state, action, next_state, ends)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from rlpe_offline.steps.account import Account
from rlpe_offline.steps.codes import NONE, Codes, changes, encode, looked_up, packed, stable_order
from rlpe_offline.steps.pairing import Steps

KEY = ("state", "action", "next_state", "ends")
WEIGHTS = ("n", "mass", "mass2")


def grouped(steps: Steps) -> Steps:
    """Sorted by key. Sums run in row order, so the same rows give the same bits."""
    states, table = steps.states.height, steps.table
    key = [
        (table["state"].to_numpy(), states),
        (table["action"].to_numpy(), steps.actions.height),
        (table["next_state"].to_numpy() + 1, states + 1),
        (table["ends"].to_numpy(), 3),
    ]
    starts = [(steps.starts["state"].to_numpy() + 1, states + 1)]
    return replace(steps, table=_pooled(table, KEY, key), starts=_pooled(steps.starts, KEY[:1], starts))


def _pooled(table: pl.DataFrame, names: Sequence[str], key: list[tuple[Codes, int]]) -> pl.DataFrame:
    order, ordered = stable_order(*packed(key))
    heads = np.flatnonzero(changes(ordered))
    sizes = np.diff(heads, append=len(order))
    measures = [name for name in (*WEIGHTS, "reward", "spread", "arrival") if name in table.columns]
    rows = {name: table[name].to_numpy().take(order) for name in measures}
    groups = {name: table[name].to_numpy().take(order[heads]) for name in names} | {"n": sizes}
    if "reward" in rows:
        # Measured from one reward of the same group, rewards near 1e9 keep their variance.
        groups["pivot"] = rows["reward"][heads]
        rows["reward"] -= np.repeat(groups["pivot"], sizes)
    sums = (
        pl.LazyFrame({"key": ordered, **rows})
        .set_sorted("key")
        .select("key", **_terms(measures))
        .group_by("key", maintain_order=True)
        .sum()
        .drop("key")
    )
    result = pl.DataFrame(groups)
    result = result.with_columns(sums.collect(engine="in-memory")) if measures else result
    result = result.filter(pl.col("n") != 0) if "n" in measures else result  # all its steps were taken back
    return _moments(result) if "reward" in rows else result


def _mass(columns: Sequence[str]) -> pl.Expr | None:
    return next((pl.col(name) for name in ("mass", "n") if name in columns), None)


def _terms(measures: Sequence[str]) -> dict[str, pl.Expr]:
    mass, offset = _mass(measures), pl.col("reward")

    def weighted(value: pl.Expr) -> pl.Expr:
        return value if mass is None else mass * value

    terms = {name: pl.col(name) for name in WEIGHTS if name in measures}
    terms |= {name: weighted(pl.col(name)) for name in ("reward", "arrival") if name in measures}
    if "reward" in measures:
        squares = weighted(offset * offset)
        terms["spread"] = squares + pl.col("spread") if "spread" in measures else squares
    return terms


def _moments(sums: pl.DataFrame) -> pl.DataFrame:
    mass, total = _mass(sums.columns), pl.col("reward")
    return sums.with_columns(
        pl.selectors.by_name("arrival", require_all=False) / mass,
        reward=pl.col("pivot") + total / mass,
        spread=(pl.col("spread") - total * total / mass).clip(0),
    ).drop("pivot")


def recoded(steps: Steps, states: tuple[Codes, pl.DataFrame], actions: tuple[Codes, pl.DataFrame]) -> Steps:
    """Each pair is the new code of every old one, and the new labels."""

    def moved(table: pl.DataFrame) -> pl.DataFrame:
        maps = {"state": states[0], "next_state": states[0], "action": actions[0]}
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
    table, starts = pl.concat(part.table for part in parts), pl.concat(part.starts for part in parts)
    breaks = np.unique(np.concatenate([part.breaks for part in parts]))
    return grouped(Steps(parts[0].states, parts[0].actions, table, starts, breaks, account))


def _united(vocabularies: list[pl.DataFrame]) -> list[tuple[Codes, pl.DataFrame]]:
    codes, labels = encode(pl.concat(vocabularies, how="vertical_relaxed"))
    bounds = np.cumsum([vocabulary.height for vocabulary in vocabularies])[:-1]
    return [(own, labels) for own in np.split(codes, bounds)]
