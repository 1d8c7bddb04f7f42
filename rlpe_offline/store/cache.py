"""Work that a store keeps for next time. None of it is the truth: an entry that is missing, damaged or
from another version is worked out again, and a store that cannot be written to keeps none."""

import uuid
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from rlpe_offline.store.manifest import CACHE, digest
from rlpe_offline.version import __version__


@dataclass(frozen=True)
class Cache:
    store: Path

    def get(self, kind: str, key: object) -> memoryview | None:
        path = self._path(kind, key)
        try:
            written = memoryview(path.read_bytes())
        except OSError:
            return None
        return written[4:] if written[:4] == _seal(path, written[4:]) else None

    def put(self, kind: str, key: object, content: bytes) -> None:
        path = self._path(kind, key)
        temporary = path.with_name(f"{kind}-{uuid.uuid4().hex}")
        try:
            path.parent.mkdir(exist_ok=True)
            temporary.write_bytes(_seal(path, content) + content)
            temporary.replace(path)
        except OSError:
            with suppress(OSError):
                temporary.unlink()

    def drop(self, kind: str, keep: int = 0) -> None:
        """All entries of this kind but the newest few."""
        with suppress(OSError):
            paths = (self.store / CACHE).glob(f"{kind}-*")
            for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns)[keep:]:
                path.unlink()

    def _path(self, kind: str, key: object) -> Path:
        return self.store / CACHE / f"{kind}-{digest(__version__, pl.__version__, key)}"


def _seal(path: Path, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(4)
