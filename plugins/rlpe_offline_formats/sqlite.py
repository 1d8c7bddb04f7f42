"""A table, view or query of a SQLite file, which is opened read-only.

Options: table, or query.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl

from rlpe_offline import DataError, UsageError
from rlpe_offline_formats.shared.batches import concat_cells, fetch_batches
from rlpe_offline_formats.shared.cells import unique_names
from rlpe_offline_formats.shared.choice import Wanted, anything, choose_part, refuse_both
from rlpe_offline_formats.shared.files import read_head

name = "sqlite"
extensions = (".sqlite", ".sqlite3", ".db", ".db3")
description = "A table or query of a SQLite file"

_TABLES = (
    r"SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'"
)


def recognises(source: str) -> bool:
    return read_head(source, 16) == b"SQLite format 3\0"


def scan(
    source: str,
    *,
    scratch: Path,
    wanted: Wanted = anything,
    table: str | None = None,
    query: str | None = None,
) -> pl.LazyFrame:
    refuse_both(table, query)
    try:
        with closing(sqlite3.connect(f"{Path(source).resolve().as_uri()}?mode=ro", uri=True)) as database:
            database.set_authorizer(_no_other_files)
            cursor = database.execute(query or _whole_table(database, table, wanted))
            if cursor.description is None:
                raise UsageError("-O query gives no rows. Start it with SELECT.")
            names = unique_names((column[0] for column in cursor.description), wanted)
            return concat_cells(fetch_batches(cursor, names), scratch)
    except sqlite3.Error as error:
        is_the_query = query and getattr(error, "sqlite_errorname", "") not in (
            "SQLITE_CORRUPT",
            "SQLITE_NOTADB",
        )
        remedy = (
            "Check -O query, which may only read." if is_the_query else "Check the file, or get a fresh copy."
        )
        raise DataError(f"SQLite says: {str(error).rstrip('.')}. {remedy}") from error


def _no_other_files(action: int, *details: str | None) -> int:
    """Read-only covers this file alone: ATTACH and VACUUM INTO would write others."""
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK


def _whole_table(database: sqlite3.Connection, asked: str | None, wanted: Wanted) -> str:
    def merit(table: str) -> int:
        try:
            return wanted(
                [name for (name,) in database.execute("SELECT name FROM pragma_table_xinfo(?)", [table])]
            )
        except sqlite3.OperationalError:  # a stale view, or a table that needs an extension
            return 0

    table = choose_part([name for (name,) in database.execute(_TABLES)], asked, "table", merit)
    quoted = table.replace('"', '""')
    # Through an index, the rows would come in its order and not in the table's.
    return f'SELECT * FROM "{quoted}" NOT INDEXED'
