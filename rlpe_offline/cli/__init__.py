"""The `rlpe` command. It parses, calls the public API and prints."""

import ctypes
import gc
import io
import os
import signal
import sys
from typing import NoReturn

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # see mallopt(3)


def main() -> NoReturn:
    """Run `rlpe`. Settings of the whole process belong here, where the library is not anyone's guest."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin while polars works
    gc.set_threshold(1_000_000)  # imports make many objects and no garbage
    sys.setswitchinterval(0.0005)  # or an import in one thread holds up each call to polars in the others
    _reuse_freed_memory()
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(getattr(signal, name), _stop)
    sys.stderr = sys.stderr or io.StringIO()  # a job may be started with it closed

    from rlpe_offline.cli.app import run

    code = run(sys.argv[1:])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C must not stop the tidying up
    gc.freeze()  # spares the search for garbage among all objects as the interpreter shuts down
    sys.exit(code)


def _reuse_freed_memory() -> None:
    """Have glibc keep what numpy frees, in one heap for all threads. Fresh memory is slow to get."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for setting, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**27)):
            mallopt(setting, value)


def _stop(number: int, _frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)
