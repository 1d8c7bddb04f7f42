"""Settings of the whole process that make a run quicker and smaller. They change no result."""

import ctypes
import gc
import os
import sys

# Fresh pages of memory cost more than the counting does. So read less ahead, and reuse what was freed.
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # its idle threads spin while polars works
    "POLARS_CSV_CHUNK_SIZE": str(2**22),
    "POLARS_DEFAULT_DISTRIBUTOR_BUFFER_SIZE": "1",
    "POLARS_DEFAULT_LINEARIZER_BUFFER_SIZE": "1",
    "_RJEM_MALLOC_CONF": "narenas:1,oversize_threshold:0",
}
_GLIBC = {-1: 2**28, -4: 0, -8: 1}  # M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX


def tune() -> None:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    sys.setswitchinterval(0.0002)  # threads need the interpreter often and briefly, also during an import
    gc.set_threshold(1_000_000)  # imports make many objects and no garbage
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for parameter, setting in _GLIBC.items():
            mallopt(parameter, setting)
