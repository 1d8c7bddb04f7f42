"""Numbers, labels and commands as people should read them, in a terminal or on a page."""

import math
import shlex
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import rlpe_offline_samples
from rlpe_offline.options import LogOptions, ModelOptions, flag_name

MISSING = "-"
EMPTY_LABEL = "(none)"
_CUT = "..."
_JOINERS = "\u200c\u200d"  # part of how words and emoji are spelt


def visible(text: str) -> str:
    """`text` with control, direction and line-break characters written out, as Python escapes them."""
    if text.isprintable():
        return text
    return "".join(ascii(letter)[1:-1] if _is_hidden(letter) else letter for letter in text)


def _is_hidden(letter: str) -> bool:
    return unicodedata.category(letter) in ("Cc", "Cf", "Cs", "Zl", "Zp") and letter not in _JOINERS


def shortened(text: str, width: int) -> str:
    """At most `width` columns wide. The middle goes, since paths and URLs differ at their ends."""
    from rich.cells import cell_len

    if len(text) <= 4 * width and cell_len(text) <= width:
        return text
    for kept in range(min(width, len(text)), 0, -1):
        short = text[: (kept + 1) // 2] + _CUT + text[len(text) - kept // 2 :]
        if cell_len(short) <= width:
            return short
    return _CUT[:width]


def label(value: Any, width: int = 40) -> str:
    """A state or action, safe and short enough to show."""
    return EMPTY_LABEL if value is None else shortened(visible(str(value)), width)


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
    """Such as '0.09 to 0.30', with the digits that `number` gives the value. Empty if there is none."""
    if low is None or high is None:
        return ""
    return f"{number(low, low, high)} to {number(high, low, high)}"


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


def level(confidence: float) -> str:
    return f"{100 * confidence:g}%"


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


def command_for(summary: Mapping[str, Any], command: str = "evaluate") -> str:
    """The command that repeats a run, quoted for a POSIX shell."""
    sources = [f"./{name}" if name.startswith("-") and name != "-" else name for name in summary["sources"]]
    options = (word for name, value in options_for(summary).items() for word in _arguments(name, value))
    return shlex.join(["rlpe", command, *sources, *options])


def options_for(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a run, less the defaults and those that its sample comes with."""
    presets: dict[str, Any] = {}
    for name, sample in rlpe_offline_samples.SAMPLES.items():
        presets |= sample.options if f"sample:{name}" in summary["sources"] else {}
    given = summary.get("log_options", {})
    before, after = (LogOptions().updated(**options).given() for options in (presets, given))
    options = {name: value for name, value in given.items() if before.get(name) != after.get(name)}
    defaults = ModelOptions()
    model = summary.get("model_options", {})
    return options | {name: value for name, value in model.items() if value != getattr(defaults, name)}


def _arguments(name: str, value: Any) -> Iterator[str]:
    flag = "-O" if name == "format_options" else flag_name(name)
    if isinstance(value, bool) and name != "finished":
        yield flag if value else flag_name(f"no_{name}")
    elif name == "value_range":
        yield from (flag, ":".join(map(_text, value)))
    elif name == "states" and isinstance(value, list):
        return  # only a file can be named, and a format that declared these will do so again
    else:
        for item in value if isinstance(value, list) else [value]:
            yield from (flag, _item(name, item))


def _item(name: str, item: Any) -> str:
    from rlpe_offline.reading.labels import as_typed

    if name == "terminal":
        return str(as_typed([item])[0])
    if name in ("reward_for", "edges", "format_options"):
        return f"{as_typed([item[0]])[0]}={_text(item[1])}"
    return _text(item)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    if isinstance(value, bool | float):
        return str(value).lower().removesuffix(".0")
    return str(value)
