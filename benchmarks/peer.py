"""What an expert would write by hand, with DuckDB and scipy: peer.py LOG ORDER OUT

It counts the steps, takes their mean rewards and solves once, at γ = 1 and without smoothing.
"""

import sys

import duckdb
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab

log, order, out = sys.argv[1:]
duckdb.execute(
    f"""
    CREATE TABLE counts AS
    SELECT state, action, next_state, count(*) AS n, avg(reward) AS reward
    FROM (SELECT state, action, reward, lead(state) OVER (PARTITION BY episode ORDER BY {order}) AS next_state
          FROM '{log}')
    GROUP BY ALL;
    CREATE TABLE states AS
    SELECT state, row_number() OVER () - 1 AS code FROM (SELECT DISTINCT state FROM counts)
    """
)
steps = duckdb.sql(
    """
    SELECT a.code AS state, coalesce(b.code, -1) AS next_state, n, reward
    FROM counts JOIN states a USING (state) LEFT JOIN states b ON b.state = next_state
    """
).fetchnumpy()
labels = duckdb.sql("SELECT state FROM states ORDER BY code").fetchnumpy()["state"]

state, next_state, n, reward = steps.values()
size, goes_on = len(labels), next_state >= 0
visits = np.bincount(state, n, size)
moves = sparse.csr_array(((n / visits[state])[goes_on], (state[goes_on], next_state[goes_on])), (size, size))
system = sparse.eye_array(size, format="csr") - moves
value, _ = bicgstab(system, np.bincount(state, n * reward, size) / visits, rtol=1e-10)
np.savez(out, state=labels.astype(str), value=value, n=visits)
