"""Should the model be believed? Runs every check that the log allows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from rlpe_offline.analysis.check import drift, history, markov, monte_carlo, off_policy
from rlpe_offline.analysis.check.episodes import Returns, StepArrays, divide_log
from rlpe_offline.analysis.check.outcome import CannotCheck, CheckOutcome
from rlpe_offline.analysis.records import Check
from rlpe_offline.counting.trajectories import Trajectories
from rlpe_offline.model.result import Evaluation

_VERDICTS = {
    "doubtful": "Treat the values with caution: the log fails at least one check of the model.",
    "passed": "Nothing in the log contradicts the model.",
    "unchecked": "This log cannot show whether the model holds.",
}


def check(trajectories: Trajectories, result: Evaluation) -> Check:
    """`result` must be solved from `trajectories.counts`."""
    other_policy = result.options.policy is not None
    as_logged = replace(result, options=result.options.updated(policy=None)) if other_policy else result
    sample = StepArrays(trajectories, result.model.empirical)
    units, returns = divide_log(sample), Returns(sample, as_logged)
    state = {"state": trajectories.counts.states["state"].dtype}
    checks: dict[str, tuple[str, Mapping[str, Any], Callable[[], CheckOutcome]]] = {
        "markov": ("Markov test", {**state, **markov.COLUMNS}, lambda: markov.markov_test(sample)),
        "monte_carlo": (
            "Monte Carlo averages",
            {**state, **monte_carlo.COLUMNS},
            lambda: monte_carlo.monte_carlo_check(sample, returns, as_logged),
        ),
        "history": (
            "trial of --history",
            history.COLUMNS,
            lambda: history.history_gain(sample, units, returns, as_logged),
        ),
        "drift": (
            "drift test",
            drift.COLUMNS,
            lambda: drift.drift_test(sample, units, as_logged.estimate, result),
        ),
        "learning_curve": (
            "learning curve",
            drift.CURVE_COLUMNS,
            lambda: drift.learning_curve(sample, units, result),
        ),
        "off_policy": (
            "importance sampling",
            off_policy.COLUMNS,
            lambda: (
                off_policy.off_policy_check(sample, result) if other_policy else _nothing(off_policy.COLUMNS)
            ),
        ),
    }
    outcomes: dict[str, CheckOutcome] = {}
    skipped: dict[str, list[str]] = {}
    for name, (title, columns, run) in checks.items():
        try:
            outcomes[name] = run()
        except CannotCheck as reason:
            outcomes[name] = _nothing(columns)
            skipped.setdefault(str(reason), []).append(title)
    return _gathered(result, outcomes, skipped)


def _nothing(columns: Mapping[str, Any]) -> CheckOutcome:
    return CheckOutcome(pl.DataFrame(schema=columns), [])


def _gathered(result: Evaluation, outcomes: dict[str, CheckOutcome], skipped: dict[str, list[str]]) -> Check:
    figures: dict[str, Any] = dict.fromkeys(("markov_p", "drift_p", "history_gain", "clear_gaps"))
    for outcome in outcomes.values():
        figures |= outcome.figures
    tested = figures["markov_p"] is not None or figures["clear_gaps"] is not None
    doubtful = any(outcome.doubtful for outcome in outcomes.values())
    verdict = "doubtful" if doubtful else "passed" if tested else "unchecked"
    findings = (
        _VERDICTS[verdict],
        *(finding for outcome in outcomes.values() for finding in outcome.findings),
        *(f"No {' or '.join(titles)}: {reason}." for reason, titles in skipped.items()),
    )
    tables = {name: outcome.table for name, outcome in outcomes.items()}
    return Check(result, findings, {"verdict": verdict, **figures}, **tables)
