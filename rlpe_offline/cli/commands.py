"""Makes typer commands of plain functions, whose options are declared as the library's are."""

import inspect
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import Field, dataclass, fields
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from rlpe_offline.cli import streams
from rlpe_offline.errors import UsageError
from rlpe_offline.options import parsers as kind
from rlpe_offline.options.groups import Group, LogOptions, ModelOptions, flag_name
from rlpe_offline.options.parsers import Declaration, path
from rlpe_offline_samples import SAMPLES

LOG_OPTIONS = tuple(map(type, LogOptions().groups().values()))
ALL_OPTIONS = (*LOG_OPTIONS[:3], ModelOptions, *LOG_OPTIONS[3:])
GENERAL = "General"


_CONFIG = kind.option(
    "A TOML file of options, with `log` for what to read. Options given here win.", path, "FILE"
)
_DEBUG = kind.option("Show the traceback of an error.", kind.flag, default=False)


@dataclass(frozen=True)
class Option:
    name: str
    declared: Field[Any]
    heading: str

    @property
    def declaration(self) -> Declaration:
        declaration: Declaration = self.declared.metadata["declaration"]
        return declaration

    @property
    def flags(self) -> tuple[str, ...]:
        return (flag_name(self.name),) if self.declaration.flags is None else self.declaration.flags

    def parameter(self) -> inspect.Parameter:
        metavar, default = self.declaration.metavar, self.declared.default
        shown = f"{default:g}" if isinstance(default, float) else default
        says_default = metavar and default not in (None, ()) and "(default" not in self.declaration.help
        choices = metavar.split("|") if metavar and "|" in metavar else None
        info = typer.Option(
            None,
            *self.flags,
            help=self.declaration.help + (f" Default: {shown}" if says_default else ""),
            metavar=metavar,
            rich_help_panel=self.heading,
            autocompletion=(lambda: choices) if choices else None,
        )
        # Each option may come many times, so that a second --where is refused and not lost.
        annotation = list[str] if metavar else bool
        return inspect.Parameter(
            self.name, inspect.Parameter.KEYWORD_ONLY, default=info, annotation=annotation
        )

    def value(self, typed: Any) -> Any:
        """What the user gave, checked. None if nothing."""
        if self.declaration.metavar and typed and not self.declaration.repeat:
            if len(set(typed)) > 1:
                raise UsageError(f"{self.flags[0]} was given more than once, and takes one value here.")
            typed = typed[0]
        if typed is None or typed in ([], ()):
            return None
        try:
            return self.declaration.parse(typed)
        except ValueError as error:
            shown = " ".join(typed) if self.declaration.repeat else typed
            raise UsageError(f"{self.flags[0]} takes {error}, not {shown!r}.") from None


@dataclass(frozen=True)
class Command:
    """A function's keyword-only parameters are its own options. Those of `groups` come only if given."""

    function: Callable[..., int | None]
    groups: tuple[type[Group], ...]
    heading: str

    def options(self) -> list[Option]:
        parameters = inspect.signature(self.function).parameters.values()
        own = [Option(p.name, p.default, "Options") for p in parameters if p.kind is p.KEYWORD_ONLY]
        shared = [Option(field.name, field, group.title) for group in self.groups for field in fields(group)]
        general = [Option("config", _CONFIG, GENERAL)] * bool(shared) + [Option("debug", _DEBUG, GENERAL)]
        taken = {option.name for option in own}
        return own + [option for option in shared if option.flags and option.name not in taken] + general

    def callback(self) -> Callable[..., int | None]:
        parameters = inspect.signature(self.function, eval_str=True).parameters
        arguments = [p for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
        options = self.options()

        def call(**typed: Any) -> int | None:
            keywords = {argument.name: typed[argument.name] for argument in arguments}
            for option in options[:-1]:
                if (value := option.value(typed[option.name])) is not None:
                    keywords[option.name] = value
                elif option.name in parameters:
                    keywords[option.name] = option.declared.default
            _let_ctrl_c_end_a_wait()
            return self.function(**keywords)

        signature = inspect.Signature([*arguments, *(option.parameter() for option in options)])
        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
        return call


def _let_ctrl_c_end_a_wait() -> None:
    """polars, on import, has Ctrl-C restart a blocked read, so that a wait for input would never end."""
    import polars  # noqa: F401

    if hasattr(signal, "siginterrupt"):
        signal.siginterrupt(signal.SIGINT, True)


def command(
    heading: str, groups: Iterable[type[Group]] = ()
) -> Callable[[Callable[..., int | None]], Command]:
    return lambda function: Command(function, tuple(groups), heading)


def commands_in(*modules: ModuleType) -> dict[str, Command]:
    held = (item for module in modules for item in vars(module).items())
    return {name: value for name, value in held if isinstance(value, Command)}


def _samples(incomplete: str) -> list[str]:
    """Until it is clear that a sample is meant, the shell is left to offer files."""
    return [f"sample:{name}" for name in SAMPLES] if incomplete.startswith("sample") else []


Logs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="LOG",
        help="Files, globs, folders, URLs, a store, sample:NAME, or - for standard input.",
        autocompletion=_samples,
    ),
]


def configured(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """With those of --config filled in."""
    if "config" not in options:
        return options
    from rlpe_offline.options.config import with_config

    return with_config(options)


@contextmanager
def keeping_bad_rows(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The options, with a new file for skipped rows unless the user named one. It stays if there are any."""
    given = configured(options)
    if str(given.get("on_error")).lower() != "skip":
        yield options
        return
    folder = None if given.get("bad_rows") else Path(tempfile.mkdtemp(prefix="rlpe-skipped-"))
    path = Path(given["bad_rows"]).expanduser() if folder is None else folder / "bad-rows.csv"
    named = False
    try:
        yield options | {"bad_rows": str(path)}
        if named := _has_rows(path):
            streams.tell_notes([f"The rows that were skipped are in {path}"])
    finally:
        if folder and not named:
            shutil.rmtree(folder, ignore_errors=True)


def _has_rows(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as lines:
        return len(list(islice(lines, 2))) == 2
