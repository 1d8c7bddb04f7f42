"""Plans how a log is read: finds its roles and styles from a first look, and streams its rows in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl

from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import LogOptions, flag_name
from rlpe_offline.parsing.columns import KEEP, ROW, Selection, key_columns, numbered
from rlpe_offline.parsing.layouts import find_padding, is_folded, list_states
from rlpe_offline.parsing.numbers import NUMERIC_ROLES, NumberStyle, hinted_style, proven_style
from rlpe_offline.parsing.rows import Parser
from rlpe_offline.parsing.selection import SAMPLE_ROWS as SAMPLE_ROWS
from rlpe_offline.parsing.selection import blaming, select
from rlpe_offline.parsing.times import OrderStyle, order_style
from rlpe_offline.parsing.totals import find_totals
from rlpe_offline.sources.roles import Roles, describe_guess, folded, guessed_roles
from rlpe_offline.sources.tables import LINE, Blocks, Table, Types

T = TypeVar("T")
Reader: TypeAlias = Callable[[Types], pl.DataFrame]  # it may heed the types: see `Blocks`

BATCH_CELLS = 4_000_000
_CHUNKS_A_BATCH = 2
_SHORT_BYTES = 2**22
_FEW_TABLES = 50
# The hints that are no options.
_ABOUT_CELLS = (
    "notes",
    "foreign_numbers",
    "commas_in_cells",
    "episode_columns",
    "repeated_columns",
    "folder_columns",
)
_HARMLESS_TO_DROP = ("states", "propensity", "episode_scope", "order")


@dataclass(frozen=True)
class ReadPlan:
    """A log's selected cells, and the parser that types them."""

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
        return _tables_of(self.selections)

    @property
    def guessed(self) -> frozenset[str]:
        """The roles whose columns were taken only for their names."""
        return frozenset(self.parser.guessed)

    def describe_guesses(self, *roles: str) -> str:
        """Makes the sentences to append to a refusal that these roles caused: none unless one was guessed."""
        return self.parser.describe_guesses(*roles)

    @property
    def is_small(self) -> bool:
        """Whether the sample is the whole log."""
        return self.sample.height < SAMPLE_ROWS

    @property
    def has_blocks(self) -> bool:
        """Whether the log is long, and is read in blocks."""
        blocks = () if self.is_small else self.selections[0].blocks  # with any, it is the only selection
        return bool(blocks) and all(np.diff(own.cuts).max() <= self.batch_rows for own in blocks)

    @property
    def has_clock(self) -> bool:
        """Whether the rows are ordered by a time."""
        return "order:0" in self.parser.orders and self.parser.orders["order:0"].ticks is not None

    @property
    def batch_rows(self) -> int:
        """How many rows are counted at once."""
        cells = min(BATCH_CELLS, self.options.resources.memory // 500)
        return max(1, cells // (80 if "path" in self.columns else max(8, len(self.columns))))

    @property
    def chunk_rows(self) -> int:
        """How many rows are read at once. That is fewer than are counted, since several chunks wait."""
        return max(1, self.batch_rows // _CHUNKS_A_BATCH)

    def raw_batches(self) -> Iterator[pl.DataFrame]:
        """Yields all rows in chunks, unparsed."""
        return (read({}) for read in self.readers())

    def readers(self) -> Iterator[Reader]:
        """Yields a function for each of those chunks, for any thread to call."""
        if self.is_small:
            return (partial(_joined, [chunk]) for chunk in self.sample.iter_slices(self.chunk_rows))
        if self.has_blocks:
            return _block_readers(self.selections[0], self.chunk_rows)
        chunks = (chunk for selection in self.selections for chunk in batches_of(selection, self.chunk_rows))
        runs = runs_of(chunks, len, self.chunk_rows // 2)  # the ends of files, and small files
        return (partial(_joined, run) for run in runs)


def _joined(chunks: list[pl.DataFrame], _types: Types) -> pl.DataFrame:
    return pl.concat(chunks, rechunk=len(chunks) > 1)


def runs_of(items: Iterable[T], height: Callable[[T], int], size: int) -> Iterator[list[T]]:
    """Yields runs of neighbours that have `size` rows together, and then the rest."""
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
    """Yields a selection's rows, about `size` at a time."""
    tables = selection.tables
    # Streaming costs a millisecond a file. Only of text do the bytes bound the rows.
    is_short = all(LINE in table.schema for table in tables) and sum(t.size for t in tables) < _SHORT_BYTES
    with blaming(tables):
        if is_short:
            yield from selection.frame.collect(engine="in-memory").iter_slices(size)
        else:
            yield from selection.frame.collect_batches(chunk_size=size)


def _block_readers(selection: Selection, size: int) -> Iterator[Reader]:
    """Yields a function for each run of blocks that has about `size` rows."""

    def read(table: Table, blocks: Blocks, start: int, stop: int, types: Types) -> pl.DataFrame:
        with blaming([table]):  # only this engine makes categories straight from a Parquet dictionary
            rows = blocks.scan(start, stop, types).collect(engine="streaming")
        if rows.height != stop - start:
            raise DataError(f"{table.name}: It changed while it was read. Read a copy of it.")
        return rows

    for table, blocks in zip(selection.tables, selection.blocks, strict=True):
        for run in runs_of(pairwise(blocks.cuts), lambda ends: ends[1] - ends[0], size):
            yield partial(read, table, blocks, run[0][0], run[-1][1])


def plan_reading(tables: Sequence[Table], options: LogOptions, extra: Roles | None = None) -> ReadPlan:
    """Settles how the tables are read. `extra` names further columns to carry along."""
    notes = list(dict.fromkeys(note for table in tables for note in table.hints.get("notes", ())))
    options = LogOptions().updated(**(_agreed_hints(tables, options) | options.given()))
    style = hinted_style(tables, options.reading.decimal)
    selections = select(tables, options, style, extra or {})
    sample = _first_rows(selections)
    if sample.is_empty():
        others = " and the other files" * (len(tables) > 1)
        raise DataError(f"{tables[0].name}{others}: There are no rows, only the names of columns.")
    with blaming(tables):
        data, about_totals = _drop_totals(selections, sample, options)
        if about_totals:  # a proof rests on other rows, so the fingerprints go
            selections = [replace(s, fingerprint=None) for s in select(data, options, style, extra or {})]
            sample = _first_rows(selections)
        parser = _make_parser(selections, sample, options)
    return ReadPlan(selections, options, parser, sample, notes + about_totals + _note_padding(parser, sample))


def _tables_of(selections: list[Selection]) -> list[Table]:
    return [table for selection in selections for table in selection.tables]


def _agreed_hints(tables: Sequence[Table], options: LogOptions) -> dict[str, Any]:
    """Returns the hints that all tables share and that the user's own options leave standing."""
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
    return hints


def _first_rows(selections: list[Selection]) -> pl.DataFrame:
    if selections[0].blocks:
        blocks = (read({}) for read in _block_readers(selections[0], SAMPLE_ROWS))
        return pl.concat(next(runs_of(blocks, len, SAMPLE_ROWS))).head(SAMPLE_ROWS).rechunk()
    pieces: list[pl.DataFrame] = []
    for selection in selections:
        if room := SAMPLE_ROWS - sum(piece.height for piece in pieces):
            with blaming(selection.tables):
                pieces.append(selection.frame.head(room).collect())
    return pl.concat(pieces, rechunk=True)


def named_states(options: LogOptions) -> list[str]:
    """Lists the labels that options name, which are states whatever they look like."""
    return [*map(str, options.endings.terminal), *(str(label) for label, _ in options.rewards.reward_for)]


def _drop_totals(
    selections: list[Selection], sample: pl.DataFrame, options: LogOptions
) -> tuple[list[Table], list[str]]:
    """Returns the tables without their totals rows, and a note on each of those."""
    tables = _tables_of(selections)
    is_short = sample.height < SAMPLE_ROWS or sum(table.size for table in tables) < _SHORT_BYTES
    # Finding a last row may cost a pass. Among episodes with ids, a totals row has no id or no state.
    is_cheap = len(tables) <= _FEW_TABLES and (is_short or "episode:0" not in sample.columns)
    if not (is_cheap or is_folded(sample.columns)):
        return tables, []
    data, notes = [], []
    for selection in selections:
        for table in selection.tables:
            totals = find_totals(table, selection.roles, options.shaping.where, named_states(options))
            notes += [
                f"{table.name}, row {row.number}: It holds the total of {row.column!r}, and is left out."
                for row in totals
            ]
            frame = numbered(table).filter(~pl.col(ROW).is_in([row.number for row in totals]))
            data.append(replace(table, frame=frame, schema=frame.collect_schema()) if totals else table)
    return data, notes


def _make_parser(selections: list[Selection], sample: pl.DataFrame, options: LogOptions) -> Parser:
    first, separator = selections[0], options.layout.path_sep
    style = _number_style(selections, sample, options)
    padding = missing = tuple(word for text in options.reading.missing if (word := str(text).strip()))
    if is_folded(sample.columns) and not options.reading.missing:
        padding = find_padding(sample, separator, named_states(options))
    return Parser(
        sources=[table.name for table in _tables_of(selections)],
        names=first.names,
        numbers=style,
        orders=_order_styles(selections, sample, style, options),
        skip=options.reading.on_error == "skip",
        path_sep=separator,
        numbered_ids=tuple(c for c in key_columns(sample.columns, "episode") if _is_numbered(sample[c])),
        guessed=tuple(sorted(guessed_roles(first.roles, options))),
        padding=padding,
        missing=missing,
    )


def _is_numbered(ids: pl.Series) -> bool:
    return ids.dtype == pl.String and 2 * ids.cast(pl.Float64, strict=False).count() >= len(ids)


def _note_padding(parser: Parser, sample: pl.DataFrame) -> list[str]:
    """Says which words of the first rows are read as padding."""
    states = list_states(sample, parser.path_sep) if parser.padding and not parser.missing else ()
    return [
        f"{word!r} is read as an empty cell, not as a state." for word in parser.padding if word in states
    ]


def _number_style(selections: list[Selection], sample: pl.DataFrame, options: LogOptions) -> NumberStyle:
    tables = _tables_of(selections)
    binned = ["state", "wide"] if options.shaping.bins or options.shaping.edges else []
    binned += ["action"] if options.shaping.action_bins else []
    columns = [c for c in sample.columns if c.partition(":")[0] in (*NUMERIC_ROLES, "order", *binned)]
    if KEEP in sample.columns:  # the first currency is the log's, so it should be that of a kept row
        sample = sample.sort(KEEP, descending=True, maintain_order=True)
    cells = pl.concat(selection.frame for selection in selections)
    return proven_style(hinted_style(tables, options.reading.decimal), tables, cells, sample.select(columns))


def _order_styles(
    selections: list[Selection], sample: pl.DataFrame, style: NumberStyle, options: LogOptions
) -> dict[str, OrderStyle]:
    styles, first, columns = {}, selections[0], key_columns(sample.columns, "order")
    for column in columns:
        name, whole = first.names[column], pl.concat([s.frame.select(column) for s in selections])
        try:
            styles[column] = order_style(
                whole, sample[column], style, options.reading.time_format, len(columns) == 1
            )
            if styles[column].time_of_day and not options.columns.order:
                _refuse_beside_a_date(first.tables[0], name)
        except DataError as error:
            guess = "" if options.columns.order else describe_guess("order", name)
            raise DataError(f"{first.tables[0].name}, column {name!r}: {error}{guess}") from None
    return styles


def _refuse_beside_a_date(table: Table, clock: str) -> None:
    for name in table.columns:
        if table.schema[name] == pl.Date or folded(name).endswith(("date", "day")):
            raise DataError(f"It holds only the time of day. Pass --order {name!r} --order {clock!r}.")
