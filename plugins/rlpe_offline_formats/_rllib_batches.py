"""Steps from the batches of RLlib's old API stack, each of which holds columns of many steps."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, TypedDict

import msgspec
import numpy as np
import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats._arrays import Parts, check_rows, flags, in_groups, stacked, table
from rlpe_offline_formats._json_lines import BadLine, decoded, numbered_lines
from rlpe_offline_formats._packed import Unpacker
from rlpe_offline_formats._rllib_columns import FLAGS, NAMES, parts_of

MAX_LINE_BYTES = 256 << 20
_ONE_NUMBER = ("t", "agent_index", "action_prob", "action_logp")
_TIME_LIMIT = "TimeLimit.truncated"  # how Gym marked a cut, in `infos`

_Columns = TypedDict("_Columns", dict.fromkeys(NAMES, Any), total=False)  # type: ignore[misc]


class _Batch(_Columns, total=False):
    policy_batches: dict[str, _Columns]


def json_batches(path: str) -> Iterator[tuple[int, Any]]:
    decoder = msgspec.json.Decoder(_Batch)
    for number, line in numbered_lines(path, MAX_LINE_BYTES):
        try:
            yield number, decoded(line, None if _TIME_LIMIT.encode() in line else decoder)
        except BadLine as fault:
            yield number, fault


def batch_tables(batches: Iterable[tuple[int, Any]], policy: str | None) -> Iterator[pl.DataFrame]:
    """Tables under RLlib's own column names."""
    for group in in_groups(_sized_columns(batches, policy)):
        for names, alike in groupby(group, key=tuple):
            run = list(alike)
            yield table({name: stacked(name, [columns[name] for columns in run]) for name in names})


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
            found = [_columns(columns, unpacker, number, "policy_batches" in batch) for columns in chosen]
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


def _columns(batch: Mapping[str, Any], unpacker: Unpacker, line: int, multi_agent: bool) -> dict[str, Parts]:
    if not isinstance(batch, dict) or batch.get("obs") is None or batch.get("rewards") is None:
        raise BadLine("a batch without obs or rewards")
    if batch["rewards"] == []:
        return {}
    columns: dict[str, Parts] = {
        name: {"": unpacker.batch(name, values)} if isinstance(values, str) else parts_of(name, values)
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
                columns[name] = {"": flags(name, part)}
    if multi_agent:
        columns["multi_agent"] = {"": np.ones(count, bool)}
    return columns | {"__line__": {"": np.full(count, line)}}
