"""The options that turn typed rows into steps, settled and checked before the first batch."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.options.groups import Endings, Rewards
from rlpe_offline.options.parsers import SECONDS
from rlpe_offline.parsing.columns import MOST_PARTS, ROW, SOURCE, key_columns
from rlpe_offline.parsing.layouts import is_folded
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.sources.roles import folded
from rlpe_offline.sources.tables import UNORDERED
from rlpe_offline.steps.clock import Clock, make_clock
from rlpe_offline.steps.states import StateEncoder

ROWS_A_SOURCE = 2**40  # the positions that each source has to itself


@dataclass(frozen=True)
class Rules:
    """All that `make_steps` needs to know beside the rows. It is plain data, and travels to workers."""

    columns: tuple[str, ...]
    sources: tuple[str, ...]
    encoder: StateEncoder
    endings: Endings
    rewards: Rewards
    scope: str | None
    reverses_ties: bool
    cut_wins: bool  # the end flag is Gym's `done`, which is also set at a time limit
    episode_roles: tuple[str, ...]  # those that a last row holds for its whole episode
    guessed_flags: str  # what to add to a refusal that end flags cause, if their columns were guessed
    one_step: bool
    skips: bool  # bad rows are gaps
    timed: bool  # the order is a clock
    unordered: bool  # the rows came in no fixed order, so nothing can break a tie
    session_gap: float | None  # in the order column's own ticks
    clock: Clock | None

    def has(self, role: str) -> bool:
        return role in self.columns or f"{role}:0" in self.columns

    @cached_property
    def ids(self) -> list[str]:
        """The columns that tell episodes apart, if there are any."""
        named = key_columns(self.columns, "episode")
        return [*named, SOURCE] if named and self.scope == "file" and self.has(SOURCE) else named

    @cached_property
    def orders(self) -> list[str]:
        return key_columns(self.columns, "order")

    @property
    def has_next_state(self) -> bool:
        return self.has("next_state")

    @property
    def row_is_episode(self) -> bool:
        return self.one_step or self.has("path") or self.has("wide")

    @property
    def undelimited(self) -> bool:
        """Whether episodes have to be found from flags, next states and the like."""
        return not (self.ids or self.row_is_episode)

    @property
    def ids_are_environments(self) -> bool:
        """Whether an id holds one episode after another."""
        return bool(self.ids) and self.endings.after_terminal == "restart"

    @property
    def flagged(self) -> bool:
        return self.has("terminated") or self.has("truncated")

    @property
    def marks_endings(self) -> bool:
        return bool(self.endings.terminal) or self.endings.finished is not None or self.flagged

    @property
    def may_be_open(self) -> bool:
        return self.endings.finished is not None and self.endings.finished is not True

    @property
    def derives_rewards(self) -> bool:
        """Whether options supply rewards, beside any column."""
        rewards = self.rewards
        return bool(rewards.reward_for or rewards.step_reward is not None or self.pays_for_time)

    @property
    def pays_for_time(self) -> bool:
        return bool(self.rewards.elapsed_reward or self.rewards.reward_rate)

    @property
    def pays_until_next_row(self) -> bool:
        """Whether a step's reward is known only from the time of the row after it."""
        return self.pays_for_time and not self.has("duration")

    @property
    def row_limit(self) -> int | None:
        """The rows of an episode that hit --step-limit. Rewards on entering need one row more than steps."""
        return self.endings.step_limit and self.endings.step_limit + (self.rewards.reward_on == "enter")

    @property
    def position(self) -> pl.Expr:
        """A number for each row that follows the order of the files."""
        row = pl.col(ROW).cast(pl.Int64)
        return row + pl.col(SOURCE).cast(pl.Int64) * ROWS_A_SOURCE if self.has(SOURCE) else row

    def find(self, rows: pl.DataFrame, condition: pl.Expr) -> int | None:
        """The index of the row that comes first in the files, of those that meet a condition."""
        meets = rows.select(condition).to_series()
        if not meets.any():
            return None
        return int(rows.select(pl.when(meets).then(self.position).arg_min()).item())

    def place(self, rows: pl.DataFrame, index: int) -> str:
        """Where a row is, for a message."""
        row = rows.row(index, named=True)
        source = self.sources[row.get(SOURCE, 0)]
        ids = [str(row[column]) for column in key_columns(rows.columns, "episode")]
        return f"{source}, episode {'|'.join(ids)!r}" if ids else f"{source}, row {row[ROW]}"


def make_rules(plan: ReadPlan, encoder: StateEncoder, *, needs_waits: bool = False) -> Rules:
    """Settle the rules for a log, and refuse options that do not fit it."""
    options = plan.options
    rules = Rules(
        columns=tuple(plan.columns),
        sources=tuple(plan.parser.sources),
        encoder=encoder,
        endings=options.endings,
        rewards=options.rewards,
        scope=options.columns.episode_scope,
        reverses_ties=options.columns.ties == "reverse" and "episode:0" in plan.columns,
        cut_wins=is_guessed_as(plan, "terminated", "done") and "truncated" in plan.columns,
        episode_roles=_episode_roles(plan),
        one_step=options.layout.one_step,
        guessed_flags=plan.describe_guesses("terminated", "truncated"),
        skips=plan.parser.skip,
        timed=plan.has_clock,
        unordered=any(UNORDERED in table.schema for table in plan.tables),
        session_gap=_session_gap(plan),
        clock=make_clock(plan, needs_waits=needs_waits),
    )
    _check_episodes(rules)
    _check_row_order(plan, rules)
    _check_states(rules, declared=options.shaping.states is not None)
    return rules


