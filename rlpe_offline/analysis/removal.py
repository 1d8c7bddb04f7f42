"""Removal effects: what the start value would lose if episodes stopped at a state."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from rlpe_offline.analysis.logged import logged_reach
from rlpe_offline.analysis.revisits import find_revisits
from rlpe_offline.analysis.wording import listed, number, percent
from rlpe_offline.errors import UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import Codes, Floats, Matrix, ratio
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.result import Evaluation
from rlpe_offline.model.tables import column
from rlpe_offline.solver.horizon import HorizonSystem

_REMOVAL_COLUMNS = ("visits", "value", "reach", "loss", "removal_effect", "logged_reach")
_WORK = 20_000_000  # main states × the size of the model
_FEWEST, _MOST = 10, 500
_LARGE_GAP = 0.1  # between the model's reach and the log's
_MOST_SHARED_WORK, _MOST_SHARED_CELLS = 10**10, 20_000_000  # multiplications and numbers, under a horizon


def no_states(labels: pl.Series) -> pl.DataFrame:
    return pl.DataFrame(schema={"state": labels.dtype, **dict.fromkeys(_REMOVAL_COLUMNS, pl.Float64)})


def removal_effects(result: Evaluation) -> tuple[pl.DataFrame, list[Finding]]:
    """The start value that would be lost if episodes stopped, with nothing, at each main state."""
    estimate = result.estimate
    empirical, chain, start = estimate.empirical, estimate.chain, estimate.start
    labels = empirical.counts.states["state"]
    if start is None or not estimate.has_start or estimate.options.has_time_horizon:
        return no_states(labels), []
    visits = estimate.visits * ~estimate.loops.settled
    sweeps = max(1, chain.system.steps // 50) if isinstance(chain.system, HorizonSystem) else 1
    most = int(np.clip(_WORK // (sweeps * (chain.matrix.nnz + 10 * empirical.size)), _FEWEST, _MOST))
    arrivals = _arrivals(estimate, start)
    candidates = np.flatnonzero(arrivals[:-1] > 0)
    main = candidates[np.argsort(-arrivals[candidates], kind="stable")[:most]]
    reach, loss = np.full((2, empirical.size), np.nan)
    reach[main], loss[main] = _reach_and_loss(estimate, start, main)
    value = float(start @ chain.values)
    effect = loss / value if abs(value) > 2 * chain.error_bound else np.full(empirical.size, np.nan)
    logged = logged_reach(estimate)
    figures = [
        column("visits", visits, estimate.loops.settled),
        column("value", result.corrected.values, empirical.unseen),
        *(
            column(name, found, np.isnan(found))
            for name, found in zip(
                _REMOVAL_COLUMNS[2:], (reach.clip(0, 1), loss, effect, logged), strict=True
            )
        ),
    ]
    table = (
        labels.to_frame()
        .hstack(pl.DataFrame(figures).head(-1))
        .with_columns(terminal=empirical.terminal[:-1])[candidates]
    )
    table = table.sort(
        pl.col("loss").abs().cast(pl.Float32), "visits", descending=True, nulls_last=True, maintain_order=True
    )
    readable = result.model.counts.readable_table(table)
    return table.drop("terminal"), _removal_findings(readable, len(main), result.corrected.applied)


@dataclass(frozen=True, eq=False)
class Losses:
    """What stopping would lose at every state on the way from the start, terminals aside."""

    states: Codes
    loss: Floats
    margin: Floats  # of each loss, where walks have counted the ways back. Otherwise 0
    halves: Floats  # two rows: the losses by each half of those walks


def all_losses(estimate: Estimate) -> Losses:
    """Gives the loss at every state, without a solve for each."""
    empirical, chain, start = estimate.empirical, estimate.chain, estimate.start
    assert start is not None
    states = np.flatnonzero(((_arrivals(estimate, start) > 0) & ~empirical.terminal)[:-1])
    if not isinstance(chain.system, HorizonSystem):
        _, loss, margin = (figures[..., states] for figures in _at_every_state(estimate))
        loss = _without_rounding(estimate, loss)
        return Losses(states, loss[0], margin, loss[1:])
    work = chain.system.steps * len(states) * (chain.matrix.nnz + 10 * empirical.size)
    if work > _MOST_SHARED_WORK or len(states) * empirical.size > _MOST_SHARED_CELLS:
        raise UsageError(
            "This --horizon is too long for shares of the credit among so many states. Use --gamma instead."
        )
    loss = _reach_and_loss(estimate, start, states)[1]
    return Losses(states, loss, np.zeros(len(loss)), np.stack([loss, loss]))


def _arrivals(estimate: Estimate, start: Floats) -> Floats:
    """The visits and, under a horizon, the last step's arrival in a state that is never left."""
    chain = estimate.chain
    return (
        start + chain.step_back(estimate.visits)
        if isinstance(chain.system, HorizonSystem)
        else estimate.visits
    )


def _reach_and_loss(estimate: Estimate, start: Floats, main: Codes) -> tuple[Floats, Floats]:
    if isinstance(estimate.chain.system, HorizonSystem):
        reach, loss = _within_horizon(estimate, start, main, _Entering.of(estimate).columns(main))
    elif 2 * len(main) > estimate.empirical.size:  # a model so small is solved exactly
        reach, loss = (figures[0, main] for figures in _at_every_state(estimate)[:2])
    else:
        reach, loss = _by_solves(estimate, main)
    return reach, _without_rounding(estimate, loss)


