"""Transition matrices of about n states at γ = 1, for the tests and the benchmark."""

import numpy as np
import scipy.sparse as sp


def walk(n, source, target, weight, ending):
    """Each state ends with its chance in `ending`, or else takes an edge. An edge out of range ends too."""
    chance = weight * (np.broadcast_to(1 - ending, n) / np.bincount(source, weight, n))[source]
    inside = (target >= 0) & (target < n)
    edges = (source[inside].astype(np.int32), target[inside].astype(np.int32))
    return sp.csr_array((chance[inside], edges), shape=(n, n))


def fan(n, degree, rng):
    return np.repeat(np.arange(n), degree), rng.uniform(0.2, 1, n * degree)


def random_graph(n, rng, degree=5):
    source, weight = fan(n, degree, rng)
    return walk(n, source, rng.integers(n, size=len(source)), weight, (rng.random(n) < 0.04) * 0.5)


def grid(n, rng, drift=0.0, dimensions=2, noise=0.0):
    """Walls reflect, but for the far one along the first axis, which ends the episode."""
    side = round(n ** (1 / dimensions))
    n = side**dimensions
    cell = np.arange(n)
    targets, weights = [], []
    for axis in range(dimensions):
        stride = side ** (dimensions - 1 - axis)
        place = cell // stride % side
        targets += [np.where(place > 0, cell - stride, cell)]
        targets += [np.where((place < side - 1) | (axis == 0), cell + stride, cell)]
        weights += [np.full(n, 1 - drift), np.full(n, 1 + drift)]
    weight = np.concatenate(weights) * rng.uniform(1 - noise, 1 + noise, 2 * dimensions * n)
    return walk(n, np.tile(cell, 2 * dimensions), np.concatenate(targets), weight, 0.0)


def acyclic(n, rng, reach=1000):
    source, weight = fan(n, 3, rng)
    return walk(n, source, source + rng.integers(1, reach + 1, len(source)), weight, 0.0)


def clickstream(n, rng):
    source, weight = fan(n, 5, rng)
    popular = (n ** rng.random(len(source))).astype(int) - 1
    return walk(n, source, popular, weight, rng.uniform(0, 0.1, n))


def clusters(n, rng, size=10, leave=0.05):
    """Many components, each of which leads on to later ones."""
    source, weight = fan(n, 4, rng)
    target = source // size * size + rng.integers(size, size=len(source))
    target[::4] = source[::4] + size * rng.integers(1, 50, n)
    weight[::4] *= leave
    return walk(n, source, target, weight, 0.0)


def cycle(n, rng):
    state = np.arange(n)
    return walk(n, state, (state + 1) % n, np.ones(n), (state == 0) * 0.1)


def mix(n, rng):
    """A quarter each of acyclic, grid, chain and random graph. Half of what leaves one enters the next."""
    parts = [acyclic(n // 4, rng), grid(n // 4, rng), grid(n // 4, rng, 0.2, 1), random_graph(n // 4, rng)]
    blocks = [[part if i == j else None for j in range(4)] for i, part in enumerate(parts)]
    for i in range(3):
        leak = 1 - parts[i].sum(axis=1)
        exits = np.flatnonzero(leak > 1e-9)
        entries = rng.integers(parts[i + 1].shape[0], size=len(exits))
        shape = (parts[i].shape[0], parts[i + 1].shape[0])
        blocks[i][i + 1] = sp.csr_array((leak[exits] / 2, (exits, entries)), shape=shape)
    return sp.block_array(blocks, format="csr")


def shuffled(P, rng):
    edges = P.tocoo()
    label = rng.permutation(P.shape[0]).astype(np.int32)
    return sp.csr_array((edges.data, (label[edges.row], label[edges.col])), shape=P.shape)


def joined(first, second, links, rng):
    """One component of two: a few states of each lead to the other instead."""
    P = sp.block_diag([first, second], format="csr")
    n, m = first.shape[0], second.shape[0]
    source = np.r_[rng.choice(n, links, replace=False), n + rng.choice(m, links, replace=False)]
    target = np.r_[n + rng.integers(m, size=links), rng.integers(n, size=links)]
    half = np.ones(n + m)
    half[source] = 0.5
    return (sp.diags_array(half) @ P + sp.csr_array((half[source], (source, target)), shape=P.shape)).tocsr()


def lollipop(n, rng):
    return joined(random_graph(n - n // 10, rng), grid(n // 10, rng, dimensions=1), 2, rng)


def small_world(n, rng):
    source, weight = fan(n, 4, rng)
    target = (source + np.tile([-2, -1, 1, 2], n)) % n
    far = rng.random(len(source)) < 0.002
    target[far] = rng.integers(n, size=far.sum())
    return walk(n, source, target, weight, (np.arange(n) % 5000 == 0) * 0.5)


def restarts(n, rng):
    """A long way forward, from anywhere on which there is a small chance of starting again."""
    source, weight = fan(n, 4, rng)
    target = source + rng.integers(1, 200, len(source))
    target[::4], weight[::4] = 0, 1e-3
    return walk(n, source, target, weight, 0.0)


def sparse_log(n, rng):
    """Long episodes that seldom meet: most states were seen once."""
    visits = rng.permutation(np.r_[np.arange(n), rng.integers(n, size=n // 20)])
    following = np.where(rng.random(len(visits)) < 0.002, -1, np.roll(visits, -1))
    return walk(n, visits, following, np.ones(len(visits)), 0.0)


def communities(n, rng):
    """Expanders of 300 states, with faint links between them."""
    source, weight = fan(n, 5, rng)
    target = source // 300 * 300 + rng.integers(300, size=len(source))
    target[::5] = rng.integers(n, size=n)
    weight[::5] *= (10 ** rng.uniform(-4, -2, n))[source[::5] // 300]
    return walk(n, source, target, weight, (np.arange(n) < 300) * 0.01)


def band(n, rng):
    """An expander close up, and a corridor from afar."""
    source, weight = fan(n, 5, rng)
    reach = int(n**0.5)
    return walk(n, source, source + rng.integers(-reach, reach + 1, len(source)), weight, 0.0)
