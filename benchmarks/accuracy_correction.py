"""What the correction does, on logs that are Markov and on logs that are not.

    python benchmarks/accuracy_correction.py {hidden,real,markov} [--logs FOLDER] [--repeats N] [--seed N]

Prints Markdown tables. It is seeded, so the figures do not depend on the machine or its load.
"""

import argparse
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

import rlpe_offline as rlpe
from accuracy import BUCKET, BUCKETS, percent, show, with_total
from accuracy_worlds import END, WORLDS, count_steps, simulate, world_of

CUT_RATE = 0.5  # an episode of the mean length is cut about this many times


@dataclass(frozen=True)
class Trial:
    """One log, and the true values of its states."""

    model: str
    setting: str
    steps: pl.DataFrame
    options: dict
    exact: np.ndarray
    start: float
    terminal: np.ndarray | bool = False


def mean_returns(steps, size, gamma=1.0, horizon=None):
    """Monte Carlo on the finished episodes: each state's mean return, its error, and the start's mean."""
    steps = steps.filter(pl.col("ends").last().over("episode"))
    at, episode = np.arange(steps.height), steps["episode"].to_numpy()
    stop = np.minimum(np.searchsorted(episode, episode, side="right"), at + (horizon or steps.height))
    sums = np.append(lfilter([1], [1, -gamma], steps["reward"].to_numpy()[::-1])[::-1], 0)
    steps = steps.with_columns(earned=sums[at] - gamma ** (stop - at) * sums[stop])
    visits = steps.group_by("state", "episode").agg(pl.sum("earned"), n=pl.len())
    mean = pl.sum("earned") / pl.sum("n")
    variance = ((pl.col("earned") - mean * pl.col("n")) ** 2).sum() * pl.len() / (pl.len() - 1.0)
    table = visits.group_by("state").agg(mean=mean, error=variance.sqrt() / pl.sum("n"))
    found = np.full((2, size), np.nan)
    found[:, table["state"]] = table.select("mean", "error").to_numpy().T
    return *found, steps.filter(pl.col("episode").is_first_distinct())["earned"].mean()


def observe(trial):
    """One row for each logged state, and one for the start value."""
    size, actions = len(trial.exact), trial.steps["action"].max() + 1
    result = rlpe.evaluate(count_steps(trial.steps, size, actions, trial.terminal), **trial.options)
    estimate, corrected, empirical = result.estimate, result.corrected, result.model.empirical
    mean, error, start = mean_returns(trial.steps, size, **trial.options)
    seen = np.flatnonzero((empirical.n > 0) & ~empirical.terminal & np.isfinite(estimate.raw_values))
    columns = {
        "n": (empirical.n, 0),
        "exact": (trial.exact, trial.start),
        "value": (corrected.values, corrected.start_value),
        "before": (estimate.values, estimate.start_value),
        "raw": (estimate.raw_values, np.nan),
        "mean": (np.where(np.isnan(mean), estimate.raw_values[:-1], mean), start),
        "mean_low": (mean - 1.96 * error, np.nan),
        "mean_high": (mean + 1.96 * error, np.nan),
    }
    for name, side in (("value", corrected), ("before", result.uncertainty)):
        ends = zip(side.intervals, side.start_interval or (np.nan, np.nan), strict=True)
        columns |= dict(zip((f"{name}_low", f"{name}_high"), ends, strict=True))
    rows = pl.DataFrame({name: np.append(states[seen], start) for name, (states, start) in columns.items()})
    return rows.with_columns(
        model=pl.lit(trial.model), setting=pl.lit(trial.setting), applied=corrected.applied
    )


# Logs that are not Markov


