"""Finds the installed format plugins, picks the one that reads a given file, and calls it.

A plugin is an entry point in `rlpe_offline.formats`. It has to be imported to learn its extensions, unless
it also lists them in `rlpe_offline.extensions`, as entry points named `FORMAT.EXTENSION`.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from rlpe_offline.errors import DataError, RlpeError, UsageError, did_you_mean
from rlpe_offline.sources.arrow_types import scan_stream
from rlpe_offline.sources.secrets import masked, scrubbed

FORMATS_GROUP = "rlpe_offline.formats"
EXTENSIONS_GROUP = "rlpe_offline.extensions"
FOLDER = ".folder"  # stands for an extension in the list of a format that claims folders

# Other formats are built on these, and so are asked first: an RLlib batch file is valid JSON Lines too.
_GENERAL = ("parquet", "arrow", "jsonl", "json", "csv")
_PLAIN_TEXT = "csv"

Scratch = Callable[[], Path]
Wanted = Callable[..., int]  # see `roles.wanted_by`
T = TypeVar("T")

_SUPPLIED_BY_CORE = ("scratch", "wanted", "hints")
_FAILURES = (Exception, pl.exceptions.PanicException)


@dataclass(frozen=True)
class FormatInfo:
    """A row of `rlpe formats`."""

    name: str
    extensions: tuple[str, ...] = ()
    description: str = ""
    problem: str | None = None
    options: tuple[str, ...] = ()


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]" (in the rlpe_offline checkout)'


@dataclass(frozen=True)
class Format:
    """A plugin, under the name that `--format` takes. It turns the plugin's failures into our errors."""

    name: str
    plugin: Any = field(repr=False, compare=False)

    @property
    def extensions(self) -> tuple[str, ...]:
        return tuple(extension.lower() for extension in self.plugin.extensions)

    @property
    def options(self) -> tuple[str, ...]:
        """The keys that `-O` takes."""
        return tuple(key for key in _keywords(self.plugin.scan)[0] if key not in _SUPPLIED_BY_CORE)

    def recognises(self, location: str) -> bool | None:
        """Whether the content is of this format, or None if the plugin cannot tell."""
        if not hasattr(self.plugin, "recognises"):
            return None
        try:
            return bool(self.plugin.recognises(location))
        except _FAILURES:  # plugins are shown files of every kind
            return False

    def scan(
        self,
        location: str,
        options: Mapping[str, Any],
        *,
        wanted: Wanted,
        scratch: Scratch,
        step_limit: int | None = None,
        hints: dict[str, Any] | None = None,
    ) -> pl.LazyFrame:
        """Scan a source. The plugin may add to `hints` what it learns by reading."""
        self._check(options)
        keywords, declared = dict(options), _keywords(self.plugin.scan)[0]
        if "wanted" in declared:
            keywords["wanted"] = wanted
        if "hints" in declared:
            keywords["hints"] = {} if hints is None else hints
        if "scratch" in declared:
            keywords["scratch"] = scratch()
        if "step_limit" in declared and step_limit is not None:
            keywords.setdefault("step_limit", step_limit)

        def scan_as_frame(location: str, **keywords: Any) -> pl.LazyFrame:
            table = self.plugin.scan(location, **keywords)
            if isinstance(table, pl.LazyFrame | pl.DataFrame):
                return table.lazy()
            if hasattr(table, "__arrow_c_stream__"):
                return scan_stream(table, scratch())
            raise DataError(
                f"The {self.name} plugin returned {type(table).__name__}, not a polars LazyFrame."
            )

        return self._call(scan_as_frame, location, keywords)

    def hints(self, location: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the log options that the format suggests for this source."""
        self._check(options)
        if not hasattr(self.plugin, "hints"):
            return {}
        declared, takes_any = _keywords(self.plugin.hints)
        keywords = {key: value for key, value in options.items() if takes_any or key in declared}
        return dict(self._call(self.plugin.hints, location, keywords))

    def _check(self, options: Mapping[str, Any]) -> None:
        takes_any = _keywords(self.plugin.scan)[1]
        for key in options:
            if key in _SUPPLIED_BY_CORE or not (takes_any or key in self.options):
                raise UsageError(
                    f"The {self.name} format has no option {masked(key)!r}.{did_you_mean(key, self.options)} "
                    f"Its -O options: {', '.join(self.options) or 'none'}."
                )

    def _call(self, function: Callable[..., T], location: str, keywords: Mapping[str, Any]) -> T:
        try:
            return function(location, **keywords)
        except _FAILURES as failure:
            error = self._explain(failure)
            if masked(location) == location:
                if error is failure:
                    raise
                raise error from failure
        # Raised out here so that no earlier exception, which may quote the password, is attached.
        kind = UsageError if isinstance(error, UsageError) else DataError
        raise kind(scrubbed(str(error), location))

    def _explain(self, failure: BaseException) -> RlpeError:
        if isinstance(failure, RlpeError):
            return failure
        if isinstance(failure, ModuleNotFoundError):
            extra = getattr(self.plugin, "extra", None)
            remedy = f" Install it with: {install_command(extra)}" if extra else " Install it and try again."
            return DataError(f"The {self.name} format needs the package {failure.name}.{remedy}")
        if isinstance(failure, OSError) and failure.strerror:
            return DataError(f"Could not read it: {failure.strerror}.")
        cause = str(failure).strip().partition("\n")[0][:300].rstrip(".") or type(failure).__name__
        return DataError(
            f"Could not read it as {self.name}: {cause}. "
            "If it is cut or damaged, get a fresh copy; if it is of another format, name that with --format."
        )


def list_formats() -> list[FormatInfo]:
    """List every installed format by name, the broken ones with their problem."""
    return [_describe(name) for name in sorted(_installed()[0])]


def format_named(name: str) -> Format:
    """Return the format that `--format NAME` means."""
    plugins, extensions = _installed()
    key = name if name in plugins else name.lower().lstrip(".")
    if key not in plugins:
        by_extension = [format for format, listed in extensions.items() if f".{key}" in listed]
        by_extension = [format for format in by_extension if format in _GENERAL] or by_extension
        if len(by_extension) != 1:
            raise UsageError(
                f"No format is called {name!r}.{did_you_mean(name, plugins)} See `rlpe formats`."
            )
        [key] = by_extension
    loaded = _load(key)
    if isinstance(loaded, str):
        raise DataError(f"The {key} format {loaded}. Reinstall or remove its package.")
    return loaded


def format_of_folder(location: str) -> Format | None:
    """Return the format that reads this folder as one log, if any does."""
    return next((format for format in _candidates(FOLDER) if format.recognises(location)), None)


def format_of_file(location: str, extension: str) -> Format | None:
    """Pick a file's format by extension, and by content where that is shared, unknown or untrue."""
    candidates = _candidates(extension)
    verdicts = {}
    for format in candidates:
        verdicts[format] = format.recognises(location)
        if verdicts[format]:
            return format
    trusting = [format for format in candidates if verdicts[format] is None]
    if trusting:
        return trusting[0]
    if not candidates and (
        broken := [name for name, listed in _installed()[1].items() if extension in listed]
    ):
        return format_named(broken[0])  # which says what is wrong with it
    others = (format for format in _working(_installed()[0]) if format not in verdicts)
    by_content = next((format for format in others if format.recognises(location)), None)
    if by_content and not (candidates and by_content.name == _PLAIN_TEXT and extension != ".xls"):
        return by_content
    # What is left is damaged, and its own format says best how.
    return candidates[-1] if len(candidates) == 1 or any(f.name in _GENERAL for f in candidates) else None


def plain_text_format() -> Format:
    """Return the format of text that no other claims."""
    return format_named(_PLAIN_TEXT)


@cache
def _installed() -> tuple[dict[str, EntryPoint], dict[str, set[str]]]:
    """List the plugins in the order in which they are asked, and the extensions that they declare."""
    everything = entry_points()
    extensions: dict[str, set[str]] = {}
    for point in everything.select(group=EXTENSIONS_GROUP):
        name, _, extension = point.name.partition(".")
        extensions.setdefault(name, set()).add(f".{extension.lower()}")

    def rank(point: EntryPoint) -> tuple[int, bool, str]:
        generality = _GENERAL.index(point.name) if point.name in _GENERAL else -1
        return generality, point.name in extensions, point.name

    points = sorted(everything.select(group=FORMATS_GROUP), key=rank)
    return {point.name: point for point in points}, extensions


@cache
def _load(name: str) -> Format | str:
    """Import a plugin, and return its format or what is wrong with it."""
    try:
        plugin = _installed()[0][name].load()
    except (Exception, SystemExit) as failure:
        return f"failed to load: {type(failure).__name__}: {failure}"
    missing = [part for part in ("name", "extensions", "scan") if not hasattr(plugin, part)]
    if missing:
        return f"lacks {' and '.join(missing)}"
    if not callable(plugin.scan):
        return "has a scan that is not a function"
    listed = plugin.extensions
    if not isinstance(listed, tuple | list | set | frozenset) or not all(isinstance(e, str) for e in listed):
        return 'needs a tuple of extensions, such as (".abc",)'
    return Format(name, plugin)


def _working(names: Iterable[str]) -> Iterator[Format]:
    return (format for format in map(_load, names) if isinstance(format, Format))


@cache
def _candidates(extension: str) -> list[Format]:
    """List the formats that may read this extension, without importing the others."""
    plugins, listed = _installed()
    possible = _working(name for name in plugins if name not in listed or extension in listed[name])
    return [f for f in possible if f.name in listed or extension in (FOLDER, *f.extensions)]


def _describe(name: str) -> FormatInfo:
    format = _load(name)
    if isinstance(format, str):
        return FormatInfo(name, problem=format)
    plugin, problem = format.plugin, None
    missing = [module for module in getattr(plugin, "requires", ()) if find_spec(module) is None]
    if missing:
        remedy = f": {install_command(plugin.extra)}" if hasattr(plugin, "extra") else ""
        problem = f"needs {' and '.join(missing)}{remedy}"
    return FormatInfo(name, format.extensions, getattr(plugin, "description", ""), problem, format.options)


@cache
def _keywords(function: Callable[..., Any]) -> tuple[tuple[str, ...], bool]:
    """List the parameters that follow the source, and say whether there is a `**` one."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    named = tuple(p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD))
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)
