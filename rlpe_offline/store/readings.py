"""All that decides which steps a row gives. Counts can be used again only while none of it has changed."""

from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from rlpe_offline.options.groups import Column, Resources
from rlpe_offline.options.parsers import several
from rlpe_offline.parsing.columns import ROW, SOURCE, Selection, picked
from rlpe_offline.parsing.expressions import Computed, ExpressionTyper
from rlpe_offline.parsing.numbers import NUMERIC_ROLES, hinted_style, proven_style
from rlpe_offline.parsing.plan import SAMPLE_ROWS, ReadPlan
from rlpe_offline.steps.rules import Rules
from rlpe_offline.store.manifest import digest
from rlpe_offline.store.narrowing import unproven

_OF_NO_BEARING = {*Resources.names(), "states", "bad_rows", "format", "format_options"}


def way_of_counting(rows: ReadPlan, rules: Rules) -> str | None:
    """A digest of what holds for all sources alike. None if a polars expression may run any code."""
    given = {name: value for name, value in rows.options.given().items() if name not in _OF_NO_BEARING}
    if any(isinstance(item, pl.Expr) for value in given.values() for item in several(value)):
        return None
    schema = {name: dtype for name, dtype in rows.sample.schema.items() if name != SOURCE}
    parser = replace(rows.parser, sources=[], numbers=unproven(rows))
    return digest(
        given, schema, sorted(rows.parser.numbers.proven), parser, replace(rules, columns=(), sources=[])
    )


def readings(rows: ReadPlan, only: set[int] | None = None) -> dict[int, str | None]:
    """For each source, a digest of its roles and of how its expressions are typed, which other rows have a
    say in. None if an expression looks beyond its own row."""
    found: dict[int, str | None] = {}
    first = 0
    for selection in rows.selections:
        sources = set(range(first, first := first + len(selection.tables)))
        if sources := sources if only is None else sources & only:
            found |= dict.fromkeys(sources, _reading(selection, rows))
    return found


@dataclass(frozen=True)
class _Witness(ExpressionTyper):
    """Notes how each expression is typed."""

    seen: list[Computed] = field(default_factory=list)

    def computed(self, column: Column, flag: str) -> Computed:
        self.seen.append(super().computed(column, flag))
        return self.seen[-1]


def _reading(selection: Selection, rows: ReadPlan) -> str | None:
    tables, options = selection.tables, rows.options
    schema, frame = tables[0].schema, pl.concat(table.frame for table in tables)
    witness = _Witness(frame, schema, unproven(rows), options.reading.time_format)
    cells, _ = picked(witness, selection.roles, options.shaping.where)
    facts: list[Any] = [selection.roles, selection.names, [item for item in schema.items() if item[0] != ROW]]
    for computed in witness.seen:
        if not computed.value.meta.is_row_separable(schema=frame.select(**computed.inputs).collect_schema()):
            return None
        facts += [expression.meta.serialize() for expression in (computed.value, *computed.inputs.values())]
    # Among unlike files, each kind settles its own decimal mark.
    own, common = cells.collect_schema(), rows.sample.schema
    if text := [role for role in NUMERIC_ROLES if own.get(role) == pl.String and common[role] != pl.String]:
        sample = cells.select(text).head(SAMPLE_ROWS).collect()
        style = proven_style(hinted_style(tables, options.reading.decimal), tables, cells, sample)
        facts += [style.foreign, sorted(style.proven)]
    return digest(*facts)
