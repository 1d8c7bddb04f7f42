"""The `rlpe` command. It parses, calls the public API and prints."""

import atexit
import io
import os
import signal
import sys
from typing import NoReturn

from rlpe_offline.cli.tuning import tune


def main() -> NoReturn:
    """Settings of the whole process belong here, where the library is not anyone's guest."""
    tune()
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(getattr(signal, name), _stop)
    sys.stderr = sys.stderr or io.StringIO()  # a job may be started with it closed
    code = 1
    # The first handler registered is the last to run: scratch files are gone by then, and only
    # the slow freeing of every object is skipped.
    atexit.register(lambda: _leave(code))

    from rlpe_offline.cli.app import run

    code = run(sys.argv[1:])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C must not stop the tidying up
    sys.exit(code)


def _stop(number: int, _frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)


def _leave(code: int) -> NoReturn:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)
