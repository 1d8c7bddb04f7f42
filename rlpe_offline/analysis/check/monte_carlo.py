"""First-visit Monte Carlo averages, which need no Markov property, beside the model's values."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from rlpe_offline.analysis.check.episodes import model_errors, need_episodes
from rlpe_offline.analysis.check.outcome import LEVEL, CannotCheck, CheckOutcome
from rlpe_offline.analysis.wording import count, listed, number, percent
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import Flags, Floats, ratio, too_few, totals
from rlpe_offline.model.episodes import Returns, StepArrays
from rlpe_offline.model.intervals import critical_value
from rlpe_offline.model.result import Evaluation
from rlpe_offline.steps.codes import Codes

COLUMNS = pl.Schema(
    dict.fromkeys(("value", "monte_carlo", "standard_error", "gap"), pl.Float64)
    | {"episodes": pl.Int64, "cut": pl.Int64, "model_share": pl.Float64, "clear": pl.Boolean}
)
_NEGLIGIBLE = 0.002  # a share of cut episodes that the model may as well complete
_HEAVIEST = 10  # the most episodes that one may stand for
_FEWEST_STANDING_IN = 5


def monte_carlo_check(sample: StepArrays, returns: Returns, result: Evaluation) -> CheckOutcome:
    """Compares each state's value with its mean logged return. `result` is the logged policy's.

    The figure is the number of gaps beyond chance, or None if no state has enough episodes.
    """
    need_episodes(sample)
    piece, piece_length = returns.pieces()
    errors = model_errors(result)
    table = _with_gaps(_averages(sample, returns, sample.first_visits(piece), errors), errors, result)
    if table.is_empty():
        raise CannotCheck("no state has a finite value. Pass --gamma or --horizon")
    sentences = _describe(table, result.options.min_count)
    if piece_length:
        sentences.append(
            f"With so few episodes, each {piece_length:,} steps count as one in the Monte Carlo averages."
        )
    clear, judged = int(table["clear"].sum()), table["judged"].any()
    findings = tuple(Finding("monte_carlo", text) for text in sentences)
    return CheckOutcome(table.select("state", *COLUMNS), findings, clear if judged else None, clear > 0)


def _averages(sample: StepArrays, returns: Returns, at: Codes, errors: Floats) -> pl.DataFrame:
    """Each state's weighted mean return over the first visits `at`, with its standard error."""
    size, state, mass, n = sample.empirical.size, sample.state[at], sample.weight_sum[at], sample.n[at]
    found, unshown = returns.following(at), returns.unshown(at)
    cut = totals(state, n * (unshown > 0), size)
    beyond = mass * unshown
    doubt = ratio(totals(state, beyond * errors[returns.cut_states(at)], size), totals(state, beyond, size))
    own, own_unshown, episodes = found.copy(), unshown.copy(), totals(state, n, size)
    for lag, visits, extra in _censoring_weights(sample, returns, at, cut > _NEGLIGIBLE * episodes):
        found[visits] += extra * (own[visits] - returns.up_to(at[visits], lag))
        unshown[visits] += extra * (own_unshown[visits] - returns.discount(at[visits], at[visits] + lag))
    weight, squares = totals(state, mass, size), sample.weight_sq_sum[at]
    mean, effective = (
        ratio(totals(state, mass * found, size), weight),
        ratio(weight**2, totals(state, squares, size)),
    )
    variance = ratio(totals(state, squares * (found - mean[state]) ** 2, size), weight**2)
    borrowed = ratio(totals(state, mass * unshown, size), weight).clip(0, 1).round(12)
    error = np.where(effective > 1.5, np.sqrt(variance * ratio(effective, effective - 1)), np.nan)
    return pl.DataFrame(
        {
            "monte_carlo": mean,
            "own_error": error,
            "standard_error": error + borrowed * doubt,  # the model errs with the same episodes
            "episodes": episodes.astype(np.int64),
            "effective": effective,
            "cut": cut.astype(np.int64),
            "model_share": borrowed,
        },
        nan_to_null=True,
    )


