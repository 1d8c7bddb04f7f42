import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from rlpe_offline import SolverError
from rlpe_offline.solver import Series, System, blocks, equations, layout, system
from solver import shapes

SHAPES = {
    "random": shapes.random_graph,
    "grid": shapes.grid,
    "grid with drift": lambda n, rng: shapes.grid(n, rng, drift=0.3, noise=0.5),
    "cube": lambda n, rng: shapes.grid(n, rng, dimensions=3),
    "chain": lambda n, rng: shapes.grid(n, rng, drift=0.2, dimensions=1),
    "acyclic": lambda n, rng: shapes.acyclic(n, rng, reach=5),
    "clickstream": shapes.clickstream,
    "small components": shapes.clusters,
    "larger components": lambda n, rng: shapes.clusters(n, rng, size=120, leave=0.001),
    "band": shapes.band,
    "communities": shapes.communities,
    "cycle": shapes.cycle,
    "lollipop": shapes.lollipop,
    "small world": shapes.small_world,
    "restarts": shapes.restarts,
    "sparse log": shapes.sparse_log,
    "mix": shapes.mix,
}


def smoothed(P, rng):
    weight = rng.uniform(0, 1e-3, P.shape[0])
    scaled = sp.csr_array((P.data * np.repeat(1 - weight, np.diff(P.indptr)), P.indices, P.indptr), P.shape)
    return scaled, weight * P.sum(axis=1), rng.dirichlet(np.ones(P.shape[0]))


def assert_certified(solution, expected, tolerance):
    # The expected values come from floating point too.
    size = np.abs(expected).sum(axis=0).max()
    assert np.abs(solution.x - expected).max() <= solution.error_bound + 1e-13 * size
    assert solution.error_bound <= tolerance * size


def assert_matches_lu(P, rng):
    b = rng.normal(size=(P.shape[0], 2))
    factors = splu((sp.eye_array(P.shape[0]) - P).tocsc())
    solver = System(P)
    assert_certified(solver.solve(b), factors.solve(b), 1e-8)
    assert_certified(solver.solve_transposed(b), factors.solve(b, "T"), 1e-8)


def exact(T, b):
    """Gauss-Jordan in rational numbers."""
    rows = [[(i == j) - p for j, p in enumerate(row)] + [Fraction(b[i])] for i, row in enumerate(T)]
    for i in range(len(rows)):
        pivot = [cell / rows[i][i] for cell in rows[i]]
        rows = [[cell - row[i] * above for cell, above in zip(row, pivot, strict=True)] for row in rows]
        rows[i] = pivot
    return [row[-1] for row in rows]


