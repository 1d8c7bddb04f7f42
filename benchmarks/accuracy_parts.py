"""What composite states gain by borrowing from the states that share their parts.

    python benchmarks/accuracy_parts.py [--repeats FACTOR] [--seed N] [--only NAME] [--loans FILE]

Prints Markdown tables. It is seeded, so the figures do not depend on the machine or its load.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["POLARS_MAX_THREADS"] = "1"

import itertools
from dataclasses import replace

import gymnasium
import numpy as np
import polars as pl

import rlpe_offline
from accuracy import HELD, percent, policy_table, show, study_parser, with_total
from accuracy_worlds import END, WORLDS, simulate, world_of

CARDS = np.array([1] * 9 + [4]) / 13  # the chances of 1 to 10


def blackjack():
    """The rules of Gymnasium's Blackjack-v1, written out as a table. The player mostly sticks from 17."""

    def draws(total, ace):
        for card, chance in enumerate(CARDS, 1):
            hard = total - 10 * ace + card
            soft = (ace or card == 1) and hard <= 11
            yield hard + 10 * soft, int(soft), chance

    def dealer(total, ace):
        """The chances of each final total, where 0 is a bust."""
        if total >= 17:
            return np.eye(22)[total if total <= 21 else 0]
        return sum(chance * dealer(after, soft) for after, soft, chance in draws(total, ace))

    finals = {card: dealer(card + 10 * (card == 1), card == 1) for card in range(1, 11)}
    hands = [(total, ace) for total in range(4, 22) for ace in range(1 + (total >= 12))]
    states = [(total, card, ace) for total, ace in hands for card in finals]
    outcomes, start = [], np.zeros(len(states))
    for code, (total, card, ace) in enumerate(states):
        outcomes += [(code, 0, END, p, np.sign(total - final)) for final, p in enumerate(finals[card]) if p]
        outcomes += [
            (code, 1, END, chance, -1)
            if after > 21
            else (code, 1, states.index((after, card, soft)), chance, 0)
            for after, soft, chance in draws(total, ace)
        ]
    for (first, ace, one), card in itertools.product(draws(0, 0), finals):
        for total, soft, two in draws(first, ace):
            start[states.index((total, card, soft))] += one * two * CARDS[card - 1]
    parts = pl.DataFrame(states, ["total", "dealer", "ace"], orient="row")
    hits = np.eye(2)[(parts["total"] < 17).to_numpy().astype(int)]
    world = world_of(outcomes, start, logging=0.7 * hits + 0.15)
    return replace(world, other=world.greedy(0.2)), parts


def taxi():
    decode = gymnasium.make("Taxi-v4").unwrapped.decode
    parts = [tuple(decode(code)) for code in range(500)]
    return WORLDS["Taxi"](), pl.DataFrame(parts, ["row", "column", "passenger", "destination"], orient="row")


def frozen_lake():
    return WORLDS["FrozenLake 8×8"](), grid(row=range(8), column=range(8))


def football():
    """A drive by down, yards to go and yards to goal. A run gains steadily, and a pass much or nothing."""
    parts = grid(down=range(1, 5), to_go=range(2, 22, 2), to_goal=range(2, 100, 2))
    parts = parts.filter(pl.col("to_go") <= pl.col("to_goal"))
    codes = {state: code for code, state in enumerate(parts.rows())}
    plays = (
        {-2: 0.1, 0: 0.14, 2: 0.25, 4: 0.24, 6: 0.14, 10: 0.09, 20: 0.03},
        {-6: 0.07, 0: 0.38, 4: 0.1, 8: 0.17, 12: 0.13, 20: 0.09, 36: 0.03},
    )
    outcomes = []
    for ((down, to_go, to_goal), code), (play, gains) in itertools.product(codes.items(), enumerate(plays)):
        outcomes.append((code, play, END, 1 - sum(gains.values()), 0))  # a turnover
        for gain, chance in gains.items():
            left = min(to_goal - gain, 98)
            after = (
                (1, min(10, left), left) if gain >= to_go else (down + 1, min(to_go - gain, 20, left), left)
            )
            points = 7 if left <= 0 else 3 * (after not in codes and left <= 30)
            outcomes.append((code, play, codes.get(after, END), chance, points))
    start = parts.select(
        (pl.col("down") == 1) & (pl.col("to_go") == 10) & pl.col("to_goal").is_between(60, 90)
    )
    return two_actions(outcomes, start.to_series().to_numpy()), parts


