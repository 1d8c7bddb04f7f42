"""The CPU time, memory and size of `rlpe report`, beside `rlpe check` on the same log.

python benchmarks/report.py [--states N]
"""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import polars as pl

from logs import as_text, cached, walks
from timing import RLPE, compile_sources, print_row, run


def many_states(states):
    """Short walks, and then an episode of one step in every state, so that all are logged."""

    def make(_):
        walked = walks(2 * states, states, length=2)
        number = pl.int_range(states)
        single = walked.head(states).with_columns(state=number, episode=2 * states + number, terminated=True)
        return as_text(pl.concat([walked, single]))

    return cached(f"report-{states}.parquet", make)


def cpu_cost(*arguments):
    """The cost of one command, with its CPU time in place of the time on the clock."""
    before = os.times()
    cost, after = run([*RLPE, *arguments]), os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return replace(cost, seconds=seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=1_000_000)
    states = parser.parse_args().states
    logs = {
        "sample:shop": "sample:shop",
        "sample:grid": "sample:grid",
        f"{states:,} states, {3 * states / 1e6:g}M steps": many_states(states),
    }
    compile_sources()
    print_row("Log", "check", "report", "report / check", "Page", header=True)
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder) / "report.html"
        for name, log in logs.items():
            check, report = cpu_cost("check", log), cpu_cost("report", log, "--out", page)
            ratio = report.seconds / check.seconds
            print_row(name, check, report, f"{ratio:.1f}×", f"{page.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
