"""Unpacks compressed files and archives, which are known by their first bytes."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import IO, Any

from rlpe_offline.errors import DataError, RlpeError

# A file may grow to this many times its size, or to the floor if that is more. Logs reach 5 to 100.
EXPANSION_RATIO = 500
EXPANSION_FLOOR = 1 << 30
MAX_NESTING = 4
MAX_MEMBERS = 1_000_000

HEAD_SIZE = 512
_CHUNK = 1 << 20
_MAGIC = {
    "gzip": (b"\x1f\x8b\x08",),
    "zstd": (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"),  # pzstd opens with a skippable frame
    "bz2": tuple(b"BZh%d%s" % (level, block) for level in range(1, 10) for block in (b"1AY&SY", b"\x17rE8P")),
    "lzma": (b"\xfd7zXZ\x00",),
    "lz4.frame": (b"\x04\x22\x4d\x18",),
    "zip": (b"PK\x03\x04", b"PK\x05\x06"),
}
_SUFFIXES = {".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".lz4"}


def packing_of(head: bytes) -> str | None:
    """The compression or archive that a file with these first bytes is in."""
    if head[257:263] in (b"ustar\x00", b"ustar ") and b"\x00" in head[:257]:
        return "tar"
    return next((packing for packing, magic in _MAGIC.items() if head.startswith(magic)), None)


def unpacked_name(name: str) -> str:
    """`log.csv` for `log.csv.gz`."""
    path = PurePosixPath(name)
    return path.stem if path.suffix.lower() in _SUFFIXES else name


class Unpacker:
    """Unpacks one file and whatever is packed inside it, within one allowance."""

    def __init__(self, packed_size: int) -> None:
        self._limit = max(EXPANSION_FLOOR, EXPANSION_RATIO * packed_size)
        self._written = 0
        self._members = 0

    def unpack(self, path: Path, packing: str, folder: Path) -> Path:
        """The file that `path` holds, or for an archive `folder` with its members."""
        with _explained():
            if packing not in ("zip", "tar"):
                with _decompressing(path, packing) as stream:
                    return self._write(stream, folder / unpacked_name(path.name))
            for name, stream in _zip_members(path) if packing == "zip" else _tar_members(path):
                self._write(stream, self._place(name, folder))
            return folder

    def _place(self, member: str, folder: Path) -> Path:
        self._members += 1
        if self._members > MAX_MEMBERS:
            raise DataError(f"It holds more than {MAX_MEMBERS:,} files. Unpack it and name the folder.")
        parts = member.replace("\\", "/").split("/")
        # No member may land outside the folder, by `..`, a root or a drive.
        target = folder.joinpath(*(part.replace(":", "%3A") for part in parts if part not in ("", ".", "..")))
        if target.exists():
            raise DataError(f"It holds {member!r} twice. Unpack it, keep one, and name the folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        return target

    def _write(self, stream: IO[bytes], target: Path) -> Path:
        with target.open("wb") as file:
            while chunk := stream.read(_CHUNK):
                self._written += len(chunk)
                if self._written > self._limit:
                    raise DataError(
                        f"It unpacks to more than {self._limit / 2**30:.3g} GiB and {EXPANSION_RATIO} times "
                        "its size. If you trust it, unpack it yourself and name the result."
                    )
                file.write(chunk)
        return target


def _decompressing(path: Path, packing: str) -> Any:
    if packing == "zstd":
        import pyarrow as pa

        return pa.input_stream(str(path), compression="zstd")
    return import_module("isal.igzip" if packing == "gzip" else packing).open(path, "rb")


def _zip_members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    import zipfile

    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.flag_bits & 1:
                raise DataError("It is protected by a password. Unpack it and name the result.")
            if not member.filename.endswith(("/", "\\")):
                with archive.open(member) as stream:
                    yield member.filename, stream


def _tar_members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    import tarfile

    with tarfile.open(path, "r:") as archive:
        for member in archive:
            # A link's target is a member too, or lies outside the archive.
            if member.isfile() and (stream := archive.extractfile(member)):
                yield member.name, stream
        end = archive.offset
    # tarfile takes a cut or damaged header for the end of the archive.
    with path.open("rb") as file:
        file.seek(end)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("its end marker is missing")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RlpeError:
        raise
    except NotImplementedError as failure:
        raise DataError(f"{failure}. Unpack it and name the result.") from failure
    except Exception as failure:  # every codec has exceptions of its own
        if isinstance(failure, OSError) and failure.errno == errno.ENOSPC:
            raise DataError("No room to unpack it. Point TMPDIR at a larger disk.") from failure
        raise DataError(f"It is cut or damaged ({failure}). Get a fresh copy.") from failure
