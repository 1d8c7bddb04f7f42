"""Should the model be believed? Runs every check that the log allows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from rlpe_offline.analysis.check import drift, history, markov, monte_carlo, off_policy
from rlpe_offline.analysis.check.episodes import divide_log
from rlpe_offline.analysis.check.outcome import CannotCheck, CheckOutcome
from rlpe_offline.analysis.hindsight import find_hindsight
from rlpe_offline.analysis.records import Check, Verdict
from rlpe_offline.errors import UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import EmpiricalModel
from rlpe_offline.model.episodes import Returns, StepArrays
from rlpe_offline.model.gaps import Evidence
from rlpe_offline.model.result import Evaluation


def check(result: Evaluation) -> Check:
    """Runs the checks on the log's sample of episodes, and gives their verdict."""
    counts, as_logged, notes = result.model.counts, result.as_logged, []
    counts.provenance.require_log("A check")
    if counts.sample is None:
        raise UsageError(
            "The checks need episodes, and this result was saved without any: pass its files or frames."
        )
    if counts.sampled_share < 1:
        said = (
            f"The checks used a sample of whole episodes, with {counts.sample.steps.height:,} steps "
            f"({counts.sampled_share:.1%} of the log)."
        )
        notes.append(Finding("sample", said))
    empirical = result.model.empirical
    if counts.has_ages:
        empirical = EmpiricalModel(replace(counts, sample=result.model.waiting_successors.empirical.sample))
        said = "For the checks, each episode that still waits was given one of its state's longer waits."
        notes.append(Finding("sample", said))
    sample = StepArrays(as_logged.estimate.empirical.sample or counts.sample, empirical)
    units, returns = divide_log(sample), Returns(sample, as_logged.estimate)
    evidence = Evidence(returns)
    least = monte_carlo.least_that_matters(evidence)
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
        lambda: monte_carlo.monte_carlo_check(evidence, result),
    )
    gain = attempt(
        "trial of --history", history.COLUMNS, lambda: history.history_gain(sample, units, returns, as_logged)
    )
    halves = attempt("drift test", drift.COLUMNS, lambda: drift.drift_test(sample, units, result, least))
    curve = attempt(
        "learning curve", drift.CURVE_COLUMNS, lambda: drift.learning_curve(sample, units, result)
    )
    reweighted = (
        attempt(
            "importance sampling", off_policy.COLUMNS, lambda: off_policy.off_policy_check(sample, result)
        )
        if result is not as_logged
        else CheckOutcome(off_policy.COLUMNS.to_frame())
    )

    outcomes = (_hindsight(result), memory, gaps, gain, halves, curve, reweighted)
    verdict, sentence = _verdict(
        outcomes, result, tested=memory.figure is not None or gaps.figure is not None
    )
    # What the state hides shows as gaps, and the trial of --history knows what helps with that.
    remedies = [outcome.remedy or gain.remedy for outcome in (gaps, halves, reweighted) if outcome.doubt]
    return Check(
        result,
        findings=(
            Finding("verdict", sentence),
            *(Finding("remedy", text) for text in dict.fromkeys(remedies) if text),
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


def _hindsight(result: Evaluation) -> CheckOutcome:
    if said := find_hindsight(result):
        return CheckOutcome(pl.DataFrame(), (said,), doubt="the policy follows this log's luck")
    return CheckOutcome(pl.DataFrame())


def _verdict(outcomes: Sequence[CheckOutcome], result: Evaluation, *, tested: bool) -> tuple[Verdict, str]:
    if doubts := [outcome.doubt for outcome in outcomes if outcome.doubt]:
        return "doubtful", f"Treat the values with caution: {'; '.join(doubts)}."
    if not tested:
        return "unchecked", "This log cannot show whether the model holds."
    corrected = ", which are corrected by what episodes earned" * result.corrected.applied
    return "passed", f"Nothing in the log contradicts the values{corrected}."
