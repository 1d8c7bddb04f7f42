"""States made of the last few states."""

import numpy as np
import polars as pl

from rlpe_offline.steps.codes import NONE, Codes, encode, labels_at, previous
from rlpe_offline.steps.walk import Walk


def with_history(walk: Walk, next_state: Codes, length: int) -> tuple[Codes, Codes, pl.DataFrame]:
    """The new state and next state of each row, and their labels: oldest first, the present last.

    The past is empty at an episode's start and after a gap. A terminal has none, since nothing follows it.
    """
    pasts = [walk.state]
    for _ in range(length - 1):
        cut_off = walk.first | (pasts[-1] == NONE)
        pasts.append(np.where(cut_off, NONE, previous(pasts[-1], NONE)))
    ahead = [next_state, *pasts[:-1]]
    present, *earlier = (np.concatenate(pair) for pair in zip(pasts, ahead, strict=True))
    forgets = walk.is_terminal(present)
    lags = [present, *(np.where(forgets, NONE, codes) for codes in earlier)]
    codes, tuples = encode(pl.DataFrame(lags))
    codes = np.where(present == NONE, NONE, codes)
    labels = [
        labels_at(walk.labels, column.to_numpy()).select(pl.all().name.prefix(f"lag{lag}:" if lag else ""))
        for lag, column in enumerate(tuples.iter_columns())
    ]
    rows = len(walk.state)
    return codes[:rows], codes[rows:], pl.DataFrame([part for lag in labels[::-1] for part in lag])
