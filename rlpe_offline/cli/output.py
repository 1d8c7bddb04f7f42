"""What a command prints. Results go to stdout as a page, JSON or CSV; progress and notes go to stderr."""

from __future__ import annotations

import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.json_data import strict_json
from rlpe_offline.options.parsers import flag, option, whole
from rlpe_offline.report.words import shortened, visible

if TYPE_CHECKING:
    import polars as pl


JSON = option("Print strict JSON.", flag, default=False)
CSV = option("Print the whole table as CSV.", flag, default=False)
TOP = option("How many rows to show (default 10; all of them in CSV and JSON).", whole(0), "N")
USUAL_ROWS = 10
GATE_FAILED = 3


def check_form(given: Mapping[str, Any]) -> None:
    """Refuse output options that contradict each other."""
    if given.get("json") and given.get("csv"):
        raise UsageError("Give --json or --csv, not both.")
    if given.get("table") and not given.get("csv"):
        raise UsageError("--table chooses what --csv prints. Give both, or neither.")


def rows_shown(top: int | None) -> int:
    return USUAL_ROWS if top is None else top


def first(table: pl.DataFrame, top: int | None) -> pl.DataFrame:
    return table if top is None else table.head(min(top, table.height))


def print_page(draw: Callable[..., None], *subject: Any) -> None:
    from rlpe_offline.report.terminal.page import Page

    page = Page(sys.stdout)
    draw(page, *subject)
    write(page.text())


def print_json(record: Mapping[str, Any], **tables: pl.DataFrame) -> None:
    write(strict_json({**record, **{name: rows.to_dicts() for name, rows in tables.items()}}) + "\n")


def print_csv(table: pl.DataFrame) -> None:
    """In UTF-8 whatever the locale, since it is data. Only a terminal gets control codes written out."""
    import polars as pl

    from rlpe_offline.spreadsheet import safe_csv

    content = safe_csv(table.with_columns(pl.col(pl.List(pl.String)).list.join(" ")))
    if sys.stdout.isatty():
        write("\n".join(map(visible, content.decode().split("\n"))))
    else:
        _write_bytes(content)


def print_list(name: str, table: pl.DataFrame, draw: Callable[..., None], json: bool, csv: bool) -> None:
    if json:
        print_json({}, **{name: table})
    elif csv:
        print_csv(table)
    else:
        print_page(draw, table)


def tell_caveats(summary: Mapping[str, Any], *, csv: bool) -> None:
    """Tell the notes and, since a bare table has no place for them, the row account and the assumptions."""
    if csv:
        from rlpe_offline.report.terminal.account import rows_in_words

        for line in rows_in_words(summary):
            tell(f"Rows: {line}")
        for assumption in summary.get("assumptions", ()):
            tell(f"Assumed: {assumption}")
    tell_notes(summary.get("notes", ()))


_QUIET_SECONDS = 1.0  # work that is done sooner shows no progress
_SECONDS_BETWEEN_LINES = 30.0  # where no line can be rewritten


def write(text: str) -> None:
    _write_bytes(text.encode(sys.stdout.encoding, "backslashreplace"))


def _write_bytes(content: bytes) -> None:
    """A reader that has had enough, such as `head`, is no fault: the command ends as it would have."""
    _progress.clear()
    left = memoryview(content)
    try:
        while left:  # an unbuffered stream may take only a part
            left = left[sys.stdout.buffer.write(left) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries again as it exits
        if not isinstance(error, BrokenPipeError):
            raise DataError(f"Cannot write the output: {error.strerror}. Send it somewhere else.") from error


def tell(line: str) -> None:
    _progress.clear()
    _to_stderr(visible(line) + "\n")


def tell_notes(notes: Iterable[str]) -> None:
    for note in notes:
        tell(f"Note: {note}")


def _to_stderr(text: str) -> None:
    with suppress(OSError):
        sys.stderr.write(text)
        sys.stderr.flush()


class _Progress(logging.Handler):
    """Shows the library's warnings as notes, and its progress once the work has proved long."""

    def __init__(self) -> None:
        super().__init__()
        self._drawn = 0
        self._due = 0.0

    def start(self) -> None:
        self._due = time.monotonic() + (_QUIET_SECONDS if sys.stderr.isatty() else _SECONDS_BETWEEN_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            tell_notes([record.getMessage()])
        elif time.monotonic() < self._due:
            return
        elif sys.stderr.isatty():
            line = shortened(visible(record.getMessage()), shutil.get_terminal_size().columns - 1)
            _to_stderr("\r" + line.ljust(self._drawn))
            self._drawn = max(self._drawn, len(line))
        else:
            tell(record.getMessage())
            self.start()

    def clear(self) -> None:
        if self._drawn:
            _to_stderr(f"\r{' ' * self._drawn}\r")
            self._drawn = 0


_progress = _Progress()


@contextmanager
def showing_progress() -> Iterator[None]:
    library, progress = logging.getLogger("rlpe_offline"), logging.getLogger("rlpe_offline.progress")
    level = progress.level
    progress.setLevel(logging.INFO)
    library.addHandler(_progress)
    _progress.start()
    try:
        yield
    finally:
        _progress.clear()
        library.removeHandler(_progress)
        progress.setLevel(level)
