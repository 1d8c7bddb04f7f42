"""Writes a result to its folder, and reads it back with the counts behind it."""

from __future__ import annotations

import copy
import io
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline import atomic
from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.provenance import Provenance
from rlpe_offline.counting.ratios import RATIO_MEANS
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.json_data import strict_json
from rlpe_offline.model.policy import SCHEMA
from rlpe_offline.model.result import Evaluation
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.sources.tables import is_path
from rlpe_offline.steps.states import StateEncoder
from rlpe_offline.store.result_folder import (
    ACTIONS_FILE,
    FILES,
    FORMAT,
    POLICY_FILE,
    STATES_FILE,
    SUMMARY_FILE,
    TABLES,
    VERSION,
    check_destination,
    read_summary,
)

_REMEDY = "Restore it, or run `rlpe evaluate` with --out in a new folder."


def save_result(result: Evaluation, folder: Path) -> Path:
    """Write the result's files, all or nothing."""
    policy, sources = result.options.policy, result.model.counts.provenance.sources
    check_destination(folder, [*sources, *([policy] if is_path(policy) else [])])
    atomic.write_files(folder, _files(result))
    return folder


def _files(result: Evaluation) -> Iterator[tuple[str, bytes]]:
    counts, checksums = result.model.counts, {}
    for name, content in zip(FILES, _encoded(_frames(result)), strict=True):
        yield name, content
        checksums[name] = zlib.crc32(content)
    record = {
        "format": FORMAT,
        "version": VERSION,
        "crc32": checksums,
        "effective_episodes": counts.effective_episodes,
        "account_keys": [*counts.provenance.to_json(), "edges"],
        "log_notes": len(counts.provenance.notes),
    }
    yield SUMMARY_FILE, f"{strict_json(result.summary | {'saved': record})}\n".encode()


def _frames(result: Evaluation) -> Iterator[pl.DataFrame]:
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
    """Encode each table as Parquet on another thread, while the next one is built."""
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


@dataclass(frozen=True, eq=False)
class SavedResult:
    """What a result's folder holds."""

    counts: Counts
    options: ModelOptions
    tables: dict[str, pl.DataFrame]  # values, transitions, rewards and coverage
    summary: dict[str, Any]


def read_saved(folder: Path) -> SavedResult:
    """Read what `save_result` wrote, and refuse it if a file is damaged."""
    summary = read_summary(folder)
    try:
        saved = summary.pop("saved")
        frames = {name: _read_part(folder, name, saved["crc32"][name]) for name in FILES}
        sentences = [*summary.get("assumptions", ()), *summary["notes"]]
        summary.setdefault("findings", [{"kind": "note", "text": text} for text in sentences])
        counts, options = _counts(frames, summary, saved), _options(summary, frames[POLICY_FILE])
        for name in ("start_value", "start_low", "start_high"):
            if isinstance(summary[name], str):  # JSON has no infinity
                summary[name] = float(summary[name])
    except (KeyError, TypeError, ValueError, UsageError) as error:
        raise DataError(f"{folder / SUMMARY_FILE} is damaged ({error}). {_REMEDY}") from None
    return SavedResult(counts, options, {name: frames[f"{name}.parquet"] for name in TABLES}, summary)


def _read_part(folder: Path, name: str, checksum: int) -> pl.DataFrame:
    path = atomic.current(folder, name)
    if not path.exists():
        raise DataError(f"{path} is missing. {_REMEDY}")
    content = atomic.read(path)
    if zlib.crc32(content) != checksum:
        raise DataError(f"{path} is damaged, or was changed after it was saved. {_REMEDY}")
    return pl.read_parquet(content)


def _options(summary: dict[str, Any], policy: pl.DataFrame) -> ModelOptions:
    options = ModelOptions().updated(**summary["model_options"])
    return options.updated(policy=policy) if len(policy) else options


def _counts(frames: dict[str, pl.DataFrame], summary: dict[str, Any], saved: dict[str, Any]) -> Counts:
    """Rebuild the counts from the rewards table, which holds all the sufficient statistics."""
    states, actions, rows = frames[STATES_FILE], frames[ACTIONS_FILE]["action"], frames["rewards.parquet"]
    n, weight, weight_sq = map(
        pl.col, ("steps", "weight", "weight_squared") if "weight" in rows else ("n", "n", "n")
    )
    steps = rows.select(
        state=_codes(rows["state"], states["state"]),
        action=_codes(rows["action"], actions),
        next_state=_codes(rows["next_state"], states["state"]),
        ends="ends",
        n=n,
        weight_sum=weight.cast(pl.Float64),
        weight_sq_sum=weight_sq.cast(pl.Float64),
        reward="reward_raw",
        reward_m2=pl.col("reward_sd").fill_null(0) ** 2 * (weight - weight_sq / weight),
        **{name: name for name in RATIO_MEANS if name in rows},
    )
    provenance = Provenance.from_json(summary | {"notes": summary["notes"][: saved["log_notes"]]})
    counts = Counts(states, actions, steps, summary["episodes"], saved["effective_episodes"], provenance)
    history = provenance.log_options.get("history", 1)
    return replace(counts, encoder=StateEncoder.from_saved(counts.parts, summary.get("edges", {}), history))


def _codes(column: pl.Series, labels: pl.Series) -> pl.Series:
    known = labels.to_frame("label").with_row_index("code")
    return column.to_frame("label").join(
        known, on="label", how="left", nulls_equal=True, maintain_order="left"
    )["code"]