def shop():
    """Visits by page, device and country. They set the odds of a sale, and each state has a quirk too."""
    rng, shape = np.random.default_rng(4), (20, 3, 8)
    sizes = zip(shape, (0.8, 0.5, 0.5), strict=True)
    odds = np.exp(sum(np.ix_(*(rng.normal(0, sd, size) for size, sd in sizes))) + rng.normal(-3, 0.25, shape))
    popularity = [1 / np.arange(1, size + 1) for size in shape]
    links = rng.dirichlet(popularity[0], shape[0])
    outcomes = []
    for (code, (page, *visitor)), banner in itertools.product(enumerate(np.ndindex(shape)), range(2)):
        sale = 0.7 / (1 + 1 / (odds.flat[code] * (1 + banner / 2)))
        outcomes += [(code, banner, END, sale, 1), (code, banner, END, 0.25, 0)]
        outcomes += [
            (code, banner, np.ravel_multi_index((target, *visitor), shape), (0.75 - sale) * chance, 0)
            for target, chance in enumerate(links[page])
        ]
    names = ([f"{name}{n}" for n in range(size)] for name, size in zip("pdc", shape, strict=True))
    parts = grid(**dict(zip(("page", "device", "country"), names, strict=True)))
    return two_actions(outcomes, np.einsum("i,j,k", *popularity).ravel()), parts


def pitch():
    """A possession on a 16×12 pitch. A short or a long pass may be lost, and near the goal players shoot."""
    parts, outcomes = grid(x=range(16), y=range(12)), []
    passes = ({(0, 1), (0, -1), (1, 0), (1, 1), (1, -1), (-1, 0)}, {(3, 0), (3, 2), (3, -2), (2, 3), (2, -3)})
    for (code, (x, y)), (action, ways) in itertools.product(enumerate(parts.rows()), enumerate(passes)):
        distance = np.hypot(16 - x, y - 5.5)
        shot, goal = 0.8 * np.exp(-distance / 3), 0.6 * np.exp(-distance / 4)
        kept = (1 - shot) * (0.92 - 0.15 * action - 0.01 * x)
        outcomes += [(code, action, END, shot * goal, 1), (code, action, END, 1 - kept - shot * goal, 0)]
        targets = (np.ravel_multi_index((x + dx, y + dy), (16, 12), mode="clip") for dx, dy in sorted(ways))
        outcomes += [(code, action, target, kept / len(ways), 0) for target in targets]
    return two_actions(outcomes, np.exp(-parts["x"].to_numpy() / 8)), parts


def grid(**levels):
    return pl.DataFrame(list(itertools.product(*levels.values())), list(levels), orient="row")


def two_actions(outcomes, start):
    policies = {
        "logging": np.tile([0.5, 0.5], (len(start), 1)),
        "other": np.tile([0.25, 0.75], (len(start), 1)),
    }
    return world_of(outcomes, start / start.sum(), **policies)


# Each model, with the episodes of its thin log. The other log is ten times as long.
MODELS = {
    "Blackjack": (blackjack, 1000),
    "Taxi": (taxi, 100),
    "FrozenLake 8×8": (frozen_lake, 100),
    "Football": (football, 300),
    "Shop": (shop, 500),
    "Pitch": (pitch, 500),
}


ROLES = {"episode": "episode", "order": "time", "action": "action", "reward": "reward", "terminated": "done"}


def as_frame(log, episodes, parts):
    """The first episodes as a user would hold them. `code` is the state as one number, without its parts."""
    world, state = log.world, log.world.state[log.outcome]
    rows = pl.DataFrame({"episode": log.episode, "time": log.time, "code": state, "reward": log.reward})
    rows = rows.with_columns(
        action=world.action[log.outcome], done=world.after[log.outcome] == END, survey=1 + log.episode % 3 * 2
    )
    return rows.hstack(parts[state]).filter(pl.col("episode") < episodes).sort("episode", "time")


