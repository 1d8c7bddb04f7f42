"""RLlib's columns under the usual names, whichever way they were saved."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats._arrays import Values
from rlpe_offline_formats._time_limits import cut_at_limit

MAX_DEPTH = 16
_RENAMED = {"obs": "state", "new_obs": "next_state", "actions": "action", "rewards": "reward", "t": "step"}
FLAGS = ("terminateds", "truncateds", "dones")
NAMES = (*_RENAMED, *FLAGS, "eps_id", "agent_index", "action_prob", "action_logp")
"""The columns that are read from a batch."""


def parts_of(name: str, values: Any, depth: int = 0) -> dict[str, Values]:
    """Arrays from a JSON column: lists of numbers, or a dict of them."""
    if isinstance(values, dict) and values and depth < MAX_DEPTH:
        inner = {key: parts_of(name, values[key], depth + 1) for key in sorted(values)}
        return {f"{key}_{rest}" if rest else key: part for key in inner for rest, part in inner[key].items()}
    try:
        array = _array(values)
    except (ValueError, TypeError, OverflowError):
        array = np.array(None)
    if array.dtype.kind == "O" or not array.ndim:
        raise DataError(f"{name} is not a list of numbers, or of vectors of one length. Record it again.")
    return {"": array}


def _array(values: Any) -> Values:
    """numpy would pad every item to the length of the longest text, so text is kept from it."""
    if isinstance(values, list) and values and all(isinstance(value, str) for value in values):
        return np.array(values, np.dtypes.StringDType())
    first = values
    leaves: Iterable[Any] = [values]
    for _ in range(MAX_DEPTH):
        if isinstance(first, list) and first:
            first, leaves = first[0], chain.from_iterable(leaves)
    sum(leaves)  # fails on anything but numbers
    return np.array(values)


def as_steps(rows: pl.LazyFrame, limit: int | None) -> pl.LazyFrame:
    names = rows.collect_schema().names()
    if "obs" not in names:  # every line is at fault
        return rows.with_columns(
            **dict.fromkeys(("episode", "state", "reward", "propensity"), pl.lit(None, pl.String))
        )
    rows = rows.with_columns(**_episodes(names), **_endings(names), **_propensity(names))
    helpers = ("eps_id", *FLAGS, "TimeLimit.truncated", "multi_agent", "action_prob", "action_logp")
    steps = rows.drop(helpers, strict=False).rename(_RENAMED, strict=False)
    if limit is None and "truncateds" in names and "dones" not in names:
        return steps
    if "t" in names:
        return cut_at_limit(steps, limit, "dones")
    episode = (
        pl.col("episode") if "eps_id" in names else pl.col("terminated").shift(fill_value=False).cum_sum()
    )
    counted = steps.with_columns(counted=pl.int_range(pl.len()).over(episode))
    return cut_at_limit(counted, limit, "dones", "counted").drop("counted")


def _episodes(names: list[str]) -> dict[str, pl.Expr]:
    if "eps_id" not in names:
        return {}
    episode = pl.col("eps_id").cast(pl.String)
    if "agent_index" in names:  # agents share their episode's id
        agent = pl.col("agent_index")
        episode = pl.when(agent != 0).then(pl.format("{}/{}", episode, agent)).otherwise(episode)
    # A recording can begin in mid-episode. With several agents, though, a late step may be one's first.
    if "t" in names and "multi_agent" not in names:
        return {"episode": episode, "__start__": pl.col("t") <= 0}
    return {"episode": episode}


def _endings(names: list[str]) -> dict[str, pl.Expr]:
    def flag(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Boolean) if name in names else pl.lit(None, pl.Boolean)

    if "terminateds" not in names and "dones" not in names:
        raise DataError("It has neither terminateds nor dones, so endings cannot be told. Record it again.")
    truncated = pl.coalesce(flag("truncateds"), flag("TimeLimit.truncated"), False)
    return {
        "terminated": pl.coalesce(flag("terminateds"), flag("dones") & ~truncated, False),
        "truncated": truncated,
    }


def _propensity(names: list[str]) -> dict[str, pl.Expr]:
    ways = {"action_prob": pl.col("action_prob"), "action_logp": pl.col("action_logp").cast(pl.Float64).exp()}
    found = [way for name, way in ways.items() if name in names]
    return {"propensity": pl.coalesce(*found, pl.lit(None, pl.Float64))}
