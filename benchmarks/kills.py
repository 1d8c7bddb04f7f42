"""Kills writers of a store at random moments, then runs many writers and readers at once.

Each file has a state of its own, and a known number of steps. So the counts say which files a store holds,
and whether a step was lost or doubled.
"""

import argparse
import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl

import rlpe_offline as rlpe

# Writers start with the library already imported, so that a kill hits the ingest and not Python's start-up.
START = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
PRELOADED = ["rlpe_offline.api.stores", "rlpe_offline.store.log"]


def context():
    chosen = multiprocessing.get_context(START)
    if START == "forkserver":
        chosen.set_forkserver_preload(PRELOADED)
    return chosen


def write_log(path, label, steps):
    row = pl.int_range(steps)
    episode = pl.format("{}-{}", pl.lit(label), row // 10)
    pl.select(episode=episode, step=row % 10, state=pl.lit(label), reward=1).write_csv(path)


def held(store):
    """The steps from each state."""
    counts = rlpe.load(store, finished=True).counts
    totals = counts.steps.group_by("state").agg(pl.col("n").sum())
    return dict(zip(counts.states["state"].gather(totals["state"]), totals["n"], strict=True))


def left_over(store):
    listed = rlpe.store_sources(store)["parts"].sum()
    ours = {"_rlpe_manifest.json", ".rlpe-lock", ".rlpe-cache"}
    return sum(path.name not in ours for path in store.iterdir()) - listed


def writer(files, store, ready):
    ready.set()
    rlpe.ingest(files, to=store, replace=True)


def write_until(files, store, seconds):
    """How long the writer ran, and whether it was killed."""
    ready = context().Event()
    process = context().Process(target=writer, args=(files, store, ready))
    process.start()
    ready.wait()
    start = time.perf_counter()
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode != 1, "a writer failed"
    return time.perf_counter() - start, process.exitcode != 0


def kill_writers(folder, kills, steps=20_000, seed=0):
    """Each ingest adds one file, replaces a second and extends a third."""
    chance, figures, store = random.Random(seed), Counter(), folder / "store"
    write_log(folder / "first.csv", "first", 10 * steps)
    rlpe.ingest(folder / "first.csv", to=store)
    before, durations, number = held(store), [], 0
    while figures["kills"] < kills:
        number += 1
        logs = {
            f"day-{number}.csv": (f"day {number}", steps),
            "export.csv": (f"export {number}", steps),
            "growing.csv": ("growing", steps + 10 * number),
        }
        for name, log in logs.items():
            write_log(folder / name, *log)
        after = {label: n for label, n in before.items() if not label.startswith("export")}
        after |= dict(logs.values())
        is_timed = number % 20 == 1  # now and then one runs to its end, which shows how long one takes
        limit = None if is_timed else chance.uniform(0, 1.1 * statistics.mean(durations[-2:]))
        seconds, killed = write_until([folder / name for name in logs], store, limit)
        durations += [seconds] * is_timed
        found = held(store)
        figures["wrong"] += found != after and not (killed and found == before)
        if killed:
            figures.update(kills=1, whole=found == after, none=found == before, untidy=left_over(store) > 0)
        else:
            figures["left"] += left_over(store)
        days = [name for name in rlpe.store_sources(store)["source"] if Path(name).name.startswith("day")]
        before = found
        for name in days[:-3]:  # so that the store stays small
            rlpe.remove_source(store, name)
            before = held(store)
    rlpe.ingest(folder / "first.csv", to=store)
    figures["left"] += left_over(store)
    figures["wrong"] += held(store) != before
    return figures


def keep_writing(folder, number, rounds, steps):
    """Each round adds two files at once, replaces a third, and offers one that all the writers offer."""
    for turn in range(rounds):
        logs = {f"{number}-{turn}-{half}.csv": f"{number} {turn} {half}" for half in "ab"}
        logs[f"{number}-export.csv"] = f"{number} {turn} export"
        for name, label in logs.items():
            write_log(folder / name, label, steps)
        rlpe.ingest([folder / name for name in (*logs, "common.csv")], to=folder / "store", replace=True)


def after_rounds(done, steps):
    """What a store holds once each writer has done so many rounds."""
    labels = [f"{n} {turn} {half}" for n, rounds in done.items() for turn in range(rounds) for half in "ab"]
    labels += [f"{number} {rounds - 1} export" for number, rounds in done.items()]
    return dict.fromkeys(["first", *labels, *["common"] * bool(done)], steps)


def keep_reading(folder, steps):
    figures = Counter()
    while not (figures and (folder / "stop").exists()):
        try:
            found = held(folder / "store")
        except rlpe.RlpeError as error:
            print(error, file=sys.stderr)
            figures["failed reads"] += 1
            continue
        done = Counter(label.split()[0] for label in found if label.endswith(" a"))
        figures.update(reads=1, wrong=found != after_rounds(done, steps))
    return figures


def crowd(folder, writers=8, readers=2, rounds=10, steps=5_000):
    for label in ("first", "common"):
        write_log(folder / f"{label}.csv", label, steps)
    rlpe.ingest(folder / "first.csv", to=folder / "store")
    with ProcessPoolExecutor(writers + readers, context()) as pool:
        reading = [pool.submit(keep_reading, folder, steps) for _ in range(readers)]
        try:
            for writing in [pool.submit(keep_writing, folder, n, rounds, steps) for n in range(writers)]:
                writing.result()
        finally:
            (folder / "stop").touch()
        figures = sum((one.result() for one in reading), Counter())
    found, expected = held(folder / "store"), after_rounds(dict.fromkeys(range(writers), rounds), steps)
    figures.update(ingests=writers * rounds, steps=sum(found.values()), left=left_over(folder / "store"))
    figures["lost"] = (Counter(expected) - Counter(found)).total()
    figures["doubled"] = (Counter(found) - Counter(expected)).total()
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        killed, crowded = kill_writers(Path(one), parser.parse_args().kills), crowd(Path(other))
    sizes = {
        "Writers killed during an ingest": killed["kills"],
        "… after which the store held all of it": killed["whole"],
        "… after which the store held none of it": killed["none"],
        "… which left files to tidy": killed["untidy"],
        "Ingests by 8 concurrent writers": crowded["ingests"],
        "Reads by 2 readers meanwhile": crowded["reads"],
        "Steps in the store at the end": crowded["steps"],
    }
    faults = {
        "Stores with part of an ingest": killed["wrong"],
        "Reads that saw part of an ingest": crowded["wrong"],
        "Reads that failed": crowded["failed reads"],
        "Steps lost": crowded["lost"],
        "Steps doubled": crowded["doubled"],
        "Files left after the next write": killed["left"] + crowded["left"],
    }
    print("| | Count |\n|---|---|")
    for label, figure in (sizes | faults).items():
        print(f"| {label} | {figure:,} |")
    return any(faults.values())


if __name__ == "__main__":
    sys.exit(main())
