"""Does the previous state tell more about what follows than the state and action do? A permutation test."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl

from rlpe_offline.analysis.check.episodes import need_episodes
from rlpe_offline.analysis.check.outcome import (
    MARKOV_LEVEL,
    CannotCheck,
    CheckOutcome,
    permutation_p,
    seeded_rng,
)
from rlpe_offline.analysis.wording import count, named, p_value
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import Floats, ratio, totals
from rlpe_offline.model.episodes import StepArrays
from rlpe_offline.steps.codes import Codes, changes

COLUMNS = pl.Schema({"steps": pl.Int64, "information": pl.Float64, "p": pl.Float64, "fails": pl.Boolean})
MOST_STEPS = 150_000
_FEWEST_A_PAIR = 1000  # that thinning leaves
_FEWEST_STEPS = 20
_FIRST_LOOK, _NO_SIGN = 100, 0.2  # after so many shuffles, so large a p needs no more
_SHUFFLED_AT_ONCE = 15_000
_BITS = 20  # hold any code of the sampled steps


@dataclass(frozen=True, eq=False)
class _Questions:
    """Steps in strata, sorted, within which the previous state should say nothing about the answer."""

    step: Codes
    state: Codes
    stratum: Codes
    answer: Codes  # no two strata share one
    past: Codes


def markov_test(sample: StepArrays) -> CheckOutcome:
    """Tests each state, and all together. The figure is the smallest p, allowing for their number."""
    need_episodes(sample)
    at, thinned = _choose_steps(sample)
    questions = _questions(sample, at)
    if len(questions.step) < _FEWEST_STEPS:
        raise CannotCheck("hardly any state is both entered in several ways and left in several ways")
    codes, state = np.unique(questions.state, return_inverse=True)
    draws = _g_statistics(questions, state)
    statistics = np.stack(list(islice(draws, _FIRST_LOOK)))
    if _evidence(statistics)[1].min() < _NO_SIGN:
        more = int(np.clip(10_000_000 // len(state), 200, 1000)) - _FIRST_LOOK
        statistics = np.stack([*statistics, *islice(draws, more)])
    evidence, p = _evidence(statistics)
    steps = np.bincount(state[np.unique(questions.step, return_index=True)[1]])
    table = pl.DataFrame(
        {
            "state": sample.empirical.counts.states["state"].gather(codes),
            "steps": steps,
            "information": (statistics[0] - statistics[1:].mean(axis=0)).clip(0) / (2 * math.log(2) * steps),
            "p": p[:-1],
            "fails": p[:-1] <= MARKOV_LEVEL,
        }
    )[np.argsort(-evidence[:-1], kind="stable")]
    overall = float(p.min())
    readable = sample.empirical.counts.readable_table(table)
    findings = [Finding("markov", _describe(readable, overall, len(statistics) - 1))]
    if thinned:
        findings.append(
            Finding("sample", f"The Markov test took a sample of {len(at):,} steps, from the busiest states.")
        )
    return CheckOutcome(table, tuple(findings), overall)


def _evidence(statistics: Floats) -> tuple[Floats, Floats]:
    """How far each state, and last their sum, stands out; and how often a shuffle has one that does so."""
    # The root of a G statistic has about the same spread whatever its degrees of freedom.
    roots = np.sqrt(np.column_stack([statistics, statistics.sum(axis=1)]))
    evidence = roots - roots.mean(axis=0)
    return evidence[0], permutation_p(evidence[0], evidence.max(axis=1)).round(9)


def _choose_steps(sample: StepArrays) -> tuple[Codes, bool]:
    """The steps to test, each as often as it happened. Busy pairs are thinned, then rare ones dropped."""
    empirical = sample.empirical
    varied = (np.diff(empirical.offsets) > 1) | (empirical.by_pair(empirical.transitions.reward_m2) > 0)
    sizes = totals(sample.pair, sample.n, len(varied))
    wanted = sizes * (varied & (sizes > 1))
    known = sample.linked | sample.column("first")  # after a gap, the previous state is not
    if thinned := bool(wanted.sum() > MOST_STEPS):
        wanted = _within_budget(wanted)
    chance = ratio(wanted, sizes)[sample.pair]
    if sample.repeats:
        return np.repeat(np.arange(sample.size), seeded_rng().binomial(sample.n * known, chance)), thinned
    return np.flatnonzero(known & (seeded_rng().random(sample.size) < chance)), thinned


def _within_budget(sizes: Floats) -> Floats:
    """Caps the largest sizes, and then drops the smallest, until they sum to at most MOST_STEPS."""
    order = np.argsort(-sizes, kind="stable")
    rest = np.append(np.cumsum(sizes[order][::-1])[::-1][1:], 0)
    # Capping only the k largest leaves each this much; the true cap is the best such offer.
    cap = ((MOST_STEPS - rest) / np.arange(1, len(sizes) + 1)).max()
    capped = np.minimum(sizes, max(cap, _FEWEST_A_PAIR))
    capped[order[np.cumsum(capped[order]) > MOST_STEPS + 1]] = 0
    return capped


def _questions(sample: StepArrays, at: Codes) -> _Questions:
    """Each step answers whether it stops and, if that was logged, where it leads and whether it paid well.

    Asking both at once would be unfair to a cut log, which shows less of the steps that go on.
    """
    rows, row = sample.empirical.transitions, sample.row[at]
    stops = sample.row_stops[row]
    steps = pl.DataFrame(
        {
            "state": sample.state[at],
            "pair": sample.pair[at],
            "past": np.where(sample.linked[at], sample.state[at - 1], -1),
        }
    ).with_row_index("step")
    whether = steps.with_columns(kind=pl.lit(2, pl.Int8), answer=pl.Series(stops, dtype=pl.Int64))
    paid_well = (sample.reward[at] > rows.reward[row]) & (rows.reward_m2[row] > 0)
    where = steps.with_columns(
        kind=pl.Series(stops, dtype=pl.Int8), answer=2 * row.astype(np.int64) + paid_well
    )
    asked = (
        pl.concat([whether, where.filter(~sample.row_hidden[row])])
        .filter(pl.all_horizontal(pl.col("past", "answer").n_unique().over("pair", "kind") > 1))
        .sort("pair", "kind", "answer", "step")
    )
    codes = asked.select(
        "step",
        "state",
        stratum=pl.struct("pair", "kind").rle_id(),
        answer=pl.struct("pair", "kind", "answer").rle_id(),
        past=pl.col("past").rank("dense"),
    )
    return _Questions(**{column.name: column.to_numpy().astype(np.int64) for column in codes})


def _g_statistics(questions: _Questions, state: Codes) -> Iterator[Floats]:
    """Yields each state's G: first as logged, then without end for pasts shuffled within each stratum.

    G = 2 Σ n(past, answer) log [n(past, answer) n / (n(past) n(answer))], counted within each stratum.
    """
    size, rng, state_heads = len(state), seeded_rng(), np.flatnonzero(changes(state))
    counts = np.arange(size + 1)
    entropy = counts * np.log(counts.clip(1))

    def by_state(keys: Codes) -> Floats:
        """Σ c log c over the runs of equal keys, for each line of keys."""
        begins = changes(np.sort(keys, axis=1).ravel())
        begins[::size] = True
        heads = np.flatnonzero(begins)
        firsts = np.searchsorted(heads, np.add.outer(np.arange(len(keys)) * size, state_heads))
        sums = np.add.reduceat(entropy[np.diff(heads, append=keys.size)], firsts.ravel())
        return np.asarray(sums, float).reshape(firsts.shape)

    strata, answers = questions.stratum << _BITS, questions.answer << _BITS
    stratum, answer, past = by_state(np.stack([strata, answers, strata | questions.past]))
    pasts = questions.past[None]
    # Sorting by stratum and then by random bits shuffles every stratum at once.
    tagged, batch = (questions.stratum << (63 - _BITS)) | questions.past, max(1, _SHUFFLED_AT_ONCE // size)
    while True:
        statistics = 2 * (by_state(answers | pasts) + stratum - answer - past)
        yield from np.where(statistics > 1e-6, statistics, 0.0)
        keys = rng.integers(0, 2 ** (63 - 2 * _BITS), (batch, size)) << _BITS | tagged
        keys.sort(axis=1)
        pasts = keys & (2**_BITS - 1)


def _describe(table: pl.DataFrame, p: float, shuffles: int) -> str:
    stated = p_value(p, shuffles)
    if p > MARKOV_LEVEL:
        return (
            f"The Markov test finds no sign that the previous state matters ({stated}, on "
            f"{count(int(table['steps'].sum()), 'step')}). In thinly logged states it would miss one."
        )
    failing = table.filter("fails")["state"]
    where = f"most clearly in {named(failing)}" if len(failing) else "though no one state stands out"
    return f"The state is not Markov ({stated}): what follows also depends on the previous state, {where}."
