"""How far to trust the values, how they differ, and where they come from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from rlpe_offline.analysis import compare as comparing
from rlpe_offline.analysis import credit as crediting
from rlpe_offline.analysis import explain as explaining
from rlpe_offline.analysis.check import verdict
from rlpe_offline.analysis.records import Check, Comparison, Credit, Explanation
from rlpe_offline.analysis.row_file import RowFile
from rlpe_offline.analysis.what_if import WhatIf, compare_what_if, parse_changes
from rlpe_offline.api.logs import Stage, log_and_model_options, model_of
from rlpe_offline.api.results import fit_counts, open_if_saved
from rlpe_offline.api.values import evaluate, fit
from rlpe_offline.errors import UsageError
from rlpe_offline.options.config import with_config
from rlpe_offline.options.groups import TARGET_POLICY, Column
from rlpe_offline.options.keywords import File, Keywords, KeywordsButPolicy, Label, Policy, takes


@takes(Keywords)
def check(log: Stage | None = None, **options: Unpack[Keywords]) -> Check:
    """Test whether the model should be believed, against the log's own episodes.

    `log` is whatever `evaluate` takes, or the folder of a saved result. A long log is checked on a sample of
    its episodes.
    """
    return verdict.check(evaluate(open_if_saved(log), **options))


@takes(KeywordsButPolicy)
def compare(
    log: Stage | None = None,
    *,
    policy: Policy | Sequence[Policy | None] | None = None,
    by: Column | None = None,
    names: Sequence[str] | None = None,
    what_if: WhatIf | None = None,
    **options: Unpack[KeywordsButPolicy],
) -> Comparison:
    """Set policies, segments or a what-if side by side, with intervals on their differences.

    log: Whatever `check` takes. Segments need the log itself.
    policy: The policies, of which "logged" is the logged one. One alone is compared with that. With `by`,
        one policy may be given, and is evaluated in every segment.
    by: The column or expression that gives each episode's segment.
    names: A name for each policy.
    what_if: Other chances for some moves, all at once: {("cart", "checkout"): "+10%"} scales one, and a
        number sets it. The state's other outcomes share the rest in proportion. All else stays as logged.
    """
    log = open_if_saved(log)
    policies, given = split_policies(log, policy, by, options)
    if what_if:
        if by is not None or names or len(policies) > 1:
            raise UsageError("--what-if changes one model, so it takes no --by, and at most one --policy.")
        changes = parse_changes(what_if)
        return compare_what_if(evaluate(log, policy=next(iter(policies), None), **given), changes)
    if by is None:
        if not policies:
            raise UsageError(
                "Say what to compare: --policy for each policy, --by for segments, or --what-if."
            )
        sides = comparing.named_policies(_with_names(policies, names))
        return comparing.compare_policies(fit(log, **given), sides)
    if names:
        raise UsageError("`names` names policies, so it does not go with --by.")
    loaded, model_options = log_and_model_options(log, given | {"policy": next(iter(policies), None)})
    return comparing.compare_segments(fit_counts(loaded.count(by), model_options).solve())


def split_policies(
    log: Any, policy: Any, by: Column | None, options: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Part the policies from the other options. They are the call's, else its config's, else the stage's."""
    given = with_config({**options, "policy": policy or None if isinstance(policy, list | tuple) else policy})
    fitted = model_of(log)
    by_column = TARGET_POLICY if given.get("target_probability") is not None else None
    named = given.pop("policy", fitted.options.policy if fitted else by_column)
    policies = list(named) if isinstance(named, list | tuple) else [] if named is None else [named]
    if len(policies) > 1 and by is not None:
        raise UsageError("Compare policies or segments, not both: with --by, give at most one --policy.")
    return policies, given


def _with_names(policies: list[Any], names: Sequence[str] | None) -> list[Any] | Mapping[str, Any]:
    if names is None:
        return policies
    if not len(policies) == len(names) == len(set(names)):
        raise UsageError(f"`names` needs a different name for each of the {len(policies)} policies.")
    return dict(zip(names, policies, strict=True))


@takes(Keywords)
def explain(log: Stage | None = None, of: Label = None, **options: Unpack[Keywords]) -> Explanation:
    """Trace where a value comes from.

    log: Whatever `check` takes.
    of: The state to explain. Without it, the start value is explained.
    """
    return explaining.explain(evaluate(open_if_saved(log), **options), of)


@takes(Keywords)
def credit(
    log: Stage | None = None,
    *,
    by: Column | None = None,
    rows: File | None = None,
    **options: Unpack[Keywords],
) -> Credit:
    """Say who or what added the value.

    log: Whatever `check` takes. `by` and `rows` need the log itself.
    by: The column or expression that gives each row's group, such as its player. Each group gets the sum of
        r + γV(s') − V(s) over its own rows. Without `by` and `rows`, the states share the credit by their
        removal effects.
    rows: A new .csv or .parquet file for the log's rows, each with its value, next_value and added.
    """
    log = open_if_saved(log)
    if by is None and rows is None:
        return crediting.credit_states(evaluate(log, **options))
    by = pl.lit("all rows") if by is None else by
    loaded, model_options = log_and_model_options(log, options)
    file = None if rows is None else RowFile(Path(rows).expanduser(), loaded.tables)
    loaded.counts.provenance.require_log("Credit for rows")
    return crediting.credit_groups(fit_counts(loaded.counts, model_options).solve(), loaded, by, file)
