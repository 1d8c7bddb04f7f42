"""Whether what is said of other policies, and of segments, holds.

    python benchmarks/accuracy_policies.py [--repeats FACTOR] [--seed N] [--only NAME]

Prints Markdown tables. It is seeded, so the figures do not depend on the machine or its load.
"""

import itertools
from dataclasses import replace

from accuracy import policy_table, show, study_parser  # first, since it limits the threads

# isort: split

import numpy as np
import polars as pl

import rlpe_offline as rlpe
from accuracy_worlds import END, WORLDS, simulate, world_of
from rlpe_offline.analysis.check.off_policy import off_policy_check
from rlpe_offline.model.episodes import StepArrays

LOW, HIGH, EXACT = pl.col("low"), pl.col("high"), pl.col("exact")
HELD = (LOW - 1e-9 <= EXACT) & (EXACT <= HIGH + 1e-9)


def share(condition):
    return (100 * condition.mean()).round().cast(pl.Int32)


def frame_of(world, episodes, rng):
    """A simulated log as rows."""
    log = simulate(world, episodes, rng)
    columns = {"state": world.state[log.outcome], "action": world.action[log.outcome], "reward": log.reward}
    return pl.DataFrame({"episode": log.episode, **columns}).sort("episode", maintain_order=True)


def confounded(episodes, rng):
    """Keen visitors buy more, and the logger mostly gives them the offer, which loses 0.05 of a sale."""
    keen = rng.random(episodes) < 0.5
    offers = np.where(keen, 0.85, 0.15)
    offered = rng.random(episodes) < offers
    return pl.DataFrame(
        {
            "state": "page",
            "action": np.where(offered, "offer", "plain"),
            "chance": np.where(offered, offers, 1 - offers),
            "reward": 1.0 * (rng.random(episodes) < 0.2 + 0.4 * keen - 0.05 * offered),
        }
    )


def propensities(repeats, rng):
    """The offer against the plain page, and against the logged policy, which is worth 0.375."""
    rows = []
    for episodes, _ in itertools.product((300, 3000, 30_000), range(round(200 * repeats))):
        log = confounded(episodes, rng)
        for column in (None, "chance") if episodes == 30_000 else ("chance",):
            policies = [{"page": "plain"}, "logged", {"page": "offer"}]
            found = rlpe.compare(log, policy=policies, propensity=column, one_step=True).differences
            setting = {"episodes": episodes, "propensities": "used" if column else "left out"}
            for against, exact, row in (("plain", -0.05, 1), ("logged", -0.025, 2)):
                rows.append(setting | found.row(row, named=True) | {"against": against, "exact": exact})
    return (
        pl.DataFrame(rows)
        .group_by("propensities", "episodes", "against", maintain_order=True)
        .agg(EXACT.first(), mean=pl.col("difference").mean(), held=share(HELD), width=(HIGH - LOW).mean())
    )


def funnel(pages, rate):
    """Each page leads to the next with the same chance, so that `rate` of the episodes end in a sale."""
    on = rate ** (1 / pages)
    outcomes = [(page, 0, END, 1 - on, 0) for page in range(pages)]
    outcomes += [(page, 0, page + 1, on, 0) for page in range(pages - 1)] + [(pages - 1, 0, END, on, 1)]
    return world_of(outcomes, np.eye(pages)[0], logging=np.ones((pages, 1)))


def segments(repeats, rng):
    """How often two equal segments, of 2,000 and 40 episodes, are called clearly different."""
    table = []
    for pages, rate in ((1, 0.03), (3, 0.01), (3, 0.03), (3, 0.1), (3, 0.3)):
        logs = (frame_of(funnel(pages, rate), 2040, rng) for _ in range(round(200 * repeats)))
        found = [rlpe.compare(log, by="episode < 40", finished=True) for log in logs]
        starts, states = (
            pl.concat(getattr(each, name) for each in found).select(share(pl.col("clear"))).item()
            for name in ("differences", "state_differences")
        )
        table.append({"pages": pages, "sales": rate, "start values": starts, "states": states})
    return pl.DataFrame(table)


def unlogged(repeats, rng):
    """Taxi at γ = 0.99, from 300 episodes, as the policy strays further from the logged one."""
    taxi, rows = WORLDS["Taxi"](), []
    for logging, straying in ((0, 0.02), (0, 0.05), (0, 0.3), (0, 1), (0.3, 0), (0.3, 0.3), (0.3, 1), (1, 0)):
        world, policy = replace(taxi, logging=taxi.greedy(logging)), taxi.greedy(straying)
        exact = world.start @ world.values(policy, 0.99)
        for _ in range(round(10 * repeats)):
            counts = simulate(world, 20 if logging == 1 else 300, rng).counts(20 if logging == 1 else 300)
            result = rlpe.evaluate(counts, policy=policy_table(policy), gamma=0.99)
            found = (exact, result.start_value, result.start_low, result.start_high)
            rows.append((f"{logging:.0%}", f"{straying:.0%}", *found))
    width = HIGH - LOW
    return (
        pl.DataFrame(
            rows, ["random in the log", "in the policy", "exact", "value", "low", "high"], orient="row"
        )
        .group_by("random in the log", "in the policy", maintain_order=True)
        .agg(
            pl.col("exact", "value").mean(),
            held=share(HELD),
            unbounded=share(width.is_infinite()),
            width=width.filter(width.is_finite()).median(),
        )
    )


def balancing(rash):
    """Each step pays 1. A careful one ends the episode one time in 85, and a rash one always does."""
    outcomes = [(0, 0, 0, 84 / 85, 1), (0, 0, END, 1 / 85, 1), (0, 1, END, 1, 1)]
    return world_of(outcomes, [1], logging=np.array([[1 - rash, rash]]), other=np.array([[1.0, 0.0]]))


def reweighted_episodes(repeats, rng):
    """How often `check` gives an interval for another policy, and how often one that it gives holds."""
    worlds = {f"Balancing, {rash:.1%} rash": (balancing(rash), size) for rash, size in BALANCING}
    worlds |= {name: (WORLDS[name](), 2000) for name in ("FrozenLake 4×4", "Garnet", "Bandit")}
    tables = []
    for (name, (world, episodes)), _ in itertools.product(worlds.items(), range(round(40 * repeats))):
        log = frame_of(world, episodes, rng)
        result = rlpe.evaluate(log, policy=policy_table(world.other), finished=True)
        sample = StepArrays(result.model.counts.sample, result.model.empirical)
        exact = world.start @ world.values(world.other, 1)
        tables.append(
            off_policy_check(sample, result).table[1:].with_columns(model=pl.lit(name), exact=exact)
        )
    enough = pl.col("effective_episodes") >= 30
    return (
        pl.concat(tables)
        .group_by("model", "method", maintain_order=True)
        .agg(**{"30 effective episodes": share(enough)}, given=share(LOW.is_not_null()), held=share(HELD))
    )


BALANCING = ((0.003, 500), (0.03, 3000), (0.08, 10_000))  # the share of rash steps, and the episodes
STUDIES = {
    "Propensities": (propensities, 3),
    "Equal segments": (segments, 2),
    "Unlogged actions": (unlogged, 1),
    "Reweighted episodes": (reweighted_episodes, 2),
}


def main():
    asked = study_parser(__doc__, only="the tables with this in their title").parse_args()
    for title, (study, digits) in STUDIES.items():
        if asked.only.lower() in title.lower():
            show(title, study(asked.repeats, np.random.default_rng(asked.seed)), digits)


if __name__ == "__main__":
    main()
