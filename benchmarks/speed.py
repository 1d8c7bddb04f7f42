"""The main job beside DuckDB + scipy, on logs of random shapes: whole processes, checked to agree."""

import argparse
import secrets
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import polars as pl

import logs
from timing import RLPE, compile_sources, print_row, race

PEER = [sys.executable, Path(__file__).with_name("peer.py")]
SAME_WORK = ["--smoothing", "none", "--no-intervals", "--csv"]


def race_on(shape, rounds):
    """The costs of the peer, of the same work, and of the full default run."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log = folder / f"log.{shape.format}"
        shape.write(log)
        commands = {
            "peer": [*PEER, log, "timestamp" if shape.order == "time" else "step", folder / "peer.npz"],
            "same": [*RLPE, "evaluate", log, *SAME_WORK],
            "full": [*RLPE, "evaluate", log, "--out", folder / "result"],
        }
        costs = race(commands, rounds, outputs={"same": folder / "values.csv"})
        check_agreement(pl.DataFrame(dict(np.load(folder / "peer.npz"))), folder / "values.csv")
    return costs.values()


def check_agreement(peer, values):
    ours = pl.read_csv(values, schema_overrides={"state": pl.String, "value": pl.Float64})
    both = peer.join(ours, on="state", suffix="_ours")
    assert both.height == peer.height == ours.height
    np.testing.assert_array_equal(both["n_ours"], both["n"])
    np.testing.assert_allclose(both["value_ours"], both["value"], atol=1e-4)


def main(seed, count, rounds):
    print(f"Seed {seed}\n")
    about = ("Steps", "States", "Episode length", "Order", "Format")
    print_row(*about, "DuckDB + scipy", "Same work", "Speed", "Full run", "Speed", header=True)
    speeds = []
    for shape in logs.draw_shapes(seed, count):
        peer, same, full = race_on(shape, rounds)
        speeds.append((peer.seconds / same.seconds, peer.seconds / full.seconds))
        print_row(shape, peer, same, f"{speeds[-1][0]:.2f}×", full, f"{speeds[-1][1]:.2f}×")
    for name, own in zip(("Same work", "Full run"), zip(*speeds, strict=True), strict=True):
        spread = f"from {min(own):.2f} to {max(own):.2f}"
        print(f"\n{name}: {geometric_mean(own):.2f}× in the geometric mean, {spread}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="a new one by default")
    parser.add_argument("--count", type=int, default=12, help="how many logs")
    parser.add_argument("--rounds", type=int, default=3)
    compile_sources()
    main(**vars(parser.parse_args()))
