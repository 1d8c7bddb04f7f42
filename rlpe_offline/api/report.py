"""The report as one web page."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline.analysis import compare as comparing
from rlpe_offline.analysis.check import verdict
from rlpe_offline.analysis.records import Check, Comparison
from rlpe_offline.api.logs import log_and_model_options, logs_named
from rlpe_offline.api.results import Model, fit_counts
from rlpe_offline.counting.log import Log
from rlpe_offline.counting.trajectories import Trajectories
from rlpe_offline.errors import RlpeError, UsageError
from rlpe_offline.model.result import Evaluation
from rlpe_offline.options.config import with_config
from rlpe_offline.options.groups import Column
from rlpe_offline.report import files, words
from rlpe_offline.report.plots import Plots
from rlpe_offline.sources.secrets import masked
from rlpe_offline.sources.tables import POLARS_FAILURES, is_path, unreadable

_BYTES_A_ROW = 200  # that the checks need
_TOO_LARGE = (
    "The checks hold every step in memory, and this log has too many for --memory. "
    "Raise that, or check a part of the log with `rlpe check`."
)


def write_report(
    log: Any,
    out: str | os.PathLike[str],
    by: Column | None = None,
    dot: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Path:
    """Write one self-contained page to `out`, and the transition graph as DOT to `dot`.

    It takes the keywords of `evaluate`. `policy` may be a list: the page is about the first, and compares
    them all. One alone is compared with the logged policy. `by` compares segments instead.
    """
    options = with_config(options)
    policies = _policies(options.pop("policy", []), by)
    logs = logs_named(log, options.get("log"))
    page, graph = Path(out).expanduser(), None if dot is None else Path(dot).expanduser()
    _check_destinations(page, graph, [*logs, *policies, options.get("states"), options.get("bad_rows")])
    first = policies[0] if policies and not comparing.is_logged(policies[0]) else None
    loaded, model_options = log_and_model_options(log, {**options, "policy": first})
    loaded.plan()  # a wrong column is refused before the rows are counted

    trajectories = loaded.trajectories(by) if by is not None or _fits_in_memory(loaded) else None
    fitted = fit_counts(trajectories.counts if trajectories else loaded.counts, model_options)
    result, comparison = _solved(fitted, policies, trajectories if by is not None else None)
    check, why_unchecked = _checked(trajectories, result) if trajectories else (None, _TOO_LARGE)
    command = _command(result.summary, logs, policies, options, {"--by": by, "--out": out, "--dot": dot})

    from rlpe_offline.report.web.page import Report, render_page  # Altair is slow to import

    text = render_page(Report(result, check, why_unchecked, comparison, command))
    if graph:
        files.write_sealed(graph, Plots(result).dot(), files.DOT_SEAL)
    files.write_sealed(page, text, files.PAGE_SEAL)
    return page


def _policies(given: Any, by: Column | None) -> list[Any]:
    policies = list(given) if isinstance(given, list | tuple) else [given]
    if len(policies) > 1 and by is not None:
        raise UsageError("Compare policies or segments, not both: with --by, give at most one --policy.")
    if len(policies) == 1 and comparing.is_logged(policies[0]):
        return []
    if policies:
        comparing.named_policies(policies)  # refuses too many, or one given twice
    return policies


def _check_destinations(page: Path, graph: Path | None, used: list[Any]) -> None:
    inputs = [Path(name).expanduser() for name in used if is_path(name)]
    files.check_replaceable(page, files.PAGE_SEAL, inputs)
    if page.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The report is a web page, so name it like report.html, not {page.name!r}.")
    if graph:
        files.check_replaceable(graph, files.DOT_SEAL, [*inputs, page])


def _fits_in_memory(log: Log) -> bool:
    room = log.options.resources.memory // _BYTES_A_ROW
    for table in log.tables:
        try:
            room -= table.frame.select(pl.len()).collect().item()
        except POLARS_FAILURES as error:
            raise unreadable(table.name, error) from error
        if room < 0:
            return False
    return True


def _solved(
    fitted: Model, policies: list[Any], segments: Trajectories | None
) -> tuple[Evaluation, Comparison | None]:
    if policies and not segments:
        comparison = comparing.compare_policies(fitted, policies)
        return list(comparison.results.values())[-len(policies)], comparison
    result = fitted.solve()
    return result, comparing.compare_segments(segments, result) if segments else None


def _checked(trajectories: Trajectories, result: Evaluation) -> tuple[Check | None, str]:
    try:
        return verdict.check(trajectories, result), ""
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
