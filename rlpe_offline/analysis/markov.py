"""Does the previous state tell more about what follows than the state and action do? A permutation test."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from rlpe_offline.analysis.outcome import LEVEL, CannotCheck, Outcome, seeded, share_as_large
from rlpe_offline.analysis.walks import Walks
from rlpe_offline.analysis.wording import counted, named
from rlpe_offline.model.logged import Floats
from rlpe_offline.steps.codes import Codes, changes

COLUMNS = pl.Schema({"steps": pl.Int64, "information": pl.Float64, "p": pl.Float64, "fails": pl.Boolean})
MOST_STEPS = 150_000
_FEWEST_A_PAIR = 1000  # that thinning leaves
_FEWEST_STEPS = 20
_SHUFFLED_AT_ONCE = 100_000
_BITS = 20  # hold any code of the sampled steps


@dataclass(frozen=True, eq=False)
class _Questions:
    """Steps in strata, sorted, within which the previous state should say nothing about the answer."""

    step: Codes
    state: Codes
    stratum: Codes
    answer: Codes  # no two strata share one
    past: Codes


def markov_test(walks: Walks) -> Outcome:
    walks.need_episodes()
    at, thinned = _sample(walks)
    questions = _questions(walks, at)
    if len(questions.step) < _FEWEST_STEPS:
        raise CannotCheck("hardly any state is both entered in several ways and left in several ways")
    codes, state = np.unique(questions.state, return_inverse=True)
    shuffles = int(np.clip(10_000_000 // len(state), 199, 999))
    statistics = _g_statistics(questions, state, shuffles)

    # The root of a G statistic has about the same spread whatever its degrees of freedom.
    roots = np.sqrt(np.column_stack([statistics, statistics.sum(axis=1)]))
    evidence = roots - roots.mean(axis=0)
    p = share_as_large(evidence[0], evidence.max(axis=1)).round(9)
    steps = np.bincount(state[np.unique(questions.step, return_index=True)[1]])
    table = pl.DataFrame(
        {
            "state": walks.logged.counts.states["state"].gather(codes),
            "steps": steps,
            "information": (statistics[0] - statistics[1:].mean(axis=0)).clip(0) / (2 * math.log(2) * steps),
            "p": p[:-1],
            "fails": p[:-1] <= LEVEL,
        }
    )[np.argsort(-evidence[0, :-1], kind="stable")]
    overall = float(p.min())
    findings = [_finding(table, overall, shuffles)]
    if thinned:
        findings.append(f"The Markov test took a sample of {len(at):,} steps, from the busiest states.")
    return Outcome(table, findings, {"markov_p": overall}, overall <= LEVEL)


def _sample(walks: Walks) -> tuple[Codes, bool]:
    """The steps to test, each as often as it happened. Busy pairs are thinned first, then rare ones left out."""
    logged = walks.logged
    varied = (np.diff(logged.offsets) > 1) | (logged.by_pair(logged.rows.spread) > 0)
    sizes = logged.by_pair(logged.steps["n"].to_numpy().astype(float))
    wanted = sizes * (varied & (sizes > 1))
    known = walks.linked | walks.column("first")  # after a gap, the previous state is not
    if thinned := bool(wanted.sum() > MOST_STEPS):
        wanted = _within_budget(wanted)
    chance = (wanted / sizes)[walks.row_pair]
    if walks.repeats:
        return np.repeat(
            np.arange(walks.size), seeded().binomial(walks.n * known, chance[walks.row])
        ), thinned
    return np.flatnonzero(known & (seeded().random(walks.size) < chance[walks.row])), thinned


def _within_budget(sizes: Floats) -> Floats:
    order = np.argsort(-sizes, kind="stable")
    rest = np.append(np.cumsum(sizes[order][::-1])[::-1][1:], 0)
    # Capping only the k largest leaves each this much; the true cap is the best such offer.
    cap = ((MOST_STEPS - rest) / np.arange(1, len(sizes) + 1)).max()
    capped = np.minimum(sizes, max(cap, _FEWEST_A_PAIR))
    capped[order[np.cumsum(capped[order]) > MOST_STEPS + 1]] = 0
    return capped


def _questions(walks: Walks, at: Codes) -> _Questions:
    """Each step answers whether it stops and, if that was logged, where it leads and whether it paid well.

    Asking both at once would be unfair to a cut log, which shows less of the steps that go on.
    """
    rows, row = walks.logged.rows, walks.row[at]
    stops = walks.row_stops[row]
    steps = pl.DataFrame(
        {
            "state": walks.state[at],
            "pair": walks.row_pair[row],
            "past": np.where(walks.linked[at], walks.state[at - 1], -1),
        }
    ).with_row_index("step")
    whether = steps.with_columns(kind=pl.lit(2, pl.Int8), answer=pl.Series(stops, dtype=pl.Int64))
    paid_well = (walks.reward[at] > rows.reward[row]) & (rows.spread[row] > 0)
    where = steps.with_columns(
        kind=pl.Series(stops, dtype=pl.Int8), answer=2 * row.astype(np.int64) + paid_well
    )
    asked = (
        pl.concat([whether, where.filter(~walks.row_hidden[row])])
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


def _g_statistics(questions: _Questions, state: Codes, shuffles: int) -> Floats:
    """For each state: first as logged, then with the previous states shuffled within each stratum."""
    size, rng = len(state), seeded()
    counts = np.arange(size + 1)
    entropy = counts * np.log(counts.clip(1))

    def by_state(keys: Codes) -> Floats:
        """Σ c log c over the runs of equal keys, for each line of keys."""
        begins = changes(np.sort(keys, axis=1).ravel())
        begins[::size] = True
        heads = np.flatnonzero(begins)
        line, position = np.divmod(heads, size)
        states = int(state[-1]) + 1
        sums = np.bincount(line * states + state[position], entropy[np.diff(heads, append=keys.size)])
        return sums.reshape(-1, states)

    strata, answers = questions.stratum << _BITS, questions.answer << _BITS
    stratum, answer, past = by_state(np.stack([strata, answers, strata | questions.past]))
    found = [by_state((answers | questions.past)[None])]
    # Sorting by stratum and then by random bits shuffles every stratum at once.
    tagged, batch = (questions.stratum << (63 - _BITS)) | questions.past, max(1, _SHUFFLED_AT_ONCE // size)
    for done in range(0, shuffles, batch):
        keys = rng.integers(0, 2 ** (63 - 2 * _BITS), (min(batch, shuffles - done), size)) << _BITS | tagged
        keys.sort(axis=1)
        found.append(by_state(keys & (2**_BITS - 1) | answers))
    statistics: Floats = 2 * (np.concatenate(found) + stratum - answer - past)
    return np.where(statistics > 1e-6, statistics, 0.0)


def _finding(table: pl.DataFrame, p: float, shuffles: int) -> str:
    stated = f"p {'≤' if p * (shuffles + 1) < 1.5 else '='} {p:.2g}"
    if p > LEVEL:
        return (
            f"The Markov test finds no sign that the previous state matters ({stated}, on "
            f"{counted(int(table['steps'].sum()), 'step')}). In thinly logged states it would miss one."
        )
    failing = table.filter("fails")["state"]
    where = f"most clearly in {named(failing)}" if len(failing) else "though no one state stands out"
    return f"The state is not Markov ({stated}): what follows also depends on the previous state, {where}."
