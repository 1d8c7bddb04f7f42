"""The types that a long log's text is likely to hold, by its first rows. A format may read it so at once."""

import polars as pl

from rlpe_offline.parsing.numbers import NUMERIC_ROLES
from rlpe_offline.parsing.plan import ReadPlan

_CELLS_A_LABEL = 3  # among more labels, `Vocabulary` finds the codes sooner than polars does


def likely_numbers(plan: ReadPlan) -> dict[str, pl.DataType]:
    """The type of each column of numbers whose first cells are text that needs no more than a cast."""
    types: dict[str, pl.DataType] = {}
    if plan.parser.numbers.points_are_decimal:
        types |= {role: pl.Float64() for role in NUMERIC_ROLES if role in plan.columns}
    types |= {column: pl.Int64() for column, style in plan.parser.orders.items() if not style.time}
    texts = (cells for cells in plan.sample.select(*types) if cells.dtype == pl.String)
    fitting = (text for text in texts if text.cast(types[text.name], strict=False).count() == text.count())
    return {text.name: types[text.name] for text in fitting}


def repeated_labels(plan: ReadPlan, labels: list[str]) -> list[str]:
    """The columns of text whose first cells have few labels, and which the parser passes on as they are."""
    if plan.parser.missing or plan.parser.numeric_parts:
        return []
    texts = (cells for cells in plan.sample.select(labels) if cells.dtype == pl.String)
    return [text.name for text in texts if _CELLS_A_LABEL * text.n_unique() <= len(text)]
