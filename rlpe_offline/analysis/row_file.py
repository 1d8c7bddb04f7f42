"""The file of `credit --rows`: a log's rows with their figures, written a batch at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from rlpe_offline import atomic
from rlpe_offline.analysis.added import FIGURES
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.parsing.columns import ROW, SOURCE
from rlpe_offline.sources.roles import Roles
from rlpe_offline.sources.tables import RESERVED, Table
from rlpe_offline.spreadsheet import safe_csv
from rlpe_offline.steps.codes import as_text, look_up
from rlpe_offline.steps.transitions import Steps


@dataclass(frozen=True)
class RowFile:
    """A new CSV or Parquet file for the rows of these tables."""

    path: Path
    tables: Sequence[Table]

    def __post_init__(self) -> None:
        if self.path.suffix.lower() not in (".csv", ".parquet"):
            raise UsageError(f"--rows takes a name that ends in .csv or .parquet, not {self.path.name!r}.")
        if os.path.lexists(self.path):
            raise DataError(f"{self.path} exists. Move it away, or name another file with --rows.")
        atomic.check_folder(self.path.parent)

    @cached_property
    def carried(self) -> Roles:
        """A role for each of the log's own columns that all tables have, with one value a row."""

        def is_plain(name: str, table: Table) -> bool:
            dtype = table.schema.get(name)
            return not (dtype is None or dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Null))

        names = [name for name in self.tables[0].schema if name not in (*RESERVED, ROW)]
        shared = [name for name in names if all(is_plain(name, table) for table in self.tables)]
        return {f"cell {at}": (name,) for at, name in enumerate(shared)}

    def table(self, steps: Steps, figures: pl.DataFrame) -> pl.DataFrame:
        """One batch as the file holds it. A name that the log uses itself gets the suffix `_rlpe`."""
        rows = steps.rows
        own = as_text(rows.select(pl.col(role).alias(str(name)) for role, (name,) in self.carried.items()))
        ours = {"row": pl.col(ROW).cast(pl.Int64)}
        if SOURCE in rows.columns:
            ours["source"] = look_up(pl.Series([table.name for table in self.tables]), pl.col(SOURCE))
        if "state" not in own.columns:
            ours["state"] = look_up(steps.states["state"], pl.col("state"))
        added = rows.select(**ours).hstack(figures.select(FIGURES))
        added = added.rename({name: f"{name}_rlpe" for name in added.columns if name in own.columns})
        return pl.DataFrame([*own, *added])

    @contextmanager
    def writing(self) -> Iterator[Callable[[pl.DataFrame], None]]:
        """Yields the function that appends a table. The file appears only if the block succeeds."""
        with atomic.replacing(self.path) as temporary, temporary.open("wb") as file, ExitStack() as stack:
            if self.path.suffix.lower() == ".csv":

                def append_text(table: pl.DataFrame) -> None:
                    header = len(safe_csv(table.clear())) if file.tell() else 0
                    durations = pl.selectors.duration().as_expr().dt.to_string()
                    file.write(safe_csv(table.with_columns(durations))[header:])

                yield append_text
                return
            from pyarrow.parquet import ParquetWriter

            writer = None

            def append(table: pl.DataFrame) -> None:
                nonlocal writer
                arrow = table.to_arrow()
                writer = writer or stack.enter_context(ParquetWriter(file, arrow.schema))
                writer.write_table(arrow)

            yield append
