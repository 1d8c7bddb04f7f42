"""What episodes earned after each state, which needs no Markov property, beside the reported values."""

from __future__ import annotations

import math

import numpy as np
import polars as pl
from scipy.special import stdtrit

from rlpe_offline.analysis.check.episodes import model_errors, need_episodes
from rlpe_offline.analysis.check.outcome import GAP_LEVEL, CannotCheck, CheckOutcome
from rlpe_offline.analysis.wording import count, listed, number, percent
from rlpe_offline.findings import Finding
from rlpe_offline.model.correction import correct, shows_bias
from rlpe_offline.model.empirical import Floats, ratio, too_few, totals
from rlpe_offline.model.gaps import Evidence
from rlpe_offline.model.result import Evaluation

COLUMNS = pl.Schema(
    dict.fromkeys(("value", "value_model", "monte_carlo", "standard_error", "gap"), pl.Float64)
    | {"episodes": pl.Int64, "cut": pl.Int64, "model_share": pl.Float64}
    | dict.fromkeys(("clear", "matters"), pl.Boolean)
)
_MATTERS = 0.05  # of the returns' standard deviation


def least_that_matters(evidence: Evidence) -> float:
    """The smallest error in a value that is a reason for doubt."""
    return _MATTERS * math.sqrt(evidence.mean((evidence.earned - evidence.mean(evidence.earned)) ** 2))


def monte_carlo_check(evidence: Evidence, result: Evaluation) -> CheckOutcome:
    """Compares each state's value with its mean logged return. `evidence` is the logged policy's.

    Under another policy it judges the logged policy's model, since nothing corrects the other one.
    The figure is the number of gaps beyond chance, or None if no state has enough episodes.
    """
    need_episodes(evidence.sample)
    corrected, least = result.corrected, least_that_matters(evidence)
    shift = corrected.applied * corrected.correction.shift + np.zeros(len(evidence.movable))
    table = _with_gaps(_averages(evidence, result.as_logged), shift, least, result.as_logged)
    if table.is_empty():
        raise CannotCheck("no state has a finite value. Pass --gamma or --horizon")
    sentences = _describe(table, least, result)
    if length := evidence.returns.piece_length:
        sentences.append(
            f"With so few episodes, each {length:,} steps count as one in the Monte Carlo averages."
        )
    doubt = remedy = None
    if corrected.applied:
        if (unshown := evidence.mean(evidence.returns.left_to_model(np.abs(shift)))) > least:
            doubt = f"the model is off, and where it completes cut episodes that may cost {number(unshown)}"
            remedy = "Log episodes to their end, or ask about less of the future with --horizon or --gamma."
    # Many thin states may all be off, with no gap that is clear on its own.
    elif shows_bias(evidence) and (mean := _mean_bias(evidence)) > least:
        doubt = f"they miss what episodes earned by {number(mean)} on average"
    if table["matters"].any():
        doubt = f"they are not what episodes earned in {count(int(table['matters'].sum()), 'state')}"
    if doubt and corrected.correction.status == "off" and result.options.policy is None:
        remedy = "Leave out --smoothing: the default corrects the values by what episodes earned."
    figure = int(table["clear"].sum()) if table["judged"].any() else None
    findings = tuple(Finding("monte_carlo", text) for text in sentences)
    return CheckOutcome(table.select("state", *COLUMNS), findings, figure, doubt, remedy)


def _mean_bias(evidence: Evidence) -> float:
    return evidence.mean(np.abs(correct(evidence).shift)[evidence.sample.state])


