"""Which entries of a folder are logs, in what order, and what their paths say."""

import logging
import re
from collections.abc import Iterable
from pathlib import PurePath
from urllib.parse import unquote

from rlpe_offline.errors import DataError

logger = logging.getLogger(__name__)

# What operating systems, editors, Spark and SQLite leave beside the data.
_CLUTTER = re.compile(
    r"\..*|~\$.*|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini|.*\.(crc|md5|sha\d*|lock)|.*_\$folder\$"
    r"|_(SUCCESS|metadata|common_metadata|(started|committed)_\w+)|namespace_metadata\.json"
    r"|.*\.(db3?|sqlite3?)-(wal|shm|journal)",
    re.IGNORECASE | re.DOTALL,
)
# Documents, code, backups and unfinished writes: somebody may have meant these, so they are mentioned.
_NOT_A_LOG = re.compile(
    r"(README|LICEN[CS]E|NOTICE|CITATION|CHANGELOG)(\.(txt|cff))?|_temporary|.*~"
    r"|.*\.(md|rst|pdf|docx?|pptx?|html?|png|jpe?g|gif|svg|dot|gv|mp4|py|ipynb|r|rmd|sh|toml|ya?ml"
    r"|bak|tmp|part|crdownload)",
    re.IGNORECASE | re.DOTALL,
)
_VERSIONED_TABLES = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_HIVE_PART = re.compile(r"(?:^|(?<=[/\\]))([^/\\=?]+)=([^/\\]*)(?=[/\\])")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def logs_among(paths: Iterable[str], where: str, chosen_parts: int = 0) -> list[str]:
    """The paths that may be logs, `part-2` before `part-10`. Their first `chosen_parts` are not judged."""
    kept: list[str] = []
    passed_over: list[str] = []
    for path in sorted(paths, key=_natural):
        parts = [part for part in PurePath(path).parts[chosen_parts:] if part != ".."]
        for marker in _VERSIONED_TABLES.keys() & parts:
            raise DataError(
                f"{where} is a {_VERSIONED_TABLES[marker]} table, whose files include replaced and deleted "
                "rows. Export its current version to Parquet, or pass it as a frame from Python."
            )
        if not any(map(_CLUTTER.fullmatch, parts)):
            (passed_over if any(map(_NOT_A_LOG.fullmatch, parts)) else kept).append(path)
    if passed_over:
        more = f" and {len(passed_over) - 5} more" if len(passed_over) > 5 else ""
        logger.warning("%s: not read, as they are no logs: %s%s", where, ", ".join(passed_over[:5]), more)
    return kept


def parts_before_wildcard(pattern: str) -> int:
    parts = PurePath(pattern).parts
    return next((position for position, part in enumerate(parts) if set(part) & set("*?[")), len(parts))


def hive_keys(name: str) -> dict[str, str]:
    """`{"date": "2024-01-01"}` for `logs/date=2024-01-01/part.parquet`. A null key is empty."""
    pairs = _HIVE_PART.findall(name) if "=" in name else []
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _natural(path: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path
