"""What most people would write by hand: with_pandas.py LOG EPISODE ORDER OUT"""

import sys

import numpy as np
import pandas as pd
from solving import values

log, episode, order, out = sys.argv[1:]
columns = [episode, order, "state", "action", "reward"]
rows = (
    pd.read_csv(log, usecols=columns, engine="pyarrow")
    if log.endswith(".csv")
    else pd.read_parquet(log, columns=columns)
)
rows["state"], labels = pd.factorize(rows["state"])
rows[episode] = pd.factorize(rows[episode])[0]
rows = rows.sort_values([episode, order], kind="stable")
rows["next_state"] = rows.groupby(episode)["state"].shift(-1, fill_value=-1)
counts = rows.groupby(["state", "action", "next_state"])["reward"].agg(["size", "mean", "var"]).reset_index()
value, n = values(len(labels), *(counts[name].to_numpy() for name in ("state", "next_state", "size", "mean")))
np.savez(out, state=np.asarray(labels).astype(str), value=value, n=n)
