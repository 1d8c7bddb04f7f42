"""A long file that is read in blocks gives what one scan of it gives."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rlpe_offline as rlpe
from rlpe_offline.parsing.plan import batches_of

ROWS = 24_000


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr("rlpe_offline_formats.csv.rows._BLOCK", 5000)
    monkeypatch.setattr("rlpe_offline_formats.csv.rows._SMALLEST_SHARE", 50_000)
    monkeypatch.setattr("rlpe_offline_formats.parquet._LONG_BYTES", 0)
    monkeypatch.setattr("rlpe_offline_formats.parquet._BLOCK_ROWS", 700)


def steps(labels=("a", "b", "c")):
    random = np.random.default_rng(0)
    episode = np.cumsum(random.random(ROWS) < 0.15)
    state = pl.Series(labels).gather(random.integers(len(labels), size=ROWS))
    return pl.DataFrame({"state": state, "episode": episode, "reward": random.integers(9, size=ROWS)})


def written(folder, text):
    (folder / "log.csv").write_bytes(text.encode())
    return folder / "log.csv"


def in_two_files(folder):
    for number, rows in enumerate(steps().iter_slices(14_000)):
        rows.write_csv(folder / f"{number}.csv")
    return folder


def in_row_groups(folder):
    steps().write_parquet(folder / "log.parquet", row_group_size=1900)
    return folder / "log.parquet"


FILES = {
    "plain": lambda folder: written(folder, steps().write_csv()),
    "Windows": lambda folder: written(folder, "\ufeff" + steps().write_csv(line_terminator="\r\n").strip()),
    "title": lambda folder: written(folder, "Export of May\n\n" + steps().write_csv(separator=";")),
    "lines in cells": lambda folder: written(folder, steps(["a\nb\nc", 'd,"e"', "f"]).write_csv()),
    "like zlib": lambda folder: written(folder, steps(["x^1", "x^2"]).write_csv()),
    "two files": in_two_files,
    "row groups": in_row_groups,
}


def planned(source, **options):
    return rlpe.load(source, memory="8MB", **options).plan()[0]


@pytest.mark.parametrize("options", [{}, {"where": "reward > 2", "reward": "reward * 2"}], ids=str)
@pytest.mark.parametrize("kind", FILES)
def test_blocks_hold_the_cells_and_the_places_of_one_scan(tmp_path, kind, options):
    plan = planned(FILES[kind](tmp_path), **options)
    (selection,) = plan.selections
    assert selection.blocks
    whole = pl.concat(batches_of(selection, ROWS))
    assert whole.height == ROWS
    assert_frame_equal(pl.concat(plan.raw_batches()), whole)
    assert_frame_equal(plan.sample, whole.head(plan.sample.height))


@pytest.mark.parametrize(
    "options",
    [
        {"reward": "reward - lag(reward) OVER (ORDER BY episode)"},
        {"reward": pl.col("reward").cum_count()},
        {"duplicates": "drop"},
    ],
    ids=["window", "code", "duplicates"],
)
def test_cells_that_depend_on_other_rows_see_the_whole_file(tmp_path, options):
    from_file = rlpe.load(FILES["plain"](tmp_path), memory="8MB", **options).counts
    assert_frame_equal(from_file.steps, rlpe.load(steps(), **options).counts.steps)


def test_a_totals_row_stays_left_out(tmp_path):
    path = written(tmp_path, steps().write_csv() + f"Total,,{steps()['reward'].sum()}\n")
    assert rlpe.load(path, memory="8MB").counts.steps["n"].sum() == ROWS


def test_a_bad_cell_is_named_by_its_own_row_and_line(tmp_path):
    rows = steps().cast({"reward": pl.String})
    rows[20_000, "reward"] = "lots"
    with pytest.raises(rlpe.DataError, match=r"row 20001 \(line 20003\)"):
        rlpe.evaluate(written(tmp_path, "Export of May\n" + rows.write_csv()), memory="8MB")


ODD_NUMBERS = [
    "",
    " ",
    " 7",
    "7 ",
    "+7",
    "007",
    "7.0",
    "7.",
    ".5",
    "7e1",
    "7x",
    "7 8",
    "0x7",
    "1_0",
    "7%",
    "$7",
]
ODD_NUMBERS += ["1,234", "-", "NA", "nan", "inf", "1e400", "true", str(2**63), "７"]


def outcome(source, **options):
    try:
        counts = rlpe.load(source, memory="8MB", **options).counts
    except rlpe.DataError as error:
        return str(error).partition(", column")[2] or pytest.fail(str(error))
    return counts.states.rows(), counts.steps.with_columns(pl.selectors.float().round_sig_figs(9)).rows()


@pytest.mark.parametrize("column", ["reward", "step"])
@pytest.mark.parametrize("cell", ODD_NUMBERS)
def test_a_late_odd_number_means_what_it_does_as_text(tmp_path, column, cell):
    rows = steps().with_row_index("step").cast(pl.String)
    rows[20_000, column] = cell
    assert outcome(written(tmp_path, rows.write_csv())) == outcome(rows)


def test_a_skipped_number_is_quoted_as_it_was_written(tmp_path):
    rows = steps().with_columns(weight=pl.lit("1"))
    rows[20_000, "weight"] = "-1e0"
    path = written(tmp_path, rows.write_csv())
    rlpe.evaluate(path, weight="weight", memory="8MB", on_error="skip", bad_rows=tmp_path / "bad.csv")
    assert "-1.0" not in (told := (tmp_path / "bad.csv").read_text())
    assert "-1e0" in told


@pytest.mark.parametrize(
    "options",
    [
        {"state": "reward"},
        {"state": "reward AS paid"},
        {"action": "reward"},
        {"where": "reward > 2"},
    ],
    ids=str,
)
def test_a_column_of_numbers_that_serves_twice_keeps_its_text(tmp_path, options):
    rows, options = steps().with_columns(pl.format("0{}", "reward")), {"reward": "reward", **options}
    assert outcome(written(tmp_path, rows.write_csv()), **options) == outcome(rows, **options)


@pytest.mark.parametrize("options", [{}, {"missing": "x"}, {"bins": 2, "state": "level"}], ids=str)
def test_labels_from_a_dictionary_mean_what_they_do_as_text(tmp_path, options):
    rows = steps(["b", " b", "", None, "x", "é", "e\u0301"]).with_columns(level=pl.format("{}.5", "reward"))
    rows[20_000, "state"] = "late"
    rows.write_parquet(tmp_path / "log.parquet", row_group_size=1900)
    assert outcome(tmp_path / "log.parquet", **options) == outcome(rows, **options)


@pytest.mark.parametrize("name", ["state", "*", "^.*$"])
def test_a_long_stretch_without_labels_is_a_gap_under_any_name(tmp_path, name):
    is_logged = ~pl.int_range(ROWS).is_between(12_000, 18_000)
    rows = steps().with_columns(pl.when(is_logged).then("state"))
    pl.DataFrame([rows["state"].alias(name), *rows[:, 1:]]).write_parquet(tmp_path / "log.parquet")
    assert outcome(tmp_path / "log.parquet", state=name) == outcome(rows)


def test_a_file_that_shrinks_while_it_is_read_is_refused(tmp_path):
    plan = planned(path := FILES["plain"](tmp_path))
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(rlpe.DataError, match="changed while it was read"):
        list(plan.raw_batches())


@pytest.mark.parametrize("kind", ["plain", "row groups"])
def test_other_processes_can_read_such_a_file(tmp_path, kind):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as executor:
        found = rlpe.load(FILES[kind](tmp_path), executor=executor).counts
    assert_frame_equal(found.steps, rlpe.load(steps()).counts.steps)


def test_a_long_file_with_an_enum_is_scanned_in_place(tmp_path):
    steps().cast({"state": pl.Enum(["c", "b", "a"])}).write_parquet(tmp_path / "log.parquet")
    assert planned(tmp_path / "log.parquet").selections[0].blocks
