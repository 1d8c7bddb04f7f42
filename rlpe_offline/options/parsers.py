"""How an option is declared, and how a value from the CLI, Python or TOML is checked."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, replace
from datetime import timedelta
from typing import Any

from rlpe_offline.errors import UsageError

Parser = Callable[[Any], Any]


def flag_name(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


@dataclass(frozen=True)
class Option:
    """All that is declared about one option."""

    help: str
    parse: Parser  # raises ValueError with what the option takes, such as "a path"
    metavar: str | None  # None for a switch
    default: Any
    repeat: bool
    flags: tuple[str, ...] | None  # its CLI spellings if they are not the usual one; () for Python only
    name: str = ""  # this and `heading` come from where the option stands: see `declared`
    heading: str = ""

    @property
    def spellings(self) -> tuple[str, ...]:
        return (flag_name(self.name),) if self.flags is None else self.flags

    def checked(self, value: Any) -> Any:
        """The value in its normal form."""
        try:
            return self.parse(value)
        except ValueError as error:
            shown = value[0] if isinstance(value, list) and self.repeat and len(value) == 1 else value
            flag = next(iter(self.spellings), self.name)
            raise UsageError(f"{flag} takes {error}, not {shown!r}.") from None

    def accepts(self, value: Any) -> bool:
        try:
            self.parse(value)
        except ValueError:
            return False
        return True


def option(
    help: str,
    parse: Parser,
    metavar: str | None = None,
    default: Any = None,
    *,
    repeat: bool = False,
    flags: tuple[str, ...] | None = None,
) -> Any:
    """Declare an option, as the default of a group's field or of a command's parameter."""
    default = () if repeat else default
    return field(default=default, metadata={"option": Option(help, parse, metavar, default, repeat, flags)})


def declared(name: str, declaration: Field[Any], heading: str) -> Option:
    """The option that `option(...)` declared under this name."""
    unnamed: Option = declaration.metadata["option"]
    return replace(unnamed, name=name, heading=heading)


def anything(value: Any) -> Any:
    return value


def several(value: Any) -> tuple[Any, ...]:
    return (value,) if isinstance(value, str | bytes) or not isinstance(value, Iterable) else tuple(value)


def column(value: Any) -> Any:
    if isinstance(value, str) or type(value).__name__ == "Expr":
        return value
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)  # a pandas column's number, or a constant
    raise ValueError("one column name or expression")


def columns(value: Any) -> tuple[Any, ...]:
    return tuple(map(column, several(value)))


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def flag_or_column(value: Any) -> Any:
    if isinstance(value, bool):
        return value
    return (
        {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else column(value)
    )


def one_of(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if str(value).lower() not in choices:
            raise ValueError(" or ".join(choices))
        return str(value).lower()

    return parse


def number(low: float = -math.inf, high: float = math.inf, *, strict: bool = False) -> Parser:
    def parse(value: Any) -> float:
        try:
            result = float(value)
        except (TypeError, ValueError):
            result = math.nan
        if not (math.isfinite(result) and (low < result < high if strict else low <= result <= high)):
            bounds = f" between {low:g} and {high:g}" if high < math.inf else f" above {low:g}"
            raise ValueError("a number" + (bounds if low > -math.inf else ""))
        return result

    return parse


def whole(low: int, high: int = 2**62) -> Parser:
    def parse(value: Any) -> int:
        if not (re.fullmatch(r"\d+", str(value)) and low <= int(value) <= high):
            raise ValueError(f"a whole number from {low}" + (f" to {high:,}" if high < 2**62 else ""))
        return int(value)

    return parse


def auto_or(parse_value: Parser) -> Parser:
    def parse(value: Any) -> Any:
        try:
            return "auto" if str(value).lower() == "auto" else parse_value(value)
        except ValueError as error:
            raise ValueError(f"{error}, or auto") from None

    return parse


def pairs(parse_value: Parser, *, key_holds_equals: bool = False) -> Parser:
    """KEY=VALUE texts, pairs or a mapping, as a tuple of pairs."""

    def split(item: Any) -> tuple[Any, Any]:
        if isinstance(item, list | tuple) and len(item) == 2:
            return item[0], item[1]
        key, equals, value = str(item).rpartition("=") if key_holds_equals else str(item).partition("=")
        if not equals:
            raise ValueError("NAME=VALUE")
        return key.strip(), value

    def parse(given: Any) -> tuple[tuple[Any, Any], ...]:
        items: Iterable[Any] = given.items() if isinstance(given, Mapping) else several(given)
        return tuple((key, parse_value(value)) for key, value in map(split, items))

    return parse


def ascending_numbers(value: Any) -> tuple[float, ...]:
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
    edges = tuple(map(number(), items))
    if not edges or list(edges) != sorted(set(edges)):
        raise ValueError("edges in ascending order, such as speed=0,0.5,2")
    return edges


def number_range(value: Any) -> tuple[float, float]:
    ends = [number()(end) for end in (value.split(":") if isinstance(value, str) else several(value))]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("LO:HI with LO below HI, such as 0:1")
    return ends[0], ends[1]


def time_format(value: Any) -> Any:
    named = one_of("day-first", "month-first", "s", "ms", "us", "ns", "a pattern such as %d.%m.%Y")
    return str(value) if "%" in str(value) else named(value)


def path(value: Any) -> str:
    """An empty name is most likely a shell variable that was not set. `--out=~/x` reaches us unexpanded."""
    if not isinstance(value, str | os.PathLike) or value == "":
        raise ValueError("a path")
    return os.path.expanduser(str(value))  # noqa: PTH111 (Path would respell it, and fail on `~draft`)


def path_or_labels(value: Any) -> Any:
    return value if isinstance(value, Iterable) and not isinstance(value, str) else path(value)


def policy_source(value: Any) -> Any:
    """None stands for the logged policy."""
    return None if isinstance(value, str) and value.lower() == "logged" else value


def smoothing_rule(value: Any) -> str:
    method, colon, alpha = str(value).lower().partition(":")
    if method not in ("auto", "none", "laplace") or (colon and method != "laplace"):
        raise ValueError("auto, none, laplace or laplace:ALPHA")
    return f"laplace:{number(0, strict=True)(alpha)}" if colon else method


SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}
SECONDS |= {"months": 2_629_800, "years": 31_557_600}  # a year is 365.25 days, and twelve equal months
LAST_ROW = "last-row"
_BYTES = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12, "kib": 2**10, "mib": 2**20, "gib": 2**30}


def _quantity(value: Any, units: Mapping[str, int], example: str) -> tuple[float, int | None]:
    """A positive amount and the size of its unit, which may be shortened or left out."""
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([a-z]*)\s*", str(value).lower())
    sizes = [size for unit, size in units.items() if match and unit.startswith(match[2])]
    if not match or not sizes or not float(match[1]):
        raise ValueError(example)
    return float(match[1]), sizes[0] if match[2] else None


def duration(value: Any) -> str | float:
    """Seconds as text such as '1800.0s', or a bare number in the order column's own unit."""
    if isinstance(value, timedelta):
        value = f"{value.total_seconds()}s"
    amount, unit = _quantity(value, SECONDS, "a duration such as 90s, 30m, 2h or 1d, or a bare number")
    return amount if unit is None else f"{amount * unit}s"


