import logging
import re
import tempfile
from pathlib import Path

import polars as pl
import pytest

import rlpe_offline as rlpe

BAD_ROW = "episode,state,reward\n1,a,1\n1,b,oops\n2,a,1\n2,b,2\n"


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["evaluate"], 2, "Name a log"),
        (["evalute", "x.csv"], 2, "Did you mean 'evaluate'?"),
        (["evaluate", "x.csv", "--gama", "1"], 2, "--gamma"),
        (["evaluate", "x.csv", "--gamma"], 2, "requires an argument"),
        (["evaluate", "x.csv", "--gamma", "1.5"], 2, "--gamma takes a number between 0 and 1, not '1.5'"),
        (["evaluate", "x.csv", "--top", "-1"], 2, "--top takes a whole number"),
        (["evaluate", "x.csv", "--reward-for", "a"], 2, "--reward-for takes NAME=VALUE, not 'a'"),
        (["evaluate", "x.csv", "--where", "a", "--where", "b"], 2, "--where was given more than once"),
        (["evaluate", "x.csv", "--out", ""], 2, "--out takes a path, not ''"),
        (["evaluate", "x.csv", "--json", "--csv"], 2, "not both"),
        (["evaluate", "sample:lectur"], 2, "Did you mean 'lecture'?"),
        (["evaluate", "absent.csv"], 1, "absent.csv"),
        (["evaluate", "sample:lecture", "--state", "stat"], 1, "Did you mean 'state'?"),
        (["evaluate", "--config", "absent.toml"], 1, "absent.toml"),
        (["solve"], 2, "Missing argument"),
        (["solve", "nowhere"], 1, "holds no saved result"),
        (["report", "sample:lecture"], 2, "--out report.html"),
        (["check", "sample:lecture", "--table", "drift"], 2, "--csv"),
    ],
)
def test_a_mistake_gets_one_line_and_its_exit_code(cli, args, code, words):
    ran = cli(*args)
    assert (ran.code, ran.out) == (code, "")
    assert re.fullmatch(r"Error: .*\n", ran.err)
    assert words in ran.err


@pytest.mark.parametrize(
    ("failure", "code", "words"),
    [
        (ZeroDivisionError("by zero"), 1, "Unexpected ZeroDivisionError: by zero. Run again with --debug"),
        (pl.exceptions.PanicException("in Rust\nand so on"), 1, "Unexpected PanicException: in Rust."),
        (MemoryError(), 1, "Memory ran out"),
        (KeyboardInterrupt(), 130, "Stopped."),
    ],
)
def test_an_unforeseen_failure_gets_one_line_too(cli, monkeypatch, failure, code, words):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(rlpe, "evaluate", fail, raising=False)
    ran = cli("evaluate", "sample:lecture")
    assert (ran.code, ran.err.count("\n")) == (code, 1)
    assert words in ran.err


def test_debug_shows_the_traceback_but_no_password(cli, monkeypatch):
    def fail(log, **_):
        raise RuntimeError(f"cannot reach {log[0]}")

    monkeypatch.setattr(rlpe, "evaluate", fail, raising=False)
    ran = cli("evaluate", "postgresql://me:hunter22@db/logs", "--debug")
    assert "Traceback" in ran.err
    assert "me:***@db" in ran.err
    assert "hunter22" not in ran.err


def test_an_error_shows_control_codes_as_text(cli):
    ran = cli("evaluate", "[red]\x1b[2J.csv")
    assert "[red]\\x1b[2J.csv" in ran.err


@pytest.fixture
def temp(tmp_path, monkeypatch):
    (folder := tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("how", [["--on-error", "skip"], ["--config", "run.toml"]])
def test_skipped_rows_are_kept_in_a_file_that_is_named(cli, write, temp, how):
    write('on-error = "skip"', "run.toml")
    ran = cli("evaluate", write(BAD_ROW), *how, "--json")
    path = Path(re.search(r"skipped are in (.*)", ran.err)[1])
    assert path.is_relative_to(temp)
    assert pl.read_csv(path).select("bad_row", "bad_value").rows() == [(2, "oops")]
    assert path.parent.name not in ran.out


def test_skipped_rows_are_counted_by_cause(cli, write, temp):
    ran = cli("evaluate", write(BAD_ROW), "--on-error", "skip", "--bad-rows", "bad.csv")
    assert "1 bad and skipped" in ran.prose
    assert "is not a number (1)" in ran.prose
    assert "skipped are in bad.csv" in ran.err
    assert not list(temp.iterdir())


@pytest.mark.parametrize("log", ["sample:lecture", "absent.csv"])
def test_without_bad_rows_no_file_is_left(cli, temp, log):
    assert "skipped" not in cli("evaluate", log, "--on-error", "skip").err
    assert not list(temp.iterdir())


def test_short_work_shows_the_librarys_warnings_but_no_progress(cli, monkeypatch):
    def samples(real=rlpe.samples):
        logging.getLogger("rlpe_offline.progress").info("Reading")
        logging.getLogger("rlpe_offline.reading").warning("Left out %s", "x.png")
        return real()

    monkeypatch.setattr(rlpe, "samples", samples, raising=False)
    assert cli("samples").err == "Note: Left out x.png\n"
