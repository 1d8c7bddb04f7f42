"""The rows of the page's state table: as many of the most visited states as a small page can hold."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from jinja2.utils import htmlsafe_json_dumps

from rlpe_offline.report import words
from rlpe_offline.report.states import busiest, plain_values

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation

MOST_ROWS, MOST_BYTES, LONGEST_LABEL = 10_000, 1_800_000, 200


def state_rows(result: Evaluation) -> list[list[Any]]:
    """Each row is its cells' texts, then the numbers that the columns of figures are sorted by."""
    rows, size = [], 0
    for state in busiest(plain_values(result), MOST_ROWS).iter_rows(named=True):
        value, low, high = state["value"], state["low"], state["high"]
        texts = [
            words.label(state["state"], LONGEST_LABEL),
            words.number(value, low, high),
            words.interval(low, high) * (low != high),
            words.count(state["n"]),
            state["status"],
            words.percent(state["exposure"]),
            f"{state['visits']:,.0f}" if state["visits"] >= 100 else f"{state['visits']:.3g}",
        ]
        width = None if low is None else high - low
        keys = [None, value, width, state["n"], None, state["exposure"], state["visits"]]
        row = [texts, [*map(_sort_key, keys)]]
        if (size := size + len(htmlsafe_json_dumps(row))) > MOST_BYTES:
            break
        rows.append(row)
    return rows


def _sort_key(number: float | None) -> float | None:
    """JSON has no infinity, so the largest floats stand in."""
    if number is None or math.isnan(number):
        return None
    return math.copysign(1e308, number) if math.isinf(number) else float(f"{number:.9g}")
