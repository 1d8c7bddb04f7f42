"""How often check and compare are right, on logs simulated from models whose values are known.

python benchmarks/checks.py [markov] [drift] [verdict] [cuts] [compare] [--runs N]
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

import rlpe_offline as rlpe
from accuracy_worlds import END, WORLDS, simulate
from rlpe_offline.analysis.check import drift, markov, monte_carlo, off_policy
from rlpe_offline.analysis.check.episodes import divide_log
from rlpe_offline.analysis.check.outcome import CannotCheck
from rlpe_offline.model.episodes import Returns, StepArrays
from rlpe_offline.model.gaps import Evidence

EPISODES = 300
LEVEL = 0.05  # at which the two p-values are measured
SMALL = {name: WORLDS[name]() for name in ("FrozenLake 4×4", "Random walk", "Garnet")}
CUT_AFTER = {"FrozenLake 4×4": 25, "Random walk": 80, "Garnet": 10}  # about half of the episodes last longer


def table(title, header, rows):
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def share(flags):
    return f"{np.mean(flags):.1%}"


def sampled(world, rng, episodes=EPISODES, limit=None):
    """A row for each step. `limit` cuts each episode after so many steps, or after its own entry."""
    log = simulate(world, episodes, rng)
    state, action = world.state[log.outcome], world.action[log.outcome]
    frame = pl.DataFrame(
        {
            "episode": log.episode,
            "step": log.time,
            "state": state,
            "action": action,
            "reward": log.reward,
            "terminated": world.after[log.outcome] == END,
        }
    )
    limits = np.broadcast_to(np.inf if limit is None else limit, episodes)
    return frame.filter(log.time < limits[log.episode]).sort("episode", "step")


def as_table(policy):
    state, action = np.nonzero(policy)
    return pl.DataFrame({"state": state, "action": action, "probability": policy[state, action]})


def opened(frame, **options):
    counts = rlpe.load(frame).counts
    result = rlpe.fit(counts, **options).solve()
    return StepArrays(counts.sample, result.model.empirical), result


def alarm(test, *arguments):
    try:
        return test(*arguments).figure <= LEVEL
    except CannotCheck:
        return False


def markov_rates(runs):
    def rate(world, runs, merge=1, **sampling):
        rng = np.random.default_rng(1)
        logs = (sampled(world, rng, **sampling).with_columns(pl.col("state") // merge) for _ in range(runs))
        return [alarm(markov.markov_test, opened(log, smoothing="none")[0]) for log in logs]

    def rows():
        cells = []
        for name, world in SMALL.items():
            null = [rate(world, runs, **how) for how in ({"episodes": 30}, {}, {"limit": CUT_AFTER[name]})]
            cells.append([*null, rate(world, runs // 4, merge=2)])
            yield name, *map(share, cells[-1])
        yield "All three", *(share(column) for column in zip(*cells, strict=True))

    header = ("Model", "False alarms, 30 episodes", "300", "300, cut", "Merged states caught, 300")
    table(
        f"Markov test at the {LEVEL:.0%} level: {runs} logs a cell, {runs // 4} in the last",
        header,
        rows(),
    )


def verdicts(runs):
    """The whole of check, on logs that fit their model and on logs whose states are merged."""
    runs, rng = runs // 2, np.random.default_rng(6)
    lake, walk, garnet = (partial(sampled, world, rng, 100) for world in SMALL.values())

    def endless():  # Garnet ends at the same rate everywhere, so its episodes in a row are one Markov chain
        return garnet().with_columns(episode=0, step=pl.int_range(pl.len()), terminated=False)

    def merged():
        return walk().with_columns(pl.col("state") // 3)

    def doubted(make, runs, **options):
        return [rlpe.check(make(), **options).verdict == "doubtful" for _ in range(runs)]

    sound = {
        "FrozenLake 4×4": doubted(lake, runs),
        "Garnet": doubted(garnet, runs),
        "Garnet, cut, γ = 0.8": doubted(partial(garnet, limit=10), runs, gamma=0.8),
        "Garnet, one long episode, γ = 0.8": doubted(endless, runs, gamma=0.8),
        "Garnet, `--smoothing none`": doubted(garnet, runs, smoothing="none"),
        "Garnet, `--policy uniform`": doubted(garnet, runs, policy="uniform"),
    }
    rows = sound | {
        "**All sound logs**": np.concatenate(list(sound.values())),
        "Merged random walk, γ = 0.95": doubted(merged, runs // 5, gamma=0.95),
        "The same, `--smoothing none`": doubted(merged, runs // 5, gamma=0.95, smoothing="none"),
    }
    title = f"The verdict on 100 episodes: {runs} logs a row, {runs // 5} in the last two"
    table(title, ("Log", "Doubtful"), ((name, share(flags)) for name, flags in rows.items()))


def drift_rates(runs):
    def rate(world, later, runs, merge=1):
        rng, alarms = np.random.default_rng(2), []
        for _ in range(runs):
            first, second = (sampled(each, rng, EPISODES // 2) for each in (world, later))
            log = pl.concat([first, second.with_columns(pl.col("episode") + EPISODES)])
            sample, result = opened(log.with_columns(pl.col("state") // merge), intervals=False)
            alarms.append(alarm(drift.drift_test, sample, divide_log(sample), result, 0.0))
        return share(alarms)

    def rows():
        for name, world in SMALL.items():
            steered = replace(world, logging=(world.logging + world.other) / 2)
            yield (
                name,
                rate(world, world, runs),
                rate(world, world, runs, merge=2),
                rate(world, steered, runs // 4),
                rate(world, replace(world, reward=2 * world.reward), runs // 4),
            )

    header = (
        "Model",
        "False alarms",
        "With merged states",
        "Changed policy caught",
        "Doubled rewards caught",
    )
    table(
        f"Drift test on {EPISODES} episodes: {runs} logs a cell, {runs // 4} in the last two", header, rows()
    )


def cut_logs(runs):
    def scored(found, truth):
        value, error = np.array(found, dtype=float).T
        known = ~np.isnan(value)
        bias = f"{value[known].mean() - truth:+.3f} ± {value[known].std() / np.sqrt(known.sum()):.3f}"
        given = ~np.isnan(error)
        return (
            bias,
            share(np.abs(value - truth)[given] <= 1.96 * error[given]) if given.any() else "",
        )

    def rows():
        for name, world in SMALL.items():
            rng, start, found = np.random.default_rng(3), int(world.start.argmax()), {}
            near = 0.7 * world.logging + 0.3 * world.other
            for _ in range(runs):
                log = sampled(world, rng, limit=rng.integers(1, 2 * CUT_AFTER[name], EPISODES))
                sample, result = opened(log)
                averages = monte_carlo.monte_carlo_check(
                    Evidence(Returns(sample, result.estimate)), result
                ).table
                estimates = {
                    "Monte Carlo": averages.filter(state=start).select("monte_carlo", "standard_error").row(0)
                }
                visited = log.filter((pl.col("state") == start).cum_max().over("episode"))
                returns = visited.group_by("episode").agg(pl.sum("reward"), pl.last("terminated"))
                for method, kept in (
                    ("cuts read as endings", returns),
                    ("finished episodes only", returns.filter("terminated")),
                ):
                    estimates[f"(naive: {method})"] = kept["reward"].mean(), np.nan
                other = off_policy.off_policy_check(sample, result.model.solve(policy=as_table(near))).table
                estimates |= {
                    row[0]: row[1:]
                    for row in other.select("method", "start_value", "standard_error").rows()[1:]
                }
                for method, estimate in estimates.items():
                    found.setdefault(method, []).append(estimate)
            for method, estimates in found.items():
                reweighted = method in other["method"]
                truth = (
                    world.start @ world.values(near, 1)
                    if reweighted
                    else world.values(world.logging, 1)[start]
                )
                yield name, method, f"{truth:.3f}", *scored(estimates, truth)

    header = ("Model", "Estimate", "Truth", "Bias", "Within 1.96 standard errors")
    table(
        f"Estimates from {EPISODES} episodes, each cut at a random step: {runs} logs a model", header, rows()
    )


def comparisons(runs):
    def scored(comparisons, truth, start):
        starts = pl.concat(each.differences for each in comparisons)
        states = pl.concat(each.state_differences for each in comparisons)
        return (
            share(starts.select(pl.lit(start @ truth).is_between("low", "high")).to_series().to_numpy()),
            f"{(starts['high'] - starts['low']).median() / (2 * 1.96 * starts['difference'].std()):.2f}",
            share(
                states.select(pl.lit(truth[states["state"].to_numpy()]).is_between("low", "high"))
                .drop_nulls()
                .to_numpy()
            ),
        )

    def rows():
        for name, world in SMALL.items():
            rng, logs = np.random.default_rng(4), range(runs)
            truth = world.values(world.other, 1) - world.values(world.logging, 1)
            policies = [rlpe.compare(sampled(world, rng), policy=as_table(world.other)) for _ in logs]
            yield name, "two policies", *scored(policies, truth, world.start)
            segments = []
            for _ in logs:
                usual = sampled(world, rng).with_columns(arm=pl.lit("usual"))
                other = sampled(replace(world, logging=world.other), rng, EPISODES // 3)
                log = pl.concat(
                    [usual, other.with_columns(pl.col("episode") + EPISODES, arm=pl.lit("other"))]
                )
                segments.append(rlpe.compare(log, by="arm"))
            yield name, "two segments", *scored(segments, truth, world.start)

    header = ("Model", "Compared", "Start value covered", "Width / ideal", "States covered")
    table(f"95% intervals on differences, from {EPISODES} episodes: {runs} logs a row", header, rows())


if __name__ == "__main__":
    parts = {
        "markov": markov_rates,
        "drift": drift_rates,
        "verdict": verdicts,
        "cuts": cut_logs,
        "compare": comparisons,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--runs", type=int, default=100, help="logs for each figure")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.runs)
