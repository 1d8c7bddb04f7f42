"""Tells a store from other logs, so that its parts are never read as plain Parquet."""

import logging
from collections.abc import Sequence
from os.path import expanduser
from pathlib import Path
from typing import Any

from rlpe_offline.errors import UsageError
from rlpe_offline.sources.discover import Source
from rlpe_offline.sources.tables import is_path
from rlpe_offline.store.manifest import MANIFEST, PART_NAME, is_store

logger = logging.getLogger(__name__)


def find_named_store(logs: Sequence[Any]) -> Path | None:
    """Return the store that the user named, if any. It must be the only log."""
    paths = [Path(expanduser(log)) for log in logs if is_path(log) and log != "-"]  # noqa: PTH111 - never raises
    stores = [path for path in paths if is_store(path)]
    if stores and (len(paths) < len(logs) or len({path.resolve() for path in paths}) > 1):
        raise _mixed_error(str(stores[0]))
    return stores[0] if stores else None


def find_parent_store(source: Source) -> Path | None:
    """Return the store that this file belongs to, if any."""
    path = Path(source.location)
    is_ours = path.name == MANIFEST or PART_NAME.match(path.name)
    return path.parent if is_ours and is_store(path.parent) else None


def find_store_among(sources: Sequence[Source]) -> Path | None:
    """Return the store that a folder, glob, archive or URL holds. It must be whole and alone."""
    stores = {find_parent_store(source): source.name for source in sources}
    store = next(filter(None, stores), None)
    if store is None:
        return None
    if len(stores) > 1 or not any(Path(source.location).name == MANIFEST for source in sources):
        raise _mixed_error(stores[store].replace("\\", "/").rpartition("/")[0] or ".")
    return store


def _mixed_error(store: str) -> UsageError:
    return UsageError(
        f"{store} is a store, which is read whole and alone. Name just that folder, or just the other logs. "
        f"To read both, add them to it with `rlpe ingest LOG --to {store}`."
    )


def warn_of_foreign_files(folder: Path) -> None:
    """Warn of files that were copied into the store's folder, since they do not count."""
    names = sorted(path.name for path in folder.glob("[!._]*") if not PART_NAME.match(path.name))
    if names:
        more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        logger.warning("%s: not read, as only `rlpe ingest` adds to a store: %s%s", folder, names[0], more)
