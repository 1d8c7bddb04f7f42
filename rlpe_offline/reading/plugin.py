"""A format plugin as the core calls it: options checked, failures turned into our errors."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from rlpe_offline.errors import DataError, RlpeError, UsageError, did_you_mean
from rlpe_offline.reading.secrets import masked, scrubbed

Scratch = Callable[[], Path]
Wanted = Callable[[Sequence[str]], int]
T = TypeVar("T")

_SUPPLIED_BY_CORE = ("scratch", "wanted", "hints")
_FAILURES = (Exception, pl.exceptions.PanicException)


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]" (in the rlpe_offline checkout)'


@dataclass(frozen=True)
class Format:
    """One format, under the name that `--format` takes."""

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
        """The plugin may add to `hints` what it learns by reading."""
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
        frame = self._call(self.plugin.scan, location, keywords)
        if not isinstance(frame, pl.LazyFrame | pl.DataFrame):
            raise DataError(
                f"The {self.name} plugin returned {type(frame).__name__}, not a polars LazyFrame."
            )
        return frame.lazy()

    def hints(self, location: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """The log options that the format suggests for this source."""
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


@cache
def _keywords(function: Callable[..., Any]) -> tuple[tuple[str, ...], bool]:
    """The parameters that follow the source, and whether there is a `**` one."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    named = tuple(p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD))
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)
