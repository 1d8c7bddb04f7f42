"""The files of a saved result, and whether one may be written to a folder. Quick to import."""

import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rlpe_offline import atomic
from rlpe_offline.errors import DataError
from rlpe_offline.store.manifest import is_store

POLICY_FILE = "model-policy.parquet"
FORMAT, VERSION = "rlpe-result", 2
SUMMARY_FILE, STATES_FILE, ACTIONS_FILE = "summary.json", "model-states.parquet", "model-actions.parquet"
TABLES = ("transitions", "rewards", "values", "coverage")
STEPS_FILE, EPISODES_FILE = "sample-steps.parquet", "sample-episodes.parquet"
WAITS_FILE, OPEN_FILE = "model-waits.parquet", "model-open.parquet"
# Each Parquet file, with the version that first had it. A save writes them all, so that none is left stale.
FILES = {
    **dict.fromkeys((*(f"{table}.parquet" for table in TABLES), STATES_FILE, ACTIONS_FILE, POLICY_FILE), 1),
    **dict.fromkeys((STEPS_FILE, EPISODES_FILE, WAITS_FILE, OPEN_FILE), 2),
}


def read_summary(folder: Path) -> dict[str, Any]:
    """summary.json as it was written, if it is ours and of a version that we know."""
    path = atomic.current(folder, SUMMARY_FILE)
    try:
        summary: dict[str, Any] = json.loads(path.read_bytes())
        ours, newer = summary["saved"]["format"] == FORMAT, summary["saved"]["version"] > VERSION
    except OSError as error:
        raise DataError(
            f"{folder} holds no saved result: cannot read {SUMMARY_FILE} ({error.strerror}). "
            "Name a folder that `rlpe evaluate --out` wrote."
        ) from None
    except (ValueError, KeyError, TypeError):
        ours = newer = False
    if not ours:
        raise DataError(
            f"{path} is damaged, or is not from rlpe. Run `rlpe evaluate` with --out in a new folder."
        )
    if newer:
        raise DataError(
            f"{folder} holds a result of format version {summary['saved']['version']}, and this rlpe knows "
            f"version {VERSION}. Upgrade rlpe-offline."
        )
    return summary


def holds_only_result(folder: Path) -> bool:
    """Whether this is a saved result's folder, with no other file that could be a log."""
    if not all(os.path.lexists(folder / name) for name in (SUMMARY_FILE, STATES_FILE)):
        return False
    others = (path for path in folder.iterdir() if path.name not in (SUMMARY_FILE, *FILES))
    return all(path.name.startswith(".") or path.suffix in (".html", ".dot") for path in others)


def check_destination(folder: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
    """Refuse a folder where saving would fail, or would replace an input or a file that is not ours."""
    folder = Path(folder)
    atomic.check_folder(folder)
    if is_store(folder):
        raise DataError(
            f"{folder} is a store, whose Parquet files are all logs. Choose another folder to save in."
        )
    present = [name for name in (SUMMARY_FILE, *FILES) if os.path.lexists(atomic.current(folder, name))]
    if not present:
        return
    written = read_summary(folder)["saved"].get("crc32", {}) if SUMMARY_FILE in present else {}
    read = {os.path.realpath(path) for path in inputs}
    for name in present:
        path = atomic.current(folder, name)
        if os.path.realpath(path) in read:
            raise DataError(f"Saving would replace the input {path}. Choose another folder to save in.")
        if name != SUMMARY_FILE and not (
            path.is_file() and zlib.crc32(atomic.read(path)) == written.get(name)
        ):
            raise DataError(
                f"Saving would replace {path}, which is not as rlpe wrote it. "
                "Move it away, or choose another folder to save in."
            )