@pytest.mark.parametrize("often", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_agrees_with_lu_with_and_without_a_hub(shape, often, monkeypatch):
    monkeypatch.setattr(system, "_WORTH_SWEEPS", 0)
    rng = np.random.default_rng(1)
    P = shapes.shuffled(SHAPES[shape](2400, rng), rng)
    n = P.shape[0]
    b = rng.normal(size=(n, 3)) * [1, 1e9, 1e-9]
    start = np.eye(n, 1)[:, 0]
    plain = System(P, often=often)
    plain.solve(b)
    scaled, jump, landing = smoothed(P, rng)
    # The hub as one more state.
    bordered = sp.block_array([[scaled, jump[:, None]], [landing[None], None]])
    for solver, T in [(plain, P), (System(scaled, jump, landing, like=plain, often=often), bordered)]:
        factors = splu((sp.eye_array(T.shape[0]) - T).tocsc())
        pad = (0, T.shape[0] - n)
        expected = factors.solve(np.pad(b, (pad, (0, 0))))[:n]
        for tolerance in (1e-8, 1e-3):
            solution = solver.solve(b, tolerance)
            assert_certified(solution, expected, tolerance)
            assert (np.abs(solution.x - expected) <= tolerance * np.abs(expected).max(axis=0)).all()
        assert_certified(solver.solve_transposed(start), factors.solve(np.pad(start, pad), "T")[:n], 1e-7)
        np.testing.assert_allclose(solver.lengths, factors.solve(np.pad(np.ones(n), pad))[:n], rtol=1e-4)


@pytest.mark.parametrize("seed", range(40))
def test_the_bound_holds_against_exact_arithmetic(seed):
    rng = np.random.default_rng(seed)
    n, stay = 6, 1 - 10.0 ** -rng.integers(1, 11)
    P = rng.dirichlet(np.ones(n), n) * stay * 0.75
    jump, landing = np.full(n, stay * 0.25), rng.dirichlet(np.ones(n))
    b = rng.normal(size=n) + 1e9 * (seed % 2)
    T = [[Fraction(P[i, j]) + Fraction(jump[i]) * Fraction(landing[j]) for j in range(n)] for i in range(n)]
    solver = System(sp.csr_array(P), jump, landing)
    for solution, matrix, norm in [
        (solver.solve(b), T, max),
        (solver.solve_transposed(b), list(zip(*T, strict=True)), sum),
    ]:
        errors = [abs(Fraction(x) - true) for x, true in zip(solution.x, exact(matrix, b), strict=True)]
        assert 0 < norm(errors) <= solution.error_bound <= 1e-3 * norm(np.abs(solution.x))


def test_gamblers_ruin_with_billions_of_steps():
    n = 100_000
    P = sp.diags_array([np.full(n - 1, 0.5)] * 2, offsets=[-1, 1], format="csr")
    place = np.arange(1.0, n + 1)
    solution = System(P).solve(np.ones(n))
    assert np.abs(solution.x - place * (n + 1 - place)).max() <= solution.error_bound < 1e-5 * n**2 / 4


def test_a_grid_too_large_for_quick_lu_has_its_known_lengths():
    side = 260
    rng = np.random.default_rng(0)
    solution = System(shapes.grid(side**2, rng)).solve(np.ones(side**2))
    # Only the row matters, and it changes at every other step.
    row = np.arange(side**2) // side
    expected = 2.0 * (side * (side + 1) - row * (row + 1))
    assert np.abs(solution.x - expected).max() <= solution.error_bound <= 1e-9 * expected.max()


@pytest.mark.parametrize("shape", ["random", "lollipop", "sparse log", "communities", "band"])
def test_lu_is_kept_away_from_expanders(shape, monkeypatch):
    factorised = []
    factors = blocks.Factors
    monkeypatch.setattr(blocks, "Factors", lambda P, in_order: factorised.append(P) or factors(P, in_order))
    monkeypatch.setattr(blocks, "_QUICK_WORK", 1e7)  # as if the graph were large
    monkeypatch.setattr(system, "patience_for", lambda *_: 0)
    rng = np.random.default_rng(0)
    P = shapes.shuffled(SHAPES[shape](40_000, rng), rng)
    x = rng.normal(size=P.shape[0])
    np.testing.assert_allclose(System(P).solve(x - P @ x).x, x, atol=1e-4)
    assert all(part.shape[0] < 5000 for part in factorised)


@pytest.mark.parametrize("shape", ["grid with drift", "cube", "restarts"])
def test_a_stalled_multigrid_falls_through(shape, monkeypatch):
    monkeypatch.setattr(blocks, "_QUICK_WORK", 0)
    monkeypatch.setattr(blocks, "_BEARABLE_WORK", 0)
    monkeypatch.setattr(blocks.Multigrid, "cycle", lambda self, b, transposed: b * np.nan)
    rng = np.random.default_rng(0)
    assert_matches_lu(SHAPES[shape](2400, rng), rng)


@pytest.mark.parametrize("shape", ["grid with drift", "cube"])
def test_multigrid_serves_both_directions(shape, monkeypatch):
    monkeypatch.setattr(blocks, "_QUICK_WORK", 0)
    monkeypatch.setattr(blocks, "Factors", None)
    monkeypatch.setattr(blocks, "Sweeps", None)
    rng = np.random.default_rng(0)
    assert_matches_lu(SHAPES[shape](4000, rng), rng)


def test_a_wrong_answer_from_a_method_is_refused(monkeypatch):
    monkeypatch.setattr(system.Dense, "solve", lambda self, b, goal, transposed: b * 0.01)
    with pytest.raises(SolverError):
        System(sp.csr_array([[0, 0.9], [0.9, 0]])).solve(np.ones(2))


@pytest.mark.parametrize("n", [1, 3, 1000])
@pytest.mark.parametrize("leak", [0, 1e-15])
@pytest.mark.parametrize("degree", [1, 4])
def test_episodes_that_all_but_never_end_are_an_error_with_a_remedy(n, leak, degree):
    rng = np.random.default_rng(0)
    source, weight = shapes.fan(n, degree, rng)
    P = shapes.walk(n, source, rng.integers(n, size=len(source)), weight, leak)
    solver = System(P)
    for _ in range(2):
        with pytest.raises(SolverError, match=r"--gamma.*--horizon"):
            solver.solve(np.ones(n))


@pytest.mark.parametrize("reward", [np.nan, np.inf, 1e308, 1e307])
def test_values_beyond_floating_point_are_an_error(reward):
    with pytest.raises(SolverError, match="too large"):
        System(sp.csr_array([[0.99]])).solve(np.array([reward]))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_scale_of_rewards_does_not_matter(scale):
    rng = np.random.default_rng(0)
    solver, b = System(shapes.random_graph(500, rng)), rng.random(500)
    np.testing.assert_allclose(solver.solve(b * scale).x / scale, solver.solve(b).x, rtol=1e-7)


@pytest.mark.parametrize("n", [0, 1, 500])
def test_without_transitions_the_values_are_the_rewards(n):
    solver, b = System(sp.csr_array((n, n))), np.arange(n) + 1.0
    np.testing.assert_allclose(solver.solve(b).x, b, rtol=1e-15)
    np.testing.assert_allclose(solver.solve_transposed(b).x, b, rtol=1e-15)
    np.testing.assert_allclose(solver.lengths, np.ones(n), rtol=1e-15)


@pytest.mark.parametrize("shape", ["random", "mix"])
def test_no_reward_gives_exactly_zero_whatever_the_guess(shape):
    rng = np.random.default_rng(0)
    P = SHAPES[shape](1600, rng)
    b = np.c_[np.zeros(1600), rng.random(1600)]
    solution = System(P).solve(b[:, 0], guess=b[:, 1])
    assert not solution.x.any() and solution.error_bound == 0
    assert not System(P).solve(b, guess=np.ones_like(b)).x[:, 0].any()


@pytest.mark.parametrize("wrong", [0, 1e-3, 1e6, 1e200, np.inf, np.nan])
@pytest.mark.parametrize("shape", ["random", "grid"])
def test_a_guess_changes_neither_the_answer_nor_the_inputs(shape, wrong):
    rng = np.random.default_rng(0)
    P = SHAPES[shape](900, rng)
    b = rng.normal(size=900)
    expected = np.linalg.solve(np.eye(900) - P.toarray(), b)
    guess = expected + wrong * rng.random(900)
    for array in (b, guess, P.data):
        array.flags.writeable = False
    assert_certified(System(P).solve(b, guess=guess), expected, 1e-9)


def test_many_columns_are_solved_in_batches(monkeypatch):
    monkeypatch.setattr(system, "_BATCH", 1500)
    rng = np.random.default_rng(0)
    P, b = shapes.random_graph(600, rng), np.asfortranarray(rng.normal(size=(600, 5)))
    assert_certified(System(P).solve(b), np.linalg.solve(np.eye(600) - P.toarray(), b), 1e-9)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-5, 1e-9])
