"""Counting only what is new gives what counting everything gives."""

import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rlpe_offline as rlpe
from reference import frame_of, random_case
from rlpe_offline import DataError
from rlpe_offline.store import incremental, ingest, parts


@pytest.fixture(autouse=True)
def full_counts(monkeypatch):
    """Makes a store of any size keep its counts, and lists the times that it counted everything."""
    calls, count = [], incremental._count_everything
    monkeypatch.setattr(incremental, "_count_everything", lambda *given: calls.append(1) or count(*given))
    for module in (incremental, ingest):
        monkeypatch.setattr(module, "WORTH_KEEPING", 0)
    return calls


def counts_or_message(log, **options):
    try:
        return rlpe.load(log, **options).counts
    except DataError as error:
        return str(error)


@pytest.fixture
def append(store, tmp_path, full_counts):
    """Ingests a file and compares with all the files so far. True if only the new rows were counted."""
    files = []

    def appended(frame, suffix="parquet", name=None, **options):
        path = tmp_path / f"{name or len(files)}.{suffix}"
        getattr(frame, f"write_{suffix}")(path)
        files.extend([path] * (path not in files))
        rlpe.ingest(path, to=store, add=True, **{"on_error": options.get("on_error")})
        full_counts.clear()
        found, expected = counts_or_message(store, **options), counts_or_message(files, **options)
        if isinstance(expected, str):
            assert found == expected
            return False
        assert_frame_equal(found.states, expected.states)
        assert_frame_equal(found.steps, expected.steps, rel_tol=1e-10, abs_tol=1e-12)
        assert (found.steps["reward_m2"] == 0).equals(expected.steps["reward_m2"] == 0)
        assert found.episodes == expected.episodes
        told, expected_told = found.provenance.to_json(), expected.provenance.to_json()
        assert told.pop("first_row_reward", 0) == pytest.approx(expected_told.pop("first_row_reward", 0))
        assert told == expected_told
        assert_frame_equal(found.sample.steps, expected.sample.steps)
        assert_frame_equal(found.sample.episodes, expected.sample.episodes)
        return not full_counts

    return appended


def episodes(ids, step=0, state="a", reward=1.0, **more):
    return pl.DataFrame({"episode": ids, "step": step, "state": state, "reward": reward, **more})


FURTHER = [
    {},
    {"history": 2},
    {"where": "step < 20 AND (action IS NULL OR action IN ('x', 'y'))", "as_of": "last-row"},
    {"state": ["state", "step > 5"], "next_state": "", "terminal": [], "reward_for": {}},
    {"survey_weight": "times / 7.0", "weight": None},
    {"session_gap": 5, "as_of": "last-row"},
    {"elapsed_reward": "raw"},
    {"episode": ["episode", "times"]},
]


@pytest.mark.parametrize("seed", range(24))
def test_random_logs_whose_rows_come_late_and_out_of_order(seed, append, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 25)
    (rows, options), chance = random_case(seed), random.Random(seed)
    frame = frame_of(rows)
    frame = pl.concat(frame.with_columns(pl.col("episode") + 100 * copy) for copy in range(3))
    frame = frame.sample(fraction=1, shuffle=True, seed=seed) if seed % 3 else frame
    if chance.random() < 0.5:
        frame = frame.with_columns(episode=pl.format("visit {}", "episode"))
    if chance.random() < 0.3:
        monkeypatch.setattr("rlpe_offline.parsing.plan.BATCH_CELLS", 300)
    options, suffix = options | FURTHER[seed % len(FURTHER)], chance.choice(["csv", "parquet"])
    pieces = (frame[:-8], frame[-8:-4], frame[-4:])
    shortcuts = [append(piece, suffix, **options) for piece in pieces]
    assert shortcuts == [False, True, True]


def test_kept_counts_are_used_until_the_options_change(append, store, full_counts):
    append(episodes(range(9)))
    full_counts.clear()
    assert rlpe.evaluate(store, gamma=0.5, states=["a", "b"]).start_value == 1
    assert not full_counts
    assert rlpe.evaluate(store, reward="episode + 0").start_value == 4
    assert rlpe.evaluate(store, reward=pl.col("episode") * 2).start_value == 8
    assert rlpe.evaluate(store, reward=pl.col("episode") * 3).start_value == 12
    assert len(full_counts) == 3


