"""How an id is written or typed changes nothing, but that different ids stay apart."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rlpe_offline as rlpe

EPISODES = 4000


def episodes_of_five(order):
    random, size = np.random.default_rng(0), 5 * EPISODES
    rows = pl.DataFrame(
        {
            "episode": np.arange(size) // 5,
            "time": np.arange(size) // 5 + 7 * (np.arange(size) % 5),
            "state": random.integers(9, size=size),
            "reward": random.integers(9, size=size),
        }
    )
    return rows.sample(fraction=1, shuffle=True, seed=0) if order == "shuffled" else rows.sort(order, "time")


def assert_counts_alike(log, rows):
    found = rlpe.load(log, order="time", finished=True, memory="4MB").counts
    expected = rlpe.load(rows, order="time", finished=True).counts
    assert found.episodes == EPISODES
    assert_frame_equal(found.steps, expected.steps)


@pytest.mark.parametrize("order", ["episode", "time", "shuffled"])
def test_numbered_ids_with_a_few_others_among_them(order, tmp_path):
    rows = episodes_of_five(order)
    odd = {"2500": "02499", "2501": "+2499", "3200": "x", "3900": "-0"}
    written = pl.col("episode").cast(pl.String).replace(odd)
    padded = pl.when(pl.col("time") == 1503).then(written + " ").otherwise(written)
    rows.with_columns(episode=padded).write_csv(tmp_path / "log.csv")
    assert_counts_alike(tmp_path / "log.csv", rows)


@pytest.mark.parametrize(
    ("dtype", "first", "stride"),
    [(pl.Int16, -30_000, 15), (pl.UInt64, 2**63 - 9, 1), (pl.Int64, -(2**62), 2**51), (pl.Int128, 2**90, 1)],
)
def test_integer_ids_of_any_range(dtype, first, stride):
    rows = episodes_of_five("shuffled")
    ids = pl.Series([first + stride * episode for episode in rows["episode"]], dtype=dtype)
    assert_counts_alike(rows.with_columns(episode=ids), rows)
