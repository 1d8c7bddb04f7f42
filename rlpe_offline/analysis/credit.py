"""Who or what added the value: groups of rows by their steps, or states by their removal effects."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import coo_array

from rlpe_offline.analysis.added import StepValuer, why_no_added
from rlpe_offline.analysis.records import Credit
from rlpe_offline.analysis.removal import Losses, all_losses
from rlpe_offline.analysis.row_file import RowFile
from rlpe_offline.analysis.wording import count, listed, number, percent, with_interval
from rlpe_offline.counting.log import Log
from rlpe_offline.counting.second_pass import read_steps, with_final_codes
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import Floats, totals
from rlpe_offline.model.intervals import critical_value
from rlpe_offline.model.result import Evaluation
from rlpe_offline.options.groups import Column
from rlpe_offline.parsing.labels import cleaned
from rlpe_offline.steps.codes import encode_labels
from rlpe_offline.steps.transitions import Steps

_FEWEST_DRAWS, _MOST_DRAWS = 8, 32  # of the values' errors
_DRAWN_NUMBERS = 4_000_000  # draws × steps
_PENDING_GROUPS = 200_000
_MOST_ERROR = 0.02  # of all the shares together


def credit_states(result: Evaluation) -> Credit:
    """Shares out the start value among the states, in proportion to their removal effects."""
    estimate, value = result.estimate, result.start_value
    if value is None:
        raise DataError(
            "The rows are loose steps, so there is no start value to share. Pass --start or --by."
        )
    if not math.isfinite(value):
        raise DataError("The start leads into a loop that pays for ever. Pass --gamma or --horizon.")
    if result.options.has_time_horizon:
        raise UsageError("Removal effects are not worked out under a --horizon in time. Use --discount.")
    losses, model_value = all_losses(estimate), estimate.start_value or 0.0
    loss = losses.loss
    if abs(loss.sum()) <= 1e-9 * np.abs(loss).sum() + 2 * len(loss) * estimate.chain.error_bound:
        raise DataError("The removal effects sum to 0, so they give no shares. `rlpe explain` lists them.")
    episodes = float(estimate.empirical.starts.sum()) if result.options.start is None else 1.0
    share, (errors, whole_error) = pl.lit(pl.Series(loss / loss.sum())), _share_errors(losses)
    credits = pl.select(
        state=estimate.empirical.counts.states["state"].gather(losses.states),
        share=share,
        earned=share * value * episodes,
        removal_effect=pl.Series(loss) / model_value if model_value else pl.lit(None, pl.Float64),
        error=pl.Series(errors),
    ).sort(pl.col("share").cast(pl.Float32), descending=True, maintain_order=True)
    most = result.model.counts.readable_table(credits.head(3))
    leaders = [f"{percent(own)} to {state!r}" for state, own in most.select("state", "share").rows()]
    whole = "in all" if result.options.start is None else "from that start"
    sentences = [
        f"Of the {number(value * episodes)} earned {whole}, the credit goes {listed(leaders)}.",
        "A share is what would be lost if episodes stopped at the state, scaled so that all sum to 100%. It "
        "assumes that nobody would find another way.",
    ]
    if errors.any():
        sentences.append(
            "Among so many states, the long ways back to each were counted by walks. The errors of all the "
            f"shares add up to about {max(0.01, 100 * whole_error):.1g}% or less. `error` has each one's own."
        )
    if loss.min() < 0 < loss.max():
        sentences.append("Stopping at some states would gain, and at others lose, so shares have both signs.")
    if result.corrected.applied:
        sentences.append("The shares are the model's, before the correction.")
    findings = tuple(Finding("credit", text) for text in sentences)
    return Credit(result, findings, "states", value * episodes, credits)


def _share_errors(losses: Losses) -> tuple[Floats, float]:
    """How far each share may be off, and all together: by as much as the two halves of the walks differ."""
    first, second = losses.halves / losses.halves.sum(axis=1, keepdims=True)
    whole = float(np.abs(first - second).sum())
    if not whole <= _MOST_ERROR:
        raise DataError(
            f"Episodes come back to these {len(first):,} states by so many ways that the shares of the "
            f"credit could be {percent(whole)} off. Use coarser states, or --by. `rlpe explain` gives the "
            "main effects exactly."
        )
    return (losses.margin + whole * np.abs(losses.loss)) / abs(losses.loss.sum()), whole


@dataclass(frozen=True, eq=False)
class _Sums:
    """What some batches add up to. With x the value added by a step of weight w, each group has:

    n, weight = Σ w, weight_sq = Σ w², added = Σ w x, cross = Σ w² x, square = Σ w² x²

    and for each draw of the values' errors, `error 0` …: how far that would move `added`.
    """

    groups: pl.DataFrame
    moments: Floats  # Σ w x² and Σ w x⁴ over all groups
    steps: int
    cut: int
    rows: pl.DataFrame | None = None  # for the file


def credit_groups(result: Evaluation, log: Log, by: Column, file: RowFile | None) -> Credit:
    """Sums the value added over each group's own rows, in a second pass over the log."""
    sums = _sum_added(result, log, by, file)
    credits = _with_intervals(sums, result)
    findings = [Finding("credit", text) for text in _describe_groups(credits, result)]
    if sums.cut:
        said = f"Left out: {count(sums.cut, 'cut step')}, of which the log does not show the outcome."
        findings.append(Finding("skipped", said))
    return Credit(result, tuple(findings), "groups", float(credits["added"].sum()), credits)


