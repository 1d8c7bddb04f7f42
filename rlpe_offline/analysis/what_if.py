"""What the start would be worth if some moves had other chances. See docs/checks.md#what-if."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from rlpe_offline.analysis.moves import Moves, find_moves
from rlpe_offline.analysis.records import Comparison
from rlpe_offline.analysis.subsets import HEADLINE, headline
from rlpe_offline.analysis.wording import listed, number, percent, with_interval
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.model.chain import make_system
from rlpe_offline.model.empirical import Codes, EmpiricalModel, Floats, Matrix, ratio, totals
from rlpe_offline.model.estimate import find_state
from rlpe_offline.model.intervals import critical_value
from rlpe_offline.model.result import Evaluation
from rlpe_offline.solver.graph import reaching
from rlpe_offline.solver.horizon import HorizonSystem

WhatIf: TypeAlias = str | Sequence[str] | Mapping[tuple[Any, Any], str | float]

END = "(end)"  # stands for an ending that names no state
ALL_ELSE = "All else is assumed to stay as logged: those who move differently go on as the others did."
_BASELINE, _CHANGED = "as logged", "what if"
_HINT = "such as 'cart>checkout=+10%' to scale a chance, or 'cart>checkout=0.4' to set it"
_TINY = 1e-9


@dataclass(frozen=True)
class Change:
    """A move, and its new chance: `number` itself, or its old chance times that."""

    move: str | tuple[Any, Any]
    number: float
    scales: bool


def parse_changes(what_if: WhatIf) -> list[Change]:
    """Reads the changes as far as that can be done without the log."""
    if isinstance(what_if, Mapping):
        if not all(isinstance(move, tuple) and len(move) == 2 for move in what_if):
            raise UsageError("`what_if` takes pairs of states, as in {('cart', 'checkout'): '+10%'}.")
        return [_parse_change(move, str(amount)) for move, amount in what_if.items()]
    texts = [what_if] if isinstance(what_if, str) else list(map(str, what_if))
    for text in texts:
        if ">" not in text.rpartition("=")[0]:
            raise UsageError(f"--what-if cannot read {text!r}. It takes a move and a change, {_HINT}.")
    return [_parse_change(*text.rsplit("=", 1)) for text in texts]


def _parse_change(move: str | tuple[Any, Any], amount: str) -> Change:
    amount = amount.strip().replace("\N{MINUS SIGN}", "-")
    with suppress(ValueError):
        if re.fullmatch(r"[+-][\d.]+ ?%", amount) and (factor := 1 + float(amount[:-1]) / 100) >= 0:
            return Change(move, factor, scales=True)
        if amount[:1] not in "+-" and 0 <= float(amount) <= 1:
            return Change(move, float(amount), scales=False)
    raise UsageError(
        f"--what-if cannot read the change {amount!r}. It takes a signed percentage from -100% or a chance "
        f"from 0 to 1, {_HINT}."
    )


def _find_move(empirical: EmpiricalModel, move: str | tuple[Any, Any]) -> tuple[int, int]:
    """The codes of a move's two states. In a text, any `>` may be the one that parts them."""

    def codes(state: Any, target: Any) -> tuple[int, int]:
        first = find_state(empirical, state, "--what-if")
        try:
            return first, find_state(empirical, END if target is None else target, "--what-if")
        except DataError:
            if target is not None and str(target).strip() != END:
                raise
        return first, empirical.unknown_state

    if isinstance(move, tuple):
        return codes(*move)
    readings, found = [(move[: at.start()], move[at.end() :]) for at in re.finditer(">", move)], set()
    for reading in readings:
        with suppress(DataError):
            found.add(codes(*reading))
    if len(found) > 1:
        raise UsageError(
            f"--what-if: {move!r} could mean several moves. In Python, give the states as a pair."
        )
    return found.pop() if found else codes(*readings[0])


@dataclass(frozen=True)
class _Edit:
    """A change, laid over the model. Its chances are shares of the state's own steps."""

    name: str
    state: int
    transitions: Codes
    old: float
    new: float
    slope: float  # of the new chance on the old


def _place(moves: Moves, change: Change) -> _Edit:
    empirical = moves.estimate.empirical
    labels = empirical.counts.states["state"]
    state, target = _find_move(empirical, change.move)
    name = f"{labels[state]!r} > {END if target == empirical.unknown_state else repr(labels[target])}"
    at = np.arange(*empirical.offsets[empirical.pair_offsets[state : state + 2]])
    at = at[(moves.target[at] == target) & (moves.chance[at] > 0)]
    if not len(at):
        raise DataError(
            f"--what-if: The policy never makes the move {name} in this log, so nothing says what it pays. "
            f"`rlpe explain --of STATE` lists a state's moves. An ending without a state is {END}."
        )
    old = float(moves.chance[at].sum() / moves.own[state])
    new = old * change.number if change.scales else change.number
    return _Edit(name, state, at, old, new, change.number * change.scales)


