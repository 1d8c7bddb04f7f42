"""Should the model be believed? Runs every check that the log allows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from rlpe_offline.analysis import drift, history, learning, markov, monte_carlo, off_policy
from rlpe_offline.analysis.outcome import CannotCheck, Outcome
from rlpe_offline.analysis.parts import units_of
from rlpe_offline.analysis.records import Check
from rlpe_offline.analysis.returns import Returns
from rlpe_offline.analysis.walks import Walks
from rlpe_offline.counting.trajectories import Trajectories
from rlpe_offline.model import Result

_VERDICTS = {
    "doubtful": "Treat the values with caution: the log fails at least one check of the model.",
    "passed": "Nothing in the log contradicts the model.",
    "unchecked": "This log cannot show whether the model holds.",
}


def check(trajectories: Trajectories, result: Result) -> Check:
    """`result` must be solved from `trajectories.counts`."""
    other_policy = result.options.policy is not None
    as_logged = Result(result.model, result.options.updated(policy=None)) if other_policy else result
    walks = Walks(trajectories, result.model.logged)
    units, returns = units_of(walks), Returns(walks, as_logged)
    state = {"state": trajectories.counts.states["state"].dtype}
    checks: dict[str, tuple[str, Mapping[str, Any], Callable[[], Outcome]]] = {
        "markov": ("Markov test", {**state, **markov.COLUMNS}, lambda: markov.markov_test(walks)),
        "monte_carlo": (
            "Monte Carlo averages",
            {**state, **monte_carlo.COLUMNS},
            lambda: monte_carlo.cross_check(walks, returns, as_logged),
        ),
        "history": (
            "trial of --history",
            history.COLUMNS,
            lambda: history.history_gain(walks, units, returns, as_logged),
        ),
        "drift": (
            "drift test",
            drift.COLUMNS,
            lambda: drift.drift_test(walks, units, as_logged.estimate, result),
        ),
        "learning_curve": (
            "learning curve",
            learning.COLUMNS,
            lambda: learning.learning_curve(walks, units, result),
        ),
        "off_policy": (
            "importance sampling",
            off_policy.COLUMNS,
            lambda: off_policy.off_policy(walks, result) if other_policy else _nothing(off_policy.COLUMNS),
        ),
    }
    outcomes: dict[str, Outcome] = {}
    skipped: dict[str, list[str]] = {}
    for name, (title, columns, run) in checks.items():
        try:
            outcomes[name] = run()
        except CannotCheck as reason:
            outcomes[name] = _nothing(columns)
            skipped.setdefault(str(reason), []).append(title)
    return _gathered(result, outcomes, skipped)


def _nothing(columns: Mapping[str, Any]) -> Outcome:
    return Outcome(pl.DataFrame(schema=columns), [])


def _gathered(result: Result, outcomes: dict[str, Outcome], skipped: dict[str, list[str]]) -> Check:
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
