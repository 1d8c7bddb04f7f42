"""How a log will be understood, from its first rows. It goes as far as it can where `evaluate` would stop."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from rlpe_offline.analysis.first_rows import described_columns, first_rows, whole_episodes
from rlpe_offline.counting.describing import account_of
from rlpe_offline.counting.log import Log
from rlpe_offline.counting.settling import Settled, settled
from rlpe_offline.counting.trajectories import Trajectories, single_steps
from rlpe_offline.errors import DataError
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.sources.roles import USUAL_NAMES, Roles, chosen_roles, column_named, find_roles, folded
from rlpe_offline.steps.rules import Rules, check_rewards

_NO_STEPS = pl.Schema(
    dict.fromkeys(("episode", "step", "state", "action", "reward", "next_state", "then"), pl.Null)
)


@dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """
    columns  column, type, role, chosen_by ('option', 'format' or 'name'), distinct, empty, examples
    steps    episode, step, state, action, reward, next_state, then ('goes on', 'ends', 'terminal', 'cut'
             or 'unsettled'): the steps of the first rows. Empty if none could be made
    summary  sources, rows_seen, whole (those are all the rows), mapping, problems (why `evaluate` would
             stop), notes, command and config; with steps, also rows, endings, edges and assumptions
    """

    columns: pl.DataFrame
    steps: pl.DataFrame
    summary: dict[str, Any]

    def __repr__(self) -> str:
        roles = ", ".join(f"{role}={'+'.join(names)}" for role, names in self.summary["mapping"].items())
        return "\n  ".join([f"Inspection({roles})", *self.summary["problems"]])


def inspect(log: Log) -> Inspection:
    head, heights, whole = first_rows(log)
    problems: list[str] = []
    roles, steps = _likely_roles(log), _NO_STEPS.to_frame()
    summary: dict[str, Any] = {"notes": []}
    with _noting(problems):
        rows, rules = head.plan({"propensity": ()})
        roles = rows.selections[0].roles
        with _noting(problems):
            check_rewards(rules)
        rewarded = not problems
        enough = head if whole else whole_episodes(head, heights, rows, rules)
        steps, summary = _understood(enough or head, roles, problems, complete=enough is not None)
        steps = steps if rewarded else steps.with_columns(reward=pl.lit(None, pl.Float64))
    summary.pop("log_options", None)
    summary |= {
        "sources": [table.name for table in log.tables],
        "rows_seen": sum(heights),
        "whole": whole,
        "mapping": {role: [str(column) for column in columns] for role, columns in roles.items()},
        "problems": list(dict.fromkeys(problems)),
    }
    return Inspection(_with_roles(described_columns(head.tables[0]), roles, log), steps, summary)


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        problems.append(str(error))


def _likely_roles(log: Log) -> Roles:
    """For a log whose roles may not be settled: each role with all its candidates."""
    columns = log.tables[0].columns
    with _noting([]):
        return find_roles(columns, log.options)
    roles: Roles = {}
    for role, names in USUAL_NAMES.items():
        spellings = {folded(name) + plural for name in (role, *names) for plural in ("", "s")}
        roles[role] = tuple(column for column in columns if folded(column) in spellings)
    return {role: names for role, names in (roles | chosen_roles(log.options)).items() if names}


def _with_roles(columns: pl.DataFrame, roles: Roles, log: Log) -> pl.DataFrame:
    given, hints = chosen_roles(log.options), log.tables[0].hints
    played: dict[str | None, list[str]] = {}
    for role, names in roles.items():
        for name in names:
            with _noting([]):
                played.setdefault(column_named(name, log.tables[0].columns), []).append(role)

    def chooser(role: str) -> str:
        return "option" if role in given or role == "wide" else "format" if role in hints else "name"

    parts = [played.get(name) for name in columns["column"]]
    return columns.insert_column(
        2, pl.Series("role", [part and ", ".join(part) for part in parts], pl.String)
    ).insert_column(3, pl.Series("chosen_by", [part and chooser(part[0]) for part in parts], pl.String))


def _understood(
    log: Log, roles: Roles, problems: list[str], *, complete: bool
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """`complete` is false if the last episode may go on beyond these rows."""
    rows, rules = log.plan({"propensity": (), "segment": roles.get("episode", ())})
    steps = single_steps(rows, rules)
    account = steps.account
    if not complete and account.tally["ended"] + account.tally["cut"] <= 1:
        account.problems.pop("unsettled", None)
    unsettled = account.problems.get("unsettled")
    # Each further try sets one kind of refusal aside, so that the next shows, and at last the steps.
    shaping = rows.options.shaping
    for bins, waiting in ((shaping.bins, account.problems), (0, account.problems), (0, {})):
        with _noting(problems):
            relaxed = replace(steps, account=replace(account, problems=waiting))
            whole = settled(relaxed, rules, replace(shaping, bins=bins))
            table, summary = _described(whole, rows, rules, unsettled=unsettled in problems)
            return table if complete else table[:-1], summary
    return _NO_STEPS.to_frame(), {"notes": []}


def _described(
    whole: Settled, rows: ReadPlan, rules: Rules, *, unsettled: bool
) -> tuple[pl.DataFrame, dict[str, Any]]:
    counts = whole.counts()
    walks = Trajectories(counts, whole, timed=False)
    steps, labels = walks.steps, counts.states["state"]
    names = walks.episodes.get_column(
        "segment", default=pl.int_range(1, walks.episodes.height + 1, eager=True)
    )
    is_last = pl.col("episode").ne_missing(pl.col("episode").shift(-1))
    terminal = counts.states["terminal"]
    then = (
        pl.when(terminal.gather(steps["next_state"]))
        .then(pl.lit("terminal"))
        .when(is_last & unsettled & ~pl.lit(terminal.gather(steps["state"])))
        .then(pl.lit("unsettled"))
        .when("ends")
        .then(pl.lit("ends"))
        .when((is_last & (not whole.loose)) | pl.col("next_state").is_null())
        .then(pl.lit("cut"))
        .otherwise(pl.lit("goes on"))
    )
    table = steps.select(
        episode=names.gather(steps["episode"]),
        step=pl.int_range(1, pl.len() + 1).over("episode"),
        state=labels.gather(steps["state"]),
        action=counts.actions.gather(steps["action"]),
        reward="reward",
        next_state=labels.gather(steps["next_state"]),
        then=then,
    )
    return table, account_of(whole, rows, rules) | ({"endings": None} if unsettled else {})
