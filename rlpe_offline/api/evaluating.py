"""The main job, whole or stage by stage."""

import os
from typing import Any

import polars as pl

from rlpe_offline import model
from rlpe_offline.api.loading import log_and_model_options
from rlpe_offline.config import with_config
from rlpe_offline.counting.batches import progress
from rlpe_offline.counting.counts import Counts
from rlpe_offline.model import Model, Result
from rlpe_offline.options import ModelOptions, refuse_unknown


def evaluate(log: Any = None, **options: Any) -> Result:
    """What each state is worth. The keywords are the log options, the model options and `config`."""
    return fit(log, **options).solve()


def fit(log: Any = None, **options: Any) -> Model:
    """Count a log, or take its `Counts`, and make the model that `solve` works on."""
    if isinstance(log, Counts):
        return model.fit(log, ModelOptions().updated(**options))
    loaded, model_options = log_and_model_options(log, options)
    counts = loaded.counts
    progress.info("Solving for %s states", f"{counts.states.height:,}")
    return model.fit(counts, model_options)


def coverage(log: Any = None, **options: Any) -> pl.DataFrame:
    """A row for each state and action, those that matter most first."""
    return evaluate(log, **options).coverage


def solve(folder: str | os.PathLike[str], **options: Any) -> Result:
    """Values from a saved result, for other model options, without the log."""
    refuse_unknown(options, ["config", *ModelOptions.names()])
    given = with_config(options)
    return model.read_model(folder).solve(
        **{name: given[name] for name in ModelOptions.names() if name in given}
    )
