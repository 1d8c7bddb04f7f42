"""The sampled episodes as arrays, and the returns that they show. The correction and the checks read them."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlpe_offline.counting.sample import EpisodeSample
from rlpe_offline.model.empirical import EmpiricalModel, Flags, Floats, ratio, totals
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.solver.horizon import HorizonSystem
from rlpe_offline.steps.codes import Codes, changes, find_sorted, linear_recurrence, pack, stable_order

FEW_EPISODES = 30
TIME_BLOCKS = 1000  # that a log with few episodes is divided into
_REACHES_A_PIECE = 10
_HEAVIEST = 10  # the most episodes that one may stand for
_FEWEST_STANDING_IN = 5
_MOST_VALUES = 10_000_000  # places × numbers of steps to go
_FEWEST_KNOTS = 32


class StepArrays:
    """A log's single steps as arrays, cut into stretches in which each step leads to the next.

    Arrays are over steps unless they say otherwise. Codes, rows and pairs are those of `empirical`, which
    may have counted many more steps than these.
    """

    def __init__(self, logged: EpisodeSample, empirical: EmpiricalModel) -> None:
        self.logged, self.empirical = logged, empirical
        self.size = logged.steps.height
        self.episode: Codes = self.column("episode")
        self.state: Codes = self.column("state").astype(np.intp)  # numpy would convert it for every look-up
        self.next_state: Codes = logged.steps["next_state"].fill_null(empirical.unknown_state).to_numpy()
        self.ends: Flags = self.column("ends")
        self.reward: Floats = self.column("reward")
        self.n, self.weight_sum, self.weight_sq_sum = map(self.column, ("n", "weight_sum", "weight_sq_sum"))

    def column(self, name: str) -> NDArray[Any]:
        return self.logged.steps[name].to_numpy()

    @cached_property
    def pair(self) -> Codes:
        return self._pairs_of(slice(None))

    def _pairs_of(self, at: Codes | slice) -> Codes:
        empirical, actions = self.empirical, np.int64(len(self.empirical.counts.actions))
        logged = empirical.pair_state * actions + empirical.pair_action
        return find_sorted(logged, self.state[at] * actions + self.column("action")[at])

    @cached_property
    def row(self) -> Codes:
        """Each step's transition."""
        return self.rows_of(slice(None))

    def rows_of(self, at: Codes | slice) -> Codes:
        """The transitions of some steps."""
        rows, size = self.empirical.transitions, self.empirical.size

        def key(pair: Codes, next_state: Codes, ends: Flags) -> Codes:
            return 2 * (pair * size + (next_state + 1) % size) + ends  # the unknown state sorts first

        logged = key(self.empirical.pair, rows.next_state, rows.ends)
        return find_sorted(logged, key(self._pairs_of(at), self.next_state[at], self.ends[at]))

    @cached_property
    def row_stops(self) -> Flags:
        """For each row, whether its step ends the episode or enters a terminal."""
        rows = self.empirical.transitions
        stops: Flags = rows.ends | self.empirical.terminal[rows.next_state]
        return stops

    @cached_property
    def row_hidden(self) -> Flags:
        """For each row, whether its step was cut before its next state was logged."""
        rows = self.empirical.transitions
        hidden: Flags = ~rows.ends & (rows.next_state == self.empirical.unknown_state)
        return hidden

    @cached_property
    def linked(self) -> Flags:
        """The step above led here. Where rows are missing, it names another next state."""
        linked = self.column("linked").copy()
        linked[1:] &= ~self.ends[:-1] & (self.next_state[:-1] == self.state[1:])
        return linked

    @cached_property
    def stretch(self) -> Codes:
        return np.cumsum(~self.linked, dtype=np.int32) - 1

    @cached_property
    def stops(self) -> Codes:
        """For each stretch, the position just after its last step."""
        return np.append(np.flatnonzero(~self.linked)[1:], self.size)

    @cached_property
    def no_episodes(self) -> str | None:
        """Why the steps cannot be followed through episodes, if they cannot."""
        if self.empirical.counts.episodes is None:
            return "the rows are loose steps, not episodes. If a column names the episodes, pass --episode"
        if self.repeats and self.varies_within_episodes(self.n):
            return "--weight changes within an episode, so its rows are not one episode's steps"
        return None

    def varies_within_episodes(self, of_steps: NDArray[Any]) -> bool:
        return bool((changes(of_steps) & ~changes(self.episode)).any())

    @cached_property
    def repeats(self) -> bool:
        """Whether some rows stand for several."""
        return bool(self.n.max() > 1)

    def first_visits(self, piece: Codes) -> Codes:
        """The position at which each state first occurs in each piece of the log."""
        key = [(piece, int(piece.max()) + 1), (self.state, self.empirical.size)]
        order, ordered = stable_order(*pack(key))
        return order[changes(ordered)]


