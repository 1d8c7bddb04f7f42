"""Removal effects: the start value that would be lost if episodes stopped, with nothing, at a state."""

from __future__ import annotations

import numpy as np
import polars as pl

from rlpe_offline.analysis.wording import listed, number, percent
from rlpe_offline.model import Result
from rlpe_offline.model.empirical import Codes, Floats, totals
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.horizon import HorizonSystem
from rlpe_offline.model.tables import column

_COLUMNS = ("visits", "value", "reach", "loss", "removal_effect")
_WORK = 20_000_000  # main states × the size of the model
_FEWEST, _MOST = 10, 500


def no_states(labels: pl.Series) -> pl.DataFrame:
    return pl.DataFrame(schema={"state": labels.dtype, **dict.fromkeys(_COLUMNS, pl.Float64)})


def removal_effects(result: Result) -> tuple[pl.DataFrame, list[str]]:
    estimate = result.estimate
    logged, chain, start = estimate.logged, estimate.chain, estimate.start
    labels = logged.counts.states["state"]
    if start is None or not estimate.has_start:
        return no_states(labels), []
    visits = estimate.visits * ~estimate.loops.settled
    sweeps = max(1, chain.system.steps // 50) if isinstance(chain.system, HorizonSystem) else 1
    most = int(np.clip(_WORK // (sweeps * (chain.P.nnz + 10 * logged.size)), _FEWEST, _MOST))
    candidates = np.flatnonzero(estimate.visits[:-1] > 0)
    main = candidates[np.argsort(-estimate.visits[candidates], kind="stable")[:most]]
    entering = _paid_for_entering(estimate, main)
    reach, loss = np.full((2, logged.size), np.nan)
    removed = _within_horizon if isinstance(chain.system, HorizonSystem) else _without_horizon
    reach[main], loss[main] = removed(estimate, start, main, entering)
    loss[np.abs(loss) <= 2 * chain.error_bound] = 0
    value = float(start @ chain.values)
    effect = loss / value if abs(value) > 2 * chain.error_bound else np.full(logged.size, np.nan)
    figures = [
        column("visits", visits, estimate.loops.settled),
        column("value", estimate.values, logged.unseen),
        *(
            column(name, found, np.isnan(found))
            for name, found in zip(_COLUMNS[2:], (reach.clip(0, 1), loss, effect), strict=True)
        ),
    ]
    table = (
        labels.to_frame()
        .hstack(pl.DataFrame(figures).head(-1))
        .with_columns(terminal=logged.terminal[:-1])[candidates]
    )
    table = table.sort(
        pl.col("loss").abs().cast(pl.Float32), "visits", descending=True, nulls_last=True, maintain_order=True
    )
    return table.drop("terminal"), _findings(table, len(main))


def _paid_for_entering(estimate: Estimate, main: Codes) -> Floats:
    """A column for each main state: what each state expects from its step there, if rewards come on entry."""
    logged, chain = estimate.logged, estimate.chain
    options = logged.counts.account.get("log_options", {})
    if options.get("reward_on") != "enter" and not options.get("reward_for"):
        return np.zeros((logged.size, len(main)))
    place = np.full(2 * logged.size, -1)
    place[main] = np.arange(len(main))
    at = np.flatnonzero(place[logged.outcome] >= 0)
    paid = (logged.to_rows(chain.taken) * logged.share * logged.rows.reward)[at]
    cells = logged.steps["state"].to_numpy()[at].astype(np.intp) * len(main) + place[logged.outcome[at]]
    chance, reward = chain.hub.outcomes
    own = totals(cells, paid, logged.size * len(main)).reshape(logged.size, -1)
    return own + np.outer(chain.jump, (chance * reward)[main])


def _without_horizon(
    estimate: Estimate, start: Floats, main: Codes, entering: Floats
) -> tuple[Floats, Floats]:
    """With N the expected visits from state to state, the chance of reaching k is visits[k] / N[k, k]."""
    columns = np.arange(len(main))
    units = np.zeros(entering.shape)
    units[main, columns] = 1
    onward = estimate.chain.system.solve_transposed(units).x
    reach = estimate.visits[main] / onward[main, columns]
    first_entry = estimate.visits @ entering - reach * np.einsum("ij,ij->j", onward, entering)
    return reach, reach * estimate.chain.values[main] + first_entry


def _within_horizon(
    estimate: Estimate, start: Floats, main: Codes, entering: Floats
) -> tuple[Floats, Floats]:
    """What is lost depends on when, so each column follows the episodes that have not yet met its state."""
    chain, columns = estimate.chain, np.arange(len(main))
    assert isinstance(chain.system, HorizonSystem)
    backward, paid = chain.P.T.tocsr(), chain.reward[:, None] - entering
    present = np.repeat(start[:, None], len(main), axis=1)
    reach, kept = np.zeros((2, len(main)))
    for _ in range(chain.system.steps):
        reach += present[main, columns]
        present[main, columns] = 0
        kept += np.einsum("ij,ij->j", present, paid)
        present = chain.gamma * (backward @ present + np.outer(chain.hub.landing, chain.jump @ present))
    return reach, start @ chain.values - kept


def _findings(table: pl.DataFrame, main: int) -> list[str]:
    avoidable = table.filter(~pl.col("terminal"), pl.col("reach") < 0.999, pl.col("loss") != 0)
    losses = [
        f"{number(loss) if effect is None else percent(effect)} at {state!r}"
        for state, loss, effect in avoidable.select("state", "loss", "removal_effect").head(3).rows()
    ]
    findings = (
        [f"If episodes stopped at a state, the start value would lose {listed(losses)}."] if losses else []
    )
    if main < table.height:
        findings.append(
            f"Removal effects are given for the {main:,} most visited of {table.height:,} states."
        )
    return findings
