"""What only a real process shows: imports, signals, pipes, encodings and completion."""

import os
import signal
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import rlpe_offline as rlpe

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or terminals")


def imported(process):
    err = process.communicate()[1].decode()
    assert process.returncode == 0, err
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in err.splitlines()}


@pytest.mark.parametrize("args", [["--help"], ["evaluate", "--help"], ["--version"]])
def test_help_imports_nothing_heavy(start, args):
    modules = imported(start(*args, python=["-X", "importtime"]))
    assert "typer" in modules
    assert not modules & {"polars", "numpy", "scipy"}


def test_the_main_job_imports_only_what_it_needs(start):
    modules = imported(start("evaluate", "sample:lecture", "--gamma", "0.9", python=["-X", "importtime"]))
    assert "polars" in modules
    assert not modules & {"altair", "jinja2", "vl_convert", "pandas", "pyarrow", "h5py"}


def test_version(cli):
    assert cli("--version").out == f"rlpe {rlpe.__version__}\n"


def test_a_closed_pipe_is_quiet_and_the_gate_still_fails(start):
    pl.select(state=pl.int_range(20_000), reward=1).write_parquet("log.parquet")
    process = start("coverage", "log.parquet", "--one-step", "--csv", "--fail-on-starved")
    assert process.stdout.readline().startswith(b"state,action,n")
    process.stdout.close()
    told = process.stderr.read().decode().splitlines()
    assert process.wait() == 3
    assert all(line.startswith(("Rows:", "Assumed:", "Note:", "Failed --fail-on-starved")) for line in told)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full device")
def test_a_full_disk_under_stdout_is_an_error(start):
    with Path("/dev/full").open("wb") as full:
        process = start("samples", stdout=full, PYTHONUNBUFFERED="")
        err = process.communicate()[1].decode()
    assert (process.returncode, err.count("\n")) == (1, 1)
    assert "Cannot write the output" in err


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_leaves_no_scratch_files(start, tmp_path, name):
    (temp := tmp_path / "temp").mkdir()
    process = start(
        *("evaluate", "-", "--on-error", "skip"),
        stdin=-1,
        TMPDIR=temp,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
    )
    process.stdin.write(b"episode,state,reward\n" + b"1,a,1\n" * 400_000)  # returns once it is being read
    process.stdin.flush()
    assert len(list(temp.iterdir())) == 2
    time.sleep(0.1)
    process.send_signal(getattr(signal, name))
    assert process.wait(20) == 128 + getattr(signal, name)
    assert process.stderr.read() == b"Stopped.\n"
    assert not list(temp.iterdir())


def test_a_narrow_encoding_gets_escapes_but_csv_stays_utf8(start, write):
    log = write("episode,state,reward\n1,東京,1\n1,café,2\n")
    page, csv = (start("evaluate", log, *form, PYTHONIOENCODING="cp1252") for form in ([], ["--csv"]))
    rows = [line for line in page.communicate()[0].decode("cp1252").splitlines() if " starved  " in line]
    assert [row.split()[0] for row in rows] == ["café", "\\u6771\\u4eac"]
    assert len({row.index("starved") for row in rows}) == 1
    assert "東京" in csv.communicate()[0].decode("utf-8")


@pytest.fixture
def terminal():
    """A pseudo-terminal to write to, and a function that returns all that was written."""
    import pty

    ours, theirs = pty.openpty()
    with os.fdopen(theirs, "w", encoding="utf-8") as stream, os.fdopen(ours, "rb", buffering=0) as screen:

        def shown():
            print("<end>", end="", file=stream, flush=True)
            text = b""
            while not text.endswith(b"<end>"):
                text += screen.read(4096)
            return text.decode().removesuffix("<end>")

        yield stream, shown


@posix
@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_it_is_declined(cli, terminal, monkeypatch, no_color):
    monkeypatch.setenv("NO_COLOR", no_color)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal[0])
        cli("evaluate", "sample:lecture", "--top", 1)
    assert ("\x1b[33mstarved" in terminal[1]()) == (not no_color)


@posix
def test_csv_on_a_terminal_carries_no_control_codes(cli, write, terminal, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal[0])
        cli("evaluate", write("episode,state,reward\n1,a\x1b[2Jb,1\n"), "--csv")
    assert "a\\x1b[2Jb" in terminal[1]()


@posix
def test_long_work_shows_one_line_that_is_then_wiped(cli, terminal, monkeypatch):
    pl.select(episode=pl.int_range(30_000) // 2, state=pl.int_range(30_000) % 3, reward=1).write_csv(
        "log.csv"
    )
    with monkeypatch.context() as patch:
        patch.setattr("rlpe_offline.cli.output._QUIET_SECONDS", 0)
        patch.setattr(sys, "stderr", terminal[0])
        ran = cli("evaluate", "log.csv", "--json")
    shown = terminal[1]()
    assert ran.json["steps"] == 30_000
    assert "30,000 rows" in shown
    assert "\n" not in shown
    assert shown.endswith(" \r")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("rlpe ev", ["evaluate"]),
        ("rlpe evaluate --gam", ["--gamma"]),
        ("rlpe evaluate --on-error s", ["stop", "skip"]),
        ("rlpe evaluate sample:g", ["sample:grid"]),
        ("rlpe evaluate my", []),
    ],
)
def test_the_shell_is_offered_completions(cli, monkeypatch, typed, offered):
    monkeypatch.setenv("_RLPE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", typed)
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))
    assert cli().out.split() == offered


def test_the_completion_script_is_printed(start):
    process = start(_RLPE_COMPLETE="source_bash")
    assert b"complete -o default -F _rlpe_completion rlpe" in process.communicate()[0]
