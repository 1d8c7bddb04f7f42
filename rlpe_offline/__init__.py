"""What each state is worth under the policy that was followed, and how far to trust it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlpe_offline.errors import DataError, RlpeError, SolverError, UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.options.keywords import Keywords, LogKeywords, ModelKeywords, with_keywords
from rlpe_offline.version import __version__ as __version__

if TYPE_CHECKING:
    from rlpe_offline.analysis.inspect import Inspection
    from rlpe_offline.analysis.records import Check, Comparison, Credit, Explanation, Forecast, Improvement
    from rlpe_offline.api.analyses import check, compare, credit, explain
    from rlpe_offline.api.forecasts import forecast
    from rlpe_offline.api.improvement import improve
    from rlpe_offline.api.inspection import formats, inspect, samples
    from rlpe_offline.api.logs import load
    from rlpe_offline.api.report import write_report
    from rlpe_offline.api.results import Model, Result, read_result
    from rlpe_offline.api.stores import ingest, remove_source, store_sources
    from rlpe_offline.api.values import coverage, evaluate, fit, solve
    from rlpe_offline.counting.counts import Counts
    from rlpe_offline.counting.log import Log
    from rlpe_offline.model.tables import Matrices
    from rlpe_offline.report.plots import Plots


RlpeError.respell = with_keywords

# A name is imported when it is first used, so that `rlpe --help` and plugins load no heavy library.
_NAMES_IN = {
    "analysis.inspect": ("Inspection",),
    "analysis.records": ("Check", "Comparison", "Credit", "Explanation", "Forecast", "Improvement"),
    "api.analyses": ("check", "compare", "credit", "explain"),
    "api.improvement": ("improve",),
    "api.forecasts": ("forecast",),
    "api.inspection": ("formats", "inspect", "samples"),
    "api.logs": ("load",),
    "api.report": ("write_report",),
    "api.results": ("Model", "Result", "read_result"),
    "api.stores": ("ingest", "remove_source", "store_sources"),
    "api.values": ("coverage", "evaluate", "fit", "solve"),
    "counting.counts": ("Counts",),
    "counting.log": ("Log",),
    "model.tables": ("Matrices",),
    "report.plots": ("Plots",),
}

__all__ = [
    "Check",
    "Comparison",
    "Counts",
    "Credit",
    "DataError",
    "Explanation",
    "Finding",
    "Forecast",
    "Improvement",
    "Inspection",
    "Keywords",
    "Log",
    "LogKeywords",
    "Matrices",
    "Model",
    "ModelKeywords",
    "Plots",
    "Result",
    "RlpeError",
    "SolverError",
    "UsageError",
    "check",
    "compare",
    "coverage",
    "credit",
    "evaluate",
    "explain",
    "fit",
    "forecast",
    "formats",
    "improve",
    "ingest",
    "inspect",
    "load",
    "read_result",
    "remove_source",
    "samples",
    "solve",
    "store_sources",
    "write_report",
]


if not TYPE_CHECKING:  # a type checker would take it to mean that every name exists

    def __getattr__(name: str) -> Any:
        for module, names in _NAMES_IN.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
