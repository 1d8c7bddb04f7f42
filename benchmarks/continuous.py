"""Values of continuous observations against Monte Carlo truth, beside fitted Q evaluation and fixed bins.

python benchmarks/continuous.py [--cache FOLDER]
"""

import argparse
import time

import numpy as np
from joblib import Memory
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import rlpe_offline as rlpe
from continuous_tasks import GAMMA, TASKS, check_dynamics, simulate, truth

STEPS, SEEDS, COVERAGE_SEEDS = 10_000, 3, 20
ROUNDS = 60
BINS = (2, 3, 4, 6, 10, 16)
BY_NAME = {task.name: task for task in TASKS}
# Each peer's model for the rounds, and a larger one for the last.
PEERS = {
    "extra-trees": lambda last: ExtraTreesRegressor(100 if last else 10, min_samples_leaf=5, random_state=0),
    "boosting": lambda last: HistGradientBoostingRegressor(
        max_iter=100 if last else 30, learning_rate=0.1 if last else 0.25, early_stopping=False
    ),
}


def true_values(name, other):
    return truth(BY_NAME[name], other)


def fitted_q(name, seed, other, peer, points):
    """Fitted Q evaluation. It starts from the logged returns, to converge sooner.

    Nobody is told the logged policy. To judge that, all actions count as one, which is fitted V iteration.
    """
    task, began = BY_NAME[name], time.process_time()
    log, policy = simulate(task, seed, STEPS)[1], task.policy(other)
    seen, action, reward, after, ends, cut = (column.to_numpy() for column in log.drop("episode"))
    action, actions = (action, task.actions) if other else (0 * action, 1)

    def value(model, at):
        each = [model.predict(np.column_stack([at, np.full(len(at), own)])) for own in range(actions)]
        return (policy(at) * np.column_stack(each)).sum(1) if other else each[0]

    target = reward + cut * GAMMA * reward.mean() / (1 - GAMMA * (1 - ends.mean()))
    for step in np.flatnonzero(~ends & ~cut)[::-1]:
        target[step] += GAMMA * target[step + 1]
    pairs = np.column_stack([seen, action])
    for _ in range(ROUNDS):
        target = reward + GAMMA * ~ends * value(PEERS[peer](False).fit(pairs, target), after)
    return value(PEERS[peer](True).fit(pairs, target), points), time.process_time() - began


def ours(task, seed, other, **options):
    log = simulate(task, seed, STEPS)[1]
    return rlpe.evaluate(log, gamma=GAMMA, policy=task.policy(other) if other else None, **options)


def predicted(task, seed, other, points, **options):
    """The whole job from the log to the predictions, with its CPU time."""
    began = time.process_time()
    result = ours(task, seed, other, **options)
    return result.predict(points), time.process_time() - began, result.start_value


def compare(task, other, truths, run_peer):
    """One row of the first table. An error is the rms over the points, over the spread of their values."""
    points, values, noise, start = truths

    def error(estimates):
        return np.sqrt(max(0, np.mean((estimates - values) ** 2) - noise)) / values.std()

    def means(runs):
        return np.mean([(error(estimates), *rest) for estimates, *rest in runs], axis=0)

    seeds = range(SEEDS)
    own, seconds, own_start = means(predicted(task, seed, other, points) for seed in seeds)
    peers = [means(run_peer(task.name, seed, other, peer, points) for seed in seeds) for peer in PEERS]
    best, its_seconds = min(peers, key=lambda peer: peer[0])
    by_bins = "| |"
    if not other:
        bins = min(means(predicted(task, seed, other, points, bins=n) for seed in seeds)[0] for n in BINS)
        by_bins = f"{bins:.2f} | {own / bins:.2f} |"
    print(
        f"| {task.name} | {'other' if other else 'logged'} | {own:.3f} | {peers[0][0]:.3f} | "
        f"{peers[1][0]:.3f} | {own / best:.2f} | {seconds:.1f} | {its_seconds:.1f} | {by_bins} "
        f"{own_start:.1f} | {start:.1f} |",
        flush=True,
    )
    return own / best, seconds / its_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", help="a folder that keeps the truths and the peers' results")
    keep = Memory(parser.parse_args().cache, verbose=0).cache
    truth_of, run_peer = keep(true_values), keep(fitted_q)
    for task in TASKS[:4]:
        check_dynamics(task)
    print(
        "| Task | Policy | Error | Extra-trees | Boosting | ÷ the better | Seconds | Its seconds | Best bins "
        "| ÷ bins | Start value | True |"
    )
    for other in (False, True):
        ratios = [compare(task, other, truth_of(task.name, other), run_peer) for task in TASKS]
        print("Against the better peer, on average: error {:.2f}, time {:.2f}".format(*np.mean(ratios, 0)))
    print("| Task | Start intervals that hold | Mean half-width |")
    for task in TASKS:
        start = truth_of(task.name, False)[-1]
        results = (ours(task, seed, False) for seed in range(COVERAGE_SEEDS))
        low, high = np.array([(result.start_low, result.start_high) for result in results]).T
        held = np.sum((low <= start) & (start <= high))
        print(f"| {task.name} | {held} of {COVERAGE_SEEDS} | {np.mean(high - low) / 2:.2g} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):  # idle threads would count as CPU time
        main()
