"""How close the values come to the exact ones, and whether the intervals hold them.

    python benchmarks/accuracy.py [--repeats FACTOR] [--seed N] [--only NAME]

Prints Markdown tables. It is seeded, so the figures do not depend on the machine or its load.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["POLARS_MAX_THREADS"] = "1"

import argparse
import itertools
from collections import defaultdict

import numpy as np
import polars as pl

from accuracy_worlds import WORLDS, simulate
from rlpe_offline import fit
from rlpe_offline.model.coverage import traffic

SIZES = (30, 300, 3000)  # episodes
SETTINGS = {"γ = 1": {"gamma": 1}, "γ = 0.95": {"gamma": 0.95}}
HORIZON = {"gamma": 1, "horizon": 10}
BUCKETS = ("1", "2–4", "5–29", "30+")
FEWEST = 100  # intervals, for a coverage figure to mean something


def policy_table(policy):
    if np.ptp(policy) == 0:
        return "uniform"
    state, action = np.nonzero(policy)
    return pl.DataFrame({"state": state, "action": action, "probability": policy[state, action]})


def observe(result, exact, start):
    """One row for each logged state, and one for the start value."""
    estimate, corrected = result.estimate, result.corrected
    n = estimate.empirical.n
    seen = np.flatnonzero(n)
    low, high = corrected.intervals
    start_low, start_high = corrected.start_interval or (np.nan, np.nan)
    bounded = np.where(np.isfinite(estimate.values[seen]), 1, np.nan)  # an endless state has no interval
    return {
        "lacking": np.full(len(seen) + 1, traffic(estimate) @ estimate.policy.missing),
        "state": np.append(seen, -1),
        "n": np.append(n[seen], 0),
        "exact": np.append(exact[seen], start @ exact),
        "value": np.append(corrected.values[seen], result.start_value),
        "raw": np.append(estimate.raw_values[seen], np.nan),
        "low": np.append(low[seen] * bounded, start_low),
        "high": np.append(high[seen] * bounded, start_high),
    }


def study(name, repeats, seed):
    """Every estimate made on one model."""
    world, rng = WORLDS[name](), np.random.default_rng(seed)
    policies = {"logged": (None, world.logging), "other": (policy_table(world.other), world.other)}
    settings = SETTINGS | {"horizon": HORIZON}
    exact = {
        (policy, setting): world.values(policies[policy][1], **settings[setting])
        for policy, setting in itertools.product(policies, settings)
    }
    seen = defaultdict(list)
    for repeat in range(max(2, round(repeats * (80 if len(world.start) < 100 else 20)))):
        log = simulate(world, max(SIZES), rng)
        limit = int(np.median(np.bincount(log.episode)))
        for episodes, cut in itertools.product(SIZES, (False, True)):
            model = fit(log.counts(episodes, limit, repeat % 2) if cut else log.counts(episodes))
            for (policy, setting), values in exact.items():
                if setting in SETTINGS or (episodes == 300 and not cut):
                    result = model.solve(policy=policies[policy][0], **settings[setting])
                    seen[policy, setting, cut, episodes].append(observe(result, values, world.start))
    return pl.concat(
        pl.DataFrame({key: np.concatenate([rows[key] for rows in runs]) for key in runs[0]}).with_columns(
            model=pl.lit(name), policy=pl.lit(policy), setting=pl.lit(setting), cut=cut, episodes=episodes
        )
        for (policy, setting, cut, episodes), runs in seen.items()
    )


CELL = ("model", "policy", "setting", "cut", "episodes")
ERROR, RAW_ERROR = pl.col("value") - pl.col("exact"), pl.col("raw") - pl.col("exact")
HELD = (pl.col("low") - 1e-9 <= pl.col("exact")) & (pl.col("exact") <= pl.col("high") + 1e-9)
BUCKET = pl.when(pl.col("n") == 0).then(pl.lit("Start"))
for least, bucket in zip((30, 5, 2, 1), reversed(BUCKETS), strict=True):
    BUCKET = BUCKET.when(pl.col("n") >= least).then(pl.lit(bucket))


def error_table(rows):
    """Visit-weighted root mean square error, against no smoothing, wherever that gives a finite value."""
    squares = [(pl.col("n") * error**2).sum() for error in (ERROR, RAW_ERROR)]
    cells = rows.filter(pl.col("raw").is_finite()).group_by(CELL, maintain_order=True)
    cells = cells.agg(ratio=(squares[0] / squares[1]).sqrt())
    ratio, mean = pl.col("ratio"), lambda ratio: ratio.log().mean().exp()
    columns = {f"{size:,} episodes": mean(ratio.filter(pl.col("episodes") == size)) for size in SIZES}
    columns |= {"Mean": mean(ratio), "Worst": ratio.max()}
    return with_total(cells, ["model"], **columns)


def coverage_table(rows):
    """Coverage over all the settings and, in brackets, in the worst setting that has enough intervals."""
    keys = ["model", "policy"]
    settings = rows.group_by(*keys, "setting", "cut", bucket=BUCKET).agg(held=HELD.sum(), of=pl.len())
    held, of = pl.col("held"), pl.col("of")

    def cell(bucket):
        here = pl.col("bucket") == bucket
        mean, worst = (
            held.filter(here).sum() / of.filter(here).sum(),
            (held / of).filter(here & (of >= FEWEST)),
        )
        text = pl.concat_str(
            percent(mean), pl.format("({})", percent(worst.min())), separator=" ", ignore_nulls=True
        )
        return pl.when(of.filter(here).sum() >= FEWEST).then(text)

    table = with_total(settings, keys, **{bucket: cell(bucket) for bucket in (*BUCKETS, "Start")})
    ideal = 2 * 1.96 * (ERROR**2).mean().sqrt().over(*CELL, "state")
    width = pl.col("high") - pl.col("low")
    widths = with_total(
        rows.with_columns(relative=pl.when(width.is_finite()).then(width / ideal)),
        keys,
        Width=pl.col("relative").median(),
        Unbounded=percent(width.is_infinite().mean()),
        Lacking=percent(pl.col("lacking").mean()),
    )
    return (
        widths.select(keys)
        .join(table, on=keys, nulls_equal=True, maintain_order="left")
        .hstack(widths.drop(keys))
    )


def percent(share):
    return (100 * share).floor().cast(pl.Int32, strict=False).cast(pl.String)


def with_total(frame, keys, **columns):
    total = frame.select(**columns).with_columns(model=pl.lit("**All**"))
    return pl.concat([frame.group_by(keys, maintain_order=True).agg(**columns), total], how="diagonal")


def sepsis_table(rows):
    starts = rows.filter(pl.col("state") == -1, model="ICU-Sepsis", setting="γ = 1", cut=False)
    return (
        starts.group_by("policy", "episodes")
        .agg(
            Exact=pl.col("exact").first().round(6).cast(pl.String),
            Held=pl.format("{} of {}", HELD.sum(), pl.len()),
            **{
                "RMS error": (ERROR**2).mean().sqrt(),
                "Median width": (pl.col("high") - pl.col("low")).median(),
            },
        )
        .sort("policy", "episodes")
    )


def unlogged_outcome_table(repeats, seed):
    """So few episodes that some logs never reach the goal, with and without --value-range."""
    table = []
    for name, episodes in (("FrozenLake 4×4", 5), ("FrozenLake 8×8", 5), ("Clickstream", 10)):
        world, rng = WORLDS[name](), np.random.default_rng(seed)
        exact, runs = world.values(world.logging, 1), defaultdict(list)
        for _ in range(max(2, round(repeats * 100))):
            model = fit(simulate(world, episodes, rng).counts(episodes))
            for title, known in (("Default", None), ("With `--value-range 0:1`", world.value_range)):
                runs[title].append(pl.DataFrame(observe(model.solve(value_range=known), exact, world.start)))
        held = {title: pl.concat(rows).select(percent(HELD.mean())).item() for title, rows in runs.items()}
        table.append({"model": name, "episodes": episodes, **held})
    return pl.DataFrame(table)


def show(title, table, digits=2):
    def text(cell):
        return "" if cell is None else f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell)

    header = [name[0].upper() + name[1:] for name in table.columns]
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *table.rows()):
        print(f"| {' | '.join(map(text, row))} |")


def study_parser(description, only="the models with this in their name"):
    """The options that size, seed and narrow a study."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--repeats", type=float, default=1, help="scales the number of logs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help=only)
    return parser


def main():
    asked = study_parser(__doc__).parse_args()
    names = [name for name in WORLDS if asked.only.lower() in name.lower()]
    rows = pl.concat(study(name, asked.repeats, asked.seed) for name in names)
    usual = rows.filter(pl.col("setting") != "horizon")
    show("Error against no smoothing", error_table(usual))
    show("Coverage of 95% intervals, by n", coverage_table(usual))
    show("Coverage under --horizon 10", coverage_table(rows.filter(setting="horizon")).tail(1).drop("policy"))
    show("ICU-Sepsis start values", sepsis_table(usual), digits=3)
    show("Coverage when an outcome may never be logged", unlogged_outcome_table(asked.repeats, asked.seed))


if __name__ == "__main__":
    main()
