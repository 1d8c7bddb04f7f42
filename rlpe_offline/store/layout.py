"""The names of the files in a store's folder."""

import re
from pathlib import Path

MANIFEST = "_rlpe_manifest.json"  # Parquet readers pass over names that begin with _ or .
LOCK, WORK, CACHE = ".rlpe-lock", ".rlpe-work", ".rlpe-cache"
PART_NAME = re.compile(r"^part-\d{6,}-rlpe(?P<store>[0-9a-f]{8})\.parquet$")


def part_name(number: int, store: str) -> str:
    return f"part-{number:06}-rlpe{store}.parquet"


def is_store(folder: Path) -> bool:
    """One that has lost its manifest is still a store, and must not pass for plain Parquet."""
    try:
        return (folder / MANIFEST).exists() or (folder / LOCK).exists()
    except OSError:
        return False
