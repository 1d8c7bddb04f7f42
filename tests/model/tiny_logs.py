"""Counts written out by hand, and random ones."""

from collections import defaultdict

import numpy as np
import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.provenance import Provenance

END, CUT = "the end", "cut"


def counts_of(steps, starts=None, terminals=(), states=(), weights=None, **provenance):
    """A step is (state, action, reward, next), where next is a state, END, CUT or (state, END)."""
    grouped = defaultdict(list)
    for (state, action, reward, after), weight in zip(steps, weights or [1] * len(steps), strict=True):
        ends = after == END or isinstance(after, tuple)
        after = after[0] if isinstance(after, tuple) else None if after in (END, CUT) else after
        grouped[state, action, after, ends].append((reward, weight))
    named = {label for state, _, after, _ in grouped for label in (state, after)} - {None}
    labels = sorted(named | {*states, *terminals, *(starts or ())})
    actions = sorted({key[1] for key in grouped}, key=lambda action: (action is not None, action))
    rows = []
    for (state, action, after, ends), seen in grouped.items():
        reward, weight = np.array(seen, dtype=float).T
        mean = np.average(reward, weights=weight)
        code = None if after is None else labels.index(after)
        moments = (weight.sum(), weight @ weight, mean, weight @ (reward - mean) ** 2)
        rows.append((labels.index(state), actions.index(action), code, ends, len(seen), *moments))
    schema = dict.fromkeys(["state", "action", "next_state"], pl.UInt32) | {"ends": pl.Boolean, "n": pl.Int64}
    schema |= dict.fromkeys(["weight_sum", "weight_sq_sum", "reward", "reward_m2"], pl.Float64)
    episodes = sum(starts.values()) if starts else None
    return Counts(
        pl.DataFrame(
            {
                "state": labels,
                "terminal": [label in terminals for label in labels],
                "starts": [float((starts or {}).get(label, 0)) for label in labels],
            }
        ),
        pl.Series("action", actions, dtype=pl.String if actions == [None] else None),
        pl.DataFrame(rows, schema=schema, orient="row").sort(list(schema)[:4]),
        episodes,
        episodes,
        Provenance(**provenance),
    )


def counts_of_episodes(episodes, **keywords):
    """Finished episodes, each a list of (state, action, reward)."""
    steps, starts = [], defaultdict(int)
    for episode in episodes:
        starts[episode[0][0]] += 1
        following = [step[0] for step in episode[1:]] + [END]
        steps += [(*step, after) for step, after in zip(episode, following, strict=True)]
    return counts_of(steps, starts, **keywords)


def lecture(**keywords):
    paths = ["A1 D B1 R B2 R B3 U A3 R A2 D B2 R B3 U A3 R", "A1 D B1 R B2 R B3 U C3 U"]
    episodes = [
        [*((state, action, -1) for state, action in zip(words[::2], words[1::2], strict=True)), last]
        for words, last in zip(map(str.split, paths), [("A4", None, 100), ("C4", None, -100)], strict=True)
    ]
    cells = [row + column for row in "ABC" for column in "1234"]
    return counts_of_episodes(episodes, terminals=("A4", "C4"), states=cells, **keywords)


def random_steps(rng):
    """A few states with every kind of step: endings, cuts, a terminal, an unseen state, a missing action."""
    states = [f"s{index}" for index in range(rng.integers(1, 7))]
    targets = [*states, *states, END, CUT, "goal", "beyond", ("pit", END)]
    steps = [
        (state, "abc"[rng.integers(3)], float(rng.integers(-5, 6)), targets[rng.integers(len(targets))])
        for state in states
        for _ in range(rng.integers(1, 12))
    ]
    return [*steps, ("goal", None, 7.0, END), ("goal", None, 9.0, END)]


def by_state(result, column="value"):
    return dict(result.values.select("state", column).iter_rows())
