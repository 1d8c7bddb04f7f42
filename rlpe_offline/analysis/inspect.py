"""How a log will be understood, from its first rows. It goes as far as it can where `evaluate` would stop."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.evidence import find_doubt
from rlpe_offline.counting.log import Log
from rlpe_offline.counting.routes import count_log
from rlpe_offline.counting.whole_log import finish_counts
from rlpe_offline.errors import DataError
from rlpe_offline.findings import Finding
from rlpe_offline.parsing.columns import ROW, numbered
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.sources.roles import USUAL_NAMES, Roles, chosen_roles, column_named, find_roles, folded
from rlpe_offline.sources.tables import POLARS_FAILURES, Table, make_table, unreadable
from rlpe_offline.steps.codes import differs
from rlpe_offline.steps.order import are_distinct
from rlpe_offline.steps.rules import Rules, check_rewards

FIRST_ROWS = 50_000
_MOST_CELLS, _FEWEST_ROWS = 10_000_000, 1_000  # very wide rows are fewer
_MOST_TABLES = 50
_EXAMPLES, _LONGEST_EXAMPLE = 3, 100
_COLUMNS = pl.Schema(
    {"column": pl.String, "type": pl.String, "distinct": pl.Int64, "empty": pl.Int64, "examples": pl.String}
)
_NO_STEPS = pl.Schema(
    dict.fromkeys(("episode", "step", "state", "action", "reward", "next_state", "then"), pl.Null)
)


@dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """How a log will be understood.

    columns  column, type, role, chosen_by ('option', 'format' or 'name'), distinct, empty, examples
    steps    episode, step, state, action, reward, next_state, then ('goes on', 'ends', 'terminal', 'cut'
             or 'unsettled'): the steps of the first rows. Empty if none could be made
    summary  sources, rows_seen, whole (those are all the rows), mapping, problems (why `evaluate` would
             stop), notes, command and config; with steps, also rows, endings, edges and assumptions
    ranges   for each label of a binned state, its ranges in words
    """

    columns: pl.DataFrame
    steps: pl.DataFrame
    summary: dict[str, Any]
    ranges: dict[str, str]

    def __repr__(self) -> str:
        roles = ", ".join(f"{role}={'+'.join(names)}" for role, names in self.summary["mapping"].items())
        return "\n  ".join([f"Inspection({roles})", *self.summary["problems"]])


def inspect(log: Log) -> Inspection:
    """Reads the first rows as `evaluate` would, and collects what would stop it."""
    head, heights, whole = _first_rows(log)
    problems: list[Finding] = []
    roles, steps = _likely_roles(log), _NO_STEPS.to_frame()
    summary: dict[str, Any] = {"notes": []}
    with _collect_errors(problems):
        rows, rules = head.plan()
        roles = rows.selections[0].roles
        with _collect_errors(problems):
            check_rewards(rules)
        rewarded = not problems
        enough = head if whole else _whole_episodes(head, heights, rows, rules)
        steps, summary = _read_steps(enough or head, problems, complete=enough is not None)
        steps = steps if rewarded else steps.with_columns(reward=pl.lit(None, pl.Float64))
    summary.pop("log_options", None)
    ranges = summary.pop("ranges", {})
    about_files = (note for table in log.tables for note in table.hints.get("notes", ()))
    summary |= {
        "notes": list(dict.fromkeys([*summary["notes"], *about_files])),  # also where no step could be read
        "sources": [table.name for table in log.tables],
        "rows_seen": sum(heights),
        "whole": whole,
        "mapping": {role: [str(column) for column in columns] for role, columns in roles.items()},
        "problems": list(dict.fromkeys(problems)),
    }
    return Inspection(_with_roles(_describe_columns(head.tables[0]), roles, log), steps, summary, ranges)


@contextmanager
def _collect_errors(problems: list[Finding]) -> Iterator[None]:
    """Turns a refusal within the block into one of `problems`."""
    try:
        yield
    except DataError as error:
        problems.append(Finding("problem", str(error)))


def _likely_roles(log: Log) -> Roles:
    """The log's roles or, if they cannot be settled, each role with all its candidates."""
    columns = log.tables[0].columns
    with _collect_errors([]):
        return find_roles(columns, log.options, log.tables[0].folder_columns)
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
            with _collect_errors([]):
                played.setdefault(column_named(name, log.tables[0].columns), []).append(role)

    def chooser(role: str) -> str:
        return "option" if role in given or role == "wide" else "format" if role in hints else "name"

    parts = [played.get(name) for name in columns["column"]]
    return columns.insert_column(
        2, pl.Series("role", [part and ", ".join(part) for part in parts], pl.String)
    ).insert_column(3, pl.Series("chosen_by", [part and chooser(part[0]) for part in parts], pl.String))


