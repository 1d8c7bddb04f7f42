"""Steps from the batches of RLlib's old API stack, each of which holds columns of many steps."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby
from typing import Any, TypedDict

import msgspec
import numpy as np
import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.rllib.packed import Unpacker
from rlpe_offline_formats.shared.arrays import (
    Parts,
    Values,
    arrays_to_frame,
    check_rows,
    group_by_size,
    stack_parts,
    to_flags,
)
from rlpe_offline_formats.shared.episodes import cut_at_limit
from rlpe_offline_formats.shared.records import BadLine, decode_line, one_array_error, read_lines

MAX_LINE_BYTES = 256 << 20
MAX_DEPTH = 16
_RENAMED = {"obs": "state", "new_obs": "next_state", "actions": "action", "rewards": "reward", "t": "step"}
FLAGS = ("terminateds", "truncateds", "dones")
NAMES = (*_RENAMED, *FLAGS, "eps_id", "agent_index", "action_prob", "action_logp")
"""The columns that are read from a batch."""
_ONE_NUMBER = ("t", "agent_index", "action_prob", "action_logp")
_TIME_LIMIT = "TimeLimit.truncated"  # how Gym marked a cut, in `infos`

_Columns = TypedDict("_Columns", dict.fromkeys(NAMES, Any), total=False)  # type: ignore[misc]


class _Batch(_Columns, total=False):
    policy_batches: dict[str, _Columns]


def json_batches(path: str) -> Iterator[tuple[int, Any]]:
    decoder = msgspec.json.Decoder(_Batch)
    for number, line in read_lines(path, MAX_LINE_BYTES):
        if number == 1 and line.lstrip().startswith(b"["):
            raise one_array_error()
        try:
            yield number, decode_line(line, None if _TIME_LIMIT.encode() in line else decoder)
        except BadLine as fault:
            yield number, fault


def batch_tables(batches: Iterable[tuple[int, Any]], policy: str | None) -> Iterator[pl.DataFrame]:
    """Tables under RLlib's own column names."""
    for group in group_by_size(_sized_columns(batches, policy)):
        for names, alike in groupby(group, key=tuple):
            run = list(alike)
            yield arrays_to_frame(
                {name: stack_parts(name, [columns[name] for columns in run]) for name in names}
            )


def _sized_columns(
    batches: Iterable[tuple[int, Any]], policy: str | None
) -> Iterator[tuple[dict[str, Parts], int]]:
    unpacker, policies = Unpacker(), set()
    for number, batch in batches:
        try:
            if isinstance(batch, BadLine):
                raise batch
            if not isinstance(batch, dict) or not isinstance(batch.get("policy_batches", {}), dict):
                raise BadLine("not an RLlib batch")
            by_policy = batch.get("policy_batches", {"default_policy": batch})
            policies |= set(by_policy)
            if policy is None and len(policies) > 1:
                break
            chosen = [columns for name, columns in by_policy.items() if policy in (None, name)]
            found = [
                _read_columns(columns, unpacker, number, "policy_batches" in batch) for columns in chosen
            ]
        except BadLine as fault:
            found = [{"__fault__": {"": np.array([str(fault)])}, "__line__": {"": np.array([number])}}]
        except DataError as error:
            raise DataError(f"Line {number:,}: {error}") from None
        for columns in filter(None, found):
            yield columns, sum(part.nbytes for parts in columns.values() for part in parts.values())
    if len(policies) > 1 if policy is None else policy not in policies:
        raise DataError(
            f"It holds the steps of {', '.join(sorted(policies))}. Choose one with -O policy=NAME."
        )


def _read_columns(
    batch: Mapping[str, Any], unpacker: Unpacker, line: int, multi_agent: bool
) -> dict[str, Parts]:
    if not isinstance(batch, dict) or batch.get("obs") is None or batch.get("rewards") is None:
        raise BadLine("a batch without obs or rewards")
    if batch["rewards"] == []:
        return {}
    columns: dict[str, Parts] = {
        name: {"": unpacker.batch(name, values)} if isinstance(values, str) else to_parts(name, values)
        for name in NAMES
        if (values := batch.get(name)) is not None
    }
    count = next(iter(columns["rewards"].values())).size
    infos = batch.get("infos")
    if "dones" in columns and "truncateds" not in columns and isinstance(infos, list):
        columns[_TIME_LIMIT] = {
            "": np.array([isinstance(i, dict) and i.get(_TIME_LIMIT) is True for i in infos])
        }
    for name, parts in columns.items():
        for part in parts.values():
            check_rows(name, part.shape, count)
            if name in _ONE_NUMBER and (part.ndim > 1 or part.dtype.kind not in "iuf" or set(parts) != {""}):
                raise DataError(f"{name} must hold one number a step. Record it again.")
            if name in FLAGS:
                columns[name] = {"": to_flags(name, part)}
    if multi_agent:
        columns["multi_agent"] = {"": np.ones(count, bool)}
    return columns | {"__line__": {"": np.full(count, line)}}


def to_parts(name: str, values: Any, depth: int = 0) -> dict[str, Values]:
    """Arrays from a JSON column: lists of numbers, or a dict of them."""
    if isinstance(values, dict) and values and depth < MAX_DEPTH:
        inner = {key: to_parts(name, values[key], depth + 1) for key in sorted(values)}
        return {f"{key}_{rest}" if rest else key: part for key in inner for rest, part in inner[key].items()}
    try:
        array = _to_array(values)
    except (ValueError, TypeError, OverflowError):
        array = np.array(None)
    if array.dtype.kind == "O" or not array.ndim:
        raise DataError(f"{name} is not a list of numbers, or of vectors of one length. Record it again.")
    return {"": array}


def _to_array(values: Any) -> Values:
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


def rename_to_steps(rows: pl.LazyFrame, limit: int | None) -> pl.LazyFrame:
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
