"""What to do differently."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Unpack

from rlpe_offline import atomic
from rlpe_offline.analysis import improve as improving
from rlpe_offline.analysis.records import Improvement
from rlpe_offline.api.logs import Stage
from rlpe_offline.api.results import open_if_saved
from rlpe_offline.api.values import evaluate
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.model.policy import SCHEMA
from rlpe_offline.options.keywords import File, KeywordsButPolicy, takes
from rlpe_offline.spreadsheet import safe_csv


@takes(KeywordsButPolicy)
def improve(
    log: Stage | None = None, *, out: File | None = None, **options: Unpack[KeywordsButPolicy]
) -> Improvement:
    """Change the logged policy where the log supports it, and measure the gain on held-out episodes.

    log: Whatever `check` takes.
    out: A CSV file to write the new policy to, which `policy` reads. It replaces only another such table.
    """
    path = None if out is None else Path(out).expanduser()
    if path:
        _check_destination(path)
    found = improving.improve(evaluate(open_if_saved(log), **options))
    if path:
        atomic.write_file(path.resolve(), safe_csv(found.policy))
    return found


def _check_destination(path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise UsageError(f"The policy is written as CSV, so its name must end in .csv, unlike {str(path)!r}.")
    atomic.check_folder(path.parent)
    if os.path.lexists(path) and not _holds_policy(path):
        raise DataError(f"{path} exists, and is no policy table. Move it away, or write under another name.")


def _holds_policy(path: Path) -> bool:
    header = ",".join(SCHEMA).encode()
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as lines:
        return lines.readline(len(header) + 2).rstrip() == header
