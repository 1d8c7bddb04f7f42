"""How far to trust the values, how they differ, and where they come from."""

from collections.abc import Mapping
from typing import Any

from rlpe_offline.analysis import compare as comparing
from rlpe_offline.analysis import explain as explaining
from rlpe_offline.analysis.check import verdict
from rlpe_offline.analysis.records import Check, Comparison, Explanation
from rlpe_offline.api.logs import log_and_model_options
from rlpe_offline.api.results import Model, Result, fit_counts
from rlpe_offline.api.values import evaluate, fit
from rlpe_offline.errors import UsageError
from rlpe_offline.options.config import with_config
from rlpe_offline.options.groups import Column


def check(log: Any = None, **options: Any) -> Check:
    """Whether the model should be believed. It takes the keywords of `evaluate`."""
    loaded, model_options = log_and_model_options(log, options)
    trajectories = loaded.trajectories()
    return verdict.check(trajectories, fit_counts(trajectories.counts, model_options).solve())


def compare(
    log: Any = None,
    *,
    policy: Any = None,
    by: Column | None = None,
    names: list[str] | None = None,
    **options: Any,
) -> Comparison:
    """Policies side by side, or the segments that the column `by` divides the episodes into.

    `policy` is a list, in which "logged" is the logged policy; one alone is compared with that. `names`
    has a name for each. With `by`, one policy may be given, and is evaluated in every segment.
    """
    options = with_config(
        {**options, "policy": policy or None if isinstance(policy, list | tuple) else policy}
    )
    given = options.pop("policy", [])
    policies = list(given) if isinstance(given, list | tuple) else [given]
    if by is None:
        if not policies:
            raise UsageError("Say what to compare: --policy for each policy, or --by COLUMN for segments.")
        sides = comparing.named_policies(_with_names(policies, names))
        fitted = (
            Model(log.counts, log.options.updated(**options))
            if isinstance(log, Model)
            else fit(log, **options)
        )
        return comparing.compare_policies(fitted, sides)
    if len(policies) > 1 or names:
        raise UsageError("Compare policies or segments, not both: with --by, give at most one --policy.")
    only = None if not policies or comparing.is_logged(policies[0]) else policies[0]
    loaded, model_options = log_and_model_options(log, {**options, "policy": only})
    trajectories = loaded.trajectories(by)
    return comparing.compare_segments(trajectories, fit_counts(trajectories.counts, model_options).solve())


def _with_names(policies: list[Any], names: list[str] | None) -> list[Any] | Mapping[str, Any]:
    if names is None:
        return policies
    if not len(policies) == len(names) == len(set(names)):
        raise UsageError(f"`names` needs a different name for each of the {len(policies)} policies.")
    return dict(zip(names, policies, strict=True))


def explain(log: Any = None, of: Any = None, **options: Any) -> Explanation:
    """Where the value of the state `of` comes from, or else the start value. `log` may be a `Result`."""
    if isinstance(log, Result):
        return explaining.explain(Result(log.model, log.options.updated(**options)) if options else log, of)
    return explaining.explain(evaluate(log, **options), of)
