"""Policies, or segments of a log, side by side, with an interval on each difference."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import PurePath
from typing import Any, Literal

import numpy as np
import polars as pl

from rlpe_offline.analysis.hindsight import find_hindsight
from rlpe_offline.analysis.records import Comparison
from rlpe_offline.analysis.subsets import HEADLINE, headline, segments_with_samples, try_solve
from rlpe_offline.analysis.wording import count, named, percent, with_interval
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.findings import Finding, of_kind
from rlpe_offline.model.empirical import Floats
from rlpe_offline.model.result import Evaluation, FittedModel
from rlpe_offline.parsing.numbers import NumberStyle
from rlpe_offline.parsing.times import DATE_ORDERS, order_style
from rlpe_offline.sources.secrets import masked
from rlpe_offline.steps.transitions import MOST_SEGMENTS

MOST_SIDES = MOST_SEGMENTS
_DIFFERENCES = pl.Schema(
    {"name": pl.String, "baseline": pl.String} | dict.fromkeys(("difference", "low", "high"), pl.Float64)
)


def named_policies(policies: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
    """Names the policies, with None for the logged one. One policy alone is compared with that."""
    if not 0 < len(policies) <= MOST_SIDES:
        raise UsageError(f"Compare from 1 to {MOST_SIDES} policies, not {len(policies):,}.")
    if isinstance(policies, Mapping):
        names, policies = list(map(str, policies)), list(policies.values())
    else:
        names = [_name(policy, number) for number, policy in enumerate(policies, 1)]
        short = [PurePath(name).name for name in names]
        names = short if len(set(short)) == len(short) else names
    found = {
        name: None if is_logged(policy) else policy for name, policy in zip(names, policies, strict=True)
    }
    found = {"logged": None} | found if len(names) == 1 else found
    if len(found) < max(len(names), 2):
        raise UsageError("A policy would be compared with itself. Give --policy for each different one.")
    return found


def is_logged(policy: Any) -> bool:
    return policy is None or (isinstance(policy, str) and policy.lower() == "logged")


def _name(policy: Any, number: int) -> str:
    if is_logged(policy):
        return "logged"
    return masked(os.fspath(policy)) if isinstance(policy, str | os.PathLike) else f"policy {number}"


def compare_policies(model: FittedModel, policies: Sequence[Any] | Mapping[str, Any]) -> Comparison:
    """Solves one model under each policy. The first is the baseline."""
    results = {name: model.solve(policy=policy) for name, policy in named_policies(policies).items()}
    sides = [{"name": name, **headline(model.counts, result)} for name, result in results.items()]
    notes = [
        Finding("policy", f"{name!r}: {note}")
        for name, result in results.items()
        for note in result.estimate.policy.notes
    ]
    for name, result in results.items():
        if not result.summary["start_supported"]:
            said = (
                f"The log cannot tell the start value of {name!r}: more likely than not, it comes to "
                f"{result.uncertainty.support.lacking} that the log lacks. The figure is a guess."
            )
            notes.append(Finding("coverage", said))
        elif (lacking := result.summary["unseen_pair_traffic"]) > 0.001:
            said = (
                f"On {percent(lacking)} of its steps {name!r} takes an action that the log lacks there, "
                "which widens its intervals."
            )
            notes.append(Finding("coverage", said))
    return _comparison(next(iter(results.values())), "policies", results, sides, notes)


def compare_segments(result: Evaluation) -> Comparison:
    """Solves each segment on its own. The log was counted with `by`; its largest segment is the baseline."""
    result.model.counts.provenance.require_log("--by")
    segments = segments_with_samples(result.model.counts)
    if (found := len(segments)) < 2:
        raise DataError(
            f"--by gives {count(found, 'segment')}, and from 2 to {MOST_SIDES} can be compared. "
            'Each episode goes by its first row. Name another column, or an expression such as "age >= 65".'
        )
    empty = "(empty)" if "(empty)" not in segments else ""
    results, sides, notes = {}, [], []
    for label, counts in sorted(
        segments.items(), key=lambda item: (-item[1].steps["n"].sum(), item[0] or "")
    ):
        name = label or empty
        part = try_solve(counts, result.options, whole=result)
        sides.append({"name": name, **headline(counts, part)})
        if part:
            results[name] = part
    if unsolved := [side["name"] for side in sides if side["name"] not in results]:
        notes.append(
            Finding(
                "skipped",
                f"There is too little to evaluate in {named(unsolved)}: no step from --start, or from the "
                "states that the policy names.",
            )
        )
    if len(results) < 2:
        raise DataError(f"Fewer than two segments can be compared. {notes[0]}")
    notes += of_kind(result.model.counts.provenance.notes, "segments")
    compared = _comparison(result, "segments", results, sides, notes)
    time_format = result.model.counts.provenance.log_options.get("time_format")
    date_order = time_format if time_format in DATE_ORDERS else None
    return replace(compared, sides=_in_own_order(compared.sides, empty, date_order))


def _in_own_order(sides: pl.DataFrame, empty: str, date_order: str | None) -> pl.DataFrame:
    """Sorts segments that are all numbers or all times, with the empty one last. Others stay as they are."""
    names = sides["name"].set(sides["name"] == empty, None)
    try:
        style = order_style(names.to_frame().lazy(), names, NumberStyle(), date_order, alone=True)
    except DataError:
        return sides
    places = style.read(names, NumberStyle())
    return sides[places.arg_sort(nulls_last=True)] if places.count() == names.count() else sides


def _comparison(
    result: Evaluation,
    compared: Literal["policies", "segments"],
    results: dict[str, Evaluation],
    rows: list[dict[str, Any]],
    notes: list[Finding],
) -> Comparison:
    sides = pl.DataFrame(rows, {"name": pl.String, **HEADLINE}).select(
        "name", "start_value", "low", "high", "episodes", "steps"
    )
    first, *others = results
    policies = results if compared == "policies" else {}
    overrated = {name: said for name, side in policies.items() if (said := find_hindsight(side, repr(name)))}
    clear = _is_clear(list(overrated))
    differences = pl.DataFrame(
        [
            (name, base, *_start_difference(results[name], results[base]))
            for base, name in combinations(results, 2)
        ],
        _DIFFERENCES,
        orient="row",
    ).with_columns(clear=clear)
    states = pl.concat(_state_differences(name, first, results) for name in others).with_columns(clear=clear)
    size = pl.col("difference").abs().cast(pl.Float32)
    states = states.sort("clear", size, descending=True, nulls_last=True, maintain_order=True)
    guessed = {name for name, side in results.items() if side.uncertainty.support.start_unsupported}
    ranked = sides.filter(pl.col("start_value").is_not_nan()).sort(
        pl.col("name").is_in(guessed), -pl.col("start_value"), maintain_order=True
    )
    findings = (
        *overrated.values(),
        *(
            Finding("start_difference", text)
            for text in _describe_starts(differences, ranked, guessed, result)
        ),
        *(Finding("state_differences", text) for text in _describe_states(states, first, result)),
        *notes,
    )
    best = ranked["name"][0] if ranked.height else None
    return Comparison(result, findings, compared, first, best, sides, differences, states, results)


def _is_clear(overrated: list[str]) -> pl.Expr:
    """Whether an interval leaves out 0, other than in favour of a policy that was picked from this log."""
    leads, trails = pl.col("low") > 0, pl.col("high") < 0
    return (leads & ~pl.col("name").is_in(overrated)) | (trails & ~pl.col("baseline").is_in(overrated))


def _start_difference(one: Evaluation, base: Evaluation) -> tuple[float | None, ...]:
    """The start value of `one` less that of `base`, with the ends of its interval."""
    if one.start_value is None or base.start_value is None:
        return None, None, None
    difference = one.start_value - base.start_value
    if not (math.isfinite(difference) and one.estimate.has_intervals and base.estimate.has_intervals):
        return None if math.isnan(difference) else difference, None, None
    below, above = Margins(one, base).at_start()
    return difference, difference - below, difference + above


def _state_differences(name: str, base: str, results: dict[str, Evaluation]) -> pl.DataFrame:
    """Each state's difference in value, for the states from which both sides have a step."""
    one, other = results[name].estimate, results[base].estimate
    values, base_values = results[name].corrected.values, results[base].corrected.values
    unknown = np.full(one.empirical.size, np.nan)
    below, above = (
        Margins(results[name], results[base]).by_state()
        if one.has_intervals and other.has_intervals
        else (unknown, unknown)
    )
    difference = (pl.Series(values) - pl.Series(base_values)).fill_nan(None)
    known = pl.when(pl.lit(difference).is_finite()).then(difference)
    table = pl.DataFrame({"value": values, "baseline_value": base_values, "difference": difference})
    table = table.with_columns(
        low=(known - pl.Series(below)).fill_nan(None), high=(known + pl.Series(above)).fill_nan(None)
    )
    labels = one.empirical.counts.states.select("state", name=pl.lit(name), baseline=pl.lit(base))
    left = (one.empirical.n > 0) & (other.empirical.n > 0) & ~one.empirical.terminal
    return labels.hstack(table.head(-1)).filter(left[:-1])


