"""Tables cut down to the columns in use, under the names of their roles."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from rlpe_offline.reading.roles import Roles
from rlpe_offline.reading.tables import Table


@dataclass(frozen=True)
class Selection:
    """Neighbouring tables of one schema, as one frame."""

    tables: Sequence[Table]
    frame: pl.LazyFrame
    roles: Roles
    names: dict[str, str]  # what the user calls each selected column


def key_columns(columns: Sequence[str], role: str) -> list[str]:
    return [column for column in columns if column.startswith(f"{role}:")]
