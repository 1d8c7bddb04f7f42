"""How a log was understood, and what became of each row, in words and figures."""

import copy
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from rlpe_offline.counting.group_by import with_weights
from rlpe_offline.counting.partial import PartialCounts
from rlpe_offline.errors import UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.json_data import as_plain
from rlpe_offline.options.groups import Column, LogOptions, ModelOptions, Resources
from rlpe_offline.parsing.labels import as_typed
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.sources.secrets import masked
from rlpe_offline.steps.account import FATES
from rlpe_offline.steps.rules import Rules

_TALLIES = ("rows", "endings", "skipped_by_cause")


@dataclass(frozen=True)
class Provenance:
    """Where counts come from. Its fields go into a result's summary under their own names."""

    sources: tuple[str, ...] = ()
    mapping: Mapping[str, tuple[Column, ...]] = field(default_factory=dict)  # the columns of each role
    log_options: Mapping[str, Any] = field(default_factory=dict)  # as JSON
    rows: Mapping[str, int] = field(default_factory=dict)  # the row account
    endings: Mapping[str, int] | None = None  # episodes by how they end; None for loose steps
    skipped_by_cause: Mapping[str, int] = field(default_factory=dict)
    assumptions: tuple[Finding, ...] = ()
    notes: tuple[Finding, ...] = ()
    first_row_reward: float | None = None  # what an episode earned on entering its first state
    wait_unit: str | None = None  # of any waits that are kept: 'seconds', or 'raw' for the log's own

    @property
    def is_model(self) -> bool:
        """Whether the rows were a model's known chances, and not a log."""
        return "probability" in self.mapping

    def require_log(self, what: str) -> None:
        """Refuse a model's known chances to something that needs logged steps."""
        if self.is_model:
            raise UsageError(
                f"{what} needs logged steps, and --probability says that these rows are a model."
            )

    def to_json(self) -> dict[str, Any]:
        """Its entries of a summary."""
        tallies = {name: None if (own := getattr(self, name)) is None else dict(own) for name in _TALLIES}
        return {
            "sources": list(self.sources),
            "mapping": {role: [str(column) for column in columns] for role, columns in self.mapping.items()},
            "log_options": copy.deepcopy(dict(self.log_options)),
            **tallies,
            "assumptions": list(self.assumptions),
            "notes": list(self.notes),
            **({} if self.first_row_reward is None else {"first_row_reward": self.first_row_reward}),
            **({} if self.wait_unit is None else {"wait_unit": self.wait_unit}),
        }

    @classmethod
    def from_json(cls, summary: Mapping[str, Any]) -> "Provenance":
        """Read it back from a saved summary."""
        own = {field.name: summary[field.name] for field in fields(cls) if field.name in summary}
        kinds = {finding["text"]: finding["kind"] for finding in summary.get("findings", ())}
        for name in ("assumptions", "notes"):
            own[name] = tuple(Finding(kinds.get(text, "reading"), text) for text in own.get(name, ()))
        own["mapping"] = {role: tuple(columns) for role, columns in own.get("mapping", {}).items()}
        own["sources"] = tuple(own.get("sources", ()))
        return cls(**own)

    def __add__(self, other: "Provenance") -> "Provenance":
        both: dict[str, Any] = {"first_row_reward": None}
        for name in _TALLIES:
            total: Counter[str] = Counter(getattr(self, name))
            total.update(getattr(other, name))
            both[name] = dict(total)
        for name in ("sources", "assumptions", "notes"):
            both[name] = tuple(dict.fromkeys([*getattr(self, name), *getattr(other, name)]))
        return replace(self, **both)


