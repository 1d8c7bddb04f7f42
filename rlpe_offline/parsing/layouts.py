"""Layouts in which one row is a whole episode, unfolded into a row for each state."""

import polars as pl

from rlpe_offline.parsing.columns import key_columns
from rlpe_offline.parsing.labels import common_type, trimmed

FIRST = "__first__"  # true on an episode's first row
_STATE = "state:0"


def unfolded(rows: pl.DataFrame, separator: str) -> pl.DataFrame:
    """The row's reward and flags go to its last state. Blanks at either end are no part of the episode."""
    if "conversions" in rows.columns:
        rows = _by_outcome(rows)
    if wide := key_columns(rows.columns, "wide"):
        dtype = common_type({rows.schema[column] for column in wide})
        states = pl.concat_list(pl.col(wide).cast(dtype))
    else:
        path = pl.col("path")
        states = path if rows.schema["path"] == pl.List else path.cast(pl.String).str.split(separator)
    rows = rows.with_columns(states.alias(_STATE)).drop(*wide, "path", strict=False)
    rows = rows.with_row_index("unfolded").explode(_STATE, empty_as_null=True, keep_nulls=True)
    state, episode = pl.col(_STATE), pl.col("unfolded")
    dtype = rows.schema[_STATE]
    state = (
        state.fill_nan(None)
        if dtype.is_float()
        else state
        if dtype.is_numeric()
        else trimmed(state.cast(pl.String))
    )
    rows = rows.with_columns(state)
    first, last = episode.ne_missing(episode.shift()), episode.ne_missing(episode.shift(-1))
    if rows[_STATE].has_nulls():
        owner = pl.when(pl.col(_STATE).is_not_null()).then(episode)
        begun, goes_on = episode.eq_missing(owner.forward_fill()), episode.eq_missing(owner.backward_fill())
        rows = rows.filter((begun & goes_on) | (first & ~goes_on))  # an empty row stays, as one gap
    at_the_end = {"reward": 0.0, "terminated": False, "truncated": False}
    return rows.with_columns(
        *(
            pl.when(last).then(role).otherwise(rest)
            for role, rest in at_the_end.items()
            if role in rows.columns
        ),
        first.alias(FIRST),
    ).drop("unfolded")


def _by_outcome(rows: pl.DataFrame) -> pl.DataFrame:
    """Conversions pay 1 each, or share the row's reward; the other paths pay nothing."""
    conversions = pl.col("conversions")
    worth = pl.col("reward") / conversions.clip(1) if "reward" in rows.columns else pl.lit(1.0)
    outcomes = [rows.with_columns(weight=conversions, reward=worth)]
    if "nulls" in rows.columns:
        outcomes.append(rows.with_columns(weight=pl.col("nulls"), reward=pl.lit(0.0)))
    return pl.concat(outcomes).drop("conversions", "nulls", strict=False)
