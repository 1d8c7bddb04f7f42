"""The file of rows that --on-error skip passed over: where each was, why, and all its cells."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from rlpe_offline import atomic
from rlpe_offline.errors import DataError
from rlpe_offline.parsing.columns import ROW, numbered
from rlpe_offline.sources.tables import RESERVED, Table
from rlpe_offline.spreadsheet import safe_csv

_OURS = ("bad_source", "bad_row", "bad_line", "bad_column", "bad_cause", "bad_value")


def check_rejects_file(path: Path) -> None:
    if path.exists() and not atomic.read(path).startswith(",".join(_OURS).encode()):
        raise DataError(f"{path} exists and is no list of bad rows. Name another file with --bad-rows.")


def write_rejects(rejects: list[pl.DataFrame], tables: Sequence[Table], path: Path) -> None:
    pieces = [pl.DataFrame(schema=dict.fromkeys(_OURS, pl.String))]
    for (source,), found in pl.concat(rejects).group_by("source", maintain_order=True) if rejects else ():
        table = tables[int(source)]
        frame = numbered(table)
        cells = frame.filter(pl.col(ROW).is_in(found["row"].implode())).drop(*RESERVED, *_OURS, strict=False)
        plain = cells.select(~pl.selectors.nested() & ~pl.selectors.binary()).collect().cast({ROW: pl.Int64})
        found = found.with_columns(source=pl.lit(table.name)).select(pl.all().name.prefix("bad_"))
        joined = found.join(plain, left_on="bad_row", right_on=ROW, how="left", maintain_order="left")
        pieces.append(joined.cast(pl.String))
    atomic.write_file(path, safe_csv(pl.concat(pieces, how="diagonal")))
