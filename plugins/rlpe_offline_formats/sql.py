"""A table or query of a database that SQLAlchemy can reach, named by its URL. Nothing is committed.

Options: table (or schema.table), or query.
"""

import re
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline import DataError, UsageError
from rlpe_offline_formats import sqlite
from rlpe_offline_formats.shared.batches import concat_cells, fetch_batches
from rlpe_offline_formats.shared.cells import unique_names
from rlpe_offline_formats.shared.choice import Wanted, anything, choose_part, refuse_both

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
    table: str | None = None,
    query: str | None = None,
) -> pl.LazyFrame:
    import sqlalchemy as sa

    refuse_both(table, query)
    url = _parsed(source)
    if url.get_backend_name() == "sqlite":
        return sqlite.scan(url.database or "", scratch=scratch, wanted=wanted, table=table, query=query)
    with _connect(url) as database:
        try:
            _read_only(database)
            statement, in_order = (None, _sorts(query)) if query else _whole_table(database, table, wanted)
            database.execution_options(stream_results=True, no_parameters=True)
            rows = database.exec_driver_sql(query) if query else database.execute(statement)
            frame = concat_cells(fetch_batches(rows, unique_names(rows.keys(), wanted)), scratch)
            return frame if in_order else frame.with_columns(__unordered__=True)
        except sa.exc.SQLAlchemyError as error:
            remedy = (
                "Check -O query, which may only read." if query else "Check -O table and your rights to it."
            )
            raise DataError(f"The database says: {_cause(error)}. {remedy}") from None


def _sorts(query: str) -> bool:
    """Whether the query itself has an ORDER BY, not just a window or a subquery of it."""
    outer, nested = query, 1
    while nested:
        outer, nested = re.subn(r"\([^()]*\)", " ", outer)
    return bool(re.search(r"\border\s+by\b", outer, re.IGNORECASE))


def _parsed(source: str) -> Any:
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
    if database.dialect.name == "postgresql":  # or a scan of a large table may start in its middle
        database.exec_driver_sql("SET LOCAL synchronize_seqscans = off")


def _whole_table(database: Any, asked: str | None, wanted: Wanted) -> tuple[Any, bool]:
    """The statement, and whether it gives the rows in a fixed order."""
    import sqlalchemy as sa

    catalog = sa.inspect(database)
    schema, _, rest = (asked or "").partition(".")
    schema, asked = (schema, rest) if rest and schema in catalog.get_schema_names() else ("", asked)
    found = catalog.get_multi_columns(schema=schema or None, kind=sa.engine.ObjectKind.ANY)
    tables = {
        name: {column["name"]: column["type"] for column in columns} for (_, name), columns in found.items()
    }
    table = choose_part(sorted(tables), asked, "table", lambda name: wanted(list(tables[name])))
    key = catalog.get_pk_constraint(table, schema or None)["constrained_columns"]
    # An update moves a row. A key that counts or tells the time keeps the order in which rows were logged.
    in_order = key and isinstance(tables[table][key[-1]], sa.Integer | sa.DateTime | sa.Date)
    whole = sa.select(sa.text("*")).select_from(sa.table(table, schema=schema or None))
    return (whole.order_by(*map(sa.column, key)), True) if in_order else (whole, False)


def _cause(error: Exception) -> str:
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0].rstrip(".")
