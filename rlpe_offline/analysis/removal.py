"""Removal effects: what the start value would lose if episodes stopped at a state."""

from __future__ import annotations

import numpy as np
import polars as pl

from rlpe_offline.analysis.logged import logged_reach
from rlpe_offline.analysis.wording import listed, number, percent
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import Codes, Floats, totals
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.result import Evaluation
from rlpe_offline.model.tables import column
from rlpe_offline.solver.horizon import HorizonSystem

_REMOVAL_COLUMNS = ("visits", "value", "reach", "loss", "removal_effect", "logged_reach")
_WORK = 20_000_000  # main states × the size of the model
_FEWEST, _MOST = 10, 500
_LARGE_GAP = 0.1  # between the model's reach and the log's
_MOST_SHARED = 4_000  # states, of which `all_losses` inverts the whole matrix
_MOST_SHARED_WORK = 10**10  # multiplications under a horizon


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


def all_losses(estimate: Estimate) -> tuple[Codes, Floats]:
    """Gives every state on the way from the start, terminals aside, and what stopping there would lose."""
    empirical, chain, start = estimate.empirical, estimate.chain, estimate.start
    assert start is not None
    states = np.flatnonzero(((_arrivals(estimate, start) > 0) & ~empirical.terminal)[:-1])
    if empirical.size - 1 > _MOST_SHARED:
        raise DataError(
            f"Shares of the credit are worked out for at most {_MOST_SHARED:,} states, and this log has "
            f"{empirical.size - 1:,}. Use coarser states, or --by. `rlpe explain` gives the main effects."
        )
    sweeps = chain.system.steps if isinstance(chain.system, HorizonSystem) else 0
    if sweeps * len(states) * (chain.matrix.nnz + 10 * empirical.size) > _MOST_SHARED_WORK:
        raise UsageError(
            "This --horizon is too long for shares of the credit among so many states. Use --gamma instead."
        )
    return states, _reach_and_loss(estimate, start, states)[1]


def _arrivals(estimate: Estimate, start: Floats) -> Floats:
    """The visits and, under a horizon, the last step's arrival in a state that is never left."""
    chain = estimate.chain
    return (
        start + chain.step_back(estimate.visits)
        if isinstance(chain.system, HorizonSystem)
        else estimate.visits
    )


def _reach_and_loss(estimate: Estimate, start: Floats, main: Codes) -> tuple[Floats, Floats]:
    removed = _within_horizon if isinstance(estimate.chain.system, HorizonSystem) else _without_horizon
    reach, loss = removed(estimate, start, main, _paid_for_entering(estimate, main))
    return reach, np.where(np.abs(loss) <= 2 * estimate.chain.error_bound, 0.0, loss)


def _paid_for_entering(estimate: Estimate, main: Codes) -> Floats:
    """A column for each main state: what each state expects from its step there, if rewards come on entry."""
    empirical, chain = estimate.empirical, estimate.chain
    options = empirical.counts.provenance.log_options
    if options.get("reward_on") != "enter" and not options.get("reward_for"):
        return np.zeros((empirical.size, len(main)))
    place = np.full(2 * empirical.size, -1)
    place[main] = np.arange(len(main))
    at = np.flatnonzero(place[empirical.outcome] >= 0)
    paid = (
        empirical.per_transition(chain.own_weight) * empirical.probability * empirical.transitions.reward
    )[at]
    cells = empirical.steps["state"].to_numpy()[at].astype(np.intp) * len(main) + place[empirical.outcome[at]]
    chance, reward = chain.prior.outcomes
    own = totals(cells, paid, empirical.size * len(main)).reshape(empirical.size, -1)
    return own + np.outer(chain.prior_weight, (chance * reward)[main])


def _without_horizon(
    estimate: Estimate, start: Floats, main: Codes, entering: Floats
) -> tuple[Floats, Floats]:
    """Gives reach and loss. With N[i, k] the expected visits to k from i, reach[k] = visits[k] / N[k, k]."""
    columns = np.arange(len(main))
    units: Floats = np.zeros(entering.shape)
    units[main, columns] = 1
    if len(units) <= _MOST_SHARED + 1 and 2 * len(main) > len(units):  # one factoring serves them all
        chain = estimate.chain
        system = -np.outer(chain.prior_weight, chain.prior.discounted_next_states) - chain.matrix.toarray()
        system[np.diag_indices(len(units))] += 1
        onward = np.linalg.solve(system.T, units)
    else:
        onward = estimate.chain.system.solve_transposed(units).x
    reach = estimate.visits[main] / onward[main, columns]
    first_entry = estimate.visits @ entering - reach * np.einsum("ij,ij->j", onward, entering)
    return reach, reach * estimate.chain.values[main] + first_entry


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