def test_single_precision_never_loosens_the_bound(tolerance):
    rng = np.random.default_rng(0)
    (P, jump, landing), b = smoothed(shapes.random_graph(900, rng), rng), rng.normal(size=(900, 4))
    b[:, 0] *= 1e200
    solution = System(P, jump, landing).solve(b[:, 1:], tolerance)
    expected = np.linalg.solve(np.eye(900) - P.toarray() - np.outer(jump, landing), b)
    assert_certified(solution, expected[:, 1:], tolerance)
    assert_certified(System(P, jump, landing).solve(b, tolerance), expected, tolerance)


def test_an_ordering_is_reused_only_for_the_same_pattern(monkeypatch):
    rng = np.random.default_rng(0)
    P = shapes.acyclic(1000, rng, reach=3)
    first = System(P)
    visits = first.solve_transposed(np.ones(1000)).x
    backwards = System(P.T.tocsr() / 3, like=first).solve(np.ones(1000))
    assert_certified(backwards, np.linalg.solve(np.eye(1000) - P.toarray().T / 3, np.ones(1000)), 1e-9)
    monkeypatch.setattr(layout, "lay_out", None)
    np.testing.assert_allclose(System(P, like=first).solve_transposed(np.ones(1000)).x, visits)


@pytest.mark.parametrize("shape", ["acyclic", "cube", "mix"])
def test_wide_indices_repeated_entries_and_stored_zeros(shape, monkeypatch):
    monkeypatch.setattr(equations, "_WORTH_TWO_THREADS", 0)  # whose halves share the matrix's entries
    rng = np.random.default_rng(0)
    P = SHAPES[shape](2400, rng)
    parts = np.outer(P.data, [0.5, 0, 0.5]).ravel()
    untidy = sp.csr_array(
        (parts, P.indices.repeat(3).astype(np.int64), P.indptr.astype(np.int64) * 3), P.shape
    )
    assert_matches_lu(untidy, rng)


