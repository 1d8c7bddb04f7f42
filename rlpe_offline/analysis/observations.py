"""Reads the states of rows that were not part of the log, as the log's were read."""

import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.options.groups import LogOptions
from rlpe_offline.parsing.columns import key_columns
from rlpe_offline.parsing.labels import find_labels
from rlpe_offline.parsing.numbers import NumberStyle, numbers
from rlpe_offline.parsing.selection import select
from rlpe_offline.sources.roles import USUAL_NAMES, column_named
from rlpe_offline.sources.tables import make_table
from rlpe_offline.steps.states import SPAN_MARGIN
from rlpe_offline.steps.tree import level_names


def reading_options(counts: Counts, columns: list[str]) -> LogOptions:
    """The options that find the state, and the action if there is one, in a frame with these columns."""
    mapping, given = counts.provenance.mapping, counts.provenance.log_options
    if "state" not in mapping or counts.encoder.history > 1:
        raise UsageError(
            "annotate and predict need a state that one row shows: not a path, a wide table or --history."
        )
    action = mapping.get("action", [""])[0]
    if isinstance(action, str) and action.isidentifier() and not column_named(action, columns):
        action = ""  # the frame has states only
    roles = dict.fromkeys(USUAL_NAMES, "") | {"state": mapping["state"], "action": action}
    spelling = {name: given.get(name) for name in ("decimal", "time_format")}
    return LogOptions().updated(**roles, **spelling)


def select_cells(rows: pl.DataFrame, options: LogOptions) -> pl.DataFrame:
    """Pick the cells `state:0` … and `action` out of the user's rows."""
    style = NumberStyle(options.reading.decimal)
    (selection,) = select([make_table("the frame", rows.lazy())], options, style, {})
    return selection.frame.collect()


def parse_states(counts: Counts, cells: pl.DataFrame) -> pl.DataFrame:
    """Make the cells `state:0` … what the encoder takes: numbers for a binned part, and else its labels."""
    names, encoder = key_columns(cells.columns, "state"), counts.encoder
    if len(names) != len(encoder.parts):
        expected = ", ".join(repr(part.name) for part in encoder.parts)
        raise DataError(f"These states have {len(names)} parts, and the log's have {expected}.")
    decimal = counts.provenance.log_options.get("decimal")

    cells, logged = cells.fill_nan(None), counts.parts or ["state"]

    def parsed(at: int, part: pl.Series) -> pl.Series:
        if at not in encoder.numeric:
            if encoder.tree:
                return _as_logged(part, _logged_levels(counts, at))
            return _as_logged(part, counts.states[logged[at]].unique().drop_nulls())
        return part if part.dtype.is_float() else numbers(part, NumberStyle(decimal) if decimal else None)

    return cells.with_columns(parsed(at, cells[name]).alias(name) for at, name in enumerate(names))


def _logged_levels(counts: Counts, at: int) -> pl.Series:
    """The labels that the sample shows for one part of learned states."""
    assert counts.sample
    return level_names(counts.sample.steps["observation"].struct[at].unique().drop_nulls()).unique()


def _as_logged(cells: pl.Series, labels: pl.Series) -> pl.Series:
    """Write each cell as the log wrote it. Arrays and other readers turn `True` into 1, and `007` into 7."""
    if labels.dtype.is_numeric():
        return cells.cast(pl.Int8) if cells.dtype == pl.Boolean else cells
    if labels.dtype not in (pl.String, pl.Boolean):
        return cells
    labels = labels.cast(pl.String)
    found = labels.gather(find_labels(labels, cells))
    if cells.dtype.is_numeric() and found.has_nulls():
        meant = labels.str.to_lowercase().replace({"false": "0", "true": "1"}).cast(pl.Float64, strict=False)
        clear = meant.is_not_null() & meant.is_unique()
        by_number = cells.cast(pl.Float64).replace_strict(
            meant.filter(clear), labels.filter(clear), default=None, return_dtype=pl.String
        )
        found = found.fill_null(by_number)
    return found.fill_null(cells.cast(pl.String))


def find_states(counts: Counts, cells: pl.DataFrame) -> pl.Series:
    """The code of each row's state, or null if the log lacks it. `cells` come from `parse_states`."""
    return find_labels(counts.states["state"], counts.encoder.label(cells))


def are_outside(counts: Counts, cells: pl.DataFrame) -> pl.Series:
    """Which rows fall in a binned or learned state, and yet are unlike anything that was logged."""
    encoder, tests = counts.encoder, [pl.repeat(False, pl.len())]
    for at, part in enumerate(encoder.parts):
        own = pl.col(f"state:{at}")
        if part.span:
            low, high = part.span
            tests.append(~own.is_between(low - SPAN_MARGIN * (high - low), high + SPAN_MARGIN * (high - low)))
        elif encoder.tree and at not in encoder.numeric:
            tests.append(
                ~pl.lit(level_names(cells[f"state:{at}"])).is_in(_logged_levels(counts, at).implode())
            )
    return cells.select(pl.any_horizontal(tests).fill_null(False)).to_series()