def _without_rounding(estimate: Estimate, loss: Floats) -> Floats:
    return np.where(np.abs(loss) <= 2 * estimate.chain.error_bound, 0.0, loss)


@dataclass(frozen=True, eq=False)
class _Entering:
    """What a visit to i expects from its step to k, if rewards come on entry: own + outer(jump, landing)."""

    own: Matrix
    jump: Floats
    landing: Floats

    @classmethod
    def of(cls, estimate: Estimate) -> _Entering:
        empirical, chain, size = estimate.empirical, estimate.chain, estimate.empirical.size
        options = empirical.counts.provenance.log_options
        if options.get("reward_on") != "enter" and not options.get("reward_for"):
            return cls(csr_array((size, size)), chain.prior_weight, np.zeros(size))
        paid = empirical.per_transition(chain.own_weight) * empirical.probability
        paid *= empirical.transitions.reward
        at = np.flatnonzero((empirical.outcome < size) & (paid != 0))
        cells = empirical.pair_state[empirical.pair[at]], empirical.outcome[at]
        chance, reward = chain.prior.outcomes
        return cls(csr_array((paid[at], cells), (size, size)), chain.prior_weight, (chance * reward)[:size])

    def columns(self, main: Codes) -> Floats:
        return self.own[:, main].toarray() + np.outer(self.jump, self.landing[main])

    def after(self, visits: Floats) -> Floats:
        """What so many visits to each state pay for entering each."""
        return np.asarray(self.own.T @ visits + (self.jump @ visits) * self.landing)


def _by_solves(estimate: Estimate, main: Codes) -> tuple[Floats, Floats]:
    """Gives reach and loss, by one solve for each main state k. With N[k, i] the visits to i from k:

    reach = visits[k] / N[k, k]
    loss  = reach × (V[k] − what is paid for entering k again) + what is paid for entering k at all
    """
    columns, entering = np.arange(len(main)), _Entering.of(estimate)
    units: Floats = np.zeros((estimate.empirical.size, len(main)))
    units[main, columns] = 1
    onward = estimate.chain.system.solve_transposed(units).x
    reach = estimate.visits[main] / onward[main, columns]
    again = np.einsum("ij,ij->j", onward, entering.columns(main))
    return reach, reach * (estimate.chain.values[main] - again) + entering.after(estimate.visits)[main]


def _at_every_state(estimate: Estimate) -> tuple[Floats, Floats, Floats]:
    """Gives the same two in the rows of `Revisits`, and the loss's margin. The prior's hub adds to G:

    N = G + outer(N jump, Nᵀ landing) / (1 + landing · N jump)
    """
    chain, visits, entering = estimate.chain, estimate.visits, _Entering.of(estimate)
    entered, landing = entering.after(visits), chain.prior.discounted_next_states
    stakes = visits * np.abs(chain.values) + np.abs(entered)
    revisits = find_revisits(chain.matrix, entering.own, stakes)
    jumps = chain.system.solve(chain.prior_weight).x
    landed = chain.system.solve_transposed(landing * jumps.any()).x / (1 + landing @ jumps)
    reach = visits / (revisits.visits + jumps * landed)
    again = revisits.paid + jumps * (entering.own.T @ landed + entering.landing)
    return reach, reach * (chain.values - again) + entered, revisits.margin * stakes * ratio(reach[0], visits)


def _within_horizon(
    estimate: Estimate, start: Floats, main: Codes, entering: Floats
) -> tuple[Floats, Floats]:
    """Gives reach and loss step by step: each column follows the episodes that have not yet met its state."""
    chain, columns = estimate.chain, np.arange(len(main))
    assert isinstance(chain.system, HorizonSystem)
    paid = chain.reward[:, None] - entering
    present = np.repeat(start[:, None], len(main), axis=1)
    reach, kept = np.zeros((2, len(main)))
    for _ in range(chain.system.steps):
        reach += present[main, columns]
        present[main, columns] = 0
        kept += np.einsum("ij,ij->j", present, paid)
        present = chain.step_back(present)
    return reach + present[main, columns], start @ chain.values - kept


def _removal_findings(table: pl.DataFrame, main: int, corrected: bool) -> list[Finding]:
    avoidable = table.filter(~pl.col("terminal"), pl.col("reach") < 0.999, pl.col("loss") != 0)
    losses = [
        f"{number(loss) if effect is None else percent(effect)} at {state!r}"
        for state, loss, effect in avoidable.select("state", "loss", "removal_effect").head(3).rows()
    ]
    sentences = [f"If episodes stopped at a state, the start value would lose {listed(losses)}."] * bool(
        losses
    )
    if losses and corrected:
        sentences.append("These are the model's figures, before the correction.")
    gap = (pl.col("reach") - pl.col("logged_reach")).abs()
    off = table.filter(gap >= _LARGE_GAP).sort(gap, descending=True, maintain_order=True)
    for state, reach, logged in off.select("state", "reach", "logged_reach").head(1).rows():
        sentences.append(
            f"The model has {percent(reach)} reaching {state!r}, where the logged episodes show "
            f"{percent(logged)}. Unless many were cut short, the states hide something."
        )
    if main < table.height:
        sentences.append(
            f"Removal effects are given for the {main:,} most visited of {table.height:,} states."
        )
    return [Finding("removal_effects", text) for text in sentences]