class Returns:
    """The returns that the log shows. Where a stretch is cut, the model's value there stands for the rest.

    A *place* is where a stretch leaves off: a state, a row that hides its next state, or the end.
    """

    def __init__(self, sample: StepArrays, estimate: Estimate) -> None:
        self.sample, self.estimate = sample, estimate
        empirical, system = estimate.empirical, estimate.chain.system
        self.horizon = system.steps if isinstance(system, HorizonSystem) else 2**62
        last = sample.stops - 1
        ends, place = sample.ends[last], sample.next_state[last].astype(np.intp)
        self.was_cut: Flags = ~(ends | empirical.terminal[place])  # of each stretch
        hidden = ~ends & (place == empirical.unknown_state)
        rows = sample.rows_of(last[hidden]) if hidden.any() else np.zeros(0, np.intp)
        self._hidden, which = np.unique(rows, return_inverse=True)
        place[hidden], place[ends] = empirical.size + which, -1
        self.place: Codes = place  # of each stretch

    # Discounts

    @cached_property
    def factors(self) -> Floats:
        """Each step's discount on what follows it. All the other discounts here are made from these."""
        if "discount" in self.sample.logged.steps.columns:  # by its own wait
            return self.sample.column("discount")
        discount = self.estimate.discounted.discount
        if isinstance(discount, np.ndarray):
            return discount[self.sample.row]
        return np.broadcast_to(float(discount), self.sample.size)

    @cached_property
    def carried(self) -> Floats:
        """The factor of the step that led to each step, and 0 where a stretch begins."""
        carried = self.sample.linked.astype(float)
        carried[1:] *= self.factors[:-1]
        return carried

    def discount(self, at: Codes, later: Codes) -> Floats:
        """The product of the factors from each position up to a later one."""
        if self.undiscounted:
            return np.ones(len(at))
        return np.exp(self._log_discounts[later] - self._log_discounts[at])

    @cached_property
    def undiscounted(self) -> bool:
        return bool((self.factors == 1).all())

    @cached_property
    def usual_factor(self) -> float:
        return float(self.factors.mean())

    @property
    def reach(self) -> float:
        """About how many steps matter to a return."""
        by_discount = math.inf if self.undiscounted else 1 / (1 - self.usual_factor)
        return min(self.estimate.options.step_horizon or math.inf, by_discount)

    @cached_property
    def _log_discounts(self) -> Floats:
        return np.append(0.0, np.cumsum(np.log(self.factors.clip(1e-300))))

    # Returns

    def lengths(self, at: Codes) -> Codes:
        """How many steps the log shows from each of these positions on."""
        return self.sample.stops[self.sample.stretch[at]] - at

    def following(self, at: Codes) -> Floats:
        """The return from each position."""
        lengths = self.lengths(at)
        rest = self.worth(self.place[self.sample.stretch[at]], self.horizon - lengths)
        returns: Floats = self._sums[at] + self.discount(at, at + lengths) * rest
        beyond = np.flatnonzero(lengths > self.horizon)
        later = at[beyond] + self.horizon
        returns[beyond] -= self.discount(at[beyond], later) * self._sums[later]
        return returns

    def unshown(self, at: Codes) -> Floats:
        """The discount at which the model takes over each return; 0 if it never does."""
        lengths = self.lengths(at)
        cut = self.was_cut[self.sample.stretch[at]] & (lengths < self.horizon)
        return cut * self.discount(at, at + lengths)

    def cut_states(self, at: Codes) -> Codes:
        """The last state that the log shows of each return."""
        last = self.sample.stops - 1
        shown = (self.place >= 0) & (self.place < self.estimate.empirical.size)
        return np.where(shown, self.place, self.sample.state[last])[self.sample.stretch[at]]

    @cached_property
    def surprises(self) -> Floats:
        """Each step's r + γV(s') − V(s)."""
        sample, chain = self.sample, self.estimate.chain
        surprises: Floats = chain.next_values[sample.next_state]
        surprises[sample.stops - 1] = self._at_places(chain.next_values)[self.place]
        surprises *= self.factors
        surprises += sample.reward
        surprises -= chain.values.take(sample.state)
        return surprises

    @cached_property
    def stand_ins(self) -> Floats:
        """How much more each step counts than the one before, to stand in for episodes cut at that age."""
        return self._kaplan_meier[0]

    def left_to_model(self, of_states: Floats) -> Floats:
        """For each step's return, the discounted amount in the state where no episode shows what follows."""
        sample = self.sample
        if not self.was_cut.any():
            return np.zeros(sample.size)
        if self.estimate.options.horizon is not None:
            at = np.arange(sample.size)
            return self.unshown(at) * of_states[self.cut_states(at)]
        last, amounts = sample.stops - 1, np.zeros(sample.size)
        amounts[last] = self._kaplan_meier[1] * self.factors[last] * of_states[self.cut_states(last)]
        return linear_recurrence(amounts, self.carried * self.stand_ins, backwards=True)

    @cached_property
    def _kaplan_meier(self) -> tuple[Floats, Floats]:
        """At each age, the episodes that go on take over the weight of those that are cut.

        Gives `stand_ins`, and the share of each stretch's cut that they leave to the model. Under a horizon
        they leave it all, since a later step's surprise then depends on where the return began.
        """
        sample, cut = self.sample, self.was_cut
        if self.estimate.options.horizon is not None or not cut.any():
            return np.broadcast_to(1.0, sample.size), cut.astype(float)
        lengths = np.diff(sample.stops, prepend=0)
        age, ages = np.arange(sample.size) - (sample.stops - lengths)[sample.stretch], lengths.max() + 1
        live = ~sample.empirical.terminal[sample.state]
        lost = totals(lengths, cut * sample.weight_sum[sample.stops - 1], ages)
        shown = totals(age, live * sample.weight_sum, ages)
        enough = totals(age, live * sample.n, ages) >= _FEWEST_STANDING_IN
        gains = np.cumsum(np.log1p(enough * ratio(lost, shown))).clip(max=math.log(_HEAVIEST))
        extra = np.expm1(np.diff(gains, prepend=0.0))
        return 1 + live * extra[age], cut * (1 - ratio(extra * shown, lost)).round(9)[lengths]

    @cached_property
    def piece_length(self) -> int | None:
        """How many steps count as one episode, in a log with few episodes that are far longer than that."""
        length = _REACHES_A_PIECE * self.reach
        if self.sample.logged.episodes["n"].sum() >= FEW_EPISODES or self.sample.size < FEW_EPISODES * length:
            return None
        return max(math.ceil(length - 1e-6), 1)

    @cached_property
    def pieces(self) -> Codes:
        """Numbers the pieces of the log whose returns count as independent: episodes, or parts of them."""
        if self.piece_length is None:
            return self.sample.episode
        begins = changes(self.sample.episode)
        begins[:: self.piece_length] = True
        return np.cumsum(begins, dtype=np.int32)

    def worth(self, places: Codes, left: Any) -> Floats:
        """The model's value of each place with this many steps to go."""
        knots, worths = self._worths
        if knots[-1] < len(knots):
            return np.asarray(worths[np.clip(left, 0, knots[-1]), places])
        between = np.interp(left, knots, np.arange(len(knots)))
        below = np.minimum(between.astype(np.intp), len(knots) - 2)
        low, high = worths[below, places], worths[below + 1, places]
        return np.asarray(low + (between - below) * (high - low))

    @cached_property
    def _sums(self) -> Floats:
        return linear_recurrence(self.sample.reward, self.carried, backwards=True)

    @cached_property
    def _worths(self) -> tuple[Codes, Floats]:
        """Numbers of steps to go, and a row of the places' values for each.

        Without a horizon or cuts, any number from 1 is alike. If all the rows would take too much memory,
        the numbers thin out as they grow, and `worth` interpolates.
        """
        chain = self.estimate.chain
        places = self._at_places(chain.values)
        if self.estimate.options.step_horizon is None or not self.was_cut.any():
            return np.arange(2), np.stack([np.zeros(len(places)), places])
        knots: Codes = np.arange(self.horizon + 1)
        if self.horizon > (most := max(_MOST_VALUES // len(places), _FEWEST_KNOTS)):
            knots = np.unique(np.append(0, np.geomspace(1, self.horizon, most).round().astype(np.intp)))
        worths, values = np.zeros((len(knots), len(places))), np.zeros(len(chain.values))
        for worth, steps in zip(worths[1:], np.diff(knots), strict=True):
            for _ in range(steps):
                values = chain.reward + chain.step(values)
            worth[:] = self._at_places(values)
        return knots, worths

    def _at_places(self, values: Floats) -> Floats:
        hidden = self.estimate.successors.values_after(values)[self._hidden] if len(self._hidden) else []
        return np.concatenate([values, hidden, [0.0]])