def _read_steps(log: Log, problems: list[Finding], *, complete: bool) -> tuple[pl.DataFrame, dict[str, Any]]:
    """The table of steps and their account. `complete` is false if the last episode may go on later."""
    rows, rules = log.reread({"executor": None, "scheduler": None}).plan()
    steps = count_log(rows, rules)
    if doubt := find_doubt(steps, rows, rules, complete=complete):
        if doubt.settled:
            table, summary = _read_steps(log.reread(doubt.settled), problems, complete=complete)
            return table, summary | {"notes": [Finding("reading", doubt.text), *summary["notes"]]}
        problems.append(Finding("problem", str(DataError(doubt.text))))
    account = steps.account
    if not complete and account.tally["ended"] + account.tally["cut"] <= 1:
        account.problems.pop("unsettled", None)
    unsettled = account.problems.get("unsettled")
    # Each further try sets one kind of refusal aside, so that the next shows, and at last the steps.
    as_labels = rows.options.updated(bins=0, action_bins=0)
    for options, waiting in (
        (rows.options, account.problems),
        (as_labels, account.problems),
        (as_labels, {}),
    ):
        with _collect_errors(problems):
            relaxed = replace(steps, account=replace(account, problems=waiting))
            counts = finish_counts(relaxed, replace(rows, options=options), rules)
            table, summary = _describe_steps(counts, unsettled=unsettled in problems)
            return table if complete else table[:-1], summary
    return _NO_STEPS.to_frame(), {"notes": []}


def _describe_steps(counts: Counts, *, unsettled: bool) -> tuple[pl.DataFrame, dict[str, Any]]:
    sample = counts.sample
    assert sample
    steps, labels = sample.steps, counts.states["state"]
    names = sample.episodes.get_column(
        "name", default=pl.int_range(1, sample.episodes.height + 1, eager=True)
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
        .when((is_last & (counts.episodes is not None)) | pl.col("next_state").is_null())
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
    edges = counts.encoder.edges
    ranges = dict(zip(labels.cast(pl.String), counts.readable(labels), strict=True)) if edges else {}
    summary = counts.provenance.to_json() | {"edges": edges, "ranges": ranges}
    return table, summary | ({"endings": None} if unsettled else {})


def _first_rows(log: Log) -> tuple[Log, list[int], bool]:
    """The shortened log, the height of each of its tables, and whether that is all of the log."""
    tables, heights = [], list[int]()
    width = sum(map(_cells_in, log.tables[0].schema.values()))
    for table in log.tables[:_MOST_TABLES]:
        room = min(FIRST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // max(1, width))) - sum(heights)
        try:
            rows = table.frame.head(room + 1).collect()
        except POLARS_FAILURES as error:
            raise unreadable(table.name, error) from error
        tables.append(replace(table, frame=rows.head(room).lazy()))
        heights.append(min(rows.height, room))
        if rows.height > room:
            return Log(tables, log.options), heights, False
    return Log(tables, log.options), heights, len(tables) == len(log.tables)


def _cells_in(dtype: Any) -> int:
    return math.prod(dtype.shape) if isinstance(dtype, pl.Array) else 1


def _whole_episodes(head: Log, heights: list[int], rows: ReadPlan, rules: Rules) -> Log | None:
    """Drops the episodes that may go on beyond these rows. None if they cannot be told from the rest.

    That is the last episode or, where they are interleaved, each with a row in the second half.
    """
    if not rules.ids:
        return head if rules.row_is_episode else None
    ids = pl.concat(selection.frame.select(rules.ids) for selection in rows.selections).collect()
    contiguous = are_distinct(ids.filter(differs(rules.ids)))
    last_row = pl.col("position").max().over(rules.ids)
    is_over = ids.with_row_index("position").select(
        last_row < (ids.height - 1 if contiguous else ids.height // 2)
    )
    if not is_over.to_series().any():
        return None
    masks = np.split(is_over.to_series().to_numpy(), np.cumsum(heights)[:-1])
    return replace(
        head, tables=[_filter_rows(*pair) for pair in zip(head.tables, map(pl.Series, masks), strict=True)]
    )


def _filter_rows(table: Table, mask: pl.Series) -> Table:
    """Keeps the rows in `mask`, under their own numbers for messages."""
    frame = numbered(table)
    return make_table(table.name, frame.filter(mask), table.hints)


def _describe_columns(table: Table) -> pl.DataFrame:
    columns = (cells for cells in table.frame.collect() if cells.name in table.columns and cells.name != ROW)
    rows = [
        _describe_vector(cells[:1]) if cells.dtype.is_nested() else _describe_column(cells)
        for cells in columns
    ]
    return pl.DataFrame(rows, _COLUMNS, orient="row")


def _describe_column(cells: pl.Series) -> tuple[str, str, int, int, str]:
    filled = cells.drop_nulls()
    distinct = filled.unique(maintain_order=True)
    examples = ", ".join(map(_example, distinct[:_EXAMPLES].to_list()))
    return cells.name, _type_of(distinct), len(distinct), cells.null_count(), examples


def _describe_vector(cells: pl.Series) -> tuple[str, str, None, None, str]:
    dtype = cells.dtype
    kind = f"vector of {dtype.size}" if isinstance(dtype, pl.Array) else str(dtype.base_type()).lower()
    return cells.name, kind, None, None, "".join(map(_example, cells.to_list()))


def _example(cell: object) -> str:
    if isinstance(cell, list):
        return f"[{', '.join(map(_example, cell[:20]))}]"[:_LONGEST_EXAMPLE]
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)[:_LONGEST_EXAMPLE]


def _type_of(cells: pl.Series) -> str:
    """Names a column's type. Text that reads as numbers is called so, since a CSV file holds them so."""
    dtype = cells.dtype
    if dtype == pl.String and len(cells):
        readable = (
            kind for kind in (pl.Int64(), pl.Float64()) if not cells.cast(kind, strict=False).has_nulls()
        )
        dtype = next(readable, dtype)
    if dtype.is_numeric():
        return "whole" if dtype.is_integer() else "number"
    return "text" if dtype == pl.String else str(dtype.base_type()).lower()
