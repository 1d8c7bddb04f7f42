"""Numbers and names as they stand in a finding."""

from collections.abc import Sequence
from typing import Any

_MOST_NAMED = 3


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"


def with_interval(value: float, low: float | None, high: float | None) -> str:
    return number(value) + ("" if low is None or high is None else f" ({number(low)} to {number(high)})")


def percent(share: float) -> str:
    """Never 0% or 100% for what is merely near them."""
    if 1e-9 < share < 0.001 or 0.999 < share < 1 - 1e-9:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(phrases: Sequence[str], total: int = 0) -> str:
    """The first few, of `total` if there are more than were passed."""
    shown = list(phrases[:_MOST_NAMED])
    if more := max(total, len(phrases)) - len(shown):
        shown.append(f"{more:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def named(labels: Any) -> str:
    return listed([repr(label) for label in labels[:_MOST_NAMED]], len(labels))
