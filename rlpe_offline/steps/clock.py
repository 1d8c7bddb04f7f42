"""How a log tells time: what measures its waits, in which unit, and until when open episodes were seen."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.options.parsers import LAST_ROW, SECONDS
from rlpe_offline.parsing.plan import ReadPlan


@dataclass(frozen=True)
class Clock:
    """The column that measures waits: --duration, or else the order.

    Waits are in seconds if `in_seconds`, and otherwise in whatever that column counts.
    """

    name: str
    ticks: float  # of the column, for each unit of a wait
    in_seconds: bool
    dated: bool  # all episodes share one calendar
    keeps_waits: bool  # they are counted, and not only paid for
    has_ages: bool  # open episodes may have been watched beyond their last row
    as_of: float | None  # until then, if the user said so
    elapsed_unit: float | None  # the ticks for which --elapsed-reward pays 1
    rate_unit: float | None  # the ticks for which --reward-rate pays its X

    def describe(self, time: float) -> str:
        """Write a time as the order column might."""
        if not self.dated:
            return f"{time * self.ticks:.10g}"
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(time))
        return str(moment).removesuffix(" 00:00:00")


def make_clock(plan: ReadPlan, *, needs_waits: bool) -> Clock | None:
    """Settle the clock, if the options or the log's open episodes call for one."""
    options, has_duration = plan.options, "duration" in plan.columns
    time, rewards, finished = options.time, options.rewards, options.endings.finished
    asked: dict[str, object] = {
        "--duration": has_duration,
        "--as-of": time.as_of not in (None, LAST_ROW),
        "--time-unit": time.time_unit,
        "--reward-rate": rewards.reward_rate,
        "--discount, --every or --horizon in time": needs_waits,
    }
    flags = [flag for flag, given in (asked | {"--elapsed-reward": rewards.elapsed_reward}).items() if given]
    # On a row with a next state, a time may be when the wait began or when it ended.
    shows_ages = len(plan.parser.orders) == 1 and "next_state:0" not in plan.columns
    watched = bool(asked["--as-of"]) or (time.as_of is None and options.shaping.session_gap is None)
    has_ages = finished is not None and finished is not True and (has_duration or (shows_ages and watched))
    if not (flags or has_ages):
        return None
    name, ticks, dated = _duration_column(plan) if has_duration else _order_column(plan, flags)
    if asked["--as-of"] and (has_duration or not has_ages):
        raise UsageError(
            "--as-of dates the open last rows that --finished marks, in a log of events. "
            + ("--duration says how long they have waited already." if has_duration else "This log has none.")
        )
    is_plain = ticks is None
    if ticks is None and time.time_unit:
        ticks = 1 / SECONDS[time.time_unit]
    if rewards.reward_rate and not (is_plain or time.time_unit):
        raise UsageError("--reward-rate pays for each unit of time. Name that unit with --time-unit.")
    return Clock(
        name=name,
        ticks=ticks or 1.0,
        in_seconds=ticks is not None,
        dated=dated,
        keeps_waits=has_ages or any(asked.values()),
        has_ages=has_ages,
        as_of=_read_as_of(plan, ticks or 1.0) if asked["--as-of"] else None,
        elapsed_unit=_elapsed_unit(plan, name, ticks),
        rate_unit=(SECONDS[time.time_unit] * ticks if time.time_unit and ticks else 1.0)
        if rewards.reward_rate
        else None,
    )


def _duration_column(plan: ReadPlan) -> tuple[str, float | None, bool]:
    """Its name, its ticks a second, and that it has no dates. Typed durations are read as seconds."""
    if plan.options.layout.wide or "path" in plan.columns:
        raise UsageError("A row is a whole episode here, so --duration cannot time its states.")
    return (
        plan.parser.names["duration"],
        1.0 if plan.sample.schema["duration"] == pl.Duration else None,
        False,
    )


def _order_column(plan: ReadPlan, flags: list[str]) -> tuple[str, float | None, bool]:
    """Its name, its ticks a second if it holds times, and whether those are dates."""
    if len(plan.parser.orders) != 1:
        raise DataError(f"{flags[0]} needs the time of each row. Name that one column with --order.")
    style = plan.parser.orders["order:0"]
    dated = plan.has_clock and not style.time_of_day and plan.sample.schema["order:0"] != pl.Duration
    return plan.parser.names["order:0"], style.ticks, dated


def _elapsed_unit(plan: ReadPlan, name: str, ticks: float | None) -> float | None:
    unit = plan.options.rewards.elapsed_reward
    if unit is None:
        return None
    if unit == "raw":
        role = "duration" if "duration" in plan.columns else "order:0"
        if plan.sample.schema[role].is_temporal() or (role == "order:0" and plan.parser.orders[role].time):
            raise DataError(f"--elapsed-reward: the column {name!r} holds times. Give a unit, such as days.")
        return 1.0
    if ticks is None:
        raise DataError(
            f"--elapsed-reward: the column {name!r} holds plain numbers. Give raw, name a column of times "
            "with --order, or say what they count with --time-unit."
        )
    return SECONDS[unit] * ticks


def _read_as_of(plan: ReadPlan, ticks: float) -> float:
    """Read --as-of as a cell of the order column, or else as ISO 8601."""
    text, style = str(plan.options.time.as_of), plan.parser.orders["order:0"]
    column = plan.sample.schema["order:0"]
    if (
        not column.is_temporal()
        and (cell := style.read(pl.Series([text]), plan.parser.numbers)[0]) is not None
    ):
        return float(cell / ticks)
    try:
        moment = datetime.fromisoformat(text) if plan.has_clock else None
    except ValueError:
        moment = None
    if moment is None:
        like = "a time such as 2026-03-31T18:00:00Z" if plan.has_clock else "a number like the order's"
        raise UsageError(f"--as-of takes {like}, or last-row, not {text!r}.")
    utc = pl.Series([moment])
    if moment.tzinfo is None:  # it is meant in the column's own zone
        utc = utc.dt.replace_time_zone(getattr(column, "time_zone", None), ambiguous="latest")
    return float(utc.dt.epoch("us")[0] / 1e6)
