"""The report as one web page."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from rlpe_offline.analysis import compare as comparing
from rlpe_offline.analysis.records import Comparison
from rlpe_offline.api.analyses import split_policies
from rlpe_offline.api.logs import Stage, log_and_model_options, logs_named, model_of
from rlpe_offline.api.results import Model, fit_counts
from rlpe_offline.api.values import fit
from rlpe_offline.counting.log import Log
from rlpe_offline.errors import UsageError
from rlpe_offline.model.result import Evaluation
from rlpe_offline.options.groups import Column
from rlpe_offline.options.keywords import File, KeywordsButPolicy, Policy, takes
from rlpe_offline.report import files, words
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
    flags = {"--by": by, "--out": out, "--dot": dot}
    paths = [*logs, *policies, out, dot, result.summary["log_options"].get("states"), given.get("bad_rows")]
    names = words.file_names([*result.summary["sources"], *map(_shown, filter(is_path, paths))])
    command = _command(result.summary, logs, policies, given, flags, names)

    from rlpe_offline.report.charts.flow import as_dot, main_flow
    from rlpe_offline.report.web.page import Report, render_page  # only this command needs Jinja

    text = render_page(Report(result, comparison, by if isinstance(by, str) else None, command, names))
    if graph:
        files.write_sealed(graph, as_dot(main_flow(result)), files.DOT_SEAL)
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


def _shown(path: Any) -> str:
    return masked(os.fspath(path))


def _command(
    summary: Mapping[str, Any],
    logs: list[Any],
    policies: list[Any],
    options: Mapping[str, Any],
    flags: Mapping[str, Any],
    names: Mapping[str, str],
) -> str | None:
    """The command that repeats the run, with the `names` of its files.

    None if the run took frames, lists of states or polars expressions, which no command line can hold.
    """
    policies = ["logged" if policy is None else policy for policy in policies]
    given = [
        item for value in options.values() for item in (value if isinstance(value, list | tuple) else [value])
    ]
    states = [options["states"]] if "states" in options else []
    if not all(map(is_path, [*logs, *policies, *states])) or any(
        isinstance(item, pl.Expr) for item in [*given, *flags.values()]
    ):
        return None

    def named(path: Any) -> str:
        return names.get(_shown(path), _shown(path))

    log_options = dict(summary["log_options"])
    if is_path(log_options.get("states")):
        log_options["states"] = named(log_options["states"])
    run = {
        **summary,
        "sources": [*map(named, logs)],  # a folder, not each of its files
        "log_options": log_options,
        "model_options": summary["model_options"] | {"policy": [*map(named, policies)] or None},
    }
    ours = [word for flag, value in flags.items() if value is not None for word in (flag, named(value))]
    return f"{words.command_for(run, 'report')} {shlex.join(ours)}"
