"""Simulated logs for timing. Each is written once, to a folder in the system's temp folder."""

import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

FOLDER = Path(tempfile.gettempdir(), "rlpe-benchmark-logs")


def cached(name, make):
    """`make` returns a frame, or writes to the path that it is given."""
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        partial = path.with_name("partial-" + name)
        frame = make(partial)
        if frame is not None:
            frame = frame.lazy()
            frame.sink_csv(partial) if path.suffix == ".csv" else frame.sink_parquet(partial)
        partial.rename(path)
    return path


def walks(steps, states=10_000, length=50, seed=0):
    """Contiguous episodes on a random graph: 4 actions, 5 successors each, and rewards that all differ."""
    random = np.random.default_rng(seed)
    successors = np.random.default_rng(0).integers(states, size=(states, 4, 5))
    ends = random.random(steps) < 1 / length
    ends[-1] = True
    action, luck = random.integers(4, size=steps), random.integers(5, size=steps)
    rows = firsts = np.flatnonzero(np.r_[True, ends[:-1]])
    state = np.empty(steps, np.int64)
    state[rows] = random.integers(states, size=len(rows))
    while len(rows := rows[~ends[rows]]):
        state[rows + 1] = successors[state[rows], action[rows], luck[rows]]
        rows = rows + 1
    episode = np.cumsum(ends) - ends
    return pl.DataFrame(
        {
            "episode": episode,
            "step": np.arange(steps) - firsts[episode],
            "state": state,
            "action": action,
            "reward": random.normal(0.5 + state % 11 / 10),
            "terminated": ends,
        }
    )


def as_text(frame):
    return frame.with_columns(state=pl.format("/shop/page-{}", "state"), action=pl.format("act{}", "action"))


def clicks(steps, states=2_000, length=20):
    """Sessions with text ids, interleaved by time over a month."""
    frame = as_text(walks(steps, states, length))
    began = pl.col("episode").hash(1) % (30 * 86400)
    seconds = began.cast(pl.Int64) + 40 * pl.col("step") + (pl.col("reward").hash() % 30).cast(pl.Int64)
    return frame.select(
        session_id=pl.format("s-{}", pl.col("episode").hash() // 1000),
        timestamp=(pl.lit(datetime(2026, 3, 1)) + pl.duration(seconds=seconds)).dt.to_string("%F %T"),
        state="state",
        action="action",
        reward=pl.col("reward").round(2),
    ).sort("timestamp")


def contiguous_parquet(steps=20_000_000):
    return cached(f"contiguous-{steps}.parquet", lambda _: walks(steps))


def interleaved_csv(steps=8_000_000):
    return cached(f"interleaved-{steps}.csv", lambda _: clicks(steps))
