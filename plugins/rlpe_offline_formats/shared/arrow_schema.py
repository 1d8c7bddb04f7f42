"""Tells which Parquet and Arrow files polars can scan in place."""

import re
from typing import Any

ODD_OFFSET = r"[+-]\d\d:?(?!00)\d\d"  # a time zone such as +05:30
BATCH_ROWS = 1 << 18


def polars_can_scan(schema: Any) -> bool:
    """polars fails on an offset that is no whole hour and on categories of intervals, and forgets the
    order of categories. Files with these are handed over as an Arrow stream."""
    awkward = re.compile(rf"tz={ODD_OFFSET}|ordered=1|dictionary<values=(struct|extension)")
    return not any(awkward.search(str(kind)) for kind in schema.types)
