"""Grouped steps in a store's cache, with the parts that they were counted from."""

import io
import json
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, pairwise

import polars as pl

from rlpe_offline.steps.account import Account
from rlpe_offline.steps.pairing import Steps
from rlpe_offline.store.cache import Cache

WAYS_KEPT = 8  # the sets of log options that a store keeps counts for


@dataclass(frozen=True)
class Kept:
    steps: Steps
    counted: set[str]


def keep(cache: Cache, way: str, kept: Kept) -> None:
    """A line of JSON, then the tables as Arrow."""
    steps, account = kept.steps, kept.steps.account
    tables = (steps.states, steps.actions, steps.table, steps.starts, pl.DataFrame({"breaks": steps.breaks}))
    pieces = [table.write_ipc(None).getvalue() for table in tables]
    header = {
        "counted": sorted(kept.counted),
        "tally": list(account.tally.items()),
        "lengths": list(account.lengths.items()),
        "sizes": list(map(len, pieces)),
    }
    line = json.dumps(header, default=lambda number: number.item()).encode()
    cache.put("steps", way, b"".join([line, b"\n", *pieces]))
    cache.drop("steps", keep=WAYS_KEPT)


def recalled(cache: Cache, way: str) -> Kept | None:
    if (content := cache.get("steps", way)) is None:
        return None
    line = io.BytesIO(content).readline()
    header = json.loads(line)
    bounds = pairwise(accumulate(header["sizes"], initial=len(line)))
    states, actions, table, starts, breaks = (pl.read_ipc(bytes(content[a:b])) for a, b in bounds)
    account = Account(Counter(dict(header["tally"])), Counter(dict(header["lengths"])))
    steps = Steps(states, actions, table, starts, breaks.to_series().to_numpy(), account)
    return Kept(steps, set(header["counted"]))
