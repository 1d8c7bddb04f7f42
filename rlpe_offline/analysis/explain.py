"""Where a state's value, or the start value, comes from: next steps, endings and removal effects."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.analysis.records import Explanation
from rlpe_offline.analysis.wording import count, listed, named, number, percent, with_interval
from rlpe_offline.errors import DataError, SolverError, UsageError
from rlpe_offline.findings import Finding, of_kind
from rlpe_offline.model.chain import make_system
from rlpe_offline.model.empirical import Codes, Flags, Floats, ratio, totals
from rlpe_offline.model.episodes import Returns, StepArrays
from rlpe_offline.model.estimate import Estimate, find_state
from rlpe_offline.model.result import Evaluation
from rlpe_offline.model.tables import column
from rlpe_offline.solver.graph import reaching
from rlpe_offline.solver.horizon import HorizonSystem

_SUCCESSORS = dict.fromkeys(("probability", "reward", "next_value", "contribution", "share"), pl.Float64)
_NEGLIGIBLE = 1e-9
_PHRASES = {
    "reaching": "end by reaching {!r}",
    "leaving": "end after {!r}",
    "never": "never end",
    "past the horizon": "go on past the horizon",
}
_REMOVAL_COLUMNS = ("visits", "value", "reach", "loss", "removal_effect")
_WORK = 20_000_000  # main states × the size of the model
_FEWEST, _MOST = 10, 500


def explain(result: Evaluation, of: Any = None) -> Explanation:
    """Explains the value of the state `of` or, without one, the start value."""
    empirical = result.model.empirical
    labels = empirical.counts.states["state"]
    code = None if of is None else find_state(empirical, of, "--of")
    if code is not None and empirical.unseen[code]:
        raise DataError(
            f"The log has no step from {labels[code]!r}, so it has no value. Name another state with --of."
        )
    here = result if of is None else replace(result, options=result.options.updated(start=of))
    endings, steps_left, trouble = _endings(here)
    state = None if code is None else labels[code]
    actions, successors = _actions(here, code), _successors(here, code)
    states, removals = _removal_effects(result) if code is None else (_no_states(labels), [])
    depends_on = _depends_on(here)
    findings = (
        Finding("value", _describe_value(here, state)),
        *of_kind(here.notes, "value"),
        *_choice_findings(actions, successors),
        *removals,
        *(trouble or _ending_findings(endings, steps_left)),
        *(Finding("coverage", text) for text in _describe_coverage(depends_on, here)),
    )
    return Explanation(
        result,
        findings,
        of=state,
        value=here.start_value,
        low=here.start_low,
        high=here.start_high,
        steps_left=steps_left,
        actions=actions,
        successors=successors,
        endings=endings,
        depends_on=depends_on,
        states=states,
    )


def _actions(here: Evaluation, code: int | None) -> pl.DataFrame:
    """The state's actions, the best first."""
    labels = here.model.counts.states["state"]
    pairs = here.coverage.clear() if code is None or not here.model.counts.actions.count() else here.coverage
    pairs = pairs.filter(pl.col("state").is_in(labels.slice(code or 0, 1).implode()))
    advantage = (pl.col("q") - (here.start_value or 0)).fill_nan(None)
    table = pairs.select("action", "probability", "n", "status", "q", advantage=advantage)
    return table.sort("q", "action", descending=[True, False], nulls_last=True)


