"""A table or query of a database that SQLAlchemy can reach, named by its URL. Nothing is committed.

Options: table (or schema.table), or query.
"""

from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline import DataError, UsageError
from rlpe_offline_formats import sqlite
from rlpe_offline_formats.shared.choice import Wanted, anything, choose_part
from rlpe_offline_formats.shared.databases import (
    is_counter,
    mark_unordered,
    read_query,
    read_rows,
    refuse_both,
)

name = "sql"
extensions = ()
description = "A table or query of a database, by URL: postgresql://user@host/database"
extra = "sql"
requires = ("sqlalchemy",)

CONNECT_SECONDS = 10
_BAD_URL = (
    "This is not a database URL. It should look like postgresql://user:password@host:5432/database, "
    "with any @ in the password written as %40."
)


def scan(
    source: str,
    *,
    scratch: Path,
    wanted: Wanted = anything,
    hints: dict[str, Any] | None = None,
    table: str | None = None,
    query: str | None = None,
) -> pl.LazyFrame:
    import sqlalchemy as sa

    refuse_both(table, query)
    url = _parse_url(source)
    if url.get_backend_name() == "sqlite":
        return sqlite.scan(
            url.database or "", scratch=scratch, wanted=wanted, hints=hints, table=table, query=query
        )
    with _connect(url) as database:
        try:
            _read_only(database)
            if query:
                return read_query(partial(_execute, database), query, wanted, scratch)
            return _read_table(database, table, wanted, hints, scratch)
        except sa.exc.SQLAlchemyError as error:
            remedy = (
                "Check -O query, which may only read." if query else "Check -O table and your rights to it."
            )
            raise DataError(f"The database says: {_cause(error)}. {remedy}") from None


def _execute(database: Any, statement: Any) -> tuple[list[str], Any]:
    """Run SQLAlchemy's statement, or the user's text as it was typed."""
    run = database.exec_driver_sql if isinstance(statement, str) else database.execute
    rows = run(statement, execution_options={"stream_results": True, "no_parameters": True})
    return list(rows.keys()), rows


def _parse_url(source: str) -> Any:
    import sqlalchemy as sa

    try:
        url = sa.make_url(source)
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(_BAD_URL) from None
    if "@" in (url.host or "") + (url.database or "") and url.password:
        raise UsageError(_BAD_URL)  # the rest of the password would be looked up as a host
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url


def _connect(url: Any) -> Any:
    import sqlalchemy as sa

    if url.get_backend_name() == "postgresql" and "connect_timeout" not in url.query:
        url = url.update_query_dict({"connect_timeout": str(CONNECT_SECONDS)})
    try:
        return sa.create_engine(url, poolclass=sa.NullPool).connect()
    except sa.exc.NoSuchModuleError:
        raise DataError(
            f"No driver for {url.drivername}:// is installed. Check the spelling, or add one."
        ) from None
    except ModuleNotFoundError as error:
        if error.name == "psycopg":
            raise
        raise DataError(f"This database needs the Python package for {error.name}. Install it.") from None
    except sa.exc.SQLAlchemyError as error:
        remedy = "Check that it is running, and the URL's host, port, user and password."
        raise DataError(f"Could not reach the database: {_cause(error)}. {remedy}") from None


def _read_only(database: Any) -> None:
    if database.dialect.name in ("postgresql", "mysql", "mariadb", "oracle"):
        database.exec_driver_sql("SET TRANSACTION READ ONLY")
    if database.dialect.name == "postgresql":
        database.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")  # a query may run twice
        database.exec_driver_sql("SET LOCAL synchronize_seqscans = off")  # or a scan may start in the middle


def _read_table(
    database: Any, asked: str | None, wanted: Wanted, hints: dict[str, Any] | None, scratch: Path
) -> pl.LazyFrame:
    """Read a table in the order of its key, if that counts or tells the time. An update moves a row."""
    import sqlalchemy as sa

    catalog = sa.inspect(database)
    schema, _, rest = (asked or "").partition(".")
    schema, asked = (schema, rest) if rest and schema in catalog.get_schema_names() else ("", asked)
    found = catalog.get_multi_columns(schema=schema or None, kind=sa.engine.ObjectKind.ANY)
    tables = {
        name: {column["name"]: column["type"] for column in columns} for (_, name), columns in found.items()
    }
    table = choose_part(sorted(tables), asked, "table", lambda name: wanted(list(tables[name])), hints)
    key = catalog.get_pk_constraint(table, schema or None)["constrained_columns"]
    kind = tables[table][key[-1]] if key else None
    is_time, is_number = isinstance(kind, sa.DateTime | sa.Date), isinstance(kind, sa.Integer)
    statement = sa.select(sa.text("*")).select_from(sa.table(table, schema=schema or None))
    if is_time or is_number:
        statement = statement.order_by(*map(sa.column, key))
    rows = read_rows(partial(_execute, database), statement, wanted, scratch)
    return rows if is_time or (is_number and is_counter(rows, key[-1])) else mark_unordered(rows)


def _cause(error: Exception) -> str:
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0].rstrip(".")