def _averages(evidence: Evidence, as_logged: Evaluation) -> pl.DataFrame:
    """Each state's mean return over all its visits, with a standard error that is clustered by episode."""
    sample, returns, states = evidence.sample, evidence.returns, evidence.states
    errors, m, first = model_errors(as_logged), states.episodes, sample.first_visits(returns.pieces)
    own_error = np.where(m > 1.5, np.sqrt(states.clustered * ratio(m, m - 1)), np.nan)
    state, n = sample.state[first], sample.n[first]
    means, rounding = evidence.estimate.chain.values + states.gap, 1e-12 * np.abs(evidence.earned).max()
    for figures in (means, own_error):
        figures[np.abs(figures) <= rounding] = 0  # and not 5e-17
    return pl.DataFrame(
        {
            "monte_carlo": means,
            # Skewed returns that happen to be low also vary little, so their own error is not enough.
            "noise": np.hypot(np.fmax(own_error, np.sqrt(states.markov)), errors),
            "freedom": (m - 1).clip(1),
            # Where the model completes the returns, it errs with the same episodes.
            "standard_error": own_error + evidence.state_means(returns.left_to_model(errors)),
            "episodes": totals(state, n, len(m)).astype(np.int64),
            "judged": ~too_few(m, max(as_logged.options.min_count, 2)),
            "cut": totals(state, n * (returns.unshown(first) > 0), len(m)).astype(np.int64),
            "model_share": evidence.state_means(returns.left_to_model(np.ones(len(m)))).clip(0, 1).round(12),
            "shown": states.n > 0,
        },
        nan_to_null=True,
    )


def _with_gaps(averages: pl.DataFrame, shift: Floats, least: float, as_logged: Evaluation) -> pl.DataFrame:
    """Adds the values. A gap is clear if |gap| > t √(the average's error² + the model's error²)."""
    estimate, gap = as_logged.estimate, pl.col("gap").abs()
    table = averages.with_columns(value=estimate.values + shift, value_model=estimate.values).head(-1)
    table = table.with_columns(
        estimate.empirical.counts.states["state"], gap=pl.col("monte_carlo") - pl.col("value")
    ).filter("shown")
    # Every judged state is a chance of a false alarm, so each is held to its share of the level.
    bar = pl.Series(-stdtrit(table["freedom"].to_numpy(), GAP_LEVEL / 2 / max(1, int(table["judged"].sum()))))
    rounding = estimate.chain.error_bound + 1e-9 * np.abs(estimate.chain.values).max()
    table = table.with_columns(clear=pl.col("judged") & (gap > (pl.col("noise") + rounding) * bar))
    table = table.with_columns(matters=pl.col("clear") & (gap > least))
    return table.sort("clear", "judged", gap.cast(pl.Float32), descending=True, maintain_order=True)


def _describe(table: pl.DataFrame, least: float, result: Evaluation) -> list[str]:
    judged, clear = table.filter("judged"), table.filter("clear")
    if judged.is_empty():
        fewest = max(result.options.min_count, 2)
        return [f"No state is in {fewest:,} episodes, so the Monte Carlo averages prove little."]

    def told(rows: pl.DataFrame, value: str, word: str) -> str:
        named = result.model.counts.readable_table(rows).select("state", value, "monte_carlo").rows()
        return listed([f"{state!r} ({word} {number(ours)}, log {number(log)})" for state, ours, log in named])

    findings, among = [], f"{count(judged.height, 'state')} with enough episodes"
    subject, word = "The model's values", "model"
    if result.corrected.applied:
        worst = judged.top_k(1, by=(pl.col("value") - pl.col("value_model")).abs())
        findings.append(f"The model alone is off, most of all in {told(worst, 'value_model', word)}.")
        subject, word = "The corrected values", "value"
    if clear.is_empty():
        findings.append(
            f"{subject} agree with the logged returns, within chance, in the {among}. "
            f"The largest gap: {told(judged.head(1), 'value', word)}."
        )
    else:
        slight = "" if clear["matters"].any() else f", but by less than {number(least)}, too little to matter"
        findings.append(
            f"{subject} miss the logged returns by more than chance in {clear.height:,} of the {among}"
            f"{slight}. The largest gaps: {told(clear.head(3), 'value', word)}."
        )
    share = float((judged["model_share"] * judged["episodes"]).sum()) / float(judged["episodes"].sum())
    if share > 0.05:
        findings.append(
            f"Episodes are cut, and {percent(share)} of each return lies beyond what they show. "
            "That part comes from the model, so it is not checked."
        )
    return findings
