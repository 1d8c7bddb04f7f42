import re
from pathlib import Path

import pytest
import typer

from rlpe_offline.cli.app import COMMANDS, build
from rlpe_offline.options.groups import LogOptions, ModelOptions

REFERENCE = (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")
ROOT = typer.main.get_command(build())


def flags_of(command):
    parameters = (parameter for parameter in command.params if parameter.param_type_name == "option")
    return {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)}


def flags_in(text):
    return set(re.findall(r"`(--?[A-Za-z][a-z-]*)[` ]", text))


def section(title):
    return re.search(rf"^#+ {title}\n(.*?)(?=^#+ |\Z)", REFERENCE, re.M | re.S)[1]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_documented_with_its_options(name):
    shared = ("Output and exit codes", "Log options", "Model options", "Config files")
    documented = flags_in("".join(map(section, (f"rlpe {name}", *shared))))
    assert flags_of(ROOT.commands[name]) <= documented


def test_the_reference_has_all_the_options_that_exist_and_no_others():
    existing = set().union(*map(flags_of, [ROOT, *ROOT.commands.values()]))
    assert flags_in(REFERENCE) == existing | {"--help", "-h"}


def test_every_declared_option_reaches_the_command_line():
    offered = {parameter.name for parameter in ROOT.commands["evaluate"].params}
    assert {*LogOptions().names(), *ModelOptions.names()} - offered == {"executor"}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_every_option_within_80_columns(cli, name):
    ran = cli(name, "--help")
    assert all(flag in ran.out for flag in flags_of(ROOT.commands[name]))
    assert max(map(len, ran.out.splitlines())) <= 80
    assert f"  {name} " in cli().out


@pytest.mark.parametrize(
    ("name", "own"), [("check", "--fail-on-doubt"), ("compare", "--by"), ("explain", "--of")]
)
def test_help_shows_a_commands_own_options_first(cli, name, own):
    flags = re.findall(r"^  (--[a-z-]+)", cli(name, "--help").out, re.M)
    assert flags.index(own) < flags.index("--json") < flags.index("--state")
