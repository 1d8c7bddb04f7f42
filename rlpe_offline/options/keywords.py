"""The options as Python sees them: typed keywords, their part of `help`, and their names in errors.

A test holds these lists to the declarations in `groups`.
"""

from __future__ import annotations

import inspect
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar

from rlpe_offline.options.groups import OPTIONS, Column
from rlpe_offline.options.parsers import Option

if TYPE_CHECKING:
    import polars as pl


class Frame(Protocol):
    """A polars, pandas or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


File: TypeAlias = str | os.PathLike[str]
Policy: TypeAlias = "File | Frame | pl.LazyFrame | Mapping[Any, Any] | Callable[[Any], Any]"
Key: TypeAlias = "Column | Sequence[Column]"
TimeUnit: TypeAlias = Literal["seconds", "minutes", "hours", "days", "weeks", "months", "years"]
Label: TypeAlias = object  # text, a number, a date, or a tuple of them for a composite state


class LogKeywords(TypedDict, total=False):
    """The keywords that decide which steps a log holds, and how they are read."""

    state: Key | None
    next_state: Key | None
    episode: Key | None
    order: Key | None
    action: Column | None
    reward: Column | float | None
    weight: Column | None
    survey_weight: Column | None
    probability: Column | None
    propensity: Column | None
    duration: Column | None
    target_probability: Column | None
    episode_scope: Literal["file", "all"] | None
    ties: Literal["file", "reverse"] | None

    terminated: Column | None
    truncated: Column | None
    terminal: Label | Iterable[Label]
    finished: Column | bool | None
    step_limit: int | None
    after_terminal: Literal["drop", "restart"] | None
    autoreset: Literal["next-step", "same-step", "off"] | None

    reward_on: Literal["leave", "enter"]
    reward_for: Mapping[Any, float] | Sequence[str] | None
    step_reward: float | None
    elapsed_reward: TimeUnit | Literal["raw"] | None
    reward_rate: Mapping[Any, float] | Sequence[str] | None

    as_of: str | float | date | None
    time_unit: TimeUnit | None

    path: Column | None
    path_sep: str
    wide: str | None
    one_step: bool

    where: Column | None
    states: File | Iterable[Label] | None
    bins: int | Literal["auto"] | None
    action_bins: int | None
    edges: Mapping[str, Iterable[float]] | Sequence[str] | None
    history: int
    session_gap: str | float | timedelta | None

    format: str | None
    format_options: Mapping[str, Any] | None
    time_format: str | None
    decimal: Literal[".", ","] | None
    missing: str | Sequence[str] | None
    duplicates: Literal["drop", "keep"] | None
    on_error: Literal["stop", "skip"]
    bad_rows: File | None

    memory: int | str
    scratch: File | None
    scheduler: str | None
    executor: Executor | None

    config: File | None


class _ModelKeywordsButPolicy(TypedDict, total=False):
    gamma: float
    discount: str | None
    horizon: int | str | timedelta | None
    start: Label
    smoothing: str
    min_count: int
    intervals: bool
    confidence: float
    value_range: Sequence[float] | str | None
    target_width: float | None


class ModelKeywords(_ModelKeywordsButPolicy, total=False):
    """The keywords that decide how counts become values."""

    policy: Policy | None


class SolveKeywords(ModelKeywords, total=False):
    """The model's keywords, and a file of them."""

    config: File | None


class KeywordsButPolicy(LogKeywords, _ModelKeywordsButPolicy, total=False):
    """For a function that takes several policies, and so declares `policy` itself."""


class Keywords(LogKeywords, ModelKeywords, total=False):
    """All the keywords of `evaluate`."""


Function = TypeVar("Function", bound=Callable[..., Any])


def takes(keywords: type) -> Callable[[Function], Function]:
    """Spell out a function's `**options: Unpack[keywords]` for `help` and for notebooks."""
    options = [option for option in OPTIONS.values() if option.name in keywords.__annotations__]

    def describe(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        shared = [
            inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
            for option in options
        ]
        function.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
        function.__doc__ = inspect.cleandoc(function.__doc__ or "") + _help(options)
        return function

    return describe


def _help(options: Iterable[Option]) -> str:
    sections: dict[str, str] = {}
    for option in options:
        text = option.help.replace("Repeatable.", "One or several.").replace("Repeat for", "A list gives")
        line = textwrap.fill(f"{option.name}: {text}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
        sections[option.heading] = f"{sections.get(option.heading, '')}\n{line}"
    return "".join(f"\n\n{heading}:{lines}" for heading, lines in sections.items())


_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_FLAG_OR_OWN_TEXT = re.compile(
    rf"""
      {_QUOTED} | `[^`]*`                     # a label, a column, or a command for the shell
    | \A(?!--|-O)(?:(?![.,]\s)[^'"`])*?(?::\s|,\s(?:row|line)\s)  # the place that a message starts with
    | (?<!%)[/\\](?:(?![.,:;]\s)[^'"`])*      # the rest of a path
    | (?<![^\s(])(?P<flag>--[a-z][a-z-]*|-O)(?=[.,:;)]*(?:\s|\Z))
      (?![ ][^\s'"=%]*(?:[/\\]|\.[a-z]))      # unless a file's name goes on after it
      (?:[ ](?P<value>{_QUOTED}|[.,](?=\s|\Z)|[^\s'"`]*[^\s'"`.,:;)]))?
    """,
    re.VERBOSE,
)
_BY_FLAG = {flag: each for each in OPTIONS.values() for flag in "/".join(each.spellings).split("/")}
# Keywords that belong to no group
_OF_ONE_FUNCTION = ("add", "by", "dot", "every", "of", "replace", "rows", "steps", "to", "what-if")


def with_keywords(message: str) -> str:
    """Name options as Python does: `--on-error skip` becomes `on_error='skip'`.

    What is quoted, and the names of files, are the user's own text and stay as they are.
    """
    return _FLAG_OR_OWN_TEXT.sub(_as_keyword, message)


def _as_keyword(match: re.Match[str]) -> str:
    flag, word = match["flag"], match["value"]
    if flag is None:
        return match[0]
    rest = "" if word is None else f" {with_keywords(word)}"
    option = _BY_FLAG.get(flag)
    if option is None:
        return (f"{flag[2:].replace('-', '_')}=" if flag[2:] in _OF_ONE_FUNCTION else flag) + rest
    if flag == "-O" and re.fullmatch(r"(?!options)\w+", word or ""):
        return f"{option.name}[{word!r}]"
    if option.metavar is None:
        return f"{option.name}={not flag.startswith('--no-')}{rest}"
    value = word and _as_value(option, word)
    return f"{option.name}={value or rest}"


def _as_value(option: Option, word: str) -> str | None:
    """The word after a flag as Python writes it, or None if it is only the sentence's next word."""
    if re.fullmatch(rf"{_QUOTED}|-?\d[\d,]*(\.\d+)?|[A-Z]+", word):
        return word
    if word in ("true", "false"):
        return word.title()
    if "=" in word and "=" in (option.metavar or ""):
        key, _, value = word.partition("=")
        return "{" + ": ".join(part if part.isupper() else repr(part) for part in (key, value)) + "}"
    has_choices = not option.accepts("any text")
    return repr(word) if word[0].isdigit() or (has_choices and option.accepts(word)) else None
