"""Every ending rule, through every way of reading a log, against the naive reference."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import polars as pl
import pytest

import rlpe_offline as rlpe
from reference import assert_same, frame_of, labelled, naive_counts, random_case
from rlpe_offline.counting import buckets, counter, group_by, partial
from rlpe_offline.parsing import plan
from rlpe_offline.steps.account import FATES


@pytest.fixture
def tiny_batches(monkeypatch):
    monkeypatch.setattr(plan, "SAMPLE_ROWS", 5)
    monkeypatch.setattr(plan, "BATCH_CELLS", 160)
    monkeypatch.setattr(group_by, "LONG_TABLE", 40)
    monkeypatch.setattr(counter, "BLOCK_STEPS", 30)
    monkeypatch.setattr(partial, "PENDING_BYTES", 700)


def check(log, episodes, options, **reading):
    counts = rlpe.load(log, **options, **reading).counts
    assert_same(labelled(counts), naive_counts(episodes, options))
    return counts.provenance.rows


@pytest.mark.parametrize("seed", range(150))
def test_rules(seed):
    episodes, options = random_case(seed)
    frame = frame_of(episodes)
    account = check(frame.sample(fraction=1, shuffle=True, seed=seed), episodes, options)
    assert sum(account[fate] for fate in FATES) == account["read"] == frame.height


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("order", ["contiguous", "newest first", "one stray row", "overlapping", "shuffled"])
def test_batches_and_row_order_change_nothing(seed, order, tiny_batches):
    episodes, options = random_case(seed)
    frame = frame_of(episodes)
    frame = {
        "contiguous": frame,
        "newest first": frame.reverse(),
        "one stray row": pl.concat([frame[1:], frame[:1]]),
        "overlapping": frame.sort(pl.col("episode") * 6 + pl.col("step"), maintain_order=True),
        "shuffled": frame.sample(fraction=1, shuffle=True, seed=seed),
    }[order]
    assert check(frame, episodes, options)["read"] == frame.height


@pytest.mark.parametrize("seed", range(12))
def test_the_split_into_files_changes_nothing(seed, tmp_path):
    episodes, options = random_case(seed)
    frame = frame_of(episodes).sample(fraction=1, shuffle=True, seed=seed)
    frame[:7].write_csv(tmp_path / "a.csv", separator=";", decimal_comma=True)
    frame[7:12].select(frame.columns[::-1]).write_parquet(tmp_path / "b.parquet")
    frame[12:].rename(str.upper).write_ipc(tmp_path / "c.arrow")
    check(tmp_path, episodes, options)


@pytest.mark.parametrize("seed", range(6))
def test_scratch_files_and_executors_change_nothing(seed, tiny_batches, tmp_path, monkeypatch):
    episodes, options = random_case(seed)
    frame = frame_of(episodes).sample(fraction=1, shuffle=True, seed=seed)
    monkeypatch.setattr(buckets, "HELD_SHARE", 10**6)
    check(frame, episodes, options, scratch=tmp_path)
    with ThreadPoolExecutor(2) as executor:
        check(frame, episodes, options, scratch=tmp_path, executor=executor)
    assert not any(tmp_path.iterdir())


def flagged_at_every_end(seed):
    episodes, options = random_case(seed)
    options = {name: options[name] for name in ("reward_on", "step_reward", "weight") if name in options}
    for rows_ in episodes:
        for row in rows_:
            row |= {"terminated": row["over"], "truncated": row is rows_[-1]}
        for row, after in pairwise(rows_):
            after["state"] = after["state"] or "b"
            row |= {"next_state": after["state"]} if "next_state" in row else {}
    return episodes, options


@pytest.mark.parametrize("seed", range(16))
def test_flags_delimit_episodes_as_ids_do(seed, tiny_batches):
    episodes, options = flagged_at_every_end(seed)
    check(frame_of(episodes).drop("episode"), episodes, options)


def as_paths(seed):
    episodes, options = random_case(seed)
    options = {name: value for name, value in options.items() if name != "reward_on"}
    options |= {"step_limit": 6} if "step_limit" in options else {}
    options.setdefault("finished", "over")
    plain = []
    for rows_ in episodes:
        over, times = rows_[-1]["over"], rows_[0]["times"]
        states = [row["state"] for row in rows_]
        while states[-1] is None:
            states.pop()
        row = {"action": None, "reward": 0, "over": over, "times": times}
        plain.append([row | {"state": state} for state in states])
    table = pl.DataFrame(
        [
            {"visited": [row["state"] for row in rows_], "over": rows_[0]["over"], "times": rows_[0]["times"]}
            for rows_ in plain
        ]
    )
    return table, plain, options | {"step_reward": 1.0}


@pytest.mark.parametrize("seed", range(16))
def test_paths_lists_and_wide_tables_mean_the_same(seed, tiny_batches):
    table, episodes, options = as_paths(seed)
    check(table, episodes, options, path="visited")
    text = pl.col("visited").list.eval(pl.element().fill_null("")).list.join(" > ")
    check(table.with_columns(text), episodes, options, path="visited")
    wide = (pl.col("visited").list.get(i, null_on_oob=True).alias(f"w{i}") for i in range(7))
    check(table.with_columns(wide), episodes, options, wide="w0:w6")


@pytest.mark.parametrize("seed", range(8))
def test_counts_add_up(seed):
    episodes, options = flagged_at_every_end(seed)
    options = {name: value for name, value in options.items() if name == "weight"}
    a, b = (rlpe.load(frame_of(half), **options).counts for half in (episodes[:4], episodes[4:]))
    assert_same(labelled(a + b), naive_counts(episodes, options))
    assert (a + b).episodes == rlpe.load(frame_of(episodes), **options).counts.episodes


@pytest.mark.parametrize("seed", range(16))
def test_single_steps_group_into_the_same_counts(seed):
    episodes, options = random_case(seed)
    counts = rlpe.load(frame_of(episodes), **options).counts
    again = counts.recount(counts.sample.steps, counts.sample.episodes)
    assert_same(labelled(again), naive_counts(episodes, options))
    assert counts.sampled_share == 1


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("smoothing", ["auto", "none"])
def test_the_start_value_of_finished_episodes_is_their_mean_return(seed, smoothing):
    frame = frame_of(random_case(seed)[0]).select(
        "episode", "step", "action", "reward", pl.col("state").fill_null("e")
    )
    mean_return = frame["reward"].sum() / frame["episode"].n_unique()
    assert rlpe.evaluate(frame, smoothing=smoothing).start_value == pytest.approx(mean_return)
