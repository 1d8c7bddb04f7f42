"""A log as a stream of typed rows: the tables, their roles, and all that a first look at them settles."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import LogOptions, flag_name
from rlpe_offline.parsing.columns import Selection, key_columns
from rlpe_offline.parsing.numbers import NUMERIC_ROLES, NumberStyle, hinted_style, proven_style
from rlpe_offline.parsing.rows import Parser
from rlpe_offline.parsing.selection import blame, select
from rlpe_offline.parsing.times import OrderStyle, order_style
from rlpe_offline.sources.roles import Roles, folded
from rlpe_offline.sources.tables import LINE, POLARS_FAILURES, Table

T = TypeVar("T")

SAMPLE_ROWS = 10_000
BATCH_CELLS = 8_000_000
_CHUNKS_A_BATCH = 4
_SHORT_BYTES = 2**22
_ABOUT_CELLS = ("notes", "foreign_numbers", "commas_in_cells")  # hints that are no options
_HARMLESS_TO_DROP = ("states", "propensity", "episode_scope")


@dataclass(frozen=True)
class ReadPlan:
    selections: list[Selection]
    options: LogOptions  # with the formats' hints filled in
    parser: Parser
    sample: pl.DataFrame  # the first rows, unparsed
    notes: list[str]

    @property
    def columns(self) -> list[str]:
        return self.sample.columns

    @property
    def tables(self) -> list[Table]:
        return [table for selection in self.selections for table in selection.tables]

    @property
    def is_small(self) -> bool:
        """Whether the sample is the whole log."""
        return self.sample.height < SAMPLE_ROWS

    @property
    def has_clock(self) -> bool:
        return "order:0" in self.parser.orders and self.parser.orders["order:0"].ticks is not None

    @property
    def batch_rows(self) -> int:
        cells = min(BATCH_CELLS, self.options.resources.memory // 250)
        return max(1, cells // (80 if "path" in self.columns else max(8, len(self.columns))))

    @property
    def chunk_rows(self) -> int:
        """Rows are read in smaller portions than they are counted in, since several wait at once."""
        return max(1, self.batch_rows // _CHUNKS_A_BATCH)

    def raw_batches(self) -> Iterator[pl.DataFrame]:
        if self.is_small:
            yield from self.sample.iter_slices(self.chunk_rows)
            return
        chunks = (chunk for selection in self.selections for chunk in batches_of(selection, self.chunk_rows))
        for run in runs_of(chunks, len, self.chunk_rows // 2):  # the ends of files, and small files
            yield run[0] if len(run) == 1 else pl.concat(run, rechunk=True)


def runs_of(items: Iterable[T], height: Callable[[T], int], size: int) -> Iterator[list[T]]:
    """Neighbours that have `size` rows together, and then the rest."""
    run, rows = [], 0
    for item in items:
        run.append(item)
        rows += height(item)
        if rows >= size:
            yield run
            run, rows = [], 0
    if run:
        yield run


def batches_of(selection: Selection, size: int) -> Iterator[pl.DataFrame]:
    try:
        if _is_short_text(selection):  # streaming costs a millisecond a file
            yield from selection.frame.collect(engine="in-memory").iter_slices(size)
        else:
            yield from selection.frame.collect_batches(chunk_size=size)
    except POLARS_FAILURES as error:
        raise blame(selection.tables, error) from error


def _is_short_text(selection: Selection) -> bool:
    """Only of text do the bytes bound the rows."""
    tables = selection.tables
    return all(LINE in table.schema for table in tables) and sum(t.size for t in tables) < _SHORT_BYTES


def plan_reading(tables: Sequence[Table], options: LogOptions, extra: Roles | None = None) -> ReadPlan:
    """`extra` names further columns to carry along."""
    hints = _agreed_hints(tables, options)
    notes = hints.pop("notes")
    style = hinted_style(tables, options.reading.decimal)
    options = LogOptions().updated(**(hints | options.given()))
    selections = select(tables, options, style, extra or {})
    sample = _first_rows(selections)
    if sample.is_empty():
        others = " and the other files" * (len(tables) > 1)
        raise DataError(f"{tables[0].name}{others}: There are no rows, only the names of columns.")
    style = _number_style(selections, sample, options)
    parser = Parser(
        sources=[table.name for table in tables],
        names=selections[0].names,
        numbers=style,
        orders=_order_styles(selections, sample, style, options),
        skip=options.reading.on_error == "skip",
        path_sep=options.layout.path_sep,
        numbered_ids=tuple(c for c in key_columns(sample.columns, "episode") if _is_numbered(sample[c])),
    )
    return ReadPlan(selections, options, parser, sample, notes)


def _is_numbered(ids: pl.Series) -> bool:
    return ids.dtype == pl.String and 2 * ids.cast(pl.Float64, strict=False).count() >= len(ids)


def _agreed_hints(tables: Sequence[Table], options: LogOptions) -> dict[str, Any]:
    """The hints that all tables share and that the user's own options leave standing."""
    hints, given = {}, options.given()
    for name in sorted({name for table in tables for name in table.hints}.difference(_ABOUT_CELLS)):
        odd = next((t for t in tables if t.hints.get(name) != tables[0].hints.get(name)), None)
        if odd is None:
            hints[name] = tables[0].hints[name]
        elif name not in _HARMLESS_TO_DROP and name not in given:
            raise DataError(
                f"{tables[0].name} and {odd.name} are laid out differently. Read them apart, or pass "
                f"{flag_name(name)}."
            )
    shaping = options.shaping
    if options.columns.state or shaping.bins or shaping.edges or shaping.history > 1:
        hints.pop("states", None)
    if options.columns.episode or options.columns.next_state:
        hints.pop("one_step", None)
    hints["notes"] = list(dict.fromkeys(note for table in tables for note in table.hints.get("notes", ())))
    return hints


