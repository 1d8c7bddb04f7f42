"""Writes a result to its folder."""

from __future__ import annotations

import copy
import io
import json
import math
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from rlpe_offline import atomic
from rlpe_offline.model.policy_table import SCHEMA
from rlpe_offline.sources.tables import is_path
from rlpe_offline.store.result_folder import FILES, FORMAT, SUMMARY_FILE, VERSION, check_destination

if TYPE_CHECKING:
    from rlpe_offline.model.result import Result


def strict_json(data: Any) -> str:
    """JSON that any parser takes: infinities and NaN become the strings "inf", "-inf" and "nan"."""

    def strict(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: strict(value) for key, value in item.items()}
        if isinstance(item, list | tuple):
            return [strict(value) for value in item]
        return str(item) if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(strict(data), indent=2, allow_nan=False, default=str)


def save_result(result: Result, folder: Path) -> Path:
    policy, sources = result.options.policy, result.model.counts.account.get("sources", ())
    check_destination(folder, [*sources, *([policy] if is_path(policy) else [])])
    atomic.write_files(folder, _files(result))
    return folder


def _files(result: Result) -> Iterator[tuple[str, bytes]]:
    counts, checksums = result.model.counts, {}
    for name, content in zip(FILES, _encoded(_frames(result)), strict=True):
        yield name, content
        checksums[name] = zlib.crc32(content)
    record = {
        "format": FORMAT,
        "version": VERSION,
        "crc32": checksums,
        "effective_episodes": counts.effective_episodes,
        "account_keys": list(counts.account),
        "log_notes": len(counts.account.get("notes", ())),
    }
    yield SUMMARY_FILE, f"{strict_json(result.summary | {'saved': record})}\n".encode()


def _frames(result: Result) -> Iterator[pl.DataFrame]:
    counts, policy = result.model.counts, result.estimate.policy.table
    # The two long tables are built on a copy, so that their memory is free again for the others.
    passing = copy.copy(result)
    yield passing.transitions
    yield passing.rewards
    del passing
    yield result.values
    yield result.coverage
    yield counts.states
    yield counts.actions.to_frame("action")
    yield SCHEMA.to_frame() if policy is None else policy
    _ = result.summary  # while the last tables are being encoded


def _encoded(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """Building a table keeps one core busy, so the others encode the tables before it."""
    with ThreadPoolExecutor(1) as encoder:
        waiting: deque[Future[bytes]] = deque()
        for frame in frames:
            waiting.append(encoder.submit(_parquet, frame))
            del frame
            while waiting and waiting[0].done():
                yield waiting.popleft().result()
        yield from (content.result() for content in waiting)


def _parquet(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="snappy", statistics=False)
    return buffer.getvalue()
