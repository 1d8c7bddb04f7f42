"""A table, view or query of a SQLite file, which is opened read-only.

Options: table, or query.
"""

import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline import DataError, UsageError
from rlpe_offline_formats.shared.choice import Wanted, anything, choose_part
from rlpe_offline_formats.shared.databases import (
    is_counter,
    mark_unordered,
    read_query,
    read_rows,
    refuse_both,
)
from rlpe_offline_formats.shared.files import read_head

name = "sqlite"
extensions = (".sqlite", ".sqlite3", ".db", ".db3")
description = "A table or query of a SQLite file"

_TABLES = (
    r"SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'"
)
_KEY_BESIDE_ROW_NUMBER = (  # in an index, column -1 is the row number
    "SELECT 1 FROM pragma_index_list(?) AS i, pragma_index_xinfo(i.name) AS c "
    "WHERE i.origin = 'pk' AND c.cid = -1"
)


def recognises(source: str) -> bool:
    return read_head(source, 16) == b"SQLite format 3\0"


def scan(
    source: str,
    *,
    scratch: Path,
    wanted: Wanted = anything,
    hints: dict[str, Any] | None = None,
    table: str | None = None,
    query: str | None = None,
) -> pl.LazyFrame:
    refuse_both(table, query)
    try:
        with closing(sqlite3.connect(f"{Path(source).resolve().as_uri()}?mode=ro", uri=True)) as database:
            database.set_authorizer(_no_other_files)
            if query:
                return read_query(partial(_execute, database), query, wanted, scratch)
            return _read_table(database, _choose_table(database, table, wanted, hints), wanted, scratch)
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


def _execute(database: sqlite3.Connection, statement: str) -> tuple[list[str], sqlite3.Cursor]:
    cursor = database.execute(statement)
    if cursor.description is None:
        raise UsageError("-O query gives no rows. Start it with SELECT.")
    return [column[0] for column in cursor.description], cursor


def _choose_table(
    database: sqlite3.Connection, asked: str | None, wanted: Wanted, hints: dict[str, Any] | None
) -> str:
    def merit(table: str) -> int:
        try:
            return wanted(
                [name for (name,) in database.execute("SELECT name FROM pragma_table_xinfo(?)", [table])]
            )
        except sqlite3.OperationalError:  # a stale view, or a table that needs an extension
            return 0

    return choose_part([name for (name,) in database.execute(_TABLES)], asked, "table", merit, hints)


def _read_table(database: sqlite3.Connection, table: str, wanted: Wanted, scratch: Path) -> pl.LazyFrame:
    """Read a table in the order in which it is stored, which is its key's if it has no hidden row number."""
    quoted = table.replace('"', '""')
    # Through an index, the rows would come in its order and not in the table's.
    rows = read_rows(partial(_execute, database), f'SELECT * FROM "{quoted}" NOT INDEXED', wanted, scratch)
    if database.execute("SELECT 1 FROM sqlite_master WHERE type = 'view' AND name = ?", [table]).fetchone():
        return mark_unordered(rows)
    key = database.execute(
        "SELECT name, type FROM pragma_table_info(?) WHERE pk ORDER BY pk DESC", [table]
    ).fetchone()
    if key is None or database.execute(_KEY_BESIDE_ROW_NUMBER, [table]).fetchone():
        return rows
    column, declared = key
    is_time = "DATE" in declared.upper() or "TIME" in declared.upper()
    return rows if is_time or is_counter(rows, column) else mark_unordered(rows)
