"""Every command, layout and kind of option, through the CLI and Python, on a small and a large log."""

import argparse
import sys
import tempfile
import time
from datetime import datetime

import numpy as np
import polars as pl

import logs
import rlpe_offline as rlpe
from timing import RLPE, compile_sources, print_row, race, run

SMALL, LARGE = 2_000, 5_000_000
EXPORTED = "2026-01-01"


def paths(steps):
    return logs.as_text(logs.walks(steps, 200, 6)).group_by("episode", maintain_order=True).agg(path="state")


def with_next(steps):
    return logs.walks(steps, 1000).with_columns(
        next_state=pl.when(~pl.col("terminated")).then(pl.col("state").shift(-1))
    )


def with_known_moves(steps, states=1000):
    """The first episode goes from 0 to 1 and from 0 to 2, so that a what-if can name a move."""
    rows = logs.walks(steps, states)
    return rows.with_columns(rows["state"].scatter(range(4), [0, 1, 0, 2]))


def with_dates(steps, states):
    """Episodes begin over ten years, wait a week on average in each state, and are cut at `EXPORTED`."""
    rows, random = with_known_moves(steps * 11 // 10, states), np.random.default_rng(0)
    wait = random.exponential(4 + rows["state"].to_numpy() % 7)
    rows = rows.with_columns(step=np.cumsum(wait) - wait)
    days = pl.col("episode") * 7919 % 3650 + pl.col("step") - pl.col("step").first().over("episode")
    timestamp = pl.lit(datetime(2016, 1, 3)) + pl.duration(seconds=(86400 * days).cast(pl.Int64))
    rows = rows.with_columns(step=timestamp).rename({"step": "timestamp"})
    return rows.filter(pl.col("timestamp") <= datetime.fromisoformat(EXPORTED)).head(steps)


SHAPES = {
    "steps.parquet": lambda steps: logs.walks(steps, 1000).with_columns(w=1 + pl.col("episode") % 3),
    "funnel.parquet": with_known_moves,
    "clicks.csv": logs.clicks,
    "next.parquet": with_next,
    "flags.parquet": lambda steps: logs.walks(steps, 1000).drop("episode", "step"),
    "loose.parquet": lambda steps: (
        with_next(steps).drop("episode", "step").sample(fraction=1, shuffle=True, seed=0)
    ),
    "paths.csv": lambda steps: paths(steps).select(pl.col("path").list.join(" > ")),
    "wide.csv": lambda steps: paths(steps).select(
        pl.col("path").list.get(i, null_on_oob=True).alias(f"m{i}") for i in range(12)
    ),
    "commas.csv": lambda steps: logs.walks(steps, 1000).with_columns(
        pl.col("reward").round(3).cast(str).str.replace(".", ",", literal=True)
    ),
}
WORK = [  # title, function, shape, keywords
    ("evaluate", "evaluate", "steps.parquet", {}),
    ("coverage", "coverage", "steps.parquet", {}),
    ("inspect", "inspect", "steps.parquet", {}),
    ("check", "check", "steps.parquet", {}),
    ("check --policy", "check", "steps.parquet", {"policy": "uniform"}),
    ("compare --policy", "compare", "steps.parquet", {"policy": "uniform"}),
    ("compare --by", "compare", "steps.parquet", {"by": "w"}),
    ("compare --what-if", "compare", "funnel.parquet", {"what_if": "0>1=+10%"}),
    ("explain", "explain", "steps.parquet", {}),
    ("credit", "credit", "steps.parquet", {}),
    ("credit --by", "credit", "steps.parquet", {"by": "episode % 5000"}),
    ("credit --rows", "credit", "steps.parquet", {"by": "w", "rows": "{folder}/rows.parquet"}),
    ("forecast", "forecast", "steps.parquet", {}),
    ("forecast --every", "forecast", "clicks.csv", {"every": "1m"}),
    ("report", "report", "steps.parquet", {"out": "{folder}/report.html"}),
    ("ingest", "ingest", "steps.parquet", {"to": "{folder}/store"}),
    ("--policy", "evaluate", "steps.parquet", {"policy": "uniform"}),
    ("--horizon", "evaluate", "steps.parquet", {"horizon": 100}),
    ("--weight", "evaluate", "steps.parquet", {"weight": "w"}),
    ("--survey-weight", "evaluate", "steps.parquet", {"survey_weight": "w"}),
    ("--terminal", "evaluate", "steps.parquet", {"terminal": "7", "reward_for": "7=1"}),
    ("--history", "evaluate", "steps.parquet", {"history": 2}),
    ("--bins", "evaluate", "steps.parquet", {"state": "reward", "reward": "w", "bins": 20}),
    ("Composite state", "evaluate", "steps.parquet", {"state": ["state", "w"]}),
    ("--on-error skip", "evaluate", "steps.parquet", {"on_error": "skip"}),
    ("--one-step", "evaluate", "steps.parquet", {"one_step": True}),
    ("Next states", "evaluate", "next.parquet", {}),
    ("Flags, no ids", "evaluate", "flags.parquet", {}),
    ("Loose steps", "evaluate", "loose.parquet", {}),
    ("Interleaved CSV", "evaluate", "clicks.csv", {}),
    ("--where, on CSV", "evaluate", "clicks.csv", {"where": "reward > 0"}),
    (
        "--session-gap, --elapsed-reward",
        "evaluate",
        "clicks.csv",
        {"session_gap": "1m", "elapsed_reward": "minutes"},
    ),
    ("Decimal commas", "evaluate", "commas.csv", {}),
    ("--path", "evaluate", "paths.csv", {"path": "path", "step_reward": 1}),
    ("--wide", "evaluate", "wide.csv", {"wide": "m0:m11", "step_reward": 1, "step_limit": 12}),
]


def both_ways(command, log, keywords):
    """The cost through the CLI and through Python, each a whole process."""
    costs = []
    for through_cli in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            given = {
                name: value.format(folder=folder) if isinstance(value, str) else value
                for name, value in keywords.items()
            }
            function = "write_report" if command == "report" else command
            call = f"import rlpe_offline as r; getattr(r.{function}({str(log)!r}, **{given!r}), 'values', 0)"
            costs.append(
                run([*RLPE, command, log, *flags(given)] if through_cli else [sys.executable, "-c", call])
            )
    return costs


def flags(keywords):
    for name, values in keywords.items():
        for value in values if isinstance(values, list) else [values]:
            yield f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")


def many_files(folder):
    folder.mkdir()
    for number, rows in enumerate(logs.walks(1_000_000, 200).iter_slices(100)):
        rows.write_csv(folder / f"day-{number}.csv")


def readings(folder):
    """10M steps of 20 numbers that drift, in episodes that are cut after 50."""
    folder.mkdir()
    random, row = np.random.default_rng(0), np.arange(500_000)
    for part in range(20):
        numbers = random.standard_normal((10_000, 50, 20), dtype=np.float32)
        for step in range(1, 50):
            numbers[:, step] = 0.95 * numbers[:, step - 1] + 0.3 * numbers[:, step]
        numbers = numbers.reshape(-1, 20)
        columns = {"episode": 10_000 * part + row // 50, "observation": numbers, "truncated": row % 50 == 49}
        reward = np.tanh(numbers[:, 0]) + np.cos(numbers[:, 1])
        pl.DataFrame(columns | {"reward": reward}).write_parquet(folder / f"{part}.parquet")


def extremes():
    with tempfile.TemporaryDirectory() as folder:
        run([*RLPE, "evaluate", logs.contiguous_parquet(), "--out", folder])
        yield "solve, 10,000 states", both_ways("solve", folder, {"gamma": 0.9})
    million = logs.cached("million-text.parquet", lambda _: logs.as_text(logs.walks(5_000_000, 1_000_000)))
    yield "A million text states, 5M steps", both_ways("evaluate", million, {})
    yield (
        "One episode of 20M steps",
        both_ways(
            "evaluate",
            logs.contiguous_parquet(),
            {"episode": "1", "order": "", "terminated": "", "gamma": 0.99},
        ),
    )
    yield "10M steps of 20 numbers", both_ways("evaluate", logs.cached("readings", readings), {"gamma": 0.99})
    yield "10,000 CSV files of 100 rows", both_ways("evaluate", logs.cached("many-files", many_files), {})


def chances(steps, states):
    """The moves of a log as a table of known chances."""
    after = pl.when(~pl.col("terminated")).then(pl.col("state").shift(-1))
    moves = with_known_moves(steps, states).group_by("state", "action", "terminated", next_state=after)
    table = moves.agg(pl.mean("reward"), chance=pl.len())
    return table.with_columns(pl.col("chance") / pl.sum("chance").over("state", "action"))


def questions():
    """The cost of each further question beside that of `evaluate`, on long logs and on many states.

    Every wait differs, which is the dearest case for the options that go by time. `explain` includes its
    levers and spread. Known chances are read from a table of the same graph, and not from the log.
    """
    waiting = {"finished": "terminated", "terminated": "", "as_of": EXPORTED}
    asked = [
        ("evaluate", "evaluate", {}),
        ("--discount", "evaluate", {"discount": "3%/year"}),
        ("--horizon 5y", "evaluate", {"horizon": "5y"}),
        ("--reward-rate", "evaluate", {"reward_rate": "1=1", "time_unit": "days"}),
        ("--finished, --as-of", "evaluate", waiting),
        ("forecast", "forecast", {}),
        ("forecast --every", "forecast", {"every": "1mo"}),
        ("credit", "credit", {}),
        ("credit --by", "credit", {"by": "episode % 5000"}),
        ("compare --what-if", "compare", {"what_if": "0>1=+10%"}),
        ("explain", "explain", {}),
        ("--probability", "evaluate", {"probability": "chance", "start": 0}),
    ]
    for steps, states in ((20_000_000, 2_000), (20_000_000, 10_000), (5_000_000, 500_000)):
        commands = {}
        for title, command, keywords in asked:
            name, make = ("chances", chances) if "probability" in keywords else ("dated", with_dates)
            log = logs.cached(f"{name}-{steps}-{states}.parquet", lambda _, f=make, n=(steps, states): f(*n))
            commands[title] = [*RLPE, command, log, *flags(keywords)]
        costs = race(commands, rounds=3)
        for title, cost in costs.items():
            times = cost.seconds / costs["evaluate"].seconds
            yield f"{steps // 10**6}M steps, {states:,} states", title, cost, f"{times:.2f}×"


def small_calls():
    frames = [logs.walks(200, 10, 8, seed) for seed in range(100)]
    start = time.perf_counter()
    for frame in frames:
        _ = rlpe.evaluate(frame).values
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="titles to run, or questions or extremes; all by default")
    only = parser.parse_args().only
    compile_sources()
    print_row("Work", f"{SMALL:,} steps: CLI", "Python", f"{LARGE:,} steps: CLI", "Python", header=True)
    for title, command, shape, keywords in WORK:
        if not only or title in only:
            files = (
                logs.cached(f"{n}-{shape}", lambda _, n=n, shape=shape: SHAPES[shape](n))
                for n in (SMALL, LARGE)
            )
            small, large = (both_ways(command, log, keywords) for log in files)
            print_row(
                title, *(f"{cost.seconds:.2f} s" for cost in small), large[0], f"{large[1].seconds:.2f} s"
            )
    if not only or "questions" in only:
        print()
        print_row("Log", "Command", "Cost", "Time against evaluate", header=True)
        for row in questions():
            print_row(*row)
    if not only or "extremes" in only:
        print()
        print_row("Extreme", "CLI", "Python", header=True)
        for title, costs in extremes():
            print_row(title, *costs)
        print_row("100 calls on frames of 200 rows", "", f"{small_calls():.2f} s")