def _sum_added(result: Evaluation, log: Log, by: Column, file: RowFile | None) -> _Sums:
    """Reads the log again, sums by group, and writes its rows if there is a file for them."""
    if obstacle := why_no_added(result):
        raise UsageError(obstacle)
    counts, valuer = result.model.counts, StepValuer(result)
    counted = int(counts.steps["n"].sum())
    errors = _draw_value_errors(result, counted if result.estimate.has_intervals else None)

    def use(steps: Steps) -> _Sums:
        steps = with_final_codes(steps, counts)
        figures = valuer.figures(steps.rows)
        return _sum_batch(steps.rows, figures, errors, file.table(steps, figures) if file else None)

    def add_up(batches: Iterable[_Sums]) -> _Sums:
        pending: list[pl.DataFrame] = []
        moments, steps, cut = np.zeros(2), 0, 0
        with file.writing() if file else nullcontext() as append:
            for batch in batches:
                if append and batch.rows is not None:
                    append(batch.rows)
                moments, steps, cut = moments + batch.moments, steps + batch.steps, cut + batch.cut
                pending.append(batch.groups)
                if sum(map(len, pending)) > _PENDING_GROUPS + 2 * len(pending[0]):
                    pending = [_pool(pending)]
            if steps != counted:
                raise DataError(
                    f"{log.tables[0].name}: The log had {counted:,} steps, and {steps:,} when it was read "
                    "again. Run this on a copy that does not change."
                )
        groups = _pool(pending)
        return _Sums(_pool([groups.with_columns(cleaned(groups["group"]))]), moments, steps, cut)

    carried = {"group": (by,), **(file.carried if file else {})}
    return read_steps(log, counts, carried, use, add_up)


