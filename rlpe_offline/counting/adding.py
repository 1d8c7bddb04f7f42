"""`a + b` for the counts of two logs."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.grouping import KEY, added, recoded
from rlpe_offline.counting.naming import sorted_labels
from rlpe_offline.counting.settling import Settled
from rlpe_offline.errors import DataError
from rlpe_offline.parsing.labels import find_labels
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.codes import NONE
from rlpe_offline.steps.pairing import Steps


def sum_of(a: Counts, b: Counts) -> Counts:
    if a.parts != b.parts or a.account.get("edges") != b.account.get("edges"):
        raise DataError("These counts have different states: their parts or their bin edges differ.")
    steps = added([_as_steps(a), _as_steps(b)])
    names = steps.states.columns
    codes, labels = sorted_labels(steps.states.select(*names[1:], "state"))
    steps = recoded(steps, (codes, labels.select(names)), sorted_labels(steps.actions))
    terminal = np.zeros(steps.states.height, bool)
    for counts in (a, b):
        terminal[find_labels(steps.states["state"], counts.states.filter("terminal")["state"])] = True
    states = steps.states.with_columns(terminal=pl.Series(terminal))
    total = Settled(steps, states, loose=None in (a.episodes, b.episodes), notes=[]).counts()
    episodes = None if a.episodes is None or b.episodes is None else a.episodes + b.episodes
    return replace(total, episodes=episodes, account=_both(a.account, b.account))


def _as_steps(counts: Counts) -> Steps:
    table = counts.steps.with_columns(
        pl.col(KEY[:3]).cast(pl.Int32).fill_null(NONE), pl.col("ends").cast(pl.Int8)
    )
    mass = counts.states["starts"].to_numpy()
    mass2 = mass * mass.sum() / (counts.effective_episodes or 1)  # only their total matters
    starts = pl.DataFrame(
        {"state": np.arange(len(mass), dtype=np.int32), "n": 1, "weight_sum": mass, "weight_sq_sum": mass2}
    )
    states, actions = counts.states.drop("terminal", "starts"), counts.actions.to_frame("action")
    return Steps(states, actions, table, starts, np.zeros(0, np.int32), Account())


def _both(a: dict[str, Any], b: dict[str, Any]) -> dict[str, Any]:
    account = {name: value for name, value in a.items() if name != "first_row_reward"}
    for name in ("rows", "endings", "skipped_by_cause"):
        total: Counter[str] = Counter(a.get(name))
        total.update(b.get(name))
        account[name] = dict(total)
    for name in ("sources", "assumptions", "notes"):
        account[name] = list(dict.fromkeys([*a.get(name, ()), *b.get(name, ())]))
    return account
