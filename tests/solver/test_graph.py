import numpy as np
import pytest
import scipy.sparse as sp

from rlpe_offline.solver.graph import closed_classes, reaching


def graph_and_paths(n, seed):
    """A sparse graph, some of whose entries are stored zeros, and its closure by repeated squaring."""
    rng = np.random.default_rng(seed)
    m = int(n * rng.uniform(0.8, 3))
    P = sp.csr_array((1.0 * (rng.random(m) < 0.9), tuple(rng.integers(n, size=(2, m)))), shape=(n, n))
    paths = (P.toarray() + np.eye(n) > 0).astype(np.float32)
    for _ in range(n.bit_length()):
        paths = np.sign(paths @ paths)
    return P, paths > 0, rng.random(n) < rng.choice([0, 0.01, 0.3])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("n", [1, 8, 300])
def test_reaching_and_closed_classes_match_the_closure(n, seed):
    P, paths, marked = graph_and_paths(n, seed)
    reaches = paths[:, marked].any(axis=1)
    np.testing.assert_array_equal(reaching(P, marked), reaches)

    classes = closed_classes(P, marked)
    closed = ~reaches & (paths <= paths.T).all(axis=1)
    np.testing.assert_array_equal(classes >= 0, closed)
    np.testing.assert_array_equal(classes[closed, None] == classes[closed], paths[closed][:, closed])
    assert set(classes[closed]) == set(range(classes.max() + 1))


@pytest.mark.parametrize("n", [150, 5000])
def test_reaching_follows_a_long_corridor(n):
    state = np.arange(n)
    np.testing.assert_array_equal(reaching(sp.eye_array(n, k=1, format="csr"), state == n - 2), state < n - 1)


def test_no_states():
    P, nothing = sp.csr_array((0, 0)), np.zeros(0, dtype=bool)
    assert reaching(P, nothing).shape == closed_classes(P, nothing).shape == (0,)
