"""The log options and model options. To add one, declare it here and give its type in `keywords`."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, Union

from rlpe_offline.errors import UsageError, did_you_mean
from rlpe_offline.options import parsers as kind
from rlpe_offline.options.parsers import Option, option
from rlpe_offline.options.parsers import flag_name as flag_name

if TYPE_CHECKING:
    import polars as pl

Column: TypeAlias = Union[str, "pl.Expr"]
TARGET_POLICY = "target-probability"  # what --policy calls the one that this column gives


@dataclass(frozen=True)
class Group:
    """A few options that belong together. Values are checked and normalised on the way in."""

    title: ClassVar[str]

    def __post_init__(self) -> None:
        for each in self.options():
            value = getattr(self, each.name)
            if value is not each.default:
                object.__setattr__(self, each.name, each.default if value is None else each.checked(value))

    @classmethod
    @cache
    def options(cls) -> tuple[Option, ...]:
        return tuple(kind.declared(each.name, each, cls.title) for each in fields(cls))

    @classmethod
    def names(cls) -> list[str]:
        return [declared.name for declared in fields(cls)]

    def updated(self, **keywords: Any) -> Self:
        refuse_unknown(keywords, self.names())
        return replace(self, **keywords)

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = ((declared, getattr(self, declared.name)) for declared in fields(self))
        return {
            declared.name: value
            for declared, value in values
            if not (type(value) is type(declared.default) and value == declared.default)
        }


def refuse_unknown(keywords: Mapping[str, Any], known: list[str]) -> None:
    for name in keywords:
        if name not in known:
            raise UsageError(f"There is no option {name!r} here.{did_you_mean(name, known)}")


def _column(help: str) -> Any:
    return option(help, kind.column, "COLUMN")


def _key(help: str) -> Any:
    return option(f"{help} Repeat for a composite key.", kind.columns, "COLUMN", repeat=True)


@dataclass(frozen=True)
class Columns(Group):
    title = "Columns (a name or a SQL expression; usual names need no option)"

    state: tuple[Column, ...] = _key("The state.")
    next_state: tuple[Column, ...] = _key("The next state, which makes each row a step.")
    episode: tuple[Column, ...] = _key("The episode, case or session.")
    order: tuple[Column, ...] = _key("A number or time that orders an episode's rows.")
    action: Column | None = _column("The action.")
    reward: Column | None = _column("The reward.")
    weight: Column | None = _column("How many times the row happened: a whole number.")
    survey_weight: Column | None = _column("Any other weight; n goes by effective sample size.")
    probability: Column | None = _column("The rows are a model's known chances, and not a log.")
    propensity: Column | None = _column("The logged chance of the action taken, to judge --policy by.")
    duration: Column | None = _column("The time spent in the row's state; on an open last row, so far.")
    target_probability: Column | None = _column("The chance that the policy to judge gives the action taken.")
    episode_scope: str | None = option(
        "Whether an id names one episode per file, or in all files.", kind.one_of("file", "all"), "file|all"
    )
    ties: str | None = option(
        "Rows of an episode with the same order happened as in the file, or in reverse.",
        kind.one_of("file", "reverse"),
        "file|reverse",
    )


@dataclass(frozen=True)
class Endings(Group):
    title = "How episodes end"

    terminated: Column | None = _column("True on a step that ended its episode.")
    truncated: Column | None = _column("True on a step after which the episode was cut.")
    terminal: tuple[Any, ...] = option(
        "Reaching this state, or any with PART=LABEL, ends the episode. Repeatable.",
        kind.several,
        "STATE",
        repeat=True,
    )
    finished: Column | bool | None = option(
        "A column, true or false: whether an episode's last row ended it.", kind.flag_or_column, "COLUMN"
    )
    step_limit: int | None = option("Episodes of this many steps were cut.", kind.whole(1), "N")
    after_terminal: str | None = option(
        "Rows after an ending are dropped, or start anew.", kind.one_of("drop", "restart"), "drop|restart"
    )
    autoreset: str | None = option(
        "How a Gymnasium vector environment's resets show in the log.",
        kind.one_of("next-step", "same-step", "off"),
        "next-step|same-step|off",
    )


@dataclass(frozen=True)
class Rewards(Group):
    title = "Rewards (they add up)"

    reward_on: str = option(
        "A row's reward is earned leaving its state, or was earned entering it.",
        kind.one_of("leave", "enter"),
        "leave|enter",
        "leave",
    )
    reward_for: tuple[tuple[Any, float], ...] = option(
        "Pay X on entering STATE. Repeatable.",
        kind.pairs(kind.number(), key_holds_equals=True),
        "STATE=X",
        repeat=True,
    )
    step_reward: float | None = option("Pay X for each move between two states.", kind.number(), "X")
    elapsed_reward: str | None = option(
        "Pay the time spent in each state: seconds, minutes and so on to years, or raw for plain numbers.",
        kind.one_of(*kind.SECONDS, "raw"),
        "UNIT",
    )
    reward_rate: tuple[tuple[Any, float], ...] = option(
        "Pay X for each unit of time spent in STATE. Repeatable.",
        kind.pairs(kind.number(), key_holds_equals=True),
        "STATE=X",
        repeat=True,
    )


@dataclass(frozen=True)
class Time(Group):
    title = "Time"

    as_of: str | None = option(
        "Until when open episodes were watched. For dates the default is the log's latest time.",
        kind.moment,
        "TIME|last-row",
    )
    time_unit: str | None = option(
        "What a numeric order or duration counts, and what a reward rate is per: seconds to years.",
        kind.one_of(*kind.SECONDS),
        "UNIT",
    )


@dataclass(frozen=True)
class Layout(Group):
    title = "Layout (by default a row is one step or event)"

    path: Column | None = _column("A row is a whole episode, such as 'a > b > c' or a list.")
    path_sep: str = option("What parts the states of a path.", str, "TEXT", ">")
    wide: str | None = option("The columns from FIRST to LAST are one episode's states.", str, "FIRST:LAST")
    one_step: bool = option("Every row is an episode, as in a bandit log.", kind.flag, default=False)


@dataclass(frozen=True)
class Shaping(Group):
    title = "Shaping"

    where: Column | None = option("Keep the rows for which this is true.", kind.column, "SQL")
    states: Any = option("The full state space, one label a line.", kind.path_or_labels, "FILE")
    bins: int | str | None = option(
        "Quantile bins for each continuous part of the state; 0 keeps each value as a label. "
        "auto, the default for continuous parts, learns the states.",
        kind.auto_or(kind.whole(0, 10_000)),
        "N|auto",
    )
    action_bins: int | None = option(
        "Quantile bins for each part of a continuous action; 0 keeps each value as a label.",
        kind.whole(0, 10_000),
        "N",
    )
    edges: tuple[tuple[str, tuple[float, ...]], ...] = option(
        "Bin edges for one part of the state. Repeatable.",
        kind.pairs(kind.ascending_numbers, key_holds_equals=True),
        "COLUMN=a,b,c",
        repeat=True,
    )
    history: int = option("The state is the last K states.", kind.whole(1, 64), "K", 1)
    session_gap: str | float | None = option(
        "A pause this long, such as 30m, starts a new episode.", kind.duration, "TIME"
    )


@dataclass(frozen=True)
class Reading(Group):
    title = "Reading"

    format: str | None = option("The format, if the file does not show it.", str, "NAME")
    format_options: tuple[tuple[str, Any], ...] = option(
        "An option for the format, such as sheet=2024. Repeatable.",
        kind.pairs(kind.anything),
        "KEY=VALUE",
        repeat=True,
        flags=("--format-option", "-O"),
    )
    time_format: str | None = option(
        "day-first, month-first, a pattern such as %d.%m.%Y, or an epoch unit: s, ms, us, ns.",
        kind.time_format,
        "FORMAT",
    )
    decimal: str | None = option(
        "The decimal mark of numbers that are written as text.", kind.one_of(".", ","), ".|,"
    )
    missing: tuple[Any, ...] = option(
        "This text in a state, action or id means empty; '' says that none does. Repeatable.",
        kind.several,
        "TEXT",
        repeat=True,
    )
    duplicates: str | None = option(
        "Rows that repeat in full are dropped, or kept.", kind.one_of("drop", "keep"), "drop|keep"
    )
    on_error: str = option(
        "Stop at a bad row, or treat it as a gap.", kind.one_of("stop", "skip"), "stop|skip", "stop"
    )
    bad_rows: Any = option("The CSV file that skipped rows are written to.", kind.path, "FILE")


@dataclass(frozen=True)
class Resources(Group):
    title = "Large logs"

    memory: int = option(
        "Past this much memory, rows are sorted through scratch files (default 2GB).",
        kind.byte_size,
        "SIZE",
        2 * 10**9,
    )
    scratch: Any = option("The folder for scratch files; on a cluster, a shared one.", kind.path, "DIR")
    scheduler: str | None = option("Count on the Dask cluster at this address.", str, "ADDRESS")
    executor: Executor | None = option("Count on this executor.", kind.anything, flags=())


@dataclass(frozen=True)
class ModelOptions(Group):
    title = "Model"

    gamma: float = option("The discount per step.", kind.number(0, 1), "0..1", 1.0)
    discount: str | None = option(
        "A discount by elapsed time, such as 3%/year, in place of the one per step.", kind.discount, "RATE"
    )
    horizon: int | str | None = option(
        "Count only the next H steps, or a time such as 5y.", kind.steps_or_time, "H"
    )
    start: Any = option("Take the start value here, not where episodes start.", kind.anything, "STATE")
    policy: Any = option(
        "'logged', 'uniform', or a table of state, action and probability.", kind.policy_source, "FILE"
    )
    smoothing: str = option("auto, none, laplace or laplace:ALPHA.", kind.smoothing_rule, "RULE", "auto")
    min_count: int = option("A state or pair with fewer steps is starved.", kind.whole(0), "N", 30)
    intervals: bool = option(
        "Give an interval for each value.", kind.flag, default=True, flags=("--intervals/--no-intervals",)
    )
    confidence: float = option("The intervals' level.", kind.number(0, 1, strict=True), "0..1", 0.95)
    value_range: tuple[float, float] | None = option(
        "All that a value can be, so that intervals cover outcomes never logged.", kind.number_range, "LO:HI"
    )
    target_width: float | None = option(
        "Say how many more episodes would make the start value's interval this wide.",
        kind.number(0, strict=True),
        "W",
    )

    @property
    def step_horizon(self) -> int | None:
        """The horizon, if it is a number of steps."""
        return None if isinstance(self.horizon, str) else self.horizon

    @property
    def has_time_horizon(self) -> bool:
        return isinstance(self.horizon, str)

    @property
    def is_discounted(self) -> bool:
        return self.gamma != 1 or self.discount is not None

    @property
    def goes_by_time(self) -> bool:
        """Whether the values depend on how long the steps took."""
        return self.discount is not None or self.has_time_horizon


@dataclass(frozen=True)
class LogOptions:
    """All that decides which steps a log holds, and how they are read."""

    columns: Columns = field(default_factory=Columns)
    endings: Endings = field(default_factory=Endings)
    rewards: Rewards = field(default_factory=Rewards)
    time: Time = field(default_factory=Time)
    layout: Layout = field(default_factory=Layout)
    shaping: Shaping = field(default_factory=Shaping)
    reading: Reading = field(default_factory=Reading)
    resources: Resources = field(default_factory=Resources)

    def groups(self) -> dict[str, Group]:
        return {declared.name: getattr(self, declared.name) for declared in fields(self)}

    def names(self) -> list[str]:
        return [name for group in self.groups().values() for name in group.names()]

    def updated(self, **keywords: Any) -> LogOptions:
        refuse_unknown(keywords, self.names())
        groups: dict[str, Any] = {
            title: group.updated(**{name: keywords[name] for name in group.names() if name in keywords})
            for title, group in self.groups().items()
        }
        return LogOptions(**groups)

    def given(self) -> dict[str, Any]:
        return {name: value for group in self.groups().values() for name, value in group.given().items()}


LOG_GROUPS = tuple(type(group) for group in LogOptions().groups().values())
GROUPS: tuple[type[Group], ...] = (*LOG_GROUPS[:4], ModelOptions, *LOG_GROUPS[4:])  # in the order of the help
CONFIG = kind.declared(
    "config",
    option("A TOML file of options, with `log` for what to read. Options given here win.", kind.path, "FILE"),
    "General",
)
OPTIONS = {each.name: each for group in GROUPS for each in group.options()} | {"config": CONFIG}

# The options of forecast
STEPS = option("How many periods to look ahead.", kind.whole(1, 10_000), "N", 12)
EVERY = option("The length of a period, such as 1mo. Without it a period is one step.", kind.period, "TIME")