def describe_reading(
    counts: PartialCounts,
    plan: ReadPlan,
    rules: Rules,
    notes: list[Finding],
    *,
    loose: bool,
    as_of: float | None,
) -> Provenance:
    """Say how a log was read, from the account of its rows."""
    tally = counts.account.tally
    causes = Counter(cause for rejects in counts.account.rejects for cause in rejects["cause"])
    unfolded = f"Each of {tally['unfolded']:,} rows is an episode, unfolded into a row for each state."
    first_row_reward = None
    if rules.rewards.reward_on == "enter" and rules.has("reward"):
        first_row_reward = tally["first_rewards"] / float(
            with_weights(counts.starts)["weight_sum"].sum() or 1
        )
    return Provenance(
        sources=rules.sources,
        mapping=plan.selections[0].roles,
        log_options=plain_options(plan.options),
        rows={name: tally[name] for name in ("read", *FATES, "tied", "empty_rewards")},
        endings=None if loose else {name: tally[name] for name in ("at_terminal", "ended", "cut")},
        skipped_by_cause=dict(causes.most_common(20)),
        assumptions=(
            *([Finding("reading", unfolded)] if tally["unfolded"] else []),
            *(Finding("reading", said) for said in _order(plan, rules)),
            *(Finding("endings", said) for said in _endings(plan, rules, loose)),
            *(Finding("endings", said) for said in _watching(rules, as_of) if tally["open"]),
            *(Finding("rewards", said) for said in _rewards(plan, rules)),
        ),
        notes=(
            *(Finding("reading", note) for note in plan.notes),
            *notes,
            *_remarks(tally, plan, rules),
        ),
        first_row_reward=first_row_reward,
        wait_unit=("seconds" if clock.in_seconds else "raw")
        if (clock := rules.clock) and clock.keeps_waits
        else None,
    )


def plain_options(options: LogOptions | ModelOptions) -> dict[str, Any]:
    """The options that decide the result, as JSON. They can be passed back as keywords."""
    return {
        name: as_plain(value, lambda text: masked(str(text)))
        for name, value in options.given().items()
        if name not in (*Resources.names(), "bad_rows")
    }


def _some(labels: tuple[Any, ...]) -> str:
    more = [f"one of {len(labels) - 4:,} more"] if len(labels) > 5 else []
    return " or ".join([*as_typed(labels[: 4 if more else 5]), *more])


def _column(plan: ReadPlan, role: str) -> str:
    return repr(plan.parser.names[role])


def _endings(plan: ReadPlan, rules: Rules, loose: bool) -> list[str]:
    endings, said = rules.endings, []
    if rules.one_step:
        return ["Each row is an episode of one step."]
    if rules.has("probability"):
        said.append(f"The rows are a model with the known chances {_column(plan, 'probability')}.")
        said += ["Unless a policy is given, a state's actions are equally likely."] * rules.has("action")
    elif loose:
        said.append("The rows do not chain into episodes, so they are read as loose steps.")
    if endings.terminal:
        later = "start a new episode" if endings.after_terminal == "restart" else "are dropped"
        said.append(f"Reaching {_some(endings.terminal)} ends an episode; later rows {later}.")
    if endings.step_limit:
        said.append(f"Episodes of {endings.step_limit:,} steps were cut, and would have gone on.")
    if endings.autoreset == "next-step":
        said.append("The row after each ending only resets the environment, and is dropped.")
    if endings.autoreset == "same-step":
        said.append("The next state of a flagged row belongs to the next episode, and is not used.")
    others = "Other episodes" if endings.terminal or endings.step_limit else "Episodes"
    if isinstance(endings.finished, bool):
        said.append(f"{others} {'ended with their last row' if endings.finished else 'are still open'}.")
    elif endings.finished is not None:
        said.append(
            f"{others} ended if {_column(plan, 'finished')} is true on their last row, else are open."
        )
    elif rules.cut_wins:
        done, cut = _column(plan, "terminated"), _column(plan, "truncated")
        said.append(f"{others} end where {done} is true and {cut} is not; any other last row was cut.")
    elif rules.has("terminated"):
        said.append(f"{others} end where {_column(plan, 'terminated')} is true; any other last row was cut.")
    elif rules.has("truncated"):
        said.append(
            f"{others} were cut where {_column(plan, 'truncated')} is true; any other last row ended."
        )
    elif not rules.marks_endings:
        end = (
            "a next state that is empty or never left is the end"
            if rules.has("next_state")
            else "each last row ended its episode"
        )
        said.append(
            f"Nothing{' else' * bool(endings.step_limit)} marks endings, so the log is taken as complete: "
            f"{end}."
        )
    return said


