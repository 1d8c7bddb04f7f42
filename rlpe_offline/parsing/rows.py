"""Turns a batch of selected cells into typed rows, and deals with those that cannot be typed."""

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.parsing.columns import BEGINS, FINAL, KEEP, REPEAT, ROW, SOURCE, key_columns
from rlpe_offline.parsing.labels import trimmed
from rlpe_offline.parsing.layouts import is_folded, unfold
from rlpe_offline.parsing.numbers import NumberStyle, flags, is_missing, numbers
from rlpe_offline.parsing.times import OrderStyle
from rlpe_offline.parsing.totals import TOTAL
from rlpe_offline.sources.roles import describe_guess
from rlpe_offline.sources.tables import FAULT, LINE, START

BAD = "__bad__"  # true on a row that --on-error skip has turned into a gap
LARGEST_REWARD = 1e100  # its square must stay finite
LARGEST_WEIGHT = 1e12  # and sums of weights must fit 64 bits
_LABELS = r"^(state:|next_state:|episode:|action$)"


@dataclass(frozen=True)
class Batch:
    """Typed rows, and what became of those that were read with them."""

    rows: pl.DataFrame
    tally: Counter[str] = field(default_factory=Counter)  # its part of the row account
    rejects: list[pl.DataFrame] = field(default_factory=list)  # the place, cause and value of each bad cell


@dataclass(frozen=True)
class Parser:
    """Reads selected cells as their roles need, in the styles that the plan has settled."""

    sources: list[str]
    names: dict[str, str]  # what the user calls each column
    numbers: NumberStyle
    orders: dict[str, OrderStyle]
    skip: bool
    path_sep: str
    numbered_ids: tuple[str, ...] = ()  # text ids that are numbers, among which NA is a missing one
    numeric_parts: tuple[str, ...] = ()  # the action, or parts of the state, that are to be binned
    guessed: tuple[str, ...] = ()  # roles whose columns were taken only for their names
    padding: tuple[str, ...] = ()  # the words that fill a path or a wide row up to its length
    missing: tuple[str, ...] = ()  # the words that mean an empty label or id

    def parse(self, rows: pl.DataFrame) -> Batch:
        """Types a batch. A bad cell is an error, or under --on-error skip marks its row as BAD."""
        tally = Counter(read=rows.height)
        if REPEAT in rows.columns:
            tally["repeated"] = int(rows[REPEAT].sum())
            rows = rows.filter(~pl.col(REPEAT)).drop(REPEAT)
        if self.missing:
            text = (pl.selectors.matches(_LABELS) & pl.selectors.string()).as_expr()
            rows = rows.with_columns(pl.when(~text.str.strip_chars().is_in(self.missing)).then(text))
        if KEEP in rows.columns:
            tally["filtered"] = rows.height - int(rows[KEEP].sum())
            rows = _drop_filtered(rows)
        audit = _Audit(self, rows)
        if FAULT in rows.columns and rows[FAULT].count():
            audit.reject(FAULT, rows[FAULT].is_not_null(), "")
        rows = pl.DataFrame([audit.read(column) for column in rows.columns if column != FAULT])
        rows, rejects = audit.settle(rows)
        if FINAL in rows.columns:
            rows = rows.with_columns(rows[FINAL].fill_null(False) & rows["truncated"] & ~rows["terminated"])
        if "reward" in rows.columns:
            tally.update(empty_rewards=audit.empty_rewards, rewards=rows.height - audit.empty_rewards)
        if is_folded(rows.columns):
            folded_rows, rows = rows.height, unfold(rows, self.path_sep, self.padding)
            tally.update(read=rows.height - folded_rows, unfolded=folded_rows)
        if self.numeric_parts:
            audit = _Audit(self, rows)
            unread = [part for part in self.numeric_parts if not rows.schema[part].is_float()]
            rows, more = audit.settle(rows.with_columns(map(audit.number, unread)))
            rejects += more
        # `drop` would copy the other columns, if their pieces differ.
        return Batch(rows[[column for column in rows.columns if column != LINE]], tally, rejects)

    def describe_guesses(self, *roles: str) -> str:
        """Makes the sentences that end a refusal which these roles caused, for those that were guessed."""
        names = {column.removesuffix(":0"): name for column, name in self.names.items()}
        return "".join(describe_guess(role, names[role]) for role in roles if role in self.guessed)