def test_small_and_well_mixed_systems_import_nothing_heavy():
    script = """
import sys, numpy as np, scipy.sparse as sp
from rlpe_offline.solver import System, graph
for n in (10, 1000):
    P = sp.csr_array(np.full((n, n), 0.9 / n))
    System(P).solve(np.ones(n)), graph.closed_classes(P, np.arange(n) < 5)
print([name for name in ("scipy.linalg", "pyamg") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_a_system_large_enough_for_two_threads_matches_the_dense_solution():
    rng = np.random.default_rng(0)
    P = rng.random((900, 900)) * (rng.random((900, 900)) < np.linspace(0.4, 1, 900)[:, None])
    P *= 0.95 / P.sum(axis=1, keepdims=True)
    large, b, A = System(sp.csr_array(P)), rng.normal(size=(900, 6)), np.eye(900) - P
    assert np.allclose(large.solve(b).x, np.linalg.solve(A, b), atol=1e-7)
    assert np.allclose(large.solve_transposed(b[:, 0]).x, np.linalg.solve(A.T, b[:, 0]), atol=1e-6)


@pytest.mark.parametrize("staying", [0.3, 0.9, 0.999])
@pytest.mark.parametrize("tolerance", [1e-2, 1e-5, 1e-9])
def test_block_sweeps_alone_solve_a_well_mixed_system_with_a_hub(staying, tolerance, monkeypatch):
    monkeypatch.setattr(system, "unaided", None)
    rng = np.random.default_rng(0)
    P = sp.random_array((1200, 1200), density=0.08, format="csr", rng=rng)
    P, jump, landing = smoothed(sp.csr_array(sp.diags_array(staying / P.sum(axis=1)) @ P), rng)
    solver, b = System(P, jump, landing, often=True), rng.normal(1, 1, 1200)
    A = np.eye(1200) - P - np.outer(jump, landing)
    assert_certified(solver.solve(b, tolerance), np.linalg.solve(A, b), tolerance)
    assert_certified(solver.solve_transposed(b, tolerance), np.linalg.solve(A.T, b), tolerance)


@pytest.mark.parametrize(("transposed", "size"), [(False, np.max), (True, np.sum)])
def test_a_series_keeps_its_tolerance_when_the_right_hand_side_jumps(transposed, size):
    rng = np.random.default_rng(0)
    P = shapes.random_graph(3000, rng)
    exact = splu(sp.csc_array(sp.eye_array(3000) - (P.T if transposed else P))).solve
    series = Series(System(P), tolerance=1e-8, transposed=transposed)
    steady, fading = rng.normal(size=(2, 3000))
    for b in [*(steady + 0.8**t * fading for t in range(8)), 0 * steady, 1e-9 * rng.normal(size=3000)]:
        assert size(np.abs(series.solve(b) - exact(b))) <= 1e-8 * size(np.abs(exact(b)))
