"""What each state is worth under the policy that was followed, and how far to trust it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlpe_offline.errors import DataError, RlpeError, SolverError, UsageError

if TYPE_CHECKING:
    from rlpe_offline.api.analysing import check, compare, explain
    from rlpe_offline.api.evaluating import coverage, evaluate, fit, solve
    from rlpe_offline.api.inspecting import formats, inspect, samples
    from rlpe_offline.api.loading import load
    from rlpe_offline.api.reporting import write_report
    from rlpe_offline.api.storing import ingest, remove_source, store_sources
    from rlpe_offline.counting.log import Log
    from rlpe_offline.model import Model, Result, read_result

__version__ = "0.1.0"

# Each name is imported when it is first used, so that `rlpe --help` and plugins load no heavy library.
_HOMES = {
    "Log": "counting.log",
    "Model": "model",
    "Result": "model",
    "check": "api.analysing",
    "compare": "api.analysing",
    "coverage": "api.evaluating",
    "evaluate": "api.evaluating",
    "explain": "api.analysing",
    "fit": "api.evaluating",
    "formats": "api.inspecting",
    "ingest": "api.storing",
    "inspect": "api.inspecting",
    "load": "api.loading",
    "read_result": "model",
    "remove_source": "api.storing",
    "samples": "api.inspecting",
    "solve": "api.evaluating",
    "store_sources": "api.storing",
    "write_report": "api.reporting",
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
