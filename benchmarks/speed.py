"""The main job beside DuckDB + scipy and pandas + scipy: whole processes, checked to agree."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import logs
import rlpe_offline as rlpe
from rlpe_offline_samples import SAMPLES
from timing import RLPE, compile_sources, print_row, race

PEERS = Path(__file__).parent / "peers"
STEPS, CLICKS = ("episode", "step"), ("session_id", "timestamp")

MAIN = {
    "20M steps, Parquet, contiguous": (logs.contiguous_parquet, STEPS),
    "8M rows, CSV, text ids, interleaved": (logs.interleaved_csv, CLICKS),
    "The lecture, 16 rows": (
        lambda: logs.cached(
            "lecture.csv", lambda _: pl.read_csv(SAMPLES["lecture"].path).with_row_index("step")
        ),
        STEPS,
    ),
}
OTHER_SHAPES = {
    "20M steps, Parquet, text states": (
        "text.parquet",
        lambda _: logs.as_text(logs.walks(20_000_000)),
        STEPS,
    ),
    "20M steps, Parquet, 64 states, episodes of 4": (
        "short.parquet",
        lambda _: logs.walks(20_000_000, 64, 4),
        STEPS,
    ),
    "10M steps, Parquet, shuffled": (
        "shuffled.parquet",
        lambda _: logs.walks(10_000_000).sample(fraction=1, shuffle=True, seed=0),
        STEPS,
    ),
    "8M steps, CSV, contiguous": ("contiguous.csv", lambda _: logs.walks(8_000_000, 500), STEPS),
    "5M steps, Parquet, 1M states": ("million.parquet", lambda _: logs.walks(5_000_000, 1_000_000), STEPS),
    "5M steps, Parquet, 1M text states": (
        "million-text.parquet",
        lambda _: logs.as_text(logs.walks(5_000_000, 1_000_000)),
        STEPS,
    ),
}


def contenders(log, keys, out):
    python, scan = [sys.executable, "-c"], "csv" if log.suffix == ".csv" else "parquet"
    script = "import sys, rlpe_offline as rlpe; rlpe.evaluate(sys.argv[1], intervals=False).save(sys.argv[2])"
    bare = f"import sys, polars as pl; [0 for _ in pl.scan_{scan}(sys.argv[1]).collect_batches()]"
    return {
        "DuckDB + scipy": [sys.executable, PEERS / "with_duckdb.py", log, *keys, out / "peer.npz"],
        "CLI": [*RLPE, "evaluate", log, "--no-intervals", "--out", out / "result"],
        "Python": [*python, script, log, out / "result"],
        "CLI with intervals": [*RLPE, "evaluate", log, "--out", out / "result"],
        "pandas + scipy": [sys.executable, PEERS / "with_pandas.py", log, *keys, out / "pandas.npz"],
        "Bare polars scan": [*python, bare, log],
    }


def check_agreement(out):
    peer = pl.DataFrame(dict(np.load(out / "peer.npz")))
    ours = rlpe.read_result(out / "result").values.cast({"state": pl.String})
    both = peer.join(ours, on="state", suffix="_ours")
    assert both.height == peer.height == ours.height
    np.testing.assert_allclose(both["value_raw"], both["value"], atol=1e-4)


def compare(title, log, keys, rounds, only=None):
    with tempfile.TemporaryDirectory() as folder:
        commands = contenders(log, keys, Path(folder))
        costs = race({name: commands[name] for name in only or commands}, rounds)
        check_agreement(Path(folder))
    peer = costs["DuckDB + scipy"]
    for name, cost in costs.items():
        print_row(
            title, name, cost, f"{peer.seconds / cost.seconds:.2f}×", f"{cost.megabytes / peer.megabytes:.2f}"
        )
        title = ""


def start_up(rounds):
    costs = race(
        {
            "imports": [sys.executable, "-c", "import polars, scipy.sparse.linalg, typer"],
            "rlpe evaluate sample:lecture": [*RLPE, "evaluate", "sample:lecture"],
            "rlpe --help": [*RLPE, "--help"],
        },
        rounds,
    )
    print_row("Start-up", "Cost", "Time against importing polars, scipy.sparse.linalg and typer", header=True)
    for name, cost in costs.items():
        print_row(name, cost, f"{cost.seconds / costs['imports'].seconds:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    compile_sources()
    print_row("Log", "Run", "Cost", "Speed against DuckDB", "Memory against DuckDB", header=True)
    for title, (make, keys) in MAIN.items():
        compare(title, make(), keys, rounds)
    for title, (name, make, keys) in OTHER_SHAPES.items():
        compare(title, logs.cached(name, make), keys, min(rounds, 3), only=["DuckDB + scipy", "CLI"])
    print()
    start_up(3 * rounds)
