"""Times whole processes side by side, with their peak memory."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
RLPE = [sys.executable, "-m", "rlpe_offline"]


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def compile_sources():
    """An installed package has its bytecode, and so must a checkout that is timed."""
    for package in ("rlpe_offline", "plugins", "sample_data"):
        compileall.compile_dir(ROOT / package, quiet=1)


def _peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status")
    if status.exists():  # Linux keeps the true peak; elsewhere it is sampled
        return next((1024 * int(line.split()[1]) for line in status.open() if "VmHWM" in line), 0)
    return process.memory_info().rss


def run(command, output=None):
    """The cost of one run. What it prints goes to the file `output`, if one is named."""
    with tempfile.TemporaryFile() as errors, Path(output or os.devnull).open("wb") as printed:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=printed, stderr=errors)
        while process.poll() is None:
            try:
                peak = max(peak, _peak_bytes(process))
            except (OSError, psutil.Error):
                break
            time.sleep(0.004)
        failed, seconds = process.wait(), time.perf_counter() - start
        if failed:
            errors.seek(0)
            raise subprocess.SubprocessError(f"{command} failed:\n{errors.read().decode()[-2000:]}")
    return Cost(seconds, peak / 1e6)


def race(commands, rounds, outputs=None):
    """The median cost of each. They take turns, so that a busy moment hits all alike."""
    costs = [
        {name: run(command, (outputs or {}).get(name)) for name, command in commands.items()}
        for _ in range(rounds)
    ]
    return {
        name: Cost(
            *(statistics.median(getattr(c[name], part) for c in costs) for part in ("seconds", "megabytes"))
        )
        for name in commands
    }


def print_row(*cells, header=False):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|" + "---|" * len(cells))
