"""The bounded sample of whole episodes, the segments that are counted beside it, and the choice of route."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rlpe_offline as rlpe
from rlpe_offline.counting import sample
from rlpe_offline.counting.routes import Route, choose_route
from rlpe_offline.store import incremental

MOST_ROWS = 2000


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", MOST_ROWS)


@pytest.fixture(scope="module")
def log():
    random = np.random.default_rng(0)
    episode = np.arange(4000).repeat(random.integers(1, 12, 4000))
    frame = pl.DataFrame({"episode": episode, "state": random.integers(9, size=len(episode))})
    return frame.with_columns(
        step=pl.int_range(pl.len()).over("episode"),
        reward=random.normal(size=len(episode)),
        shop=pl.col("episode") % 3,
    )


def sampled(counts):
    """The sampled steps with their episodes' names, whatever the order of the files."""
    names = counts.sample.episodes["name"].gather(counts.sample.steps["episode"])
    steps = counts.sample.steps.with_columns(episode=names.cast(pl.Int64))
    return steps.drop("time").sort("episode", maintain_order=True)


def test_it_holds_whole_episodes_and_little_more_than_its_share(log):
    steps = sampled(rlpe.load(log).counts)
    assert MOST_ROWS <= steps.height < 1.2 * MOST_ROWS
    chosen = log.filter(pl.col("episode").is_in(steps["episode"].implode()))
    assert (
        steps.select("episode", "state", "reward").rows()
        == chosen.select("episode", "state", "reward").rows()
    )
    assert 1700 < steps["episode"].unique().mean() < 2300


def test_it_is_the_same_on_every_route(log, tmp_path):
    expected = sampled(rlpe.load(log).counts)
    shuffled = log.sample(fraction=1, shuffle=True, seed=0)
    log.write_csv(tmp_path / "log.csv")
    halves = [rlpe.load(log.filter(pl.col("episode") % 2 == half)).counts for half in (0, 1)]
    with ThreadPoolExecutor(2) as pool:
        others = [
            rlpe.load(log, memory="4MB").counts,
            rlpe.load(shuffled, memory="4MB").counts,
            rlpe.load(shuffled, memory="4MB", executor=pool).counts,
            rlpe.load(tmp_path / "log.csv").counts,
            halves[0] + halves[1],
        ]
    for counts in others:
        assert_frame_equal(sampled(counts), expected)


def test_appending_to_a_store_gives_the_sample_of_the_whole(log, tmp_path, monkeypatch):
    monkeypatch.setattr(incremental, "WORTH_KEEPING", 0)
    late = (pl.col("episode") > 3500) & (pl.col("step") > 2)
    for rows in (log.filter(~late), log.filter(late)):
        rlpe.ingest(rows, to=tmp_path / "store")
        counts = rlpe.load(tmp_path / "store").counts
    assert_frame_equal(sampled(counts), sampled(rlpe.load(log).counts))


def test_of_one_giant_episode_it_holds_the_beginning(log):
    counts = rlpe.load(log, episode=1, order="").counts
    assert counts.sample.steps["reward"].equals(log["reward"][:MOST_ROWS])
    assert not counts.sample.steps["ends"].any()


def test_a_check_says_that_it_used_a_sample(log):
    for rows, said in ((log, 1), (log[:1000], 0)):
        checked = rlpe.check(rows)
        assert [finding.kind for finding in checked.findings].count("sample") == said
        assert checked.result.summary["steps"] == rows.height


def test_segments_are_counted_in_full(log):
    segments = rlpe.load(log, memory="4MB").count(by="shop").segments
    assert list(segments) == ["0", "1", "2"]
    for name, counts in segments.items():
        alone = rlpe.load(log.filter(shop=int(name))).counts
        assert_frame_equal(counts.steps, alone.steps)
        assert counts.episodes == alone.episodes


def test_the_route_follows_the_first_rows_and_the_options(log):
    def route(rows, **options):
        return choose_route(*rlpe.load(rows, **options).plan())

    by_time = log.sort("step", maintain_order=True)
    with ThreadPoolExecutor(1) as pool:
        assert route(log) is route(by_time[:100]) is Route.ONE_PASS
        assert route(by_time) is Route.BUCKETS
        assert route(by_time, order="1800000000 + step") is Route.OVERLAPPING
        assert route(log, executor=pool) is Route.EXECUTOR
        assert route(log, episode="", step_limit=5, executor=pool) is Route.ONE_PASS


def test_an_id_has_one_rank_whatever_ids_are_beside_it():
    padded = "+" + "7".zfill(24)
    alone, beside = (sample.rank_ids(pl.DataFrame({"id": ids}))[0] for ids in ([padded], [padded, "8"]))
    assert alone == beside
