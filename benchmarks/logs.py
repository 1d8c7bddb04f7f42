"""Simulated logs for timing. Those of a fixed shape are kept in the system's temp folder."""

import tempfile
from dataclasses import dataclass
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


def walks(steps, states=10_000, length=50, seed=0, skew=0.0):
    """Contiguous episodes on a random graph: 4 actions, 5 successors each, and rewards that all differ.

    The chance that an edge, or a start, leads to the k-th most popular state goes as k ** -skew.
    """
    random, graph = np.random.default_rng(seed), np.random.default_rng(0)
    popularity = graph.permutation(np.arange(1.0, states + 1) ** -skew)
    popularity /= popularity.sum()
    successors = graph.choice(states, size=(states, 4, 5), p=popularity)
    ends = random.random(steps) < 1 / length
    ends[-1] = True
    action, luck = random.integers(4, size=steps), random.integers(5, size=steps)
    rows = firsts = np.flatnonzero(np.r_[True, ends[:-1]])
    state = np.empty(steps, np.int64)
    state[rows] = random.choice(states, size=len(rows), p=popularity)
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


@dataclass(frozen=True)
class Shape:
    """A kind of log, as the speed benchmark draws it."""

    steps: int
    states: int
    skewed: bool
    text: bool
    length: int
    order: str
    format: str
    seed: int

    def __str__(self):
        states = f"{self.states:,} {'skewed' if self.skewed else 'even'} {'text' if self.text else 'integer'}"
        return f"{self.steps / 1e6:.0f}M | {states} | {self.length} | {self.order} | {self.format}"

    def write(self, path):
        """Text labels come with text ids. A log in time order has a timestamp in place of the step."""
        frame = walks(self.steps, self.states, self.length, self.seed, float(self.skewed)).drop("terminated")
        frame = frame.with_columns(pl.col("reward").round(2))
        if self.order == "time":
            began = (pl.col("episode").hash(1) % (30 * 86400)).cast(pl.Int64)
            clock = pl.lit(datetime(2026, 3, 1)) + pl.duration(seconds=began + 40 * pl.col("step"))
            frame = frame.with_columns(step=clock).rename({"step": "timestamp"}).sort("timestamp")
        if self.order == "shuffled":
            frame = frame.sample(fraction=1, shuffle=True, seed=self.seed)
        if self.text:
            frame = as_text(frame).with_columns(episode=pl.format("s-{}", pl.col("episode").hash() // 10**4))
        frame.write_csv(path, datetime_format="%F %T") if self.format == "csv" else frame.write_parquet(path)


def draw_shapes(seed, count=12):
    """Sizes are drawn on a log scale. Each choice is dealt out evenly, and paired with others at random."""
    random = np.random.default_rng(seed)

    def sizes(low, high):
        strata = (random.permutation(count) + random.random(count)) / count
        return np.rint(low * (high / low) ** strata).astype(int).tolist()

    def dealt(*choices):
        return random.permutation(np.resize(choices, count)).tolist()

    columns = (
        sizes(5e6, 25e6),
        sizes(30, 500_000),
        dealt(False, True),
        dealt(False, True),
        sizes(3, 200),
        dealt("contiguous", "time", "shuffled"),
        dealt("parquet", "csv"),
        random.integers(2**31, size=count).tolist(),
    )
    return [Shape(*row) for row in zip(*columns, strict=True)]


def contiguous_parquet(steps=20_000_000):
    return cached(f"contiguous-{steps}.parquet", lambda _: walks(steps))
