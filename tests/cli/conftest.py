import json
import os
import subprocess
import sys
from dataclasses import dataclass

import polars as pl
import pytest

from rlpe_offline.cli.app import run


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.out, parse_constant=refuse)

    @property
    def table(self):
        return pl.read_csv(self.out.encode())

    @property
    def prose(self):
        """The output, whatever its line breaks."""
        return " ".join(self.out.split())

    def row(self, first):
        return next(line.split() for line in self.out.splitlines() if line.startswith(f"{first} "))


@pytest.fixture(autouse=True)
def _plain_terminal(monkeypatch, tmp_path):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Runs `rlpe` in this process."""

    def ran(*args):
        code = run([str(arg) for arg in args])
        return Ran(code, *capsys.readouterr())

    return ran


@pytest.fixture
def start():
    """Starts `rlpe` as a process of its own. Keywords in capitals are environment variables."""
    processes = []

    def started(*args, python=(), **keywords):
        env = os.environ | {name: str(keywords.pop(name)) for name in list(keywords) if name.isupper()}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | keywords
        command = [sys.executable, *python, "-m", "rlpe_offline", *map(str, args)]
        processes.append(subprocess.Popen(command, env=env, **streams))
        return processes[-1]

    yield started
    for process in processes:
        with process:
            process.kill()
