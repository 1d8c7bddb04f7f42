"""From what the user names to a `Log`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlpe_offline.counting.log import Log
from rlpe_offline.errors import UsageError
from rlpe_offline.options.config import with_config
from rlpe_offline.options.groups import LogOptions, ModelOptions, refuse_unknown
from rlpe_offline.sources.tables import (
    Scratch,
    find_log_sources,
    is_path,
    open_source,
    open_tables,
    sample_options,
)
from rlpe_offline.store.detection import find_named_store, find_store_among


def load(log: Any = None, **options: Any) -> Log:
    """Open a log: files, globs, folders, URLs, a store, `sample:NAME`, or polars, pandas or Arrow frames.

    The keywords are the log options, and `config` for a TOML file of them. The rows are read when needed.
    """
    refuse_unknown(options, ["config", *LogOptions().names()])
    return log_and_model_options(log, options)[0]


def log_and_model_options(log: Any, keywords: Mapping[str, Any]) -> tuple[Log, ModelOptions]:
    """All options are checked before anything is opened."""
    given = with_config(keywords)
    configured = given.pop("log", None)
    refuse_unknown(given, [*LogOptions().names(), *ModelOptions.names()])
    model = ModelOptions(**{name: given.pop(name) for name in ModelOptions.names() if name in given})
    if isinstance(log, Log):
        return (log.reread(given) if given else log), model
    return _opened(logs_named(log, configured), given), model


def logs_named(log: Any, configured: Any = None) -> list[Any]:
    for named in (log, configured):
        if logs := list(named) if isinstance(named, list | tuple) else [] if named is None else [named]:
            return logs
    raise UsageError("Name a log: a file, a folder, a glob, a URL, or sample:lecture.")


def _opened(logs: list[Any], given: Mapping[str, Any]) -> Log:
    if store := find_named_store(logs):
        return _opened_store(store, given)
    options = LogOptions().updated(**{**sample_options(logs), **given})
    scratch = Scratch(options.resources.scratch)
    try:
        if not all(map(is_path, logs)):
            return Log(open_tables(logs, options, scratch), options, keeps_alive=scratch)
        sources = find_log_sources(logs, options, scratch)
        if store := find_store_among(sources):
            return _opened_store(store, given, scratch)
        return Log(
            [open_source(source, options, scratch) for source in sources], options, keeps_alive=scratch
        )
    except BaseException:
        scratch.close()
        raise


def _opened_store(folder: Path, given: Mapping[str, Any], scratch: Scratch | None = None) -> Log:
    from rlpe_offline.store.log import open_store  # other logs are spared the time to import it

    return open_store(folder, given, scratch)