def _describe_starts(
    differences: pl.DataFrame, ranked: pl.DataFrame, guessed: set[str], result: Evaluation
) -> list[str]:
    """The best side against each of the next few. Those whose value is only `guessed` rank last."""
    if differences["difference"].is_null().all():
        loose = result.start_value is None
        return [
            "The start values cannot be compared. "
            + ("Name a state with --start." if loose else "Pass --gamma or --horizon.")
        ]
    flipped = differences.with_columns(
        name="baseline",
        baseline="name",
        difference=-pl.col("difference"),
        low=-pl.col("high"),
        high=-pl.col("low"),
    )
    leads = (
        pl.concat([differences, flipped])
        .filter(name=ranked["name"][0])
        .drop_nulls("difference")
        .sort("difference", "baseline")
    )
    findings = []
    for row in leads.head(3).iter_rows(named=True):
        pair, lead = (row["name"], row["baseline"]), with_interval(row["difference"], row["low"], row["high"])
        if guessed.intersection(pair) and not row["clear"]:
            findings.append("The log cannot tell {!r} from {!r}.".format(*pair))
        elif row["clear"] is False or row["difference"] == 0:
            findings.append("The log cannot tell {!r} from {!r}: the first leads by {}.".format(*pair, lead))
        else:
            findings.append("{!r} has a higher start value than {!r}, by {}.".format(*pair, lead))
    if differences["clear"].count() > 3:
        findings.append(
            f"{differences['clear'].sum():,} of the {differences.height:,} differences are clear. Between "
            f"equals, about {percent(1 - result.options.confidence)} would be."
        )
    return findings


