"""The certified solve at γ = 1, beside the best scipy or pyamg method for each shape, picked in hindsight.

    python benchmarks/solver.py [STATES]

States are in random order. Every method runs on one thread in a process of its own, and its time includes
ordering and set-up. A peer gives no bound on its error, and counts if it agrees with the certified answer to
seven digits. It is stopped at 1.25 times our time, or `spsolve` at 6 times on the grids and the random graph.
Ours and the best peer then take turns, and their times are medians of five runs.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import multiprocessing
import sys
import time
from pathlib import Path

import numpy as np
import pyamg
from pyamg.relaxation.relaxation import gauss_seidel
from scipy.linalg import solve_banded
from scipy.sparse import eye_array
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import bicgstab, spsolve

from rlpe_offline.solver import System

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "solver"))
import shapes

ROUNDS = 5
# Each shape, and how many times our time `spsolve` is given.
SHAPES = {
    "Random graph": (shapes.random_graph, 6),
    "Grid": (shapes.grid, 6),
    "Grid with drift": (lambda n, rng: shapes.grid(n, rng, drift=0.3), 6),
    "Chain": (lambda n, rng: shapes.grid(n, rng, drift=0.2, dimensions=1), 1.25),
    "Acyclic": (shapes.acyclic, 1.25),
    "Mix": (shapes.mix, 1.25),
}


def ours(P, b):
    return System(P).solve(b)


def identity_minus(P):
    return eye_array(P.shape[0], format="csr") - P


def in_order(P, b, order, solve):
    x = np.empty_like(b)
    x[order] = solve(identity_minus(P[order][:, order]), b[order])
    return x


def plain_bicgstab(P, b):
    return bicgstab(identity_minus(P), b, rtol=1e-10)[0]


def plain_spsolve(P, b):
    return spsolve(identity_minus(P), b)


def multigrid(P, b):
    def solve(A, b):
        return bicgstab(A, b, rtol=1e-10, M=pyamg.ruge_stuben_solver(A).aspreconditioner())[0]

    return in_order(P, b, reverse_cuthill_mckee(P), solve)


def banded(P, b):
    def solve(A, b):
        A = A.tocoo()
        width = int(np.abs(A.row - A.col).max())
        if width > 50:
            return np.nan
        bands = np.zeros((2 * width + 1, len(b)))
        bands[width + A.row - A.col, A.col] = A.data
        return solve_banded((width, width), bands, b)

    return in_order(P, b, reverse_cuthill_mckee(P), solve)


def triangular(P, b):
    def solve(A, b):
        x = np.zeros_like(b)
        gauss_seidel(A, x, b)
        return x

    return in_order(P, b, np.argsort(connected_components(P, connection="strong")[1]), solve)


PEERS = {
    "BiCGSTAB": plain_bicgstab,
    "RCM, Ruge-Stüben, BiCGSTAB": multigrid,
    "RCM, banded LU": banded,
    "Component order, one sweep": triangular,
    "spsolve": plain_spsolve,
}


def work(method, pipe):
    P, b = pipe.recv()
    pipe.send("started")
    start = time.perf_counter()
    with np.errstate(all="ignore"):
        answer = method(P, b)
    pipe.send((time.perf_counter() - start, answer))


def timed(method, P, b, limit=None):
    """Seconds and the answer, or infinity and NaN if the method overran or crashed."""
    context = multiprocessing.get_context("spawn")
    ours_end, its_end = context.Pipe()
    process = context.Process(target=work, args=(method, its_end))
    process.start()
    its_end.close()
    try:
        ours_end.send((P, b))
        ours_end.recv()
        return ours_end.recv() if ours_end.poll(limit) else (np.inf, np.nan)
    except EOFError:
        return np.inf, np.nan
    finally:
        process.kill()
        process.join()


def compare(name, n):
    make, spsolve_limit = SHAPES[name]
    rng = np.random.default_rng(0)
    P = shapes.shuffled(make(n, rng), rng)
    b = rng.uniform(-0.3, 0.7, P.shape[0])
    seconds, solution = timed(ours, P, b)
    size = np.abs(solution.x).max()
    times = {}
    for peer, method in PEERS.items():
        taken, x = timed(method, P, b, seconds * (spsolve_limit if peer == "spsolve" else 1.25))
        times[peer] = taken if np.abs(x - solution.x).max() <= 1e-7 * size else np.inf
    best = min(times, key=times.get)
    finished, first_run = times[best] < np.inf, seconds
    if finished:  # one run of each is too noisy to compare them
        turns = [[timed(method, P, b)[0] for method in (ours, PEERS[best])] for _ in range(ROUNDS - 1)]
        seconds, times[best] = np.median([[seconds, times[best]], *turns], axis=0)
    return [
        name,
        f"{seconds:.2f} s",
        f"{solution.error_bound / size:.0e}",
        f"{best}, {times[best]:.2f} s" if finished else "none in time",
        f"{seconds / times[best]:.2f}" if finished else "under 0.8",
        f"{times['spsolve'] / first_run:.1f}" if times["spsolve"] < np.inf else f"over {spsolve_limit}",
    ]


def main():
    n = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    print(f"| {n:,} states | Ours | Bound ÷ largest value | Best peer | Ours ÷ best | `spsolve` ÷ ours |")
    print("|---|---|---|---|---|---|")
    for name in SHAPES:
        print("|", " | ".join(compare(name, n)), "|", flush=True)


if __name__ == "__main__":
    main()