def shop(kinds, pages=6):
    """Visitors of hidden kinds, who start on different pages, stay for different times and buy unequally."""
    rng, outcomes, start = np.random.default_rng(4), [], []
    for kind, (leave, buy) in enumerate(kinds):
        start += list(rng.dirichlet(np.ones(pages)) / len(kinds))
        for page in range(pages):
            state, sale = kind * pages + page, buy * (page + 1) / pages
            onward = rng.dirichlet(np.ones(pages)) * (1 - leave - sale)
            outcomes += [(state, 0, END, sale, 1), (state, 0, END, leave, 0)]
            outcomes += [(state, 0, kind * pages + after, chance, 0) for after, chance in enumerate(onward)]
    return world_of(outcomes, start, logging=np.ones((len(start), 1))), np.arange(len(start)) % pages


def merged(name, label):
    world = WORLDS[name]()
    return world, label(np.arange(len(world.start)))


HIDDEN = {
    "FrozenLake 8×8, cells merged 2×2": lambda: merged("FrozenLake 8×8", lambda s: s // 16 * 4 + s % 8 // 2),
    "Random walk, cells merged by 3": lambda: merged("Random walk", lambda s: s // 3),
    "Garnet, states merged by 3": lambda: merged("Garnet", lambda s: s // 3),
    "Taxi, without the destination": lambda: merged("Taxi", lambda s: s // 4),
    "Shop, two hidden kinds": lambda: shop([(0.3, 0.01), (0.05, 0.15)]),
    "Shop, three hidden kinds": lambda: shop([(0.4, 0.02), (0.1, 0.01), (0.1, 0.3)], pages=20),
}


def simulated(models, sizes, repeats, rng):
    """Logs that show each state only by its label. A label is worth the mean over its visits."""
    for name, make in models.items():
        world, label = make()
        chain = world.chain(world.logging)
        stay = 1 - CUT_RATE / np.linalg.solve(np.eye(len(label)) - chain.T, world.start).sum()
        for setting, options, cut in (
            ("γ = 1", {}, False),
            ("γ = 0.95", {"gamma": 0.95}, False),
            ("γ = 1, cut", {}, True),
            ("horizon 10", {"horizon": 10}, False),
        ):
            values = world.values(world.logging, **{"gamma": 1} | options)
            visits = np.linalg.solve(np.eye(len(label)) - (stay if cut else 1) * chain.T, world.start)
            exact = np.bincount(label, visits * values) / np.bincount(label, visits).clip(1e-300)
            for episodes, _ in itertools.product(sizes, range(repeats)):
                limits = rng.geometric(1 - stay, episodes) if cut else None
                steps = simulate(world, episodes, rng).steps(episodes, limits)
                steps = steps.with_columns(
                    pl.lit(label).gather(pl.col(role)).alias(role) for role in ("state", "next_state")
                )
                yield Trial(name, f"{setting}/{episodes}", steps, options, exact, world.start @ values)


LOANS = [f"A_{outcome}|COMPLETE" for outcome in ("ACTIVATED", "DECLINED", "CANCELLED")]
REAL = {
    "bpic2012": (
        "bpic2012/bpic2012.xes.gz",
        {"state": ["concept:name", "lifecycle:transition"], "terminal": LOANS, "reward_for": {LOANS[0]: 1}},
    ),
    "cav": (
        "cav/cav.csv",
        {"episode": "PTNUM", "order": "years", "state": "state", "terminal": "4", "elapsed_reward": "raw"},
    ),
    "channels": ("channels/Data.csv", {}),
    "mvad": ("mvad/mvad.csv", {"wide": "Jul.93:Jun.99", "reward_for": {"employment": 1}}),
    "roadtraffic": (
        "roadtraffic/roadtraffic100traces.csv",
        {"reward": "paymentAmount", "reward_on": "enter"},
    ),
}


def resampled(folder, sizes, repeats, rng):
    """Episodes of real logs, drawn with replacement. The whole log's mean returns are then the truth."""
    for name, (path, options) in REAL.items():
        # bpic2012 gives its closed cases. In the others, an episode ends where its rows do.
        counts = rlpe.load(folder / path, finished=name != "bpic2012", **options).counts
        whole = counts.sample.steps.filter(pl.col("ends").last().over("episode"))
        size, terminal = counts.states.height, counts.states["terminal"].to_numpy()
        firsts = np.flatnonzero(whole["first"])
        lengths, copies = np.diff(firsts, append=whole.height), whole["n"].to_numpy()[firsts]

        def drawn(which, whole=whole, firsts=firsts, lengths=lengths):
            episode = np.repeat(np.arange(len(which)), lengths[which])
            at = firsts[which][episode] + np.arange(len(episode)) - np.searchsorted(episode, episode)
            return whole.select("state", "action", "next_state", "ends", "reward")[at].with_columns(
                episode=episode
            )

        exact, _, start = mean_returns(drawn(np.repeat(np.arange(len(firsts)), copies)), size)
        for episodes, _ in itertools.product(sizes, range(repeats)):
            steps = drawn(rng.choice(len(firsts), episodes, p=copies / copies.sum()))
            yield Trial(f"{name}, {episodes:,} episodes", "", steps, {}, exact, start, terminal)


# Tables


def held(name):
    return pl.col("exact").is_between(pl.col(f"{name}_low") - 1e-9, pl.col(f"{name}_high") + 1e-9)


def summary(rows):
    """Each figure is taken in each setting, and then averaged: ratios geometrically, and shares plainly."""
    is_state = pl.col("n") > 0

    def error(name):
        return (pl.col("n") * (pl.col(name) - pl.col("exact")) ** 2).filter(is_state).sum().sqrt()

    def width(name):
        return (pl.col("n") * (pl.col(f"{name}_high") - pl.col(f"{name}_low"))).filter(is_state).sum()

    shares = {
        "Corrected": pl.col("applied").filter(~is_state),
        "Held": held("value").filter(is_state),
        "Held, model": held("before").filter(is_state),
        "Held, MC": held("mean").filter(is_state & pl.col("mean_low").is_finite()),
        "Start held": held("value").filter(~is_state),
        "Start held, model": held("before").filter(~is_state),
    }
    errors = {"Error": "value", "Error, MC": "mean", "Error, counts": "raw"}
    ratios = {title: error(name) / error("before") for title, name in errors.items()}
    ratios["Width"] = width("value") / width("before")
    settings = rows.group_by("model", "setting", maintain_order=True).agg(
        **{title: share.mean() for title, share in shares.items()}, **ratios
    )
    return with_total(
        settings,
        ["model"],
        **{title: percent(pl.mean(title)) for title in shares},
        **{title: pl.col(title).log().mean().exp() for title in ratios},
        **{"Worst error": pl.max("Error")},
    )


def by_steps(rows):
    """Coverage by the state's n."""
    return rows.select(
        **{bucket: percent(held("value").filter(bucket == BUCKET).mean()) for bucket in BUCKETS}
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=("hidden", "real", "markov"))
    parser.add_argument("--logs", type=Path, help="for `real`: the folder that holds the logs")
    parser.add_argument("--repeats", type=int, default=10, help="logs for each setting")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    drawing = asked.repeats, np.random.default_rng(asked.seed)
    if asked.section == "real":
        trials = resampled(asked.logs or parser.error("`real` needs --logs"), (100, 1000, 5000), *drawing)
    elif asked.section == "hidden":
        trials = simulated(HIDDEN, (100, 1000, 3000), *drawing)
    else:
        models = {name: lambda name=name: merged(name, lambda state: state) for name in WORLDS}
        trials = simulated(models, (30, 300, 1000), *drawing)
    rows = pl.concat(map(observe, trials))
    show("By log", summary(rows))
    if asked.section != "real":
        by_setting = rows.with_columns(
            model=pl.col("setting").str.split("/").list.first(), setting=pl.col("model") + pl.col("setting")
        )
        show("By setting", summary(by_setting))
    show("Coverage by n", by_steps(rows))


if __name__ == "__main__":
    main()
