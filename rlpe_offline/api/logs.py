"""From what the user passes, a source or an earlier stage, to a `Log` or a `Model`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.log import Log
from rlpe_offline.counting.provenance import plain_options
from rlpe_offline.errors import UsageError
from rlpe_offline.options.config import with_config
from rlpe_offline.options.groups import TARGET_POLICY, LogOptions, ModelOptions, flag_name, refuse_unknown
from rlpe_offline.options.keywords import File, Frame, LogKeywords, takes
from rlpe_offline.sources.roles import chosen_roles
from rlpe_offline.sources.tables import (
    Scratch,
    find_log_sources,
    is_path,
    open_source,
    open_tables,
    sample_options,
)
from rlpe_offline.store.detection import find_named_store, find_store_among

if TYPE_CHECKING:
    from rlpe_offline.api.results import Model, Result

Source: TypeAlias = File | Frame | pl.LazyFrame | Sequence[File | Frame | pl.LazyFrame]
Stage: TypeAlias = "Source | Log | Counts | Model | Result"


@takes(LogKeywords)
def load(log: Source | Log | None = None, **options: Unpack[LogKeywords]) -> Log:
    """Open a log. Its rows are read when they are needed.

    `log` is a file, glob, folder, URL, store or `sample:NAME`; a polars, pandas or Arrow frame; or a list
    of them. Leave it out if `config` names it.
    """
    refuse_unknown(options, ["config", *LogOptions().names()])
    return log_and_model_options(log, options)[0]


def log_and_model_options(log: Any, keywords: Mapping[str, Any]) -> tuple[Log, ModelOptions]:
    """Open a log, after all options have been checked."""
    given, solving = _split(keywords)
    configured, model = given.pop("log", None), ModelOptions(**solving)
    if not isinstance(log, Log):
        log = _opened(logs_named(log, configured), given)
    elif given:
        log = log.reread(given)
    if "policy" not in solving and chosen_roles(log.options).get("target_probability"):
        model = model.updated(policy=TARGET_POLICY)
    return (replace(log, needs_waits=True) if model.goes_by_time and not log.needs_waits else log), model


def _split(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Part the keywords, and those of their config file, into the log's and the model's."""
    given = with_config(keywords)
    refuse_unknown(given, ["log", *LogOptions().names(), *ModelOptions.names()])
    return given, {name: given.pop(name) for name in ModelOptions.names() if name in given}


def model_of(stage: Any) -> Model | None:
    """The model of counts, of a model or of a result, with its options. None for what is yet to be read."""
    if stage is None or isinstance(stage, str | os.PathLike | list | tuple | Log):
        return None  # and scipy is not imported before the read
    from rlpe_offline.api.results import Model, Result, fit_counts

    if isinstance(stage, Counts):
        return fit_counts(stage, ModelOptions(policy=TARGET_POLICY if stage.has_target else None))
    if isinstance(stage, Result):
        return replace(stage.model, options=stage.options)
    return stage if isinstance(stage, Model) else None


def model_keywords(counts: Counts, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the model's keywords. A log option is too late for counts, unless they were counted with it."""
    given, solving = _split(keywords)
    given.pop("log", None)
    asked, used = plain_options(LogOptions().updated(**given)), counts.provenance.log_options
    for name in given:
        if asked.get(name) != used.get(name):
            raise UsageError(
                f"This log was already counted, with another {flag_name(name)}. Pass the log itself to "
                "count it anew."
            )
    return solving


def logs_named(log: Any, configured: Any = None) -> list[Any]:
    """List the sources in `log`, or else those of a config file."""
    for named in (log, configured):
        if logs := list(named) if isinstance(named, list | tuple) else [] if named is None else [named]:
            for each in logs:
                if isinstance(each, Log) or model_of(each):
                    raise UsageError(
                        f"This reads a log's rows, so pass its files or frames, not {type(each).__name__}."
                    )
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
