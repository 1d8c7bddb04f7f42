"""What `improve` truly gains, and whether what it says of that holds.

    python benchmarks/improve.py [--repeats FACTOR] [--seed N] [--only NAME]

Prints Markdown tables. It is seeded, so the figures do not depend on the machine or its load.
"""

from dataclasses import replace

from accuracy import policy_table, show, study_parser  # first, since it limits the threads

# isort: split

import numpy as np
import polars as pl

import rlpe_offline as rlpe
from accuracy_worlds import END, WORLDS, from_gymnasium, simulate
from rlpe_offline.analysis.hindsight import find_hindsight

LEAST = 10  # steps, for an action to take part in the one step
ROUNDING = 1e-9


def rainy_taxi():
    return from_gymnasium("Taxi-v4", {"is_rainy": True}).exploring(0.25, 0)


def alike(world):
    """The same world, in which every action does what the logged mix of actions did."""
    mix = pl.DataFrame({name: getattr(world, name) for name in ("state", "after", "reward")})
    mix = mix.with_columns(chance=world.chance * world.logging[world.state, world.action])
    mix = mix.group_by("state", "after", "reward", maintain_order=True).sum().filter(pl.col("chance") > 0)
    actions = pl.DataFrame({"action": np.arange(world.logging.shape[1])})
    outcomes = mix.join(actions, how="cross").sort("state", maintain_order=True)
    return replace(world, **{column.name: column.to_numpy() for column in outcomes})


def paid(world):
    """Costs become pay, so that a false loop looks like a gain."""
    return replace(world, reward=-world.reward)


# The world, its discount, and how many logs to draw of each number of episodes.
SETTINGS = {
    "ICU-Sepsis": (WORLDS["ICU-Sepsis"], 1, {3000: 12, 30_000: 8}),
    "Rainy Taxi": (rainy_taxi, 0.99, {300: 12, 3000: 12}),
    "FrozenLake 4×4": (WORLDS["FrozenLake 4×4"], 0.99, {100: 25, 1000: 25}),
    "Garnet": (WORLDS["Garnet"], 1, {100: 25, 1000: 25}),
    "Bandit": (WORLDS["Bandit"], 1, {1000: 25, 10_000: 25}),
    "ICU-Sepsis, alike": (lambda: alike(WORLDS["ICU-Sepsis"]()), 1, {3000: 12}),
    "Rainy Taxi, alike": (lambda: alike(rainy_taxi()), 0.99, {1000: 12}),
    "Paid Taxi, alike": (lambda: paid(alike(rainy_taxi())), 0.99, {1000: 12}),
    "FrozenLake 4×4, alike": (lambda: alike(WORLDS["FrozenLake 4×4"]()), 0.99, {300: 30}),
    "Garnet, alike": (lambda: alike(WORLDS["Garnet"]()), 1, {300: 30}),
    "Bandit, alike": (lambda: alike(WORLDS["Bandit"]()), 1, {10_000: 40}),
}


def as_array(table, column, world):
    """A column of a table of pairs, as states × actions."""
    array = np.zeros(world.logging.shape)
    array[table["state"], table["action"]] = table[column]
    return array


def or_as_logged(policy, world):
    return np.where(policy.any(axis=1, keepdims=True), policy, world.logging)


def one_step(result, world, least):
    """Among the actions with `least` steps, the one with the highest q takes the chance of all the others."""
    n, q, logged = (as_array(result.coverage, name, world) for name in ("n", "q", "probability"))
    free = n >= least
    best = np.eye(n.shape[1])[np.where(free, q, -np.inf).argmax(axis=1)]
    policy = logged * ~free + best * (logged * free).sum(axis=1, keepdims=True)
    return policy * (free.sum(axis=1, keepdims=True) > 1)


def best_policy(world, gamma):
    """The truly best policy among the actions that the logger takes, which owes nothing to any log."""
    policy = world.logging
    for _ in range(10):
        ahead = np.where(world.after == END, 0, world.values(policy, min(gamma, 0.9999))[world.after])
        q = np.zeros(policy.shape)
        np.add.at(q, (world.state, world.action), world.chance * (world.reward + gamma * ahead))
        policy = np.eye(q.shape[1])[np.where(world.logging > 0, q.round(9), -np.inf).argmax(axis=1)]
    return policy


def study(name, repeats, rng):
    make, gamma, sizes = SETTINGS[name]
    world = make()
    base, best = world.start @ world.values(world.logging, gamma), best_policy(world, gamma)

    def true_gain(policy):
        return world.start @ world.values(or_as_logged(policy, world), gamma) - base

    def noticed(result, policy):
        return policy.any() and bool(find_hindsight(result.model.solve(policy=policy_table(policy))))

    for episodes, logs in sizes.items():
        for _ in range(max(1, round(logs * repeats))):
            result = rlpe.evaluate(simulate(world, episodes, rng).counts(episodes), gamma=gamma)
            found, greedy = rlpe.improve(result), one_step(result, world, 1)
            yield {
                **{"model": name, "episodes": episodes, **found.figures},
                "true": true_gain(as_array(found.policy, "probability", world)) * bool(found.changes.height),
                "one step": true_gain(one_step(result, world, LEAST)),
                "greedy": true_gain(greedy),
                "greedy noticed": noticed(result, greedy),
                "own noticed": noticed(result, as_array(found.policy, "probability", world)),
                "best noticed": noticed(result, best),
            }


def main():
    asked = study_parser(__doc__).parse_args()
    names = [name for name in SETTINGS if asked.only.lower() in name.lower()]
    logs = pl.DataFrame(
        row for name in names for row in study(name, asked.repeats, np.random.default_rng(asked.seed))
    )
    true = pl.col("true")
    counts = {
        "clear": pl.col("clear"),
        "worse": true < -ROUNDING,
        "one step worse": pl.col("one step") < -ROUNDING,
        "under gain_low": true < pl.col("gain_low") - ROUNDING,
        "over gain_high": true > pl.col("gain_high") + ROUNDING,
    }
    settings = logs.group_by("model", "episodes", maintain_order=True)
    size = pl.len().alias("logs")
    gains = pl.col("gain", "gain_low", "gain_high", "true", "one step", "greedy")
    show("Mean gains", settings.agg(gains.mean()), digits=3)
    show("Numbers of logs", settings.agg(size, **{name: of.sum() for name, of in counts.items()}))
    show("Policies taken for hindsight", settings.agg(size, pl.col("^.* noticed$").sum()))


if __name__ == "__main__":
    main()
