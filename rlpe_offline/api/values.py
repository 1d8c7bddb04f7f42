"""The main job, whole or stage by stage."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import TYPE_CHECKING, Any

import polars as pl

from rlpe_offline.api.logs import log_and_model_options
from rlpe_offline.counting.batches import progress
from rlpe_offline.counting.counts import Counts
from rlpe_offline.options.config import with_config
from rlpe_offline.options.groups import ModelOptions, refuse_unknown

if TYPE_CHECKING:
    from rlpe_offline.api.results import Model, Result


def evaluate(log: Any = None, **options: Any) -> Result:
    """What each state is worth. The keywords are the log options, the model options and `config`."""
    return fit(log, **options).solve()


def fit(log: Any = None, **options: Any) -> Model:
    """Count a log, or take its `Counts`, and make the model that `solve` works on."""
    if isinstance(log, Counts):
        counts, model_options = log, ModelOptions().updated(**options)
    else:
        loaded, model_options = log_and_model_options(log, options)
        _ = loaded.counting_plan  # an import beside it would only hold it up: both need the interpreter
        with ThreadPoolExecutor(1) as beside:
            beside.submit(import_module, "rlpe_offline.api.results")  # scipy loads while the log is read
            counts = loaded.counts
    from rlpe_offline.api.results import fit_counts

    progress.info("Solving for %s states", f"{counts.states.height:,}")
    return fit_counts(counts, model_options)


def coverage(log: Any = None, **options: Any) -> pl.DataFrame:
    """A row for each state and action, those that matter most first."""
    return evaluate(log, **options).coverage


def solve(folder: str | os.PathLike[str], **options: Any) -> Result:
    """Values from a saved result, for other model options, without the log."""
    from rlpe_offline.api.results import read_result

    refuse_unknown(options, ["config", *ModelOptions.names()])
    given = with_config(options)
    return read_result(folder).model.solve(
        **{name: given[name] for name in ModelOptions.names() if name in given}
    )
