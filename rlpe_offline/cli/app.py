"""Builds the typer application, runs it, and turns each way of failing into one message and an exit code."""

import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

import rlpe_offline as rlpe
from rlpe_offline.cli import analyses, inspection, stores, streams, values
from rlpe_offline.cli.commands import commands_in
from rlpe_offline.cli.typer_classes import QuickCommand, QuickGroup

_HELP = """What each state is worth under the policy that was followed, and how far to trust it.

Try `rlpe evaluate sample:lecture`, then `rlpe inspect` on a log of your own.
"""
_EPILOG = "Exit codes: 0 done, 1 the data or a file is at fault, 2 wrong usage, 3 a gate failed."
_INTERRUPTED = 130

COMMANDS = commands_in(values, analyses, inspection, stores)


def _show_version(asked: bool) -> None:
    if asked:
        streams.write(f"rlpe {rlpe.__version__}\n")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version)
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")] = False,
) -> None:
    pass


def build(only: str | None = None) -> typer.Typer:
    """With every command, or just the one that was invoked."""
    app = typer.Typer(
        cls=QuickGroup,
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
            name, cls=QuickCommand, help=command.function.__doc__, rich_help_panel=command.heading
        )
        register(command.callback())
    return app


def run(args: Sequence[str]) -> int:
    """The exit code of `rlpe ARGS`."""
    args = list(args) or ["--help"]
    invoked = args[0] if args[0] in COMMANDS else None
    try:
        with streams.showing_progress():
            code = typer.main.get_command(build(invoked)).main(args, "rlpe", standalone_mode=False)
    except SystemExit as leaving:
        code = leaving.code
    except KeyboardInterrupt:
        code = _INTERRUPTED
    except BaseException as error:  # a panic in polars is no Exception
        if "--debug" in args:
            for line in _without_secrets(traceback.format_exc(), args).splitlines():
                streams.tell(line)
        streams.tell(f"Error: {_message(error, args, invoked)}")
        code = error.exit_code if isinstance(error, rlpe.RlpeError | typer.TyperException) else 1
    code = code if isinstance(code, int) else int(code is not None)
    if code > 128:
        streams.tell("Stopped.")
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
