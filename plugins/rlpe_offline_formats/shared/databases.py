"""Reads the rows of a SQL statement, and finds out whether they come in a fixed order."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline import UsageError
from rlpe_offline_formats.shared.batches import concat_cells
from rlpe_offline_formats.shared.cells import to_series, unique_names
from rlpe_offline_formats.shared.choice import Wanted

BATCH_ROWS = 50_000
_SPARSEST_COUNTER = 100  # numbers for each row; random keys that dense would keep colliding
_COMMENT_OR_TEXT = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|$)|'[^']*'|"[^"]*"|`[^`]*`|(\$\w*\$).*?\1""", re.DOTALL
)
_ORDER_BY = re.compile(
    r"\border\s+by\b.*?(?=\s*(?:\b(?:limit|offset|fetch|for)\b|;|$))", re.IGNORECASE | re.DOTALL
)

Execute = Callable[[Any], tuple[Sequence[str], Any]]
"""Runs a statement, and returns the names of its columns and a cursor."""


def refuse_both(table: str | None, query: str | None) -> None:
    if table is not None and query is not None:
        raise UsageError("Give -O table or -O query, not both.")


def read_rows(execute: Execute, statement: Any, wanted: Wanted, scratch: Path) -> pl.LazyFrame:
    """Read all that a statement gives."""
    names, cursor = execute(statement)
    return concat_cells(_fetch_batches(cursor, unique_names(names, wanted)), scratch)


def read_query(execute: Execute, query: str, wanted: Wanted, scratch: Path) -> pl.LazyFrame:
    """Read a query's rows, marked as unordered unless its ORDER BY fixes their order within each episode.

    The sort keys need not be among the columns. So ties are found by breaking them one way and then the
    other, which must give the same rows.
    """
    if end := _end_of_order_by(query):
        names, cursor = execute(query)
        cursor.close()
        used = [number for number, name in enumerate(names) if wanted([name])]
        rising, falling = (
            read_rows(
                execute,
                query[:end] + "".join(f", {n + 1} {way}" for n in used) + query[end:],
                wanted,
                scratch,
            )
            for way in ("ASC", "DESC")
        )
        if not used or _by_episode(rising, used, wanted).equals(_by_episode(falling, used, wanted)):
            return rising
    return mark_unordered(read_rows(execute, query, wanted, scratch))


def is_counter(rows: pl.LazyFrame, key: str) -> bool:
    """Whether a key holds whole numbers that lie close together, as those of a counter do."""
    keys = pl.selectors.by_name(key).as_expr()
    low, high, count = rows.select(low=keys.min(), high=keys.max(), count=pl.len()).collect().row(0)
    return not count or (isinstance(low, int) and high - low < _SPARSEST_COUNTER * count)


def mark_unordered(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.with_columns(__unordered__=True)


def _fetch_batches(cursor: Any, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    yield pl.DataFrame(schema=dict.fromkeys(names, pl.Null))
    while rows := cursor.fetchmany(BATCH_ROWS):
        yield pl.DataFrame({name: to_series([row[i] for row in rows]) for i, name in enumerate(names)})


def _end_of_order_by(query: str) -> int | None:
    """Where the query's own ORDER BY ends. One in a comment, a string, a window or a subquery is not it."""
    outer = _COMMENT_OR_TEXT.sub(lambda found: (" " if found[0][0] in "-/" else "?") * len(found[0]), query)
    nested = 1
    while nested:
        outer, nested = re.subn(r"\([^()]*\)", lambda found: "?" * len(found[0]), outer)
    clause = _ORDER_BY.search(outer)
    return clause.end() if clause else None


def _by_episode(rows: pl.LazyFrame, used: list[int], wanted: Wanted) -> pl.DataFrame:
    """A hash of each row's cells in use, episode by episode: a tie between two episodes does no harm."""
    ids = [name for name in rows.collect_schema() if wanted([name], "episode")][:1]
    hashes = rows.select(*ids, __hash__=pl.struct(pl.nth(used)).hash())
    return (hashes.sort(ids, maintain_order=True) if ids else hashes).collect()
