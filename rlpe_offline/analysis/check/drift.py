"""How the answer changes along the log: the drift test between its halves, and the learning curve."""

from __future__ import annotations

import math

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from rlpe_offline.analysis.check.episodes import Units
from rlpe_offline.analysis.check.outcome import (
    DRIFT_LEVEL,
    CannotCheck,
    CheckOutcome,
    permutation_p,
    seeded_rng,
)
from rlpe_offline.analysis.subsets import HEADLINE, headline, try_solve
from rlpe_offline.analysis.wording import number, p_value, percent, with_interval
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import Flags, Floats, totals
from rlpe_offline.model.episodes import FEW_EPISODES, StepArrays
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.result import Evaluation
from rlpe_offline.steps.codes import Codes

COLUMNS = pl.Schema({"half": pl.String(), **HEADLINE})
_BLOCKS = 100
_SHUFFLES = 499
_MOST_ROWS = 3000  # the commonest transitions; the others still count through their rewards and values
_FEWEST_STEPS = 100

CURVE_COLUMNS = pl.Schema({"share": pl.Float64(), **HEADLINE})
_HALVINGS = 5
_FEWEST_UNITS = 10


def drift_test(sample: StepArrays, units: Units, result: Evaluation, least: float) -> CheckOutcome:
    """Tests whether the two halves of the log differ, by permuting blocks. The figure is the p-value.

    The test is on the log as it is. The halves' values are under the policy of `result`, and a
    change in them of up to `least` is no reason for doubt.
    """
    if sample.repeats and not sample.logged.timed:
        raise CannotCheck("rows that stand for several have no order in time. Name a time with --order")
    if len(units) < (FEW_EPISODES if units.are_episodes else _FEWEST_STEPS):
        raise CannotCheck("the log is too short to divide")
    blocks = min(_BLOCKS, len(units) // 2 * 2)
    block = np.arange(len(units)) * blocks // len(units)
    # Whole blocks change sides, so that steps which depend on each other stay together.
    first = np.arange(blocks) < blocks // 2
    sides = np.column_stack([first, seeded_rng().permuted(np.tile(first, (_SHUFFLES, 1)), axis=1).T]).astype(
        float
    )
    of_steps = block[units.of_steps]
    surprises = _surprises(sample, result.as_logged.estimate, of_steps, block[units.of_episodes], blocks)
    statistics = np.stack(
        [_changes_in_frequency(sample, of_steps, sides), np.abs(surprises @ (2 * sides - 1))]
    )
    spread = statistics.std(axis=1, keepdims=True)
    evidence = (statistics - statistics.mean(axis=1, keepdims=True)) / np.where(spread > 1e-6, spread, np.inf)
    p = float(permutation_p(evidence[:, 0].max(), evidence.max(axis=0)).round(9))

    parts = [units.count(sample.empirical.counts, units.copies * half[block]) for half in (first, ~first)]
    halves = [try_solve(counts, result.options) for counts in parts]
    rows = [
        {"half": name, **units.headline(counts, half)}
        for name, counts, half in zip(("first", "second"), parts, halves, strict=True)
    ]
    table = pl.DataFrame(rows, COLUMNS)
    stated = p_value(p, _SHUFFLES)
    if p > DRIFT_LEVEL:
        said = f"The first and second half of the log agree, within chance ({stated})."
        return CheckOutcome(table, (Finding("drift", said),), p)
    said = f"The first and second half of the log differ by more than chance ({stated})"
    change, how = _change_in_values(table, *halves)
    if change <= least:
        said += f". The values change by only {number(change)}, which is too little to matter."
        return CheckOutcome(table, (Finding("drift", said),), p)
    said += f"; the values blend them. {how}"
    remedy = "Keep the recent part of the log with --where, or compare periods with `rlpe compare --by`."
    return CheckOutcome(table, (Finding("drift", said),), p, "they blend periods that differ", remedy)


def _change_in_values(
    table: pl.DataFrame, first: Evaluation | None, second: Evaluation | None
) -> tuple[float, str]:
    """Sizes and describes the change between the halves: at the start or, if more, over the steps."""
    if first is None or second is None:
        return math.inf, "One half gives no values on its own."
    steps = np.minimum(first.model.empirical.weight_sum, second.model.empirical.weight_sum)
    if not steps.any():
        return math.inf, "No state has steps in both."
    before, after = first.corrected.finite_values, second.corrected.finite_values
    parts = steps / steps.sum() * np.abs(after - before)
    apart, most = float(parts.sum()), int(parts.argmax())
    if not table["start_value"].has_nulls():
        old, new = table.select("start_value", "low", "high").rows()
        if (at_start := abs(new[0] - old[0])) >= apart * (1 - 1e-9):
            return at_start, f"The start value goes from {with_interval(*old)} to {with_interval(*new)}."
    state = first.model.counts.in_words(most)
    return apart, (
        f"The states' values change by {number(apart)} on average. The largest part of that is in "
        f"{state!r}, which goes from {number(before[most])} to {number(after[most])}."
    )


def _changes_in_frequency(sample: StepArrays, block: Codes, sides: Floats) -> Floats:
    """The root of a G statistic for which action is taken, whether it stops, and where it leads."""
    empirical, blocks = sample.empirical, len(sides)
    weight = totals(sample.row, sample.weight_sum, len(empirical.pair))
    shown_rows = np.flatnonzero(weight)
    rows = shown_rows[np.argsort(-weight[shown_rows], kind="stable")[:_MOST_ROWS]]
    line = np.full(len(weight), len(rows))
    line[rows] = np.arange(len(rows))
    cells = totals(line[sample.row] * blocks + block, sample.weight_sum, (len(rows) + 1) * blocks)
    cells = cells.reshape(-1, blocks)[:-1] / sample.weight_sum.mean()
    pair, shown = sample.empirical.pair[rows], ~sample.row_hidden[rows]
    course, everything = 2 * pair + sample.row_stops[rows], np.ones(len(rows), bool)

    def entropy(groups: Codes, counted: Flags) -> Floats:
        group = np.unique(groups, return_inverse=True)[1]
        sums = csr_array((counted * 1.0, (group, np.arange(len(group))))) @ cells
        first, whole = sums @ sides, sums.sum(axis=1, keepdims=True)
        return _entropy(first) + _entropy(whole - first) - _entropy(whole)

    gained = entropy(course, everything) - entropy(empirical.pair_state[pair], everything)
    gained += entropy(rows, shown) - entropy(course, shown)
    return np.asarray(np.sqrt(gained.clip(0).round(6)))


def _entropy(counts: Floats) -> Floats:
    return np.asarray((counts * np.log(counts.clip(1e-300))).sum(axis=0))


def _surprises(
    sample: StepArrays, estimate: Estimate, block: Codes, block_of_episodes: Codes, blocks: int
) -> Floats:
    """How much better than the model expects each block turned out, on a scale that has no unit."""
    empirical, values = sample.empirical, estimate.chain.values
    expected = empirical.per_transition(
        empirical.by_state(empirical.frequency * estimate.raw_q)[empirical.pair_state]
    )
    sums = totals(
        block, sample.weight_sum * (sample.reward + (estimate.following - expected)[sample.row]), blocks
    )
    if len(block_of_episodes):
        episodes = sample.logged.episodes
        mass = episodes["weight_sum"].to_numpy() * episodes["state"].is_not_null().to_numpy()
        worth = values[episodes["state"].fill_null(0).to_numpy()]
        sums += totals(block_of_episodes, mass * (worth - mass @ worth / (mass.sum() or 1)), blocks)
    scale = max(np.abs(values).max(), np.abs(sample.reward).max()) * sample.weight_sum.mean()
    return np.asarray(sums / (scale or 1))


def learning_curve(sample: StepArrays, units: Units, result: Evaluation) -> CheckOutcome:
    """Estimates the start value on growing parts of the log.

    Each part is the first half of the next or, where rows stand for several episodes, a random half.
    """
    if not result.estimate.has_start:
        raise CannotCheck(
            "there is no start value. Pass --start"
            if result.start_value is None
            else "the start value is not finite"
        )
    if sample.repeats and not units.are_episodes:
        raise CannotCheck("rows that stand for several steps have no order")
    rng, kept, total = seeded_rng(), units.copies, units.copies.sum()
    sampled = sample.empirical.counts.sampled_share
    rows = [{"share": 1.0, **headline(result.model.counts, result)}]
    for halving in range(1, _HALVINGS + 1):
        if total >> halving < _FEWEST_UNITS:
            break
        kept = rng.binomial(kept, 0.5) if sample.repeats else np.arange(len(units)) < total >> halving
        counts = units.count(sample.empirical.counts, kept)
        part = try_solve(counts, result.options)
        rows.append({"share": sampled * kept.sum() / total, **units.headline(counts, part)})
    if len(rows) == 1:
        raise CannotCheck("the log is too short to divide")
    table = pl.DataFrame(rows[::-1], CURVE_COLUMNS)
    whole, half = ([row[name] for name in ("start_value", "low", "high")] for row in rows[:2])
    share = "half" if sampled == 1 else percent(rows[1]["share"])
    earlier = "" if half[0] is None else f"{with_interval(*half)} on {share} of the log, and "
    said = f"The start value is {earlier}{with_interval(*whole)} on the whole."
    return CheckOutcome(table, (Finding("learning_curve", said),))
