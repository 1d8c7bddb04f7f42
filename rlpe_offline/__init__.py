"""What each state is worth under the policy that was followed, and how far to trust it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlpe_offline.errors import DataError, RlpeError, SolverError, UsageError

if TYPE_CHECKING:
    from rlpe_offline.api.analyses import check, compare, explain
    from rlpe_offline.api.inspection import formats, inspect, samples
    from rlpe_offline.api.logs import load
    from rlpe_offline.api.report import write_report
    from rlpe_offline.api.results import Model, Result, read_result
    from rlpe_offline.api.stores import ingest, remove_source, store_sources
    from rlpe_offline.api.values import coverage, evaluate, fit, solve
    from rlpe_offline.counting.log import Log

__version__ = "0.1.0"

# Each name is imported when it is first used, so that `rlpe --help` and plugins load no heavy library.
_HOMES = {
    "Log": "counting.log",
    "Model": "api.results",
    "Result": "api.results",
    "check": "api.analyses",
    "compare": "api.analyses",
    "coverage": "api.values",
    "evaluate": "api.values",
    "explain": "api.analyses",
    "fit": "api.values",
    "formats": "api.inspection",
    "ingest": "api.stores",
    "inspect": "api.inspection",
    "load": "api.logs",
    "read_result": "api.results",
    "remove_source": "api.stores",
    "samples": "api.inspection",
    "solve": "api.values",
    "store_sources": "api.stores",
    "write_report": "api.report",
}

__all__ = [
    "DataError",
    "Log",
    "Model",
    "Result",
    "RlpeError",
    "SolverError",
    "UsageError",
    "check",
    "compare",
    "coverage",
    "evaluate",
    "explain",
    "fit",
    "formats",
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


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
