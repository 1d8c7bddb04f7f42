"""Unfolds the layouts in which one row is a whole episode, --path and --wide, into a row for each state."""

from collections.abc import Collection, Sequence

import polars as pl

from rlpe_offline.parsing.columns import key_columns
from rlpe_offline.parsing.labels import MISSING_WORDS, common_type, trimmed

FIRST = "__first__"  # true on an episode's first row
_STATE, _EPISODE = "state:0", "unfolded"


def is_folded(columns: Collection[str]) -> bool:
    """Tells whether each row holds a whole episode."""
    return "path" in columns or "wide:0" in columns


def unfold(rows: pl.DataFrame, separator: str, padding: Sequence[str]) -> pl.DataFrame:
    """Makes a row for each state. The reward and flags go to the last, and blanks at either end go."""
    rows = _explode(_by_outcome(rows) if "conversions" in rows.columns else rows, separator)
    state, episode = pl.col(_STATE), pl.col(_EPISODE)
    if padding and rows.schema[_STATE] == pl.String:
        rows = rows.with_columns(pl.when(~state.is_in(padding)).then(state))
    first, last = episode.ne_missing(episode.shift()), episode.ne_missing(episode.shift(-1))
    if rows[_STATE].has_nulls():
        begun, goes_on = _neighbours(state.is_not_null())
        rows = rows.filter((begun & goes_on) | (first & ~goes_on))  # an empty row stays, as one gap
    at_the_end = {"reward": 0.0, "terminated": False, "truncated": False}
    return rows.with_columns(
        *(
            pl.when(last).then(role).otherwise(rest)
            for role, rest in at_the_end.items()
            if role in rows.columns
        ),
        first.alias(FIRST),
    ).drop(_EPISODE)


def find_padding(sample: pl.DataFrame, separator: str, labels: Collection[object]) -> tuple[str, ...]:
    """Finds the words, such as R's NA, that these rows show to mean an empty cell and not a state.

    Among numbered states each of them does. Among others a word does if it fills rows up to one length:
    it never stands between two states, and no row is shorter or padded with blanks. `labels` are states.
    """
    rows, state = _explode(sample, separator), pl.col(_STATE)
    if rows.schema[_STATE] != pl.String:
        return ()
    words = tuple(word for word in MISSING_WORDS if word not in labels)
    is_word = state.is_in(words).fill_null(False)
    others = rows.filter(~is_word)[_STATE]
    if 0 < others.count() == others.cast(pl.Float64, strict=False).count():
        return words
    begun, goes_on = _neighbours(state.is_not_null() & ~is_word)
    is_inside, is_blank_end = is_word & begun & goes_on, state.is_null() & begun & ~goes_on
    is_padding = ~(is_inside | is_blank_end).any() & (is_word & (begun | goes_on)).any()
    if rows.select(is_padding & (pl.col(_EPISODE).unique_counts().n_unique() == 1)).item():
        return tuple(word for word in words if word in rows[_STATE])
    return ()


def list_states(rows: pl.DataFrame, separator: str) -> pl.Series:
    """Lists the distinct states of folded rows, as they are written."""
    return _explode(rows, separator)[_STATE].unique()


def _explode(rows: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Makes a row for each cell or item, which is null where that is blank."""
    if wide := key_columns(rows.columns, "wide"):
        states = pl.concat_list(pl.col(wide).cast(common_type({rows.schema[column] for column in wide})))
    else:
        path = pl.col("path")
        states = path if rows.schema["path"] == pl.List else path.cast(pl.String).str.split(separator)
    rows = rows.with_columns(states.alias(_STATE)).drop(*wide, "path", strict=False)
    rows = rows.with_row_index(_EPISODE).explode(_STATE, empty_as_null=True, keep_nulls=True)
    state, dtype = pl.col(_STATE), rows.schema[_STATE]
    if dtype.is_float():
        return rows.with_columns(state.fill_nan(None))
    return rows if dtype.is_numeric() else rows.with_columns(trimmed(state.cast(pl.String)))


def _neighbours(is_state: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """Tells whether a row's episode has a state at or before that row, and at or after it."""
    episode = pl.col(_EPISODE)
    owner = pl.when(is_state).then(episode)
    return episode.eq_missing(owner.forward_fill()), episode.eq_missing(owner.backward_fill())


def _by_outcome(rows: pl.DataFrame) -> pl.DataFrame:
    """Splits each row into its conversions, which pay 1 each or share its reward, and paths that pay 0."""
    conversions = pl.col("conversions")
    worth = pl.col("reward") / conversions.clip(1) if "reward" in rows.columns else pl.lit(1.0)
    outcomes = [rows.with_columns(weight=conversions, reward=worth)]
    if "nulls" in rows.columns:
        outcomes.append(rows.with_columns(weight=pl.col("nulls"), reward=pl.lit(0.0)))
    return pl.concat(outcomes).drop("conversions", "nulls", strict=False)