def observe(frame, state, policy=None, **options):
    """One row for each logged state, when the columns `state` are the state. The frame has `exact` values."""
    if policy is not None:
        policy = policy_table(policy).rename({"state": "code"})
        policy = policy.join(frame.select({"code", *state}).unique(), on="code")
        policy = policy.select(pl.concat_str(state, separator="|").alias("state"), "action", "probability")
    result = rlpe_offline.evaluate(frame, state=state, policy=policy, gamma=1, **ROLES, **options)
    values = result.values.rename({"state": state[0]}) if len(state) == 1 else result.values
    bins = (
        pl.lit(np.searchsorted(cuts, frame[name], "right")).alias(name)
        for name, cuts in options.get("edges", {}).items()
    )
    returns = frame.with_columns(*bins, G=pl.col("reward").cum_sum(reverse=True).over("episode"))
    rows = values.join(returns.group_by(state).agg(pl.first("exact"), monte_carlo=pl.mean("G")), on=state)
    rows = rows.select("n", "value", "value_model", "value_raw", "monte_carlo", "low", "high", "exact")
    return rows.with_columns(borrowed=result.summary["prior"] == "parts").cast(pl.Float64)


def settings(world, parts):
    """For each setting: the exact values, the options, and the state as one number for the hub."""
    logged, code = world.values(world.logging, 1), pl.col("code")
    yield "Default", logged, {}, code
    yield "Another policy", world.values(world.other, 1), {"policy": world.other}, code
    yield "Horizon of 5", world.values(world.logging, 1, 5), {"horizon": 5}, code
    yield "Survey weights", logged, {"survey_weight": "survey"}, code
    yield (
        "History of 2",
        logged,
        {"history": 2},
        code + parts.height * (code.shift().over("episode") + 1).fill_null(0),
    )
    longest = max(parts, key=pl.Series.n_unique)
    if longest.dtype.is_numeric():  # its values go two to a bin, whose exact value is the mean over visits
        cuts = np.unique(longest)[2::2]
        merged = parts.with_columns(pl.Series(longest.name, np.searchsorted(cuts, longest, "right")))
        group, visits = merged.to_struct().rank("dense").to_numpy() - 1, expected_visits(world) + 1e-12
        exact = (np.bincount(group, visits * logged) / np.bincount(group, visits))[group]
        yield "Bins", exact, {"edges": {longest.name: cuts.tolist()}}, pl.lit(pl.Series(group)).gather(code)


def expected_visits(world):
    on, size = world.after != END, len(world.start)
    arrivals = np.zeros((size, size))
    np.add.at(
        arrivals,
        (world.after[on], world.state[on]),
        (world.logging[world.state, world.action] * world.chance)[on],
    )
    return np.linalg.solve(np.eye(size) - arrivals, world.start)


def study(name, repeats, seed):
    """Every estimate made on one model."""
    (make, thin), rng, rows = MODELS[name], np.random.default_rng(seed), []
    world, parts = make()
    default, *others = settings(world, parts)
    for repeat in range(max(1, round(12 * repeats))):
        log, chosen = simulate(world, 10 * thin, rng), [default] if repeat % 3 else [default, *others]
        for episodes, (setting, exact, options, code) in itertools.product((thin, 10 * thin), chosen):
            frame = as_frame(log, episodes, parts).with_columns(exact=pl.lit(pl.Series(exact)).gather("code"))
            rows.append(compare(name, episodes, setting, frame, parts, rng, code, **options))
    return pl.concat(rows)


def compare(name, episodes, setting, frame, parts, rng, code, **options):
    """Estimate one log by its parts, by the hub alone and, by default, by parts dealt at random."""
    plain = {option: given for option, given in options.items() if option not in ("history", "edges")}
    runs = {
        "parts": observe(frame, parts.columns, **options),
        "hub": observe(frame.with_columns(code=code), ["code"], **plain),
    }
    if setting == "Default":
        dealt = parts[rng.permutation(parts.height)][frame["code"]]
        runs["dealt"] = observe(frame.with_columns(dealt), parts.columns)
    keys = {"model": pl.lit(name), "episodes": episodes, "setting": pl.lit(setting)}
    return pl.concat(run.with_columns(**keys, method=pl.lit(method)) for method, run in runs.items())


