"""Says in words and figures how a log was understood, and what became of each row."""

from collections import Counter
from typing import Any

from rlpe_offline.counting.settling import Settled, with_weights
from rlpe_offline.findings import Finding
from rlpe_offline.json_data import as_plain
from rlpe_offline.options.groups import LogOptions, ModelOptions, Resources
from rlpe_offline.parsing.labels import as_typed
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.sources.secrets import masked
from rlpe_offline.steps.pairing import Steps
from rlpe_offline.steps.rules import Rules

FATES = (
    "used",
    "filtered",
    "after_terminal",
    "gap",
    "open",
    "weightless",
    "skipped",
)  # they add up to `read`


def account_of(settled: Settled, rows: ReadPlan, rules: Rules) -> dict[str, Any]:
    steps, roles = settled.steps, rows.selections[0].roles
    tally = steps.account.tally
    causes = Counter(cause for rejects in steps.account.rejects for cause in rejects["cause"])
    account: dict[str, Any] = {
        "sources": rules.sources,
        "mapping": {role: [str(column) for column in columns] for role, columns in roles.items()},
        "log_options": plain_options(rows.options),
        "edges": {rules.parts[part]: list(edges) for part, edges in rules.edges.items()},
        "rows": {name: tally[name] for name in ("read", *FATES, "tied", "empty_rewards")},
        "skipped_by_cause": dict(causes.most_common(20)),
        "endings": None if settled.loose else {name: tally[name] for name in ("at_terminal", "ended", "cut")},
        "assumptions": [*_endings(rows, rules, settled.loose), *_rewards(rows, rules)],
        "notes": [*rows.notes, *settled.notes, *_doubts(steps, rows, rules, settled.loose)],
    }
    if tally["unfolded"]:
        account["assumptions"].insert(
            0,
            f"Each of {tally['unfolded']:,} rows is an episode, unfolded into a row for each state.",
        )
    if rules.rewards.reward_on == "enter" and rules.has("reward"):
        account["first_row_reward"] = tally["first_rewards"] / (
            with_weights(steps.starts)["weight_sum"].sum() or 1
        )
    return account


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


def _column(rows: ReadPlan, role: str) -> str:
    return repr(rows.parser.names[role])


def _endings(rows: ReadPlan, rules: Rules, loose: bool) -> list[str]:
    endings, said = rules.endings, []
    if rules.one_step:
        return ["Each row is an episode of one step."]
    if loose:
        said.append("The rows do not chain into episodes, so they are read as loose steps.")
    if endings.terminal:
        later = "start a new episode" if endings.after_terminal == "restart" else "are dropped"
        said.append(f"Reaching {_some(endings.terminal)} ends an episode; later rows {later}.")
    if endings.step_limit:
        said.append(f"Episodes of {endings.step_limit:,} steps were cut, and would have gone on.")
    others = "Other episodes" if endings.terminal or endings.step_limit else "Episodes"
    if isinstance(endings.finished, bool):
        said.append(f"{others} {'ended with their last row' if endings.finished else 'are still open'}.")
    elif endings.finished is not None:
        said.append(
            f"{others} ended if {_column(rows, 'finished')} is true on their last row, else are open."
        )
    elif rules.has("terminated"):
        said.append(f"{others} end where {_column(rows, 'terminated')} is true; any other last row was cut.")
    elif rules.has("truncated"):
        said.append(
            f"{others} were cut where {_column(rows, 'truncated')} is true; any other last row ended."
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


def _rewards(rows: ReadPlan, rules: Rules) -> list[str]:
    rewards, parts = rules.rewards, []
    if rules.has("conversions"):
        parts.append(
            f"{_column(rows, 'reward')}, shared among the conversions"
            if rules.has("reward")
            else "1 for each conversion"
        )
    elif rules.has("reward"):
        moment = "entering" if rewards.reward_on == "enter" else "leaving"
        whole_path = rules.has("path") or rules.has("wide")
        parts.append(
            f"{_column(rows, 'reward')}, earned on {moment} "
            + ("the last state" if whole_path else "the row's state")
        )
    parts += [f"{amount:g} on entering {as_typed([label])[0]}" for label, amount in rewards.reward_for]
    if rewards.step_reward is not None:
        parts.append(f"{rewards.step_reward:g} for each move")
    if rewards.elapsed_reward:
        unit = "" if rewards.elapsed_reward == "raw" else f", in {rewards.elapsed_reward}"
        parts.append(f"the change in {_column(rows, 'order:0')} to the next row{unit}")
    return [f"The reward is {'; plus '.join(parts)}."] if parts else []


def _doubts(steps: Steps, rows: ReadPlan, rules: Rules, loose: bool) -> list[str]:
    notes: list[str] = []
    lengths = +steps.account.lengths
    longest = max(lengths, default=0)
    piled = lengths[longest] >= max(
        5, lengths.total() / 100, 5 * max(lengths[longest - 1], lengths[longest - 2])
    )
    if longest > 2 and piled and not loose and not rules.endings.step_limit:
        notes.append(
            Finding(
                "endings",
                f"{lengths[longest]:,} episodes end after exactly {longest:,} steps, and none later. "
                f"If that is a time limit and not their natural end, pass --step-limit {longest}.",
            )
        )
    if rows.options.shaping.bins and (whole := len(rules.parts) - len(rules.edges)):
        notes.append(
            f"--bins left {whole:,} of the state's {len(rules.parts):,} parts as labels: no fractions."
        )
    if unplaced := steps.account.tally["unplaced"]:
        notes.append(f"{unplaced:,} skipped rows could be placed in no episode, so they leave no gap.")
    resources = rows.options.resources
    if rules.undelimited and (resources.executor or resources.scheduler):
        notes.append("Without episode ids rows cannot be shared out, so they were counted in this process.")
    return notes
