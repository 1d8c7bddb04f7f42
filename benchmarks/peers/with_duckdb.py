"""What an expert would write by hand: with_duckdb.py LOG EPISODE ORDER OUT"""

import sys

import duckdb
import numpy as np
from solving import values

log, episode, order, out = sys.argv[1:]
duckdb.execute(
    f"""
    CREATE TABLE counts AS
    SELECT state, action, next_state, count(*) AS n, avg(reward) AS reward, var_pop(reward) AS variance
    FROM (SELECT state, action, reward,
                 lead(state) OVER (PARTITION BY {episode} ORDER BY {order}) AS next_state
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
value, n = values(len(labels), **steps)
np.savez(out, state=labels.astype(str), value=value, n=n)
