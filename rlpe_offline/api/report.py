"""The report as one web page."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from rlpe_offline.analysis import compare as comparing
from rlpe_offline.analysis.check import verdict
from rlpe_offline.analysis.records import Check, Comparison
from rlpe_offline.api.analyses import split_policies
from rlpe_offline.api.logs import Stage, log_and_model_options, logs_named, model_of
from rlpe_offline.api.results import Model, fit_counts
from rlpe_offline.api.values import fit
from rlpe_offline.counting.log import Log
from rlpe_offline.errors import RlpeError, UsageError
from rlpe_offline.model.result import Evaluation
from rlpe_offline.options.groups import Column
from rlpe_offline.options.keywords import File, KeywordsButPolicy, Policy, takes
from rlpe_offline.report import files, words
from rlpe_offline.report.plots import Plots
from rlpe_offline.sources.secrets import masked
from rlpe_offline.sources.tables import is_path


@takes(KeywordsButPolicy)
def write_report(
    log: Stage | None,
    out: File,
    by: Column | None = None,
    dot: File | None = None,
    *,
    policy: Policy | Sequence[Policy | None] | None = None,
    **options: Unpack[KeywordsButPolicy],
) -> Path:
    """Write all that is known about a log on one web page that works offline, and return its path.

    log: Whatever `evaluate` takes. Segments need the log itself.
    out: The page to write.
    by: The column or expression whose segments are compared.
    dot: A file for the transition graph, for Graphviz.
    policy: One or several. The page is about the first and compares them all, or one with the logged policy.
    """
    policies, given = split_policies(log, policy, by, options)
    given["policy"] = next(iter(policies), None)
    if len(policies) == 1 and comparing.is_logged(policies[0]):
        policies = []
    if policies:
        comparing.named_policies(policies)  # refuses too many, or one given twice
    counted = by is None and model_of(log) is not None
    logs = [log] if counted or isinstance(log, Log) else logs_named(log, given.get("log"))
    page, graph = Path(out).expanduser(), None if dot is None else Path(dot).expanduser()
    _check_destinations(page, graph, [*logs, *policies, given.get("states"), given.get("bad_rows")])

    if by is None:
        fitted = fit(log, **given)
    else:
        loaded, model_options = log_and_model_options(log, given)
        fitted = fit_counts(loaded.count(by), model_options)
    result, comparison = _solved(fitted, policies, by)
    check, why_unchecked = _checked(result)
    command = _command(result.summary, logs, policies, given, {"--by": by, "--out": out, "--dot": dot})

    from rlpe_offline.report.web.page import Report, render_page  # Altair is slow to import

    text = render_page(Report(result, check, why_unchecked, comparison, command))
    if graph:
        files.write_sealed(graph, Plots(result).dot(), files.DOT_SEAL)
    files.write_sealed(page, text, files.PAGE_SEAL)
    return page


def _check_destinations(page: Path, graph: Path | None, used: list[Any]) -> None:
    inputs = [Path(name).expanduser() for name in used if is_path(name)]
    files.check_replaceable(page, files.PAGE_SEAL, inputs)
    if page.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The report is a web page, so name it like report.html, not {page.name!r}.")
    if graph:
        files.check_replaceable(graph, files.DOT_SEAL, [*inputs, page])


def _solved(fitted: Model, policies: list[Any], by: Column | None) -> tuple[Evaluation, Comparison | None]:
    if policies and by is None:
        comparison = comparing.compare_policies(fitted, policies)
        return list(comparison.results.values())[-len(policies)], comparison
    result = fitted.solve()
    return result, None if by is None else comparing.compare_segments(result)


def _checked(result: Evaluation) -> tuple[Check | None, str]:
    try:
        return verdict.check(result), ""
    except RlpeError as error:
        return None, str(error)
    except MemoryError:
        return None, "The checks ran out of memory."


def _command(
    summary: Mapping[str, Any],
    logs: list[Any],
    policies: list[Any],
    options: Mapping[str, Any],
    flags: Mapping[str, Any],
) -> str | None:
    """None if the run took frames, lists of states or polars expressions, which no command line can hold."""
    policies = ["logged" if policy is None else policy for policy in policies]
    given = [
        item for value in options.values() for item in (value if isinstance(value, list | tuple) else [value])
    ]
    states = [options["states"]] if "states" in options else []
    if not all(map(is_path, [*logs, *policies, *states])) or any(
        isinstance(item, pl.Expr) for item in [*given, *flags.values()]
    ):
        return None
    names = [masked(os.fspath(policy)) for policy in policies]
    run = {
        **summary,
        "sources": [masked(os.fspath(log)) for log in logs],  # a folder, not each of its files
        "log_options": {name: value for name, value in summary["log_options"].items() if name != "bad_rows"},
        "model_options": summary["model_options"] | {"policy": names or None},
    }
    ours = [word for flag, value in flags.items() if value is not None for word in (flag, os.fspath(value))]
    return f"{words.command_for(run, 'report')} {shlex.join(ours)}"