def _successors(here: Evaluation, code: int | None) -> pl.DataFrame:
    """Splits the state's value by what comes next: V(s) = Σ probability × (reward + γ next_value).

    Corrected values need not add up so, and a last row holds what they lack.
    """
    estimate, corrected = here.estimate, here.corrected
    empirical, chain = estimate.empirical, estimate.chain
    labels = empirical.counts.states["state"]
    if code is None or estimate.options.has_time_horizon:
        return pl.DataFrame(schema={"next_state": labels.dtype, "kind": pl.String, **_SUCCESSORS})
    taken, jump = _step_chances(estimate)
    chance = empirical.per_transition(taken * (empirical.pair_state == code)) * empirical.probability
    at = np.flatnonzero(chance)
    ahead = corrected.finite_values if estimate.options.step_horizon is None else chain.next_values
    with np.errstate(invalid="ignore"):  # endless states may bring inf − inf
        next_value, following = (
            successors.values_after(np.where(estimate.loops.endless, estimate.values, ahead))[at]
            for successors in (estimate.successors, estimate.discounted)
        )
    kind = pl.when("ends").then(pl.lit("end")).when(pl.col("next_state").is_null()).then(pl.lit("cut"))
    outcomes = (
        empirical.steps[at]
        .with_columns(kind=kind.otherwise(pl.lit("step")), probability=chance[at], next_value=next_value)
        .with_columns(reward=empirical.transitions.reward[at])
        .with_columns(contribution=pl.col("probability") * (pl.col("reward") + following))
        .group_by("next_state", "kind", maintain_order=True)
        .agg(
            pl.sum("probability"),
            (pl.col("reward", "next_value") * pl.col("probability")).sum() / pl.sum("probability"),
            pl.sum("contribution"),
        )
    )
    value, prior = corrected.values[code], chain.prior
    if jump[code] > 0:
        lent = (prior.rewards[code], prior.next_states @ ahead, jump[code] * prior.values(ahead)[code])
        outcomes.extend(pl.DataFrame([(None, "smoothing", jump[code], *lent)], outcomes.schema, orient="row"))
    if corrected.applied and math.isfinite(value):
        rest = (None, "correction", None, None, None, value - outcomes["contribution"].sum())
        outcomes.extend(pl.DataFrame([rest], outcomes.schema, orient="row"))
    has_shares = math.isfinite(value) and abs(value) > chain.error_bound
    table = outcomes.with_columns(
        next_state=labels.gather(outcomes["next_state"]),
        share=pl.when(has_shares).then(pl.col("contribution") / value),
    )
    return table.sort(pl.col("contribution").abs(), "probability", descending=True, maintain_order=True)


def _depends_on(here: Evaluation) -> pl.DataFrame:
    """The starved and unseen states that logged steps lead to. Smoothing would lead everywhere."""
    estimate = here.estimate
    ahead = np.zeros(estimate.empirical.size, bool)
    if estimate.start is not None and estimate.has_start:
        ahead = reaching(estimate.raw_matrix.T.tocsr(), estimate.start > 0) & (estimate.visits > 0)
    thin = here.values.filter(ahead[:-1], pl.col("status").is_in(["starved", "unseen"])).select(
        "state", "n", "status", "visits"
    )
    blame = here.coverage.join(thin, on="state", how="semi").group_by("state").agg(pl.sum("variance_share"))
    table = thin.join(
        blame if here.options.intervals else blame.clear(), on="state", how="left", maintain_order="left"
    )
    return table.sort("visits", descending=True, maintain_order=True)


def _describe_value(here: Evaluation, state: Any) -> str:
    value = here.start_value
    if value is None:
        return "The rows are loose steps, so there is no start to explain. Name a state with --of or --start."
    subject = "The start" if state is None else repr(state)
    if not math.isfinite(value):
        return (
            f"{subject} leads into a loop that pays for ever. For a finite value, pass --gamma or --horizon."
        )
    return f"{subject} is worth {with_interval(value, here.start_low, here.start_high)}."


def _choice_findings(actions: pl.DataFrame, successors: pl.DataFrame) -> list[Finding]:
    findings = []
    known = actions.filter(pl.col("q").is_finite())
    if known.height > 1 and known["q"][0] > known["q"][-1]:
        best, worst = (
            f"{number(row['q'])} for {row['action']!r} ({count(round(row['n']), 'step')})"
            for row in (known.row(0, named=True), known.row(-1, named=True))
        )
        findings.append(Finding("actions", f"Its actions are worth from {worst} to {best}."))
    ways = {
        "step": "moving to {!r}",
        "end": "ending there",
        "cut": "steps that were cut",
        "smoothing": "smoothing",
        "correction": "the correction by what its episodes earned",
    }
    parts = [
        f"{number(row['contribution'])} from "
        + (
            "ending in {!r}" if row["kind"] == "end" and row["next_state"] is not None else ways[row["kind"]]
        ).format(row["next_state"])
        for row in successors.filter(pl.col("share").abs() >= 0.005).head(3).iter_rows(named=True)
    ]
    return [*findings, Finding("successors", f"It gets {listed(parts)}.")] if parts else findings


def _describe_coverage(depends_on: pl.DataFrame, here: Evaluation) -> list[str]:
    estimate = here.estimate
    if not estimate.has_start:
        return []
    findings = ["No starved or unseen state lies ahead."]
    if depends_on.height:
        share = float(depends_on["visits"].sum()) / (
            float(estimate.visits @ ~estimate.empirical.terminal) or 1
        )
        findings = [
            f"Starved or unseen states take {percent(share)} of the steps: {named(depends_on['state'])}."
        ]
    if (lacking := here.summary["unseen_pair_traffic"]) > 0:
        findings.append(
            f"On {percent(lacking)} of its steps the policy takes an action that the log lacks there."
        )
    return findings


