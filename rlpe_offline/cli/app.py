"""Builds the typer application, runs it, and turns each way of failing into one message and an exit code."""

import traceback
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import rlpe_offline as rlpe
from rlpe_offline.cli import analyses, logs, output, values
from rlpe_offline.cli.commands import GENERAL, commands_in

_HELP = """What each state is worth under the policy that was followed, and how far to trust it.

Try `rlpe evaluate sample:lecture`, then `rlpe inspect` on a log of your own.
"""
_EPILOG = "Exit codes: 0 done, 1 the data or a file is at fault, 2 wrong usage, 3 a gate failed."
_INTERRUPTED = 130

COMMANDS = commands_in(values, analyses, logs)


def _write_sections(formatter: Any, rows: Iterable[tuple[str, tuple[str, str] | None]]) -> None:
    sections: dict[str, list[tuple[str, str]]] = {}
    for heading, row in rows:
        sections.setdefault(heading, []).extend([row] if row else [])
    width = min(24, max(len(term) for rows in sections.values() for term, _ in rows))
    for heading, section in sections.items():
        with formatter.section(heading):
            formatter.write_dl([(term.ljust(width), text) for term, text in section], col_max=width)


class _Command(TyperCommand):
    """Shows its help in sections, in the order in which they were declared."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        def row(parameter: Any) -> tuple[str, tuple[str, str] | None]:
            if parameter.param_type_name == "argument":
                return "Arguments", (parameter.metavar, parameter.help)
            return parameter.rich_help_panel or GENERAL, parameter.get_help_record(ctx)

        _write_sections(formatter, map(row, self.get_params(ctx)))


class _Group(TyperGroup):
    """Shows its help in sections, in the order in which they were declared."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        commands = [
            (getattr(command, "rich_help_panel", ""), (name, command.get_short_help_str(200)))
            for name, command in self.commands.items()
        ]
        _write_sections(formatter, commands)
        _write_sections(formatter, (("Options", p.get_help_record(ctx)) for p in self.get_params(ctx)))


def _show_version(asked: bool) -> None:
    if asked:
        output.write(f"rlpe {rlpe.__version__}\n")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version)
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")] = False,
) -> None:
    pass


def build(args: Sequence[str] = ()) -> typer.Typer:
    """Make the application, with every command or just the one that `args` invoke."""
    only = _invoked(args)
    app = typer.Typer(
        cls=_Group,
        callback=_root,
        help=_HELP,
        epilog=_EPILOG,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        add_completion=only is None,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
    )
    for name in [only] if only else COMMANDS:
        command = COMMANDS[name]
        register = app.command(
            name, cls=_Command, help=command.function.__doc__, rich_help_panel=command.heading
        )
        register(command.callback(args if only else ()))
    return app


def _invoked(args: Sequence[str]) -> str | None:
    return args[0] if args and args[0] in COMMANDS else None


def run(args: Sequence[str]) -> int:
    """Run `rlpe ARGS`, and return its exit code."""
    respell, rlpe.RlpeError.respell = rlpe.RlpeError.respell, str  # errors name flags, as they are written
    try:
        return _run(list(args) or ["--help"])
    finally:
        rlpe.RlpeError.respell = respell


def _run(args: list[str]) -> int:
    try:
        with output.showing_progress():
            code = typer.main.get_command(build(args)).main(args, "rlpe", standalone_mode=False)
    except SystemExit as leaving:
        code = leaving.code
    except KeyboardInterrupt:
        code = _INTERRUPTED
    except BaseException as error:  # a panic in polars is no Exception
        if "--debug" in args:
            for line in _without_secrets(traceback.format_exc(), args).splitlines():
                output.tell(line)
        output.tell(f"Error: {_message(error, args, _invoked(args))}")
        code = error.exit_code if isinstance(error, rlpe.RlpeError | typer.TyperException) else 1
    code = code if isinstance(code, int) else int(code is not None)
    if code > 128:
        output.tell("Stopped.")
    return code


def _message(error: BaseException, args: Sequence[str], invoked: str | None) -> str:
    if isinstance(error, rlpe.RlpeError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Memory ran out. Lower --memory, or make fewer states with a smaller --bins or --history."
    if isinstance(error, typer.TyperException):
        cause = error.format_message()
        message = (
            f"{cause}{'.' * (cause[-1:] not in '.?')} See `rlpe {f'{invoked} ' if invoked else ''}--help`."
        )
    else:
        error = error.__cause__ or error if isinstance(error, typer.Abort) else error  # an EOFError
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        message = f"Unexpected {type(error).__name__}: {cause}. Run again with --debug to see where."
    return _without_secrets(message, args)


def _without_secrets(text: str, args: Sequence[str]) -> str:
    from rlpe_offline.sources.secrets import scrubbed

    for arg in args:
        text = scrubbed(text, arg)
    return text
