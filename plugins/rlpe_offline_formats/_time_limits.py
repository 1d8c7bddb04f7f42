"""Logs whose one end flag is set both where an episode ended and where a time limit cut it."""

import numpy as np
import polars as pl

from rlpe_offline import DataError, UsageError
from rlpe_offline_formats._arrays import Values

NO_LIMIT = 0
ASK_FOR_LIMIT = (
    "Pass --step-limit {} if the environment cut episodes there, or -O step_limit=none if it has no limit."
)


def parse_limit(step_limit: object) -> int | None:
    """A number of steps, `NO_LIMIT`, or None where the user has not said."""
    if step_limit is None:
        return None
    text = str(step_limit).strip().lower()
    if text == "none":
        return NO_LIMIT
    if not (text.isdecimal() and len(text) < 19 and int(text) > 0):
        raise UsageError(f"-O step_limit takes a whole number from 1, or none, not {step_limit!r}.")
    return int(text)


def refuse_pile_up(lengths: Values, flag: str) -> None:
    """Stops if the lengths of the episodes that are flagged as ended betray a time limit."""
    longest = int(lengths.max(initial=0))
    at_longest, *just_below = (int(np.count_nonzero(lengths == longest - i)) for i in range(4))
    # Two short episodes often tie by chance; two long ones hardly ever do.
    if longest > 1 and at_longest >= (2 if longest >= 50 else 3) and at_longest > 2 * max(just_below):
        raise DataError(
            f"{at_longest:,} of {len(lengths):,} finished episodes stop at exactly {longest:,} steps, and "
            f"{flag!r} does not tell an ending from a time limit. {ASK_FOR_LIMIT.format(longest)}"
        )


def cut_at_limit(steps: pl.LazyFrame, limit: int | None, flag: str, step: str = "step") -> pl.LazyFrame:
    """Marks the endings at the limit as cuts. With no word on a limit, stops if there seems to be one."""
    if limit is None:
        last_steps = steps.filter("terminated").select(step).drop_nulls().collect().to_series()
        refuse_pile_up(last_steps.to_numpy() + 1, flag)
    if not limit:
        return steps
    cut = pl.col("terminated") & (pl.col(step) == limit - 1)
    return steps.with_columns(terminated=pl.col("terminated") & ~cut, truncated=pl.col("truncated") | cut)
