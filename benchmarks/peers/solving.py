"""The scipy half of both hand-written peers: values at γ = 1 from grouped steps, without smoothing."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab


def values(size, state, next_state, n, reward):
    """States are codes below `size`; a next state of -1 is the end."""
    visits = np.bincount(state, n, size).clip(1)
    on = next_state >= 0
    moves = sparse.csr_array((n[on] / visits[state[on]], (state[on], next_state[on])), shape=(size, size))
    system = sparse.eye_array(size, format="csr") - moves
    return bicgstab(system, np.bincount(state, n * reward, size) / visits, rtol=1e-10)[0], visits
