"""A solved chain's logged moves, one for each transition, in a form whose chances can be changed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from rlpe_offline.model.empirical import Codes, Floats, ratio, totals
from rlpe_offline.model.estimate import Estimate


@dataclass(frozen=True, eq=False)
class Moves:
    """The part of the chain that a state's own steps decide. The rest is the prior's:

        V(s) = Σ over its transitions of (paid + carried × V(s')) + the prior's part

    A cut step is shared out among the transitions that stand in for it.
    """

    estimate: Estimate
    state: Codes
    chance: Floats
    paid: Floats  # chance × reward
    carried: Floats  # chance × discount, and 0 at an ending

    @cached_property
    def target(self) -> Codes:
        """The next state. It is the unknown state for an ending that names none, and `size` after a cut."""
        empirical = self.estimate.empirical
        rows = empirical.transitions
        target: Codes = rows.next_state + ((rows.next_state == empirical.unknown_state) & ~rows.ends)
        return target

    @cached_property
    def own(self) -> Floats:
        """For each state, the chance that its own steps decide."""
        return totals(self.state, self.chance, self.estimate.empirical.size)

    def worth(self, next_values: Floats) -> Floats:
        """For each transition, chance × (r + γV(s'))."""
        return self.paid + self.carried * next_values[self.estimate.empirical.transitions.next_state]


def find_moves(estimate: Estimate) -> Moves:
    """Lays the policy and the discount over the transitions."""
    empirical, rows = estimate.empirical, estimate.empirical.transitions
    chance = empirical.per_transition(estimate.chain.own_weight) * empirical.probability
    amounts = chance, chance * rows.reward, chance * estimate.discounted.discount * ~rows.ends
    state = empirical.pair_state[empirical.pair]
    return Moves(estimate, state, *(_share_out_cuts(estimate, own) for own in amounts))


def _share_out_cuts(estimate: Estimate, amounts: Floats) -> Floats:
    """Hands what cut steps hold to their pair's open steps, else to their state's."""
    empirical, cuts = estimate.empirical, estimate.successors.cuts
    if cuts is None:
        return amounts
    at = cuts.transitions[cuts.state_open[empirical.pair_state[empirical.pair[cuts.transitions]]] > 0]
    of_pairs = totals(empirical.pair[at], amounts[at], len(empirical.pair_state))
    of_states = ratio(empirical.by_state(of_pairs * (cuts.pair_open == 0)), cuts.state_open)
    gained = ratio(of_pairs, cuts.pair_open) + of_states[empirical.pair_state] * empirical.pair_weight
    shared = amounts + cuts.open_probability * empirical.per_transition(gained)
    shared[at] = 0
    return shared
