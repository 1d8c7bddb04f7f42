"""Tells which Parquet and Arrow files polars can scan in place."""

import re
from base64 import b64decode
from pathlib import Path
from typing import Any

import polars as pl

_ODD_OFFSET = r"[+-]\d\d:?(?!00)\d\d"  # a time zone such as +05:30


def polars_can_scan(schema: Any) -> bool:
    """Whether polars reads these Arrow types well.

    It fails on an offset that is no whole hour and on categories of intervals, and it forgets the order of
    categories. Files with these are handed over as an Arrow stream.
    """
    awkward = re.compile(rf"tz={_ODD_OFFSET}|ordered=1|dictionary<values=(struct|extension)")
    return not any(awkward.search(str(kind)) for kind in schema.types)


def may_have_odd_offset(parquet_file: str) -> bool:
    """Look for such an offset in the stored Arrow schema. Asking polars for the types would print a panic."""
    with Path(parquet_file).open("rb") as file:
        stored = b64decode(pl.read_parquet_metadata(file).get("ARROW:schema", ""))
    return re.search(_ODD_OFFSET.encode(), stored) is not None