def _pool(groups: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(groups, how="vertical_relaxed").group_by("group").sum()


def _draw_value_errors(result: Evaluation, steps: int | None) -> Floats:
    """Draws errors that the values might have, as columns: (I − T)⁻¹ ε, and that of the correction."""
    empirical = result.estimate.empirical
    if steps is None:
        return np.zeros((empirical.size, 0))
    draws = int(np.clip(_DRAWN_NUMBERS // steps, _FEWEST_DRAWS, _MOST_DRAWS))
    signs = 2 * np.random.default_rng(0).integers(0, 2, (2, empirical.size, draws), dtype=np.int8) - 1
    own = result.uncertainty.errors.own
    errors = result.uncertainty.propagate(signs[0] * np.sqrt(own.covariance(own, empirical))[:, None])
    errors += signs[1] * np.sqrt(result.corrected.correction.variance * np.ones(empirical.size))[:, None]
    return errors


def _sum_batch(
    rows: pl.DataFrame, figures: pl.DataFrame, errors: Floats, written: pl.DataFrame | None
) -> _Sums:
    about = pl.selectors.by_name("group", "n", "weight_sum", "weight_sq_sum", require_all=False)
    table = rows.select(about, "state", "next_state").hstack(figures.select("added", "discount"))
    steps = int((rows["n"].filter(rows["is_step"]) if "n" in rows.columns else rows["is_step"]).sum())
    known = table.filter(figures["added"].is_not_null()) if figures["added"].has_nulls() else table
    codes, labels = encode_labels(known.select("group"))
    group, x = codes.to_numpy().astype(np.intp), known["added"].to_numpy()
    n = known["n"].to_numpy() if "n" in known.columns else np.ones(len(x))
    w, w2 = (known[name].to_numpy() if name in known else n for name in ("weight_sum", "weight_sq_sum"))
    terms = {"n": n, "weight": w, "weight_sq": w2, "added": w * x, "cross": w2 * x, "square": w2 * x * x}
    sums = {name: totals(group, term, labels.height) for name, term in terms.items()}
    if errors.shape[1]:
        shape = labels.height, len(errors)
        left, entered = (known[name].fill_null(0).to_numpy() for name in ("state", "next_state"))
        moved = coo_array((w * known["discount"].to_numpy(), (group, entered)), shape=shape) @ errors
        moved -= coo_array((w, (group, left)), shape=shape) @ errors
        sums |= {f"error {at}": own for at, own in enumerate(moved.reshape(labels.height, errors.shape[1]).T)}
    squares = terms["added"] * x
    moments = np.array([squares.sum(), (squares * x * x).sum()])
    groups = labels.with_columns(**sums).filter(pl.col("n") > 0)
    return _Sums(groups, moments, steps, steps - round(sums["n"].sum()), written)


def _with_intervals(sums: _Sums, result: Evaluation) -> pl.DataFrame:
    """The variance of a group's sum comes from its steps, from one imagined step, and from the values:

    Σ w² (x − x̄)²  +  w̄² Σ x⁴ / Σ x²  +  the mean square of its drawn errors
    """
    added, weight, weight_sq = pl.col("added"), pl.col("weight"), pl.col("weight_sq")
    mean, half = added / weight, pl.lit(None, pl.Float64)
    if drawn := [name for name in sums.groups.columns if name.startswith("error ")]:
        jump, confidence = sums.moments[1] / (sums.moments[0] or 1), result.options.confidence
        of_steps = (pl.col("square") - 2 * mean * pl.col("cross") + mean**2 * weight_sq).clip(0)
        of_steps += (weight_sq / weight) ** 2 * jump
        of_values = pl.mean_horizontal(pl.col(drawn) ** 2) * critical_value(confidence, len(drawn)) ** 2
        half = (critical_value(confidence) ** 2 * of_steps + of_values).sqrt()
    credits = sums.groups.select(
        "group", "added", low=added - half, high=added + half, n=pl.col("n").round().cast(pl.Int64)
    )
    return credits.sort(added.cast(pl.Float32), "group", descending=[True, False], nulls_last=True)


def _describe_groups(credits: pl.DataFrame, result: Evaluation) -> list[str]:
    named = credits.drop_nulls("group")
    if named.is_empty():
        return ["No step has a group: the column of --by is empty on all of them."]
    best, worst = (
        f"{with_interval(added, low, high)} in {count(n, 'step')}"
        for _, added, low, high, n in (named.row(0), named.row(-1))
    )
    sentences = [f"{named['group'][0]!r} added the most: {best}."]
    if named.height > 1:
        sentences[0] += f" {named['group'][-1]!r} added the least: {worst}."
    if result.estimate.has_intervals:
        clear = named.filter((pl.col("low") > 0) | (pl.col("high") < 0)).height
        sentences.append(
            f"Of {count(named.height, 'group')}, {clear:,} did clearly better or worse than is usual from "
            f"the same states. Chance would give up to {percent(1 - result.options.confidence)} of them."
        )
    return sentences
