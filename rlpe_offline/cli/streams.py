"""Results go to stdout; progress, notes and errors go to stderr."""

import logging
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from rlpe_offline.errors import DataError
from rlpe_offline.report.words import shortened, visible

_QUIET_SECONDS = 1.0  # work that is done sooner shows no progress
_SECONDS_BETWEEN_LINES = 30.0  # where no line can be rewritten


def write(text: str, encoding: str | None = None) -> None:
    """A reader that has had enough, such as `head`, is no fault: the command ends as it would have."""
    _progress.clear()
    left = memoryview(text.encode(encoding or sys.stdout.encoding, "backslashreplace"))
    try:
        while left:  # an unbuffered stream may take only a part
            left = left[sys.stdout.buffer.write(left) :]
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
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
