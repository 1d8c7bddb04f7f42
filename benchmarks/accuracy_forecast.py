"""How often a forecast's intervals hold the exact expected figures.

Run `python benchmarks/accuracy_forecast.py [LOGS]`. It prints the table of docs/accuracy.md#forecasts.
"""

import sys

import numpy as np
import polars as pl
from scipy.linalg import expm

import rlpe_offline as rlpe
from accuracy_time import watch
from timing import print_row

STATES = np.array(["current", "late", "repaid", "lost"])
MOVES = np.array([[0.92, 0.05, 0.03, 0], [0.4, 0.45, 0.03, 0.12], [0, 0, 1, 0], [0, 0, 0, 1]])
PAYS = np.array([10.0, 2, 0, 0])
PERIODS, DAYS, WATCHED = 12, 5, 60


def loans(random, size):
    """Twelve monthly rows of each loan. Returns the log, its options, and the exact figures to expect."""
    state, months = np.zeros(size, int), []
    for _ in range(12):
        months.append(state)
        state = (random.random((size, 1)) > MOVES[state].cumsum(axis=1)).sum(axis=1)
    rows = np.stack(months, axis=1).ravel()
    reward = PAYS[rows] * random.exponential(size=len(rows))
    log = pl.DataFrame({"episode": np.arange(size).repeat(12), "state": STATES[rows], "reward": reward})
    now = np.bincount(months[-1], minlength=4) * (PAYS > 0)
    ahead = np.array([now @ np.linalg.matrix_power(MOVES, k) for k in range(PERIODS + 1)])
    return log, {"terminal": ["repaid", "lost"]}, ahead[-1], (ahead[:-1] @ PAYS).sum()


def cases(random, size):
    """Cases that begin at any time, with exponential waits of 40 days and then 10."""
    begin = random.uniform(0, WATCHED, size)
    times = list(np.cumsum([begin, random.exponential(40, size), random.exponential(10, size)], axis=0))
    log = watch([np.full(size, name) for name in STATES[:3]], times, WATCHED)
    now = np.bincount((np.array(times[1:]) <= WATCHED).sum(axis=0), minlength=4) * (PAYS > 0)
    rates = np.zeros((4, 4))  # the last column adds up the reward
    rates[:2] = [[-1 / 40, 1 / 40, 0, PAYS[0]], [0, -1 / 10, 1 / 10, PAYS[1]]]
    *ahead, total = now @ expm(rates * DAYS * PERIODS)
    options = {"terminal": "repaid", "as_of": WATCHED, "time_unit": "days", "every": f"{DAYS}d"}
    return log, options | {"reward_rate": dict(zip(STATES[:2], PAYS, strict=False))}, ahead, total


def measure(world, size, logs):
    errors, totals, states = [], [], []
    for seed in range(logs):
        log, options, ahead, total = world(np.random.default_rng(seed), size)
        found = rlpe.forecast(log, PERIODS, finished=False, **options)
        errors.append(found.total / total - 1)
        totals.append(found.low <= total <= found.high)
        last = found.states.filter(step=PERIODS).select("state", "low", "high")
        ends = {state: (low, high) for state, low, high in last.rows()}
        for state, exact in zip(STATES, ahead, strict=False):
            low, high = ends.get(state, (0, 0))
            states.append(low <= exact <= high)
    return (
        f"{np.mean(errors):+.1%}",
        f"{np.std(errors):.1%}",
        f"{np.mean(totals):.0%}",
        f"{np.mean(states):.0%}",
    )


if __name__ == "__main__":
    logs = int(sys.argv[1]) if sys.argv[1:] else 100
    print_row("Log", "Total: bias", "Spread", "Covered", "States: covered", header=True)
    for title, world, size in (
        ("50 loans, by steps", loans, 50),
        ("500 loans, by steps", loans, 500),
        ("300 cases, by time", cases, 300),
    ):
        print_row(title, *measure(world, size, logs))
