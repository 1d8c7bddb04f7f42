"""Makes typer commands of plain functions, whose options are declared as the library's are."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, fields
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from rlpe_offline import option_types as kind
from rlpe_offline.errors import UsageError
from rlpe_offline.option_types import Declaration
from rlpe_offline.options import Group, LogOptions, ModelOptions, flag_name

Function = TypeVar("Function", bound=Callable[..., int | None])

LOG_OPTIONS = tuple(map(type, LogOptions().groups().values()))
ALL_OPTIONS = (*LOG_OPTIONS[:3], ModelOptions, *LOG_OPTIONS[3:])
_GENERAL = "General"
_CONFIG = kind.option(
    "A TOML file of options, with `log` for what to read. Options given here win.", str, "FILE"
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
        general = [Option("config", _CONFIG, _GENERAL)] * bool(shared) + [Option("debug", _DEBUG, _GENERAL)]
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
            return self.function(**keywords)

        signature = inspect.Signature([*arguments, *(option.parameter() for option in options)])
        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
        return call


COMMANDS: dict[str, Command] = {}


def command(heading: str, groups: Iterable[type[Group]] = ()) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        COMMANDS[function.__name__.replace("_", "-")] = Command(function, tuple(groups), heading)
        return function

    return register


def _keep_as_typed(parameter: Any) -> None:
    """Spares typer's own validation, which would import pydantic: a sixth of a short run."""
    validated = parameter.process_value

    def process_value(context: typer.Context, value: Any) -> Any:
        if parameter.required and not value:
            return validated(context, value)
        return parameter.callback(context, parameter, value) if parameter.callback else value

    parameter.process_value = process_value


def _write_sections(formatter: Any, rows: Iterable[tuple[str, tuple[str, str] | None]]) -> None:
    sections: dict[str, list[tuple[str, str]]] = {}
    for heading, row in rows:
        sections.setdefault(heading, []).extend([row] if row else [])
    width = min(24, max(len(term) for rows in sections.values() for term, _ in rows))
    for heading, section in sections.items():
        with formatter.section(heading):
            formatter.write_dl([(term.ljust(width), text) for term, text in section], col_max=width)


class QuickCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for parameter in self.params:
            _keep_as_typed(parameter)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        def heading(parameter: Any) -> str:
            is_argument = parameter.param_type_name == "argument"
            return "Arguments" if is_argument else parameter.rich_help_panel or _GENERAL

        _write_sections(formatter, ((heading(p), p.get_help_record(ctx)) for p in self.get_params(ctx)))


class QuickGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for parameter in self.params:
            _keep_as_typed(parameter)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        commands = [
            (COMMANDS[name].heading, (name, command.get_short_help_str(200)))
            for name, command in self.commands.items()
        ]
        _write_sections(formatter, commands)
        _write_sections(formatter, (("Options", p.get_help_record(ctx)) for p in self.get_params(ctx)))
