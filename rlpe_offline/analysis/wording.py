"""Numbers and names as people should read them, in a finding or in a table."""

import math
from collections.abc import Sequence
from typing import Any

MISSING = "-"
_MOST_NAMED = 3


def decimals(value: float | None, low: float | None = None, high: float | None = None) -> int:
    """Decimal places that give two digits of the interval's half-width, or else four of the value."""
    size = abs(value) if value and math.isfinite(value) else 0.0
    half = 0.0 if low is None or high is None else (high - low) / 2
    if size * 1e-13 < half < math.inf and half > 1e-12:
        return max(0, 1 - math.floor(math.log10(half)))
    return max(0, 3 - math.floor(math.log10(size))) if size else 0


def fixed(value: float | None, places: int) -> str:
    """With that many decimal places, or in scientific notation if that would be unreadable."""
    if value is None:
        return MISSING
    if not math.isfinite(value):
        return "undefined" if math.isnan(value) else str(value)
    if abs(value) >= 1e15 or (places > 8 and abs(value) < 1e-4):
        return f"{value:z.3g}"
    return f"{value:z,.{places}f}"


def number(value: float | None, low: float | None = None, high: float | None = None) -> str:
    """With no more digits than its interval bears out."""
    text = fixed(value, decimals(value, low, high))
    is_exact = low is None or low == high
    return text.rstrip("0").rstrip(".") if is_exact and "." in text and "e" not in text else text


def interval(low: float | None, high: float | None) -> str:
    """Such as '0.09 to 0.30' or '0 or more', with the digits of `number`. Empty if there is none."""
    if low is None or high is None:
        return ""
    if math.isinf(low) or math.isinf(high):
        if math.isfinite(low):
            return f"{number(low)} or more"
        return f"{number(high)} or less" if math.isfinite(high) else "unbounded"
    return " to ".join(_interval_end(end, low, high) for end in (low, high))


def _interval_end(end: float, low: float, high: float) -> str:
    """The rounded end, or its first digit if that would hide that the interval leaves out 0."""
    rounded = number(end, low, high)
    is_hidden = low * high > 0 and abs(end) > 1e-9 * (high - low) and not rounded.strip("-0.")
    return fixed(end, -math.floor(math.log10(abs(end)))) if is_hidden else rounded


def with_interval(value: float | None, low: float | None, high: float | None) -> str:
    """Such as '0.20 (0.09 to 0.30)'."""
    span = interval(low, high)
    return number(value, low, high) + (f" ({span})" if span else "")


def percent(share: float | None) -> str:
    """Never rounded to none or to all."""
    if share is None or math.isnan(share):
        return MISSING
    if 1e-12 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1 - 1e-9:
        return ">99.9%"
    return f"{share:z.1%}" if 1e-12 < abs(share) < 0.0995 or 0.99 < share <= 0.999 else f"{share:z.0%}"


def count(n: float | None, noun: str = "") -> str:
    """Such as '1 step' or '4,722 steps'. An effective sample size keeps one decimal while it is small."""
    if n is None:
        return MISSING
    text = f"{n:,}" if isinstance(n, int) else f"{n:,.{int(n < 100)}f}".removesuffix(".0")
    return f"{text} {noun}{'s' * (text != '1')}" if noun else text


def listed(texts: Sequence[str], total: int | None = None) -> str:
    """Such as 'a, b and c', or 'a, b and 7 more' if they are the first of `total`."""
    rest = (total or len(texts)) - len(texts)
    items = [*texts, f"{rest:,} more"] if rest else list(texts)
    return " and ".join([", ".join(items[:-1]), items[-1]]) if len(items) > 1 else "".join(items)


def named(labels: Any) -> str:
    """The first few labels, quoted."""
    return listed([repr(label) for label in labels[:_MOST_NAMED]], len(labels))


def p_value(p: float, shuffles: int) -> str:
    """No permutation test can give less than one in its number of shuffles."""
    return f"p {'<=' if p * (shuffles + 1) < 1.5 else '='} {p:.2g}"
