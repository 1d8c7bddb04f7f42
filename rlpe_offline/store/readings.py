"""All that decides which steps a row gives. Counts can be used again only while none of it has changed."""

from dataclasses import replace
from typing import Any

import polars as pl

from rlpe_offline.option_types import several
from rlpe_offline.options import Resources
from rlpe_offline.reading.expressions import Typist
from rlpe_offline.reading.picking import ROW, SOURCE
from rlpe_offline.reading.roles import column_named
from rlpe_offline.reading.rows import Rows
from rlpe_offline.reading.selection import Selection, key_columns
from rlpe_offline.steps.rules import Rules
from rlpe_offline.store.manifest import digest
from rlpe_offline.store.narrowing import unproven

_OF_NO_BEARING = {*Resources.names(), "states", "bad_rows", "format", "format_options"}
_NUMERIC_ROLES = ("reward", "weight", "survey_weight", "conversions", "nulls")


def way_of_counting(rows: Rows, rules: Rules) -> str | None:
    """A digest of what holds for all sources alike. None if a polars expression may run any code."""
    given = {name: value for name, value in rows.options.given().items() if name not in _OF_NO_BEARING}
    if any(isinstance(item, pl.Expr) for value in given.values() for item in several(value)):
        return None
    schema = {name: dtype for name, dtype in rows.sample.schema.items() if name != SOURCE}
    parser = replace(rows.parser, sources=[], numbers=unproven(rows))
    return digest(
        given, schema, sorted(rows.parser.numbers.proven), parser, replace(rules, columns=(), sources=[])
    )


def readings(rows: Rows, only: set[int] | None = None) -> dict[int, str | None]:
    """For each source, a digest of its roles and of how its expressions are typed, which other rows have a
    say in. None if an expression looks beyond its own row."""
    found: dict[int, str | None] = {}
    first = 0
    for selection in rows.selections:
        sources = set(range(first, first := first + len(selection.tables)))
        if sources := sources if only is None else sources & only:
            found |= dict.fromkeys(sources, _reading(selection, rows))
    return found


def _reading(selection: Selection, rows: Rows) -> str | None:
    schema, where = selection.tables[0].schema, rows.options.shaping.where
    frame = pl.concat(table.frame for table in selection.tables)
    typist = Typist(frame, schema, unproven(rows), rows.options.reading.time_format)
    facts: list[Any] = [selection.roles, selection.names, [item for item in schema.items() if item[0] != ROW]]
    for column in (*(column for named in selection.roles.values() for column in named), where):
        name = None if column is None else column_named(column, list(schema))
        if column is None or (name and (column is not where or schema[name] == pl.Boolean)):
            continue
        computed = typist.computed(column, "")
        inputs = frame.select(**computed.inputs).collect_schema()
        if not computed.value.meta.is_row_separable(schema=inputs):
            return None
        facts += [expression.meta.serialize() for expression in (computed.value, *computed.inputs.values())]
    return digest(*facts)


def marks_are_settled(rows: Rows) -> bool:
    """Unless the first rows prove the decimal mark, a number such as 1,234 is read by its neighbours."""
    style = rows.parser.numbers
    numeric = (*_NUMERIC_ROLES, *key_columns(rows.columns, "order"), *rows.parser.numeric_parts)
    timed = {column for column, order in rows.parser.orders.items() if order.time}
    text = [
        column for column in numeric if rows.sample.schema.get(column) == pl.String and column not in timed
    ]
    if style.decimal or len(style.proven) == 1 or not text:
        return True
    marked = pl.any_horizontal(pl.col(text).str.contains_any([".", ","]))
    return all(selection.frame.filter(marked).head(1).collect().is_empty() for selection in rows.selections)
