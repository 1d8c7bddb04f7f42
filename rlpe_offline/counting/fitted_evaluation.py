"""Fitted evaluation: the value of each sampled observation, under the logged policy or another.

Each round fits V to the returns y, and then takes them anew, from the last step backwards:

    y = V + Σₐ π(a) A(a) + ρ (δ − A(taken)) + γ λ (y' − V')        δ = r + γ V' − V

A is a forest's fit of δ for each action. It is fitted apart from V, beside which an action's effect is too
small for a tree to split on. ρ is π / propensity, or 1 without propensities. See docs/continuous.md.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpe_offline.counting.regression import (
    Cases,
    Floats,
    Forest,
    Regression,
    Scale,
    Waves,
    explain,
    find_relevance,
)
from rlpe_offline.steps.codes import Codes, changes, linear_recurrence

_TRACE = 0.85  # λ
_FEWEST_PIECES = 20
_ROUNDS, _MOST_ROUNDS = 6, 60
_PAIRS, _LAST_PAIRS = 2, 16
_FAINT = 0.1  # the relevance of a feature that only single steps show


@dataclass(frozen=True, eq=False)
class Walks:
    """Sampled steps as arrays. The points are their observations, and then the next ones at the cuts."""

    cases: Cases
    reward: Floats
    discount: Floats  # 0 where the episode ends
    successor: Codes  # a point. Where the next observation was not logged, the step's own stands in
    goes_on: NDArray[np.bool_]  # the next step is the one below

    @classmethod
    def of(cls, steps: pl.DataFrame, scale: Scale, gamma: float) -> Self:
        """From the steps of an `EpisodeSample` with observations."""
        size, ends = steps.height, steps["ends"].to_numpy()
        points, after = (
            scale.points(steps[name].struct.unnest()) for name in ("observation", "next_observation")
        )
        is_logged = steps["next_state"].is_not_null().to_numpy() & ~ends
        goes_on = is_logged & np.append(
            steps["linked"].to_numpy()[1:] & (after[:-1] == points[1:]).all(1), False
        )
        cuts, successor = np.flatnonzero(is_logged & ~goes_on), np.arange(size) + goes_on
        successor[cuts] = size + np.arange(len(cuts))
        begins = changes(steps["episode"].to_numpy())
        begins[:: max(size // _FEWEST_PIECES, 1)] |= begins.sum() < _FEWEST_PIECES
        piece, weight = np.cumsum(begins) - 1, steps["weight_sum"].to_numpy()
        cases = Cases(np.vstack([points, after[cuts]]), weight / weight.mean(), np.append(piece, piece[cuts]))
        return cls(cases, steps["reward"].to_numpy(), gamma * ~ends, successor, goes_on)

    @property
    def reach(self) -> float:
        """About how many steps matter to a return."""
        return 1 / max(1 - float(np.average(self.discount, weights=self.cases.weight)), 1 / self.cases.size)

    @property
    def bounds(self) -> tuple[float, float]:
        """All that a value can be, given the rewards."""
        longest = 1 / max(1 - float(self.discount.max()), 1e-12)
        low, high = float(self.reward.min()), float(self.reward.max())
        return min(low, low * longest), max(high, high * longest)

    def surprises(self, values: Floats) -> Floats:
        """δ = r + γ V' − V."""
        return self.reward + self.discount * values[self.successor] - values[: self.cases.size]

    def returns(self, values: Floats, surprises: Floats, trace: float) -> Floats:
        """y = V + δ + γ λ (y' − V')."""
        carried = np.roll(trace * self.discount * self.goes_on, 1)
        return values[: self.cases.size] + linear_recurrence(surprises, carried, backwards=True)


@dataclass(frozen=True, eq=False)
class Choices:
    """The action of each step, and the chances that the policy to judge gives all actions there."""

    action: Codes
    chances: Floats
    propensity: Floats | None = None

    def redirect(self, cases: Cases, surprises: Floats, random: np.random.Generator) -> Floats:
        """What each step's δ would have been under the policy: Σₐ π(a) A(a) + ρ (δ − A(taken))."""
        size, taken = cases.size, self.action
        actions = np.flatnonzero(self.chances.any(0))
        marks = np.eye(self.chances.shape[1], dtype=np.float32)
        pairs = Cases(np.hstack([cases.points[:size], marks[taken]]), cases.weight, cases.piece[:size])
        _, (own, *others) = Forest.fit(pairs, surprises, _PAIRS, random, marks[actions])
        ratio = np.ones(size)
        if self.propensity is not None:
            np.divide(self.chances[np.arange(size), taken], self.propensity, ratio, where=self.propensity > 0)
        expected: Floats = np.einsum("sa,as->s", self.chances[:, actions], others)
        return np.asarray(expected + ratio * (surprises - own))


@dataclass(frozen=True, eq=False)
class ValueFit:
    """The fitted values. Those of the steps come from models that did not see their episodes."""

    regression: Regression
    of_steps: Floats
    of_actions: Floats  # each step's r + γ V'
    returns: Floats  # y
    bounds: tuple[float, float]


def fit_values(walks: Walks, choices: Choices | None = None, *, quick: bool = False) -> ValueFit:
    """Evaluate the logged policy, or that of `choices`. `quick` is enough to group observations by."""
    random, cases = np.random.default_rng(0), walks.cases
    values = np.full(len(cases.points), np.average(walks.reward, weights=cases.weight) * walks.reach)
    returns = walks.returns(values, walks.surprises(values), 1.0)
    relevance = find_relevance(cases, returns, random)
    waves, rounds = Waves.draw(cases, relevance, random), 2 if quick else _ROUNDS
    if choices:  # the returns start as the logged ones, and a round carries the change 1 / (1 − λ) steps back
        rounds = min(_MOST_ROUNDS, rounds + math.ceil(3 * walks.reach * (1 - _TRACE)))
    for number in range(rounds):
        values = Regression.fit(waves, returns, _PAIRS, random).held_out.clip(*walks.bounds)
        surprises = walks.surprises(values)
        surprises = choices.redirect(cases, surprises, random) if choices else surprises
        returns = walks.returns(values, surprises, _TRACE)
        # One step has far less noise than a return, so it shows features that the returns did not.
        if number == 1 and (overlooked := explain(cases, surprises) & (relevance < _FAINT)).any():
            waves = Waves.draw(cases, np.where(overlooked, _FAINT, relevance), random)
    fitted = Regression.fit(waves, returns, _PAIRS if quick else _LAST_PAIRS, random)
    values = fitted.held_out.clip(*walks.bounds)
    of_steps = values[: cases.size]
    return ValueFit(fitted, of_steps, of_steps + walks.surprises(values), returns, walks.bounds)
