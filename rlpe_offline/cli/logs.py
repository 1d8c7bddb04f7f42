"""The LOG argument, and the file of bad rows that reading one may leave."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from rlpe_offline.cli import streams
from rlpe_offline_samples import SAMPLES


def _samples(incomplete: str) -> list[str]:
    """Until it is clear that a sample is meant, the shell is left to offer files."""
    return [f"sample:{name}" for name in SAMPLES] if incomplete.startswith("sample") else []


Logs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="LOG",
        help="Files, globs, folders, URLs, a store, sample:NAME, or - for standard input.",
        autocompletion=_samples,
    ),
]


def configured(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """With those of --config filled in."""
    if "config" not in options:
        return options
    from rlpe_offline.options.config import with_config

    return with_config(options)


@contextmanager
def keeping_bad_rows(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The options, with a new file for skipped rows unless the user named one. It stays if there are any."""
    given = configured(options)
    if str(given.get("on_error")).lower() != "skip":
        yield options
        return
    folder = None if given.get("bad_rows") else Path(tempfile.mkdtemp(prefix="rlpe-skipped-"))
    path = Path(given["bad_rows"]).expanduser() if folder is None else folder / "bad-rows.csv"
    named = False
    try:
        yield options | {"bad_rows": str(path)}
        if named := _has_rows(path):
            streams.tell_notes([f"The rows that were skipped are in {path}"])
    finally:
        if folder and not named:
            shutil.rmtree(folder, ignore_errors=True)


def _has_rows(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as lines:
        return len(list(islice(lines, 2))) == 2
