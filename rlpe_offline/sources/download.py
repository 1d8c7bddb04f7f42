"""Copies standard input, pipes and URLs to local files, since a log is read more than once."""

import shutil
import sys
from pathlib import Path, PurePath
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from rlpe_offline.errors import DataError, RlpeError
from rlpe_offline.sources.plugins import install_command
from rlpe_offline.sources.secrets import scheme_of, scrubbed

# Any other scheme is taken for a database's.
FILE_SCHEMES = {"http", "https", "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "ftp", "sftp", "file"}
TIMEOUT_SECONDS = 60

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
    """The local copy of a file; or of many, in `folder`, with the URL that the folder stands for."""
    scheme = scheme_of(url) or ""
    try:
        if scheme in ("http", "https"):
            return _download_page(url, folder), None
        return _download_objects(url, folder)
    except RlpeError:
        raise
    except Exception as failure:  # every file system has exceptions of its own
        message = _explain(failure, scheme)
    # Raised out here so that no earlier exception, which may quote a secret, is attached.
    raise DataError(scrubbed(message, url))


def _download_page(url: str, folder: Path) -> Path:
    import aiohttp
    from fsspec.implementations.http import HTTPFileSystem

    timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS)
    # A signed URL must go out exactly as given, and one typed with spaces or accents must be escaped.
    escaped = url.isascii() and " " not in url
    web = HTTPFileSystem(encoded=escaped, client_kwargs={"timeout": timeout, "trust_env": True})
    target = folder / ("download" + "".join(Path(unquote(urlsplit(url).path)).suffixes[-2:]))
    web.get_file(url, str(target))
    return target


def _download_objects(url: str, folder: Path) -> tuple[Path, str | None]:
    import fsspec

    system, path = fsspec.url_to_fs(url, use_listings_cache=False)
    if system.isfile(path):
        target = folder / path.rpartition("/")[2]
        system.get_file(path, str(target))
        return target, None
    pattern = "/".join(PurePath(path).parts[parts_before_wildcard(path) :])
    root = path.removesuffix(pattern).rstrip("/")
    keys = _keys_under(system, system.glob(path, detail=True) if pattern else {path: {"type": "directory"}})
    if not keys:
        raise FileNotFoundError(path)
    below = [[part for part in key.removeprefix(root).split("/") if part != ".."] for key in keys]
    targets = [folder.joinpath(*parts) for parts in below]
    for target in targets:
        target.parent.mkdir(parents=True, exist_ok=True)
    for key, target in zip(keys, targets, strict=True):
        system.get_file(key, str(target))
    return folder, url.rstrip("/").removesuffix(pattern).rstrip("/")


def parts_before_wildcard(pattern: str) -> int:
    parts = PurePath(pattern).parts
    return next((position for position, part in enumerate(parts) if set(part) & set("*?[")), len(parts))


def _keys_under(system: Any, matches: dict[str, dict[str, Any]]) -> list[str]:
    found = (system.find(key) if info["type"] == "directory" else [key] for key, info in matches.items())
    return sorted({key for keys in found for key in keys if not key.endswith("/")})


def _explain(failure: Exception, scheme: str) -> str:
    if isinstance(failure, ImportError):
        remedy = f"Install it with: {install_command(_EXTRAS[scheme])}" if scheme in _EXTRAS else failure
        return f"Reading {scheme} URLs needs another package. {remedy}"
    if isinstance(failure, FileNotFoundError):
        return "Nothing is at this address. Check its spelling."
    if type(failure).__name__ == "NoCredentialsError":
        return "No AWS credentials were found. Set AWS_PROFILE, or FSSPEC_S3_ANON=true for a public bucket."
    if status := getattr(failure, "status", None):  # its text would quote the URL, escaped anew
        return f"The server answered {status}. Check the address and your access to it."
    cause = "the address is not valid" if isinstance(failure, ValueError) else str(failure).rstrip(".")
    return f"Could not download it: {cause or 'no answer in time'}. Check the address and your access to it."