def seconds_in(time: str) -> float:
    """The length of a time such as 5y, or of a bare unit such as year."""
    example = "a time such as 30d, 6mo or 5y"
    amount, unit = _quantity(time if time.strip()[:1].isdigit() else f"1{time}", SECONDS, example)
    if unit is None:
        raise ValueError(example)
    return amount * unit


def period(value: Any) -> str:
    """A time of a second or more, as text."""
    text = f"{value.total_seconds()}s" if isinstance(value, timedelta) else str(value).strip()
    with suppress(ValueError):
        if text[:1].isdigit() and seconds_in(text) >= 1:
            return text
    raise ValueError("a time of a second or more, such as 7d, 1mo or 1y")


def steps_or_time(value: Any) -> int | str:
    """A whole number of steps, or a time as text."""
    text = f"{value.total_seconds()}s" if isinstance(value, timedelta) else str(value).strip()
    with suppress(ValueError):
        if text.isdigit():
            return int(whole(1, 10**7)(text))
        if text[:1].isdigit() and seconds_in(text):
            return text
    raise ValueError("a whole number of steps from 1 to 10,000,000, or a time such as 30d, 6mo or 5y")


def rate_a_second(discount: str) -> float:
    """The continuous rate of a discount such as 3%/year, under which 1 is worth 1 / 1.03 a year earlier."""
    percent, mark, period = discount.replace(" ", "").partition("%/")
    with suppress(ValueError):
        if mark:
            return math.log1p(number(0)(percent) / 100) / seconds_in(period)
    raise ValueError("a percentage and its period, such as 3%/year")


def discount(value: Any) -> str:
    rate_a_second(str(value))
    return str(value).replace(" ", "")


def moment(value: Any) -> str:
    """A time or a number as text. Only the log can show how to read it."""
    if not str(value).strip():
        raise ValueError(f"a time or {LAST_ROW}")
    return str(value).strip()


def byte_size(value: Any) -> int:
    amount, unit = _quantity(value, _BYTES, "a size such as 500MB or 2GB")
    if amount * (unit or 1) < 10**6:
        raise ValueError("at least 1MB, such as 500MB or 2GB")
    return int(amount * (unit or 1))
