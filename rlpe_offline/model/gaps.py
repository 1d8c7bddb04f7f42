"""The gaps between the logged returns and the model's values, and their noise.

The correction and `check` both rest on them. See docs/method.md#the-correction.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise, starmap

import numpy as np

from rlpe_offline.counting.batches import map_in_threads
from rlpe_offline.model.empirical import Flags, Floats, ratio, too_few, totals
from rlpe_offline.model.episodes import Returns
from rlpe_offline.model.pricing import TimedModel, returns_within_horizon
from rlpe_offline.steps.codes import Codes, changes, linear_recurrence, stable_order

_FEWEST_EPISODES = 5  # for a group's own gap to be evidence
_MOST_PARTS = 6  # whose gaps are measured, since each takes a pass over the sample
_STEPS_AT_ONCE = 2**17  # which the processor's cache holds
_ROUNDING = 1e-7  # of the largest return


@dataclass(frozen=True, eq=False)
class Gaps:
    """How far the logged returns lie from the model, in each of some groups of steps, such as the states."""

    n: Floats  # steps; this and `episodes` are effective numbers under survey weights
    episodes: Floats  # m
    gap: Floats  # D = the mean of G − V
    return_variance: Floats  # σ, of one return if the log is Markov
    markov: Floats  # M₀ = σ c / n², the variance of the mean return if the log is Markov
    clustered: Floats  # ss / n², that variance as the episodes show it
    shared: Floats  # the part of it that the model's own error surely has too

    @property
    def firm(self) -> Flags:
        return ~too_few(self.episodes, _FEWEST_EPISODES)

    def noise(self, scale: float = 1.0) -> Floats:
        """The variance of each gap, with M₀ taken `scale` times. Few episodes lean on M₀:

        M = max(M₀, (m ss/n² + 5 M₀) / (m + 4))        noise = M − min(shared, M / 2)
        """
        markov, m = scale * self.markov, self.episodes
        of_mean = np.maximum(markov, (m * self.clustered + 5 * markov) / (m + 4))
        noise: Floats = of_mean - np.minimum(self.shared, of_mean / 2)
        return noise

    @cached_property
    def say(self) -> Floats:
        """u = √(σ / noise), scaled to sum to 1: each firm group's share in judging the gaps together."""
        say = self.firm * np.sqrt(ratio(self.return_variance, self.noise()))
        return say / float(say.sum() or 1)

    @cached_property
    def scatter(self) -> float:
        """Σ u D² / noise, over its limit 1.5 + 2.5 √(2 Σ u²). Above 1 the gaps are beyond chance."""
        limit = 1.5 + 2.5 * math.sqrt(2 * self.say @ self.say)
        return float(self.say @ ratio(self.gap**2, self.noise())) / limit


def _scaled(of_steps: Floats, factors: Floats | Flags | float) -> Floats:
    """The product, without a copy if the factors are all 1, as in most logs they are."""
    return of_steps if np.all(factors == 1) else of_steps * factors


def _carried_between(carried: Floats, before: Codes, later: Codes) -> Floats:
    """The product of the factors that carry each of some steps to a later one."""
    logs = np.cumsum(np.log(carried.clip(1e-30)))
    between: Floats = np.exp((logs.take(later) - logs.take(before)).clip(-100))
    return between


