"""Loops that never end, which matter when nothing is discounted.

They are found on the logged graph, before smoothing, which would hide them. See docs/method.md#loops.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array, diags_array

from rlpe_offline.model.empirical import Codes, EmpiricalModel, Flags, Floats, Matrix, ratio, too_few, totals
from rlpe_offline.model.policy import Policy
from rlpe_offline.model.successors import Successors
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.solver import System
from rlpe_offline.solver.graph import closed_classes, reaching

_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Loops:
    """What the endless loops of a policy mean for each state."""

    settled: Flags  # states whose value needs no solve
    value: Floats  # 0 in a loop that pays nothing; ±inf or NaN for one that pays, and whatever reaches it
    leak: Floats  # the chance per step of leaving a loop that was logged too briefly to believe

    @classmethod
    def none(cls, size: int) -> Loops:
        return cls(np.zeros(size, bool), np.zeros(size), np.zeros(size))

    @property
    def endless(self) -> Flags:
        return ~np.isfinite(self.value)


def find_loops(successors: Successors, policy: Policy, P: Matrix, options: ModelOptions) -> Loops:
    """Find the loops that neither end nor are discounted. `successors` and `P` are discounted."""
    empirical = successors.empirical
    if options.step_horizon is not None or successors.largest_discount < 1:
        return Loops.none(empirical.size)
    ends = (empirical.by_state(policy.mix * successors.pair_stops) > 0) | empirical.terminal
    classes = closed_classes(P, ends | empirical.unseen)

    def of_states(of_pairs: Floats, pool: Floats | None = None) -> Floats:
        mean = empirical.by_state(policy.mix * of_pairs)
        mean[empirical.unknown_state] = 0 if pool is None else pool @ of_pairs
        return mean

    # A loop can leak only to a hub that finds an ending.
    for leak in (_leaks(empirical, policy, classes, options), np.zeros(empirical.size)):
        loops = _settle(empirical, P, of_states, np.where(leak > 0, -1, classes), leak)
        pool = pool_shares(empirical, policy.mix, loops, ratio(1.0, empirical.n))
        exits = (empirical.terminal | loops.settled).astype(float)
        if not pool.any() or pool @ successors.pair_stops > 0 or pool @ successors.expected(exits) > 0:
            return loops
    # The hub fills the holes, so without an ending it closes one more loop.
    P = csr_array(P + _through_hub(empirical, successors.arrivals(pool)))
    return _settle(empirical, P, partial(of_states, pool=pool), closed_classes(P, ends), leak)


def smoothable(empirical: EmpiricalModel, loops: Loops) -> Flags:
    """The pairs that take part in smoothing: all but those of terminals and settled states."""
    return ~(empirical.terminal | loops.settled)[empirical.pair_state]


def pool_shares(empirical: EmpiricalModel, mix: Floats, loops: Loops, of_states: Floats) -> Floats:
    """Each pair's share of a pool of this fraction of each state's steps, with this mix of actions."""
    pool = smoothable(empirical, loops) * (of_states * empirical.weight_sum)[empirical.pair_state] * mix
    return pool / float(pool.sum() or 1)


def _leaks(empirical: EmpiricalModel, policy: Policy, classes: Codes, options: ModelOptions) -> Floats:
    """Give each member of a doubtful loop the chance 1 / (n + 1) of leaving it.

    Short logs make false loops, so a loop with a starved member is doubted if the log's episodes do end.
    """
    member = classes >= 0
    if (
        options.smoothing != "auto"
        or not member.any()
        or not (empirical.pair_ends.any() or empirical.terminal.any())
    ):
        return np.zeros(empirical.size)
    n = ratio(1.0, empirical.by_state(policy.mix**2 / empirical.pair_n))  # of the pairs that the policy takes
    doubted = np.isin(classes, classes[member & too_few(n, options.min_count)])
    return np.where(doubted, 1 / (n + 1), 0.0)


def _through_hub(empirical: EmpiricalModel, next_states: Floats) -> Matrix:
    """Make the edges from every unseen state to the unknown one, and from there by the hub's step."""
    holes, lands = np.flatnonzero(empirical.unseen[:-1]), np.flatnonzero(next_states)
    source = np.concatenate([holes, np.full(len(lands), empirical.unknown_state)])
    target = np.concatenate([np.full(len(holes), empirical.unknown_state), lands])
    chance = np.concatenate([np.ones(len(holes)), next_states[lands]])
    return csr_array((chance, (source, target)), shape=(empirical.size, empirical.size))


def _settle(
    empirical: EmpiricalModel, P: Matrix, of_states: Callable[[Floats], Floats], classes: Codes, leak: Floats
) -> Loops:
    """Value the loops, and the states that reach one that pays. `of_states` averages over a state's pairs."""
    member = classes >= 0
    value = np.zeros(len(classes))
    if member.any():
        stakes = empirical.by_pair(
            empirical.probability
            * (np.abs(empirical.transitions.reward) + np.sqrt(empirical.transitions.reward_variance))
        )
        value[member] = _class_totals(P, of_states(empirical.pair_reward), of_states(stakes), classes)[
            classes[member]
        ]
        value = without_bound(*(reaching(P, ~(sign * value <= 0)) for sign in (1, -1)))
    return Loops(member | (value != 0), value, leak * (value == 0))


def without_bound(rises: Flags, falls: Flags) -> Floats:
    """inf where a total rises for ever, −inf where it falls, NaN where it does both, and else 0."""
    return np.select([rises & falls, rises, falls], [np.nan, np.inf, -np.inf], 0.0)


def _class_totals(P: Matrix, reward: Floats, stakes: Floats, classes: Codes) -> Floats:
    """What each class pays for ever: 0, ±inf by the sign of its mean reward, or NaN if its rewards cancel.

    `reward` is each state's mean reward, and `stakes` their size whatever the sign.
    """
    members = np.flatnonzero(classes >= 0)
    # A reward that is 0 but for rounding counts both ways.
    rises, falls = (
        totals(classes[members], (sign * reward + _ROUNDING * stakes)[members] > 0, classes.max() + 1) > 0
        for sign in (1, -1)
    )
    total = without_bound(rises, falls)
    mixed = members[np.isnan(total[classes[members]])]
    if len(mixed):
        # The mean reward has the sign of a round trip from any one member back to itself.
        names, home = np.unique(classes[mixed], return_index=True)
        away = np.ones(len(mixed))
        away[home] = 0
        system = System(csr_array(P[mixed][:, mixed] @ diags_array(away)))
        trip = system.solve(reward[mixed])
        noise = trip.error_bound + _ROUNDING * system.solve(stakes[mixed]).x[home]
        total[names] = without_bound(trip.x[home] >= -noise, trip.x[home] <= noise)
    return total
