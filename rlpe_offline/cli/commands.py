"""How a command is declared: a plain function in one of this package's modules, under `@command`.

Its arguments are typer's. Its keyword-only parameters are its own options, declared as the library's are.
The options of the groups that it names reach it in `**options`, and only if they were given.
"""

import inspect
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from rlpe_offline.cli import output
from rlpe_offline.errors import UsageError
from rlpe_offline.options.config import with_config
from rlpe_offline.options.groups import CONFIG, Group
from rlpe_offline.options.parsers import Option, declared, flag, option
from rlpe_offline_samples import SAMPLES

GENERAL = CONFIG.heading
_DEBUG = declared("debug", option("Show the traceback of an error.", flag, default=False), GENERAL)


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


@dataclass(frozen=True)
class Command:
    function: Callable[..., int | None]  # it may return an exit code
    heading: str
    groups: tuple[type[Group], ...]
    without: tuple[str, ...] = ()  # options of the groups that it does not take

    def options(self) -> list[Option]:
        """Its own options, then those that it shares."""
        parameters = inspect.signature(self.function).parameters.values()
        own = {p.name: declared(p.name, p.default, "Options") for p in parameters if p.kind is p.KEYWORD_ONLY}
        left_out = {*own, *self.without}
        shared = [each for group in self.groups for each in group.options() if each.name not in left_out]
        return [*own.values(), *(each for each in shared if each.spellings), *[CONFIG] * bool(shared)]

    def callback(self, args: Sequence[str] = ()) -> Callable[..., int | None]:
        """Make the function that typer reads the parameters of, and calls.

        typer takes a millisecond to prepare each option, so it is told only of those in `args`, if it can be.
        """
        parameters = inspect.signature(self.function, eval_str=True).parameters
        arguments = [p for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
        options = self.options()

        def call(**typed: Any) -> int | None:
            keywords = {argument.name: typed[argument.name] for argument in arguments}
            for each in options:
                if typed.get(each.name) not in (None, [], ()):
                    keywords[each.name] = _checked(each, typed[each.name])
                elif each.name in parameters:
                    keywords[each.name] = each.default
            output.check_form(keywords)
            _let_ctrl_c_end_a_wait()
            return self.function(**keywords)

        signature = inspect.Signature([*arguments, *map(_parameter, _needed([*options, _DEBUG], args))])
        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
        return call


def _needed(options: list[Option], args: Sequence[str]) -> list[Option]:
    """The options that these arguments name. Help, completion and a misspelling need them all."""
    named = {arg.partition("=")[0] for arg in args if arg.startswith("-")}
    used = [each for each in options if named.intersection(each.spellings)]
    is_plain = args and named <= {spelling for each in used for spelling in each.spellings}
    return used if is_plain else options


def _parameter(declaration: Option) -> inspect.Parameter:
    metavar, default = declaration.metavar, declaration.default
    shown = f"{default:g}" if isinstance(default, float) else default
    says_default = metavar and default not in (None, ()) and "(default" not in declaration.help
    choices = metavar.split("|") if metavar and "|" in metavar else None
    info = typer.Option(
        None,
        *declaration.spellings,
        help=declaration.help + (f" Default: {shown}" if says_default else ""),
        metavar=metavar,
        rich_help_panel=declaration.heading,
        autocompletion=(lambda: choices) if choices else None,
    )
    # Each option may come many times, so that a second --where is refused and not lost.
    annotation = list[str] if metavar else bool
    return inspect.Parameter(
        declaration.name, inspect.Parameter.KEYWORD_ONLY, default=info, annotation=annotation
    )


def _checked(declaration: Option, typed: Any) -> Any:
    if declaration.metavar and not declaration.repeat:
        if len(set(typed)) > 1:
            raise UsageError(
                f"{declaration.spellings[0]} was given more than once, and takes one value here."
            )
        typed = typed[0]
    value = declaration.checked(typed)
    return typed if value is None else value  # None would count as not given, and yield to a config file


def _let_ctrl_c_end_a_wait() -> None:
    """polars, on import, has Ctrl-C restart a blocked read, so that a wait for input would never end."""
    import polars  # noqa: F401

    if hasattr(signal, "siginterrupt"):
        signal.siginterrupt(signal.SIGINT, True)


def command(
    heading: str, groups: Iterable[type[Group]] = (), without: tuple[str, ...] = ()
) -> Callable[[Callable[..., int | None]], Command]:
    return lambda function: Command(function, heading, tuple(groups), without)


def commands_in(*modules: ModuleType) -> dict[str, Command]:
    held = (item for module in modules for item in vars(module).items())
    return {name: value for name, value in held if isinstance(value, Command)}


@contextmanager
def keeping_bad_rows(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The options, with a new file for skipped rows unless the user named one. It stays if there are any."""
    given = with_config(options)
    if str(given.get("on_error")).lower() != "skip":
        yield options
        return
    folder = None if given.get("bad_rows") else Path(tempfile.mkdtemp(prefix="rlpe-skipped-"))
    path = Path(given["bad_rows"]).expanduser() if folder is None else folder / "bad-rows.csv"
    named = False
    try:
        yield options | {"bad_rows": str(path)}
        if named := _has_rows(path):
            output.tell_notes([f"The rows that were skipped are in {path}"])
    finally:
        if folder and not named:
            shutil.rmtree(folder, ignore_errors=True)


def _has_rows(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as lines:
        return len(list(islice(lines, 2))) == 2
