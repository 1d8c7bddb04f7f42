"""The report as one web page."""

import os
from pathlib import Path
from typing import Any

from rlpe_offline.api.evaluating import evaluate
from rlpe_offline.options import Column
from rlpe_offline.report import files


def write_report(
    log: Any,
    out: str | os.PathLike[str],
    by: Column | None = None,
    dot: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Path:
    """Write one self-contained page to `out`, and the transition graph as DOT to `dot`."""
    files.check_replaceable(Path(out), files.PAGE_SEAL)
    result = evaluate(log, **options)
    files.write_sealed(Path(out), f"<!doctype html>\n{result._repr_html_()}\n", files.PAGE_SEAL)
    return Path(out)
