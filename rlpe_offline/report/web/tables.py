"""The page's tables. Its charts are tables too, with a column of dots or bars, which the script draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, TypeAlias

import polars as pl
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from rlpe_offline.report import words
from rlpe_offline.report.units import Unit

Row: TypeAlias = Mapping[str, Any]

MOST_ROWS = 5_000
LONGEST_NAME, LONGEST_LABEL = 200, 1_000  # as shown, and as downloaded
STATE_FIELDS = ("state", "next_state", "previous_state")


@dataclass(frozen=True)
class Column:
    """A column as it is shown. A `state` is a link, and a `detail` shows only once its state is chosen."""

    title: str
    field: str  # of the table's data, by which the column sorts
    write: Callable[[Row], str]  # for a `state`, what stands in a row that has none
    kind: Literal["state", "text", "number", "detail"] = "number"


@dataclass(frozen=True)
class Plot:
    """A field drawn as bars from zero, or as dots on the intervals from `low` to `high`."""

    field: str
    mark: Literal["dot", "bar"]
    unit: Unit | None = None  # of the ends of the axis, if those are to be written


@dataclass(frozen=True)
class Table:
    """A table to sort, search, print and download."""

    name: str  # its id, and the name of its file
    title: str
    data: pl.DataFrame  # what is downloaded
    columns: Sequence[Column | None]
    key: Sequence[str] = ()  # how to read it
    plot: Plot | None = None
    tag: Callable[[Row], str] | None = None  # a word after the first cell
    first: int = 8  # rows, until the reader asks for more
    total: int | None = None  # rows, if `data` lacks some

    @property
    def shown(self) -> list[Column]:
        return [column for column in self.columns if column]


def states(title: str = "State", field: str = "state") -> Column:
    return Column(title, field, lambda row: "", "state")


def labels(title: str, field: str) -> Column:
    return Column(title, field, lambda row: words.label(row[field], LONGEST_NAME), "text")


def counts(title: str, field: str) -> Column:
    return Column(title, field, lambda row: "" if row[field] is None else words.count(row[field]))


def shares(title: str, field: str) -> Column:
    return Column(title, field, lambda row: "" if row[field] is None else words.percent(row[field]))


def amounts(title: str, field: str, unit: Unit, like: pl.Series) -> Column:
    """Figures without intervals, with the decimal places that give the largest of `like` three digits."""
    sizes = like.filter(like.is_finite()).abs().to_numpy()
    places = max(0, words.decimals(float(sizes.max(initial=0))) - 1)
    return Column(title, field, lambda row: unit.fixed(row[field], places))


def estimates(
    title: str, field: str, unit: Unit, data: pl.DataFrame, confidence: float
) -> list[Column | None]:
    """A figure, and its interval from `low` and `high` if any row has one."""

    def span(row: Row) -> str:
        return "" if row["low"] == row["high"] else unit.interval(row["low"], row["high"])

    return [
        Column(title, field, lambda row: unit.number(row[field], row["low"], row["high"])),
        Column(f"{words.level(confidence)} interval", "low", span) if data["low"].count() else None,
    ]


def thin_tag(row: Row) -> str:
    return "" if row["status"] == "ok" else str(row["status"])


@dataclass(frozen=True)
class PackedTable:
    """A table with its rows as JSON: each the fields, then the texts of its columns, then its tag."""

    table: Table
    rows: Sequence[str]
    axis: tuple[float, float] | None

    @classmethod
    def of(cls, table: Table, places: Mapping[str, int], most: int | None = MOST_ROWS) -> PackedTable:
        """Packs the rows about the states in `places`. A state is written as its place."""
        named = pl.selectors.by_name(STATE_FIELDS, require_all=False)
        data = table.data.with_columns(named.cast(pl.String))
        if "state" in data.columns:
            data = data.filter(pl.col("state").is_in(list(places)))
        data, columns, rows = data[:most], table.shown, []
        placed = data.with_columns(named.replace_strict(places, default=None, return_dtype=pl.Int32))
        for row in placed.iter_rows(named=True):
            texts = [column.write(row) for column in columns]
            rows.append(to_json([*map(_plain, row.values()), *texts, table.tag(row) if table.tag else ""]))
        return cls(table, rows, _axis(data, table.plot) if table.plot else None)

    @property
    def size(self) -> int:
        return sum(map(size_of, self.rows))

    @property
    def total(self) -> int:
        return self.table.total or self.table.data.height

    @property
    def axis_ends(self) -> list[str]:
        plot, (low, high) = self.table.plot, self.axis or (0, 0)
        if not (plot and plot.unit and low < high):
            return []
        return [plot.unit.number(end) for end in (low, high)]

    @property
    def json(self) -> Markup:
        table, fields = self.table, self.table.data.columns
        head = {
            "fields": fields,
            "columns": [{"field": fields.index(column.field), "kind": column.kind} for column in table.shown],
            "stateFields": STATE_FIELDS,
            "plot": table.plot and {"field": table.plot.field, "mark": table.plot.mark, "axis": self.axis},
            "first": table.first,
        }
        return Markup(f"[{','.join([to_json(head), *self.rows])}]")


def within(tables: Sequence[PackedTable], room: int) -> list[PackedTable]:
    """Cuts the tables to so many bytes in all. The small ones stay whole, and the others share the rest."""
    cut = []
    for done, packed in enumerate(sorted(tables, key=lambda packed: packed.size)):
        share = room // (len(tables) - done)
        fitting = sum(size <= share for size in accumulate(map(size_of, packed.rows)))
        cut.append(PackedTable(packed.table, packed.rows[:fitting], packed.axis))
        room -= cut[-1].size
    return cut


def to_json(data: Any) -> str:
    """JSON that is safe inside a script element."""
    return str(htmlsafe_json_dumps(data, separators=(",", ":"), ensure_ascii=False, allow_nan=False))


def size_of(text: str) -> int:
    return len(text.encode()) + 1


def _plain(cell: Any) -> Any:
    """The cell as JSON holds it, which has no infinity and no dates, and rounds long whole numbers."""
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else str(cell)
    if cell is None or (isinstance(cell, int) and abs(cell) < 2**53):
        return cell
    return str(cell) if len(str(cell)) <= LONGEST_LABEL else words.label(cell, LONGEST_NAME)


def _axis(data: pl.DataFrame, plot: Plot) -> tuple[float, float]:
    """From the lowest to the highest figure. The intervals of starved rows may run off it."""
    firm = data.filter(pl.col("status") != "starved") if "status" in data.columns else data
    ends = [firm[name] for name in ("low", "high") if name in data.columns and plot.mark == "dot"]
    figures = pl.concat(own.cast(pl.Float64) for own in (data[plot.field], *ends))
    finite = [*figures.filter(figures.is_finite()), *[0.0] * (plot.mark == "bar")] or [0.0]
    low, high = min(finite), max(finite)
    if not (plot.unit and 1e-3 * abs(high) < high - low < math.inf):
        return low, high
    step = 10.0 ** math.floor(math.log10((high - low) / 3))  # so that the ends are round
    return math.floor(low / step + 1e-6) * step, math.ceil(high / step - 1e-6) * step
