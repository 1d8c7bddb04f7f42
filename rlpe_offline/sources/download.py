"""Copies standard input, pipes and URLs to local files, since a log is read more than once."""

import glob
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

from rlpe_offline.errors import DataError, RlpeError
from rlpe_offline.sources.plugins import install_command
from rlpe_offline.sources.secrets import scheme_of, scrubbed
from rlpe_offline.sources.versioned_tables import refuse_table_folder

# Any other scheme is taken for a database's.
FILE_SCHEMES = {"http", "https", "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "ftp", "sftp", "file"}
WEB_SCHEMES = ("http", "https")

# Parts of an object's key that a file system would drop or follow.
_ESCAPED_PARTS = {"": "%2F", ".": "%2E", "..": "%2E%2E"}
_EXTRAS = {"http": "http", "https": "http", "s3": "s3", "s3a": "s3"}


def spool(stream: IO[bytes], target: Path) -> Path:
    with target.open("wb") as file:
        shutil.copyfileobj(stream, file, 1 << 20)
    return target


def spool_stdin(folder: Path) -> Path:
    if sys.stdin is None or sys.stdin.isatty():
        raise DataError("Nothing is piped in. Pipe a log to the command, or name a file.")
    return spool(sys.stdin.buffer, folder / "stdin")


def download(url: str, folder: Path) -> tuple[Path, str | None]:
    """Copy a URL into `folder`. Return the copy, and if it is a folder, the URL that it stands for."""
    scheme = scheme_of(url) or ""
    try:
        if scheme in WEB_SCHEMES:
            from rlpe_offline.sources.web import download_file

            return download_file(url, folder), None
        return _download_objects(url, folder)
    except RlpeError:
        raise
    except Exception as failure:  # every file system has exceptions of its own
        message = _explain(failure, scheme)
    # Raised out here so that no earlier exception, which may quote a secret, is attached.
    raise DataError(scrubbed(message, url))


def split_pattern(parts: Sequence[str], exists: Callable[[Sequence[str]], bool]) -> int:
    """Count the parts of a path before its first wildcard. A folder called `run[1]` is no wildcard."""
    wild = (i for i, part in enumerate(parts) if set(part) & set("*?[") and not exists(parts[: i + 1]))
    return next(wild, len(parts))


def _download_objects(url: str, folder: Path) -> tuple[Path, str | None]:
    import fsspec

    system, path = fsspec.url_to_fs(url, use_listings_cache=False)
    if not url.endswith("/") and system.isfile(path) and system.size(path):  # an empty one marks a folder
        _refuse_table_files(system, [path], [])
        target = folder / path.rpartition("/")[2]
        system.get_file(path, str(target))
        return target, None
    parts = path.split("/")
    plain = split_pattern(parts, lambda parts: system.exists("/".join(parts)))
    root, pattern = "/".join(parts[:plain]), "/".join(parts[plain:])
    if pattern:
        matches, prefix = system.glob(f"{glob.escape(root)}/{pattern}", detail=True), f"{root}/"
    else:  # fsspec drops final slashes, but `a//` is not `a/`
        matches, prefix = {root: {"type": "directory"}}, root + (url[len(url.rstrip("/")) :] or "/")
    folders = [key for key, info in matches.items() if info["type"] == "directory"]
    found = {key for below in folders for key in system.find(below)}.union(matches.keys() - set(folders))
    parents = {parent for key in found for parent in _parents(key)}
    keys = sorted(key for key in found if key.startswith(prefix) and not key.endswith("/"))
    keys = [key for key in keys if key not in parents or system.size(key)]
    if not keys:
        raise FileNotFoundError(path)
    _refuse_table_files(system, keys, folders)
    for key in keys:
        below = key.removeprefix(prefix).replace("\\", "%5C").split("/")
        target = folder.joinpath(*(_ESCAPED_PARTS.get(part, part) for part in below))
        if target.exists():
            raise DataError(f"{key} would have the same name on this disk as another key. Name each alone.")
        target.parent.mkdir(parents=True, exist_ok=True)
        system.get_file(key, str(target))
    return folder, url.rstrip("/").removesuffix(pattern).rstrip("/")


def _parents(key: str) -> list[str]:
    return [key[:index] for index, letter in enumerate(key) if letter == "/" and index]


def _refuse_table_files(system: Any, keys: Sequence[str], whole_folders: Sequence[str]) -> None:
    """Refuse Parquet files of a versioned table that is not downloaded whole."""

    def list_names(folder: str) -> list[str]:
        return [key.rpartition("/")[2] for key in system.ls(folder, detail=False)]

    whole = set(whole_folders)
    for parent in sorted({parent for key in keys if key.endswith(".parquet") for parent in _parents(key)}):
        is_partition = "=" in parent.rpartition("/")[2]  # there may be thousands, and each costs requests
        if not is_partition and whole.isdisjoint([parent, *_parents(parent)]):
            refuse_table_folder(parent, list_names)


def _explain(failure: Exception, scheme: str) -> str:
    if isinstance(failure, ImportError):
        remedy = f"Install it with: {install_command(_EXTRAS[scheme])}" if scheme in _EXTRAS else failure
        return f"Reading {scheme} URLs needs another package. {remedy}"
    if isinstance(failure, FileNotFoundError):
        return "Nothing is at this address. Check its spelling."
    if type(failure).__name__ == "NoCredentialsError":
        return "No AWS credentials were found. Set AWS_PROFILE, or FSSPEC_S3_ANON=true for a public bucket."
    if getattr(failure, "status", None):  # its text would quote the URL, escaped anew
        return "The server's answer could not be read. Check the address and your access to it."
    cause = "the address is not valid" if isinstance(failure, ValueError) else str(failure).rstrip(".")
    return f"Could not download it: {cause or 'no answer in time'}. Check the address and your access to it."