def _censoring_weights(
    sample: StepArrays, returns: Returns, at: Codes, has_cuts: Flags
) -> Iterator[tuple[int, Codes, Floats]]:
    """Kaplan and Meier's rule: the episodes that are still shown take on the weight of those that were cut.

    Gives lags, which of the visits `at` are shown beyond each, and the weight that those gain there.
    Long lags are taken in bands, within which endings and cuts count as evenly spread.
    """
    size = sample.empirical.size
    visits = np.flatnonzero(has_cuts[sample.state[at]])
    shown = at[visits]
    state, mass, n, length = (
        sample.state[shown],
        sample.weight_sum[shown],
        sample.n[shown],
        returns.lengths(shown),
    )
    was_cut = returns.was_cut[sample.stretch[shown]]
    weight, lag, width = np.ones(size), 1, 1
    while len(visits) and lag < returns.horizon and returns.usual_factor**lag > 1e-6:
        over = np.flatnonzero(length <= lag)
        cut = totals(state[over], mass[over] * was_cut[over], size)
        ended = totals(state[over], mass[over], size) - cut
        on = length > lag
        visits, state, length = visits[on], state[on], length[on]
        mass, n, was_cut = mass[on], n[on], was_cut[on]
        if cut.any():
            exposed = totals(state, mass, size) + ended * (width - 1) / (2 * width)
            extra = np.minimum(weight * ratio(cut, exposed), _HEAVIEST - weight)
            extra[totals(state, n, size) < _FEWEST_STANDING_IN] = 0
            weight += extra
            gaining = np.flatnonzero(extra[state])
            yield lag, visits[gaining], extra[state[gaining]]
        width = max(1, lag // 4)
        lag += width


def _with_gaps(averages: pl.DataFrame, errors: Floats, result: Evaluation) -> pl.DataFrame:
    """Adds the model's values. A gap is clear if |gap| > z √(own_error² + the model's error²)."""
    estimate, options = result.estimate, result.options
    table = averages.with_columns(
        value=estimate.values,
        deviation=errors + estimate.chain.error_bound + 1e-9 * np.abs(estimate.chain.values).max(),
        judged=~too_few(averages["effective"].to_numpy(), max(options.min_count, 2)),
        terminal=estimate.empirical.terminal,
    )
    table = (
        table.head(-1)
        .with_columns(estimate.empirical.counts.states["state"], gap=pl.col("monte_carlo") - pl.col("value"))
        .filter(pl.col("episodes") > 0, pl.col("value").is_finite(), ~pl.col("terminal"))
    )
    # Every judged state is a chance of a false alarm, so each is held to its share of the level.
    bar = critical_value(1 - LEVEL / max(1, int(table["judged"].sum())))
    noise = (pl.col("own_error") ** 2 + pl.col("deviation") ** 2).sqrt()
    table = table.with_columns(clear=pl.col("judged") & (pl.col("gap").abs() > bar * noise))
    return table.sort("judged", pl.col("gap").abs().cast(pl.Float32), descending=True, maintain_order=True)


def _describe(table: pl.DataFrame, min_count: int) -> list[str]:
    judged, clear = table.filter("judged"), table.filter("clear")
    if judged.is_empty():
        return [f"No state is in {max(min_count, 2):,} episodes, so the Monte Carlo averages prove little."]
    among = f"{count(judged.height, 'state')} with enough episodes"
    gaps = [
        f"{row['state']!r} (model {number(row['value'])}, log {number(row['monte_carlo'])})"
        for row in (clear if clear.height else judged).head(3).iter_rows(named=True)
    ]
    findings = [
        f"The model misses the logged returns by more than chance in {clear.height:,} of the {among}. "
        f"The largest gaps: {listed(gaps)}."
        if clear.height
        else f"The model agrees with the logged returns, within chance, in the {among}. "
        f"The largest gap: {gaps[0]}."
    ]
    share = float((judged["model_share"] * judged["episodes"]).sum()) / float(judged["episodes"].sum())
    if share > 0.05:
        findings.append(
            f"Episodes are cut, and {percent(share)} of each return lies beyond what they show. "
            "That part comes from the model, so it is not checked."
        )
    return findings