def _drop_filtered(rows: pl.DataFrame) -> pl.DataFrame:
    """Drops the rows that --where leaves out. Where flags alone part the episodes, flagged rows stay."""
    roles = [role for role in ("terminated", "truncated", BEGINS) if role in rows.columns]
    if not roles or {"episode:0", "next_state:0", "path", "wide:0"} & set(rows.columns):
        return rows.filter(KEEP).drop(KEEP)
    return rows.filter(pl.any_horizontal(KEEP, *(flags(rows[role]).fill_null(False) for role in roles)))


@dataclass
class _Audit:
    """Reads the columns of one batch, and notes each cell that is at fault."""

    parser: Parser
    rows: pl.DataFrame
    faults: list[pl.DataFrame] = field(default_factory=list)
    empty_rewards: int = 0
    empty_ids: list[pl.Series] = field(default_factory=list)

    def read(self, column: str) -> pl.Series:
        reader = _reader(column)
        return reader(self, column).alias(column) if reader else self.rows[column]

    def reject(self, column: str, bad: pl.Series, cause: str) -> None:
        """Notes a fault in the cells of `column` where `bad` is true."""
        if KEEP in self.rows.columns:
            bad = bad & self.rows[KEEP]
        if not bad.any():
            return
        found = self.rows.with_row_index("position").filter(bad)
        value = pl.col(column).cast(pl.String)
        self.faults.append(
            found.select(
                "position",
                source=pl.col(SOURCE) if SOURCE in found.columns else pl.lit(0, pl.UInt32),
                row=pl.col(ROW).cast(pl.Int64),
                line=(pl.col(LINE) if LINE in found.columns else pl.lit(None)).cast(pl.Int64),
                column=pl.lit(self.parser.names.get(column), pl.String),
                cause=value if column == FAULT else pl.lit(cause),
                value=pl.lit(None, pl.String) if column == FAULT else value.fill_null(""),
            )
        )

    def _unread(self, column: str, values: pl.Series, cause: str) -> None:
        """Rejects the cells that hold something, yet gave no value."""
        written = self.rows[column]
        if values.null_count() > written.null_count():
            lost = (values.is_null() & written.is_not_null()).arg_true()
            lost = lost.filter(~is_missing(written.gather(lost)))
            self.reject(column, pl.repeat(False, len(values), eager=True).scatter(lost, True), cause)

    def number(self, column: str) -> pl.Series:
        values = numbers(self.rows[column], self.parser.numbers)
        self._unread(column, values, "is not a number")
        return values.alias(column)

    def reward(self, column: str) -> pl.Series:
        values = self.number(column)
        pieces = (piece.to_numpy() for piece in values.get_chunks())  # an empty cell is NaN, which fails too
        if not all(-LARGEST_REWARD <= x.min(initial=0) <= x.max(initial=0) <= LARGEST_REWARD for x in pieces):
            values = values.fill_nan(None)
            self.reject(column, values.abs() > LARGEST_REWARD, "is infinite, or beyond 1e100")
            self.empty_rewards = is_missing(self.rows[column]).sum()  # type: ignore[assignment]
            values = values.fill_null(0.0).clip(-LARGEST_REWARD, LARGEST_REWARD)
        return values

    def weight(self, column: str) -> pl.Series:
        values = self.number(column).fill_nan(None)
        self.reject(column, is_missing(self.rows[column]), "is empty where a weight is needed")
        self.reject(column, values < 0, "is a negative weight")
        self.reject(column, values > LARGEST_WEIGHT, "is a weight beyond 1e12")
        values = values.fill_null(0.0).clip(0, LARGEST_WEIGHT)
        if column in ("survey_weight", "probability"):
            return values
        elsewhere = "known chances go in --probability, other weights in --survey-weight"
        self.reject(column, values != values.floor(), f"is no whole number ({elsewhere})")
        return values.cast(pl.Int64)

    def propensity(self, column: str) -> pl.Series:
        values = self.number(column).fill_nan(None)
        self.reject(column, (values < 0) | (values > 1 + 1e-6), "is not a probability")
        return values.fill_null(float("nan"))

    def duration(self, column: str) -> pl.Series:
        cells = self.rows[column]
        is_typed = cells.dtype == pl.Duration
        values = cells.dt.total_seconds(fractional=True) if is_typed else self.number(column).fill_nan(None)
        self.reject(column, (values < 0) | (values > LARGEST_REWARD), "is no length of time")
        return values.clip(0, LARGEST_REWARD)

    def flag(self, column: str) -> pl.Series:
        values = flags(self.rows[column])
        self._unread(column, values, "is not a flag such as true, false, 1 or 0")
        return values.fill_null(column == START) if values.has_nulls() else values

    def order(self, column: str) -> pl.Series:
        style = self.parser.orders[column]
        values = style.read(self.rows[column], self.parser.numbers)
        if values.has_nulls():
            empty = is_missing(self.rows[column])
            self.reject(
                column, empty, "is empty, so the row has no place (--order '' keeps the file's order)"
            )
            kind = "a time written like the others (see --time-format)" if style.time else "a number"
            self.reject(column, values.is_null() & ~empty, f"is not {kind}")
        return values

    def episode(self, column: str) -> pl.Series:
        ids = self.rows[column]
        if ids.dtype == pl.String:
            if column not in self.parser.numbered_ids:
                ids = _trimmed_ids(ids)
            elif ids.cast(pl.Int64, strict=False).has_nulls():
                ids = _trimmed_ids(ids).str.replace(r"^(-?\d+)\.0$", "${1}")
                ids = ids.set(is_missing(ids) | (ids == "#N/A"), None)
                self.reject(column, ids.str.contains(TOTAL), "is no episode's number, but marks a totals row")
        elif ids.dtype.is_float():
            ids = ids.fill_nan(None)
        if ids.has_nulls():
            self.empty_ids.append(ids.is_null())
        if len(self.empty_ids) == len(key_columns(self.rows.columns, "episode")):  # every part may be empty
            self.reject(column, reduce(operator.and_, self.empty_ids), "names no episode")
        return ids

    def settle(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
        """Stops at the first fault, or marks the rows that have one."""
        if self.parser.skip and BAD not in rows.columns:
            rows = rows.with_columns(pl.lit(False).alias(BAD))
        if not self.faults:
            return rows, []
        faults = pl.concat(self.faults).sort("position", maintain_order=True)
        if not self.parser.skip:
            raise DataError(_describe_fault(self.parser, **faults.drop("position").row(0, named=True)))
        bad = rows[BAD].clone().scatter(faults["position"].unique(), True)
        return rows.with_columns(bad), [faults.drop("position")]


def _reader(column: str) -> Callable[[_Audit, str], pl.Series] | None:
    """Finds the method that reads a column. Labels need none."""
    role = column.partition(":")[0]
    if role in ("terminated", "truncated", "finished", START, BEGINS):
        return _Audit.flag
    if role == "target_probability":
        return _Audit.propensity
    if role in ("weight", "survey_weight", "probability", "conversions", "nulls"):
        return _Audit.weight
    return getattr(_Audit, role) if role in ("reward", "propensity", "duration", "order", "episode") else None


def _trimmed_ids(ids: pl.Series) -> pl.Series:
    """Trims ids, unless all begin and end with a visible ASCII character, as they nearly always do."""
    edges = (ids.cast(pl.Binary).bin.get(end, null_on_oob=True).to_numpy() for end in (0, -1))
    if all(ord("!") <= edge.min(initial=126) and edge.max(initial=0) <= ord("~") for edge in edges):
        return ids
    return pl.select(trimmed(pl.lit(ids))).to_series()


def _describe_fault(
    parser: Parser,
    source: int,
    row: int,
    line: int | None,
    column: str | None,
    cause: str,
    value: str | None,
) -> str:
    place = f"{parser.sources[source]}, row {row}" + (f" (line {line})" if line else "")
    if value is None:
        return f"{place}: {cause}. Fix the row, or pass --on-error skip."
    place += f", column {column!r}" if column else ""
    if cause == "is not a number" and (doubt := parser.numbers.doubt(value)):
        return f"{place}: {value!r} {doubt}"
    subject = repr(value[:60]) if value.strip() else "the cell"
    roles = [key.partition(":")[0] for key, name in parser.names.items() if name == column]
    return f"{place}: {subject} {cause}. Fix it, or pass --on-error skip.{parser.describe_guesses(*roles)}"