def _step_chances(estimate: Estimate) -> tuple[Floats, Floats]:
    """The chain's `taken` and `jump`, also for the states in loops, which the chain leaves out."""
    empirical, mix, weight = estimate.empirical, estimate.policy.mix, estimate.chain.prior.weight
    return mix * (1 - weight), empirical.by_state(mix * weight) + empirical.unseen


def _endings(here: Evaluation) -> tuple[pl.DataFrame, float | None, list[Finding]]:
    """The chance of each ending and the expected number of steps, undiscounted; or what stood in the way."""
    estimate = here.estimate
    empirical, options, start = estimate.empirical, estimate.options, estimate.start
    labels = empirical.counts.states["state"]
    nothing = pl.DataFrame(schema={"state": labels.dtype, "how": pl.String, "probability": pl.Float64})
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
        system = make_system(P, jump, estimate.chain.prior.next_states, options.step_horizon)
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
                nothing.schema,
                orient="row",
            ),
        ]
    )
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
    estimate, logged = here.estimate, here.estimate.empirical.sample
    if not here.corrected.applied or here.options.start is None or logged is None or estimate.start is None:
        return None
    sample, size = StepArrays(logged, estimate.empirical), estimate.empirical.size
    returns, at = Returns(sample, estimate), np.flatnonzero(estimate.start[sample.state])
    if here.options.step_horizon and returns.unshown(at).any():
        return None  # each cut would leave the model another number of steps
    trust = float(np.sum(estimate.start * here.corrected.correction.trust))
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
    empirical, prior = estimate.empirical, estimate.chain.prior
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
    empirical, prior, size = estimate.empirical, estimate.chain.prior, estimate.empirical.size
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


def _ending_findings(endings: pl.DataFrame, steps_left: float | None) -> list[Finding]:
    if steps_left is None:
        return []
    ways = [
        f"{percent(chance)} {_PHRASES[how].format(state)}"
        for state, how, chance in endings.head(3).rows()
        if chance >= 0.001
    ]
    length = f" The expected number of steps is {number(steps_left)}." if math.isfinite(steps_left) else ""
    said = f"Of these episodes, {listed(ways)}." if ways else "Episodes end in many ways."
    return [Finding("endings", said + length)]


def _no_states(labels: pl.Series) -> pl.DataFrame:
    return pl.DataFrame(schema={"state": labels.dtype, **dict.fromkeys(_REMOVAL_COLUMNS, pl.Float64)})


def _removal_effects(result: Evaluation) -> tuple[pl.DataFrame, list[Finding]]:
    """The start value that would be lost if episodes stopped, with nothing, at each main state."""
    estimate = result.estimate
    empirical, chain, start = estimate.empirical, estimate.chain, estimate.start
    labels = empirical.counts.states["state"]
    if start is None or not estimate.has_start or estimate.options.has_time_horizon:
        return _no_states(labels), []
    visits = estimate.visits * ~estimate.loops.settled
    sweeps = max(1, chain.system.steps // 50) if isinstance(chain.system, HorizonSystem) else 1
    most = int(np.clip(_WORK // (sweeps * (chain.matrix.nnz + 10 * empirical.size)), _FEWEST, _MOST))
    arrivals = estimate.visits
    if isinstance(chain.system, HorizonSystem):  # the last step arrives in a state that is never left
        arrivals = start + chain.step_back(arrivals)
    candidates = np.flatnonzero(arrivals[:-1] > 0)
    main = candidates[np.argsort(-arrivals[candidates], kind="stable")[:most]]
    entering = _paid_for_entering(estimate, main)
    reach, loss = np.full((2, empirical.size), np.nan)
    removed = _within_horizon if isinstance(chain.system, HorizonSystem) else _without_horizon
    reach[main], loss[main] = removed(estimate, start, main, entering)
    loss[np.abs(loss) <= 2 * chain.error_bound] = 0
    value = float(start @ chain.values)
    effect = loss / value if abs(value) > 2 * chain.error_bound else np.full(empirical.size, np.nan)
    figures = [
        column("visits", visits, estimate.loops.settled),
        column("value", result.corrected.values, empirical.unseen),
        *(
            column(name, found, np.isnan(found))
            for name, found in zip(_REMOVAL_COLUMNS[2:], (reach.clip(0, 1), loss, effect), strict=True)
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
    return table.drop("terminal"), _removal_findings(table, len(main), result.corrected.applied)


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
    units = np.zeros(entering.shape)
    units[main, columns] = 1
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
    if main < table.height:
        sentences.append(
            f"Removal effects are given for the {main:,} most visited of {table.height:,} states."
        )
    return [Finding("removal_effects", text) for text in sentences]
