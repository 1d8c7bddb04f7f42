"""Typer's command and group, with a quick start and with help in plain sections."""

from collections.abc import Iterable
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from rlpe_offline.cli.commands import GENERAL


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
        for parameter in self.get_params(ctx):
            _keep_as_typed(parameter)
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        def row(parameter: Any) -> tuple[str, tuple[str, str] | None]:
            if parameter.param_type_name == "argument":
                return "Arguments", (parameter.metavar, parameter.help)
            return parameter.rich_help_panel or GENERAL, parameter.get_help_record(ctx)

        _write_sections(formatter, map(row, self.get_params(ctx)))


class QuickGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for parameter in self.get_params(ctx):
            _keep_as_typed(parameter)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        commands = [
            (getattr(command, "rich_help_panel", ""), (name, command.get_short_help_str(200)))
            for name, command in self.commands.items()
        ]
        _write_sections(formatter, commands)
        _write_sections(formatter, (("Options", p.get_help_record(ctx)) for p in self.get_params(ctx)))
