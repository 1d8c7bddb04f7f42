"""The names of a store's files, and the manifest that lists them. Replacing the manifest commits a change."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from rlpe_offline import atomic
from rlpe_offline.errors import DataError

VERSION = 1
MANIFEST = "_rlpe_manifest.json"  # Parquet readers pass over names that begin with _ or .
LOCK, WORK, CACHE = ".rlpe-lock", ".rlpe-work", ".rlpe-cache"
PART_NAME = re.compile(r"^part-\d{6,}-rlpe(?P<store>[0-9a-f]{8})\.parquet$")


class Part(Struct, frozen=True):
    """One Parquet file of a store, with its size and checksum."""

    file: Annotated[str, msgspec.Meta(pattern=PART_NAME.pattern)]
    rows: int
    bytes: int
    crc32: int


class OriginalFile(Struct, frozen=True):
    """The unpacked file that a source was read from."""

    bytes: int
    sha256: str
    read_as: str  # a digest of the format and all else that decided the rows


class StoredSource(Struct, frozen=True):
    """One file, query or frame in a store. Its rows are those of its parts, in order."""

    name: str
    known_as: tuple[str, ...]  # digests of its name and its place; none for frames and standard input
    ingested: str
    columns: tuple[str, ...]
    heads: tuple[str, ...]  # digests of its first row, and of its first few
    original: OriginalFile | None
    hints: Mapping[str, Any]
    parts: tuple[Part, ...]

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)


class Manifest(Struct, frozen=True):
    """A store's sources and remembered options."""

    id: str
    next_part: int = 1
    options: Mapping[str, Any] = {}
    format_options: Mapping[str, Mapping[str, Any]] = {}
    sources: tuple[StoredSource, ...] = ()

    @property
    def parts(self) -> list[Part]:
        return [part for entry in self.sources for part in entry.parts]

    @property
    def rows(self) -> int:
        return sum(entry.rows for entry in self.sources)


def part_name(number: int, store: str) -> str:
    return f"part-{number:06}-rlpe{store}.parquet"


def is_store(folder: Path) -> bool:
    """Whether the folder is a store, even one that has lost its manifest."""
    try:
        return (folder / MANIFEST).exists() or (folder / LOCK).exists()
    except OSError:
        return False


def digest(*facts: Any) -> str:
    """Hash values that JSON can hold, in the same way in every release."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def read_manifest(folder: Path) -> Manifest:
    """Read a store's manifest, and refuse one that is damaged or of a later version."""
    path = folder / MANIFEST
    if not is_store(folder):
        raise DataError(f"{folder}: There is no store here. Make one with `rlpe ingest LOG --to {folder}`.")
    if not path.exists():
        if any(folder.glob("part-*.parquet")) and not path.exists():
            raise DataError(f"{path} is missing. Restore it from a backup, or ingest into a new store.")
        return Manifest(id="")  # its first ingest is under way, or was killed
    try:
        written = json.loads(atomic.read(path))
        if written["version"] > VERSION:
            raise DataError(
                f"{folder} is a store of format version {written['version']}, and this rlpe reads up to "
                f"version {VERSION}. Upgrade rlpe-offline."
            )
        if written["checksum"] != digest(written["id"], written["next_part"], written["sources"]):
            raise ValueError("its list of sources was altered")
        return msgspec.convert(written, Manifest)
    except (ValueError, TypeError, KeyError, RecursionError, msgspec.ValidationError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DataError(
            f"{path} is damaged: {cause}. Restore it from a backup, or ingest into a new store."
        ) from error


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Replace the manifest in one step."""
    plain = msgspec.to_builtins(manifest)
    checksum = digest(plain["id"], plain["next_part"], plain["sources"])
    text = json.dumps({"version": VERSION, "checksum": checksum, **plain}, indent=1)
    atomic.write_file(folder / MANIFEST, f"{text}\n".encode())