@pytest.mark.parametrize("later", [[" 7 "], ["7.0"], ["7"]])
def test_an_id_is_found_however_it_is_written(append, later):
    append(episodes([str(id) for id in range(9)]), "csv")
    assert append(episodes(later, step=1, state="b"), "csv")


@pytest.mark.parametrize("later", [[7.0], ["7"], pl.Series([7], dtype=pl.UInt8)])
def test_an_id_is_found_whatever_its_type(append, later):
    append(episodes(range(9)))
    append(episodes(later, step=1, state="b"))
    assert append(episodes(later, step=2, state="c"))


def test_more_new_rows_than_a_first_look_takes(append):
    append(episodes(range(50_000)))
    assert append(episodes(range(38_000, 60_000), step=1, state="b"))


def test_a_file_that_grows_is_counted_from_where_it_stopped(append):
    first = episodes(range(9))
    append(first, "csv", name="app", episode_scope="file")
    assert append(episodes(range(9), state="z"), "csv", episode_scope="file")
    assert append(pl.concat([first, episodes([8, 9], step=1)]), "csv", name="app", episode_scope="file")


@pytest.mark.parametrize("layout", [{"one_step": True}, {"path": "state"}])
def test_rows_that_are_episodes_just_add_up(append, layout):
    append(pl.DataFrame({"state": ["a>b", "b"], "reward": [1, 2]}), **layout)
    assert append(pl.DataFrame({"state": ["b>c"], "reward": [4]}), **layout)


@pytest.mark.parametrize(
    "options",
    [
        {"reward": "reward - AVG(reward)"},
        {"where": "reward < MAX(reward)"},
        {"state": "reward", "bins": 2},
        {"episode": "episode / 2", "order": ["episode", "step"]},
        {"episode": "", "order": "", "step_limit": 2, "episode_scope": "all"},
    ],
    ids=["a mean", "a maximum", "quantiles", "computed ids", "no ids"],
)
def test_what_depends_on_other_rows_is_counted_anew(append, options):
    append(episodes(range(9), reward=[id + 0.5 for id in range(9)]), **options)
    assert not append(episodes([9, 10], reward=20.5), **options)


def test_new_rows_that_change_how_an_expression_is_typed(append):
    append(episodes(range(9), reward="3"), "csv", reward="reward / 2")
    assert not append(episodes([9], reward="0.5"), "csv", reward="reward / 2")


def test_text_beside_typed_numbers_keeps_the_decimal_mark_of_its_older_rows(append):
    append(episodes(range(9)))
    append(episodes([10], reward="0,5"), "csv")
    assert append(episodes([11], reward="2,5"), "csv")
    assert not append(episodes([12], reward="1.500"), "csv")
    assert not append(episodes([13], reward="1,500"), "csv")


def test_skipped_rows_and_problems_are_reported_as_for_the_files(append):
    append(episodes(range(9), reward="1"), "csv", on_error="skip")
    assert not append(episodes([8], step=1, reward="x"), "csv", on_error="skip")
    assert not append(episodes([7], state="b"), "csv", on_error="skip")


def test_a_huge_reward_that_moves_leaves_the_others_their_digits(append):
    append(episodes(range(9), reward=[0.1, 0.2] * 4 + [1e12]))
    assert not append(episodes([8], step=1, state="b"))


def test_equal_rewards_have_no_spread_after_another_has_moved(append):
    append(episodes(range(9), reward=[0.1] * 8 + [0.7]))
    assert append(episodes([8], step=1, state="b", reward=0.3))


def test_a_damaged_cache_is_only_slower(append, store):
    append(episodes(range(9)))
    for path in (store / ".rlpe-cache").iterdir():
        path.write_bytes(path.read_bytes()[:-8] + b"\xff" * 8)
    assert not append(episodes([8], step=1))
    assert append(episodes([8], step=2))


def test_a_removed_source_leaves_nothing_in_the_cache(append, store, tmp_path):
    append(episodes(range(9)))
    append(episodes([9], state="private", reward=11.0))
    rlpe.remove_source(store, tmp_path / "1.parquet")
    assert not any(b"private" in path.read_bytes() for path in store.rglob("*") if path.is_file())
    assert rlpe.evaluate(store).start_value == 1
