"""Threads may be the first to use polars with numpy."""

import subprocess
import sys

TWO_AT_ONCE = """
import threading, time
import polars as pl  # before numpy, as the command line does
import numpy as np
from rlpe_offline.counting.batches import map_in_threads

threading.setprofile(lambda frame, *_: frame.f_code.co_name == "import_module" and time.sleep(0.02))
print([own.sum() for own in map_in_threads(pl.Series, [np.ones(2, int), np.ones(3, int)])])
"""


def test_they_do_not_race_to_load_it():
    done = subprocess.run([sys.executable, "-c", TWO_AT_ONCE], capture_output=True, text=True, check=False)
    assert done.stdout.strip() == "[2, 3]", done.stderr
