"""Simulated logs in which time matters."""

from datetime import datetime

import numpy as np
import polars as pl

LOANS = {"terminal": ["approved", "declined"], "finished": False, "reward_for": {"approved": 1}}


def events(states, times, until=np.inf):
    """Each list has every case's first event, its second, and so on. Events after `until` are not logged."""
    frames = (
        pl.DataFrame({"time": np.asarray(time, float), "state": state}).with_row_index("episode")
        for state, time in zip(states, times, strict=True)
    )
    log = pl.concat(frames).filter(pl.col("time").is_finite() & (pl.col("time") <= until))
    return log.sort("episode", "time", maintain_order=True)


def loans(n, seed=0):
    """60 days of applications. Half are approved after 30 days on average, and half declined after 2."""
    rng = np.random.default_rng(seed)
    began, approved = rng.uniform(0, 60, n), rng.random(n) < 0.5
    decided = began + rng.exponential(np.where(approved, 30, 2))
    log = events(["submitted", np.where(approved, "approved", "declined")], [began, decided], 60)
    return log.with_columns(time=datetime(2026, 1, 1) + pl.duration(seconds=86400 * pl.col("time")))
