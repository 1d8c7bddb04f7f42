"""What one more step of history would gain: each model is fitted on half the log and scored on the other."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import polars as pl

from rlpe_offline.analysis.check.episodes import Units, need_episodes
from rlpe_offline.analysis.check.outcome import CannotCheck, CheckOutcome, seeded_rng
from rlpe_offline.analysis.subsets import try_solve
from rlpe_offline.analysis.wording import number, percent
from rlpe_offline.counting.counts import Counts
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import Floats, totals
from rlpe_offline.model.episodes import FEW_EPISODES, Returns, StepArrays
from rlpe_offline.model.result import Evaluation
from rlpe_offline.steps.codes import Codes
from rlpe_offline.steps.states import with_history

COLUMNS = pl.Schema({"history": pl.Int64, "states": pl.Int64, "error": pl.Float64})
_FEWEST_STEPS = 100
_REACHES_A_BLOCK = 10
_WORTH_TRYING = 0.02  # a gain


def history_gain(sample: StepArrays, units: Units, returns: Returns, result: Evaluation) -> CheckOutcome:
    """Scores models with and without the previous state. `result` is the logged policy's.

    The figure is the gain, 1 − RMSE with it / RMSE without it, on held-out returns. The remedy is for a
    state that hides something.
    """
    need_episodes(sample)
    if sample.n.sum() < _FEWEST_STEPS or not sample.linked.any():
        raise CannotCheck("too few steps follow another")
    rng, units = seeded_rng(), units if units.are_episodes else _longer_blocks(units, returns.reach)
    first_fold = rng.binomial(units.copies, 0.5)
    folds = np.stack([first_fold, units.copies - first_fold])
    logs = (sample.empirical.counts, _with_previous_state(sample))
    predictions = np.array([[_predict_values(log, units, fold, result) for fold in folds] for log in logs])
    unscored = sample.empirical.terminal | result.estimate.loops.endless
    scored = np.isfinite(predictions).all(axis=(0, 1)) & ~unscored[sample.state]
    if not scored.any():
        raise CannotCheck("no state has a finite value. Pass --gamma or --horizon")
    misses = np.where(scored, predictions - returns.following(np.arange(sample.size)), 0.0) ** 2
    weight = sample.weight_sum * scored / units.copies[units.of_steps]
    # For one copy of each unit, under each model and fold. The other fold's copies are the ones that count.
    errors = np.array(
        [[totals(units.of_steps, weight * miss, len(units)) for miss in model] for model in misses]
    )
    sizes = [log.sample.steps["state"].n_unique() for log in logs if log.sample]
    return _compare_errors(errors, totals(units.of_steps, weight, len(units)), folds[::-1], sizes, result)


def _longer_blocks(units: Units, reach: float) -> Units:
    """Joins blocks, so that a held-out return does not run on through steps that the model was fitted on."""
    blocks = min(len(units), int(len(units.of_steps) / (_REACHES_A_BLOCK * reach)))
    if blocks < FEW_EPISODES:
        raise CannotCheck("there are too few episodes to hold some out")
    return replace(units, of_steps=units.of_steps * blocks // len(units), copies=units.copies[:blocks])


def _with_previous_state(sample: StepArrays) -> Counts:
    """The same log with one more state of history. Only its sample and its states are of use."""
    counts = sample.empirical.counts
    logged = counts.sample or sample.logged  # its rewards are not discounted by time
    before = counts.states.select("terminal")
    steps, labels = with_history(
        logged.steps, before, before["terminal"], 2, pl.lit(pl.Series(~sample.linked))
    )
    states = labels.select(state=pl.int_range(pl.len()), terminal=pl.col("terminal").fill_null(False))
    episodes = logged.episodes.with_columns(state=pl.lit(None, pl.UInt32))
    return replace(counts, states=states, sample=replace(logged, steps=steps, episodes=episodes))


def _predict_values(log: Counts, units: Units, fold: Codes, result: Evaluation) -> Floats:
    assert log.sample
    fitted = try_solve(units.count(log, fold), result.options.updated(start=None))
    if fitted is None:
        raise CannotCheck("half of the log is too little to fit a model on")
    return fitted.corrected.values.take(log.sample.steps["state"].to_numpy())


def _compare_errors(
    errors: Floats, steps: Floats, copies: Codes, sizes: list[int], result: Evaluation
) -> CheckOutcome:
    total = (copies * steps).sum()
    before, after = (copies * errors).sum(axis=(1, 2)) / total
    noise = math.sqrt((copies * (errors[0] - errors[1] - (before - after) * steps) ** 2).sum()) / total
    tiny = (1e-6 * np.abs(result.estimate.chain.values).max()) ** 2
    gain = float(1 - math.sqrt(after / before)) if before > tiny else 0.0
    length = int(result.summary.get("log_options", {}).get("history", 1))
    table = pl.DataFrame([[length, length + 1], sizes, np.sqrt([before, after])], COLUMNS, orient="col")
    change = f"from {number(table['error'][0])} to {number(table['error'][1])}"
    if clear := before - after > 2 * noise and gain >= 0.001:
        said = f"would cut the error in predicting held-out returns by {percent(gain)}, {change}"
    else:
        said = f"would not clearly help: the error in predicting held-out returns goes {change}"
    remedy = "Add what the state hides to --state, as another column: more --history would help little."
    if clear and gain >= _WORTH_TRYING:
        remedy = f"Try --history {length + 1}."
    return CheckOutcome(table, (Finding("history", f"--history {length + 1} {said}."),), gain, remedy=remedy)
