"""A log whose batches each have labels of their own."""

import numpy as np
import polars as pl

ROWS = 60_000


def drifting_log(first_reach=3):
    """Later rows bring states and actions that the first rows lack, on both sides of theirs."""
    random, row = np.random.default_rng(0), np.arange(ROWS)
    reach = first_reach + row // 15_000
    return pl.DataFrame(
        {
            "episode": row // 10,
            "state": random.integers(-reach, reach),
            "action": random.integers(reach - 1),
            "reward": random.normal(size=ROWS),
            "times": random.integers(1, 4, ROWS // 10).repeat(10),
            "share": random.random(ROWS // 10).repeat(10),
        }
    )
