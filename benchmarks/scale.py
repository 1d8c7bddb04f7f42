"""How time and memory grow with the log. A billion steps take about 12 GB of disk, plus scratch."""

import argparse
import shutil

import polars as pl

import logs
from timing import RLPE, compile_sources, print_row, run

BLOCK = 20_000_000


def write(folder, steps, interleaved):
    """Copies of one block, under new episode ids. Interleaved, every episode has rows in many files."""
    block, copies = logs.walks(BLOCK).with_columns(pl.col("reward").round(2)), steps // BLOCK
    episodes = block["episode"].max() + 1
    folder.mkdir()
    for part, rows in enumerate(
        block.sort("step").iter_slices(BLOCK // copies) if interleaved else [block] * copies
    ):
        numbers = range(copies) if interleaved else [part]
        rows = pl.concat(rows.with_columns(pl.col("episode") + number * episodes) for number in numbers)
        rows.write_parquet(folder / f"part-{part}.parquet", compression="lz4")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[20, 200], help="multiples of 20")
    sizes = parser.parse_args().millions
    compile_sources()
    logs.FOLDER.mkdir(exist_ok=True)
    commands = {
        "contiguous": {"evaluate": [], "check": [], "report": ["--out", logs.FOLDER / "scale.html"]},
        "interleaved": {"evaluate": []},
    }
    print_row("Episodes", "Command", "Steps", "Cost", "Time against the first", "Memory", header=True)
    for layout, own in commands.items():
        first = {}
        for millions in sizes:
            folder = logs.FOLDER / f"scale-{layout}"
            try:
                write(folder, millions * 10**6, layout == "interleaved")
                for command, arguments in own.items():
                    cost = run([*RLPE, command, folder, *arguments])
                    base = first.setdefault(command, cost)
                    growth = cost.seconds / base.seconds, cost.megabytes / base.megabytes
                    print_row(
                        layout, command, f"{millions:,}M", cost, *(f"{factor:.1f}×" for factor in growth)
                    )
            finally:
                shutil.rmtree(folder)
