"""Numbers, labels and commands as people should read them, in a terminal or on a page."""

import itertools
import math
import os
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import rlpe_offline_samples
from rlpe_offline.analysis.wording import (
    MISSING,
    count,
    decimals,
    fixed,
    interval,
    listed,
    number,
    percent,
    with_interval,
)
from rlpe_offline.options.groups import LogOptions, ModelOptions, flag_name
from rlpe_offline.sources.secrets import is_masked, scheme_of

__all__ = [
    "EMPTY_LABEL",
    "MISSING",
    "command_for",
    "correction",
    "count",
    "decimals",
    "describe_horizon",
    "distinct_labels",
    "file_names",
    "fixed",
    "interval",
    "label",
    "level",
    "listed",
    "number",
    "options_for",
    "percent",
    "quoted",
    "shortened",
    "steps_meant",
    "target",
    "visible",
    "with_interval",
]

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


def distinct_labels(values: Iterable[Any], width: int = 40) -> list[str]:
    """The values' labels. Those that shortening would make alike keep the part in which they differ."""
    texts = [EMPTY_LABEL if value is None else visible(str(value)) for value in values]
    short = {text: shortened(text, width) for text in texts}
    for alike in _collisions(short):
        first = len(os.path.commonprefix(alike))  # noqa: RUF071
        last = len(os.path.commonprefix([text[first:][::-1] for text in alike]))  # noqa: RUF071
        edge, context = width // 5, width // 10
        for text in alike:
            middle = text[max(0, first - context) : len(text) - max(0, last - context)]
            middle = shortened(middle, max(1, width - 2 * (edge + len(_CUT))))
            short[text] = shortened(_CUT.join([text[:edge], middle, text[-edge:]]), width)
    for alike in _collisions(short):
        for place, text in enumerate(alike, 1):
            short[text] = shortened(text, width - len(mark := f" #{place}")) + mark
    return [short[text] for text in texts]


def _collisions(short: Mapping[str, str]) -> list[list[str]]:
    groups = defaultdict(list)
    for text, shown in short.items():
        groups[shown].append(text)
    return [texts for texts in groups.values() if len(texts) > 1]


def quoted(value: Any) -> str:
    return f"“{label(value, 120)}”"


def steps_meant(summary: Mapping[str, Any]) -> str:
    """The steps that traffic is a share of. It follows the start, the judged policy and the discount."""
    value = summary["start_value"]
    if value is None or not math.isfinite(value):
        return "the logged steps"
    whose = "the judged policy's" if summary["model_options"]["policy"] is not None else "the expected"
    return f"{whose}{' discounted' * (summary['gamma'] != 1 or bool(summary.get('discount')))} steps"


def file_names(paths: Collection[str]) -> dict[str, str]:
    """Each path without its folders, but for those that tell it from another. A remote URL stays whole."""
    local = {
        path: re.sub(r"^[\w+]+:///", "", path) for path in paths if ":///" in path or not scheme_of(path)
    }
    places = {path: Path(os.path.abspath(place)) for path, place in local.items()}  # noqa: PTH100
    namesakes = defaultdict(set)
    for place in places.values():
        namesakes[place.name].add(place.parent)
    shared = {name: os.path.commonpath(list(folders)) for name, folders in namesakes.items()}
    return {
        path: path.removesuffix(local[path]) + str(places[path].relative_to(shared[places[path].name]))
        if path in local
        else path
        for path in paths
    }


def level(confidence: float) -> str:
    return f"{100 * confidence:g}%"


def describe_horizon(horizon: int | str) -> str:
    """A horizon as a number of steps, or as the time that was given."""
    return horizon if isinstance(horizon, str) else count(horizon, "step")


def correction(summary: Mapping[str, Any]) -> str:
    """Whether the values were corrected, and by how much. Empty if there was no need."""
    found = summary.get("correction")
    if found is None:
        return "Not corrected by what episodes really earned: this result was saved without them."
    mean, largest = (number(float(f"{found[name]:.2g}")) for name in ("mean_gap", "largest_gap"))
    gaps = f"{mean} on average, at most {largest} ({label(found['largest_gap_state'], 30)})"
    if found["status"] == "applied":
        return f"Corrected by what episodes really earned: by {gaps}."
    if found["status"] == "fitted":
        return f"Fitted to single observations, which moved them by {gaps}."
    if found["status"] != "not possible":
        return ""
    widened = f" The intervals allow for the logged policy's gaps of {gaps}." * (found["largest_gap"] > 0)
    return f"Not corrected by what episodes really earned: {found['obstacle']}.{widened}"


def target(summary: Mapping[str, Any]) -> str:
    """How much more of the log would meet --target-width. Empty without that option."""
    width, episodes, steps = (
        summary["model_options"]["target_width"],
        summary["more_episodes"],
        summary["more_steps"],
    )
    if steps is None:
        return ""
    if not steps:
        return f"The start value's interval is already no wider than {number(width)}."
    more = count(steps, "more step") if episodes is None else count(episodes, "more episode")
    return f"About {more} like these would bring the start value's interval to a width of {number(width)}."


def command_for(summary: Mapping[str, Any], command: str = "evaluate") -> str:
    """The command that repeats a run, quoted for a POSIX shell."""
    sources = [f"./{name}" if name.startswith("-") and name != "-" else name for name in summary["sources"]]
    options = (word for name, value in options_for(summary).items() for word in _arguments(name, value))
    # A URL whose secret is masked would not run, so the shell asks for it.
    variables = (f'"${{LOG_URL{n or ""}:?set it to the URL with its secret}}"' for n in itertools.count())
    logs = [next(variables) if is_masked(name) else shlex.quote(name) for name in sources]
    return " ".join(["rlpe", command, *logs, *map(shlex.quote, options)])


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
    from rlpe_offline.parsing.labels import as_typed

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