@dataclass(frozen=True, eq=False)
class _Scenario:
    """The chain with its edits, solved. The prior, and each state's share of it, stay as they were.

    Transitions fall into *classes*: one for each state's unnamed moves, and then one for each edit.
    """

    moves: Moves
    edits: list[_Edit]

    @cached_property
    def classes(self) -> Codes:
        classes = self.moves.state.copy()
        for at, edit in enumerate(self.edits, len(self.moves.own)):
            classes[edit.transitions] = at
        return classes

    @cached_property
    def class_state(self) -> Codes:
        return np.append(np.arange(len(self.moves.own)), [edit.state for edit in self.edits])

    @cached_property
    def class_factors(self) -> Floats:
        """What each class's chances are multiplied by: new / old, or (1 − Σ new) / (1 − Σ old)."""
        rest = np.ones(len(self.moves.own))
        for state in {edit.state for edit in self.edits}:
            own = [edit for edit in self.edits if edit.state == state]
            old, new = sum(edit.old for edit in own), sum(edit.new for edit in own)
            names = listed([edit.name for edit in own])
            if new > 1 + _TINY:
                raise DataError(
                    f"--what-if would take the chance of {names} from {number(old)} to {number(new)}, "
                    "which is over 1. Ask for a smaller change."
                )
            if old > 1 - _TINY > new:
                raise DataError(
                    f"--what-if: Beside {names}, the log has no move from that state to take the rest "
                    "of the chance. Change another move."
                )
            rest[state] = (1 - new) / (1 - old) if 1 - new > _TINY else 0.0
        return np.append(rest, [edit.new / edit.old for edit in self.edits])

    @cached_property
    def factors(self) -> Floats:
        return self.class_factors[self.classes]

    @cached_property
    def solution(self) -> tuple[Floats, Floats, Floats]:
        """The values, the values one step on, and the visits."""
        moves, estimate = self.moves, self.moves.estimate
        empirical, chain = estimate.empirical, estimate.chain
        offsets = empirical.offsets[empirical.pair_offsets].astype(np.int32)
        cells = moves.carried * self.factors, empirical.transitions.next_state.astype(np.int32), offsets
        matrix = csr_array(cells, shape=(empirical.size, empirical.size))
        matrix.eliminate_zeros()
        matrix.sum_duplicates()
        horizon, gamma = estimate.options.step_horizon, estimate.discounted.largest_discount
        if horizon is None and not self.class_factors.all():
            self._check_endings(matrix)
        system = make_system(matrix, chain.prior_weight, chain.prior.discounted_next_states, horizon, gamma)
        reward = chain.reward + totals(moves.state, moves.paid * (self.factors - 1), empirical.size)
        if isinstance(system, HorizonSystem):
            solved, next_values = system.solve_with_next(reward)
        else:
            solved = system.solve(reward, guess=chain.values)
            next_values = solved.x
        assert estimate.start is not None
        return solved.x, next_values, system.solve_transposed(estimate.start).x.clip(0)

    def _check_endings(self, matrix: Matrix) -> None:
        """Refuses a new loop without a way out, which smoothing would hide."""
        own = self.moves.own
        free = reaching(matrix, (matrix.sum(axis=1) < own * (1 - 1e-12)) | (own == 0))
        if trapped := [edit.name for edit in self.edits if not free[edit.state]]:
            raise DataError(
                f"--what-if: With the change to {trapped[0]}, some episodes would never end. Pass --gamma or "
                "--horizon."
            )

    def half_width(self, result: Evaluation) -> float:
        """The margin of the change in the start value, by the delta method."""
        estimate, errors, moves = result.estimate, result.uncertainty.errors, self.moves
        empirical, chain, rows = estimate.empirical, estimate.chain, estimate.empirical.transitions
        if result.uncertainty.support.start_unsupported:
            return math.inf
        (values, _, visits), start = self.solution, estimate.start
        assert start is not None
        more_visits, factors = visits - estimate.visits, self.factors
        now, before = visits[moves.state], estimate.visits[moves.state]
        worth = moves.worth(chain.next_values)
        old = worth - moves.chance * ratio(totals(moves.state, worth, empirical.size), moves.own)[moves.state]
        terms = (now * self._residuals() - before * old) ** 2
        terms += (moves.chance * (now * factors - before)) ** 2 * rows.reward_variance
        variance = errors.widening**2 * float(terms @ (1 / rows.n))
        # Imagined steps: those of the states whose visits change, and one in each class that was edited.
        variance += np.sum((more_visits * errors.own.states) ** 2)
        variance += np.sum((more_visits[empirical.pair_state] * errors.own.pairs) ** 2)
        stake = (self.class_factors - 1) * ratio(visits * moves.own, empirical.n)[self.class_state]
        variance += float(stake @ stake) * max(errors.variety.usual, errors.variety.jump)
        of_hub = errors.prior.covariance(errors.prior, empirical).sum()
        variance += (more_visits @ chain.prior_weight) ** 2 * of_hub
        if estimate.options.start is None:
            gain = values - chain.values
            variance += float(start @ (gain - start @ gain) ** 2) / (empirical.counts.effective_episodes or 1)
        # An error x in the values moves the answer by reliance · x.
        reliance = totals(rows.next_state, now * moves.carried * (factors - 1), empirical.size)
        correction = result.corrected.correction
        variance += np.sum((reliance @ errors.fit) ** 2) + np.sum(reliance**2 * correction.variance)
        slack = abs(np.sum(reliance * correction.shift)) + abs(reliance @ result.uncertainty.bias)
        slack += np.abs(more_visits) @ (errors.missing + errors.unseen) + 2 * chain.error_bound
        return critical_value(estimate.options.confidence) * math.sqrt(variance) + float(slack)

    def _residuals(self) -> Floats:
        """How far a step of each transition moves its state's edited equation, times its chance:

        factor × (y − ȳ_class) + Σ over the state's edits of slope × (hit − old) × (ȳ_move − ȳ_rest)

        where y = r + γV(s'), and hit is 1 if the step is that edit's move.
        """
        moves, classes, size = self.moves, self.classes, len(self.class_state)
        worth = moves.worth(self.solution[1])
        means = ratio(totals(classes, worth, size), totals(classes, moves.chance, size))
        shifts = np.zeros(size)
        for at, edit in enumerate(self.edits, len(moves.own)):
            gap = edit.slope * (means[at] - means[edit.state])
            shifts[self.class_state == edit.state] -= edit.old * gap
            shifts[at] += gap
        return self.factors * (worth - moves.chance * means[classes]) + moves.chance * shifts[classes]


