"""Should the model be believed? Runs every check that the log allows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from rlpe_offline.analysis.check import drift, history, markov, monte_carlo, off_policy
from rlpe_offline.analysis.check.episodes import divide_log
from rlpe_offline.analysis.check.outcome import CannotCheck, CheckOutcome
from rlpe_offline.analysis.records import Check, Verdict
from rlpe_offline.errors import UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.model.episodes import Returns, StepArrays
from rlpe_offline.model.result import Evaluation, FittedModel

_VERDICTS = {
    "doubtful": "Treat the values with caution: the log fails at least one check of the model.",
    "passed": "Nothing in the log contradicts the model.",
    "unchecked": "This log cannot show whether the model holds.",
}


def check(whole: Evaluation) -> Check:
    """Runs the checks on the log's sample of episodes, and gives their verdict."""
    counts, result, notes = whole.model.counts, whole, []
    if counts.sample is None:
        raise UsageError(
            "The checks need episodes, and this result was saved without any: pass its files or frames."
        )
    if counts.sampled_share < 1:
        sampled = replace(counts.recount(counts.sample.steps, counts.sample.episodes), sample=counts.sample)
        result = FittedModel(sampled, whole.options).solve()
        said = (
            f"The checks used a sample of whole episodes, with {counts.sample.steps.height:,} steps "
            f"({counts.sampled_share:.1%} of the log), and a model fitted to that sample."
        )
        notes.append(Finding("sample", said))
    other_policy = result.options.policy is not None
    as_logged = result.as_logged if other_policy else result
    sample = StepArrays(counts.sample, result.model.empirical)
    units, returns = divide_log(sample), Returns(sample, as_logged.estimate)
    state = {"state": counts.states["state"].dtype}
    skipped: dict[str, list[str]] = {}  # the titles of checks, by what stood in their way

    def attempt(title: str, columns: Mapping[str, Any], run: Callable[[], CheckOutcome]) -> CheckOutcome:
        try:
            return run()
        except CannotCheck as reason:
            skipped.setdefault(str(reason), []).append(title)
            return CheckOutcome(pl.DataFrame(schema=columns))

    memory = attempt("Markov test", {**state, **markov.COLUMNS}, lambda: markov.markov_test(sample))
    gaps = attempt(
        "Monte Carlo averages",
        {**state, **monte_carlo.COLUMNS},
        lambda: monte_carlo.monte_carlo_check(sample, returns, as_logged),
    )
    gain = attempt(
        "trial of --history", history.COLUMNS, lambda: history.history_gain(sample, units, returns, as_logged)
    )
    halves = attempt(
        "drift test", drift.COLUMNS, lambda: drift.drift_test(sample, units, as_logged.estimate, result)
    )
    curve = attempt(
        "learning curve", drift.CURVE_COLUMNS, lambda: drift.learning_curve(sample, units, result)
    )
    reweighted = (
        attempt(
            "importance sampling", off_policy.COLUMNS, lambda: off_policy.off_policy_check(sample, result)
        )
        if other_policy
        else CheckOutcome(off_policy.COLUMNS.to_frame())
    )

    outcomes = (memory, gaps, gain, halves, curve, reweighted)
    tested = memory.figure is not None or gaps.figure is not None
    doubtful = any(outcome.doubtful for outcome in outcomes)
    verdict: Verdict = "doubtful" if doubtful else "passed" if tested else "unchecked"
    return Check(
        whole,
        findings=(
            Finding("verdict", _VERDICTS[verdict]),
            *notes,
            *(finding for outcome in outcomes for finding in outcome.findings),
            *(Finding("skipped", f"No {' or '.join(titles)}: {why}.") for why, titles in skipped.items()),
        ),
        verdict=verdict,
        markov_p=memory.figure,
        drift_p=halves.figure,
        history_gain=gain.figure,
        clear_gaps=None if gaps.figure is None else int(gaps.figure),
        monte_carlo=gaps.table,
        markov=memory.table,
        history=gain.table,
        drift=halves.table,
        learning_curve=curve.table,
        off_policy=reweighted.table,
    )
