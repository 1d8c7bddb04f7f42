"""Writes a result to its folder, and reads it back with the counts behind it."""

from __future__ import annotations

import copy
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline import atomic
from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.provenance import Provenance
from rlpe_offline.counting.ratios import RATIO_MEANS
from rlpe_offline.counting.sample import OBSERVATIONS, EpisodeSample
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.json_data import strict_json
from rlpe_offline.model.episodes import TIME_BLOCKS
from rlpe_offline.model.policy import SCHEMA
from rlpe_offline.model.result import Evaluation
from rlpe_offline.model.row_policy import SavedChances
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.sources.tables import is_path
from rlpe_offline.steps.order import ranks
from rlpe_offline.steps.states import StateEncoder
from rlpe_offline.store.result_folder import (
    ACTIONS_FILE,
    EPISODES_FILE,
    FILES,
    FORMAT,
    OPEN_FILE,
    POLICY_FILE,
    STATES_FILE,
    STEPS_FILE,
    SUMMARY_FILE,
    TABLES,
    VERSION,
    WAITS_FILE,
    check_destination,
    read_summary,
)

_REMEDY = "Restore it, or run `rlpe evaluate` with --out in a new folder."


def save_result(result: Evaluation, folder: Path) -> Path:
    """Write the result's files, all or nothing."""
    policy, sources = result.options.policy, result.model.counts.provenance.sources
    check_destination(folder, [*sources, *([policy] if is_path(policy) else [])])
    with atomic.writing_files(folder) as write:
        write(SUMMARY_FILE, _summary(result, _save_tables(result, write)))
    return folder


def _save_tables(result: Evaluation, write: Callable[[str, bytes], None]) -> dict[str, int]:
    """Write each table, and give their checksums. Other threads do what they can beside the intervals."""
    checksums = {}

    def save(tables: Iterable[tuple[str, pl.DataFrame]]) -> None:
        for name, frame in tables:
            buffer = io.BytesIO()
            frame.write_parquet(buffer, compression="snappy", statistics=False)
            write(name, buffer.getvalue())
            checksums[name] = zlib.crc32(buffer.getvalue())

    _ = result.estimate
    with ThreadPoolExecutor(1) as beside:
        long = beside.submit(save, _long_tables(result))
        result.prepare(lambda: save([("coverage.parquet", result.coverage)]))
        save(_other_tables(result))
        _ = result.summary
    long.result()
    return dict(sorted(checksums.items()))


def _summary(result: Evaluation, checksums: dict[str, int]) -> bytes:
    counts = result.model.counts
    record = {
        "format": FORMAT,
        "version": VERSION,
        "crc32": checksums,
        "effective_episodes": counts.effective_episodes,
        "account_keys": [*counts.provenance.to_json(), "edges"],
        "log_notes": len(counts.provenance.notes),
        "encoder": counts.encoder.to_json() if counts.encoder.numeric or counts.encoder.actions else None,
        "sample": counts.sample and {"timed": counts.sample.timed, "bound": counts.sample.bound},
    }
    return f"{strict_json(result.summary | {'saved': record})}\n".encode()


def _long_tables(result: Evaluation) -> Iterator[tuple[str, pl.DataFrame]]:
    """Those of `FILES` that need only the counts and the estimate."""
    yield from zip((STEPS_FILE, EPISODES_FILE), _anonymous(_sample_to_save(result)), strict=True)
    passing = copy.copy(result)  # so that the tables' memory is free again once they are encoded
    yield "transitions.parquet", passing.transitions
    yield "rewards.parquet", passing.rewards


def _other_tables(result: Evaluation) -> Iterator[tuple[str, pl.DataFrame]]:
    """The rest of `FILES`, but for the coverage."""
    counts, policy = result.model.counts, result.estimate.policy.table
    yield "values.parquet", result.values
    yield STATES_FILE, counts.states
    yield ACTIONS_FILE, counts.actions.to_frame("action")
    yield WAITS_FILE, pl.DataFrame() if counts.waits is None else counts.waits
    yield OPEN_FILE, counts.open_episodes
    yield POLICY_FILE, SCHEMA.to_frame() if policy is None else policy


def _sample_to_save(result: Evaluation) -> EpisodeSample | None:
    """The sample with a function's chances, and with observations only if values are fitted to them."""
    counts, chances = result.model.counts, result.estimate.policy.rows
    if counts.sample is None:
        return None
    steps = counts.sample.steps
    if chances is not None and not counts.has_target:
        steps = steps.with_columns(chances=chances)
    if chances is None and not (counts.encoder.tree or counts.has_target):
        steps = steps.drop(OBSERVATIONS, strict=False)
    return replace(counts.sample, steps=steps)


def _anonymous(sample: EpisodeSample | None) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The sample's steps and episodes, without their ids, the ids' hashes, their segments or their times.

    The order in time stays: in full for the episodes, and for the steps as finely as `check` divides them.
    """
    if sample is None:
        return pl.DataFrame(), pl.DataFrame()
    steps, episodes = (
        sample.steps.drop("episode"),
        sample.episodes.drop("name", "rank", "segment", strict=False),
    )
    blocks = ranks(steps["time"]) * TIME_BLOCKS // max(1, steps.height)
    return steps.with_columns(time=blocks), episodes.with_columns(time=ranks(episodes["time"]))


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
        names = [name for name, since in FILES.items() if since <= saved["version"]]
        frames = {name: _read_part(folder, name, saved["crc32"][name]) for name in names}
        sentences = [*summary.get("assumptions", ()), *summary["notes"]]
        summary.setdefault("findings", [{"kind": "note", "text": text} for text in sentences])
        counts, options = _counts(frames, summary, saved), _options(summary, frames)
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


def _options(summary: dict[str, Any], frames: dict[str, pl.DataFrame]) -> ModelOptions:
    options, policy = ModelOptions().updated(**summary["model_options"]), frames[POLICY_FILE]
    if "chances" in frames.get(STEPS_FILE, ()):
        return options.updated(policy=SavedChances(frames[STEPS_FILE]["chances"].to_numpy()))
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
    encoder = StateEncoder.from_saved(counts.parts, summary.get("edges", {}), history)
    encoder = StateEncoder.from_json(saved["encoder"]) if saved.get("encoder") else encoder
    sample = _sample(frames, **saved["sample"]) if saved.get("sample") else None
    waits = frames[WAITS_FILE] if provenance.wait_unit else None
    still_open = frames.get(OPEN_FILE, counts.open_episodes)
    return replace(counts, encoder=encoder, sample=sample, waits=waits, open_episodes=still_open)


def _sample(frames: dict[str, pl.DataFrame], *, timed: bool, bound: int) -> EpisodeSample:
    """Rebuild the sample. Its episodes get new ranks, which they need only to be added to other counts."""
    episodes = frames[EPISODES_FILE]
    episode = np.repeat(np.arange(episodes.height, dtype=np.uint32), episodes["size"])
    rank = np.random.default_rng(0).integers(bound, size=episodes.height, dtype=np.uint64, endpoint=True)
    steps = frames[STEPS_FILE].drop("chances", strict=False).with_columns(episode=episode).rechunk()
    return EpisodeSample(steps, episodes.with_columns(rank=rank).rechunk(), timed, bound)


def _codes(column: pl.Series, labels: pl.Series) -> pl.Series:
    known = labels.to_frame("label").with_row_index("code")
    return column.to_frame("label").join(
        known, on="label", how="left", nulls_equal=True, maintain_order="left"
    )["code"]