def compare_what_if(result: Evaluation, changes: Sequence[Change]) -> Comparison:
    """Solves the model with all the changes at once, and sets that beside the log as it is."""
    estimate, base = result.estimate, result.start_value
    if result.options.has_time_horizon:
        raise UsageError("--what-if is not worked out under a --horizon in time. Use --discount instead.")
    if base is None or estimate.start is None:
        raise DataError("The rows are loose steps, so there is no start value to change. Pass --start.")
    if estimate.loops.endless.any():
        raise DataError("Some states lead into a loop that pays for ever. Pass --gamma or --horizon.")
    moves = find_moves(estimate)
    scenario = _Scenario(moves, [_place(moves, change) for change in changes])
    if len({edit.name for edit in scenario.edits}) < len(changes):
        raise UsageError("--what-if names a move twice. Give each move once.")
    gains = scenario.solution[0] - estimate.chain.values
    gain = float(estimate.start @ gains)
    low = high = None
    logged = {"name": _BASELINE, **headline(result.model.counts, result)}
    changed = logged | {"name": _CHANGED, "start_value": base + gain}
    if result.estimate.has_intervals:
        half = scenario.half_width(result)
        low, high, (least, most) = gain - half, gain + half, result.uncertainty.bounds.proven
        changed |= {"low": max(logged["low"] + low, least), "high": min(logged["high"] + high, most)}
    sides = pl.DataFrame([logged, changed], {"name": pl.String, **HEADLINE})
    differences = pl.DataFrame({"name": [_CHANGED], "baseline": [_BASELINE], "difference": [gain]})
    differences = _with_interval(differences, low, high)
    edits = [f"{edit.name} went from {percent(edit.old)} to {percent(edit.new)}" for edit in scenario.edits]
    sentences = [
        f"If the chance of {listed(edits)}, the start value would change by "
        f"{with_interval(gain, low, high)}, from {number(base)} to {number(base + gain)}.",
        ALL_ELSE,
    ]
    if result.corrected.applied:
        sentences.append("The change is the model's. Its interval allows for the correction of the values.")
    return Comparison(
        result,
        tuple(Finding("what_if", text) for text in sentences),
        "scenarios",
        _BASELINE,
        _CHANGED if gain > 0 else _BASELINE,
        sides.select("name", "start_value", "low", "high", "episodes", "steps"),
        differences,
        _state_differences(result, gains),
        {_BASELINE: result},
    )


def _with_interval(table: pl.DataFrame, low: float | None, high: float | None) -> pl.DataFrame:
    table = table.with_columns(low=pl.lit(low, pl.Float64), high=pl.lit(high, pl.Float64))
    return table.with_columns(clear=(pl.col("low") > 0) | (pl.col("high") < 0))


def _state_differences(result: Evaluation, gains: Floats) -> pl.DataFrame:
    """Each logged state's change, the largest first, without intervals."""
    empirical, values = result.estimate.empirical, result.corrected.values
    figures = pl.DataFrame({"value": values + gains, "baseline_value": values, "difference": gains})
    labels = empirical.counts.states.select("state", name=pl.lit(_CHANGED), baseline=pl.lit(_BASELINE))
    table = labels.hstack(figures.head(-1)).filter(((empirical.n > 0) & ~empirical.terminal)[:-1])
    size = pl.col("difference").abs().cast(pl.Float32)
    return _with_interval(table.sort(size, descending=True, maintain_order=True), None, None)
