"""Times each table format beside its usual reader: python benchmarks/formats_tables.py [FORMAT ...]

Each read is a fresh process that loads the whole table, imports included, as a user's command would.
A peer that is not installed is skipped. --peers names another Python that has them:
pip install pandas pyarrow openpyxl pm4py pyreadr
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
import psutil

SMALL = 1_000
OURS = """
import pathlib, tempfile
from rlpe_offline.sources.discover import find_sources
folder = tempfile.TemporaryDirectory()
scratch = lambda: pathlib.Path(tempfile.mkdtemp(dir=folder.name))
[source] = find_sources([path], None, scratch)
frame = source.format.scan(source.location, {}, wanted=lambda names: "state" in names, scratch=scratch)
"""
COLLECTED = "print(f'rows={frame.collect().height}.')"

Measure = tuple[float, float]  # seconds, and peak memory in MB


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
    large: int
    write: Callable[[pl.DataFrame, Path], object]
    peers: tuple[str, ...]  # each is an expression for the table, and starts with the module that it needs


CASES = {
    "csv": Case("csv", 2_000_000, pl.DataFrame.write_csv, ("pandas.read_csv(path)",)),
    "parquet": Case("parquet", 5_000_000, pl.DataFrame.write_parquet, ("pandas.read_parquet(path)",)),
    "arrow": Case(
        "arrow",
        5_000_000,
        lambda log, path: log.write_ipc(path, compat_level=pl.CompatLevel.oldest()),
        ("pandas.read_feather(path)",),
    ),
    "jsonl": Case("jsonl", 1_000_000, pl.DataFrame.write_ndjson, ("pandas.read_json(path, lines=True)",)),
    "json": Case("json", 500_000, pl.DataFrame.write_json, ("pandas.read_json(path)",)),
    "xes": Case("xes", 100_000, write_xes, ("pm4py.read_xes(path)",)),
    "excel": Case("xlsx", 30_000, pl.DataFrame.write_excel, ("pandas.read_excel(path)",)),
    "rdata": Case("rds", 200_000, write_r, ("rdata.read_rds(path)", "pyreadr.read_r(path)[None]")),
    "sqlite": Case(
        "db", 1_000_000, write_sqlite, ("pandas.read_sql('SELECT * FROM log', sqlite3.connect(path))",)
    ),
}


def run(python: str, code: str, path: Path, rows: int) -> Measure | None:
    """Seconds and peak MB of a process that must print the number of rows; None if it lacks a package."""
    command = [python, "-c", f"import sys; path = sys.argv[1]\n{code}", str(path)]
    log = path.with_name("output.txt")
    with log.open("w") as output:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
        seconds = time.perf_counter() - start
    said = log.read_text(errors="replace")
    if "ModuleNotFoundError" in said:
        return None
    if f"rows={rows}." not in said:
        raise SystemExit(f"{code}\ndid not read {rows} rows:\n{said}")
    return seconds, peak / 2**20


def best(python: str, code: str, path: Path, rows: int) -> Measure | None:
    """The quicker of two runs, unless one is long enough to tell."""
    first = run(python, code, path, rows)
    return first if first is None or first[0] > 2 else min(first, run(python, code, path, rows) or first)


def compare(name: str, rows: int, folder: Path, pythons: list[str]) -> None:
    case = CASES[name]
    path = folder / f"{rows}.{case.extension}"
    case.write(steps(rows), path)
    ours = best(sys.executable, OURS + COLLECTED, path, rows)
    for peer in case.peers:
        module = peer.partition(".")[0]
        code = f"import sqlite3, {module}\nprint('rows=%d.' % len({peer}))"
        theirs = next(filter(None, (best(python, code, path, rows) for python in pythons)), None)
        report(name, rows, f"{path.stat().st_size / 2**20:.2f}", ours, peer.partition("(")[0], theirs)
    path.unlink()


def compare_postgres(url: str, rows: int, folder: Path) -> None:
    """The rows are made by the query, so nothing is written to the database."""
    query = (
        "SELECT i / 20 AS episode, to_timestamp(i) AS time, 'page ' || mod(i, 500) AS state, "
        f"mod(i, 4) AS action, random() AS reward FROM generate_series(1, {rows}) AS i"
    )
    ours = OURS.replace("[path]", f"[{url!r}]").replace("{}", repr({"query": query})) + COLLECTED
    theirs = f"import pandas\nprint('rows=%d.' % len(pandas.read_sql({query!r}, {url!r})))"
    measured = [best(sys.executable, code, folder / "none", rows) for code in (ours, theirs)]
    report("sql", rows, "", measured[0], "pandas.read_sql", measured[1])


def report(name: str, rows: int, size: str, ours: Measure | None, peer: str, theirs: Measure | None) -> None:
    assert ours, f"the {name} format needs its extra"
    result = f"{theirs[0]:.2f} | {theirs[0] / ours[0]:.1f}×" if theirs else "not installed | skipped"
    print(f"| {name} | {rows:,} | {size} | {ours[0]:.2f} | {peer} | {result} |", flush=True)


def memory(name: str, folder: Path) -> None:
    case, peaks = CASES[name], []
    for rows in (300_000, 1_200_000):
        case.write(steps(rows), path := folder / f"log.{case.extension}")
        counted = "import polars as pl; print(f'rows={frame.select(pl.len()).collect().item()}.')"
        measured = run(sys.executable, OURS + counted, path, rows)
        assert measured
        peaks.append(f"{path.stat().st_size / 2**20:.0f} | {measured[1]:.0f}")
        path.unlink()
    print(f"| {name} | {' | '.join(peaks)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(CASES))
    parser.add_argument("--peers", help="a Python to use for the peers that this one lacks")
    parser.add_argument("--postgres", metavar="URL", help="also time a query of this database")
    arguments = parser.parse_args()
    pythons = [sys.executable, *filter(None, [arguments.peers])]
    with TemporaryDirectory() as folder:
        print("| Format | Rows | MB | Ours, s | Usual reader | Its time, s | Ours is faster by |")
        print("|---|--:|--:|--:|---|--:|--:|")
        for name in arguments.formats:
            for rows in (SMALL, CASES[name].large):
                compare(name, rows, Path(folder), pythons)
        for rows in (SMALL, 500_000) if arguments.postgres else ():
            compare_postgres(arguments.postgres, rows, Path(folder))
        print("\n| Format | File, MB | Peak memory, MB | Four times the file, MB | Peak memory, MB |")
        print("|---|--:|--:|--:|--:|")
        for name in sorted({"xes", "jsonl"} & set(arguments.formats)):
            memory(name, Path(folder))


if __name__ == "__main__":
    main()
