"""Arrow's JSON reader, for the stretches of a file that look like the one before.

Python's objects keep every value as it is, and settle the columns and their types. Arrow is faster, and
strict enough to refuse what does not fit them.
"""

import polars as pl

from rlpe_offline_formats._cells import EXACT_IN_FLOAT


def as_expected(objects: bytes, count: int, schema: pl.Schema | None) -> pl.DataFrame | None:
    """`count` JSON objects; None if there is a new key, another type, bad text or a number at risk."""
    if not schema:
        return None
    import pyarrow as pa
    from pyarrow import json

    strict = json.ParseOptions(
        explicit_schema=pl.DataFrame(schema=schema).to_arrow().schema,
        unexpected_field_behavior="error",
        newlines_in_values=objects.count(b"\n") > count,
    )
    try:
        arrow = json.read_json(pa.BufferReader(objects), parse_options=strict)
        arrow.validate(full=True)
    except pa.ArrowException:
        return None
    batch = pl.DataFrame(arrow)
    return batch if batch.height == count and not any(map(_may_be_rounded, batch)) else None


def _may_be_rounded(series: pl.Series) -> bool:
    if isinstance(series.dtype, pl.Struct):
        return any(map(_may_be_rounded, series.struct.unnest()))
    if isinstance(series.dtype, pl.List):
        return _may_be_rounded(series.explode())
    return series.dtype.is_float() and (series.abs() >= EXACT_IN_FLOAT).any()