def _first_rows(selections: list[Selection]) -> pl.DataFrame:
    pieces: list[pl.DataFrame] = []
    for selection in selections:
        room = SAMPLE_ROWS - sum(piece.height for piece in pieces)
        try:
            pieces += [selection.frame.head(room).collect()] if room else []
        except POLARS_FAILURES as error:
            raise blame(selection.tables, error) from error
    return pl.concat(pieces, rechunk=True)


def _number_style(selections: list[Selection], sample: pl.DataFrame, options: LogOptions) -> NumberStyle:
    tables = [table for selection in selections for table in selection.tables]
    binned = ["state", "wide"] if options.shaping.bins or options.shaping.edges else []
    columns = [c for c in sample.columns if c.partition(":")[0] in (*NUMERIC_ROLES, "order", *binned)]
    cells = pl.concat(selection.frame for selection in selections)
    try:
        return proven_style(
            hinted_style(tables, options.reading.decimal), tables, cells, sample.select(columns)
        )
    except POLARS_FAILURES as error:
        raise blame(tables, error) from error


def _order_styles(
    selections: list[Selection], sample: pl.DataFrame, style: NumberStyle, options: LogOptions
) -> dict[str, OrderStyle]:
    styles, first, columns = {}, selections[0], key_columns(sample.columns, "order")
    for column in columns:
        whole = pl.concat([selection.frame.select(column) for selection in selections])
        try:
            styles[column] = order_style(
                whole, sample[column], style, options.reading.time_format, len(columns) == 1
            )
            if styles[column].time_of_day and not options.columns.order:
                _refuse_beside_a_date(first.tables[0], first.names[column])
        except DataError as error:
            raise DataError(f"{first.tables[0].name}, column {first.names[column]!r}: {error}") from None
        except POLARS_FAILURES as error:
            raise blame([table for selection in selections for table in selection.tables], error) from error
    return styles


def _refuse_beside_a_date(table: Table, clock: str) -> None:
    for name in table.columns:
        if table.schema[name] == pl.Date or folded(name).endswith(("date", "day")):
            raise DataError(f"It holds only the time of day. Pass --order {name!r} --order {clock!r}.")
