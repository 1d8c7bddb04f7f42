"""The time and size of `rlpe report`, beside `rlpe evaluate` and `rlpe check` on the same log.

python benchmarks/report.py [--states N]
"""

import argparse
import tempfile
from pathlib import Path

import polars as pl

from logs import as_text, cached, walks
from timing import RLPE, compile_sources, print_row, race


def many_states(states):
    """Short walks, and then an episode of one step in every state, so that all are logged."""

    def make(_):
        walked = walks(2 * states, states, length=2)
        number = pl.int_range(states)
        single = walked.head(states).with_columns(state=number, episode=2 * states + number, terminated=True)
        return as_text(pl.concat([walked, single]))

    return cached(f"report-{states}.parquet", make)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=1_000_000)
    states = parser.parse_args().states
    logs = {
        "sample:shop": "sample:shop",
        "20,000 states, 1M steps": cached("report-walks.parquet", lambda _: as_text(walks(10**6, 20_000))),
        f"{states:,} states, {3 * states / 1e6:g}M steps": many_states(states),
    }
    compile_sources()
    print_row("Log", "evaluate", "check", "report", "report / check", "Page", header=True)
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder) / "report.html"
        for name, log in logs.items():
            commands = {command: [*RLPE, command, log] for command in ("evaluate", "check", "report")}
            commands["report"] += ["--out", page]
            costs = race(commands, rounds=1)
            ratio = costs["report"].seconds / costs["check"].seconds
            print_row(name, *costs.values(), f"{ratio:.1f}×", f"{page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