def is_guessed_as(plan: ReadPlan, role: str, *words: str) -> bool:
    """Whether a role's column was taken for its name, and that has one of these words in it."""
    return role in plan.guessed and any(w in folded(str(plan.selections[0].roles[role][0])) for w in words)


def _episode_roles(plan: ReadPlan) -> tuple[str, ...]:
    own, names = plan.tables[0].hints.get("episode_columns", ()), plan.parser.names
    roles = [role for role in ("reward", "terminated", "truncated", "finished") if role in names]
    if is_folded(plan.columns):
        return tuple(dict.fromkeys(roles + ["reward"] * ("conversions" in names)))
    return tuple(role for role in roles if names[role] in own)


def _session_gap(plan: ReadPlan) -> float | None:
    """The gap in the order column's own ticks."""
    gap, unit = plan.options.shaping.session_gap, plan.options.time.time_unit
    if gap is None:
        return None
    if len(plan.parser.orders) != 1:
        raise DataError("--session-gap needs the time of each row. Name that one column with --order.")
    style = plan.parser.orders["order:0"]
    holds = f"--session-gap: the order column {plan.parser.names['order:0']!r} holds"
    if not isinstance(gap, str):
        if style.time or plan.sample.schema["order:0"].is_temporal():
            raise DataError(f"{holds} times. Give a unit, such as 30m.")
        return gap
    if not (ticks := style.ticks or (1 / SECONDS[unit] if unit else None)):
        raise DataError(
            f"{holds} plain numbers. Give a bare number, name a column of times with --order, or say what "
            "they count with --time-unit."
        )
    return float(gap.removesuffix("s")) * ticks


def _check_episodes(rules: Rules) -> None:
    restarts = rules.endings.terminal and rules.endings.after_terminal == "restart"
    delimiters = (
        rules.flagged,
        rules.has_next_state,
        rules.endings.step_limit,
        rules.session_gap,
        restarts,
    )
    if rules.undelimited and not any(delimiters):
        raise DataError(
            f"{rules.sources[0]}: Nothing says where one episode ends and the next begins. Use "
            "--episode, --terminated or --next-state, or --one-step if each row stands alone. "
            "If all rows are one episode, pass --episode 1."
        )
    if rules.endings.autoreset in ("next-step", "same-step") and (rules.row_is_episode or not rules.flagged):
        raise UsageError("--autoreset needs a row for each step, with --terminated or --truncated.")
    if rules.rewards.reward_on == "enter" and (rules.has_next_state or rules.one_step):
        raise UsageError("Each row here is a whole step, with its own reward: leave out --reward-on enter.")
    if rules.pays_until_next_row and rules.has_next_state and not rules.marks_endings:
        raise DataError(
            f"{rules.sources[0]}: The time that an episode's last step took is not logged. Give each "
            "step's length with --duration, or pass --finished false to leave that step out."
        )
    if rules.one_step and (rules.rewards.reward_for or rules.rewards.step_reward is not None):
        raise UsageError("With --one-step no row moves to a state, so its reward must come from --reward.")


def _check_row_order(plan: ReadPlan, rules: Rules) -> None:
    if rules.row_is_episode or plan.options.columns.order or (rules.orders and rules.ids):
        return
    for table in plan.tables:
        if UNORDERED in table.schema and not (rules.undelimited and rules.has_next_state):
            raise DataError(
                f"{table.name}: A database returns these rows in no fixed order. Name the column that orders "
                "them with --order, sort them with ORDER BY in -O query, or pass --order '' to take them as "
                "they come."
            )


def check_rewards(rules: Rules) -> None:
    """Refuse a log in which nothing can be earned."""
    if not (rules.derives_rewards or rules.has("reward") or rules.has("conversions")):
        raise DataError(
            f"{rules.sources[0]}: The log has no reward. Name its column with --reward, or supply one with "
            "--reward-for STATE=X, --step-reward X or --elapsed-reward UNIT."
        )


def _check_states(rules: Rules, *, declared: bool) -> None:
    following = len(key_columns(rules.columns, "next_state"))
    if following and following != len(rules.encoder.parts):
        raise DataError(
            f"The state has {len(rules.encoder.parts)} parts and the next state {following}. "
            "Give --next-state once for each --state, in the same order."
        )
    if rules.encoder.history * len(rules.encoder.parts) > MOST_PARTS:
        raise DataError(f"--history would make a state of over {MOST_PARTS:,} parts. Use a shorter one.")
    if declared and rules.encoder.history > 1:
        raise UsageError("--states lists single states, so it does not go with --history.")
