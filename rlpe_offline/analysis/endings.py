"""How episodes end, from the start or from a state: the chance of each ending, and the steps until then."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from rlpe_offline.analysis.logged import logged_returns
from rlpe_offline.analysis.wording import listed, number, percent
from rlpe_offline.errors import SolverError, UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.model.chain import make_system
from rlpe_offline.model.empirical import Codes, Flags, Floats, ratio, totals
from rlpe_offline.model.episodes import Returns
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.result import Evaluation
from rlpe_offline.solver.graph import reaching

_NEGLIGIBLE = 1e-9
_PHRASES = {
    "reaching": "end by reaching {!r}",
    "leaving": "end after {!r}",
    "never": "never end",
    "past the horizon": "go on past the horizon",
}


def _step_chances(estimate: Estimate) -> tuple[Floats, Floats]:
    """A chain's `taken` and `jump`, also for the states in loops, which the chain leaves out."""
    empirical, mix, weight = estimate.empirical, estimate.policy.mix, estimate.hub.weight
    return mix * (1 - weight), empirical.by_state(mix * weight) + empirical.unseen


def find_endings(here: Evaluation) -> tuple[pl.DataFrame, float | None, list[Finding]]:
    """The chance of each ending and the expected number of steps, undiscounted; or what stood in the way."""
    estimate = here.estimate
    empirical, options, start = estimate.empirical, estimate.options, estimate.start
    labels = empirical.counts.states["state"]
    nothing = pl.DataFrame(schema={"state": labels.dtype, "how": pl.String, "probability": pl.Float64})
    nothing = nothing.with_columns(logged=pl.col("probability"))
    if start is None:
        return nothing, None, []
    if options.has_time_horizon:
        said = "Endings, next steps and removal effects are not worked out under a --horizon in time."
        return nothing, None, [Finding("skipped", said)]
    shown, trapped = _shown_endings(here), _trapped(estimate)
    start = shown.rest if shown else start
    taken, jump = _step_chances(estimate)
    taken, jump = taken * ~trapped[empirical.pair_state], jump * ~trapped
    P = estimate.successors.between_states(taken)
    try:
        system = make_system(P, jump, estimate.hub.next_states, options.step_horizon)
        visits = system.solve_transposed(start).x.clip(0)
    except (SolverError, UsageError):
        return nothing, None, [Finding("skipped", "Episodes last too long to work out how they end.")]
    reached, left = _ending_chances(estimate, start, visits, taken, jump)
    steps = float(visits @ ~empirical.terminal)
    if shown:
        reached, left, steps = reached + shown.reached, left + shown.left, steps + shown.steps
    rest = max(0.0, 1 - reached.sum() - left.sum()) if trapped.any() or options.step_horizon else 0.0
    table = pl.concat(
        [
            labels.to_frame().with_columns(how=pl.lit("reaching"), probability=reached[:-1]),
            labels.to_frame().with_columns(how=pl.lit("leaving"), probability=left[:-1]),
            pl.DataFrame(
                [(None, "past the horizon" if options.step_horizon else "never", rest)],
                nothing.drop("logged").schema,
                orient="row",
            ),
        ]
    )
    table = table.with_columns(logged=_logged_chances(estimate))
    table = table.filter(pl.col("probability") > _NEGLIGIBLE).sort(
        "probability", descending=True, maintain_order=True
    )
    for_ever = start @ reaching(estimate.raw_matrix, trapped) > 0
    return table, math.inf if for_ever else steps, []


@dataclass(frozen=True, eq=False)
class _ShownEndings:
    """How the logged episodes went on from a state, counted as far as its value rests on them."""

    reached: Floats  # as in `_ending_chances`
    left: Floats
    steps: float
    rest: Floats  # where the model takes over: in the state itself, and where episodes were cut


def _shown_endings(here: Evaluation) -> _ShownEndings | None:
    """Follows the sampled visits to the named state, so that its endings agree with its corrected value."""
    estimate = here.estimate
    if not here.corrected.applied or here.options.start is None or not (found := logged_returns(estimate)):
        return None
    returns, at = found
    if here.options.step_horizon and returns.unshown(at).any():
        return None  # each cut would leave the model another number of steps
    return _follow(returns, at, float(np.sum(estimate.start * np.asarray(here.corrected.correction.trust))))


