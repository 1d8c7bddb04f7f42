"""Times each table format beside its usual reader: python benchmarks/formats_tables.py [FORMAT ...]

Each read is a fresh process that loads the whole table, imports included, as a user's command would.
A format meets its goal if it takes at most 1.5 times as long as the usual reader, or half a second.
A reader that is not installed is skipped. --peers names another Python that has them:
pip install pandas pyarrow openpyxl pm4py
"""

import argparse
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

HEADER = """| Format | Rows | Ours, s | Usual reader | Its time, s | Goal |
|---|--:|--:|---|--:|---|"""
OURS = """
from rlpe_offline.options.groups import LogOptions
from rlpe_offline.sources.tables import Scratch, open_tables
[opened] = open_tables([path], LogOptions(), scratch := Scratch())
table = opened.frame.collect()
"""


def steps(rows: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "episode": np.arange(rows) // 20,
            "time": pl.Series(1_700_000_000_000 + np.arange(rows) * 1000).cast(pl.Datetime("ms")),
            "state": "page " + pl.Series(random.integers(500, size=rows)).cast(pl.String),
            "action": random.integers(4, size=rows),
            "reward": random.random(rows).round(3),
        }
    )


def write_xes(log: pl.DataFrame, path: Path) -> None:
    event = pl.format(
        '<event><string key="concept:name" value="{}"/><date key="time:timestamp" value="{}+01:00"/>'
        '<int key="action" value="{}"/><float key="reward" value="{}"/></event>\n',
        *("state", pl.col("time").dt.to_string("iso:strict"), "action", "reward"),
    )
    traces = log.group_by("episode", maintain_order=True).agg(events=event.str.join())
    with path.open("w") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n<log xes.version="1.0">\n')
        for episode, events in traces.iter_rows():
            file.write(f'<trace><string key="concept:name" value="{episode}"/>\n{events}</trace>\n')
        file.write("</log>\n")


def write_sqlite(log: pl.DataFrame, path: Path) -> None:
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE log ({', '.join(log.columns)})")
        database.executemany(
            "INSERT INTO log VALUES (?, ?, ?, ?, ?)", log.cast({"time": pl.String}).iter_rows()
        )


def write_r(log: pl.DataFrame, path: Path) -> None:
    import rdata

    table = log.cast({"episode": pl.Int32, "action": pl.Int32, "time": pl.Float64}).to_pandas()
    rdata.write_rds(path, table.astype({"state": object}))


@dataclass(frozen=True)
class Case:
    extension: str
    rows: int
    write: Callable[[pl.DataFrame, Path], object]
    peer: str  # an expression for the table, which starts with the module that it needs


CASES = {
    "csv": Case("csv", 2_000_000, pl.DataFrame.write_csv, "pandas.read_csv(path)"),
    "parquet": Case("parquet", 5_000_000, pl.DataFrame.write_parquet, "pandas.read_parquet(path)"),
    "arrow": Case(
        "arrow",
        5_000_000,
        lambda log, path: log.write_ipc(path, compat_level=pl.CompatLevel.oldest()),
        "pandas.read_feather(path)",
    ),
    "jsonl": Case("jsonl", 1_000_000, pl.DataFrame.write_ndjson, "pandas.read_json(path, lines=True)"),
    "json": Case("json", 500_000, pl.DataFrame.write_json, "pandas.read_json(path)"),
    "xes": Case("xes", 100_000, write_xes, "pm4py.read_xes(path)"),
    "excel": Case("xlsx", 30_000, pl.DataFrame.write_excel, "pandas.read_excel(path)"),
    "rdata": Case("rds", 200_000, write_r, "rdata.read_rds(path)"),
    "sqlite": Case(
        "db", 1_000_000, write_sqlite, "pandas.read_sql('SELECT * FROM log', sqlite3.connect(path))"
    ),
}


def time_reading(python: str, code: str, path: Path, rows: int) -> float | None:
    """The seconds that a process takes to read `path` into `table`; None if it lacks a package."""
    script = f"import sys; path = sys.argv[1]\n{code}\nassert len(table) == {rows}"
    times: list[float] = []
    while len(times) < 2 and sum(times) < 2:  # a long run needs no second
        start = time.perf_counter()
        process = subprocess.run([python, "-c", script, path], capture_output=True, text=True, check=False)
        times.append(time.perf_counter() - start)
        if "ModuleNotFoundError" in process.stderr:
            return None
        if process.returncode:
            raise SystemExit(process.stderr)
    return min(times)


def compare(name: str, folder: Path, peers: str) -> None:
    case = CASES[name]
    case.write(steps(case.rows), path := folder / f"log.{case.extension}")
    ours = time_reading(sys.executable, OURS, path, case.rows)
    assert ours, f"the {name} format needs its extra"
    code = f"import sqlite3, {case.peer.partition('.')[0]}\ntable = {case.peer}"
    report(name, case.rows, ours, case.peer.partition("(")[0], time_reading(peers, code, path, case.rows))
    path.unlink()


def report(name: str, rows: int, ours: float, peer: str, theirs: float | None) -> None:
    verdict = "met" if ours <= max(1.5 * (theirs or 0), 0.5) else "missed" if theirs else "unknown"
    their_time = f"{theirs:.2f}" if theirs else "not installed"
    print(f"| {name} | {rows:,} | {ours:.2f} | {peer} | {their_time} | {verdict} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(CASES))
    parser.add_argument("--peers", default=sys.executable, help="the Python that runs the usual readers")
    arguments = parser.parse_args()
    print(HEADER)
    with TemporaryDirectory() as folder:
        for name in arguments.formats:
            compare(name, Path(folder), arguments.peers)


if __name__ == "__main__":
    main()
