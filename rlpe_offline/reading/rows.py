"""A log as a stream of typed rows: the tables, their roles, and all that a first look at them settles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.options import LogOptions
from rlpe_offline.reading.cells import NumberStyle, decimal_marks
from rlpe_offline.reading.ordering import OrderStyle, order_style
from rlpe_offline.reading.parsing import Parser
from rlpe_offline.reading.roles import Roles
from rlpe_offline.reading.selecting import Selection, blame, key_columns, select
from rlpe_offline.reading.tables import POLARS_FAILURES, Table

SAMPLE_ROWS = 10_000
BATCH_CELLS = 8_000_000
_CHUNKS_A_BATCH = 4
_NUMERIC_ROLES = ("reward", "weight", "survey_weight", "propensity", "order:0")


@dataclass(frozen=True)
class Rows:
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
        """Rows are read and parsed in smaller portions than they are counted in, since several wait at once."""
        return max(1, self.batch_rows // _CHUNKS_A_BATCH)

    def raw_batches(self) -> Iterator[pl.DataFrame]:
        if self.is_small:
            yield from self.sample.iter_slices(self.chunk_rows)
            return
        for selection in self.selections:
            yield from batches_of(selection, self.chunk_rows)


def batches_of(selection: Selection, size: int) -> Iterator[pl.DataFrame]:
    try:
        yield from selection.frame.collect_batches(chunk_size=size)
    except POLARS_FAILURES as error:
        raise blame(selection.tables, error) from error


def rows_of(tables: Sequence[Table], options: LogOptions, extra: Roles | None = None) -> Rows:
    """`extra` names further columns to carry along."""
    hints = _agreed_hints(tables, options)
    notes = hints.pop("notes")
    style = NumberStyle(options.reading.decimal, foreign=hints.pop("foreign_numbers"))
    options = LogOptions().updated(**(hints | options.given()))
    selections = select(tables, options, style, extra or {})
    sample = _first_rows(selections)
    if sample.is_empty():
        others = " and the other files" * (len(tables) > 1)
        raise DataError(f"{tables[0].name}{others}: There are no rows, only the names of columns.")
    style = replace(style, proven=_proven_marks(sample, tables[0], style))
    parser = Parser(
        sources=[table.name for table in tables],
        names=selections[0].names,
        numbers=style,
        orders=_order_styles(selections, sample, style, options.reading.time_format),
        skip=options.reading.on_error == "skip",
        path_sep=options.layout.path_sep,
        numbered_ids=tuple(c for c in key_columns(sample.columns, "episode") if _is_numbered(sample[c])),
    )
    return Rows(selections, options, parser, sample, notes)


def _is_numbered(ids: pl.Series) -> bool:
    return ids.dtype == pl.String and 2 * ids.cast(pl.Float64, strict=False).count() >= len(ids)


def _agreed_hints(tables: Sequence[Table], options: LogOptions) -> dict[str, Any]:
    """The hints that all tables share and that the user's own options leave standing."""
    hints = {k: v for k, v in tables[0].hints.items() if all(t.hints.get(k) == v for t in tables[1:])}
    shaping = options.shaping
    if options.columns.state or shaping.bins or shaping.edges or shaping.history > 1:
        hints.pop("states", None)
    if options.columns.episode or options.columns.next_state:
        hints.pop("one_step", None)
    hints["notes"] = list(dict.fromkeys(note for table in tables for note in table.hints.get("notes", ())))
    hints["foreign_numbers"] = any(table.hints.get("foreign_numbers") for table in tables)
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


def _proven_marks(sample: pl.DataFrame, table: Table, style: NumberStyle) -> frozenset[str]:
    cells = [sample[role] for role in _NUMERIC_ROLES if sample.schema.get(role) == pl.String]
    marks = decimal_marks(pl.concat(cells)) if cells and not style.decimal else frozenset[str]()
    if marks or not style.foreign:
        return marks
    text = table.frame.head(100).select(pl.selectors.string()).collect()
    return decimal_marks(pl.concat(text.iter_columns())) if text.width else marks


def _order_styles(
    selections: list[Selection], sample: pl.DataFrame, style: NumberStyle, time_format: str | None
) -> dict[str, OrderStyle]:
    styles = {}
    for column in key_columns(sample.columns, "order"):
        whole = pl.concat([selection.frame.select(column) for selection in selections])
        try:
            styles[column] = order_style(whole, sample[column], style, time_format)
        except DataError as error:
            first = selections[0]
            raise DataError(f"{first.tables[0].name}, column {first.names[column]!r}: {error}") from None
        except POLARS_FAILURES as error:
            raise blame([table for selection in selections for table in selection.tables], error) from error
    return styles
