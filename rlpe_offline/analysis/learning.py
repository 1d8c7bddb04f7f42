"""The start value on growing parts of the log."""

from __future__ import annotations

import numpy as np
import polars as pl

from rlpe_offline.analysis.outcome import CannotCheck, Outcome, seeded
from rlpe_offline.analysis.parts import HEADLINE, Units, headline
from rlpe_offline.analysis.walks import Walks
from rlpe_offline.analysis.wording import with_interval
from rlpe_offline.model import Result

COLUMNS = pl.Schema({"share": pl.Float64(), **HEADLINE})
_HALVINGS = 5
_FEWEST_UNITS = 10


def learning_curve(walks: Walks, units: Units, result: Result) -> Outcome:
    """Each part is the first half of the next or, where rows stand for several episodes, a random half."""
    if not result.estimate.has_start:
        raise CannotCheck(
            "there is no start value. Pass --start"
            if result.start_value is None
            else "the start value is not finite"
        )
    if walks.repeats and not units.are_episodes:
        raise CannotCheck("rows that stand for several steps have no order")
    rng, kept, total = seeded(), units.copies, units.copies.sum()
    rows = [{"share": 1.0, **headline(result.model.counts, result)}]
    for halving in range(1, _HALVINGS + 1):
        if total >> halving < _FEWEST_UNITS:
            break
        kept = rng.binomial(kept, 0.5) if walks.repeats else np.arange(len(units)) < total >> halving
        counts = units.count(walks.trajectories.settled, kept)
        rows.append({"share": kept.sum() / total, **units.headline(counts, result.options)})
    if len(rows) == 1:
        raise CannotCheck("the log is too short to divide")
    table = pl.DataFrame(rows[::-1], COLUMNS)
    whole, half = ([row[name] for name in ("start_value", "low", "high")] for row in rows[:2])
    earlier = "" if half[0] is None else f"{with_interval(*half)} on half of the log, and "
    return Outcome(table, [f"The start value is {earlier}{with_interval(*whole)} on the whole."])