def study_loans(path, repeats, seed):
    """BPI Challenge 2012 by activity and amount. Its closed cases are drawn with replacement, so the mean
    returns of them all are the exact values."""
    state, rng = ["concept:name", "lifecycle:transition", "case:AMOUNT_REQ"], np.random.default_rng(seed)
    counts = rlpe_offline.load(path, state=state, finished=True, step_reward=1).counts
    name, stage, amount = (counts.states[part].gather(counts.sample.steps["state"]) for part in counts.parts)
    log = counts.sample.steps.select(
        case="episode",
        time=pl.int_range(pl.len()),
        activity=name + " " + stage,
        amount=pl.Series(np.searchsorted([5000, 7500, 10_000, 15_000, 25_000], amount.cast(float), "right")),
        action=0,
        reward=(name.shift(-1) == "A_ACTIVATED").cast(float),
        done=name.shift(-1).is_in(["A_ACTIVATED", "A_DECLINED", "A_CANCELLED"]),
    )
    log = log.filter(pl.col("time") <= pl.col("time").filter("done").min().over("case"))
    log = log.with_columns(
        code=pl.struct("activity", "amount").rank("dense") - 1,
        exact=pl.col("reward").last().over("case"),
    ).with_columns(pl.col("exact").mean().over("code"))
    parts, rows = log.unique("code").sort("code").select("activity", "amount"), []
    for episodes, _ in itertools.product((100, 1000), range(max(1, round(12 * repeats)))):
        drawn = pl.DataFrame({"case": rng.choice(log["case"].unique().sort(), episodes)}).with_row_index(
            "episode"
        )
        frame = drawn.join(log, on="case").sort("episode", "time")
        rows.append(compare("bpic2012", episodes, "Default", frame, parts, rng, pl.col("code")))
    return pl.concat(rows)


def table(rows, keys, **errors):
    """Each error as a ratio to the uncorrected hub's, the width, and the coverage. Means are geometric."""

    def of(method, numbers):
        return numbers.filter(pl.col("method") == method)

    def error(method, column):
        return of(method, pl.col("n") * (pl.col(column) - pl.col("exact")) ** 2).sum().sqrt()

    width = (pl.col("high") - pl.col("low")).replace(np.inf, None)
    ratios = {title: error(*source) / error("hub", "value_model") for title, source in errors.items()}
    ratios["Width"] = of("parts", width).median() / of("hub", width).median()
    shares = {
        "Coverage": of("parts", HELD).mean(),
        "Hub's coverage": of("hub", HELD).mean(),
        "Borrowed": of("parts", pl.col("borrowed")).mean(),
    }
    cells = rows.group_by("model", "episodes", "setting", maintain_order=True).agg(**ratios, **shares)
    means = {title: pl.col(title).log().mean().exp() for title in ratios}
    return with_total(cells, keys, **means, **{title: percent(pl.mean(title)) for title in shares})


def main():
    parser = study_parser(__doc__)
    parser.add_argument("--loans", help="the XES file of BPI Challenge 2012, to resample it too")
    asked = parser.parse_args()
    parts = {"By parts": ("parts", "value")}
    others = {
        "Corrected hub": ("hub", "value"),
        "Dealt at random": ("dealt", "value"),
        "Plain counts": ("hub", "value_raw"),
        "Monte Carlo": ("hub", "monte_carlo"),
    }
    if names := [name for name in MODELS if asked.only.lower() in name.lower()]:
        rows = pl.concat(study(name, asked.repeats, asked.seed) for name in names)
        is_default = pl.col("setting") == "Default"
        default, rest = rows.filter(is_default), rows.filter(~is_default).sort("setting", maintain_order=True)
        show("Error against the hub", table(default, ["model", "episodes"], **parts, **others))
        show("Under other options", table(rest, ["model", "setting"], **parts))
    if asked.loans:
        loans = study_loans(asked.loans, asked.repeats, asked.seed)
        show("A real log", table(loans, ["model", "episodes"], **parts, **others).head(-1))


if __name__ == "__main__":
    main()