class Evidence:
    """What the sampled returns say about the logged policy's model.

    Arrays are over the sampled steps unless they say otherwise. The steps of terminals and of states in
    endless loops weigh nothing here, since their values need no correction.
    """

    def __init__(self, returns: Returns) -> None:
        self.returns, self.sample, self.estimate = returns, returns.sample, returns.estimate
        empirical = self.estimate.empirical
        self.movable: Flags = ~(empirical.terminal | empirical.unseen | self.estimate.loops.settled)
        self._state, self._size = self.sample.state, empirical.size
        self._moves = self.movable[self._state]
        self.weight = _scaled(self.sample.weight_sum, self._moves)
        self._weight_sq = _scaled(self.sample.weight_sq_sum, self._moves)
        self._is_even = bool((self.weight == 1).all() and (self._weight_sq == 1).all())
        self._share = empirical.sampled_share
        # For the noise alone, a horizon counts as a discount of the same reach.
        self._carried = _scaled(_scaled(returns.carried, returns.stand_ins), math.exp(-1 / returns.horizon))

    @cached_property
    def plain_misses(self) -> Floats:
        """G − V, with the model's value in place of all that follows a cut."""
        returns, empirical = self.returns, self.estimate.empirical
        if isinstance(empirical, TimedModel) and empirical.pricing.countdown:
            return returns_within_horizon(empirical) - self.estimate.chain.values[self._state]
        if self.estimate.options.horizon is None:
            return linear_recurrence(returns.surprises, returns.carried, backwards=True)
        return returns.following(np.arange(self.sample.size)) - self.estimate.chain.values[self._state]

    @cached_property
    def misses(self) -> Floats:
        """G − V, where the episodes that went on stand in for those that were cut."""
        if (self.returns.stand_ins == 1).all():
            return self.plain_misses
        return linear_recurrence(self.returns.surprises, self._carried, backwards=True)

    @property
    def earned(self) -> Floats:
        """G."""
        earned: Floats = self.estimate.chain.values.take(self._state)
        earned += self.plain_misses
        return earned

    def mean(self, of_steps: Floats) -> float:
        return float(self.weight @ of_steps / (self.weight.sum() or 1))

    def state_means(self, of_steps: Floats) -> Floats:
        return ratio(totals(self._state, self._weighted(of_steps), self._size), self._state_weights[0])

    def _weighted(self, of_steps: Floats) -> Floats:
        return of_steps if self._is_even else self.weight * of_steps

    def _weight_sums(self, group: Codes, size: int) -> tuple[Floats, Floats]:
        """Each group's Σ weight and Σ weight²."""
        if self._is_even:
            return (steps := np.bincount(group, minlength=size).astype(float)), steps
        return totals(group, self.weight, size), totals(group, self._weight_sq, size)

    @cached_property
    def states(self) -> Gaps:
        return self.gaps(self._state, self._size, self.misses)

    @cached_property
    def by_part(self) -> tuple[Codes, Gaps] | None:
        """If states borrow from their parts: each state's level of one part, and the gaps of those levels.

        The part is the one that shows the clearest gaps. Its levels may show what no thin state does.
        """
        if self.estimate.chain.prior.parts is None:
            return None
        counts = self.estimate.empirical.counts
        ranks = (counts.states[part].rank("dense").fill_null(0) for part in counts.parts[:_MOST_PARTS])
        levels = (np.append(rank.to_numpy().astype(np.intp), 0) for rank in ranks)
        found = ((level, self.gaps(level[self._state], level.max() + 1, self.misses)) for level in levels)
        return max(found, key=lambda part: part[1].scatter)

    @cached_property
    def mean_gap_noise(self) -> float:
        """The variance of the mean of `misses`. Each step's surprise counts in every return that holds it:

        Σ v (a² − f ā (2 a − ā)) / N²        where a = 1 + γ × the previous step's a

        Fitting the model takes ā, about the state's mean of a, back out. f is the sampled share of the log.
        """
        age = linear_recurrence(self._moves.astype(float), self._carried)
        own, borrowed = self.state_means(age), self.estimate.chain.prior_weight
        lent = borrowed * self._state_weights[0]
        fitted = own + borrowed * (lent @ own / (lent.sum() or 1) - own)
        weighted = _scaled(age, self._weight_sq)
        ages = totals(self._state, weighted, self._size)
        squares = totals(self._state, np.multiply(weighted, age, out=age), self._size)
        squares -= self._share * fitted * (2 * ages - fitted * self._state_weights[1])
        variance = self._state_variance @ squares
        return float(variance / (self.weight.sum() or 1) ** 2 + self._rounding)

    def gaps(self, group: Codes, size: int, misses: Floats) -> Gaps:
        """Measure the mean of `misses` in each group of steps, and its noise."""
        weight_sum, weight_sq_sum = self._weight_sums(group, size)

        def means(of_steps: Floats) -> Floats:
            return ratio(totals(group, self._weighted(of_steps), size), weight_sum)

        n, gap = weight_sum * ratio(weight_sum, weight_sq_sum), means(misses)
        # One path is a poor guide to σ, so the log's mean counts as one more.
        paths = self._return_variance
        variance = (n * means(paths) + self.mean(paths)) / (n + 1) + (n + 1) * self._rounding
        # The model's variance is at least v / n, and by Cauchy-Schwarz at least σ² / Σ v over the log.
        of_paths = variance / (self._total_variance or math.inf) * variance
        shared = self._share * np.maximum(ratio(means(self._step_variance), n), of_paths)
        if self.estimate.chain.prior.parts:  # then little of a thin state's own noise is left in its value
            shared *= 1 - means(self.estimate.chain.prior_weight[self._state]) ** 2

        episodes, across, clustered = self._by_episode(group, misses, gap)
        overlap = weight_sq_sum + 2 * across
        markov, clustered = (ratio(total, weight_sum**2) for total in (variance * overlap, clustered))
        return Gaps(n, episodes, gap, variance, markov, clustered, shared)

    def _by_episode(self, group: Codes, misses: Floats, gap: Floats) -> tuple[Floats, Floats, Floats]:
        """Gather each episode's visits to a group. Gives each group's m, (c − Σ weight²) / 2 and ss:

        c = Σ weight² γ^|t − t'| over each episode's pairs of visits        ss = Σ (Σ weight × (miss − gap))²

        c is what two returns share, which is all that follows the later one.
        """
        begins = np.flatnonzero(changes(self.returns.pieces))
        cuts = begins[changes(begins // max(_STEPS_AT_ONCE, len(gap)))]
        parts = starmap(slice, pairwise([*cuts, len(group)]))
        sums = map_in_threads(lambda part: self._sums_by_episode(part, group[part], misses[part], gap), parts)
        total, squares, across, clustered = reduce(np.add, sums)
        return ratio(total**2, squares), across, clustered

    def _sums_by_episode(self, part: slice, group: Codes, misses: Floats, gap: Floats) -> Floats:
        """Over some whole episodes: each group's Σ weight and Σ weight² of first visits, and those sums."""
        weight, weight_sq, size = self.weight[part], self._weight_sq[part], len(gap)
        at, ordered = stable_order(group, size)
        is_first = changes(ordered) | changes(self.returns.pieces[part].take(at))
        firsts, again = np.flatnonzero(is_first), np.flatnonzero(~is_first)
        of_firsts, first, later = ordered.take(firsts), at.take(firsts), at.take(again)

        between = _carried_between(self._carried[part], at.take(again - 1), later)
        earlier = linear_recurrence(between, between * ~is_first.take(again - 1))
        deviations = (misses - gap.take(group)) * (1.0 if self._is_even else np.sqrt(weight_sq))
        return np.stack(
            [
                totals(of_firsts, weight.take(first), size),
                totals(of_firsts, weight_sq.take(first), size),
                totals(ordered.take(again), weight_sq.take(later) * earlier, size),
                totals(of_firsts, np.add.reduceat(deviations.take(at), firsts) ** 2, size),
            ]
        )

    @cached_property
    def _state_weights(self) -> tuple[Floats, Floats]:
        return self._weight_sums(self._state, self._size)

    @cached_property
    def _rounding(self) -> float:
        earned = self.earned
        return float(_ROUNDING * max(earned.max(), -earned.min()) + self.estimate.chain.error_bound) ** 2

    @cached_property
    def _state_variance(self) -> Floats:
        """v = (Σ e² + (1 + β) s²) / (n + β) for each state. s² pools the variance within states."""
        surprises, beta = self.returns.surprises, self.estimate.chain.prior.beta
        weight, weight_sq = self._state_weights
        n, errors = weight * ratio(weight, weight_sq), self.state_means(surprises).take(self._state)
        errors -= surprises
        squares = n * self.state_means(np.square(errors, out=errors))
        freedom = (n - 1).clip(0).sum()
        pooled = squares.sum() / freedom if freedom >= 1 else self.earned.var()
        return ratio(squares + self.movable * (1 + beta) * pooled, n + beta)

    @property
    def _step_variance(self) -> Floats:
        return self._state_variance.take(self._state)

    @cached_property
    def _total_variance(self) -> float:
        """Σ v over the sample's effective steps."""
        weight, weight_sq = self._state_weights
        return float(weight @ self._state_variance * weight.sum() / (weight_sq.sum() or 1))

    @cached_property
    def _return_variance(self) -> Floats:
        """σ = v + γ² × the next step's σ."""
        factors = _scaled(self._carried * self.returns.carried, self.returns.stand_ins)
        return linear_recurrence(self._step_variance, factors, backwards=True)