def _logged_chances(estimate: Estimate) -> pl.Series:
    """The share of the logged episodes that ended in each way, in the order of the unsorted table."""
    if not (found := logged_returns(estimate)):
        return pl.repeat(None, 2 * estimate.empirical.size - 1, dtype=pl.Float64, eager=True)
    shown = _follow(*found, trust=1.0)
    late = max(0.0, 1 - shown.reached.sum() - shown.left.sum() - shown.rest.sum())
    chances = pl.Series(np.append(shown.reached[:-1], shown.left[:-1]))
    return chances.extend_constant(late if estimate.options.step_horizon else None, 1)


def _follow(returns: Returns, at: Codes, trust: float) -> _ShownEndings:
    """Follows the sampled steps at these positions to their end. Together they count for `trust`."""
    sample, estimate, size = returns.sample, returns.estimate, returns.estimate.empirical.size
    assert estimate.start is not None
    share = trust * sample.weight_sum[at] / sample.weight_sum[at].sum()
    stretch = sample.stretch[at]
    last, cut = sample.stops[stretch] - 1, returns.was_cut[stretch]
    in_terminal = estimate.empirical.terminal[sample.state[last]]  # a terminal's own row is no step
    ending = np.where(in_terminal, sample.state[last], sample.next_state[last])
    named = ending != estimate.empirical.unknown_state
    lengths = returns.lengths(at) - in_terminal - (cut & ~named)  # the model takes that last step again
    in_time = share * (lengths <= returns.horizon)
    return _ShownEndings(
        reached=totals(ending, in_time * (~cut & named), size),
        left=totals(sample.state[last], in_time * (~cut & ~named), size),
        steps=float(share @ np.minimum(lengths, returns.horizon)),
        rest=(1 - trust) * estimate.start + totals(returns.cut_states(at), in_time * cut, size),
    )


def _trapped(estimate: Estimate) -> Flags:
    """The states from which no logged steps lead to an ending. Smoothing would hide them."""
    empirical, prior = estimate.empirical, estimate.hub
    if estimate.options.step_horizon is not None:
        return np.zeros(empirical.size, bool)
    ends = (empirical.by_state(estimate.policy.mix * empirical.pair_ends) > 0) | empirical.terminal
    free = reaching(estimate.raw_matrix, ends)
    if prior.pool @ empirical.pair_ends > 0 or prior.next_states @ free > 0:
        free = reaching(estimate.raw_matrix, free | empirical.unseen | (estimate.loops.leak > 0))
    return ~free


def _ending_chances(
    estimate: Estimate, start: Floats, visits: Floats, taken: Floats, jump: Floats
) -> tuple[Floats, Floats]:
    """For each state, the chance of an ending that names it, and of one after it that names nothing."""
    empirical, prior, size = estimate.empirical, estimate.hub, estimate.empirical.size
    lent = (
        prior.transition_shares
        * ratio(prior.outcomes[0], totals(empirical.outcome, prior.transition_shares, 2 * size))[
            empirical.outcome
        ]
    )
    flow = (
        empirical.per_transition(visits[empirical.pair_state] * taken) * empirical.probability
        + (visits @ jump) * lent
    )
    rows, state = empirical.transitions, empirical.steps["state"].to_numpy().astype(np.intp)
    flow *= ~empirical.terminal[state]
    # A step into a terminal is the last one, even if the horizon leaves no time for the terminal's own.
    entered = totals(rows.next_state, flow * (rows.ends | empirical.terminal[rows.next_state]), size)
    entered[-1] = 0
    unnamed = rows.ends & (rows.next_state == empirical.unknown_state)
    return entered + start * empirical.terminal, totals(state, flow * unnamed, size)


def describe_endings(endings: pl.DataFrame, steps_left: float | None) -> list[Finding]:
    if steps_left is None:
        return []
    ways = [
        f"{percent(chance)} {_PHRASES[how].format(state)}"
        for state, how, chance, _ in endings.head(3).rows()
        if chance >= 0.001
    ]
    length = f" The expected number of steps is {number(steps_left)}." if math.isfinite(steps_left) else ""
    said = f"Of these episodes, {listed(ways)}." if ways else "Episodes end in many ways."
    return [Finding("endings", said + length)]
