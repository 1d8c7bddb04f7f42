import json
import shutil
from dataclasses import replace
from datetime import datetime
from math import inf
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

from analysis.episodes import frame, sample, two_kinds
from model.tiny_logs import END, by_state, counts_of, lecture, random_steps
from rlpe_offline import DataError, UsageError, check, evaluate, fit, read_result
from rlpe_offline.counting.provenance import Provenance
from rlpe_offline.findings import Finding
from rlpe_offline.store.result_folder import check_destination

TABLES = ("values", "transitions", "rewards", "coverage")
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "result-v1"
VERSION_2 = VERSION_1.with_name("result-v2")  # make_result.py beside it wrote it


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def saved(tmp_path):
    return fit(lecture()).solve().save(tmp_path / "new" / "out")


@pytest.mark.parametrize("seed", range(6))
def test_a_saved_result_reopens_and_solves_again_as_the_log_would(tmp_path, seed):
    rng = np.random.default_rng(seed)
    steps = random_steps(rng)
    weights = rng.uniform(0.1, 3, len(steps)).tolist() if seed % 2 else None
    model = fit(
        counts_of(steps, {"s0": 3}, ["goal"], weights=weights, notes=[Finding("reading", "From the log.")])
    )
    options = {"policy": {"s0": "a"}, "start": "s0", "value_range": (-99, 99)}
    result = model.solve(gamma=0.9, **options)
    reopened = read_result(result.save(tmp_path))
    assert (reopened.summary, repr(reopened)) == (result.summary, repr(result))
    again, expected = read_result(tmp_path).model.solve(gamma=0.5), model.solve(gamma=0.5, **options)
    assert again.summary["notes"] == expected.summary["notes"]
    for table in TABLES:
        assert getattr(reopened, table).equals(getattr(result, table))
        assert_frame_equal(getattr(again, table), getattr(expected, table))


def test_a_result_of_format_version_1_opens_whole():
    result = read_result(VERSION_1)
    assert [len(getattr(result, table)) for table in TABLES] == [12, 11, 11, 9]
    assert (result.start_value, result.summary["episodes"]) == (approx(-7), 2)
    assert by_state(result.model.solve(smoothing="none"))["A3"] == approx(46)


def test_a_result_of_format_version_1_says_that_it_has_no_episodes_and_can_be_saved_over(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "old")
    again = read_result(folder).model.solve(smoothing="auto")
    assert again.summary["correction"]["status"] == "not possible"
    with pytest.raises(UsageError, match="saved without any"):
        check(again)
    assert read_result(again.save(folder)).values.equals(again.values)


def test_a_result_of_format_version_2_opens_whole():
    result = read_result(VERSION_2)
    assert [len(getattr(result, table)) for table in TABLES] == [6, 7, 7, 6]
    assert by_state(result, "value_raw")["a"] == approx(0.5)
    assert by_state(result.model.solve(gamma=0.5))["a"] == approx(0.125, abs=0.002)
    assert check([VERSION_2]).monte_carlo.filter(state="a")["monte_carlo"].item() == approx(1)


@pytest.mark.parametrize("options", [{"gamma": 0.7}, {"horizon": 3}, {"gamma": 0.9, "policy": "uniform"}])
@pytest.mark.parametrize("merged", [0, 1])
def test_a_saved_result_is_corrected_and_checked_as_its_log_is(tmp_path, options, merged):
    time = pl.int_range(pl.len()).over("episode") + pl.col("episode") * 7 % 101
    log = frame(sample(300, limit=lambda rng: rng.randint(1, 20)))
    log = log.with_columns(pl.col("state").replace("c", "ca"[merged]), time=time)
    first = evaluate(log, order="time")
    again, expected = (check(each, **options) for each in (read_result(first.save(tmp_path)), first))
    assert_frame_equal(again.result.values, expected.result.values)
    assert again.findings == expected.findings


def test_a_saved_result_holds_nothing_that_names_an_episode(tmp_path):
    def saved_with(name, ids, first_day):
        time = pl.lit(first_day) + pl.duration(hours=pl.int_range(pl.len()))
        log = frame(two_kinds(50)).with_columns(episode=pl.format(ids, "episode"), time=time)
        return contents(evaluate(log).save(tmp_path / name))

    assert saved_with("one", "ann{}", datetime(2020, 1, 1)) == saved_with("two", "{}bo", datetime(2024, 5, 5))


def test_saved_counts_add_to_others_with_their_episodes(tmp_path):
    episodes = two_kinds(200)
    earlier = read_result(evaluate(frame(episodes[:100])).save(tmp_path)).model.counts
    both = evaluate(earlier + fit(frame(episodes[100:])).counts)
    assert_frame_equal(both.values, evaluate(frame(episodes)).values)


def test_the_same_result_is_the_same_bytes(saved, tmp_path):
    assert contents(fit(lecture()).solve().save(tmp_path / "again")) == contents(saved)


def test_the_summary_is_strict_json(tmp_path):
    fit(counts_of([("A", None, -1, "A")], {"A": 1})).solve().save(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)
    assert (summary["start_value"], read_result(tmp_path).start_value) == ("-inf", -inf)


def test_an_earlier_result_is_replaced_and_other_files_stay(saved):
    (saved / "report.html").write_text("mine")
    fit(counts_of([("A", None, 3, END)], {"A": 1})).solve().save(saved)
    assert (read_result(saved).start_value, (saved / "report.html").read_text()) == (approx(3), "mine")


@pytest.mark.parametrize("name", ["summary.json", "values.parquet"])
@pytest.mark.parametrize("beside_a_result", [False, True])
def test_a_file_that_is_not_ours_is_never_replaced(saved, tmp_path, name, beside_a_result):
    folder = saved if beside_a_result else tmp_path / "other"
    folder.mkdir(exist_ok=True)
    (folder / name).write_text("[1]")
    before = contents(folder)
    with pytest.raises(DataError, match=name):
        fit(lecture()).solve().save(folder)
    assert contents(folder) == before


def test_an_input_is_never_replaced(saved):
    counts = replace(lecture(), provenance=Provenance(sources=(str(saved / "rewards.parquet"),)))
    with pytest.raises(DataError, match="the input"):
        fit(counts).solve().save(saved)
    with pytest.raises(DataError, match="the input"):
        fit(lecture()).solve(policy=saved / "coverage.parquet").save(saved)


def test_a_file_is_no_destination(saved):
    for place in (saved / "summary.json", saved / "summary.json" / "below"):
        with pytest.raises(DataError, match="there is a file at"):
            check_destination(place)


@pytest.mark.parametrize("name", ["summary.json", "values.parquet", "sample-steps.parquet"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-20])])
def test_a_missing_or_damaged_part_is_named(saved, name, harm):
    harm(saved / name)
    with pytest.raises(DataError, match=name):
        read_result(saved)


def test_a_newer_format_is_refused(saved):
    path = saved / "summary.json"
    path.write_text(path.read_text().replace('"version": 2', '"version": 3'))
    with pytest.raises(DataError, match=r"format version 3.*Upgrade"):
        read_result(saved)
