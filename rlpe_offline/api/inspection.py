"""Looking before evaluating: how a log will be understood, and what can be read at all."""

import os
from dataclasses import asdict, replace
from typing import Any, Unpack

import polars as pl

from rlpe_offline.analysis import inspect as inspecting
from rlpe_offline.analysis.inspect import Inspection
from rlpe_offline.api.logs import Source, log_and_model_options, logs_named
from rlpe_offline.counting.log import Log
from rlpe_offline.counting.provenance import plain_options
from rlpe_offline.options.config import as_config, with_config
from rlpe_offline.options.keywords import (
    Keywords,
    takes,
)
from rlpe_offline.report.words import command_for, options_for
from rlpe_offline.sources.plugins import list_formats
from rlpe_offline.sources.roles import USUAL_NAMES
from rlpe_offline.sources.secrets import is_masked, masked
from rlpe_offline.sources.tables import SAMPLE_PREFIX, is_path
from rlpe_offline_samples import SAMPLES


@takes(Keywords)
def inspect(log: Source | Log | None = None, **options: Unpack[Keywords]) -> Inspection:
    """Show how a log will be understood: its columns' roles, its first steps, and the command to go on with.

    `log` is whatever `load` takes. What would stop `evaluate` is listed in `summary["problems"]`.
    """
    loaded, model_options = log_and_model_options(log, options)
    seen = inspecting.inspect(loaded)
    named = [] if isinstance(log, Log) else logs_named(log, with_config(options).get("log"))
    sources = [masked(os.fspath(name)) for name in named if is_path(name)]
    nameable = model_options if is_path(model_options.policy) else model_options.updated(policy=None)
    run = {
        "sources": sources,
        "log_options": _guessed(loaded, seen) | plain_options(loaded.options),
        "model_options": plain_options(nameable),
    }
    config = as_config(({"log": sources} if sources else {}) | options_for(run))
    if any(map(is_masked, sources)):
        config = f"# Put the secret back in place of ***.\n{config}"
    going_on = {"command": command_for(run) if sources else None, "config": config}
    return replace(seen, summary=seen.summary | going_on)


def _guessed(log: Log, seen: Inspection) -> dict[str, Any]:
    """The guesses that are worth spelling out, where doing so can change nothing."""
    first, mapping = log.tables[0], seen.summary["mapping"]
    alike = all(table.columns == first.columns for table in log.tables)
    hinted = first.hints.keys() & {*USUAL_NAMES, "states", "one_step"} or "conversions" in mapping
    if hinted or not alike or seen.summary["problems"]:
        return {}
    usual = {role: names for role, names in mapping.items() if role in USUAL_NAMES}
    # An option is believed, so to name these would switch off the checks on the rest of the log.
    checked = ("order", "terminated")
    return {
        role: names[0]
        for role, names in usual.items()
        if len(names) == 1 and names != [role] and role not in checked
    }


def formats() -> pl.DataFrame:
    """List the installed formats: name, extensions, description, problem (why it is unusable) and options."""
    texts = pl.List(pl.String)
    schema = {"name": str, "extensions": texts, "description": str, "problem": str, "options": texts}
    return pl.DataFrame([asdict(info) for info in list_formats()], schema)  # type: ignore[arg-type]


def samples() -> pl.DataFrame:
    """List the bundled logs: name (as it is given for a log), description and path."""
    rows = [(SAMPLE_PREFIX + name, sample.description, str(sample.path)) for name, sample in SAMPLES.items()]
    return pl.DataFrame(rows, ["name", "description", "path"], orient="row")