def _watching(rules: Rules, as_of: float | None) -> list[str]:
    if as_of is None or rules.clock is None:
        return []
    if rules.has("duration"):
        return [f"Open episodes have been waiting for as long as {rules.clock.name!r} says."]
    until = f"Open episodes were watched until {rules.clock.describe(as_of)}"
    if rules.clock.as_of is not None:
        return [f"{until}."]
    return [f"{until}, the log's latest time. If each was seen only to its last row, pass --as-of last-row."]


def _rewards(plan: ReadPlan, rules: Rules) -> list[str]:
    rewards, parts = rules.rewards, []
    if rules.has("conversions"):
        parts.append(
            f"{_column(plan, 'reward')}, shared among the conversions"
            if rules.has("reward")
            else "1 for each conversion"
        )
    elif rules.has("reward"):
        moment = "entering" if rewards.reward_on == "enter" else "leaving"
        whole_path = rules.has("path") or rules.has("wide")
        parts.append(
            f"{_column(plan, 'reward')}, earned on {moment} "
            + ("the last state" if whole_path else "the row's state")
        )
    parts += [f"{amount:g} on entering {as_typed([label])[0]}" for label, amount in rewards.reward_for]
    if rewards.step_reward is not None:
        parts.append(f"{rewards.step_reward:g} for each move")
    if rewards.elapsed_reward:
        unit = "" if rewards.elapsed_reward == "raw" else f", in {rewards.elapsed_reward}"
        if rules.has("duration"):
            parts.append(f"the time in {_column(plan, 'duration')}{unit}")
        else:
            parts.append(f"the change in {_column(plan, 'order:0')} to the next row{unit}")
    per = (plan.options.time.time_unit or "unit of time").removesuffix("s")
    parts += [f"{amount:g} for each {per} in {as_typed([label])[0]}" for label, amount in rewards.reward_rate]
    return [f"The reward is {'; plus '.join(parts)}."] if parts else []


def _order(plan: ReadPlan, rules: Rules) -> list[str]:
    if rules.row_is_episode or rules.has("probability"):
        return []
    if not rules.orders or (rules.undelimited and rules.has_next_state):
        return [f"Rows are in {'the reverse of ' * rules.reverses_ties}the file's order."]
    names = ", then ".join(_column(plan, order) for order in rules.orders)
    return [f"Rows are ordered by {names}{', with ties in reverse file order' * rules.reverses_ties}."]


def _remarks(tally: Counter[str], plan: ReadPlan, rules: Rules) -> list[Finding]:
    notes, parts = [], len(rules.encoder.parts)
    if tree := rules.encoder.tree:
        notes.append(
            f"The observations are continuous, so they were grouped into {tree.nodes.count(None):,} learned "
            "states. To group them yourself, pass --bins N or --edges."
        )
    elif plan.options.shaping.bins and (whole := parts - len(rules.encoder.numeric)):
        notes.append(f"--bins left {whole:,} of the state's {parts:,} parts as labels: no fractions.")
    if unplaced := tally["unplaced"]:
        notes.append(f"{unplaced:,} skipped rows could be placed in no episode, so they leave no gap.")
    resources = plan.options.resources
    if rules.undelimited and (resources.executor or resources.scheduler):
        notes.append("Without episode ids rows cannot be shared out, so they were counted in this process.")
    findings = [Finding("reading", note) for note in notes]
    if moved := tally["segment_changes"]:
        episodes = f"{moved:,} episode{'s' * (moved > 1)}"
        findings.append(
            Finding("segments", f"The segment changes within {episodes}. Each goes by its first row.")
        )
    return findings
