"""Signs that the rows did not happen in the order in which they were read."""

import re
from contextlib import suppress

import polars as pl

from rlpe_offline.counting.evidence.records import Doubt, Evidence, episode, order, position, source
from rlpe_offline.errors import DataError
from rlpe_offline.parsing.columns import ROW
from rlpe_offline.parsing.times import may_be_times, order_style
from rlpe_offline.sources.roles import folded
from rlpe_offline.steps.order import is_first, is_tied

_NAME_OF_A_TIME = re.compile(r"(?i:time|date|(^|[\W_])(at|ts)$)|[a-z]At$")
_MOST_COLUMNS = 200  # that are searched for a time
_FEWEST_RIVALS = 5

_is_later = ~is_first & (order > order.shift()) & (source == source.shift())
_lies_above = position < position.shift()  # in the file, above the row that it follows


def check_guessed_time(log: Evidence) -> Doubt | None:
    """A `time` without a date that moves rows may be a duration, a countdown or a time of day."""
    if "order" not in log.plan.guessed or log.rules.row_is_episode:
        return None
    name, style = log.name("order:0"), log.plan.parser.orders["order:0"]
    dtype = log.plan.sample.schema["order:0"]
    is_undated = dtype == pl.Duration or (style.ticks is None and dtype != pl.Enum)
    if not (style.time_of_day or (is_undated and folded(name) == "time")):
        return None
    moved = log.rows.filter(_is_later & _lies_above)
    if moved.is_empty() or (not style.time_of_day and _is_shuffled_clock(log.rows)):
        return None
    return Doubt(
        f"{log.place(moved['position'].sort()[0])}: {name!r} has no date, and runs against the file's order. "
        "It may be a duration, a countdown, or a time of day that passes midnight: then keep the file's "
        f"order with --order '', or name another column. If it does order the rows, pass --order {name!r}."
    )


def _is_shuffled_clock(rows: pl.DataFrame) -> bool:
    """Whether the file runs both ways, while episodes all start at one time or each keeps to a short span."""
    spans = rows.group_by(episode).agg(start=order.min(), span=order.max() - order.min())
    if spans.height < 5 or not rows.select((_is_later & ~_lies_above).any()).item():
        return False
    is_distinct = not rows.select(is_tied(["order"]).any()).item()
    # Where every episode has its lowest time on its last row, that is a duration that was never measured.
    begins_last = rows.select((position == position.max().over(episode)).filter(is_first).all()).item()
    start, span = pl.col("start"), pl.col("span")
    is_short = 10 * span.filter(span > 0).median() < start.quantile(0.75) - start.quantile(0.25)
    return bool(spans.select(is_short | ((start.n_unique() == 1) & is_distinct & (not begins_last))).item())


def check_unused_times(log: Evidence) -> Doubt | None:
    """Nothing orders the rows, and the file runs against a column of times, with none on its side."""
    rules, ids = log.rules, log.plain_ids
    if rules.orders or rules.row_is_episode or log.plan.options.columns.order or rules.reverses_ties:
        return None
    if not ids and (rules.ids or rules.has_next_state):
        return None
    cells, against = log.first_cells, []
    roles = log.plan.selections[0].roles
    used = {name for role in roles.keys() - {"segment"} for name in roles[role] if isinstance(name, str)}
    for name in [name for name in log.plan.tables[0].columns if name not in used][:_MOST_COLUMNS]:
        if (times := _read_times(cells[name], log)) is None:
            continue
        change = pl.col(name).diff().over(ids) if ids else pl.col(name).diff()
        changes = cells.select(ROW, *ids, times.alias(name)).drop_nulls(name).with_columns(change)
        back, forth = changes.filter(pl.col(name) < 0), changes.filter(pl.col(name) > 0)
        if back.height > (0 if ids else forth.height):  # without ids, time may go back between episodes
            against.append((name, back[ROW][0]))
        elif forth.height:
            return None
    if not against:
        return None
    name, at = against[0]
    return Doubt(
        f"{log.place(at)}: {name!r} goes back in time, and no column orders the rows. Pass --order {name!r} "
        "to sort by it, or --order '' to keep the file's order."
    )


def _read_times(cells: pl.Series, log: Evidence) -> pl.Series | None:
    """A column as numbers that sort, if it holds times with a date."""
    filled = cells.drop_nulls().head(100)
    is_time = cells.dtype in (pl.Date, pl.Datetime) or (cells.dtype == pl.String and may_be_times(filled))
    is_named = _NAME_OF_A_TIME.search(cells.name) and (cells.dtype == pl.String or cells.dtype.is_numeric())
    if len(filled) and (is_time or is_named):
        with suppress(DataError):  # what cannot be read is no evidence
            numbers = log.plan.parser.numbers
            style = order_style(cells.to_frame().lazy(), filled, numbers, None, alone=True)
            return style.read(cells, numbers) if style.ticks and not style.time_of_day else None
    return None


def check_ties(log: Evidence) -> Doubt | None:
    """In a file with the newest row first, tied rows may be newest first too. The other moves may tell."""
    if not log.tally["tied"] or len(log.rules.orders) > 1 or log.plan.options.columns.ties:
        return None
    ways = log.rows.select(back=(_is_later & _lies_above).sum(), forth=(_is_later & ~_lies_above).sum())
    if ways["back"][0] <= 20 * ways["forth"][0]:
        return None
    tied, state = is_tied(["order"]), pl.col("state")
    is_alone = ~tied & ~tied.shift(-1, fill_value=False)
    moves = log.steps.with_columns(before=state.shift())
    sure = moves.filter(~is_first & is_alone & is_alone.shift()).select("before", "state").unique()
    unsure = moves.filter(tied & (state != pl.col("before")))
    if unsure.is_empty() and not log.tally["after_terminal"]:
        return None
    as_filed, in_reverse = (
        unsure.join(sure, left_on=pair, right_on=["before", "state"], how="semi").height
        for pair in (["before", "state"], ["state", "before"])
    )
    if as_filed > 0.9 * unsure.height > 2 * in_reverse:
        return None
    name = log.name("order:0")
    said = f"The file has its newest rows first, and {log.tally['tied']:,} tie with another in {name!r}."
    if in_reverse > 0.9 * unsure.height > 2 * as_filed:
        return Doubt(f"{said} They fit the log's other moves only in reverse.", {"ties": "reverse"})
    return Doubt(
        f"{log.rules.sources[0]}: {said} Pass --ties reverse if those are newest first too, or --ties file "
        "if not; or name a second column with --order."
    )


def check_rival_moves(log: Evidence) -> Doubt | None:
    """Many rows leave a state that the row above has just left, at the same time and for another state."""
    rules = log.rules
    if not (rules.has_next_state and log.tally["tied"]) or log.plan.options.columns.ties:
        return None
    if len(rules.orders) > 1 or rules.has("weight"):
        return None
    state, ahead = pl.col("state"), pl.col("next_state")
    goes_elsewhere = (ahead.shift() != state) & (ahead.shift() != ahead)
    rivals = log.steps.filter(is_tied(["order"]) & (state == state.shift()) & goes_elsewhere)
    if rivals.height < max(_FEWEST_RIVALS, log.steps.height / 5):
        return None
    return Doubt(
        f"{log.place(rivals['position'].sort()[0])}: The episode leaves one state for two others at the same "
        f"{log.name('order:0')!r}, as in {rivals.height / log.steps.height:.0%} of the rows. If the log "
        "lists every move that was possible, keep those that happened with --where: see 'Patient visits' in "
        "the recipes. If all of them happened, pass --ties file."
    )
