"""Python values as JSON: for summaries, saved results and stores."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any


def as_plain(value: Any, as_text: Callable[[Any], Any] = str) -> Any:
    """`value` as dicts, lists, finite numbers, booleans, None and text.

    `as_text` writes all that is none of the others: strings, paths, dates, expressions, infinities and NaN.
    """
    if value is None or isinstance(value, bool | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, Mapping):
        return {key: as_plain(item, as_text) for key, item in value.items()}
    if getattr(value, "ndim", None) == 0:  # a numpy scalar
        return as_plain(value.item(), as_text)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [as_plain(item, as_text) for item in value]
    return as_text(value)


def strict_json(data: Any) -> str:
    """JSON that any parser takes: infinities and NaN become the strings "inf", "-inf" and "nan"."""
    return json.dumps(as_plain(data), indent=2, allow_nan=False)
