"""The main job, whole or stage by stage."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Unpack

import polars as pl

from rlpe_offline.api.logs import Stage, log_and_model_options, model_keywords, model_of
from rlpe_offline.counting.batches import progress
from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.log import Log
from rlpe_offline.errors import UsageError
from rlpe_offline.options.config import with_config
from rlpe_offline.options.groups import ModelOptions, refuse_unknown
from rlpe_offline.options.keywords import File, Keywords, SolveKeywords, takes

if TYPE_CHECKING:
    from rlpe_offline.api.results import Model, Result


@takes(Keywords)
def evaluate(log: Stage | None = None, **options: Unpack[Keywords]) -> Result:
    """Estimate what each state is worth, and how far to trust that.

    `log` is whatever `load` takes, or a later stage: a `Log`, `Counts`, a `Model` or a `Result`. A stage
    keeps the options that are not given.

        result = evaluate("visits.csv", state="page", terminal="purchase", reward_for={"purchase": 1})
        evaluate(result, gamma=0.9).values
    """
    fitted = model_of(log)
    if fitted is None:
        return fit(log, **options).solve()
    from rlpe_offline.api.results import Result

    changes = model_keywords(fitted.counts, options)
    return log if isinstance(log, Result) and not changes else fitted.solve(**changes)


@takes(Keywords)
def fit(log: Stage | None = None, **options: Unpack[Keywords]) -> Model:
    """Count a log, and make the model that can be solved for any policy and discount.

    `log` is whatever `evaluate` takes.
    """
    if fitted := model_of(log):
        return replace(fitted, options=fitted.options.updated(**model_keywords(fitted.counts, options)))
    return fit_log(*log_and_model_options(log, options))


def fit_log(loaded: Log, model_options: ModelOptions) -> Model:
    """Count a log that has been opened, and make its model."""
    _ = loaded.counting_plan  # an import beside it would only hold it up: both need the interpreter
    with ThreadPoolExecutor(1) as beside:
        beside.map(import_module, _modules_to_solve(model_options))  # scipy loads while the log is read
        counts = loaded.counts
    from rlpe_offline.api.results import fit_counts

    progress.info("Solving for %s states", f"{counts.states.height:,}")
    return fit_counts(counts, model_options)


def _modules_to_solve(options: ModelOptions) -> list[str]:
    is_needed = {"scipy.special": options.intervals, "scipy.linalg": options.smoothing == "auto"}
    return ["rlpe_offline.api.results", *(name for name, needed in is_needed.items() if needed)]


@takes(Keywords)
def coverage(log: Stage | None = None, **options: Unpack[Keywords]) -> pl.DataFrame:
    """Tabulate how well each state and action is logged, with those that matter most first.

    `log` is whatever `evaluate` takes.
    """
    return evaluate(log, **options).coverage


@takes(SolveKeywords)
def solve(folder: File | Counts | Model | Result, **options: Unpack[SolveKeywords]) -> Result:
    """Solve again without the log. Options that are not given stay as they were.

    `folder` is where a result was saved, or else `Counts`, a `Model` or a `Result`.
    """
    from rlpe_offline.api.results import read_result

    refuse_unknown(options, ["config", *ModelOptions.names()])
    given = with_config(options)
    fitted = read_result(folder).model if isinstance(folder, str | os.PathLike) else model_of(folder)
    if fitted is None:
        raise UsageError(
            f"A {type(folder).__name__} has not been counted yet. Pass it to evaluate() instead."
        )
    return fitted.solve(**{name: given[name] for name in ModelOptions.names() if name in given})
