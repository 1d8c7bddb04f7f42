"""What it costs to add 1% to a store and evaluate again, beside a full run. All are whole CLI processes."""

import argparse
import statistics
import tempfile
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import logs
from timing import RLPE, compile_sources, print_row, run

FILE_STEPS = 10_000_000
GOING_ON = 1_000  # episodes of each day that end in the next day's file


def day(number, steps):
    """Whole episodes with ids of their own."""
    return logs.walks(steps, seed=number).with_columns(pl.col("episode") + number * FILE_STEPS)


def daily_files(sizes, first_small):
    """From the last large file on, the last episodes of each day end in the next day's file."""
    is_late = (pl.col("episode") > pl.col("episode").max() - GOING_ON) & (pl.col("step") > 0)

    def file(number):
        def make(_):
            rows = day(number, sizes[number])
            rows = rows.filter(~is_late) if number >= first_small - 1 else rows
            late = [day(number - 1, sizes[number - 1]).filter(is_late)] if number >= first_small else []
            return pl.concat([*late, rows])

        return logs.cached(f"day-{number:03}-of-{sum(sizes[:first_small])}.parquet", make)

    return [file(number) for number in range(len(sizes))]


def evaluate(log, out, options):
    return run([*RLPE, "evaluate", *log, "--out", out, *options]).seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=lambda text: int(float(text)), default=20_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-intervals", action="store_true")
    parser.add_argument("--no-check", action="store_true", help="skip the comparison with all the files")
    asked = parser.parse_args()
    options = ["--no-intervals"] * asked.no_intervals
    sizes = [min(FILE_STEPS, asked.steps - start) for start in range(0, asked.steps, FILE_STEPS)]
    files = daily_files([*sizes, *[asked.steps // 100] * asked.rounds], len(sizes))
    compile_sources()
    with tempfile.TemporaryDirectory() as name:
        store, out = Path(name, "store"), Path(name)
        large = files[: len(sizes)]
        first = run([*RLPE, "ingest", *large, "--to", store]).seconds
        cold = evaluate([store], out / "result", options)
        rounds = []
        for file in files[len(sizes) :]:
            ingest = run([*RLPE, "ingest", file, "--to", store]).seconds
            again = evaluate([store], out / "result", options)
            # The large files alone are the fastest full run, since each episode's rows lie together.
            rounds.append((ingest, again, evaluate(large, out / "files", options)))
        if not asked.no_check:
            evaluate(files, out / "files", options)
            tables = (pl.read_parquet(out / which / "values.parquet") for which in ("result", "files"))
            assert_frame_equal(*tables, rel_tol=1e-7)
        least = run([*RLPE, "evaluate", "sample:lecture", *options]).seconds
    ingest, again, full = map(statistics.median, zip(*rounds, strict=True))
    print_row(f"{asked.steps:,} steps", "Seconds", "Share of a full run", header=True)
    for label, seconds in {
        "Full run: evaluate the files": full,
        "Ingest 1% more": ingest,
        "Evaluate the store again": again,
        "**Both together**": ingest + again,
        "Ingest everything": first,
        "Evaluate the store for the first time": cold,
        "Start-up: evaluate 16 rows": least,
    }.items():
        print_row(label, f"{seconds:.2f}", f"{seconds / full:.2f}")


if __name__ == "__main__":
    main()