def _describe_states(states: pl.DataFrame, baseline: str, result: Evaluation) -> list[str]:
    if not (judged := states["clear"].count()):
        return []
    clear = states.filter("clear")
    if clear.is_empty():
        return [f"Against {baseline!r}, no state's value differs clearly."]
    first = result.model.counts.readable_table(clear.head(1))
    state, name, *largest = first.select("state", "name", "difference", "low", "high").row(0)
    return [
        f"Against {baseline!r}, {clear.height:,} of {count(judged, 'state value')} differ clearly; chance "
        f"would give about {percent(1 - result.options.confidence)}. The largest difference is in {state!r}, "
        f"for {name!r}: {with_interval(*largest)}."
    ]


@dataclass(frozen=True)
class Margins:
    """How far below and above its estimate the difference `one` − `base` may lie.

    Results of one model share their errors. Others are independent, as is a value that the log cannot tell.
    """

    one: Evaluation
    base: Evaluation

    def at_start(self) -> tuple[float, float]:
        one, base = self.one.uncertainty, self.base.uncertainty
        if (
            self.one.model is not self.base.model
            or one.support.start_unsupported
            or base.support.start_unsupported
        ):
            below, above = _independent(
                self.one.start_value,
                self.one.corrected.start_interval,
                self.base.start_value,
                self.base.corrected.start_interval,
            )
            return float(below), float(above)
        assert one.estimate.start is not None
        half = (one.influence - base.influence).half_width(self.one.options.confidence)
        half += float(abs(one.estimate.start @ (one.bias - base.bias))) + self._rounding
        return self.one.corrected.start_margins(self.base.corrected, half)

    def by_state(self) -> tuple[Floats, Floats]:
        one, base = self.one.uncertainty, self.base.uncertainty
        mine, theirs = self.one.corrected, self.base.corrected
        apart = one.support.unsupported | base.support.unsupported | (self.one.model is not self.base.model)
        independent = _independent(mine.finite_values, mine.intervals, theirs.finite_values, theirs.intervals)
        if apart.all():
            return independent
        below, above = np.where(
            apart, independent, mine.margins(theirs, one.difference_half_widths(base) + self._rounding)
        )
        return below, above

    @property
    def _rounding(self) -> float:
        return self.one.estimate.chain.error_bound + self.base.estimate.chain.error_bound


def _independent(value: Any, interval: Any, base: Any, base_interval: Any) -> tuple[Any, Any]:
    """The margins of a difference of independent values: below = √(below₁² + above₂²), and the reverse.

    Each side of an interval is added on its own, since a bound may have clipped one.
    """
    (low, high), (base_low, base_high) = interval, base_interval
    return np.hypot(value - low, base_high - base), np.hypot(high - value, base - base_low)
